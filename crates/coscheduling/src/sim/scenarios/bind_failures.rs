use super::*;

#[test]
fn killed_after_any_bind_a_successor_finishes_the_gang_first() {
    for (sent, fate) in
        (1..4).flat_map(|sent| [Fate::Arrives, Fate::ReplyLost, Fate::Lingers].map(|fate| (sent, fate)))
    {
        let mut sim = Sim::new().nodes(4, 1);
        sim.create(gang("g", 4, 1));
        sim.decide();
        (0..sent).for_each(|_| _ = sim.write(0, fate));
        sim.crash();
        sim.create([PodDef { never_preempts: true, ..pod("rival", 1).priority(1) }]);
        sim.land_late();
        sim.take_over();
        sim.decide();
        assert!(
            sim.writes.iter().all(|write| !matches!(write, Effect::Bind(bind) if &*bind.pod.name == "rival"))
        );
        sim.delete("rival");
        sim.settle();
        assert_eq!(sim.bound("g"), 4, "{sent} {fate:?}");
    }
}

#[test]
fn a_node_lost_between_plan_and_bind_has_the_rest_planned_again_all_or_nothing() {
    let troubles: [fn(&mut Sim); 3] = [
        |sim| sim.delete_node("n2"),
        |sim| sim.set_node(NodeDef { cordoned: true, ..node("n2", 1) }),
        |sim| sim.create([PodDef { scheduler: "other", ..pod("squatter", 1).on("n2") }]),
    ];
    for trouble in troubles {
        let mut sim = Sim::new().nodes(3, 1);
        sim.create(gang("g", 3, 1));
        sim.decide();
        sim.write(0, Fate::Arrives);
        trouble(&mut sim);
        sim.decide();
        sim.settle();
        assert_eq!((sim.bound("g"), sim.view("g").lockstep.phase), (1, Phase::Interrupted));
        sim.set_node(node("spare", 1));
        sim.settle();
        assert_eq!(nodes_of(&sim, "g"), "n0 n1 spare");
    }
}

#[test]
fn a_pod_deleted_before_any_bind_leaves_none_of_its_siblings_bound() {
    let mut sim = Sim::new().nodes(3, 1);
    sim.create(gang("g", 3, 1));
    sim.decide();
    sim.delete("g-1");
    sim.decide();
    sim.settle();
    assert_eq!((sim.bound("g"), sim.core.overview().stats().placed_pods), (0, 0));
}

#[test]
fn a_bind_that_may_still_land_keeps_its_room_until_it_is_fenced() {
    let mut sim = Sim::new().nodes(1, 1);
    sim.create([pod("p", 1)]);
    sim.decide();
    sim.write(0, Fate::Lingers);
    sim.set_node(NodeDef { cordoned: true, ..node("n0", 1) });
    sim.set_node(node("spare", 1));
    sim.decide();
    assert!(matches!(sim.writes.back(), Some(Effect::Condition(condition)) if condition.is_fence));
    assert_eq!(sim.core.overview().node("n0").unwrap().pods.len(), 1);
    sim.write(0, Fate::Arrives);
    sim.land_late();
    sim.settle();
    assert_eq!(sim.node_of("p"), "spare");
}

#[test]
fn a_pod_that_is_refused_one_node_tries_another() {
    let mut sim = Sim::new().nodes(2, 1);
    sim.refused.insert("n0".to_owned());
    sim.create([pod("p", 1)]);
    sim.settle();
    assert_eq!(sim.node_of("p"), "n1");
}

fn refused_for_ten_minutes(args: &str) -> Sim {
    let mut sim = Sim::with_args(args).nodes(2, 1);
    sim.refused.insert("g-1".to_owned());
    sim.create(gang("g", 2, 1));
    sim.run_for(minutes(9));
    assert_eq!(
        (sim.view("g").lockstep.phase, sim.core.overview().stats().partly_bound_groups),
        (Phase::Interrupted, 1)
    );
    sim.run_for(minutes(2));
    sim
}

fn stall_events(sim: &Sim) -> usize {
    sim.log
        .iter()
        .filter(|effect| matches!(effect, Effect::Warning(event) if event.warning.reason == "GangStalled"))
        .count()
}

#[test]
fn after_its_waiting_time_a_partly_bound_gang_is_stalled_until_it_completes() {
    let mut sim = refused_for_ten_minutes("");
    sim.run_for(minutes(60));
    assert_eq!(
        (sim.view("g").lockstep.phase, sim.core.overview().stats().stalled_groups),
        (Phase::Stalled, 1)
    );
    assert_eq!((stall_events(&sim), sim.pods("g-0")[0].terminating), (2, false));
    sim.refused.clear();
    sim.run_for(minutes(1));
    assert_eq!(
        (sim.view("g").lockstep.phase, sim.core.overview().stats().partly_bound_groups),
        (Phase::Started, 0)
    );
}

