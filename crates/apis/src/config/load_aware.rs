//! The arguments of Koordinator's `LoadAwareScheduling` plugin.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::fit::ResourceName;
use crate::{
    colocation::{Aggregation, Percentages, Statistic, Thresholds},
    decode::{self, FieldError, FieldPath, GoDuration, Int, Natural, Percent, Positive},
    duration,
    resources::{CPU, MEMORY},
};

/// Each resource adds a few numbers to every node and to every shape of pod.
const MAX_RESOURCES: usize = 16;

/// How nodes are filtered and ranked by what they report to be in use.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LoadAwareArgs {
    /// Whether the filter checks if a report has expired. Otherwise it uses the old figures.
    pub filter_expired: bool,
    /// Whether the filter passes a node whose report has expired.
    pub schedule_when_expired: bool,
    /// The age at which a report expires.
    pub expiration: Duration,
    /// The filter's thresholds.
    pub thresholds: Thresholds,
    /// Whether the system's use counts with that of prod pods.
    pub prod_includes_system: bool,
    /// Each resource's weight in the score.
    pub weights: Percentages,
    /// The weight of the resource that is most in use.
    pub dominant_weight: u32,
    /// Whether a prod pod's score goes by the use of prod pods.
    pub score_by_prod: bool,
    /// The aggregate that the score goes by, if not the plain average.
    pub score_aggregation: Option<Aggregation>,
    /// The share of its request or limit that a pod is expected to use.
    pub factors: Percentages,
    /// For how many seconds after a pod is bound that estimate stands.
    pub seconds_after_scheduled: u32,
    /// For how many seconds after a pod is initialized that estimate stands.
    pub seconds_after_initialized: u32,
    /// Whether pods may set their own factors and seconds.
    pub pods_may_customize: bool,
    /// Every resource that any of these names.
    pub resources: BTreeSet<String>,
}

fn percentages(cpu: u32, memory: u32) -> Percentages {
    Percentages([(CPU.to_owned(), cpu), (MEMORY.to_owned(), memory)].into())
}

