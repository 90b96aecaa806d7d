//! Packs accelerators, and keeps other pods from stranding them. It is on unless the profile names a `scoringStrategy`.
//!
//! On a cluster with accelerators, a node's score then has three tiers. What the pod or the node *prefers* comes first,
//! then this score, and all others only break ties.

use lockstep_apis::resources::{CPU, MEMORY};

use crate::{
    base::{ColumnId, NodeId},
    cluster::{Columns, Shape},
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
        for (&node, sum) in nodes.iter().zip(sums) {
            let cost = if packs {
                self.fragmentation(shape, columns, node)
            } else {
                self.intrusion(shape, columns, node)
            };
            *sum += (WORST - cost.min(WORST)) * PACKING_POINT;
        }
    }

    /// For a pod with accelerators.
    fn fragmentation(&self, shape: &Shape, columns: &Columns, node: NodeId) -> u64 {
        let mut cost = 0.0;
        for &accelerator in columns.accelerators() {
            let cell = columns[accelerator].at(node);
            let left = (cell.allocatable - cell.used - shape.footprint.amount(accelerator)).max(0) as f64;
            cost += left * if cell.used == 0 { LEFT_OVER + NO_LONGER_WHOLE } else { LEFT_OVER };
            cost += STRANDED * self.newly_stranded(accelerator, shape, columns, node);
        }
        let cores = columns.allocatable(self.hosts[0], node).unsigned_abs() / 1000;
        ((cost * STEPS_PER_COST) as u64).saturating_mul(MAX_CORES).saturating_add(cores.min(MAX_CORES - 1))
    }

    /// For a pod without. It counts whole accelerators, so that the other scores still spread such pods.
    fn intrusion(&self, shape: &Shape, columns: &Columns, node: NodeId) -> u64 {
        let present = columns.accelerators().iter().filter(|column| columns.allocatable(**column, node) > 0);
        let cost: f64 =
            present.map(|column| 1.0 + self.newly_stranded(*column, shape, columns, node).round()).sum();
        cost as u64
    }

    /// A free accelerator is stranded unless half of its equal share of the node's CPU and memory is free too.
    fn newly_stranded(&self, accelerator: ColumnId, shape: &Shape, columns: &Columns, node: NodeId) -> f64 {
        let all = columns.allocatable(accelerator, node) as f64;
        let stranded = |pods: i64| {
            let free = |column: ColumnId| {
                let cell = columns[column].at(node);
                (cell.allocatable - cell.used).saturating_sub(pods * shape.footprint.amount(column)).max(0)
                    as f64
            };
            let hosts = self.hosts.into_iter().filter(|column| columns.allocatable(*column, node) > 0);
            let served =
                hosts.map(|column| 2.0 * all * free(column) / columns.allocatable(column, node) as f64);
            (free(accelerator) - served.fold(f64::INFINITY, f64::min)).max(0.0)
        };
        let after = stranded(1);
        if after == 0.0 { 0.0 } else { (after - stranded(0)).max(0.0) }
    }
}
