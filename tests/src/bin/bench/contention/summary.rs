//! What a replay meant for the cluster and for jobs of each size.

use std::collections::BTreeMap;

use super::stream::{HOUR, Job, Workload};

pub(super) struct Summary {
    /// The percentage of all GPU time that jobs had.
    pub gpu_use: f64,
    /// How many jobs had not started by the end.
    pub waiting: usize,
    /// By the number of GPUs.
    pub waits: BTreeMap<u64, Waits>,
}

/// In hours. A job that never started counts with its wait until the horizon.
#[derive(Default)]
pub(super) struct Waits {
    pub jobs: usize,
    pub total: f64,
    pub longest: f64,
}

impl Waits {
    pub(super) fn mean(&self) -> f64 {
        self.total / self.jobs as f64
    }
}

impl Summary {
    pub(super) fn of(jobs: &[Job], starts: &[Option<i64>], workload: Workload, gpus: u64) -> Self {
        let (horizon, mut work, mut waits) = (workload.horizon(), 0, BTreeMap::<_, Waits>::new());
        for (job, start) in jobs.iter().zip(starts) {
            let start = start.unwrap_or(horizon);
            work += job.work_from(start, horizon);
            // The jobs that arrived at time zero found an empty cluster.
            if job.arrival > 0 {
                let (own, hours) =
                    (waits.entry(job.gpus).or_default(), (start - job.arrival) as f64 / HOUR as f64);
                *own =
                    Waits { jobs: own.jobs + 1, total: own.total + hours, longest: own.longest.max(hours) };
            }
        }
        let waiting = starts.iter().filter(|start| start.is_none()).count();
        Self { gpu_use: 100.0 * work as f64 / (gpus as f64 * horizon as f64), waiting, waits }
    }

    pub(super) fn longest_wait(&self) -> f64 {
        self.waits.values().map(|waits| waits.longest).fold(0.0, f64::max)
    }
}
