use super::*;

fn full_cluster(nodes: usize, change: impl Fn(PodDef) -> PodDef) -> Sim {
    let mut sim = Sim::with_args("enablePreemption: true").nodes(nodes, 1);
    occupy(&mut sim, "low", nodes, change);
    sim
}

fn urgent(size: usize) -> impl Iterator<Item = PodDef> {
    gang("urgent", size, 1).map(|pod| pod.priority(10))
}

/// SP#443.
#[test]
fn nobody_is_evicted_for_a_gang_that_still_could_not_start() {
    let mut sim = full_cluster(4, |pod| if pod.name == "low-0" { pod.protected() } else { pod });
    sim.create(urgent(4));
    sim.settle();
    assert_eq!(sim.terminating(), "");
    sim.edit("low-0", |pod| pod.labels.clear());
    sim.settle();
    assert_eq!(sim.terminating(), "low-0 low-1 low-2 low-3");
}

#[test]
fn the_room_is_held_while_victims_exit_and_across_a_restart() {
    let mut sim = full_cluster(3, |pod| pod).nodes(4, 1);
    sim.create([pod("elder", 1).priority(10).near(HOST, "nobody")]);
    sim.create(urgent(3));
    sim.settle();
    assert_eq!(sim.terminating(), "low-1 low-2");
    assert_eq!(
        sim.pods("urgent").iter().filter_map(|pod| pod.nominated.as_deref()).collect::<Vec<_>>(),
        ["n1", "n2", "n3"]
    );

    sim.delete("low-1");
    sim.create([pod("again", 1)]);
    sim.restart();
    sim.settle();
    assert_eq!((sim.bound("again"), sim.terminating()), (0, "low-2".to_owned()));
    assert_eq!(holds(&sim), [("gang ml/urgent".to_owned(), HoldPurpose::Preemption)]);
    sim.reap();
    sim.settle();
    assert_eq!((sim.bound("urgent"), sim.bound("again"), holds(&sim)), (3, 0, vec![]));
}

#[test]
fn equal_priority_a_label_or_the_policy_never_prevent_it() {
    type Change = fn(PodDef) -> PodDef;
    let cases: [(Change, Change); 3] = [
        (|pod| pod.priority(10), |pod| pod),
        (PodDef::protected, |pod| pod),
        (|pod| pod, |pod| PodDef { never_preempts: true, ..pod }),
    ];
    for (victim, preemptor) in cases {
        let mut sim = full_cluster(1, victim);
        sim.create(urgent(1).map(preemptor));
        sim.settle();
        assert_eq!(sim.terminating(), "");
    }
}

#[test]
fn by_default_plain_pods_preempt_and_gangs_do_not() {
    let no_plugin = r#"{plugins: {postFilter: {disabled: [{name: "*"}]}}}"#;
    for (mut sim, victims) in
        [(Sim::new().nodes(2, 1), "low-1"), (Sim::with_profile(no_plugin).nodes(2, 1), "")]
    {
        occupy(&mut sim, "low", 2, |pod| pod);
        sim.create(urgent(1).chain([pod("plain", 1).priority(10)]));
        sim.settle();
        assert_eq!(sim.terminating(), victims);
    }
}

#[test]
fn budgets_count_before_priority_and_priority_before_work() {
    let mut sim = full_cluster(4, |pod| match &*pod.name {
        "low-2" => pod.priority(1),
        "low-3" => pod.app("db"),
        _ => pod,
    });
    sim.add_budget("db", 0);
    for (index, victim) in ["low-1", "low-0", "low-2", "low-3"].into_iter().enumerate() {
        sim.create([pod(&format!("urgent-{index}"), 1).priority(10)]);
        sim.settle();
        assert_eq!(sim.terminating(), victim);
        sim.reap();
        sim.settle();
    }
}

#[test]
fn a_victim_gang_loses_its_surplus_or_goes_whole() {
    for (needed, victims) in [(2, "low-2 low-3"), (3, "low-0 low-1 low-2 low-3")] {
        let mut sim = full_cluster(4, |pod| pod.in_gang("low", 2));
        sim.create(urgent(needed));
        sim.settle();
        assert_eq!(sim.terminating(), victims);
    }
}

