use super::*;

fn linked<'a>(name: &'a str, gangs: &'a [&str]) -> impl Iterator<Item = PodDef> {
    gang(name, 2, 1).map(|pod| pod.grouped(gangs))
}

fn elsewhere(pod: PodDef) -> PodDef {
    PodDef { namespace: "other", ..pod }
}

/// koordinator-sh/koordinator#872.
#[test]
fn interleaved_groups_do_not_deadlock() {
    let mut sim = Sim::new().nodes(4, 1);
    for (name, group) in
        [("a", ["ml/a", "ml/b"]), ("c", ["ml/c", "ml/d"]), ("b", ["ml/a", "ml/b"]), ("d", ["ml/c", "ml/d"])]
    {
        sim.create(linked(name, &group));
        sim.settle();
    }
    assert_eq!(["a", "b", "c", "d"].map(|name| sim.bound(name)), [2, 2, 0, 0]);
    assert!(sim.reason("d").starts_with("gang ml/d waits for gang ml/c: gang ml/c needs 2 pods, 0 fit"));
}

/// koordinator-sh/koordinator#1919.
#[test]
fn a_sibling_may_come_half_an_hour_late() {
    let mut sim = Sim::new().nodes(4, 1);
    sim.create(linked("a", &["ml/a", "ml/b"]).map(|pod| pod.set("waiting-time", "3000s")));
    sim.run_for(minutes(28));
    assert_eq!(sim.reason("a"), "gang ml/a waits for gang ml/b, which has no pods or PodGroup yet");
    sim.create(linked("b", &["ml/a", "ml/b"]));
    sim.settle();
    assert_eq!((sim.bound("a"), sim.bound("b")), (2, 2));
}

#[test]
fn a_link_across_namespaces_needs_both_sides() {
    let mut sim = Sim::new().nodes(2, 1);
    sim.create(linked("a", &["other/b"]).chain(gang("b", 2, 1).map(elsewhere)));
    sim.settle();
    assert_eq!((sim.bound("a"), sim.bound("b")), (0, 2));
    let reason = sim.reason("a").to_string();
    assert!(reason.contains("does not list ml/a"));

    sim.delete("b");
    sim.settle();
    assert_eq!(sim.reason("a"), reason, "the message shows whether another namespace has that gang");
    sim.create(linked("b", &["ml/a"]).map(elsewhere));
    sim.settle();
    assert_eq!((sim.bound("a"), sim.bound("b")), (0, 0));
    sim.set_node(node("n2", 2));
    sim.settle();
    assert_eq!((sim.bound("a"), sim.bound("b")), (2, 2));
}

#[test]
fn editing_the_list_splits_the_group() {
    let mut sim = Sim::new().nodes(2, 1);
    sim.create(linked("a", &["ml/b"]));
    sim.create(gang("b", 2, 1));
    sim.settle();
    assert_eq!(sim.view("b").gang_group, ["ml/a", "ml/b"]);
    assert_eq!((sim.bound("a"), sim.bound("b")), (0, 0));

    sim.edit("a", |pod| *pod = pod.clone().grouped(&[]));
    sim.settle();
    assert_eq!((sim.bound("a"), sim.bound("b")), (2, 0));
}

#[test]
fn listing_a_running_gang_does_not_waive_ones_own_minimum() {
    let mut sim = Sim::new().nodes(3, 1);
    sim.create(gang("a", 2, 1));
    sim.settle();
    sim.create(linked("late", &["ml/a", "ml/late"]));
    sim.settle();
    assert_eq!(sim.bound("late"), 0);
}

#[test]
fn a_started_group_replaces_pods_after_a_sibling_is_gone() {
    let mut sim = Sim::new().nodes(4, 1);
    sim.create(linked("a", &["ml/a", "ml/b"]).chain(linked("b", &["ml/a", "ml/b"])));
    sim.settle();
    sim.delete("b");
    sim.delete("a-0");
    sim.create(linked("a", &["ml/a", "ml/b"]).take(1));
    sim.settle();
    assert_eq!(sim.bound("a"), 2);
}

#[test]
fn a_finished_gang_does_not_block_one_that_it_alone_lists() {
    let mut sim = Sim::new().nodes(4, 1);
    sim.create(linked("done", &["ml/next"]).map(|pod| PodDef { phase: "Succeeded", ..pod.on("n0") }));
    sim.create(gang("next", 2, 1));
    sim.settle();
    assert_eq!(sim.bound("next"), 2);
}

#[test]
fn a_sibling_is_satisfied_only_by_a_start_that_included_it() {
    let mut sim = Sim::new().nodes(4, 1);
    sim.create(linked("a", &["ml/a", "ml/b"]).chain(linked("b", &["ml/a", "ml/b"])));
    sim.settle();
    sim.delete("b");
    sim.create(linked("b", &["ml/a", "ml/b"]).take(1));
    sim.settle();
    assert_eq!(sim.bound("b"), 1);

    sim.create(gang("added", 2, 1));
    sim.edit("a", |pod| *pod = pod.clone().grouped(&["ml/b", "ml/added"]));
    sim.settle();
    assert_eq!(sim.bound("added"), 0);
}

/// A started group of the profile `second`, whose first gang has lost all its pods and kept its PodGroup.
fn group_that_lost_its_leader(args: [&str; 2], settings: &PodDef) -> Sim {
    let profile = |name, args| {
        format!("{{schedulerName: {name}, pluginConfig: [{{name: Coscheduling, args: {{{args}}}}}]}}")
    };
    let profiles = [profile("koord-scheduler", args[0]), profile("second", args[1])];
    let mut sim = two_pools(Sim::with_profile(&profiles.join(",")), &[2], &[]);

    for name in ["leader", "worker"] {
        let pod_group = PodGroupDef::new(SchedulerPlugins, name, json!({"minMember": 1}));
        sim.create_pod_group(PodGroupDef { annotations: settings.annotations.clone(), ..pod_group });
        sim.create([member_of_second(name, &format!("{name}-0"))]);
    }
    sim.settle();
    assert_eq!((sim.bound("leader"), sim.bound("worker")), (1, 1));
    sim.delete("leader");
    sim
}

fn member_of_second(gang: &str, name: &str) -> PodDef {
    PodDef { scheduler: "second", priority: 5, ..pod(name, 1) }.in_pod_group(SchedulerPlugins, gang)
}

#[test]
fn a_gang_without_pods_does_not_make_its_group_preempt_under_the_first_profile() {
    let settings = pod("", 0).set("match-policy", "once-satisfied").grouped(&["ml/leader", "ml/worker"]);
    let mut sim =
        group_that_lost_its_leader(["enablePreemption: true", "enablePreemption: false"], &settings);
    sim.create([pod("low", 1).on("a0"), member_of_second("worker", "worker-1")]);
    sim.settle();
    assert_eq!(sim.terminating(), "");
}

#[test]
fn a_gang_without_pods_does_not_block_its_group_for_the_first_profiles_lack_of_topology() {
    let settings = pod("", 0)
        .set("match-policy", "once-satisfied")
        .grouped(&["ml/leader", "ml/worker"])
        .gathered(POOL, "MustGather", 1);
    let mut sim = group_that_lost_its_leader(["", "awareNetworkTopology: true"], &settings);
    sim.create([member_of_second("worker", "worker-1")]);
    sim.settle();
    assert_eq!(sim.bound("worker"), 2, "{}", sim.reason("worker"));
}
