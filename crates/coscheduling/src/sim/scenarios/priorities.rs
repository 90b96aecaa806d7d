//! Nobody gets further ahead than the priority of their pods allows.

use super::*;

fn volcano_group(sim: &mut Sim, name: &str, minimum: usize, class: &str) {
    sim.create_pod_group(PodGroupDef::new(
        Volcano,
        name,
        json!({"minMember": minimum, "priorityClassName": class}),
    ));
}

#[test]
fn a_pod_group_raises_its_pods_only_to_an_open_class_that_is_no_system_class() {
    for (value, is_open, own, outranks) in [
        (9, false, 0, false),
        (9, false, 9, true),
        (9, true, 0, true),
        (SYSTEM, true, 0, false),
        (1, false, 9, false),
    ] {
        let mut sim = Sim::with_args("enablePreemption: true").nodes(1, 1);
        sim.add_priority_class("asked", value, is_open);
        sim.create([pod("running", 1).priority(5).on("n0"), pod("waiting", 1).priority(5)]);
        volcano_group(&mut sim, "g", 1, "asked");
        sim.create([pod("g-0", 1).priority(own).in_pod_group(Volcano, "g")]);
        sim.settle();
        assert_eq!(sim.terminating() == "running", outranks, "{value} {is_open} {own}");
        let is_warning = |effect: &Effect| matches!(effect, Effect::Warning(event) if event.warning.message.contains("cannot raise its pods"));
        assert_eq!(sim.log.iter().any(is_warning), value > own && !outranks);
        sim.delete("running");
        sim.settle();
        assert_eq!(sim.bound("g") == 1, outranks, "{value} {is_open} {own}");
    }
}

#[test]
fn a_pod_groups_class_protects_neither_its_pods_nor_its_hold() {
    let mut sim = Sim::with_args("enablePreemption: true").nodes(2, 1);
    sim.add_priority_class("high", 9, false);
    let spec = json!({"minMember": 1, "priorityClassName": "high", "minResources": {"nvidia.com/gpu": 2}});
    sim.create_pod_group(PodGroupDef::new(Volcano, "g", spec));
    sim.create([pod("g-0", 1).in_pod_group(Volcano, "g")]);
    sim.settle();
    sim.create(pods("next", 2).map(|pod| pod.priority(5)));
    sim.settle();
    assert_eq!((sim.bound("next"), sim.terminating()), (1, "g-0".to_owned()));
}

#[test]
fn an_open_class_that_never_preempts_does_not_for_a_pod_group() {
    let mut sim = Sim::with_args("enablePreemption: true").nodes(1, 1);
    let mut class = crate::sim::objects::priority_class("polite", 9, true);
    class["preemptionPolicy"] = "Never".into();
    let class = lockstep_apis::priority_class::PriorityClass::from_json(&class.to_string()).unwrap();
    sim.core.handle(Event::PriorityClass(class), sim.now);
    volcano_group(&mut sim, "g", 1, "polite");
    sim.create([pod("running", 1).priority(5).on("n0"), pod("g-0", 1).in_pod_group(Volcano, "g")]);
    sim.settle();
    assert_eq!(sim.terminating(), "");
}

#[test]
fn a_member_or_a_sibling_of_high_priority_takes_no_others_ahead_with_it() {
    let both = ["ml/a", "other/b"];
    let cases = [
        [pod("high", 0).in_gang("a", 1), pod("low", 1).in_gang("a", 1)],
        [pod("high", 9).in_gang("a", 1), pod("low", 1).in_gang("a", 1)],
        [
            PodDef { namespace: "other", ..pod("high", 0) }.in_gang("b", 1).grouped(&both),
            pod("low", 1).in_gang("a", 0).grouped(&both),
        ],
    ];
    for [high, low] in cases {
        let mut sim = Sim::new().nodes(1, 1);
        sim.create([high.priority(9), low, pod("rival", 1).priority(5)]);
        sim.settle();
        assert_eq!((sim.bound("rival"), sim.bound("low")), (1, 0));
    }
}

