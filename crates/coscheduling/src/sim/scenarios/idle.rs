//! What one namespace can keep idle is bounded.

use super::*;

/// Two gangs want all eight nodes, of which one runs this pod for ever. Another namespace keeps the cluster busy with
/// jobs of ten minutes. Returns the percentage of a day's GPU time on the other seven that those get.
fn use_beside_hopeless_gangs(endless: PodDef) -> usize {
    let mut sim = Sim::new().nodes(8, 1);
    sim.create([endless.on("n0")]);
    sim.create(gang("first", 8, 1).chain(gang("second", 8, 1).map(|pod| PodDef { cpus: 1, ..pod })));
    let mut finished = 0;
    for round in 0..144 {
        let name = format!("job{round}");
        sim.create(pods(&name, 7).map(|pod| PodDef { namespace: "other", ..pod }));
        sim.settle();
        finished += sim.bound(&name);
        sim.run_for(Duration::from_secs(589));
        sim.delete(&name);
    }
    100 * finished / (144 * 7)
}

#[test]
fn gangs_that_would_have_to_outlast_a_service_hold_nothing() {
    assert_eq!(use_beside_hopeless_gangs(PodDef { is_service: true, ..pod("web", 1) }), 100);
}

#[test]
fn gangs_that_can_never_start_cost_the_others_little() {
    let percent = use_beside_hopeless_gangs(pod("notebook", 1));
    assert!((90..100).contains(&percent), "{percent}");
}

#[test]
fn a_round_that_makes_progress_still_ends_at_max_idle_time_and_its_namespace_begins_no_other() {
    let mut sim = Sim::with_args("maxIdleTime: 20m").nodes(4, 1);
    occupy(&mut sim, "running", 4, |pod| pod);
    sim.run_for(minutes(600));
    sim.create(gang("big", 4, 1).chain([pod("huge", 2)]));
    sim.run_for(minutes(6));
    sim.delete("running-0");
    sim.delete("running-1");
    sim.run_for(minutes(35));
    assert_eq!(held_nodes(&sim, "big").len(), 4);
    sim.run_for(minutes(10));
    sim.delete("big");
    sim.create(gang("again", 4, 1));
    sim.create(gang("elsewhere", 4, 1).map(|pod| PodDef { namespace: "other", ..pod }));
    sim.run_for(minutes(6));
    assert_eq!(holds(&sim), [("gang other/elsewhere".to_owned(), HoldPurpose::Starvation)]);
}

/// A pod without a GPU, in a gang that declares so many.
fn declare(sim: &mut Sim, name: &str, gpus: i64) {
    let spec = json!({"minMember": 1, "minResources": {"nvidia.com/gpu": gpus}});
    sim.create_pod_group(PodGroupDef::new(SchedulerPlugins, name, spec));
    sim.create([pod(&format!("{name}-driver"), 0).in_pod_group(SchedulerPlugins, name)]);
    sim.settle();
}

#[test]
fn a_namespace_holds_no_more_for_later_pods_than_its_quota_has_left() {
    for (quota, used, held) in [(0, 0, 0), (50, 0, 50), (50, 44, 6), (100, 0, 80)] {
        let mut sim = Sim::new().nodes(20, 8);
        sim.set_quota(quota, used);
        declare(&mut sim, "a", 40);
        declare(&mut sim, "b", 40);
        assert_eq!((sim.bound("a"), sim.core.overview().stats().held_gpus), (1, held), "{quota} {used}");
    }
}

#[test]
fn nothing_is_held_for_pods_that_a_quota_on_their_number_would_refuse() {
    let mut sim = Sim::new().nodes(2, 8);
    for (used, held) in [(0, 16), (1, 0)] {
        sim.set_quota_on("count/pods", 1, used);
        if used == 0 {
            declare(&mut sim, "a", 16);
        }
        sim.run_for(Duration::from_secs(10));
        assert_eq!((sim.bound("a"), sim.core.overview().stats().held_gpus), (1, held));
    }
}

#[test]
fn a_hold_shrinks_when_other_pods_use_the_quota_but_not_for_its_own() {
    let mut sim = Sim::new().nodes(1, 4);
    sim.set_quota(4, 0);
    declare(&mut sim, "a", 4);
    sim.create([PodDef { namespace: "other", ..pod("rival", 1) }]);
    // The quota counts a pod before the pod exists.
    sim.set_quota(4, 1);
    sim.run_for(Duration::from_secs(1));
    sim.create([pod("a-executor", 1).in_pod_group(SchedulerPlugins, "a")]);
    sim.settle();
    assert_eq!((sim.bound("a"), sim.bound("rival")), (2, 0));
    sim.set_quota(4, 2);
    sim.settle();
    assert_eq!((sim.bound("rival"), sim.core.overview().stats().held_gpus), (1, 2));
}
