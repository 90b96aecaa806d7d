//! The objects beside pods, nodes and PodGroups that bear on where a pod may go.

use std::{collections::BTreeMap, sync::Arc};

use kube::core::{ApiResource, GroupVersionKind};
use serde::Deserialize;

use crate::{
    budget::Budget,
    colocation::NodeMetric,
    labels::LabelSelector,
    meta::{Key, Parts, Skipped, StringMap, Unreadable},
    storage::{Attachment, Capacity, Claim, CsiDriver, CsiNode, StorageClass, Volume},
    topology::Network,
};

/// A kind of [`Object`], under its name in Kubernetes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Kind {
    Namespace,
    Service,
    ReplicationController,
    ReplicaSet,
    StatefulSet,
    PersistentVolumeClaim,
    PersistentVolume,
    StorageClass,
    CsiNode,
    CsiDriver,
    CsiStorageCapacity,
    VolumeAttachment,
    PodDisruptionBudget,
    ClusterNetworkTopology,
    NodeMetric,
}

impl Kind {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::Namespace,
        Self::Service,
        Self::ReplicationController,
        Self::ReplicaSet,
        Self::StatefulSet,
        Self::PersistentVolumeClaim,
        Self::PersistentVolume,
        Self::StorageClass,
        Self::CsiNode,
        Self::CsiDriver,
        Self::CsiStorageCapacity,
        Self::VolumeAttachment,
        Self::PodDisruptionBudget,
        Self::ClusterNetworkTopology,
        Self::NodeMetric,
    ];

    /// Whether it bears only on pods with volumes.
    pub fn is_storage(self) -> bool {
        (Self::PersistentVolumeClaim..=Self::VolumeAttachment).contains(&self)
    }

    /// Where the API server serves it.
    pub fn api_resource(self) -> ApiResource {
        const STORAGE: &str = "storage.k8s.io";
        let (group, version, kind) = match self {
            Self::Namespace => ("", "v1", "Namespace"),
            Self::Service => ("", "v1", "Service"),
            Self::ReplicationController => ("", "v1", "ReplicationController"),
            Self::ReplicaSet => ("apps", "v1", "ReplicaSet"),
            Self::StatefulSet => ("apps", "v1", "StatefulSet"),
            Self::PersistentVolumeClaim => ("", "v1", "PersistentVolumeClaim"),
            Self::PersistentVolume => ("", "v1", "PersistentVolume"),
            Self::StorageClass => (STORAGE, "v1", "StorageClass"),
            Self::CsiNode => (STORAGE, "v1", "CSINode"),
            Self::CsiDriver => (STORAGE, "v1", "CSIDriver"),
            Self::CsiStorageCapacity => (STORAGE, "v1", "CSIStorageCapacity"),
            Self::VolumeAttachment => (STORAGE, "v1", "VolumeAttachment"),
            Self::PodDisruptionBudget => ("policy", "v1", "PodDisruptionBudget"),
            Self::ClusterNetworkTopology => {
                ("scheduling.koordinator.sh", "v1alpha1", "ClusterNetworkTopology")
            }
            Self::NodeMetric => return NodeMetric::api_resource(),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
    }
}

/// One object, cut down to what scheduling reads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Object {
    /// Its kind.
    pub kind: Kind,
    /// Its namespace and name.
    pub key: Key,
    /// The rest.
    pub content: Content,
}

/// What scheduling reads of an [`Object`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Content {
    /// A Namespace's labels.
    Namespace(BTreeMap<String, String>),
    /// The selector of a Service or of a controller of pods. It is empty if there is none.
    Selector(LabelSelector),
    /// A PersistentVolumeClaim.
    Claim(Arc<Claim>),
    /// A PersistentVolume.
    Volume(Arc<Volume>),
    /// A StorageClass.
    StorageClass(StorageClass),
    /// A CSINode.
    CsiNode(CsiNode),
    /// A CSIDriver.
    CsiDriver(CsiDriver),
    /// A CSIStorageCapacity.
    Capacity(Capacity),
    /// A VolumeAttachment.
    Attachment(Attachment),
    /// A PodDisruptionBudget.
    Budget(Budget),
    /// A ClusterNetworkTopology.
    Network(Arc<Network>),
    /// A NodeMetric.
    Metric(Arc<NodeMetric>),
}

#[derive(Default, Deserialize)]
struct Selecting<T> {
    selector: Option<T>,
}

impl Object {
    /// Reads an object of this kind as the API server sends it.
    pub fn from_json(kind: Kind, json: &str) -> Result<Self, Unreadable> {
        fn wrap<T>((key, read): (Key, T), wrap: impl FnOnce(T) -> Content) -> (Key, Content) {
            (key, wrap(read))
        }
        let (key, content) = match kind {
            Kind::Namespace => {
                let Parts::<Skipped> { metadata, .. } = serde_json::from_str(json)?;
                (metadata.key(), Content::Namespace(metadata.labels))
            }
            Kind::Service | Kind::ReplicationController => {
                let Parts::<Selecting<StringMap>> { metadata, spec, .. } = serde_json::from_str(json)?;
                (
                    metadata.key(),
                    Content::Selector(LabelSelector::equal_to(spec.selector.unwrap_or_default())),
                )
            }
            Kind::ReplicaSet | Kind::StatefulSet => {
                let Parts::<Selecting<LabelSelector>> { metadata, spec, .. } = serde_json::from_str(json)?;
                (metadata.key(), Content::Selector(spec.selector.unwrap_or_default()))
            }
            Kind::PersistentVolumeClaim => wrap(Claim::read(json)?, |claim| Content::Claim(claim.into())),
            Kind::PersistentVolume => wrap(Volume::read(json)?, |volume| Content::Volume(volume.into())),
            Kind::StorageClass => wrap(StorageClass::read(json)?, Content::StorageClass),
            Kind::CsiNode => wrap(CsiNode::read(json)?, Content::CsiNode),
            Kind::CsiDriver => wrap(CsiDriver::read(json)?, Content::CsiDriver),
            Kind::CsiStorageCapacity => wrap(Capacity::read(json)?, Content::Capacity),
            Kind::VolumeAttachment => wrap(Attachment::read(json)?, Content::Attachment),
            Kind::PodDisruptionBudget => wrap(Budget::read(json)?, Content::Budget),
            Kind::ClusterNetworkTopology => {
                wrap(Network::read(json)?, |network| Content::Network(network.into()))
            }
            Kind::NodeMetric => {
                let metric = NodeMetric::from_json(json)?;
                (Key { name: metric.name.clone(), ..Key::default() }, Content::Metric(metric.into()))
            }
        };
        Ok(Self { kind, key, content })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_reads_an_object_that_has_only_a_name() {
        for kind in Kind::ALL {
            assert_eq!(&*Object::from_json(*kind, r#"{"metadata": {"name": "a"}}"#).unwrap().key.name, "a");
        }
    }

    #[test]
    fn irregular_plurals_are_right() {
        let plurals = [Kind::StorageClass, Kind::CsiStorageCapacity].map(|kind| kind.api_resource().plural);
        assert_eq!(plurals, ["storageclasses", "csistoragecapacities"]);
    }
}
