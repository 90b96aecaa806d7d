//! A PersistentVolumeClaim.

use std::sync::Arc;

use serde::Deserialize;

use super::{SELECTED_NODE, bytes, class};
use crate::{
    labels::LabelSelector,
    meta::{Key, ObjectRef, Parts, StringMap, Uid, Unreadable},
};

const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";

/// A claim, and how far it has come towards a volume.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    /// Its namespace, name and UID.
    pub object: ObjectRef,
    /// `metadata.resourceVersion`.
    pub resource_version: Arc<str>,
    /// The UID of its controller, which for an ephemeral volume is the pod.
    pub controller: Option<Uid>,
    /// Whether it is being deleted.
    pub terminating: bool,
    /// What it asks of a volume.
    pub request: Request,
    /// `spec.volumeName`.
    pub volume: Option<Arc<str>>,
    /// Whether the volume controller has finished binding it to that volume.
    pub is_bound: bool,
    /// Whether that volume is gone.
    pub is_lost: bool,
    /// The node for which a volume is being provisioned.
    pub selected_node: Option<Arc<str>>,
}

/// What a claim asks of a volume.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Request {
    /// The storage class, which may be empty.
    pub class: String,
    /// The size in bytes.
    pub bytes: i64,
    /// `spec.accessModes`.
    pub access_modes: Vec<String>,
    /// Whether it is for a raw block device.
    pub is_block: bool,
    /// `spec.volumeAttributesClassName`, which may be empty.
    pub attributes_class: String,
    /// `spec.selector`.
    pub selector: Option<LabelSelector>,
}

impl Request {
    /// Whether only one pod may use the volume.
    pub fn is_for_one_pod(&self) -> bool {
        self.access_modes.iter().any(|mode| mode == "ReadWriteOncePod")
    }

    /// Whether several nodes may use the volume.
    pub fn is_for_many_nodes(&self) -> bool {
        self.access_modes.iter().any(|mode| mode.ends_with("Many"))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    access_modes: Vec<String>,
    selector: Option<LabelSelector>,
    resources: Resources,
    volume_name: Arc<str>,
    storage_class_name: Option<String>,
    volume_mode: String,
    volume_attributes_class_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: StringMap,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    pub phase: String,
}

impl Claim {
    pub(crate) fn read(json: &str) -> Result<(Key, Self), Unreadable> {
        let Parts::<Spec, Status> { metadata, spec, status } = serde_json::from_str(json)?;
        let volume = Some(spec.volume_name).filter(|name| !name.is_empty());
        let controller = metadata.owner_references.iter().find(|owner| owner.controller);
        let claim = Self {
            object: metadata.object_ref(),
            resource_version: metadata.resource_version.clone(),
            controller: controller.map(|owner| owner.uid.clone()),
            terminating: metadata.deletion_timestamp.is_some(),
            request: Request {
                class: class(&metadata, spec.storage_class_name),
                bytes: bytes(spec.resources.requests.get("storage")).unwrap_or(0),
                access_modes: spec.access_modes,
                is_block: spec.volume_mode == "Block",
                attributes_class: spec.volume_attributes_class_name,
                selector: spec.selector,
            },
            is_bound: volume.is_some() && metadata.annotations.contains_key(BIND_COMPLETED),
            is_lost: status.phase == "Lost",
            selected_node: metadata.annotation(SELECTED_NODE).map(Arc::from),
            volume,
        };
        Ok((metadata.key(), claim))
    }
}
