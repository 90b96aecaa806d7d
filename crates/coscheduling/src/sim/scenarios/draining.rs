use super::*;

fn non_strict(name: &str, size: usize) -> impl Iterator<Item = PodDef> {
    gang(name, size, 1).map(|pod| pod.set("mode", "NonStrict").set("waiting-time", "1m"))
}

#[test]
fn a_non_strict_gang_drains_nodes_until_its_waiting_time_and_then_lets_others_through() {
    let mut sim = Sim::new().nodes(2, 1);
    occupy(&mut sim, "running", 2, |pod| pod);
    sim.create(non_strict("g", 2));
    sim.create([pod("small", 1)]);
    sim.delete("running-0");
    sim.run_for(Duration::from_secs(50));
    assert!(sim.reason("small").contains("room for a gang that is ahead in the queue"));
    sim.run_for(Duration::from_secs(20));
    assert_eq!((sim.bound("small"), holds(&sim)), (1, vec![]));

    sim.run_for(minutes(1));
    sim.delete("small");
    sim.create([pod("later", 1)]);
    sim.settle();
    sim.delete("running-1");
    sim.settle();
    assert_eq!((sim.bound("g"), sim.bound("later")), (2, 0));
}

/// K#872.
#[test]
fn two_non_strict_gangs_do_not_split_the_cluster() {
    let mut sim = Sim::new().nodes(4, 1);
    occupy(&mut sim, "running", 4, |pod| pod);
    sim.create(non_strict("first", 3));
    sim.create(non_strict("second", 3));
    for name in ["running-3", "running-0", "running-2"] {
        sim.settle();
        sim.delete(name);
    }
    sim.settle();
    assert_eq!((sim.bound("first"), sim.bound("second")), (3, 0));
}

/// Each minute the oldest small job ends, and another is always waiting. Returns the minute in which the gang starts.
fn minute_of_start(args: &str) -> Option<usize> {
    let mut sim = Sim::with_args(args).nodes(4, 1);
    occupy(&mut sim, "small", 4, |pod| pod);
    sim.create(gang("big", 3, 1));
    (0..30).find(|minute| {
        sim.create([pod(&format!("small-{}", minute + 4), 1)]);
        sim.delete(&format!("small-{minute}"));
        sim.run_for(minutes(1));
        sim.bound("big") == 3
    })
}

#[test]
fn a_stream_of_small_jobs_does_not_starve_a_large_one() {
    assert_eq!(
        ["", "starvationTimeout: 10m", "starvationTimeout: 0s", "maxHoldTime: 0s"].map(minute_of_start),
        [Some(7), Some(12), None, None]
    );
}

/// Nodes of 8 GPUs with 1, 6 and 2 in use, and a gang that has starved for two whole ones.
fn starving(run_seconds: Option<u64>) -> Sim {
    let mut sim = Sim::new().nodes(3, 8);
    sim.create(
        [1, 6, 2]
            .into_iter()
            .enumerate()
            .map(|(index, gpus)| PodDef { run_seconds, ..pod("running", gpus).on(&format!("n{index}")) }),
    );
    sim.create(gang("big", 2, 8));
    sim.run_for(minutes(6));
    sim
}

#[test]
fn it_holds_the_nodes_nearest_to_free_and_only_what_it_needs_of_them() {
    let mut sim = starving(None);
    assert_eq!(sim.view("big").lockstep.hold.unwrap().nodes.into_keys().collect::<Vec<_>>(), ["n0", "n2"]);
    sim.create([pod("gpu-0", 2), pod("gpu-1", 1), PodDef { cpus: 64, ..pod("cpu", 0) }]);
    sim.settle();
    assert_eq!(
        (nodes_of(&sim, "gpu"), sim.node_of("cpu"), sim.core.overview().stats().held_gpus),
        ("n1".to_owned(), "n0", 13)
    );
    sim.create([pod("urgent", 4).priority(1)]);
    sim.settle();
    assert_eq!(sim.bound("urgent"), 1);
}

#[test]
fn held_room_is_lent_to_pods_that_end_before_it_could_be_used() {
    for (running, borrower, bound) in
        [(Some(3600), Some(600), 1), (Some(3600), Some(3500), 0), (Some(3600), None, 0), (None, Some(1), 0)]
    {
        let mut sim = starving(running);
        sim.create([PodDef { run_seconds: borrower, ..pod("borrower", 4) }]);
        sim.settle();
        assert_eq!(sim.bound("borrower"), bound, "{running:?} {borrower:?}");
        assert_eq!(
            sim.view("big").lockstep.hold.unwrap().nodes.into_keys().collect::<Vec<_>>(),
            ["n0", "n2"]
        );
    }
}

#[test]
fn a_round_without_progress_ends_and_the_next_comes_ever_later() {
    let mut sim = starving(None);
    sim.create([pod("small", 4), pod("huge", 9)]);
    let mut changes = Vec::new();
    for minute in 7..=120 {
        let was_holding = !holds(&sim).is_empty();
        sim.run_for(minutes(1));
        if was_holding == holds(&sim).is_empty() {
            changes.push(minute);
        }
    }
    assert_eq!((changes, sim.bound("small")), (vec![20, 25, 40, 50, 65, 85, 100], 1));
}

