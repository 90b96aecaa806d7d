use super::*;
use crate::testing::{Bench, NOW, member, on, pod};

#[test]
fn a_sleeper_wakes_only_when_all_the_slots_that_it_lacks_have_appeared() {
    let (mut bench, mut queue, holds) = (Bench::new(2), Queue::default(), Holds::default());
    let running = [bench.apply(on("n0", pod("a", 8))), bench.apply(on("n1", pod("b", 8)))];
    let members = ["g-0", "g-1"].map(|name| bench.apply(member(name, 8, 2)));
    let group = bench.ready(members[0]);
    queue.admit(group.id, Admission::Ready(group.clone()), NOW);
    let error = queue.attempt(&group, &group.demand, (&holds, &mut bench.planner), &mut bench.cluster, NOW);
    queue.sleep(group.id, error.unwrap_err(), &holds);
    let after_each_exit = running.map(|pod| {
        bench.cluster.remove_pod(pod);
        queue.observe(&bench.changes());
        (queue.wake_sleepers(&mut bench.cluster, &holds, &bench.planner), queue.head().is_some())
    });
    assert_eq!(after_each_exit, [(vec![group.id], false), (vec![], true)]);
}
