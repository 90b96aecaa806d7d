//! How a node's idle resources become batch capacity: the key `colocation-config`, as it applies to one node.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de::Error as _};

use super::{CollectPolicy, ColocationNode, Layered, MemoryPolicy, sections::merge};
use crate::{
    decode::{self, FieldPath, GoDuration, Int, Positive},
    text::quoted,
};

const RATIO_LABELS: [&str; 2] =
    ["node.koordinator.sh/cpu-reclaim-ratio", "node.koordinator.sh/memory-reclaim-ratio"];
/// A ratio above 10 is a percentage by mistake.
const MAX_RATIO_PERCENT: f64 = 1_000.0;

/// What pods above batch priority are taken to need.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CapacityPolicy {
    /// What they use.
    #[default]
    #[serde(alias = "")]
    Usage,
    /// What they request.
    Request,
    /// Pod by pod, the larger of the two.
    MaxUsageRequest,
}

/// How one resource is reclaimed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reclaim {
    /// The share of capacity up to which the node may be filled.
    pub percent: u32,
    /// What other pods are taken to need.
    pub policy: CapacityPolicy,
    /// The largest share of capacity that is offered.
    pub cap_percent: Option<u32>,
}

/// One node's settings.
#[derive(Debug, Clone, PartialEq)]
pub struct Strategy {
    /// Whether it offers batch resources.
    pub enable: bool,
    /// For CPU.
    pub cpu: Reclaim,
    /// For memory.
    pub memory: Reclaim,
    /// How old its report may be before the offer is withdrawn.
    pub degrade_after: Duration,
    /// How long a small change of the offer is put off.
    pub update_after: Duration,
    /// The largest relative change of the offer that counts as small.
    pub diff_threshold: f64,
    /// Its NodeMetric's spec.
    pub collect: CollectPolicy,
}

impl Default for Strategy {
    fn default() -> Self {
        let reclaim = |percent| Reclaim { percent, policy: CapacityPolicy::Usage, cap_percent: None };
        Self {
            enable: false,
            cpu: reclaim(60),
            memory: reclaim(65),
            degrade_after: Duration::from_secs(15 * 60),
            update_after: Duration::from_secs(300),
            diff_threshold: 0.1,
            collect: CollectPolicy::default(),
        }
    }
}

impl Strategy {
    /// Lays the node's annotation over the config, and its labels over both. Also describes each label that is invalid.
    pub fn for_node(config: &Layered, node: &ColocationNode) -> (Self, Vec<String>) {
        let mut merged = config.for_node(&node.labels);
        if let Some(own) = &node.strategy {
            merge(&mut merged, own);
        }
        // Each layer was checked by itself, and no rule spans two fields.
        let mut strategy =
            decode::strict(&merged, &FieldPath::default()).map(Wire::with_defaults).unwrap_or_default();
        let mut faults = Vec::new();
        for (key, reclaim) in RATIO_LABELS.into_iter().zip([&mut strategy.cpu, &mut strategy.memory]) {
            let Some(text) = node.labels.get(key) else { continue };
            let percent = text.parse().ok().map(|ratio: f64| (ratio * 100.0).round());
            match percent.filter(|percent| (0.0..=MAX_RATIO_PERCENT).contains(percent)) {
                Some(percent) => reclaim.percent = percent as u32,
                None => {
                    faults.push(format!("label {key} is {}, but must be a ratio such as 0.6", quoted(text)))
                }
            }
        }
        (strategy, faults)
    }
}

/// One layer of settings: the cluster's, an entry of `nodeConfigs`, or a node's annotation.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Wire {
    enable: Option<bool>,
    metric_aggregate_duration_seconds: Option<Positive>,
    metric_report_interval_seconds: Option<Positive>,
    metric_aggregate_policy: Option<AggregatePolicy>,
    metric_memory_collect_policy: Option<MemoryPolicy>,
    cpu_reclaim_threshold_percent: Option<Share>,
    memory_reclaim_threshold_percent: Option<Share>,
    cpu_calculate_policy: Option<CpuPolicy>,
    memory_calculate_policy: Option<CapacityPolicy>,
    #[serde(rename = "batchCPUThresholdPercent")]
    batch_cpu_threshold_percent: Option<Share>,
    batch_memory_threshold_percent: Option<Share>,
    degrade_time_minutes: Option<Positive>,
    update_time_threshold_seconds: Option<Positive>,
    resource_diff_threshold: Option<Fraction>,
}

/// A percentage of a node's capacity. Above 100, the node is overcommitted.
type Share = Int<0, 10_000>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum CpuPolicy {
    #[serde(alias = "")]
    Usage,
    MaxUsageRequest,
}

#[derive(Serialize, Deserialize)]
struct AggregatePolicy {
    durations: Option<Vec<Window>>,
}

#[derive(Serialize)]
struct Window(GoDuration);

impl<'de> Deserialize<'de> for Window {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let duration = GoDuration::deserialize(deserializer)?;
        if duration.0.is_zero() { Err(D::Error::custom("must be more than 0s")) } else { Ok(Self(duration)) }
    }
}

#[derive(Serialize)]
struct Fraction(f64);

impl<'de> Deserialize<'de> for Fraction {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        decode::checked(deserializer, "a number above 0 and at most 1", |value| {
            value.as_f64().filter(|number| *number > 0.0 && *number <= 1.0).map(Self)
        })
    }
}

impl Wire {
    fn with_defaults(self) -> Strategy {
        let Strategy { enable, cpu, memory, degrade_after, update_after, diff_threshold, collect } =
            Strategy::default();
        let time = |count: Option<Positive>, unit_seconds: u64, default| {
            count.map_or(default, |Int(count)| Duration::from_secs(u64::from(count) * unit_seconds))
        };
        let windows = self.metric_aggregate_policy.and_then(|policy| policy.durations);
        Strategy {
            enable: self.enable.unwrap_or(enable),
            cpu: Reclaim {
                percent: self.cpu_reclaim_threshold_percent.map_or(cpu.percent, |share| share.0),
                policy: match self.cpu_calculate_policy {
                    None | Some(CpuPolicy::Usage) => CapacityPolicy::Usage,
                    Some(CpuPolicy::MaxUsageRequest) => CapacityPolicy::MaxUsageRequest,
                },
                cap_percent: self.batch_cpu_threshold_percent.map(|share| share.0),
            },
            memory: Reclaim {
                percent: self.memory_reclaim_threshold_percent.map_or(memory.percent, |share| share.0),
                policy: self.memory_calculate_policy.unwrap_or_default(),
                cap_percent: self.batch_memory_threshold_percent.map(|share| share.0),
            },
            degrade_after: time(self.degrade_time_minutes, 60, degrade_after),
            update_after: time(self.update_time_threshold_seconds, 1, update_after),
            diff_threshold: self.resource_diff_threshold.map_or(diff_threshold, |fraction| fraction.0),
            collect: CollectPolicy {
                report_interval: time(self.metric_report_interval_seconds, 1, collect.report_interval),
                aggregate_duration: time(
                    self.metric_aggregate_duration_seconds,
                    1,
                    collect.aggregate_duration,
                ),
                durations: match windows {
                    Some(windows) => windows.into_iter().map(|Window(GoDuration(length))| length).collect(),
                    None => collect.durations,
                },
                memory: self.metric_memory_collect_policy.unwrap_or_default(),
            },
        }
    }
}
