//! Runs a stream through the core.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use lockstep_tests::Value;

use super::Policy;
use super::stream::{HORIZON, Job, name};
use crate::rig::{Rig, at};

/// How many waiting jobs of each size the core sees. Later ones are no different and rank behind these, and it would
/// spend most of a replay on telling thousands of them why they wait.
const SHOWN_OF_EACH_SIZE: usize = 2;

/// Jobs that wait in order of arrival, of which the core sees the first few.
#[derive(Default)]
struct Line {
    shown: usize,
    unseen: VecDeque<usize>,
}

/// When each job started, if it did within the horizon.
pub(super) fn replay(jobs: &[Job], nodes: &[Value], policy: &Policy) -> Vec<Option<i64>> {
    let line_of = |job: &Job| if policy.is_fifo { 0 } else { job.gpus };
    let most_shown = if policy.is_fifo { 1 } else { SHOWN_OF_EACH_SIZE };
    let mut rig = Rig::new(&policy.config, nodes);
    let mut arrivals = jobs.iter().enumerate().peekable();
    let mut lines = BTreeMap::<u64, Line>::new();
    let (mut starts, mut ends) = (vec![None; jobs.len()], BTreeSet::<(i64, usize)>::new());
    let mut now = 0;
    while now < HORIZON {
        rig.now = at(now);
        while let Some(&(_, index)) = ends.first().filter(|(end, _)| *end <= now) {
            ends.pop_first();
            for pod in 0..jobs[index].pod_count() {
                rig.delete(format!("{}-{pod}", name(index)).into());
            }
        }
        while let Some((index, job)) = arrivals.next_if(|(_, job)| job.arrival <= now) {
            lines.entry(line_of(job)).or_default().unseen.push_back(index);
        }
        // The next of a line must get its chance at the room before any younger job does.
        loop {
            for line in lines.values_mut() {
                while let Some(index) = line.unseen.pop_front_if(|_| line.shown < most_shown) {
                    for pod in jobs[index].pods(index) {
                        rig.create(pod);
                    }
                    line.shown += 1;
                }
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
            lines.entry(line_of(&jobs[index])).or_default().shown -= 1;
        }
        let timer =
            rig.core.next_deadline().map(|time| at(0).duration_until(time).as_secs_f64().ceil() as i64);
        let next = [timer, arrivals.peek().map(|(_, job)| job.arrival), ends.first().map(|(end, _)| *end)];
        now = next.into_iter().flatten().min().unwrap_or(HORIZON);
    }
    assert_eq!(rig.core.overview().stats().missed_wakeups, 0, "missed wake-ups");
    starts
}