#[test]
fn a_round_goes_on_while_jobs_that_run_for_hours_end_one_by_one() {
    let mut sim = Sim::new().nodes(4, 1);
    occupy(&mut sim, "running", 4, |pod| pod);
    sim.run_for(minutes(180));
    sim.create(gang("big", 3, 1));
    sim.create(pods("small", 4));
    for node in 0..3 {
        sim.run_for(minutes(67));
        sim.delete(&format!("running-{node}"));
    }
    sim.settle();
    assert_eq!((sim.bound("big"), sim.bound("small")), (3, 0));
}

#[test]
fn a_pod_that_is_stuck_on_one_node_keeps_no_gang_from_draining_the_others() {
    let mut sim = Sim::new().nodes(4, 2);
    occupy(&mut sim, "running", 4, |pod| pod);
    sim.create([pod("stuck", 2).selecting("n0")]);
    sim.create(gang("big", 2, 2));
    sim.run_for(minutes(6));
    assert_eq!((holds(&sim).len(), held_nodes(&sim, "big")), (2, vec!["n1".to_owned(), "n2".to_owned()]));
}

#[test]
fn a_gang_whose_pods_each_select_a_host_drains_those() {
    let mut sim = Sim::new().nodes(12, 2);
    occupy(&mut sim, "running", 12, |pod| pod);
    sim.create(gang("big", 3, 2).zip(["n2", "n5", "n7"]).map(|(pod, host)| pod.selecting(host)));
    sim.run_for(minutes(6));
    assert_eq!(held_nodes(&sim, "big"), ["n2", "n5", "n7"]);
    sim.delete("running");
    sim.settle();
    assert_eq!(nodes_of(&sim, "big"), "n2 n5 n7");
}

#[test]
fn a_gang_that_would_not_fit_an_empty_cluster_holds_nothing() {
    let mut sim = Sim::new().nodes(2, 1);
    occupy(&mut sim, "running", 1, |pod| pod);
    sim.create(non_strict("huge", 3).chain(gang("shy", 2, 1).map(|pod| pod.app("shy").apart(POOL, "shy"))));
    for _ in 0..10 {
        sim.run_for(minutes(1));
        assert_eq!(holds(&sim), []);
    }
}

#[test]
fn of_the_starving_gangs_in_one_pool_only_the_first_holds() {
    let mut sim = two_pools(Sim::new(), &[2, 2], &[2]);
    sim.create(["a0", "a1", "b0"].map(|node| pod("running", 1).on(node)));
    [("first", "a"), ("second", "a"), ("other", "b")]
        .into_iter()
        .for_each(|(name, pool)| sim.create([pod(name, 2).in_pool(pool)]));
    sim.run_for(minutes(6));
    assert_eq!(
        holds(&sim).into_iter().map(|(owner, _)| owner).collect::<Vec<_>>(),
        ["pod ml/first", "pod ml/other"]
    );
}

#[test]
fn replacing_its_pods_does_not_prolong_a_round() {
    let mut sim = Sim::new().nodes(2, 1);
    occupy(&mut sim, "running", 1, |pod| pod);
    sim.create(non_strict("g", 2).chain([pod("small", 1)]));
    for turn in 0..8 {
        sim.settle();
        sim.delete(&format!("g-{}", turn % 2));
        sim.create(non_strict("g", 2).skip(turn % 2).take(1));
    }
    assert_eq!(sim.bound("small"), 1);
}

#[test]
fn a_message_that_blames_others_holds_does_not_change_with_their_rounds() {
    let mut sim = Sim::new().nodes(2, 2);
    occupy(&mut sim, "running", 2, |pod| pod);
    // Each holds the free GPU of one node, and for half an hour they never rest at the same time.
    for host in ["n0", "n1"] {
        sim.create([pod(&format!("wants-{host}"), 2).selecting(host)]);
        sim.run_for(minutes(7));
    }
    sim.create(gang("small", 2, 1));
    sim.settle();
    assert!(sim.reason("small").contains("room for a gang that is ahead in the queue"));
    sim.assert_quiet();
}

/// The gang lacks one GPU for its `minResources`, and holds `a0` for its pod. While it waits for the pod on `b0` it
/// lends `a0`, which then looks nearer to free. While it waits for `endless` it lends nothing, and `b0` looks nearer.
#[test]
fn a_hold_whose_lending_changes_its_choice_of_nodes_comes_to_rest() {
    let mut sim = two_pools(Sim::new(), &[4], &[3]);
    sim.create([
        pod("endless", 1).on("a0"),
        PodDef { cpus: 32, run_seconds: Some(3600), ..pod("short", 0).on("a0") },
        PodDef { run_seconds: Some(7200), ..pod("long", 1).on("b0") },
    ]);
    let spec = json!({"minMember": 1, "minResources": {"nvidia.com/gpu": 6}});
    sim.create_pod_group(PodGroupDef::new(SchedulerPlugins, "g", spec));
    let member = pod("g-0", 1).in_pod_group(SchedulerPlugins, "g");
    sim.create([PodDef { cpus: 1, preferred_pool: Some("a"), ..member }]);
    sim.run_for(minutes(6));

    // Any change of a node makes it choose again.
    sim.set_node(node("spare", 0));
    sim.deliver_all();
    let steps = (0..1000).take_while(|_| sim.step()).count();
    assert!(steps < 1000, "the hold moves for ever");
    assert_eq!(holds(&sim), [("gang ml/g".to_owned(), HoldPurpose::Starvation)]);
}
