//! How many volumes each driver has attached to a node, against its limit there.

use std::collections::BTreeSet;

use lockstep_apis::{meta::Key, pod::Mount, storage::Attachable};

use super::Volumes;
use crate::{base::NodeId, cluster::NodeSpec};

/// One volume of one driver.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Attached<'a> {
    driver: std::borrow::Cow<'a, str>,
    identity: Identity<'a>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Identity<'a> {
    Handle(std::borrow::Cow<'a, str>),
    /// A volume that does not exist yet goes by its claim.
    Claim(&'a Key),
}

impl<'a> From<&'a Attachable> for Attached<'a> {
    fn from(volume: &'a Attachable) -> Self {
        Self {
            driver: volume.driver.as_str().into(),
            identity: Identity::Handle(volume.handle.as_str().into()),
        }
    }
}

impl Volumes {
    pub(crate) fn to_attach<'a>(&'a self, mounts: impl Iterator<Item = &'a Mount>) -> BTreeSet<Attached<'a>> {
        let attached = |mount: &'a Mount| {
            if let Mount::Disk(disk) = mount {
                let Attachable { driver, handle, .. } = disk.attachable()?;
                return Some(Attached { driver: driver.into(), identity: Identity::Handle(handle.into()) });
            }
            let key = mount.claim()?;
            let claim = self.claim(key)?;
            match self.volume_of(claim) {
                Some(volume) => volume.attachable.as_ref().map(Attached::from),
                None => {
                    let driver = self.class_of(claim)?.provisioner.as_deref()?.into();
                    Some(Attached { driver, identity: Identity::Claim(key) })
                }
            }
        };
        mounts.filter_map(attached).collect()
    }

    /// The drivers of these volumes that set `preventPodSchedulingIfMissing`.
    pub(crate) fn required_drivers<'a>(&self, wanted: &'a BTreeSet<Attached>) -> BTreeSet<&'a str> {
        let is_required =
            |name: &&str| self.drivers.get(*name).is_some_and(|driver| driver.must_be_installed);
        wanted.iter().map(|volume| &*volume.driver).filter(is_required).collect()
    }

    pub(crate) fn is_installed(&self, driver: &str, node: &NodeSpec) -> bool {
        self.csi_nodes
            .get(&node.name)
            .is_some_and(|csi_node| csi_node.drivers.iter().any(|own| own == driver))
    }

    /// `expected` are the volumes of pods that are not on the node yet.
    pub(crate) fn can_attach(
        &self,
        wanted: &BTreeSet<Attached>,
        id: NodeId,
        node: &NodeSpec,
        expected: &[Mount],
    ) -> bool {
        let mounts = || self.mounts_on(id).chain(expected);
        let Some(limits) = self.csi_nodes.get(&node.name).map(|csi_node| &csi_node.limits) else {
            return true;
        };
        let Some(lowest) = wanted.iter().filter_map(|volume| limits.get(&*volume.driver)).min() else {
            return true;
        };
        let attachments = self.attached_to.get(&node.name);
        if wanted.len() + mounts().count() + attachments.map_or(0, BTreeSet::len) <= *lowest {
            return true;
        }
        let in_use = self.to_attach(mounts());
        let lingering = attachments.into_iter().flatten();
        let lingering = lingering.filter_map(|(_, volume)| {
            self.volumes.get(volume).filter(|volume| volume.is_csi)?.attachable.as_ref()
        });
        let lingering: BTreeSet<_> = lingering.map(Attached::from).collect();
        limits.iter().all(|(driver, limit)| {
            let is_its = |volume: &&Attached| volume.driver == **driver;
            let new = wanted.difference(&in_use).filter(is_its).count();
            new == 0 || new + in_use.union(&lingering).filter(is_its).count() <= *limit
        })
    }
}
