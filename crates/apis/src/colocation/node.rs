//! What a Node has, what is set aside of that, and what it offers to batch pods.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{BATCH_CPU, BATCH_MEMORY, Load, Tier, Usage, load::WireResources, sections::normalize, strategy};
use crate::{
    decode::FieldPath,
    koordlet::{Annotation, CpuSet, InvalidAnnotation, annotation, cpuset},
    meta::{Metadata, Parts, Skipped, Uid, Unreadable, null_as_default},
};

const RESERVATION: &str = "node.koordinator.sh/reservation";
const THIRD_PARTY_ALLOCATIONS: &str = "node.koordinator.sh/thirdPartyAllocations";
const STRATEGY: &str = "node.koordinator.sh/colocation-strategy";

/// The batch resources in a Node's status.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BatchOffer {
    /// It has none.
    None,
    /// Both, with equal capacity and allocatable amounts.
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
#[serde(default)]
pub(crate) struct WireStatus {
    #[serde(deserialize_with = "null_as_default")]
    capacity: WireResources,
    #[serde(deserialize_with = "null_as_default")]
    allocatable: WireResources,
}

#[derive(Default, Deserialize)]
struct Reservation<Resources> {
    resources: Option<Resources>,
    #[serde(rename = "reservedCPUs")]
    reserved_cpus: Option<String>,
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
        let Parts::<Skipped, WireStatus> { metadata, status, .. } = serde_json::from_str(json)?;
        let (reservation, third_party) = (reservation(&metadata), third_party(&metadata));
        let strategy = annotation::json(&metadata.annotations, STRATEGY, |own: Value| {
            normalize::<strategy::Wire>(&own, &FieldPath::default(), &mut Vec::new())
                .map_err(|error| error.to_string())
        });
        let faults = [reservation.as_ref().err(), third_party.as_ref().err(), strategy.as_ref().err()];
        let (capacity, by_kubelet) = status.capacity_and_reserved();
        Ok(Self {
            faults: faults.into_iter().flatten().cloned().collect(),
            capacity,
            reserved: by_kubelet.max(reservation.ok().flatten().unwrap_or_default()),
            third_party: third_party.ok().flatten().unwrap_or_default(),
            offer: status.offer(),
            strategy: strategy.ok().flatten(),
            name: metadata.name,
            uid: metadata.uid,
            labels: metadata.labels,
        })
    }
}

impl WireStatus {
    /// The second is kubelet's reservation.
    pub(crate) fn capacity_and_reserved(&self) -> (Load, Load) {
        let [capacity, allocatable] =
            [&self.capacity, &self.allocatable].map(|list| Usage::read(list).unwrap_or_default().load);
        (capacity, capacity - allocatable)
    }

    fn offer(&self) -> BatchOffer {
        let lists = [&self.capacity, &self.allocatable];
        let listed =
            lists.iter().flat_map(|list| [BATCH_CPU, BATCH_MEMORY].map(|name| list.contains_key(name)));
        let [capacity, allocatable] = lists.map(|list| batch(&Usage::read(list).unwrap_or_default()));
        match listed.filter(|is_listed| *is_listed).count() {
            0 => BatchOffer::None,
            4 if capacity == allocatable => BatchOffer::Whole(capacity),
            _ => BatchOffer::Partial,
        }
    }
}

fn batch(amounts: &Usage) -> Load {
    Load { cpu: amounts.get(BATCH_CPU), memory: amounts.get(BATCH_MEMORY) }
}

/// Named CPUs take the place of an amount.
pub(crate) fn reservation(metadata: &Metadata) -> Annotation<Load> {
    annotation::json(&metadata.annotations, RESERVATION, |wire: Reservation<WireResources>| {
        let amounts = Usage::read(&wire.resources.unwrap_or_default());
        let load = amounts.map_err(|fault| format!("resources.{fault}"))?.load;
        let cpus = cpuset::in_field("reservedCPUs", wire.reserved_cpus)?;
        Ok(Load { cpu: cpus.map_or(load.cpu, |cpus| 1000 * cpus.len() as i64), ..load })
    })
}

/// Bad amounts beside them do not give the CPUs to pods.
pub(crate) fn reserved_cpus(metadata: &Metadata) -> Annotation<CpuSet> {
    let read = |wire: Reservation<Skipped>| cpuset::in_field("reservedCPUs", wire.reserved_cpus);
    annotation::json(&metadata.annotations, RESERVATION, read).map(Option::flatten)
}

fn third_party(metadata: &Metadata) -> Annotation<Load> {
    annotation::json(&metadata.annotations, THIRD_PARTY_ALLOCATIONS, |wire: Allocations| {
        let of_batch = wire.allocations.iter().flatten().filter(|own| own.priority == Tier::Batch.name());
        of_batch.map(|own| Usage::read(&own.resources).map(|amounts| batch(&amounts))).sum()
    })
}
