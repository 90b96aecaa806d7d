use super::*;

#[test]
fn a_gang_starts_whole_or_not_at_all() {
    let mut sim = Sim::new().nodes(3, 8);
    sim.create(gang("train", 4, 8));
    sim.settle();
    assert_eq!(sim.reason("train"), "gang ml/train needs 4 pods, 3 fit: 3 nodes lack nvidia.com/gpu");
    assert_eq!(sim.bound("train"), 0);
    sim.assert_quiet();

    sim.set_node(node("n3", 8));
    sim.settle();
    assert_eq!(sim.bound("train"), 4);
}

#[test]
fn pods_and_their_pod_group_may_arrive_in_either_order() {
    for dialect in [Koordinator, SchedulerPlugins, Volcano] {
        let mut sim = Sim::new().nodes(4, 1);
        sim.create(pods("a", 2).map(|pod| pod.in_pod_group(dialect, "a")));
        sim.create_pod_group(PodGroupDef::new(dialect, "b", json!({"minMember": 2})));
        sim.create([pod("b-0", 1).in_pod_group(dialect, "b")]);
        sim.settle();
        assert_eq!(
            sim.reason("a"),
            format!("gang ml/a waits for PodGroup ml/a of {dialect}, which does not exist")
        );
        assert_eq!(
            sim.reason("b"),
            "gang ml/b needs 2 pods, 1 exists; create the rest, or lower the minimum"
        );

        sim.create_pod_group(PodGroupDef::new(dialect, "a", json!({"minMember": 2})));
        sim.create([pod("b-1", 1).in_pod_group(dialect, "b")]);
        sim.settle();
        assert_eq!((sim.bound("a"), sim.bound("b")), (2, 2));
    }
}

#[test]
fn koordinators_pod_group_overrides_settings_on_pods() {
    let mut sim = Sim::new().nodes(4, 1);
    sim.create_pod_group(PodGroupDef::new(Koordinator, "g", json!({"minMember": 2})));
    sim.create(gang("g", 2, 1).map(|pod| pod.set("min-available", "many")));
    sim.settle();
    assert_eq!(sim.bound("g"), 2);
}

#[test]
fn conflicting_settings_resolve_to_the_oldest_pods_across_a_restart() {
    let mut sim = Sim::new().nodes(4, 1);
    sim.create([pod("g-z", 1).in_gang("g", 3)]);
    sim.create([pod("g-a", 1).in_gang("g", 2)]);
    sim.restart();
    sim.settle();
    assert!(sim.reason("g").contains("needs 3 pods, 2 exist"));
}

#[test]
fn gated_terminating_and_other_schedulers_unbound_pods_do_not_count() {
    let mut sim = Sim::new().nodes(8, 1);
    sim.create(gang("g", 4, 1));
    sim.edit("g-1", |pod| pod.gated = true);
    sim.edit("g-2", |pod| pod.terminating = true);
    sim.edit("g-3", |pod| pod.scheduler = "other");
    sim.settle();
    assert_eq!(
        sim.reason("g-0"),
        "gang ml/g needs 4 pods, 1 exists and can be scheduled; scheduling gates hold 1 more; \
         another scheduler has yet to bind 1 more"
    );

    sim.edit("g-1", |pod| pod.gated = false);
    sim.edit("g-3", |pod| pod.node = Some("n7".to_owned()));
    sim.settle();
    assert_eq!(sim.bound("g"), 1, "a pod that another scheduler bound counts, and satisfies nothing");
    sim.create([pod("g-4", 1).in_gang("g", 4)]);
    sim.settle();
    assert_eq!(sim.bound("g"), 4);
}

#[test]
fn members_beyond_the_minimum_follow_as_far_as_they_fit_lowest_index_first() {
    let mut sim = Sim::new().nodes(3, 1);
    sim.create(pods("g", 12).map(|pod| pod.in_gang("g", 2)).chain([pod("g-huge", 9).in_gang("g", 2)]));
    sim.settle();
    assert_eq!((sim.bound("g"), sim.bound("g-2")), (3, 1));
    assert!(sim.reason("g-10").ends_with("no node fits: 3 nodes lack nvidia.com/gpu"));
}

