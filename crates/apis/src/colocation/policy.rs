//! A NodeMetric's spec: what the node's agent is to collect.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::duration;

/// What counts as memory in use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemoryPolicy {
    /// What cannot be reclaimed.
    #[default]
    #[serde(rename = "usageWithoutPageCache", alias = "")]
    WithoutPageCache,
    /// What cannot be reclaimed, and the page cache that was used lately.
    #[serde(rename = "usageWithHotPageCache")]
    WithHotPageCache,
    /// What cannot be reclaimed, and all page cache.
    #[serde(rename = "usageWithPageCache")]
    WithPageCache,
}

/// A NodeMetric's spec.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CollectPolicy {
    /// The time between reports.
    pub report_interval: Duration,
    /// The window of the plain averages.
    pub aggregate_duration: Duration,
    /// The windows of the aggregates with percentiles.
    pub durations: Vec<Duration>,
    /// What counts as memory in use.
    pub memory: MemoryPolicy,
}

impl Default for CollectPolicy {
    fn default() -> Self {
        Self {
            report_interval: Duration::from_secs(60),
            aggregate_duration: Duration::from_secs(300),
            durations: [300, 600, 1800].map(Duration::from_secs).into(),
            memory: MemoryPolicy::default(),
        }
    }
}

impl CollectPolicy {
    /// The policy as a NodeMetric's spec.
    pub fn to_spec(&self) -> Value {
        json!({"metricCollectPolicy": {
            "reportIntervalSeconds": self.report_interval.as_secs(),
            "aggregateDurationSeconds": self.aggregate_duration.as_secs(),
            "nodeAggregatePolicy": {"durations": self.durations.iter().copied().map(duration::format).collect::<Value>()},
            "nodeMemoryCollectPolicy": self.memory,
        }})
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WirePolicy {
    report_interval_seconds: Value,
    aggregate_duration_seconds: Value,
    node_aggregate_policy: Value,
    node_memory_collect_policy: Value,
}

impl WirePolicy {
    pub(super) fn check(self) -> CollectPolicy {
        let default = CollectPolicy::default();
        let seconds =
            |value: &Value| value.as_u64().map(|seconds| Duration::from_secs(seconds.min(u32::MAX.into())));
        let durations = self.node_aggregate_policy["durations"]
            .as_array()
            .map(|texts| texts.iter().filter_map(|text| duration::parse(text.as_str()?).ok()).collect());
        CollectPolicy {
            report_interval: seconds(&self.report_interval_seconds).unwrap_or(default.report_interval),
            aggregate_duration: seconds(&self.aggregate_duration_seconds)
                .unwrap_or(default.aggregate_duration),
            durations: durations.unwrap_or(default.durations),
            memory: MemoryPolicy::deserialize(self.node_memory_collect_policy).unwrap_or_default(),
        }
    }
}
