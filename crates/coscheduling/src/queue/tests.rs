use super::*;
use crate::testing::{Bench, NOW, member, on, pod};

fn fail(group: &Arc<ReadyGroup>, queue: &mut Queue, bench: &mut Bench) {
    let holds = Holds::default();
    let error = queue.attempt(group, &group.demand, (&holds, &mut bench.planner), &mut bench.cluster, NOW);
    queue.sleep(group, error.unwrap_err(), &holds, NOW);
}

fn wake_sleepers(queue: &mut Queue, bench: &mut Bench) -> Vec<GroupId> {
    queue.observe(&bench.changes());
    queue.wake_sleepers(&mut bench.cluster, &Holds::default(), &mut bench.planner, NOW)
}

#[test]
fn a_sleeper_wakes_only_when_all_the_slots_that_it_lacks_have_appeared() {
    let (mut bench, mut queue) = (Bench::new(2), Queue::new());
    let running = [bench.apply(on("n0", pod("a", 8))), bench.apply(on("n1", pod("b", 8)))];
    let members = ["g-0", "g-1"].map(|name| bench.apply(member(name, 8, 2)));
    let group = bench.ready(members[0]);
    queue.admit(group.id, Admission::Ready(group.clone()), NOW);
    fail(&group, &mut queue, &mut bench);
    let after_each_exit = running.map(|pod| {
        bench.cluster.remove_pod(pod);
        (wake_sleepers(&mut queue, &mut bench), queue.head(bench.cluster.ledger()).is_some())
    });
    assert_eq!(after_each_exit, [(vec![group.id], false), (vec![], true)]);
}

#[test]
fn a_slot_that_the_first_takes_wakes_only_the_next_of_its_line() {
    let (mut bench, mut queue) = (Bench::new(1), Queue::new());
    let running = bench.apply(on("n0", pod("running", 8)));
    let groups = [("a", 8), ("b", 7), ("c", 8), ("d", 8)].map(|(name, cpus)| {
        let pod = bench.apply(pod(name, cpus));
        let group = bench.ready(pod);
        queue.admit(group.id, Admission::Ready(group.clone()), NOW);
        fail(&group, &mut queue, &mut bench);
        group
    });
    let active =
        |queue: &Queue| groups.each_ref().map(|group| queue.get(group.id).is_some_and(Entry::is_active));
    bench.cluster.remove_pod(running);
    wake_sleepers(&mut queue, &mut bench);
    assert_eq!(active(&queue), [true, false, false, false]);

    bench.apply(on("n0", pod("a", 8)));
    queue.admit(groups[0].id, Admission::Idle, NOW);
    wake_sleepers(&mut queue, &mut bench);
    assert_eq!(active(&queue), [false, false, true, false]);
}
