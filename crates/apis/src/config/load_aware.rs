//! The arguments of Koordinator's `LoadAwareScheduling` plugin.

use std::{collections::BTreeSet, ops::RangeInclusive, time::Duration};

use serde_json::{Value, json};

use super::{ConfigError, field::Field, fit::resource_name};
use crate::{
    colocation::{Aggregation, Percentages, Statistic, Thresholds},
    duration,
    resources::{CPU, MEMORY},
};

/// Each costs every pod's shape and every node a few numbers.
const MAX_RESOURCES: usize = 16;
const ESTIMATOR: &str = "defaultEstimator";

const FIELDS: &[&str] = &[
    "apiVersion",
    "kind",
    "filterExpiredNodeMetrics",
    "nodeMetricExpirationSeconds",
    "enableScheduleWhenNodeMetricsExpired",
    "resourceWeights",
    "dominantResourceWeight",
    "usageThresholds",
    "prodUsageThresholds",
    "prodUsageIncludeSys",
    "scoreAccordingProdUsage",
    "estimator",
    "estimatedScalingFactors",
    "estimatedSecondsAfterPodScheduled",
    "estimatedSecondsAfterInitialized",
    "allowCustomizeEstimation",
    "aggregated",
    "supportedResources",
];

/// How nodes are filtered and ranked by what they report to be in use.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LoadAwareArgs {
    /// Whether the filter takes notice that a report has expired. Otherwise it goes by the old figures.
    pub filter_expired: bool,
    /// Whether it then passes the node, rather than rule it out.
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
    /// The same, after it is initialized.
    pub seconds_after_initialized: u32,
    /// Whether pods may set the last three for themselves.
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

impl LoadAwareArgs {
    pub(super) fn read(args: &Field, warnings: &mut Vec<String>) -> Result<Self, ConfigError> {
        args.expect_fields(FIELDS)?;
        args.get("estimator").choice(&[ESTIMATOR])?;
        let default = Self::default();
        let switch = |name, default| Ok::<_, ConfigError>(args.get(name).boolean()?.unwrap_or(default));
        // Upstream takes a negative time for none.
        let seconds = |name| {
            let seconds = args.get(name).integer(i64::MIN..=i64::from(u32::MAX))?;
            Ok::<_, ConfigError>(seconds.unwrap_or(0).max(0) as u32)
        };

        let mut factors = default.factors;
        factors.0.extend(read_map(&args.get("estimatedScalingFactors"), 1..=100)?.unwrap_or_default().0);
        let dominant_weight = args.get("dominantResourceWeight").integer(0..=100)?.unwrap_or(0);
        let weights = read_map(&args.get("resourceWeights"), 1..=100)?;
        let weights = weights.or((dominant_weight == 0).then_some(default.weights)).unwrap_or_default();
        if let Some(name) = weights.0.keys().find(|name| factors.get(name).is_none()) {
            return Err(args
                .get("estimatedScalingFactors")
                .get(name)
                .expected("a factor, since the resource has a weight"));
        }
        let aggregated = args.get("aggregated");
        let thresholds = Thresholds {
            plain: read_map(&args.get("usageThresholds"), 0..=100)?.or(default.thresholds.plain),
            prod: read_map(&args.get("prodUsageThresholds"), 0..=u32::MAX)?,
            aggregated: read_aggregated_thresholds(&aggregated, warnings)?,
        };

        let supported = args.get("supportedResources").items()?;
        let mut resources = supported.iter().map(resource_name).collect::<Result<BTreeSet<_>, _>>()?;
        let maps = [
            thresholds.plain.as_ref(),
            thresholds.prod.as_ref(),
            thresholds.aggregated.as_ref().map(|own| &own.0),
        ];
        resources.extend(maps.into_iter().flatten().chain([&factors]).flat_map(|map| map.0.keys().cloned()));
        if resources.len() > MAX_RESOURCES {
            return Err(
                args.error(format!("names {} resources, and {MAX_RESOURCES} are allowed", resources.len()))
            );
        }
        let expiration = args.get("nodeMetricExpirationSeconds").integer(1..=u32::MAX)?;
        Ok(Self {
            filter_expired: switch("filterExpiredNodeMetrics", default.filter_expired)?,
            schedule_when_expired: switch("enableScheduleWhenNodeMetricsExpired", false)?,
            expiration: expiration.map_or(default.expiration, |seconds| Duration::from_secs(seconds.into())),
            prod_includes_system: switch("prodUsageIncludeSys", false)?,
            score_by_prod: switch("scoreAccordingProdUsage", false)?,
            score_aggregation: read_aggregation(&aggregated, "score")?,
            seconds_after_scheduled: seconds("estimatedSecondsAfterPodScheduled")?,
            seconds_after_initialized: seconds("estimatedSecondsAfterInitialized")?,
            pods_may_customize: switch("allowCustomizeEstimation", false)?,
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
            "estimator": ESTIMATOR,
            "estimatedScalingFactors": self.factors,
            "estimatedSecondsAfterPodScheduled": self.seconds_after_scheduled,
            "estimatedSecondsAfterInitialized": self.seconds_after_initialized,
            "allowCustomizeEstimation": self.pods_may_customize,
            "aggregated": aggregated,
            "supportedResources": self.resources,
        })
    }
}

/// `None` if it is absent or empty.
fn read_map(map: &Field, range: RangeInclusive<u32>) -> Result<Option<Percentages>, ConfigError> {
    map.expect_object()?;
    let mut read = Percentages::default();
    for name in map.keys() {
        read.0.extend(map.get(name).integer(range.clone())?.map(|percent| (name.to_owned(), percent)));
    }
    Ok(Some(read).filter(|read| !read.0.is_empty()))
}

fn read_aggregated_thresholds(
    aggregated: &Field,
    warnings: &mut Vec<String>,
) -> Result<Option<(Percentages, Aggregation)>, ConfigError> {
    aggregated.expect_fields(&[
        "usageThresholds",
        "usageAggregationType",
        "usageAggregatedDuration",
        "scoreAggregationType",
        "scoreAggregatedDuration",
    ])?;
    let field = aggregated.get("usageThresholds");
    let (thresholds, aggregation) = (read_map(&field, 0..=100)?, read_aggregation(aggregated, "usage")?);
    if thresholds.is_some() && aggregation.is_none() {
        warnings.push(field.no_effect("there is no usageAggregationType"));
    }
    Ok(thresholds.zip(aggregation))
}

fn read_aggregation(aggregated: &Field, purpose: &str) -> Result<Option<Aggregation>, ConfigError> {
    let statistic = aggregated.get(&format!("{purpose}AggregationType"));
    let statistic = statistic.parsed("one of avg, p50, p90, p95, p99", Statistic::from_name)?;
    let duration = aggregated.get(&format!("{purpose}AggregatedDuration")).duration()?;
    Ok(statistic.map(|statistic| Aggregation::new(statistic, duration)))
}