#[test]
fn a_gang_with_a_protected_member_loses_only_its_surplus() {
    for (needed, victims) in [(1, "low-2"), (2, "")] {
        let mut sim =
            full_cluster(3, |pod| if pod.name == "low-0" { pod.protected() } else { pod }.in_gang("low", 2));
        sim.create(urgent(needed));
        sim.settle();
        assert_eq!(sim.terminating(), victims);
    }
}

#[test]
fn the_victim_is_the_one_that_loses_less_work() {
    for (wanted, victims) in [(8, "large"), (1, "small-0")] {
        let mut sim = Sim::new().nodes(2, 8);
        sim.create([pod("small-1", 7).on("n0"), pod("small-0", 1).on("n0")]);
        sim.run_for(minutes(5));
        sim.create([pod("large", 8).on("n1")]);
        sim.run_for(minutes(10));
        sim.create([pod("urgent", wanted).priority(10)]);
        sim.settle();
        assert_eq!(sim.terminating(), victims);
    }
}

#[test]
fn a_victims_replacement_cannot_block_the_preemptor_again() {
    let mut sim = two_pools(Sim::new(), &[8, 8], &[]);
    sim.create([pod("low", 0).app("noisy").on("a0"), pod("urgent", 1).priority(10).apart(POOL, "noisy")]);
    sim.settle();
    sim.create([pod("replacement", 0).app("noisy")]);
    sim.settle();
    assert_eq!((sim.terminating(), sim.bound("replacement")), ("low".to_owned(), 0));
    sim.reap();
    sim.settle();
    assert_eq!((sim.bound("urgent"), sim.bound("replacement")), (1, 0));
}

#[test]
fn a_victim_that_never_exits_is_given_up_on() {
    let mut sim = full_cluster(2, |pod| pod);
    sim.create(urgent(1));
    sim.run_for(minutes(1));
    assert_eq!(sim.terminating(), "low-1");
    sim.run_for(minutes(1));
    assert_eq!(sim.terminating(), "low-0 low-1");
}

#[test]
fn a_pod_that_may_not_be_deleted_is_passed_over() {
    let mut sim = full_cluster(2, |pod| pod);
    sim.refused.insert("low-1".to_owned());
    sim.create(urgent(1));
    sim.settle();
    assert_eq!(sim.terminating(), "low-0");
}

#[test]
fn a_gang_that_lost_members_preempts_for_all_their_replacements_at_once() {
    let mut sim = Sim::with_args("enablePreemption: true").nodes(3, 1);
    sim.create(urgent(3));
    sim.settle();
    ["urgent-0", "urgent-1"].into_iter().for_each(|name| sim.delete(name));
    occupy(&mut sim, "low", 2, |pod| pod);
    sim.create(urgent(3).take(2));
    sim.settle();
    assert_eq!(sim.terminating(), "low-0 low-1");
}

#[test]
fn a_preemptor_keeps_the_room_for_its_min_resources_too() {
    let mut sim = full_cluster(3, |pod| pod);
    sim.create_pod_group(PodGroupDef::new(
        Koordinator,
        "spark",
        json!({"minMember": 1, "minResources": {"nvidia.com/gpu": 3}}),
    ));
    sim.create([pod("spark-driver", 1).priority(10).in_pod_group(Koordinator, "spark")]);
    sim.settle();
    for victim in ["low-0", "low-1", "low-2"] {
        sim.delete(victim);
        sim.create([pod(&format!("again-{victim}"), 1)]);
        sim.settle();
    }
    assert_eq!((sim.bound("spark"), sim.bound("again")), (1, 0));
}

fn victims_so_far(sim: &Sim) -> usize {
    sim.log.iter().filter(|effect| matches!(effect, Effect::Evict(_))).count()
}

/// Each victim exits within ten seconds, and is replaced.
fn replace_victims_for(sim: &mut Sim, length: Duration, replacement: PodDef) {
    for _ in 0..length.as_secs() / 10 {
        sim.settle();
        if !sim.terminating().is_empty() {
            sim.create([replacement.clone()]);
            sim.run_for(Duration::ZERO);
            sim.reap();
        }
    }
}

