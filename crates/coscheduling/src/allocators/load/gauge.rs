//! One set of `LoadAwareScheduling` arguments, and what it expects a pod to use.

use jiff::Timestamp;
use lockstep_apis::{
    colocation::{BATCH_CPU, BATCH_MEMORY, ConditionTimes, NodeMetric, Tier, UsageEstimate},
    config::LoadAwareArgs,
    resources::{CPU, MEMORY, Resources},
};

use crate::base::after;

/// A node's sums have two lanes for each resource: one for all pods, and one for prod pods.
#[derive(Debug)]
pub(crate) struct Gauge {
    pub args: LoadAwareArgs,
    pub resources: Vec<Tracked>,
}

#[derive(Debug)]
pub(crate) struct Tracked {
    pub name: String,
    /// The ends of the sentences about a node that is over its threshold, and over its aggregated one.
    pub excess: [String; 2],
    first_lane: usize,
}

impl Tracked {
    pub(crate) fn lane(&self, of_prod: bool) -> usize {
        self.first_lane + usize::from(of_prod)
    }
}

impl Gauge {
    pub(super) fn new(args: &LoadAwareArgs, first_lane: usize) -> Self {
        let tracked = |(index, name): (usize, &String)| Tracked {
            name: name.clone(),
            excess: ["usage", "aggregated usage"].map(|kind| format!("exceed the {name} {kind} threshold")),
            first_lane: first_lane + 2 * index,
        };
        Self { resources: args.resources.iter().enumerate().map(tracked).collect(), args: args.clone() }
    }

    /// `None` for a node that has not reported.
    pub(super) fn expiry(&self, metric: &NodeMetric) -> Option<Timestamp> {
        metric.updated.map(|updated| after(updated, self.args.expiration))
    }

    pub(super) fn estimate(
        &self,
        resource: &str,
        requests: &Resources,
        usage_estimate: &UsageEstimate,
    ) -> i64 {
        let own = if self.args.pods_may_customize { usage_estimate.factors.get(resource) } else { None };
        let Some(factor) = own.or_else(|| self.args.factors.get(resource)) else { return 0 };
        let (reclaimed, unstated) = match (usage_estimate.tier, resource) {
            (Tier::Mid, CPU) => ("kubernetes.io/mid-cpu", 0),
            (Tier::Mid, MEMORY) => ("kubernetes.io/mid-memory", 0),
            (_, CPU) => (BATCH_CPU, 250),
            (_, MEMORY) => (BATCH_MEMORY, 200 << 20),
            _ => (resource, 0),
        };
        // No webhook renames a pod's resources to suit its tier, so the other name counts where its own is absent.
        let names =
            if usage_estimate.tier == Tier::Prod { [resource, reclaimed] } else { [reclaimed, resource] };
        let mut stated = names.into_iter().map(|name| (requests.get(name), usage_estimate.limits.get(name)));
        let Some((request, limit)) = stated.find(|amounts| *amounts != (0, 0)) else { return unstated };
        let scaled = (i128::from(request.max(limit)) * i128::from(factor) + 50) / 100;
        scaled.min(if limit > 0 { limit } else { i64::MAX }.into()) as i64
    }

    /// Whether a pod may not have shown all of its use in this report.
    pub(super) fn is_warming_up(
        &self,
        condition_times: ConditionTimes,
        usage_estimate: &UsageEstimate,
        metric: &NodeMetric,
    ) -> bool {
        let Some(reported) = metric.updated.map(Timestamp::as_second) else { return true };
        let seconds = |own: Option<u32>, common| {
            i64::from(if self.args.pods_may_customize { own.unwrap_or(common) } else { common })
        };
        let scheduled = i64::from(condition_times.scheduled);
        let deadline = match (
            condition_times.initialized,
            seconds(usage_estimate.seconds_after_initialized, self.args.seconds_after_initialized),
        ) {
            (Some(initialized), length @ 1..) => i64::from(initialized) + length,
            _ => {
                scheduled + seconds(usage_estimate.seconds_after_scheduled, self.args.seconds_after_scheduled)
            }
        };
        scheduled > reported - metric.policy.report_interval.as_secs() as i64 || deadline > reported
    }
}