impl Default for LoadAwareArgs {
    fn default() -> Self {
        Self {
            filter_expired: true,
            schedule_when_expired: false,
            expiration: Duration::from_secs(180),
            thresholds: Thresholds { plain: Some(percentages(65, 95)), prod: None, aggregated: None },
            prod_includes_system: false,
            weights: percentages(1, 1),
            dominant_weight: 0,
            score_by_prod: false,
            score_aggregation: None,
            factors: percentages(85, 70),
            seconds_after_scheduled: 0,
            seconds_after_initialized: 0,
            pods_may_customize: false,
            resources: [CPU, MEMORY].map(str::to_owned).into(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Wire {
    filter_expired_node_metrics: Option<bool>,
    node_metric_expiration_seconds: Option<Positive>,
    enable_schedule_when_node_metrics_expired: bool,
    resource_weights: BTreeMap<String, Int<1, 100>>,
    dominant_resource_weight: Percent,
    usage_thresholds: BTreeMap<String, Percent>,
    prod_usage_thresholds: BTreeMap<String, Natural>,
    prod_usage_include_sys: bool,
    score_according_prod_usage: bool,
    _estimator: Option<Estimator>,
    estimated_scaling_factors: BTreeMap<String, Int<1, 100>>,
    estimated_seconds_after_pod_scheduled: Seconds,
    estimated_seconds_after_initialized: Seconds,
    allow_customize_estimation: bool,
    aggregated: WireAggregated,
    supported_resources: Vec<ResourceName>,
}

/// Upstream takes a negative time for none.
type Seconds = Int<{ i64::MIN }, { u32::MAX as i64 }, i64>;

#[derive(Deserialize)]
enum Estimator {
    #[serde(rename = "defaultEstimator", alias = "")]
    Default,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireAggregated {
    usage_thresholds: BTreeMap<String, Percent>,
    #[serde(deserialize_with = "statistic")]
    usage_aggregation_type: Option<Statistic>,
    usage_aggregated_duration: GoDuration,
    #[serde(deserialize_with = "statistic")]
    score_aggregation_type: Option<Statistic>,
    score_aggregated_duration: GoDuration,
}

impl LoadAwareArgs {
    pub(super) fn read(
        args: &Value,
        path: &FieldPath,
        warnings: &mut Vec<String>,
    ) -> Result<Self, FieldError> {
        let wire: Wire = decode::strict(args, path)?;
        let default = Self::default();

        let mut factors = default.factors;
        factors.0.extend(non_empty(wire.estimated_scaling_factors).unwrap_or_default().0);
        let dominant_weight = wire.dominant_resource_weight.0;
        let default_weights = if dominant_weight == 0 { default.weights } else { Percentages::default() };
        let weights = non_empty(wire.resource_weights).unwrap_or(default_weights);
        if let Some(name) = weights.0.keys().find(|name| factors.get(name).is_none()) {
            let field = path.child("estimatedScalingFactors").child(name);
            return Err(field.expected("a factor, since the resource has a weight", Value::Null));
        }

        let aggregated = wire.aggregated;
        let aggregation = |statistic: Option<Statistic>, GoDuration(window)| {
            statistic.map(|statistic| Aggregation::new(statistic, Some(window)))
        };
        let filter_aggregation =
            aggregation(aggregated.usage_aggregation_type, aggregated.usage_aggregated_duration);
        if !aggregated.usage_thresholds.is_empty() && filter_aggregation.is_none() {
            let field = path.child("aggregated.usageThresholds");
            warnings.push(field.no_effect("there is no usageAggregationType"));
        }
        let thresholds = Thresholds {
            plain: non_empty(wire.usage_thresholds).or(default.thresholds.plain),
            prod: non_empty(wire.prod_usage_thresholds),
            aggregated: non_empty(aggregated.usage_thresholds).zip(filter_aggregation),
        };

        let mut resources: BTreeSet<_> = wire.supported_resources.into_iter().map(|name| name.0).collect();
        let of_aggregate = thresholds.aggregated.iter().map(|(percentages, _)| percentages);
        for named in thresholds.plain.iter().chain(&thresholds.prod).chain(of_aggregate).chain([&factors]) {
            resources.extend(named.0.keys().cloned());
        }
        if resources.len() > MAX_RESOURCES {
            return Err(
                path.error(format!("names {} resources, and {MAX_RESOURCES} are allowed", resources.len()))
            );
        }
        let expiration = wire.node_metric_expiration_seconds;
        Ok(Self {
            filter_expired: wire.filter_expired_node_metrics.unwrap_or(default.filter_expired),
            schedule_when_expired: wire.enable_schedule_when_node_metrics_expired,
            expiration: expiration
                .map_or(default.expiration, |Int(seconds)| Duration::from_secs(seconds.into())),
            prod_includes_system: wire.prod_usage_include_sys,
            score_by_prod: wire.score_according_prod_usage,
            score_aggregation: aggregation(
                aggregated.score_aggregation_type,
                aggregated.score_aggregated_duration,
            ),
            seconds_after_scheduled: wire.estimated_seconds_after_pod_scheduled.0.max(0) as u32,
            seconds_after_initialized: wire.estimated_seconds_after_initialized.0.max(0) as u32,
            pods_may_customize: wire.allow_customize_estimation,
            thresholds,
            weights,
            dominant_weight,
            factors,
            resources,
        })
    }

    pub(super) fn to_json(&self) -> Value {
        let mut aggregated =
            json!({"usageThresholds": self.thresholds.aggregated.as_ref().map(|own| &own.0)});
        let filtering = self.thresholds.aggregated.as_ref().map(|own| own.1);
        for (purpose, aggregation) in [("usage", filtering), ("score", self.score_aggregation)] {
            aggregated[format!("{purpose}AggregationType")] =
                aggregation.map(|own| own.statistic.name()).into();
            aggregated[format!("{purpose}AggregatedDuration")] =
                aggregation.and_then(|own| own.duration).map(duration::format).into();
        }
        json!({
            "filterExpiredNodeMetrics": self.filter_expired,
            "nodeMetricExpirationSeconds": self.expiration.as_secs(),
            "enableScheduleWhenNodeMetricsExpired": self.schedule_when_expired,
            "resourceWeights": self.weights,
            "dominantResourceWeight": self.dominant_weight,
            "usageThresholds": self.thresholds.plain,
            "prodUsageThresholds": self.thresholds.prod,
            "prodUsageIncludeSys": self.prod_includes_system,
            "scoreAccordingProdUsage": self.score_by_prod,
            "estimator": "defaultEstimator",
            "estimatedScalingFactors": self.factors,
            "estimatedSecondsAfterPodScheduled": self.seconds_after_scheduled,
            "estimatedSecondsAfterInitialized": self.seconds_after_initialized,
            "allowCustomizeEstimation": self.pods_may_customize,
            "aggregated": aggregated,
            "supportedResources": self.resources,
        })
    }
}

fn non_empty<const MIN: i64, const MAX: i64>(map: BTreeMap<String, Int<MIN, MAX>>) -> Option<Percentages> {
    if map.is_empty() {
        return None;
    }
    Some(Percentages(map.into_iter().map(|(name, Int(percent))| (name, percent)).collect()))
}

fn statistic<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Statistic>, D::Error> {
    decode::checked(deserializer, "one of avg, p50, p90, p95, p99", |value| {
        if value == "" { Some(None) } else { Statistic::from_name(value.as_str()?).map(Some) }
    })
}
