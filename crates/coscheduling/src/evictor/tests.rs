use super::*;
use crate::testing::{Bench, NOW, on, pod};

const PREEMPTOR: GroupId = GroupId(1);

fn evict(units: Vec<Vec<PodId>>, is_system: bool, evictor: &mut Evictor, bench: &mut Bench) {
    let order = Order {
        job: JobName::default(),
        disruption: Disruption::PreemptedFromAnotherNamespace,
        purpose: Purpose::Preemption { by: PREEMPTOR, is_system },
        broken_budgets: Vec::new(),
        scheduler_name: "s".into(),
    };
    evictor.evict(units, order, &Gangs::default(), &mut bench.context());
    evictor.resume(PREEMPTOR, Vec::new(), &[], &Gangs::default(), &mut bench.context());
}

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
        evict(vec![vec![id]], false, &mut evictor, &mut bench);
        assert!(
            evictor.cancel(PREEMPTOR, &BTreeSet::new(), &mut bench.context())
                && bench.cluster.pod(id).is_leaving()
        );
        evictor.finished("a", outcome, &mut bench.context());
        assert_eq!((bench.cluster.pod(id).is_leaving(), evictor.was_refused(id, NOW)), expected);
    }
}

#[test]
fn a_failed_eviction_is_repeated_although_an_earlier_one_of_the_pod_succeeded_late() {
    let (mut bench, mut evictor) = (Bench::new(1), Evictor::default());
    let id = bench.apply(on("n0", pod("a", 1)));
    for is_system in [false, true] {
        evict(vec![vec![id]], is_system, &mut evictor, &mut bench);
    }
    let second = bench.effects.take_writes().split_off(1);
    evictor.finished("a", EvictOutcome::Done, &mut bench.context());
    evictor.finished("a", EvictOutcome::Unsettled, &mut bench.context());
    let now = after(NOW, FIRST_REPEAT);
    evictor.tick(&Gangs::default(), |_| false, &mut Context { now, ..bench.context() });
    assert_eq!((second.len(), bench.effects.take_writes()), (1, second));
}

#[test]
fn a_gang_is_marked_and_then_deleted_before_the_next_is_touched() {
    let (mut bench, mut evictor) = (Bench::new(1), Evictor::default());
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| bench.apply(on("n0", pod(name, 1))));
    evict(vec![vec![a, b], vec![c, d]], false, &mut evictor, &mut bench);
    let (mut requests, mut rounds) = (std::collections::VecDeque::new(), Vec::new());
    loop {
        evictor.tick(&Gangs::default(), |_| false, &mut bench.context());
        requests.extend(bench.effects.take_writes());
        rounds.push(requests.len());
        match requests.pop_front() {
            Some(Effect::MarkVictim(mark)) => {
                evictor.finished(&mark.pod.uid, EvictOutcome::Marked, &mut bench.context())
            }
            Some(Effect::Evict(evict)) => {
                evictor.finished(&evict.pod.uid, EvictOutcome::Done, &mut bench.context())
            }
            _ => break,
        }
    }
    assert_eq!((rounds, evictor.open().count()), (vec![2, 1, 2, 1, 2, 1, 2, 1, 0], 0));
}
