//! Random nodes and pods, small enough for brute force.

use fastrand::Rng;

use crate::sim::{HOST, NodeDef, POOL, PodDef, node, pod};

pub(super) const POOLS: [&str; 2] = ["a", "b"];

pub(crate) fn random_node(name: &str, rng: &mut Rng) -> NodeDef {
    NodeDef {
        cpus: rng.i64(2..=8),
        pod_slots: rng.i64(2..=6),
        pool: POOLS[rng.usize(..2)],
        rack: rng.u8(..2),
        tainted: rng.u8(..6) == 0,
        discouraged: rng.u8(..4) == 0,
        cordoned: rng.u8(..10) == 0,
        ..node(name, rng.i64(0..=6))
    }
}

pub(crate) fn random_pod(rng: &mut Rng) -> PodDef {
    PodDef {
        cpus: rng.i64(0..=2),
        pool: (rng.u8(..4) == 0).then(|| POOLS[rng.usize(..2)]),
        preferred_pool: (rng.u8(..4) == 0).then(|| POOLS[rng.usize(..2)]),
        tolerant: rng.bool(),
        port: (rng.u8(..8) == 0).then_some(80),
        ..pod("", rng.i64(0..=3))
    }
}

/// Gives a pod one of two labels, and perhaps something to ask about the pods that have one of them.
pub(crate) fn random_relations(pod: PodDef, rng: &mut Rng) -> PodDef {
    const APPS: [&str; 2] = ["x", "y"];
    let mut relation = || (rng.u8(..4) == 0).then(|| ([POOL, HOST][rng.usize(..2)], APPS[rng.usize(..2)]));
    let (near, apart, spread) = (relation(), relation(), relation());
    PodDef { near, apart, spread, ..pod.app(APPS[rng.usize(..2)]) }
}
