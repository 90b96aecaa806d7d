//! Nobody is passed by a later job for room that it could use.

use super::*;

/// Two full nodes, of which `n0` is about to free. The pod on `n1` has a lower priority than any that waits.
fn about_to_free() -> Sim {
    let mut sim = Sim::new().nodes(2, 1);
    sim.create([pod("leaving", 1).priority(5).on("n0"), pod("staying", 1).protected().on("n1")]);
    sim
}

fn let_a_newcomer_see_the_exit(sim: &mut Sim) {
    let soon = sim.now + minutes(1);
    sim.edit("leaving", |pod| (pod.terminating, pod.deleted) = (true, Some(soon)));
    sim.create([pod("newcomer", 1).priority(5)]);
    sim.settle();
    sim.reap();
    sim.settle();
}

#[test]
fn the_room_of_a_pod_that_exits_anyway_goes_to_the_oldest() {
    let mut sim = about_to_free();
    sim.create(gang("elder", 1, 1).map(|pod| pod.priority(5)));
    sim.settle();
    let_a_newcomer_see_the_exit(&mut sim);
    assert_eq!((sim.bound("elder"), sim.bound("newcomer")), (1, 0));
}

#[test]
fn a_starving_gang_moves_to_that_room_ahead_of_a_newcomer() {
    let mut sim = Sim::new().nodes(3, 1);
    sim.create(["n0", "n1"].map(|node| pod("staying", 1).protected().on(node)));
    sim.create([pod("leaving", 1).priority(5).on("n2")]);
    sim.create(gang("big", 2, 1).map(|pod| pod.priority(5)));
    sim.run_for(minutes(6));
    assert_eq!(held_nodes(&sim, "big"), ["n0", "n1"]);
    let_a_newcomer_see_the_exit(&mut sim);
    assert_eq!((sim.bound("newcomer"), held_nodes(&sim, "big").pop()), (0, Some("n2".to_owned())));
}

#[test]
fn a_group_keeps_room_from_lower_priorities_at_once_and_from_its_equals_only_when_it_starves() {
    for (priority, bound) in [(0, 0), (5, 1)] {
        let mut sim = Sim::new().nodes(2, 1);
        sim.create([pod("running", 1).priority(5).on("n0")]);
        sim.create(gang("big", 2, 1).map(|pod| pod.priority(5)));
        sim.settle();
        assert_eq!(holds(&sim), []);
        sim.create([pod("low", 9), pod("small", 1).priority(priority)]);
        sim.settle();
        assert_eq!(
            (sim.bound("small"), holds(&sim)),
            (bound, vec![("gang ml/big".to_owned(), HoldPurpose::Priority)])
        );
    }
}

#[test]
fn the_next_starving_gang_takes_over_before_anybody_else_gets_what_the_first_leaves() {
    let mut sim = Sim::new().nodes(4, 1);
    occupy(&mut sim, "running", 1, |pod| pod);
    sim.create([pod("others-0", 1).on("n1"), pod("others-1", 1).on("n2"), pod("others-2", 1).on("n3")]);
    sim.create(gang("first", 2, 1));
    sim.create(gang("second", 3, 1));
    sim.create([pod("small", 1)]);
    sim.run_for(minutes(6));
    sim.delete("others");
    sim.settle();
    assert_eq!((sim.bound("first"), sim.bound("second"), sim.bound("small")), (2, 0, 0));
}

#[test]
fn groups_behind_the_first_keep_room_from_lower_priorities_too() {
    for waited in [0, 6] {
        let mut sim = Sim::new().nodes(2, 2);
        for name in ["ending", "staying"] {
            occupy(&mut sim, name, 2, |pod| pod.priority(5));
        }
        sim.create(["a", "b"].into_iter().flat_map(|name| gang(name, 1, 2)).map(|pod| pod.priority(5)));
        sim.run_for(minutes(waited));
        sim.create([pod("low", 1)]);
        sim.settle();
        sim.delete("ending");
        sim.settle();
        assert_eq!((sim.bound("low"), holds(&sim).len()), (0, 2), "after {waited} minutes");
        sim.delete("staying");
        sim.settle();
        assert_eq!((sim.bound("a"), sim.bound("b")), (1, 1));
    }
}

#[test]
fn eight_groups_hold_at_a_time_and_the_next_follows_when_one_starts() {
    let mut sim = Sim::new().nodes(10, 1);
    occupy(&mut sim, "running", 10, |pod| pod.priority(5));
    sim.create(
        (0..12)
            .flat_map(|job| gang(&format!("job{job:02}"), 1, 1).collect::<Vec<_>>())
            .map(|pod| pod.priority(5)),
    );
    sim.create([pod("low", 1)]);
    sim.settle();
    assert_eq!(holds(&sim).len(), 8);
    sim.delete("running-0");
    sim.settle();
    assert_eq!((sim.bound("job00"), holds(&sim).len()), (1, 8));
}