#[test]
fn the_queue_goes_by_priority_and_then_by_age() {
    let mut sim = Sim::new();
    sim.create(gang("old", 2, 1));
    sim.create(gang("young", 2, 1));
    sim.create(gang("urgent", 2, 1).map(|pod| pod.priority(5)));
    // One member of high priority does not lift the others that its gang needs.
    sim.create([pod("mixed-0", 1).in_gang("mixed", 2).priority(9), pod("mixed-1", 1).in_gang("mixed", 2)]);
    sim.settle();
    sim.set_node(node("n", 2));
    for next in ["urgent", "old", "young", "mixed"] {
        sim.settle();
        assert_eq!(sim.bound(next), 2, "{next}");
        sim.delete(next);
    }
}

#[test]
fn a_volcano_group_queues_at_a_class_that_is_open_to_it() {
    let mut sim = Sim::new().nodes(1, 1);
    sim.add_priority_class("high", 9, true);
    sim.create([pod("plain", 1).priority(5)]);
    sim.create_pod_group(PodGroupDef::new(
        Volcano,
        "g",
        json!({"minMember": 1, "priorityClassName": "high"}),
    ));
    sim.create([pod("g-0", 1).in_pod_group(Volcano, "g")]);
    sim.settle();
    assert_eq!((sim.bound("g"), sim.bound("plain")), (1, 0));
}

/// volcano-sh/volcano#1755.
#[test]
fn one_roles_surplus_does_not_take_anothers_minimum() {
    let mut sim = Sim::new().nodes(5, 1);
    sim.create_pod_group(PodGroupDef::new(
        Volcano,
        "g",
        json!({"minMember": 5, "minTaskMember": {"a": 2, "b": 2}}),
    ));
    sim.create(pods("a", 6).map(|pod| pod.in_pod_group(Volcano, "g").role("a")));
    sim.settle();
    assert!(sim.reason("a").starts_with(r#"gang ml/g needs 2 pods of role "b", 0 exist"#));

    sim.create(pods("b", 2).map(|pod| pod.in_pod_group(Volcano, "g").role("b")));
    sim.settle();
    assert_eq!((sim.bound("a"), sim.bound("b")), (3, 2));
}

/// kubernetes-sigs/scheduler-plugins#682.
#[test]
fn a_blocked_gang_sleeps_through_changes_that_cannot_help_it() {
    let mut sim = Sim::new().nodes(2, 1);
    sim.create(gang("big", 10, 1));
    sim.settle();
    for _ in 0..5 {
        sim.create([pod("small", 1)]);
        sim.set_node(node("n0", 1));
        sim.set_node(node("cpu", 0));
        sim.settle();
        assert_eq!(sim.bound("small"), 1);
        sim.delete("small");
    }
    assert_eq!(sim.trials, 1 + 5);
}

/// koordinator-sh/koordinator#3185.
#[test]
fn nothing_remains_of_a_deleted_pod() {
    let mut sim = Sim::new().nodes(1, 1);
    sim.create([pod("g-0", 1).in_gang("g", 1).mounting("data")]);
    sim.decide();
    sim.delete("g");
    sim.assert_quiet();
    assert_eq!(
        (
            sim.core.overview().gangs(None).count(),
            inside::queued_groups(&sim.core).len(),
            sim.core.overview().stats().shapes
        ),
        (0, 0, 0)
    );
}

#[test]
fn nothing_is_planned_before_every_source_is_listed_or_by_a_follower() {
    for (pause, resume) in
        [(Event::Listing(Source::Pods), None), (Event::Leading(false), Some(Event::Leading(true)))]
    {
        let mut sim = Sim::new().nodes(1, 1);
        sim.core.handle(pause, sim.now);
        sim.create([pod("p", 1)]);
        sim.settle();
        assert_eq!(sim.log, []);
        sim.core.handle(resume.unwrap_or(Event::Listed(Source::Pods)), sim.now);
        sim.settle();
        assert_eq!(sim.bound("p"), 1);
    }
}

#[test]
fn a_deletion_during_a_gap_in_the_watch_is_honoured() {
    let mut sim = Sim::new().nodes(1, 1);
    sim.create([pod("occupant", 1).on("n0"), pod("p", 1)]);
    sim.settle();
    sim.delete("occupant");
    sim.relist(Source::Pods);
    sim.settle();
    assert_eq!(sim.bound("p"), 1);
}
