//! Runs a stream through the core.

use std::collections::BTreeSet;
use std::time::Duration;

use lockstep_tests::*;

use super::Policy;
use super::stream::{HOUR, Job, name};
use crate::openb::trace::gpus_of;
use crate::rig::{Rig, at};

/// How often the namespace of hopeless gangs adds one.
const HOPELESS_EVERY: i64 = 12 * HOUR;

/// When each job started, if it did within the horizon, and the core's longest step.
pub(super) fn replay(
    jobs: &[Job],
    horizon: i64,
    nodes: &[Value],
    policy: Policy,
) -> (Vec<Option<i64>>, Duration) {
    let mut rig = Rig::new(&policy.config(), nodes);
    let (mut starts, mut ends) = (vec![None; jobs.len()], BTreeSet::<(i64, usize)>::new());
    let (mut now, mut created, mut started, mut hopeless) = (0, 0, 0, 0);
    while now < horizon {
        rig.now = at(now);
        while let Some(&(_, index)) = ends.first().filter(|(end, _)| *end <= now) {
            ends.pop_first();
            for pod in 0..jobs[index].pod_count() {
                rig.delete(format!("{}-{pod}", name(index)).into());
            }
        }
        if policy == Policy::BesideHopelessGangs && now > hopeless * HOPELESS_EVERY {
            add_hopeless_gang(&mut rig, nodes, hopeless as usize);
            hopeless += 1;
        }
        loop {
            while jobs.get(created).is_some_and(|job| job.arrival <= now)
                && (policy != Policy::Fifo || created == started)
            {
                for pod in jobs[created].pods(created) {
                    rig.create(pod);
                }
                created += 1;
            }
            if !rig.has_work() {
                break;
            }
            rig.step();
            let binds = std::mem::take(&mut rig.binds);
            let Some(first) = binds.first() else { continue };
            let index: usize =
                first.pod.name.split('-').next().and_then(|job| job.parse().ok()).expect("a job");
            assert_eq!(binds.len(), jobs[index].pod_count(), "job {index} started in part");
            starts[index] = Some(now);
            ends.insert((now + jobs[index].run_time, index));
            started += 1;
        }
        let timer = rig.next_second();
        let arrival = jobs.get(created).map(|job| job.arrival).filter(|arrival| *arrival > now);
        now = [timer, arrival, ends.first().map(|(end, _)| *end)]
            .into_iter()
            .flatten()
            .min()
            .unwrap_or(horizon);
    }
    assert_eq!(rig.core.overview().stats().missed_wakeups, 0, "missed wake-ups");
    assert_eq!(rig.evicted.len(), 0, "evictions");
    (starts, rig.cost.longest_step)
}

/// It wants nearly every large node, and services run on more than it leaves.
fn add_hopeless_gang(rig: &mut Rig, nodes: &[Value], index: usize) {
    let size = nodes.iter().filter(|node| gpus_of(node) == 8).count();
    let size = size - (index % 8).min(size / 50);
    for pod in gang(&format!("hopeless-{index}"), size).namespace("hopeless").gpus(8).manifests() {
        rig.create(pod);
    }
}