#[test]
fn a_preemptor_that_cannot_be_bound_evicts_ever_more_rarely() {
    let mut sim = full_cluster(1, |pod| pod);
    sim.refused.insert("urgent-0".to_owned());
    sim.create(urgent(1));
    replace_victims_for(&mut sim, minutes(30), pod("low", 1));
    assert!((2..=5).contains(&victims_so_far(&sim)), "{}", victims_so_far(&sim));
}

#[test]
fn a_nomination_counts_at_the_priority_of_its_pod_group() {
    let mut sim = Sim::with_args("enablePreemption: true").nodes(1, 8);
    sim.add_priority_class("high", 10, true);
    sim.create_pod_group(PodGroupDef::new(
        Volcano,
        "g",
        json!({"minMember": 1, "priorityClassName": "high"}),
    ));
    let noisy = pod("noisy", 0).app("noisy").priority(5);
    sim.create([noisy.clone().on("n0"), pod("g-0", 1).in_pod_group(Volcano, "g").apart(HOST, "noisy")]);
    sim.settle();
    sim.create([PodDef { never_preempts: true, ..noisy }]);
    sim.settle();
    sim.reap();
    sim.settle();
    assert_eq!((sim.bound("g"), victims_so_far(&sim)), (1, 1));
}

#[test]
fn a_member_does_not_preempt_at_its_siblings_priority() {
    let mut sim = full_cluster(1, |pod| pod.priority(5));
    sim.create([pod("g-0", 9).priority(10).in_gang("g", 1), pod("g-1", 1).in_gang("g", 1)]);
    sim.settle();
    assert_eq!(sim.terminating(), "");
}

#[test]
fn a_gang_preempts_pods_that_came_after_it_failed() {
    let mut sim = Sim::with_args("enablePreemption: true, starvationTimeout: 0s").nodes(2, 1);
    occupy(&mut sim, "low", 2, |pod| pod.priority(10));
    sim.create(urgent(2).chain([pod("backfill", 1)]));
    for name in ["low-0", "low-1"] {
        sim.settle();
        sim.delete(name);
    }
    sim.settle();
    assert_eq!(sim.terminating(), "backfill");
}

#[test]
fn nobody_waits_for_a_pod_that_may_take_a_day_to_exit() {
    let mut sim = full_cluster(2, |pod| pod);
    let tomorrow = sim.now + minutes(1440);
    sim.edit("low-0", |pod| (pod.terminating, pod.deleted) = (true, Some(tomorrow)));
    sim.create(urgent(1));
    sim.settle();
    assert_eq!(sim.terminating(), "low-0 low-1");
}

#[test]
fn the_pod_that_a_preemptor_must_be_near_is_no_victim() {
    let mut sim = full_cluster(2, |pod| if pod.name == "low-1" { pod.app("cache") } else { pod });
    sim.create(urgent(1).map(|pod| pod.near(POOL, "cache")));
    sim.settle();
    assert_eq!(sim.terminating(), "low-0");
}

#[test]
fn two_preemptors_do_not_spend_one_budget_twice() {
    let mut sim = full_cluster(3, |pod| if pod.name == "low-0" { pod.priority(5) } else { pod.app("db") });
    sim.add_budget("db", 1);
    sim.create(pods("urgent", 2).map(|pod| pod.priority(10)));
    sim.settle();
    assert_eq!(sim.terminating(), "low-0 low-2");
}

#[test]
fn a_group_whose_gangs_are_linked_anew_keeps_its_plan() {
    let mut sim = full_cluster(3, |pod| pod);
    let member =
        |gang: &str, name: &str| pod(name, 1).priority(10).in_gang(gang, 1).grouped(&["ml/a", "ml/b"]);
    sim.create([member("a", "a-0"), member("b", "b-0")]);
    sim.settle();
    let (group, victims) = (inside::queued_groups(&sim.core), sim.terminating());
    // While its only pod is being deleted, gang `b` counts as over.
    sim.edit("b-0", |pod| pod.terminating = true);
    sim.settle();
    sim.create([member("b", "b-1")]);
    sim.settle();
    assert_eq!((inside::queued_groups(&sim.core), sim.terminating()), (group, format!("b-0 {victims}")));
}
