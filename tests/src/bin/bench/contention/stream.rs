//! A seeded stream of synthetic jobs. `docs/contention-benchmark.md` says where its distributions come from.

use lockstep_tests::{Objects, Pods, Value, gang, json};

use crate::rig::at;

pub(super) const HOUR: i64 = 3600;
pub(super) const DAY: i64 = 24 * HOUR;
const LARGEST_JOB: u64 = 1024;
const LARGEST_POD: u64 = 8;

/// A log-normal run time with this median and deviation is over a day for a tenth of the jobs.
const LONG_MEDIAN: f64 = 2.0 * HOUR as f64;
const LONG_DEVIATION: f64 = 1.939;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Workload {
    /// With the run times of a production trace.
    Short,
    /// With jobs that run for hours or days, and a tenth of the GPUs in services.
    Long,
}

impl Workload {
    pub(super) fn name(self) -> &'static str {
        if self == Self::Short { "Short jobs" } else { "Long jobs" }
    }

    /// How long jobs arrive, and the replay lasts.
    pub(super) fn horizon(self) -> i64 {
        if self == Self::Short { 3 * DAY } else { 14 * DAY }
    }

    pub(super) fn longest_run(self) -> i64 {
        if self == Self::Short { DAY } else { 7 * DAY }
    }
}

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
    pub(super) fn sized(&self, pods: Pods) -> Pods {
        let gpus = self.gpus.min(LARGEST_POD);
        pods.gpus(gpus).request("cpu", 4 * gpus).request("memory", format!("{}Gi", 16 * gpus))
    }

    pub(super) fn pods(&self, index: usize) -> Vec<Value> {
        let mut pods = self.sized(gang(&name(index), self.pod_count())).manifests();
        for pod in &mut pods {
            pod["metadata"]["creationTimestamp"] = json!(at(self.arrival));
        }
        pods
    }

    /// The GPU seconds that it takes within the horizon, if it starts then.
    pub(super) fn work_from(&self, start: i64, horizon: i64) -> u64 {
        self.gpus * self.run_time.min(horizon - start) as u64
    }
}

/// Sorts as the index does, since the queue breaks ties by UID.
pub(super) fn name(index: usize) -> String {
    format!("{index:07}")
}

/// Jobs in order of arrival, which would on average use `load` times the `gpus` if none had to wait. Those that would be
/// running at time zero arrive then, with the rest of their run time. Nothing in a service's pod says that it is one.
pub(super) fn generate(
    workload: Workload,
    run_times: &[u64],
    (load, gpus): (f64, u64),
    shrink: u64,
    seed: u64,
) -> Vec<Job> {
    let (horizon, longest, random) =
        (workload.horizon(), workload.longest_run(), &mut fastrand::Rng::with_seed(seed));
    // Each size is half as common as the one before.
    let size = |random: &mut fastrand::Rng| 1u64 << random.u64(..).trailing_zeros().min(32);
    let (mut jobs, mut work) = (Vec::new(), 0);
    while workload == Workload::Long && work < gpus * horizon as u64 / 10 {
        let service = Job { arrival: 0, run_time: horizon, gpus: size(random).min(LARGEST_POD) };
        work += service.work_from(0, horizon);
        jobs.push(service);
    }
    while (work as f64) < load * (gpus * horizon as u64) as f64 {
        let gpus = size(random);
        let run_time = match workload {
            Workload::Short => run_times[random.usize(..run_times.len())] as i64,
            Workload::Long => (LONG_MEDIAN * (LONG_DEVIATION * normal(random)).exp()) as i64,
        };
        let arrival = random.i64(-longest..horizon);
        let job =
            Job { arrival: arrival.max(0), run_time: run_time.clamp(1, longest) + arrival.min(0), gpus };
        if job.run_time > 0 && gpus <= LARGEST_JOB / shrink {
            work += job.work_from(job.arrival, horizon);
            jobs.push(job);
        }
    }
    // So that the services lie among the other pods.
    random.shuffle(&mut jobs);
    jobs.sort_by_key(|job| job.arrival);
    jobs
}

/// By Box and Muller's transform.
fn normal(random: &mut fastrand::Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}
