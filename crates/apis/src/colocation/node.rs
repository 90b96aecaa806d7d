//! What a Node has, what is set aside of that, and what it offers to batch pods.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{BATCH_CPU, BATCH_MEMORY, Load, Tier, Usage, sections::normalize, strategy};
use crate::{
    annotation::{self, Annotation, InvalidAnnotation},
    decode::FieldPath,
    load::WireResources,
    meta::{Metadata, Parts, Skipped, Uid, Unreadable},
    node_reservation::{self, NodeResources},
};

const THIRD_PARTY_ALLOCATIONS: &str = "node.koordinator.sh/thirdPartyAllocations";
const STRATEGY: &str = "node.koordinator.sh/colocation-strategy";

/// The batch resources in a Node's status.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BatchOffer {
    /// The node has no batch resources.
    None,
    /// It has batch CPU and memory, with equal capacity and allocatable amounts.
    Whole(Load),
    /// Anything else.
    Partial,
}

impl BatchOffer {
    /// The amounts, if it is whole.
    pub fn whole(self) -> Option<Load> {
        if let Self::Whole(load) = self { Some(load) } else { None }
    }

    /// The merge patch of a Node's status that makes it offer this much, or nothing.
    pub fn patch(load: Option<Load>) -> Value {
        let amount = |pick: fn(Load) -> i64| load.map(|load| pick(load).to_string());
        let amounts = json!({BATCH_CPU: amount(|load| load.cpu), BATCH_MEMORY: amount(|load| load.memory)});
        json!({"status": {"capacity": amounts, "allocatable": amounts}})
    }
}

/// A Node, cut down to what decides its batch capacity. A heartbeat changes none of it.
#[derive(Debug, Clone, PartialEq)]
pub struct ColocationNode {
    /// `metadata.name`.
    pub name: Arc<str>,
    /// `metadata.uid`.
    pub uid: Uid,
    /// `metadata.labels`.
    pub labels: BTreeMap<String, String>,
    /// `status.capacity`.
    pub capacity: Load,
    /// The larger of what kubelet and the annotation reserve.
    pub reserved: Load,
    /// The batch resources that schedulers outside Kubernetes have given out.
    pub third_party: Load,
    /// What it offers now.
    pub offer: BatchOffer,
    /// The annotations that are invalid, and count as absent.
    pub faults: Vec<InvalidAnnotation>,
    pub(super) strategy: Option<Value>,
}

#[derive(Default, Deserialize)]
struct Allocations {
    allocations: Option<Vec<Allocation>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Allocation {
    priority: String,
    resources: WireResources,
}

impl ColocationNode {
    /// Reads a Node as the API server sends it.
    pub fn from_json(json: &str) -> Result<Self, Unreadable> {
        let Parts::<Skipped, NodeResources> { metadata, status, .. } = serde_json::from_str(json)?;
        let reservation = node_reservation::load(&metadata);
        let third_party = third_party(&metadata);
        let strategy = annotation::json(&metadata.annotations, STRATEGY, |own: Value| {
            normalize::<strategy::Wire>(&own, &FieldPath::default(), &mut Vec::new())
                .map_err(|error| error.to_string())
        });
        let faults = [reservation.as_ref().err(), third_party.as_ref().err(), strategy.as_ref().err()];
        Ok(Self {
            faults: faults.into_iter().flatten().cloned().collect(),
            capacity: status.capacity(),
            reserved: status.kubelet_reservation().max(reservation.ok().flatten().unwrap_or_default()),
            third_party: third_party.ok().flatten().unwrap_or_default(),
            offer: offer(&status),
            strategy: strategy.ok().flatten(),
            name: metadata.name,
            uid: metadata.uid,
            labels: metadata.labels,
        })
    }
}

fn offer(status: &NodeResources) -> BatchOffer {
    let lists = [&status.capacity, &status.allocatable];
    let listed = lists.iter().flat_map(|list| [BATCH_CPU, BATCH_MEMORY].map(|name| list.contains_key(name)));
    let [capacity, allocatable] = lists.map(|list| batch(&Usage::read(list).unwrap_or_default()));
    match listed.filter(|is_listed| *is_listed).count() {
        0 => BatchOffer::None,
        4 if capacity == allocatable => BatchOffer::Whole(capacity),
        _ => BatchOffer::Partial,
    }
}

fn batch(amounts: &Usage) -> Load {
    Load { cpu: amounts.get(BATCH_CPU), memory: amounts.get(BATCH_MEMORY) }
}

fn third_party(metadata: &Metadata) -> Annotation<Load> {
    annotation::json(&metadata.annotations, THIRD_PARTY_ALLOCATIONS, |wire: Allocations| {
        let of_batch = wire.allocations.iter().flatten().filter(|own| own.priority == Tier::Batch.name());
        of_batch.map(|own| Usage::read(&own.resources).map(|amounts| batch(&amounts))).sum()
    })
}
