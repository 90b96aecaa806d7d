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
