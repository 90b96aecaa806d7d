//! Runs the teams' jobs through the core, and works out their shares with arithmetic of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lockstep_tests::*;

use super::super::stream::{HOUR, Job, name};
use super::{Policy, TEAMS};
use crate::openb::trace;
use crate::rig::{Rig, at};

/// An evicted pod exits after this, and its job is then submitted again.
const GRACE: i64 = 30;
/// It goes on from its last checkpoint.
const CHECKPOINT_EVERY: i64 = HOUR;

type ByTeam = [f64; TEAMS.len()];

pub(super) struct Outcome {
    pub policy: Policy,
    /// Each hour's means, as percentages of the cluster.
    pub used: Vec<ByTeam>,
    pub shares: Vec<ByTeam>,
    /// How often a job was evicted, and the percentage of all GPU time that such jobs had to do again.
    pub evictions: usize,
    pub lost: f64,
    pub longest_step: Duration,
}

impl Outcome {
    pub(super) fn gpu_use(&self) -> f64 {
        self.used.iter().flatten().sum::<f64>() / self.used.len() as f64
    }

    pub(super) fn percent_of_share(&self, team: usize) -> f64 {
        let [used, share] =
            [&self.used, &self.shares].map(|hours| hours.iter().map(|hour| hour[team]).sum::<f64>());
        100.0 * used / share
    }

    fn record(&mut self, (mut from, to): (i64, i64), used: ByTeam, demand: ByTeam, gpus: f64) {
        let shares = shares(demand, gpus);
        while from < to {
            let (hour, end) = ((from / HOUR) as usize, to.min((from / HOUR + 1) * HOUR));
            let scale = 100.0 / gpus * (end - from) as f64 / HOUR as f64;
            for team in 0..TEAMS.len() {
                self.used[hour][team] += used[team] * scale;
                self.shares[hour][team] += shares[team] * scale;
            }
            from = end;
        }
    }
}

/// Each team gets its minimum as far as it wants that, and the rest goes in equal parts to those that want more.
fn shares(demand: ByTeam, gpus: f64) -> ByTeam {
    let mut shares: ByTeam = std::array::from_fn(|team| demand[team].min((TEAMS[team].min * gpus).floor()));
    let mut order = Vec::from_iter(0..TEAMS.len());
    order.sort_by(|one, other| (demand[*one] - shares[*one]).total_cmp(&(demand[*other] - shares[*other])));
    for (place, team) in order.into_iter().enumerate() {
        let part = (gpus - shares.iter().sum::<f64>()) / (TEAMS.len() - place) as f64;
        shares[team] = demand[team].min(shares[team] + part);
    }
    shares
}

/// One attempt of a job.
struct Run {
    pods: Vec<Value>,
    /// Of its run time.
    left: i64,
    started: i64,
    is_evicted: bool,
}

/// `jobs` has each one's team.
pub(super) fn replay(jobs: &[(usize, Job)], horizon: i64, nodes: &[Value], policy: Policy) -> Outcome {
    let gpus: u64 = nodes.iter().map(trace::gpus_of).sum();
    let mut rig = Rig::new(&coscheduling_config(json!({"enableReclaim": policy == Policy::Reclaim})), nodes);
    for team in TEAMS.iter().filter(|_| policy != Policy::NoQueues) {
        rig.create_quota(&elastic_quota(team.name, (team.min * gpus as f64) as u64, gpus));
    }
    let submit = |rig: &mut Rig, index: usize, left: i64| {
        let (team, job) = &jobs[index];
        let pods = job
            .sized(gang(&name(index), job.pod_count()))
            .namespace(TEAMS[*team].name)
            .named(&format!("{}-{}", name(index), rig.now.as_second()));
        let pods =
            if policy == Policy::NoQueues { pods } else { pods.in_quota(TEAMS[*team].name) }.manifests();
        pods.iter().for_each(|pod| rig.create(pod.clone()));
        Run { pods, left, started: 0, is_evicted: false }
    };
    let index_of =
        |pod: &str| pod.split('-').next().and_then(|job| job.parse::<usize>().ok()).expect("a job");

    let hours = vec![ByTeam::default(); (horizon / HOUR) as usize];
    let mut outcome = Outcome {
        policy,
        used: hours.clone(),
        shares: hours,
        evictions: 0,
        lost: 0.0,
        longest_step: Duration::ZERO,
    };
    let (mut runs, mut exits) = (BTreeMap::<usize, Run>::new(), BTreeSet::<(i64, usize)>::new());
    let (mut used, mut demand, mut now, mut created) = (ByTeam::default(), ByTeam::default(), 0, 0);
    while now < horizon {
        rig.now = at(now);
        while let Some(&(_, index)) = exits.first().filter(|(time, _)| *time <= now) {
            exits.pop_first();
            let ((team, job), run) = (jobs[index], runs.remove(&index).expect("a job that runs"));
            for pod in &run.pods {
                rig.delete(pod["metadata"]["name"].as_str().expect("a name").into());
            }
            used[team] -= job.gpus as f64;
            if run.is_evicted {
                let saved = (now - GRACE - run.started) / CHECKPOINT_EVERY * CHECKPOINT_EVERY;
                outcome.lost += 100.0 * (job.gpus as i64 * (now - run.started - saved)) as f64
                    / (gpus as i64 * horizon) as f64;
                runs.insert(index, submit(&mut rig, index, run.left - saved));
            } else {
                demand[team] -= job.gpus as f64;
            }
        }
        while let Some((team, job)) = jobs.get(created).filter(|(_, job)| job.arrival <= now) {
            runs.insert(created, submit(&mut rig, created, job.run_time));
            demand[*team] += job.gpus as f64;
            created += 1;
        }
        rig.settle();
        for index in rig.binds.drain(..).map(|bind| index_of(&bind.pod.name)).collect::<BTreeSet<_>>() {
            let run = runs.get_mut(&index).expect("a job that waits");
            run.started = now;
            exits.insert((now + run.left, index));
            used[jobs[index].0] += jobs[index].1.gpus as f64;
        }
        for index in rig.evicted.drain(..).map(|pod| index_of(&pod)) {
            let run = runs.get_mut(&index).expect("a job that runs");
            if !std::mem::replace(&mut run.is_evicted, true) {
                exits.remove(&(run.started + run.left, index));
                exits.insert((now + GRACE, index));
                outcome.evictions += 1;
            }
        }
        let times = [
            rig.next_second(),
            jobs.get(created).map(|(_, job)| job.arrival),
            exits.first().map(|own| own.0),
        ];
        let next = times.into_iter().flatten().fold(horizon, i64::min);
        outcome.record((now, next), used, demand, gpus as f64);
        now = next;
    }
    assert_eq!(rig.core.overview().stats().missed_wakeups, 0, "missed wake-ups");
    Outcome { longest_step: rig.cost.longest_step, ..outcome }
}
