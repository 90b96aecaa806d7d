//! Repairs drift, and carries changes of pods and of the node to cgroups that exist.
//!
//! It has a thread of its own, because a cgroup write can block for as long as the kernel reclaims memory.

mod earlier_pools;
mod facts;
mod node;
mod pod;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

use lockstep_apis::{
    koordlet::{CpuSet, NodePod},
    meta::Uid,
};
use tokio::runtime::Handle;

use crate::{agent::Agent, host::PodResources, observe::Deduplicator, state::Work};

/// Lets changes gather, so that a burst of them costs one pass.
const PAUSE: Duration = Duration::from_millis(50);
/// A pass that takes this long is stuck in the kernel.
const STUCK_AFTER: Duration = Duration::from_secs(300);

pub(crate) struct Reconciler {
    agent: Arc<Agent>,
    interval: Duration,
    per_cpu_metric: bool,
    progress: Progress,
    warnings: Deduplicator,
    pod_resources: PodResources,
    /// Whether the cgroups have been searched for an earlier agent's shared pools.
    has_adopted_pools: bool,
    /// The pools that the metrics show.
    shown_pools: Option<(CpuSet, CpuSet)>,
    /// The pods that have series of `oom_score_adj`.
    scored: HashMap<Uid, Arc<NodePod>>,
}

/// Since when the current pass has run, if one is running.
#[derive(Clone, Default)]
pub(crate) struct Progress(Arc<Mutex<Option<Instant>>>);

impl Progress {
    fn set(&self, started: Option<Instant>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = started;
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        match self.0.lock().unwrap_or_else(PoisonError::into_inner).map(|started| started.elapsed()) {
            Some(time) if time > STUCK_AFTER => {
                Err(format!("the reconciler has been stuck for {} s", time.as_secs()))
            }
            _ => Ok(()),
        }
    }
}

impl Reconciler {
    /// Reads the host's facts at once, so that the first hook has them. That blocks, while `runtime` calls kubelet.
    pub(crate) fn new(agent: Arc<Agent>, runtime: Handle, interval: Duration, per_cpu_metric: bool) -> Self {
        let mut reconciler = Self {
            pod_resources: PodResources::new(&agent.settings.host, runtime),
            agent,
            interval,
            per_cpu_metric,
            progress: Progress::default(),
            warnings: Deduplicator::default(),
            has_adopted_pools: false,
            shown_pools: None,
            scored: HashMap::new(),
        };
        reconciler.read_host();
        reconciler
    }

    pub(crate) fn progress(&self) -> Progress {
        self.progress.clone()
    }

    pub(crate) fn run(mut self) -> ! {
        let mut last_sweep = Instant::now();
        loop {
            let mut work = self.agent.state.take_work(self.interval.saturating_sub(last_sweep.elapsed()));
            work.everything |= last_sweep.elapsed() >= self.interval;
            self.progress.set(Some(Instant::now()));
            self.pass(&work);
            self.progress.set(None);
            if work.everything {
                last_sweep = Instant::now();
            }
            thread::sleep(PAUSE);
        }
    }

    fn pass(&mut self, work: &Work) {
        // kubelet may just have pinned the pod that changed, which shrinks the pools.
        self.read_host();
        let agent = self.agent.clone();
        let view = agent.state.view();
        self.show_pools(&view);
        let Some(layout) = agent.cgroups.layout() else {
            return self
                .warn_once("kubelet has made no cgroup for pods yet, so there is nothing to reconcile");
        };
        let pods = match work.everything {
            true => agent.state.pods(),
            false => work.pods.iter().filter_map(|uid| agent.state.pod(uid)).collect(),
        };
        if work.everything {
            self.adopt_pools(&layout, &view, &pods);
            self.reconcile_node(&layout, &view, &pods);
        }
        for pod in &pods {
            self.reconcile_pod(&layout, &view, pod);
        }
        if work.everything {
            self.forget_departed();
            agent.metrics.swept();
        }
    }

    fn warn_once(&self, warning: &str) {
        if self.warnings.is_new(warning) {
            tracing::warn!("{warning}");
        }
    }
}
