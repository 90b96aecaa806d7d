//! What a replay meant for the cluster and for jobs of each size.

use std::collections::BTreeMap;

use super::stream::{HORIZON, HOUR, Job, LONGEST_RUN};

pub(super) struct Summary {
    /// The percentage of all GPU time that jobs had.
    pub gpu_use: f64,
    /// The jobs that waited longer than under first-in-first-out by more than the longest run time.
    pub starved: usize,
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
    pub(super) fn of(jobs: &[Job], starts: &[Option<i64>], fifo: &[Option<i64>], gpus: u64) -> Self {
        let (mut work, mut starved, mut waits) = (0, 0, BTreeMap::<_, Waits>::new());
        for ((job, start), fifo) in jobs.iter().zip(starts).zip(fifo) {
            let [start, fifo] = [start, fifo].map(|start| start.unwrap_or(HORIZON));
            work += job.work_from(start);
            starved += usize::from(start - fifo > LONGEST_RUN);
            // The jobs that arrived at time zero found an empty cluster.
            if job.arrival > 0 {
                let (own, hours) =
                    (waits.entry(job.gpus).or_default(), (start - job.arrival) as f64 / HOUR as f64);
                *own =
                    Waits { jobs: own.jobs + 1, total: own.total + hours, longest: own.longest.max(hours) };
            }
        }
        Self { gpu_use: 100.0 * work as f64 / (gpus as f64 * HORIZON as f64), starved, waits }
    }
}
