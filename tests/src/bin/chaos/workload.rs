//! Gangs that arrive, wait for room, run for a moment and end. There are always more than fit.

use std::time::{Duration, Instant};

use lockstep_tests::*;

use crate::history::History;
use crate::{GPUS_PER_NODE, NODES};

/// The judge reads these, and none of the scheduler's dialects.
pub(crate) const GANG_LABEL: &str = "chaos/gang";
pub(crate) const SIZE_LABEL: &str = "chaos/size";
const BACKLOG: usize = 5;
const PODS: &str = "/api/v1/namespaces/ml/pods";
const POD_GROUPS: &str = "/apis/scheduling.x-k8s.io/v1alpha1/namespaces/ml/podgroups";

struct Job {
    name: String,
    size: usize,
    has_pod_group: bool,
    runs_for: Duration,
    /// Whether its pods succeed before they are deleted.
    succeeds: bool,
    withdrawn_at: Option<Instant>,
    started: Option<Instant>,
}

pub(crate) struct Workload {
    client: Client,
    history: History,
    rng: fastrand::Rng,
    jobs: Vec<Job>,
    submitted: usize,
}

impl Workload {
    /// Begins with a gang that never fits, and so must never get a bind.
    pub(crate) fn new(client: Client, history: History, rng: fastrand::Rng) -> Self {
        let mut workload = Self { client, history, rng, jobs: Vec::new(), submitted: 0 };
        workload.create("too-large", NODES + 1, GPUS_PER_NODE);
        workload
    }

    pub(crate) fn submitted(&self) -> usize {
        self.submitted
    }

    pub(crate) fn submit(&mut self) {
        if self.jobs.iter().filter(|job| job.started.is_none()).count() >= BACKLOG {
            return;
        }
        let gpus = 1 << self.rng.u32(0..4);
        let size = self.rng.usize(2..=(32 / gpus).min(10) as usize);
        let name = format!("job-{}", self.submitted);
        let job = Job {
            has_pod_group: self.create(&name, size, gpus),
            name,
            size,
            runs_for: Duration::from_millis(self.rng.u64(500..4000)),
            succeeds: self.rng.bool(),
            withdrawn_at: (self.rng.u8(..10) == 0).then(|| Instant::now() + Duration::from_secs(2)),
            started: None,
        };
        self.jobs.push(job);
    }

    /// Returns whether the gang has a PodGroup.
    fn create(&mut self, name: &str, size: usize, gpus: u64) -> bool {
        let has_pod_group = self.rng.bool();
        let members = gang(name, size)
            .dialect(if has_pod_group { Dialect::SchedulerPlugins } else { Dialect::Annotations })
            .priority(if self.rng.u8(..4) == 0 { Priority::High } else { Priority::Low })
            .gpus(gpus)
            .label(GANG_LABEL, name)
            .label(SIZE_LABEL, &size.to_string());
        for (collection, objects) in [(POD_GROUPS, members.pod_group()), (PODS, members.manifests())] {
            self.client.send_all(
                "POST",
                objects.into_iter().map(|object| (collection.to_owned(), object)),
                4,
            );
        }
        self.submitted += 1;
        has_pod_group
    }

    /// A gang that is partly bound never ends, as a real job would not.
    pub(crate) fn end_some(&mut self) {
        let is_over = |job: &mut Job| match self.history.judge().bound(&job.name) {
            0 => job.withdrawn_at.is_some_and(|time| time < Instant::now()),
            bound => {
                bound == job.size && job.started.get_or_insert_with(Instant::now).elapsed() > job.runs_for
            }
        };
        for job in self.jobs.extract_if(.., is_over) {
            let each = |suffix, body: Value| {
                let name = &job.name;
                (0..job.size).map(move |index| (format!("{PODS}/{name}-{index}{suffix}"), body.clone()))
            };
            if job.succeeds && job.started.is_some() {
                self.client.send_all("PATCH", each("/status", json!({"status": {"phase": "Succeeded"}})), 4);
            }
            self.client.send_all("DELETE", each("?gracePeriodSeconds=0", Value::Null), 4);
            if job.has_pod_group {
                self.client.send("DELETE", &format!("{POD_GROUPS}/{}", job.name), &Value::Null);
            }
        }
    }
}
