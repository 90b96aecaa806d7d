//! What each node reports to be in use, and what the pods on it are expected to add to that.
//!
//! A pod's whole estimate is part of its footprint, so it counts from the moment that a trial places it. A seated pod
//! that its node has reported corrects that by what the report already shows. All of this is empty unless a profile
//! goes by load.

mod gauge;

use std::sync::Arc;

use foldhash::HashMap;
pub(crate) use gauge::{Gauge, Tracked};
use jiff::Timestamp;
use lockstep_apis::{
    colocation::{NodeMetric, Tier},
    config::SchedulerConfig,
    pod::Needs,
};

use super::{NodeId, Pod, Shape, columns::row};
use crate::{
    arena::{Id, Shared},
    plugins::ProfileId,
    time::Timers,
};

#[derive(Debug, Clone, Default)]
pub(crate) struct Loads {
    gauges: Arc<[Gauge]>,
    /// Profiles with equal arguments share one.
    gauge_of_profile: Arc<[Option<usize>]>,
    lanes: usize,
    /// By name, since a report can come before its node.
    metrics: Shared<HashMap<Arc<str>, Arc<NodeMetric>>>,
    readings: Vec<Option<Reading>>,
    /// By node, then by lane.
    sums: Vec<Sums>,
    /// When a node's report is next held against the time.
    pub(super) reviews: Timers<NodeId>,
    /// For a question that is not about load.
    pub(super) is_ignored: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Reading {
    pub metric: Arc<NodeMetric>,
    reviewed_at: Timestamp,
    is_from_the_future: bool,
}

impl Reading {
    pub(crate) fn has_expired(&self, gauge: &Gauge) -> bool {
        self.is_from_the_future || gauge.expiry(&self.metric).is_none_or(|expiry| expiry <= self.reviewed_at)
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Sums {
    /// The whole estimates of the node's pods.
    pub estimated: i128,
    /// What to add to that and the reported use, so that nothing counts twice.
    pub correction: i128,
}

impl Loads {
    pub(super) fn new(config: &SchedulerConfig) -> Self {
        let (mut gauges, mut gauge_of_profile) = (Vec::<Gauge>::new(), Vec::new());
        let lanes = |gauges: &[Gauge]| gauges.last().map_or(0, |last| last.lanes().end);
        for profile in &config.profiles {
            gauge_of_profile.push(profile.load_aware().map(|args| {
                gauges.iter().position(|gauge| gauge.args == *args).unwrap_or_else(|| {
                    gauges.push(Gauge::new(args, lanes(&gauges)));
                    gauges.len() - 1
                })
            }));
        }
        Self {
            lanes: lanes(&gauges),
            gauges: gauges.into(),
            gauge_of_profile: gauge_of_profile.into(),
            ..Self::default()
        }
    }

    pub(crate) fn is_on(&self) -> bool {
        self.lanes > 0
    }

    pub(crate) fn has_reports(&self) -> bool {
        !self.metrics.is_empty()
    }

    pub(crate) fn next_review(&self) -> Option<Timestamp> {
        self.reviews.next()
    }

    /// `None` for a node without a NodeMetric.
    pub(crate) fn read(&self, profile: ProfileId, node: NodeId) -> Option<(&Gauge, &Reading)> {
        let gauge = self.gauge_of_profile.get(profile.index()).copied()?.filter(|_| !self.is_ignored)?;
        Some((&self.gauges[gauge], self.readings.get(node.index())?.as_ref()?))
    }

    pub(crate) fn sums(&self, node: NodeId, lane: usize) -> Sums {
        self.sums[node.index() * self.lanes + lane]
    }

    /// What a pod is expected to use, in each lane.
    pub(super) fn estimates(&self, needs: &Needs) -> Vec<i64> {
        let Some(usage_estimate) = &needs.usage_estimate else { return Vec::new() };
        let of_gauge = |gauge: &'_ Gauge| -> Vec<i64> {
            let amounts =
                gauge.resources.iter().map(|own| gauge.estimate(&own.name, &needs.requests, usage_estimate));
            amounts
                .flat_map(|amount| [amount, if usage_estimate.tier == Tier::Prod { amount } else { 0 }])
                .collect()
        };
        self.gauges.iter().flat_map(of_gauge).collect()
    }

    pub(super) fn add(&mut self, node: NodeId, estimates: &[i64], sign: i128) {
        for (sums, estimate) in self.sums[node.index() * self.lanes..].iter_mut().zip(estimates) {
            sums.estimated += sign * i128::from(*estimate);
        }
    }

    /// Takes note of what the report says about a pod that has been seated, or undoes that.
    pub(super) fn correct(&mut self, node: NodeId, pod: &Pod, shape: &Shape, seated: bool) {
        let Some(Some(Reading { metric, .. })) = self.readings.get(node.index()) else { return };
        let reported =
            metric.report.as_ref().and_then(|report| report.pod(&pod.object.namespace, &pod.object.name));
        let (Some(reported), Some(usage_estimate)) = (reported, &shape.needs.usage_estimate) else { return };
        let is_prod = usage_estimate.tier == Tier::Prod && reported.tier == Some(Tier::Prod);
        let (sums, sign) = (&mut self.sums[node.index() * self.lanes..], if seated { 1 } else { -1 });
        for gauge in self.gauges.iter() {
            let is_warming_up = gauge.is_warming_up(pod.condition_times, usage_estimate, metric);
            for resource in &gauge.resources {
                let estimate = i128::from(shape.footprint.load[resource.lane(false)]);
                let used = i128::from(reported.usage.get(&resource.name));
                let to_come = if is_warming_up { (estimate - used).max(0) } else { 0 };
                sums[resource.lane(false)].correction += sign * (to_come - estimate);
                // The report has no total for prod pods, so this lane holds their use too.
                if is_prod {
                    sums[resource.lane(true)].correction += sign * (used + to_come - estimate);
                }
            }
        }
    }

    pub(super) fn set_metric(&mut self, name: &Arc<str>, metric: Option<&Arc<NodeMetric>>) {
        match metric {
            Some(metric) => self.metrics.insert(name.clone(), metric.clone()),
            None => self.metrics.remove(name),
        };
    }

    /// Gives a node the report that has its name. No pod's correction may be in force there.
    pub(super) fn attach(&mut self, node: NodeId, name: &str) {
        if self.is_on() {
            let reading = |metric: &Arc<NodeMetric>| Reading {
                metric: metric.clone(),
                reviewed_at: Timestamp::MIN,
                is_from_the_future: false,
            };
            *row(&mut self.readings, node) = self.metrics.get(name).map(reading);
            self.sums.resize(self.readings.len() * self.lanes, Sums::default());
            self.reviews.set(node, Timestamp::MIN);
        }
    }

    /// Returns a node whose report is new, gone or has just expired.
    pub(super) fn review_next(&mut self, now: Timestamp) -> Option<NodeId> {
        let node = self.reviews.pop_due(now)?;
        if let Some(reading) = &mut self.readings[node.index()] {
            (reading.reviewed_at, reading.is_from_the_future) = (now, reading.metric.is_from_the_future(now));
            let expiries = self.gauges.iter().filter_map(|gauge| gauge.expiry(&reading.metric));
            expiries.filter(|expiry| *expiry > now).min().inspect(|next| self.reviews.set(node, *next));
        }
        Some(node)
    }
}
