//! Turns the kernel's counters into what the node, each pod and each host application used since the last look.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use lockstep_apis::{
    colocation::{Load, MemoryPolicy, Tier},
    koordlet::{KubeQos, NodePod, Qos},
    meta::{Key, Uid},
};

use super::cgroup_of;
use crate::{
    agent::Agent,
    cgroup::{CgroupPath, Layout},
    host::UnreadableFact,
    state::NodeView,
};

/// A cgroup's memory costs several times as much to read as its CPU time. Beyond this many, they take turns.
const MEMORY_READS: usize = 50;

pub(super) struct Sample {
    /// The time since the one before.
    pub span: Duration,
    pub node: Load,
    /// What no workload accounts for.
    pub system: Load,
    pub workloads: Vec<(Workload, Load)>,
}

/// A pod, or a host application.
#[derive(Debug, Clone)]
pub(super) struct Workload {
    /// A pod's UID. An application's name has a slash in front, which no UID has.
    pub id: Uid,
    /// An application has no namespace.
    pub key: Key,
    pub tier: Option<Tier>,
    pub qos: Qos,
    pub is_best_effort: bool,
}

impl Workload {
    fn of_pod(pod: &NodePod) -> Self {
        Self {
            id: pod.object.uid.clone(),
            key: Key { namespace: pod.object.namespace.clone(), name: pod.object.name.clone() },
            tier: Some(pod.tier),
            qos: pod.effective_qos(),
            is_best_effort: pod.settings.qos == Qos::Be || pod.kube_qos == Some(KubeQos::BestEffort),
        }
    }
}

/// One cgroup's last readings.
struct Meter {
    cgroup: CgroupPath,
    cpu_time: Duration,
    memory: i64,
    turn: usize,
}

#[derive(Default)]
pub(super) struct Sampler {
    /// When the machine's CPU time was last read, and what it was.
    last: Option<(Instant, Duration)>,
    meters: HashMap<Uid, Meter>,
    latest: Option<Sample>,
    samples: usize,
    meters_made: usize,
}

impl Sampler {
    /// `None` until there have been two looks in a row.
    pub(super) fn latest(&self) -> Option<&Sample> {
        self.latest.as_ref()
    }

    pub(super) fn sample(
        &mut self,
        agent: &Agent,
        layout: &Layout,
        view: &NodeView,
        policy: MemoryPolicy,
        now: Instant,
    ) -> Result<(), UnreadableFact> {
        let (last, mut meters) = (self.last.take(), std::mem::take(&mut self.meters));
        self.latest = None;
        let host = &agent.settings.host;
        let (cpu_time, memory) = (host.cpu_time()?, host.memory()?.in_use(policy));
        self.last = Some((now, cpu_time));
        let span = last.map_or(Duration::ZERO, |(then, _)| now - then);

        let mut due = Vec::new();
        // A pod that has only a sandbox would begin its average with nothing.
        for pod in agent.state.pods().iter().filter(|pod| !pod.container_ids.is_empty()) {
            if let Some(meter) = meters.remove(&pod.object.uid) {
                due.push((Workload::of_pod(pod), Some(meter), None));
            } else if let Some(cgroup) = cgroup_of(pod, agent, layout) {
                due.push((Workload::of_pod(pod), None, Some(cgroup)));
            }
        }
        for application in view.slo.iter().flat_map(|slo| &slo.host_applications) {
            let workload = Workload {
                id: format!("/{}", application.name).into(),
                key: Key { name: Arc::from(application.name.as_str()), ..Key::default() },
                tier: application.tier,
                qos: application.qos,
                is_best_effort: application.qos == Qos::Be,
            };
            let cgroup = layout.host_application(application);
            let meter = meters.remove(&workload.id).filter(|meter| Some(&meter.cgroup) == cgroup.as_ref());
            due.push((workload, meter, cgroup));
        }

        let (turns, mut workloads) = (due.len().div_ceil(MEMORY_READS), Vec::with_capacity(due.len()));
        self.meters.reserve(due.len());
        self.samples += 1;
        for (workload, meter, cgroup) in due {
            let id = workload.id.clone();
            let meter = match meter {
                Some(mut meter) => {
                    let reads_memory = (self.samples + meter.turn).is_multiple_of(turns);
                    let Some(load) = meter.read(agent, span, reads_memory.then_some(policy)) else {
                        continue;
                    };
                    workloads.push((workload, load));
                    Some(meter)
                }
                None => cgroup.and_then(|cgroup| self.new_meter(agent, cgroup, policy)),
            };
            self.meters.extend(meter.map(|meter| (id, meter)));
        }
        self.latest = last.map(|(_, before)| {
            let node = Load { cpu: millicores(cpu_time.saturating_sub(before), span), memory };
            Sample { span, node, system: node - workloads.iter().map(|(_, load)| *load).sum(), workloads }
        });
        Ok(())
    }

    fn new_meter(&mut self, agent: &Agent, cgroup: CgroupPath, policy: MemoryPolicy) -> Option<Meter> {
        let (cpu_time, memory) =
            (agent.cgroups.cpu_time(&cgroup)?, agent.cgroups.memory_use(&cgroup, policy)?);
        self.meters_made += 1;
        Some(Meter { cgroup, cpu_time, memory, turn: self.meters_made })
    }
}

impl Meter {
    /// `None` once the cgroup has gone, or has been made anew.
    fn read(&mut self, agent: &Agent, span: Duration, memory: Option<MemoryPolicy>) -> Option<Load> {
        let cpu_time = agent.cgroups.cpu_time(&self.cgroup)?;
        let used = cpu_time.checked_sub(std::mem::replace(&mut self.cpu_time, cpu_time))?;
        if let Some(policy) = memory {
            self.memory = agent.cgroups.memory_use(&self.cgroup, policy)?;
        }
        Some(Load { cpu: millicores(used, span), memory: self.memory })
    }
}

fn millicores(used: Duration, span: Duration) -> i64 {
    (1000.0 * used.as_secs_f64() / span.as_secs_f64().max(f64::EPSILON)).round() as i64
}
