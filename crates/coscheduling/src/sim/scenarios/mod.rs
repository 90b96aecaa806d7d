//! Scenarios that read like the requirement. The simulator checks the invariants along the way.

mod admission;
mod commits;
mod groups;
mod holds;
mod limits;
mod placement;
mod policies;
mod relations;
mod reporting;
mod setbacks;
mod volumes;

use std::time::Duration;

use lockstep_apis::{
    podgroup::Dialect::{Koordinator, SchedulerPlugins, Volcano},
    rest::Phase,
};
use serde_json::json;

use super::{
    ClaimDef, DYNAMIC, Fate, HOST, LOCAL, NodeDef, POOL, PodDef, PodGroupDef, Sim, VolumeDef, claim, gang,
    node, pod,
};
use crate::{Effect, Event, Source};

/// Pods `name-0`, `name-1`, … of one GPU each, without a gang.
fn pods(name: &str, count: usize) -> impl Iterator<Item = PodDef> {
    (0..count).map(move |index| pod(&format!("{name}-{index}"), 1))
}

fn minutes(count: u64) -> Duration {
    Duration::from_secs(60 * count)
}

/// Nodes `a0`, `a1`, … in pool `a` with so many GPUs each, and likewise for `b`.
fn two_pools(mut sim: Sim, a: &[i64], b: &[i64]) -> Sim {
    for (pool, sizes) in [("a", a), ("b", b)] {
        sizes
            .iter()
            .enumerate()
            .for_each(|(index, gpus)| sim.set_node(node(&format!("{pool}{index}"), *gpus).in_pool(pool)));
    }
    sim
}

/// The nodes of the bound pods of this prefix, in order, with spaces between them.
fn nodes_of(sim: &Sim, prefix: &str) -> String {
    let mut nodes: Vec<_> = sim.pods(prefix).into_iter().filter_map(|pod| pod.node.clone()).collect();
    nodes.sort();
    nodes.join(" ")
}
