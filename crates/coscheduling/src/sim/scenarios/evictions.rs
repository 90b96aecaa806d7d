//! Evictions while the API server does not take deletions.

use super::*;

fn without_deletions(sim: &mut Sim, seconds: u64) {
    sim.deletions_fail = true;
    sim.run_for(Duration::from_secs(seconds));
    sim.deletions_fail = false;
}

fn preempting_in_vain() -> Sim {
    let mut sim = Sim::new().nodes(3, 1);
    occupy(&mut sim, "low", 3, |pod| pod);
    sim.create([pod("urgent", 1).priority(10)]);
    without_deletions(&mut sim, 300);
    sim
}

#[test]
fn a_victims_clock_starts_when_its_deletion_lands() {
    let mut sim = preempting_in_vain();
    assert!(!sim.log.iter().any(|effect| matches!(effect, Effect::CancelEviction(_))), "the plan has lapsed");
    sim.run_for(Duration::from_secs(85));
    assert_eq!(sim.terminating(), "low-2");
    // By now it has outstayed its grace period by a minute.
    sim.run_for(Duration::from_secs(25));
    assert_eq!(sim.terminating(), "low-1 low-2");
}

#[test]
fn evictions_that_are_no_longer_needed_are_dropped() {
    let ends: [fn(&mut Sim); 4] = [
        |sim| sim.set_node(node("spare", 1)),
        |sim| sim.delete("urgent"),
        |sim| {
            (0..3).for_each(|index| sim.set_node(NodeDef { cordoned: true, ..node(&format!("n{index}"), 1) }))
        },
        |sim| sim.core.handle(Event::Leading(false), sim.now),
    ];
    for (case, end) in ends.into_iter().enumerate() {
        let mut sim = preempting_in_vain();
        end(&mut sim);
        sim.run_for(minutes(5));
        assert_eq!(sim.terminating(), "", "case {case}");
    }
}

#[test]
fn an_eviction_that_is_still_in_line_is_cancelled() {
    let mut sim = Sim::new().nodes(1, 1);
    sim.create([pod("low", 1).on("n0"), pod("urgent", 1).priority(10)]);
    sim.decide();
    sim.write(0, Fate::Arrives);
    sim.decide();
    assert!(matches!(sim.writes.front(), Some(Effect::Evict(_))));
    sim.delete("urgent");
    sim.settle();
    assert_eq!(sim.terminating(), "");
    sim.create([pod("next", 1).priority(10)]);
    sim.settle();
    assert_eq!(sim.terminating(), "low");
}

#[test]
fn a_plan_that_moves_takes_only_its_new_victim() {
    let mut sim = preempting_in_vain();
    sim.set_node(NodeDef { cordoned: true, ..node("n2", 1) });
    sim.run_for(minutes(1));
    assert_eq!(sim.terminating(), "low-1");
}

#[test]
fn a_preemptor_that_counted_on_anothers_victims_evicts_them_itself() {
    let mut sim = Sim::new().nodes(1, 2);
    sim.create([pod("low", 2).on("n0"), pod("first", 1).priority(10), pod("second", 1).priority(5)]);
    // Only a pod that outranks another looks for room that is not free yet.
    sim.create([pod("lowest", 0).on("n0")]);
    without_deletions(&mut sim, 10);
    assert_eq!(holds(&sim).len(), 2);
    sim.delete("first");
    sim.run_for(minutes(1));
    assert_eq!(sim.terminating(), "low");
}

#[test]
fn a_preemptor_that_loses_its_victims_room_to_another_keeps_that_eviction_and_makes_one_more() {
    let mut sim = preempting_in_vain();
    sim.create([pod("higher", 1).priority(20)]);
    without_deletions(&mut sim, 10);
    sim.run_for(Duration::from_secs(20));
    assert_eq!(sim.terminating(), "low-1 low-2");
}

#[test]
fn a_gang_that_goes_whole_under_a_new_plan_does_not_keep_the_victim_of_the_old() {
    let mut sim = Sim::with_args("enablePreemption: true").nodes(3, 2);
    sim.create(
        ["n0", "n0", "n1"]
            .into_iter()
            .zip(gang("low", 3, 1))
            .map(|(node, pod)| pod.in_gang("low", 2).on(node)),
    );
    sim.create([pod("other", 2).protected().on("n2"), pod("urgent", 2).priority(10)]);
    without_deletions(&mut sim, 10);
    sim.set_node(NodeDef { cordoned: true, ..node("n1", 2) });
    sim.run_for(Duration::from_secs(20));
    assert_eq!(sim.terminating(), "low-0 low-1 low-2");
}

#[test]
fn a_member_that_its_gang_has_come_to_need_is_kept() {
    let mut sim = Sim::new().nodes(3, 1);
    occupy(&mut sim, "low", 3, |pod| pod.in_gang("low", 2));
    sim.create([pod("urgent", 1).priority(10)]);
    without_deletions(&mut sim, 10);
    sim.delete_node("n0");
    sim.delete("low-0");
    sim.run_for(minutes(1));
    assert_eq!(sim.terminating(), "");
}

#[test]
fn only_victims_in_its_own_namespace_learn_the_preemptors_name() {
    let mut sim = Sim::new().nodes(1, 2);
    sim.create([pod("near", 1), PodDef { namespace: "other", ..pod("far", 1) }]);
    sim.settle();
    sim.create([pod("urgent", 2).priority(10)]);
    sim.run_for(Duration::from_secs(1));
    let mut told = Vec::new();
    for effect in &sim.log {
        if let Effect::Evict(evict) = effect {
            told.push(format!("{}: {}", evict.pod, evict.message));
        }
    }
    told.sort();
    assert_eq!(
        told,
        [
            "ml/near: Preempted by pod ml/urgent, which has priority 10",
            "other/far: Preempted by a job in another namespace"
        ]
    );
}
