//! The simulator's NodeMetrics, and the filter of load-aware scheduling, worked out from the manual.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    NodeDef, PodDef, World,
    objects::{Memo, NAMESPACE},
};

/// The profile whose load the oracle checks. Its plugin has the default arguments, but for the [`EXPIRY`].
pub(super) const BY_LOAD: &str = "by-load";
/// Longer than any history, so that fresh reports still count when it ends.
pub(super) const EXPIRY: Duration = Duration::from_secs(1_000_000);
const REPORT_INTERVAL_SECONDS: i64 = 60;

#[derive(Debug, Clone, Default)]
pub(crate) struct MetricDef {
    pub node: String,
    pub updated: Timestamp,
    /// The cores in use on the node.
    pub cores: i64,
    /// Those that some pods use, by name.
    pub pods: BTreeMap<String, i64>,
    pub parsed: Memo,
}

impl MetricDef {
    pub(super) fn json(&self) -> Value {
        let usage = |cores| json!({"resources": {"cpu": cores, "memory": 0}});
        let pod = |(name, cores): (&String, &i64)| json!({"namespace": NAMESPACE, "name": name, "priority": "koord-prod", "podUsage": usage(*cores)});
        let pods: Value = self.pods.iter().map(pod).collect();
        json!({
            "metadata": {"name": self.node},
            "status": {"updateTime": self.updated, "nodeMetric": {"nodeUsage": usage(self.cores)}, "podsMetric": pods},
        })
    }
}

impl World {
    /// Whether a node's expected use of CPU with one more pod is at most 65%, rounded to a percent.
    pub(super) fn can_bear<'a>(
        &self,
        pod: &PodDef,
        node: &NodeDef,
        others: impl Iterator<Item = &'a PodDef>,
    ) -> bool {
        let Some(metric) = self.metrics.get(&node.name) else { return true };
        let estimate = |pod: &PodDef| if pod.cpus == 0 { 250 } else { 850 * pod.cpus };
        let mut millicores = 1000 * metric.cores + estimate(pod);
        for other in others {
            let placed_at = match other.node {
                Some(_) => other.bound_at.unwrap_or(other.created),
                None => self.assumed_at.get(&other.uid).copied().unwrap_or(self.now),
            };
            let is_new = placed_at.as_second() + REPORT_INTERVAL_SECONDS > metric.updated.as_second();
            millicores += match metric.pods.get(&other.name) {
                None => estimate(other),
                Some(cores) if is_new => (estimate(other) - 1000 * cores).max(0),
                Some(_) => 0,
            };
        }
        self.now < metric.updated + EXPIRY && millicores < 655 * node.cpus
    }
}
