//! A PersistentVolume.

use std::sync::Arc;

use serde::Deserialize;

use super::{Claim, Request, Sources, bytes, claim::Status, class};
use crate::{
    meta::{Key, Parts, StringMap, Uid, Unreadable},
    selector::{NodeSelector, Selectable},
};

/// The labels that tie a volume to zones or regions, each with the node label that stands in for it.
const ZONE_LABELS: [(&str, &str); 4] = [
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
];

/// A volume, and where it can be used.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Volume {
    /// `metadata.name`.
    pub name: Arc<str>,
    /// `metadata.resourceVersion`.
    pub resource_version: Arc<str>,
    /// The storage class, which may be empty.
    pub class: String,
    /// The size in bytes.
    pub bytes: i64,
    /// The claim that it is bound to or kept for, with its UID if that is given.
    pub claim: Option<(Key, Option<Uid>)>,
    /// Whether any claim may have it.
    pub is_available: bool,
    /// The nodes that can reach it. `None` means every node.
    pub nodes: Option<NodeSelector>,
    /// The zones and regions that its labels name, as the labels' keys and values.
    pub zones: Vec<(&'static str, String)>,
    /// What a node attaches for it.
    pub attachable: Option<Attachable>,
    /// Whether it names its CSI driver, rather than a disk that one has taken over.
    pub is_csi: bool,
    labels: StringMap,
    access_modes: Vec<String>,
    is_block: bool,
    attributes_class: String,
    terminating: bool,
}

/// Something that counts toward a node's limit of attached volumes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct Attachable {
    /// The CSI driver.
    pub driver: String,
    /// The driver's name for the volume.
    #[serde(rename = "volumeHandle")]
    pub handle: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    capacity: StringMap,
    access_modes: Vec<String>,
    claim_ref: Option<ClaimRef>,
    storage_class_name: Option<String>,
    volume_mode: String,
    volume_attributes_class_name: String,
    node_affinity: Affinity,
    csi: Option<Attachable>,
    #[serde(flatten)]
    in_tree: Sources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimRef {
    namespace: Arc<str>,
    name: Arc<str>,
    uid: Option<Uid>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Affinity {
    required: Option<NodeSelector>,
}

impl Volume {
    pub(crate) fn read(json: &str) -> Result<(Key, Self), Unreadable> {
        let Parts::<Spec, Status> { metadata, spec, status } = serde_json::from_str(json)?;
        let terminating = metadata.deletion_timestamp.is_some();
        let zone = |(key, _): &(&'static str, _)| Some((*key, metadata.label(key)?.to_owned()));
        let key = metadata.key();
        let volume = Self {
            class: class(&metadata, spec.storage_class_name),
            bytes: bytes(spec.capacity.get("storage")).unwrap_or(0),
            is_available: status.phase == "Available" && spec.claim_ref.is_none() && !terminating,
            claim: spec.claim_ref.map(|ClaimRef { namespace, name, uid }| (Key { namespace, name }, uid)),
            nodes: spec.node_affinity.required,
            zones: ZONE_LABELS.iter().filter_map(zone).collect(),
            is_csi: spec.csi.is_some(),
            attachable: spec.csi.or_else(|| spec.in_tree.disk()?.attachable()),
            access_modes: spec.access_modes,
            is_block: spec.volume_mode == "Block",
            attributes_class: spec.volume_attributes_class_name,
            terminating,
            name: metadata.name,
            resource_version: metadata.resource_version,
            labels: metadata.labels,
        };
        Ok((key, volume))
    }

    /// Whether its node affinity admits the node.
    pub fn reaches(&self, node: &impl Selectable) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| nodes.matches(node))
    }

    /// Whether the node lies in its zones and regions. A node that has no such label lies in all.
    pub fn is_in_zone_of(&self, node: &impl Selectable) -> bool {
        let agrees = |(key, values): &(&str, String)| {
            let stand_in = || node.label(ZONE_LABELS.iter().find(|(own, _)| own == key)?.1);
            node.label(key)
                .or_else(stand_in)
                .is_some_and(|own| values.split("__").any(|one| one.trim() == own))
        };
        self.zones.iter().all(agrees) || ZONE_LABELS.iter().all(|(key, _)| node.label(key).is_none())
    }

    /// Whether the volume controller would bind it to the claim that it is kept for.
    pub fn is_kept_for(&self, claim: &Claim) -> bool {
        let object = &claim.object;
        self.can_hold(&claim.request)
            && self.claim.as_ref().is_some_and(|(key, uid)| {
                (&key.namespace, &key.name) == (&object.namespace, &object.name)
                    && uid.as_ref().is_none_or(|uid| *uid == object.uid)
            })
    }

    /// Whether it has all that a claim asks for.
    pub fn satisfies(&self, request: &Request) -> bool {
        let label = |key: &str| self.labels.get(key).map(String::as_str);
        self.can_hold(request)
            && request.selector.as_ref().is_none_or(|selector| selector.matches(label))
            && request.access_modes.iter().all(|mode| self.access_modes.contains(mode))
    }

    fn can_hold(&self, request: &Request) -> bool {
        !self.terminating
            && self.bytes >= request.bytes
            && (&self.class, self.is_block, &self.attributes_class)
                == (&request.class, request.is_block, &request.attributes_class)
    }
}
