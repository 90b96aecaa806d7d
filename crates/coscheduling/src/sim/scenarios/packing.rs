//! Where pods go when the config names no scoring strategy.

use super::*;

fn cpu_only(name: &str, cpus: i64) -> PodDef {
    PodDef { cpus, ..pod(name, 0) }
}

#[test]
fn small_pods_leave_whole_nodes_free() {
    let mut sim = Sim::new().nodes(64, 8);
    sim.create(pods("small", 100).map(|pod| PodDef { cpus: 4, ..pod }));
    sim.create(gang("whole", 51, 8));
    sim.settle();
    assert_eq!((sim.bound("small"), sim.bound("whole")), (100, 51));
}

#[test]
fn a_pod_takes_the_smallest_node_and_strands_no_gpu_for_want_of_cpu() {
    let mut sim = two_pools(Sim::new(), &[8, 2], &[8]);
    sim.create([PodDef { cpus: 32, ..pod("running", 2).on("a0") }]);
    sim.create([pod("pair", 2), PodDef { cpus: 30, ..pod("hungry", 1) }]);
    sim.settle();
    assert_eq!((sim.node_of("pair"), sim.node_of("hungry")), ("a1", "b0"));
}

#[test]
fn other_pods_spread_over_the_nodes_without_accelerators_until_those_are_full() {
    let mut sim = two_pools(Sim::new(), &[8, 8], &[0, 0]);
    for (name, nodes) in [("first", "b0 b1"), ("second", "b0 b1"), ("third", "a0 a1")] {
        sim.create((0..2).map(|index| cpu_only(&format!("{name}-{index}"), 24)));
        sim.settle();
        assert_eq!(nodes_of(&sim, name), nodes);
    }
}

#[test]
fn a_preference_outweighs_packing() {
    let mut sim = two_pools(Sim::new(), &[8, 0], &[8]);
    sim.create([pod("running", 7).on("a0")]);
    sim.create([pod("gpu", 1), cpu_only("cpu", 1)].map(|pod| PodDef { preferred_pool: Some("b"), ..pod }));
    sim.settle();
    assert_eq!((sim.node_of("gpu"), sim.node_of("cpu")), ("b0", "b0"));
}

#[test]
fn a_named_strategy_turns_packing_off() {
    let profile =
        "{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: LeastAllocated}}}]}";
    let mut sim = Sim::with_profile(profile).nodes(2, 8);
    sim.create(pods("small", 2).map(|pod| PodDef { cpus: 4, ..pod }));
    sim.settle();
    assert_eq!(nodes_of(&sim, "small"), "n0 n1");
}
