//! A seeded stream of synthetic jobs. `docs/contention-benchmark.md` says where its distributions come from.

use lockstep_tests::{Objects, Value, gang, json};

use crate::rig::at;

pub(super) const HOUR: i64 = 3600;
/// The longest that a job runs.
pub(super) const LONGEST_RUN: i64 = 24 * HOUR;
/// How long jobs arrive, and the replay lasts.
pub(super) const HORIZON: i64 = 72 * HOUR;
const LARGEST_JOB: u64 = 1024;
const LARGEST_POD: u64 = 8;

#[derive(Clone, Copy)]
pub(super) struct Job {
    /// In seconds, like all times here.
    pub arrival: i64,
    pub run_time: i64,
    pub gpus: u64,
}

impl Job {
    pub(super) fn pod_count(&self) -> usize {
        self.gpus.div_ceil(LARGEST_POD) as usize
    }

    /// Every node has enough CPU and memory for its GPUs, so that only those are scarce.
    pub(super) fn pods(&self, index: usize) -> Vec<Value> {
        let gpus = self.gpus.min(LARGEST_POD);
        let members = gang(&name(index), self.pod_count()).gpus(gpus);
        let mut pods =
            members.request("cpu", 4 * gpus).request("memory", format!("{}Gi", 16 * gpus)).manifests();
        for pod in &mut pods {
            pod["metadata"]["creationTimestamp"] = json!(at(self.arrival));
        }
        pods
    }

    /// The GPU seconds that it takes within the horizon, if it starts then.
    pub(super) fn work_from(&self, start: i64) -> u64 {
        self.gpus * self.run_time.min(HORIZON - start) as u64
    }
}

/// Sorts as the index does, since the queue breaks ties by UID.
pub(super) fn name(index: usize) -> String {
    format!("{index:07}")
}

/// Jobs in order of arrival, which would on average use `offered_gpus` if none had to wait. Those that would be
/// running at time zero arrive then, with the rest of their run time.
pub(super) fn generate(run_times: &[u64], offered_gpus: f64, shrink: u64, seed: u64) -> Vec<Job> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut jobs, mut work) = (Vec::new(), 0);
    while (work as f64) < offered_gpus * HORIZON as f64 {
        // Each size is half as common as the one before.
        let gpus = 1 << random.u64(..).trailing_zeros().min(32);
        let run_time = (run_times[random.usize(..run_times.len())] as i64).clamp(1, LONGEST_RUN);
        let arrival = random.i64(-LONGEST_RUN..HORIZON);
        let job = Job { arrival: arrival.max(0), run_time: run_time + arrival.min(0), gpus };
        if job.run_time > 0 && gpus <= LARGEST_JOB / shrink {
            work += job.work_from(job.arrival);
            jobs.push(job);
        }
    }
    jobs.sort_by_key(|job| job.arrival);
    jobs
}