#[test]
fn on_request_the_bound_members_of_a_stalled_gang_are_evicted() {
    let sim = refused_for_ten_minutes("evictStalledGangs: true");
    assert!(sim.pods("g-0")[0].terminating && !sim.pods("g-1")[0].terminating);
    assert_eq!((stall_events(&sim), sim.core.overview().stats().partly_bound_groups), (2, 0));
}

#[test]
fn a_gang_that_started_and_lost_pods_is_not_stalled() {
    for policy in ["once-satisfied", "waiting-and-running", "only-waiting"] {
        let mut sim = Sim::new().nodes(3, 1);
        sim.create(gang("g", 3, 1).map(|pod| pod.set("match-policy", policy)));
        sim.settle();
        sim.delete("g-0");
        sim.run_for(minutes(30));
        sim.restart();
        sim.run_for(minutes(30));
        assert_eq!((sim.view("g").lockstep.phase, stall_events(&sim)), (Phase::Degraded, 0), "{policy}");
    }
}

#[test]
fn the_rest_of_one_interrupted_start_leaves_room_for_the_rest_of_another() {
    let mut sim = two_pools(Sim::new(), &[2, 4], &[2, 4]);
    for (name, gpus) in [("first", 2), ("second", 4)] {
        sim.create(gang(name, 2, gpus).zip(["b", "a"]).map(|(pod, pool)| pod.in_pool(pool)));
    }
    sim.decide();
    sim.writes.retain(|write| matches!(write, Effect::Bind(bind) if bind.node.starts_with('b')));
    while sim.write(0, Fate::Arrives) {}
    // The first now prefers the only node that takes the second.
    sim.set_node(NodeDef { discouraged: true, ..node("a0", 2).in_pool("a") });
    sim.restart();
    sim.settle();
    assert_eq!((sim.bound("first"), sim.bound("second")), (2, 2));
}

#[test]
fn the_rest_of_an_interrupted_start_avoids_the_nodes_that_a_preemptor_has_cleared() {
    for has_other_node in [true, false] {
        let mut sim = Sim::with_args("enablePreemption: true").nodes(1, 8);
        sim.set_node(NodeDef { discouraged: true, ..node("small", 2) });
        sim.create([pod("low", 8).on("n0"), pod("urgent", 8).priority(10)]);
        sim.settle();
        sim.create(gang("g", 2, 1));
        sim.decide();
        sim.write(0, Fate::Arrives);
        sim.crash();
        sim.reap();
        if !has_other_node {
            sim.set_node(NodeDef { cordoned: true, ..node("small", 2) });
        }
        sim.restart();
        sim.decide();
        while sim.write(0, Fate::Arrives) {}
        // The start is finished first, wherever it can be.
        assert_eq!((sim.bound("g"), sim.bound("urgent")), (2, usize::from(has_other_node)));
    }
}

#[test]
fn a_successor_does_not_take_a_waiting_surplus_for_an_interrupted_start() {
    let mut sim = Sim::new().nodes(2, 1);
    sim.create(pods("g", 3).map(|pod| pod.in_gang("g", 2)));
    sim.settle();
    sim.delete("g-1");
    sim.delete_node("n1");
    sim.restart();
    sim.run_for(minutes(30));
    assert_eq!((sim.view("g").lockstep.phase, stall_events(&sim)), (Phase::Degraded, 0));
}

/// A gang of two whose second bind meets this fate, as does every later write for `seconds`, while no watch delivers.
fn cut_off(fate: Fate, seconds: u64) -> Sim {
    let mut sim = Sim::with_args("evictStalledGangs: true, defaultTimeout: 10s").nodes(2, 1);
    sim.create(gang("g", 2, 1));
    sim.decide();
    sim.write(0, Fate::Arrives);
    sim.write(0, fate);
    for _ in 0..seconds {
        while sim.deliver_reply() || sim.step() || sim.write(0, Fate::RequestLost) {}
        sim.now += Duration::from_secs(1);
    }
    sim
}

#[test]
fn a_bind_that_stays_unsettled_stalls_its_gang_but_evicts_nobody_until_it_is_fenced() {
    for fate in [Fate::RequestLost, Fate::ReplyLost] {
        let mut sim = cut_off(fate, 30);
        assert_eq!(sim.view("g").lockstep.phase, Phase::Stalled);
        assert!(!sim.log.iter().any(|effect| matches!(effect, Effect::Evict(_))));
        sim.run_for(minutes(1));
        assert!(fate == Fate::RequestLost || (sim.bound("g"), sim.terminating()) == (2, String::new()));
    }
}

#[test]
fn a_refusal_cancels_the_binds_that_are_still_in_line() {
    let mut sim = Sim::new().nodes(3, 1);
    sim.refused.insert("g-0".to_owned());
    sim.create(gang("g", 3, 1));
    sim.decide();
    sim.write(0, Fate::Arrives);
    sim.decide();
    assert!(!sim.writes.iter().any(|write| matches!(write, Effect::Bind(_))));
}
