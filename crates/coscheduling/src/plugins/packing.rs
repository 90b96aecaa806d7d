//! Packs accelerators, and keeps other pods from stranding them. It is on unless the profile names a `scoringStrategy`.
//!
//! On a cluster with accelerators, a node's score then has three tiers. What the pod or the node *prefers* comes first,
//! then this score, and all others only break ties.

use lockstep_apis::resources::{CPU, MEMORY};

use crate::{
    base::{ColumnId, NodeId},
    cluster::{Cell, Column, Columns, Shape},
};

/// What one point of each of the upper tiers is worth. The tiers below it cannot add up to that.
pub(super) const PREFERENCE_POINT: u64 = 1 << 46;
const PACKING_POINT: u64 = 1 << 12;
const WORST: u64 = PREFERENCE_POINT / PACKING_POINT - 1;

/// What each accelerator that a placement leaves free on its node costs, by what becomes of it. The last makes the
/// fullest node win.
const STRANDED: f64 = 100.0;
const NO_LONGER_WHOLE: f64 = 12.0;
const LEFT_OVER: f64 = 1.0;
/// Of nodes that cost the same, the one with fewer cores goes first, which keeps large ones for pods that need them.
const MAX_CORES: u64 = 1 << 10;
const STEPS_PER_COST: f64 = 16.0;

pub(super) struct Packing {
    /// What an accelerator is useless without.
    hosts: [ColumnId; 2],
}

impl Packing {
    pub(super) fn new(columns: &mut Columns) -> Self {
        Self { hosts: [CPU, MEMORY].map(|name| columns.acquire(name)) }
    }

    /// Whether a shape asks for an accelerator.
    pub(super) fn packs(shape: &Shape, columns: &Columns) -> bool {
        columns.accelerators().iter().any(|column| shape.footprint.amount(*column) > 0)
    }

    pub(super) fn add_scores(&self, shape: &Shape, columns: &Columns, nodes: &[NodeId], sums: &mut [u64]) {
        let packs = Self::packs(shape, columns);
        let request = |column: ColumnId| (&columns[column], shape.footprint.amount(column));
        let hosts = self.hosts.map(request);
        for (&node, sum) in nodes.iter().zip(sums) {
            let on_node = |(column, wanted): (&Column, i64)| Supply::new(column.at(node), wanted);
            let accelerators = columns.accelerators().iter().map(|column| on_node(request(*column)));
            let (present, hosts) = (accelerators.filter(|supply| supply.all > 0), hosts.map(on_node));
            let cost = if packs { fragmentation(present, &hosts) } else { intrusion(present, &hosts) };
            *sum += (WORST - cost.min(WORST)) * PACKING_POINT;
        }
    }
}

/// One resource of a node, before and after a placement.
#[derive(Clone, Copy)]
struct Supply {
    all: i64,
    free: i64,
    left: i64,
}

impl Supply {
    fn new(cell: Cell, wanted: i64) -> Self {
        let free = (cell.allocatable - cell.used).max(0);
        Self { all: cell.allocatable, free, left: free.saturating_sub(wanted).max(0) }
    }
}

/// For a pod with accelerators.
fn fragmentation(accelerators: impl Iterator<Item = Supply>, hosts: &[Supply; 2]) -> u64 {
    let mut cost = 0.0;
    for accelerator in accelerators {
        let is_whole = accelerator.free == accelerator.all;
        cost += accelerator.left as f64 * if is_whole { LEFT_OVER + NO_LONGER_WHOLE } else { LEFT_OVER };
        cost += STRANDED * newly_stranded(accelerator, hosts);
    }
    let cores = hosts[0].all.unsigned_abs() / 1000;
    ((cost * STEPS_PER_COST) as u64).saturating_mul(MAX_CORES).saturating_add(cores.min(MAX_CORES - 1))
}

/// For a pod without. It counts whole accelerators, so that the other scores still spread such pods.
fn intrusion(accelerators: impl Iterator<Item = Supply>, hosts: &[Supply; 2]) -> u64 {
    accelerators.map(|accelerator| 1.0 + newly_stranded(accelerator, hosts).round()).sum::<f64>() as u64
}

/// A free accelerator is stranded unless half of its equal share of the node's CPU and memory is free too.
fn newly_stranded(accelerator: Supply, hosts: &[Supply; 2]) -> f64 {
    let stranded = |free: fn(&Supply) -> i64| {
        let served = |host: &Supply| 2.0 * accelerator.all as f64 * free(host) as f64 / host.all as f64;
        let served = hosts.iter().filter(|host| host.all > 0).map(served).fold(f64::INFINITY, f64::min);
        (free(&accelerator) as f64 - served).max(0.0)
    };
    let after = stranded(|supply| supply.left);
    if after == 0.0 { 0.0 } else { (after - stranded(|supply| supply.free)).max(0.0) }
}
