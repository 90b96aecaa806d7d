//! Storage classes, and what CSI drivers publish: their limits, their capacity and their attachments.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use super::{bytes, in_tree::driver_of};
use crate::{
    labels::LabelSelector,
    meta::{Key, Metadata, Parts, Unreadable, null_as_default},
    selector::{NodeSelector, Requirement},
};

/// A StorageClass.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StorageClass {
    /// The driver that makes its volumes. `None` if they are made by hand.
    pub provisioner: Option<String>,
    /// Whether a claim gets its volume only once a pod has a node.
    pub waits_for_consumer: bool,
    /// The nodes for which volumes can be made. `None` means every node.
    pub nodes: Option<NodeSelector>,
}

impl StorageClass {
    pub(crate) fn read(json: &str) -> Result<(Key, Self), Unreadable> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Wire {
            metadata: Metadata,
            provisioner: String,
            volume_binding_mode: String,
            allowed_topologies: Vec<Term>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Term {
            match_label_expressions: Vec<Expression>,
        }
        #[derive(Deserialize)]
        struct Expression {
            key: String,
            #[serde(default, deserialize_with = "null_as_default")]
            values: Vec<String>,
        }

        let wire: Wire = serde_json::from_str(json)?;
        let is_limited = !wire.allowed_topologies.is_empty();
        let terms = wire.allowed_topologies.into_iter().map(|term| {
            term.match_label_expressions
                .into_iter()
                .map(|one| Requirement::one_of(one.key, one.values))
                .collect()
        });
        let provisions = !matches!(&*wire.provisioner, "" | "kubernetes.io/no-provisioner");
        let class = Self {
            provisioner: provisions.then(|| driver_of(&wire.provisioner).to_owned()),
            waits_for_consumer: wire.volume_binding_mode == "WaitForFirstConsumer",
            nodes: is_limited.then(|| NodeSelector::any_of(terms)),
        };
        Ok((wire.metadata.key(), class))
    }
}

/// A CSINode, which has its node's name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CsiNode {
    /// The drivers that are installed there.
    pub drivers: Vec<String>,
    /// How many volumes each driver that has a limit can attach there.
    pub limits: BTreeMap<String, usize>,
}

impl CsiNode {
    pub(crate) fn read(json: &str) -> Result<(Key, Self), Unreadable> {
        #[derive(Default, Deserialize)]
        struct Spec {
            drivers: Option<Vec<Driver>>,
        }
        #[derive(Deserialize)]
        struct Driver {
            name: String,
            allocatable: Option<Allocatable>,
        }
        #[derive(Deserialize)]
        struct Allocatable {
            count: Option<usize>,
        }

        let Parts::<Spec> { metadata, spec, .. } = serde_json::from_str(json)?;
        let drivers = spec.drivers.iter().flatten().map(|driver| driver.name.clone()).collect();
        let limit = |driver: Driver| Some((driver.name, driver.allocatable?.count?));
        let limits = spec.drivers.into_iter().flatten().filter_map(limit).collect();
        Ok((metadata.key(), Self { drivers, limits }))
    }
}

/// A CSIDriver.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct CsiDriver {
    /// Whether it publishes a [`Capacity`] wherever it can make volumes.
    #[serde(rename = "storageCapacity")]
    pub reports_capacity: bool,
    /// Whether pods with its volumes go only to nodes whose [`CsiNode`] lists it.
    #[serde(rename = "preventPodSchedulingIfMissing")]
    pub must_be_installed: bool,
}

impl CsiDriver {
    pub(crate) fn read(json: &str) -> Result<(Key, Self), Unreadable> {
        let Parts::<Self> { metadata, spec, .. } = serde_json::from_str(json)?;
        Ok((metadata.key(), spec))
    }
}

/// A CSIStorageCapacity: the space for new volumes of one class on some nodes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Capacity {
    /// The storage class.
    pub class: String,
    /// The nodes. `None` means no node.
    pub nodes: Option<LabelSelector>,
    /// The free bytes, if known.
    pub free: Option<i64>,
    /// The size of the largest volume that can be made, if known.
    pub largest: Option<i64>,
}

impl Capacity {
    pub(crate) fn read(json: &str) -> Result<(Key, Self), Unreadable> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Wire {
            metadata: Metadata,
            storage_class_name: String,
            node_topology: Option<LabelSelector>,
            capacity: Option<String>,
            maximum_volume_size: Option<String>,
        }

        let wire: Wire = serde_json::from_str(json)?;
        let free = bytes(wire.capacity.as_ref());
        let largest = bytes(wire.maximum_volume_size.as_ref()).or(free);
        Ok((
            wire.metadata.key(),
            Self { class: wire.storage_class_name, nodes: wire.node_topology, free, largest },
        ))
    }
}

/// A VolumeAttachment. It can outlast the pod that needed it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attachment {
    /// The node.
    pub node: Arc<str>,
    /// The PersistentVolume, unless the disk is named in a pod.
    pub volume: Option<Arc<str>>,
}

impl Attachment {
    pub(crate) fn read(json: &str) -> Result<(Key, Self), Unreadable> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Spec {
            node_name: Arc<str>,
            source: Source,
        }
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Source {
            persistent_volume_name: Option<Arc<str>>,
        }

        let Parts::<Spec> { metadata, spec, .. } = serde_json::from_str(json)?;
        Ok((metadata.key(), Self { node: spec.node_name, volume: spec.source.persistent_volume_name }))
    }
}
