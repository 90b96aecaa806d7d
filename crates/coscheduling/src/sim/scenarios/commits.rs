use super::*;

/// A gang of four on four nodes, whose scheduler died after the first bind.
fn interrupted(policy: &str) -> Sim {
    let mut sim = Sim::new().nodes(4, 1);
    sim.create(gang("g", 4, 1).map(|pod| pod.set("match-policy", policy)));
    sim.decide();
    sim.write(0, Fate::Arrives);
    sim.restart();
    sim
}

#[test]
fn an_interrupted_start_is_finished_before_its_room_goes_to_anyone() {
    for policy in ["once-satisfied", "waiting-and-running", "only-waiting"] {
        let mut sim = interrupted(policy);
        sim.create([PodDef { never_preempts: true, ..pod("urgent", 1).priority(100) }]);
        sim.settle();
        assert_eq!((sim.bound("g"), sim.bound("urgent")), (4, 0), "{policy}");
    }
}

#[test]
fn the_rest_of_an_interrupted_start_is_all_or_nothing_and_blocks_nobody() {
    let mut sim = interrupted("once-satisfied");
    sim.delete_node("n3");
    sim.create([pod("small", 1)]);
    sim.settle();
    assert_eq!((sim.bound("g"), sim.bound("small")), (1, 1));
    assert!(sim.reason("g").starts_with("gang ml/g needs 4 pods, 1 bound and 1 more fit"));
    assert!(!sim.view("g").once_resource_satisfied);
}

#[test]
fn pods_deleted_between_plan_and_bind_are_replaced_all_or_nothing() {
    let mut sim = Sim::new().nodes(3, 1);
    sim.create(gang("g", 3, 1));
    sim.decide();
    sim.write(0, Fate::Arrives);
    sim.delete("g-1");
    sim.delete("g-2");
    sim.settle();
    sim.create([pod("g-3", 1).in_gang("g", 3)]);
    sim.settle();
    assert_eq!(sim.bound("g"), 1);
    sim.create([pod("g-4", 1).in_gang("g", 3)]);
    sim.settle();
    assert_eq!(sim.bound("g"), 3);
}

#[test]
fn a_bind_of_unknown_outcome_keeps_its_room_and_is_repeated() {
    let mut sim = Sim::new().nodes(1, 1);
    sim.create([pod("first", 1)]);
    sim.decide();
    sim.create([PodDef { never_preempts: true, ..pod("urgent", 1).priority(100) }]);
    for _ in 0..5 {
        while let Some(index) = sim.writes.iter().position(|write| matches!(write, Effect::Bind(_))) {
            sim.write(index, Fate::RequestLost);
        }
        sim.decide();
        while sim.write(0, Fate::Arrives) {}
        sim.now += minutes(1);
        sim.decide();
    }
    assert!(sim.reason("first").contains("connection reset"));
    sim.settle();
    assert_eq!((sim.bound("first"), sim.bound("urgent")), (1, 0));
}

#[test]
fn a_finalizer_does_not_keep_the_room_of_a_pod_deleted_before_its_bind() {
    let mut sim = Sim::new().nodes(1, 1);
    sim.create([pod("doomed", 1)]);
    sim.decide();
    sim.edit("doomed", |pod| pod.terminating = true);
    sim.create([pod("next", 1)]);
    sim.settle();
    assert_eq!(sim.bound("next"), 1);
    sim.assert_quiet();
}

#[test]
fn a_lost_reply_still_gives_one_scheduled_event() {
    let mut sim = Sim::new().nodes(1, 1);
    sim.create([pod("p", 1)]);
    sim.decide();
    sim.write(0, Fate::ReplyLost);
    sim.settle();
    assert!(matches!(&sim.log[..], [Effect::Bind(_), Effect::Scheduled(_)]));
}

#[test]
fn a_refused_bind_shows_on_the_pod_blocks_nobody_and_completes_once_allowed() {
    let mut sim = Sim::new().nodes(2, 1);
    sim.refused.insert("g-1".to_owned());
    sim.create(gang("g", 2, 1));
    sim.run_for(minutes(5));
    assert!(sim.reason("g").ends_with("denied by policy"));
    assert!(sim.log.len() < 30, "retries back off");

    sim.create([pod("small", 1)]);
    sim.settle();
    assert_eq!(sim.bound("small"), 1);
    sim.delete("small");
    sim.refused.clear();
    sim.run_for(minutes(1));
    assert_eq!(sim.bound("g"), 2);
}

/// Each try binds one more member, so that in the end no more pods wait than the first try left out.
#[test]
fn a_start_that_is_interrupted_twice_does_not_look_whole_to_a_successor() {
    let mut sim = Sim::new().nodes(1, 2);
    sim.refused.insert("b-0".to_owned());
    let both = ["ml/a", "ml/b"];
    sim.create(pods("a", 2).map(|pod| pod.in_gang("a", 1).grouped(&both)));
    sim.create([pod("b-0", 1).in_gang("b", 1).grouped(&both)]);
    sim.run_for(Duration::ZERO);
    assert_eq!(sim.bound("a"), 1);
    sim.set_node(node("n1", 1));
    sim.settle();
    assert_eq!((sim.bound("a"), sim.bound("b")), (2, 0));
    sim.restart();
    sim.decide();
    assert!(!sim.view("a").once_resource_satisfied);
}
