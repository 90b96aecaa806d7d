//! How a node's idle resources become batch capacity: the key `colocation-config`, as it applies to one node.

use std::time::Duration;

use serde_json::Value;

use super::{
    CollectPolicy, ColocationNode, Layered, MemoryPolicy,
    sections::{merge, spell_as},
};
use crate::{
    config::{ConfigError, field::Field},
    text::quoted,
};

const RATIO_LABELS: [&str; 2] =
    ["node.koordinator.sh/cpu-reclaim-ratio", "node.koordinator.sh/memory-reclaim-ratio"];
const MAX_PERCENT: u32 = 10_000;
/// A ratio above 10 is a percentage by mistake.
const MAX_RATIO_PERCENT: f64 = 1_000.0;

pub(super) const FIELDS: &[&str] = &[
    "enable",
    "metricAggregateDurationSeconds",
    "metricReportIntervalSeconds",
    "metricAggregatePolicy",
    "metricMemoryCollectPolicy",
    "cpuReclaimThresholdPercent",
    "memoryReclaimThresholdPercent",
    "cpuCalculatePolicy",
    "memoryCalculatePolicy",
    "batchCPUThresholdPercent",
    "batchMemoryThresholdPercent",
    "degradeTimeMinutes",
    "updateTimeThresholdSeconds",
    "resourceDiffThreshold",
];

/// What pods above batch priority are taken to need.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CapacityPolicy {
    /// What they use.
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
    /// The relative change up to which one is small.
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
        node.strategy.iter().for_each(|own| merge(&mut merged, own));
        // Each layer was checked by itself, and no rule spans two fields.
        let mut strategy = Self::read(&Field::root(&merged)).unwrap_or_default();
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

    pub(super) fn read(field: &Field) -> Result<Self, ConfigError> {
        field.expect_object()?;
        let default = Self::default();
        let time = |name, unit: u64| {
            Ok::<_, ConfigError>(
                field.get(name).integer(1..=u32::MAX)?.map(|n| Duration::from_secs(u64::from(n) * unit)),
            )
        };
        let reclaim = |[percent, policy, cap]: [&str; 3], policies: &[&str], default: Reclaim| {
            Ok::<_, ConfigError>(Reclaim {
                percent: field.get(percent).integer(0..=MAX_PERCENT)?.unwrap_or(default.percent),
                policy: match field.get(policy).choice(policies)? {
                    Some("request") => CapacityPolicy::Request,
                    Some("maxUsageRequest") => CapacityPolicy::MaxUsageRequest,
                    _ => CapacityPolicy::Usage,
                },
                cap_percent: field.get(cap).integer(0..=MAX_PERCENT)?,
            })
        };
        let diff = field.get("resourceDiffThreshold");
        let diff_threshold = diff.number()?.unwrap_or(default.diff_threshold);
        if diff_threshold <= 0.0 || diff_threshold > 1.0 {
            return Err(diff.expected("a number above 0 and at most 1"));
        }
        let memory =
            field.get("metricMemoryCollectPolicy").choice(&MemoryPolicy::ALL.map(MemoryPolicy::name))?;
        Ok(Self {
            enable: field.get("enable").boolean()?.unwrap_or(default.enable),
            cpu: reclaim(
                ["cpuReclaimThresholdPercent", "cpuCalculatePolicy", "batchCPUThresholdPercent"],
                &["usage", "maxUsageRequest"],
                default.cpu,
            )?,
            memory: reclaim(
                ["memoryReclaimThresholdPercent", "memoryCalculatePolicy", "batchMemoryThresholdPercent"],
                &["usage", "request", "maxUsageRequest"],
                default.memory,
            )?,
            degrade_after: time("degradeTimeMinutes", 60)?.unwrap_or(default.degrade_after),
            update_after: time("updateTimeThresholdSeconds", 1)?.unwrap_or(default.update_after),
            diff_threshold,
            collect: CollectPolicy {
                report_interval: time("metricReportIntervalSeconds", 1)?
                    .unwrap_or(default.collect.report_interval),
                aggregate_duration: time("metricAggregateDurationSeconds", 1)?
                    .unwrap_or(default.collect.aggregate_duration),
                durations: durations(&field.get("metricAggregatePolicy"))?
                    .unwrap_or(default.collect.durations),
                memory: memory.and_then(MemoryPolicy::from_name).unwrap_or_default(),
            },
        })
    }
}

/// Checks a node's own strategy.
pub(super) fn check(strategy: &mut Value) -> Result<(), ConfigError> {
    spell_as(FIELDS, strategy);
    Strategy::read(&Field::root(strategy)).map(drop)
}

fn durations(policy: &Field) -> Result<Option<Vec<Duration>>, ConfigError> {
    policy.expect_object()?;
    let list = policy.get("durations");
    let read = |item: &Field| {
        item.duration()?.filter(|own| !own.is_zero()).ok_or_else(|| item.expected("more than 0s"))
    };
    list.is_set().then(|| list.items()?.iter().map(read).collect()).transpose()
}
