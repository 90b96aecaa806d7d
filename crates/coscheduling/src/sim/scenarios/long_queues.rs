//! What an event costs does not grow with the queue, and no group's cost falls on the rest.

use super::*;

/// The trials and the conditions that follow within two minutes.
fn cost_of(sim: &mut Sim, event: impl Fn(&mut Sim)) -> (usize, usize) {
    let (trials, written) = (sim.trials, sim.log.len());
    event(sim);
    sim.run_for(minutes(2));
    let conditions = sim.log[written..].iter().filter(|effect| matches!(effect, Effect::Condition(_)));
    (sim.trials - trials, conditions.count())
}

#[test]
fn an_exit_costs_as_much_with_ten_times_the_queue() {
    for mode in ["Strict", "NonStrict"] {
        let [short, long] = [40, 400].map(|jobs| {
            let mut sim = Sim::new().nodes(4, 1);
            occupy(&mut sim, "running", 4, |pod| pod);
            sim.create((0..jobs).flat_map(|job| {
                (0..2).map(move |index| {
                    pod(&format!("g{job}-{index}"), 1).in_gang(&format!("g{job}"), 2).set("mode", mode)
                })
            }));
            sim.run_for(minutes(6));
            let costs = [0, 1].map(|node| cost_of(&mut sim, |sim| sim.delete(&format!("running-{node}"))));
            assert_eq!(sim.bound("g0"), 2);
            costs
        });
        assert_eq!(short, long, "{mode}");
    }
}

#[test]
fn a_slot_that_the_first_takes_gives_no_trial_to_the_many_kinds_behind_it() {
    let mut sim = Sim::with_args("starvationTimeout: 0s").nodes(1, 1);
    occupy(&mut sim, "running", 1, |pod| pod);
    sim.create(pods("waiting", 60).zip(1..).map(|(pod, cpus)| PodDef { cpus, ..pod }));
    sim.run_for(minutes(1));
    assert_eq!(cost_of(&mut sim, |sim| sim.delete("running-0")).0, 1);
}

#[test]
fn a_change_in_who_holds_room_is_not_written_far_back_in_the_queue() {
    let mut sim = Sim::new().nodes(2, 2);
    sim.create([pod("running-0", 2).on("n0"), pod("running-1", 2).on("n1")]);
    sim.create(gang("big", 2, 2));
    sim.create(
        pods("equal", 100).chain(pods("unequal", 60).zip(1..).map(|(pod, cpus)| PodDef { cpus, ..pod })),
    );
    sim.run_for(minutes(6));
    let (_, conditions) = cost_of(&mut sim, |sim| sim.delete("running-0"));
    assert!((1..40).contains(&conditions), "{conditions}");
}

#[test]
fn exits_in_a_pool_that_only_its_head_can_use_do_not_wake_a_gang() {
    let mut sim = two_pools(Sim::new(), &[8, 8], &[0]);
    let workers = pods("g", 3).map(|pod| PodDef { gpus: 8, ..pod });
    sim.create(workers.chain([PodDef { cpus: 1, ..pod("g-head", 0) }]).map(|pod| pod.in_gang("g", 4)));
    sim.create([PodDef { cpus: 1, ..pod("web", 0).on("b0") }]);
    sim.settle();
    assert_eq!(cost_of(&mut sim, |sim| sim.delete("web")).0, 0);
}

#[test]
fn nor_does_one_in_a_pool_that_none_can_use_wake_a_gang_whose_search_gave_up() {
    let mut sim = two_pools(Sim::new(), &[3; 30], &[3]);
    sim.create(gang("g", 31, 2).zip(0..).map(|(pod, index)| PodDef { cpus: index % 4, ..pod.in_pool("a") }));
    sim.create([pod("running", 3).on("b0")]);
    sim.settle();
    assert!(sim.reason("g").ends_with("was cut short"));
    assert_eq!(cost_of(&mut sim, |sim| sim.delete("running")).0, 0);
}

#[test]
fn starving_gangs_whose_trials_are_costly_look_again_one_at_a_time() {
    let mut sim = two_pools(Sim::new(), &[3; 30], &[3]);
    for name in ["a", "b", "c"] {
        let members = gang(name, 31, 2).zip(0..);
        sim.create(members.map(|(pod, index)| PodDef { cpus: index % 4, ..pod.in_pool("a") }));
    }
    sim.create([pod("running", 3).on("b0")]);
    sim.run_for(minutes(6));
    let before = sim.trials;
    sim.delete("running");
    sim.run_for(Duration::from_millis(40));
    assert!(sim.trials - before <= 1, "{} trials", sim.trials - before);
}

#[test]
fn binds_that_one_namespace_waits_for_keep_no_other_from_its_trials() {
    let mut sim = Sim::new();
    sim.set_node(NodeDef { pod_slots: 2000, ..node("n0", 0) });
    sim.create(gang("slow", 1024, 0));
    sim.decide();
    sim.create([pod("next", 0)]);
    sim.decide();
    assert_eq!(sim.core.overview().unconfirmed_binds(), 1024);
    sim.create([PodDef { namespace: "other", ..pod("elsewhere", 0) }]);
    sim.decide();
    assert_eq!(sim.core.overview().unconfirmed_binds(), 1026);
}
