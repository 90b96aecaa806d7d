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
    observe::Repeats,
};

/// The time between two runs of each part. `None` is a part that is switched off.
pub(crate) struct Intervals {
    pub sample: Duration,
    pub suppress: Option<Duration>,
    pub evict: Option<Duration>,
    /// After an eviction.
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
    complaints: Repeats,
}

/// Something that is done at a steady pace.
struct Beat(Duration, Instant);

impl Beat {
    fn is_due(&mut self, now: Instant) -> bool {
        let is_due = self.1 <= now;
        if is_due {
            self.1 = now + self.0;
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
            complaints: Repeats::default(),
            agent,
            intervals,
        }
    }

    pub(crate) fn run(mut self) -> ! {
        let Intervals { sample, suppress, evict, .. } = self.intervals;
        // A suppressor that is switched off still undoes what its predecessor did.
        let mut beats = [sample, suppress.unwrap_or(sample), evict.unwrap_or(sample)]
            .map(|pace| Beat(pace, Instant::now()));
        loop {
            let now = Instant::now();
            let [samples, suppresses, evicts] = beats.each_mut().map(|beat| beat.is_due(now));
            if let Some(layout) = self.agent.cgroups.layout().filter(|_| self.agent.state.is_synced()) {
                if samples {
                    self.sample(&layout, now);
                }
                if suppresses {
                    self.suppressor.step(&self.agent, &layout, self.sampler.latest(), now);
                }
                if evicts && evict.is_some() {
                    let outcome = self.evictor.step(&self.agent, &layout, now);
                    outcome.unwrap_or_else(|error| {
                        self.complain(&format!("{error}; no pod is evicted meanwhile"))
                    });
                }
            }
            let next = beats.iter().map(|beat| beat.1).fold(now + sample, Instant::min);
            thread::sleep(next.saturating_duration_since(Instant::now()));
        }
    }

    fn sample(&mut self, layout: &Layout, now: Instant) {
        let agent = self.agent.clone();
        let (view, order) = (agent.state.view(), agent.state.metric().filter(|_| self.intervals.reports));
        if order.is_none() {
            self.history = History::default();
            let has_limits = view.slo.as_ref().is_some_and(|slo| slo.limits.is_some());
            if !(has_limits && self.intervals.suppress.is_some()) {
                return self.sampler = Sampler::default();
            }
        }
        let memory = order.as_ref().map_or(MemoryPolicy::default(), |order| order.policy.memory);
        if let Err(error) = self.sampler.sample(&agent, layout, &view, memory, now) {
            self.complain(&format!("{error}; the node's use is unknown meanwhile"));
        }
        let Some(sample) = self.sampler.latest() else { return };
        agent.metrics.colocation.set_usage(sample.node, sample.system);
        if let Some(order) = order {
            self.history.record(sample, &order.policy, now);
            if self.history.is_ready(now) && self.reports.is_due(&order, now) {
                self.reports.send(&order, self.history.report(sample, now), now);
            }
        }
    }

    fn complain(&self, complaint: &str) {
        if self.complaints.is_new(complaint) {
            tracing::warn!("{complaint}");
        }
    }
}

fn cgroup_of(pod: &NodePod, agent: &Agent, layout: &Layout) -> Option<CgroupPath> {
    layout.pod(pod.kube_qos?, &agent.state.runtime_uid(pod)?)
}
