//! The node's part of the colocation loop: it measures, reports, and makes best-effort pods give way.
//!
//! ```text
//! /proc, cgroups ─► sampler ─┬─► history ─► NodeMetric
//!                            └─► suppress ─► the besteffort cgroup
//! /proc, cgroups ─► evict ─► Eviction API
//! ```
//!
//! It has a thread of its own, so that neither the API server nor a stuck reconciler delays a cut. A node without a
//! NodeMetric and without limits in its NodeSLO is not measured at all.

mod budget;
mod evict;
mod history;
mod requests;
mod sampler;
mod series;
mod suppress;

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use kube::Client;
use lockstep_apis::{colocation::MemoryPolicy, koordlet::NodePod};
use tokio::task::JoinSet;

use self::{evict::Evictor, history::History, requests::Reports, sampler::Sampler, suppress::Suppressor};
use crate::{
    agent::Agent,
    cgroup::{CgroupPath, Layout},
    observe::Deduplicator,
};

/// The time between two runs of each part. `None` is a part that is switched off.
pub(crate) struct Intervals {
    pub sample: Duration,
    pub suppress: Option<Duration>,
    pub evict: Option<Duration>,
    /// The pause after an eviction.
    pub cool: Duration,
    pub reports: bool,
}

pub(crate) struct Colocation {
    agent: Arc<Agent>,
    intervals: Intervals,
    sampler: Sampler,
    history: History,
    reports: Reports,
    suppressor: Suppressor,
    evictor: Evictor,
    warnings: Deduplicator,
}

/// Something that is done at a steady pace.
struct Ticker {
    period: Duration,
    next: Instant,
}

impl Ticker {
    fn is_due(&mut self, now: Instant) -> bool {
        let is_due = self.next <= now;
        if is_due {
            self.next = now + self.period;
        }
        is_due
    }
}

impl Colocation {
    /// Also starts the tasks that talk to the API server.
    pub(crate) fn new(
        agent: Arc<Agent>,
        intervals: Intervals,
        client: &Client,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        Self {
            sampler: Sampler::default(),
            history: History::default(),
            reports: Reports::spawn(tasks, client.clone(), agent.metrics.clone()),
            suppressor: Suppressor::new(intervals.suppress.is_some()),
            evictor: Evictor::new(requests::Evictions::spawn(tasks, client.clone()), intervals.cool),
            warnings: Deduplicator::default(),
            agent,
            intervals,
        }
    }

    pub(crate) fn run(mut self) -> ! {
        let Intervals { sample, suppress, evict, .. } = self.intervals;
        // A suppressor that is switched off still undoes what its predecessor did.
        let mut tickers = [sample, suppress.unwrap_or(sample), evict.unwrap_or(sample)]
            .map(|period| Ticker { period, next: Instant::now() });
        loop {
            let now = Instant::now();
            let [samples, suppresses, evicts] = tickers.each_mut().map(|ticker| ticker.is_due(now));
            if let Some(layout) = self.agent.cgroups.layout()
                && self.agent.state.is_synced()
            {
                if samples {
                    self.sample(&layout, now);
                }
                if suppresses {
                    self.suppressor.step(&self.agent, &layout, self.sampler.latest(), now);
                }
                if evicts
                    && evict.is_some()
                    && let Err(error) = self.evictor.step(&self.agent, &layout, now)
                {
                    self.warn_once(&format!("{error}; no pod is evicted meanwhile"));
                }
            }
            let next = tickers.iter().map(|ticker| ticker.next).fold(now + sample, Instant::min);
            thread::sleep(next.saturating_duration_since(Instant::now()));
        }
    }

    fn sample(&mut self, layout: &Layout, now: Instant) {
        let agent = self.agent.clone();
        let view = agent.state.view();
        let spec = if self.intervals.reports { agent.state.metric() } else { None };
        if spec.is_none() {
            self.history = History::default();
            let has_limits = view.slo.as_ref().is_some_and(|slo| slo.limits.is_some());
            if !(has_limits && self.intervals.suppress.is_some()) {
                self.sampler = Sampler::default();
                return;
            }
        }
        let memory = spec.as_ref().map_or(MemoryPolicy::default(), |spec| spec.policy.memory);
        if let Err(error) = self.sampler.sample(&agent, layout, &view, memory, now) {
            self.warn_once(&format!("{error}; the node's use is unknown meanwhile"));
        }
        let Some(sample) = self.sampler.latest() else { return };
        agent.metrics.colocation.set_usage(sample.node, sample.system);
        if let Some(spec) = spec {
            self.history.record(sample, &spec.policy, now);
            if self.history.is_ready(now) && self.reports.is_due(&spec, now) {
                self.reports.send(&spec, self.history.report(sample, now), now);
            }
        }
    }

    fn warn_once(&self, warning: &str) {
        if self.warnings.is_new(warning) {
            tracing::warn!("{warning}");
        }
    }
}

fn cgroup_of(pod: &NodePod, agent: &Agent, layout: &Layout) -> Option<CgroupPath> {
    layout.pod(pod.kube_qos?, &agent.state.runtime_uid(pod)?)
}
