use super::*;
use crate::testing::{Bench, NOW, on, pod};

#[test]
fn the_outcome_decides_whether_a_cancelled_victim_stays() {
    let refused = EvictOutcome::Refused("no".into());
    for (outcome, expected) in [
        (EvictOutcome::Done, (true, false)),
        (EvictOutcome::Unsettled, (false, false)),
        (refused, (false, true)),
    ] {
        let (mut bench, mut evictor) = (Bench::new(1), Evictor::default());
        let id = bench.apply(on("n0", pod("a", 1)));
        let (job, disruption) = (JobName::default(), Disruption::PreemptedFromAnotherNamespace);
        let order = Order { job, disruption, purpose: Purpose::Stall, scheduler_name: "s".into() };
        evictor.evict(&[id], order, &mut bench.context());
        assert!(evictor.cancel(|_, _| true, &mut bench.context()) && bench.cluster.pod(id).is_leaving());
        evictor.finished("a", outcome, &mut bench.context());
        assert_eq!((bench.cluster.pod(id).is_leaving(), evictor.was_refused(id, NOW)), expected);
    }
}

#[test]
fn a_failed_eviction_is_repeated_although_an_earlier_one_of_the_pod_succeeded_late() {
    let (mut bench, mut evictor) = (Bench::new(1), Evictor::default());
    let id = bench.apply(on("n0", pod("a", 1)));
    for is_system in [false, true] {
        let purpose = Purpose::Preemption { by: GroupId(1), is_system, may_break_gangs: true };
        let (job, disruption) = (JobName::default(), Disruption::PreemptedFromAnotherNamespace);
        evictor.evict(
            &[id],
            Order { job, disruption, purpose, scheduler_name: "s".into() },
            &mut bench.context(),
        );
    }
    let second = bench.effects.take_writes().split_off(1);
    evictor.finished("a", EvictOutcome::Done, &mut bench.context());
    evictor.finished("a", EvictOutcome::Unsettled, &mut bench.context());
    let now = evictor.next_deadline().expect("a repeat");
    evictor.tick(&Gangs::default(), &mut Context { now, ..bench.context() });
    assert_eq!(bench.effects.take_writes(), second);
}
