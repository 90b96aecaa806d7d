//! The disks that Kubernetes knew before CSI. Pods and volumes may still name them, and CSI drivers now serve most.

use serde::Deserialize;

use super::Attachable;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Aws,
    Azure,
    Cinder,
    Gce,
    Iscsi,
    Portworx,
    Rbd,
    Vsphere,
}

/// The name as a provisioner, and the CSI driver that has taken over.
const MIGRATED: [(Kind, &str, &str); 6] = [
    (Kind::Aws, "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    (Kind::Azure, "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    (Kind::Cinder, "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    (Kind::Gce, "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    (Kind::Portworx, "kubernetes.io/portworx-volume", "pxd.portworx.com"),
    (Kind::Vsphere, "kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
];

/// The CSI driver behind a storage class's provisioner.
pub(super) fn driver_of(provisioner: &str) -> &str {
    MIGRATED.iter().find(|(_, old, _)| *old == provisioner).map_or(provisioner, |(.., driver)| driver)
}

/// A disk that is named in place, without a CSI driver.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Disk(Kind, Source);

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Source {
    #[serde(alias = "volumeID", alias = "diskURI", alias = "pdName", alias = "iqn")]
    #[serde(alias = "image", alias = "volumePath")]
    id: String,
    pool: String,
    monitors: Vec<String>,
    read_only: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Sources {
    aws_elastic_block_store: Option<Source>,
    azure_disk: Option<Source>,
    cinder: Option<Source>,
    gce_persistent_disk: Option<Source>,
    iscsi: Option<Source>,
    portworx_volume: Option<Source>,
    rbd: Option<Source>,
    vsphere_volume: Option<Source>,
}

impl Sources {
    pub(crate) fn disk(self) -> Option<Disk> {
        let sources = [
            (Kind::Aws, self.aws_elastic_block_store),
            (Kind::Azure, self.azure_disk),
            (Kind::Cinder, self.cinder),
            (Kind::Gce, self.gce_persistent_disk),
            (Kind::Iscsi, self.iscsi),
            (Kind::Portworx, self.portworx_volume),
            (Kind::Rbd, self.rbd),
            (Kind::Vsphere, self.vsphere_volume),
        ];
        sources.into_iter().find_map(|(kind, source)| Some(Disk(kind, source?)))
    }
}

impl Disk {
    /// Whether two pods on one node could not have both.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let (Self(kind, own), Self(other_kind, other)) = (self, other);
        let is_written = !(own.read_only && other.read_only);
        (kind, &own.id, &own.pool) == (other_kind, &other.id, &other.pool)
            && match kind {
                Kind::Aws => true,
                Kind::Gce | Kind::Iscsi => is_written,
                Kind::Rbd => {
                    is_written && own.monitors.iter().any(|monitor| other.monitors.contains(monitor))
                }
                Kind::Azure | Kind::Cinder | Kind::Portworx | Kind::Vsphere => false,
            }
    }

    /// What it counts as toward a node's volume limit, if a CSI driver serves it.
    pub fn attachable(&self) -> Option<Attachable> {
        let (.., driver) = MIGRATED.iter().find(|(kind, ..)| *kind == self.0)?;
        Some(Attachable { driver: (*driver).to_owned(), handle: self.1.id.clone() })
    }
}