#[test]
fn room_that_a_member_has_preempted_for_does_not_go_to_lower_siblings() {
    let mut sim = Sim::with_args("enablePreemption: true").nodes(1, 2);
    sim.create(pods("victim", 2).map(|pod| pod.priority(5).on("n0")));
    sim.create([pod("high", 2).priority(9).in_gang("g", 1), pod("low", 1).in_gang("g", 1)]);
    for victim in ["victim-0", "victim-1"] {
        sim.settle();
        sim.delete(victim);
    }
    sim.settle();
    assert_eq!((sim.bound("high"), sim.bound("low")), (1, 0));
}

/// Two full nodes, a gang of priority 1,000 that waits for both, and two older pods of a tenant's gang of three.
fn tenant_behind_a_rival() -> Sim {
    let mut sim = Sim::new().nodes(2, 1);
    occupy(&mut sim, "running", 2, |pod| pod);
    sim.settle();
    sim.create(gang("tenant", 3, 1).take(2).chain(gang("rival", 2, 1).map(|pod| pod.priority(1000))));
    sim.settle();
    sim
}

fn assert_the_rival_goes_first(mut sim: Sim) {
    sim.settle();
    sim.delete("running");
    sim.settle();
    assert_eq!((sim.bound("rival"), sim.bound("tenant")), (2, 0));
}

#[test]
fn a_pod_created_on_a_node_does_not_make_its_gang_an_interrupted_start() {
    let mark = json!({"id": "forged", "size": 3, "newestMember": "2100-01-01T00:00:00Z"}).to_string();
    for (key, value) in
        [("scheduling.lockstep/commit", &*mark), ("scheduling.koordinator.sh/bind-gang-member-count", "3")]
    {
        let mut sim = tenant_behind_a_rival();
        sim.create([pod("tiny", 0).in_gang("tenant", 3).annotated(key, value).on("n0")]);
        assert_the_rival_goes_first(sim);
    }
}

#[test]
fn nor_does_a_pod_with_a_real_mark_that_is_moved_into_it_not_even_after_a_restart() {
    for restarts in [false, true] {
        let mut sim = tenant_behind_a_rival();
        sim.create(gang("tiny", 2, 0));
        sim.settle();
        sim.edit("tiny-0", |pod| *pod = pod.clone().in_gang("tenant", 3));
        if restarts {
            sim.restart();
            sim.run_for(Duration::from_secs(30));
        }
        assert_the_rival_goes_first(sim);
    }
}

#[test]
fn pods_that_join_a_start_that_their_owner_interrupted_wait_their_turn() {
    let mut sim = tenant_behind_a_rival();
    sim.delete("tenant");
    sim.create((0..3).map(|index| pod(&format!("tiny-{index}"), 0).in_gang("tenant", 3)));
    sim.decide();
    sim.write(0, Fate::Arrives);
    sim.delete("tiny-1");
    sim.delete("tiny-2");
    sim.settle();
    assert_eq!(sim.view("tenant").lockstep.phase, Phase::Interrupted);
    sim.create(gang("tenant", 3, 1).take(2));
    assert_the_rival_goes_first(sim);
}

#[test]
fn the_planned_rest_of_a_start_goes_first_however_late_but_behind_a_system_class() {
    for (priority, bound) in [(1000, 2), (SYSTEM, 1)] {
        let mut sim = Sim::new().nodes(2, 1);
        sim.run_for(minutes(1));
        sim.create(gang("g", 2, 1));
        sim.decide();
        sim.write(0, Fate::Arrives);
        sim.delete_node("n1");
        sim.decide();
        sim.create([PodDef { never_preempts: true, ..pod("rival", 1).priority(priority) }]);
        sim.run_for(minutes(2));
        sim.set_node(node("spare", 1));
        sim.settle();
        assert_eq!(sim.bound("g"), bound);
    }
}
