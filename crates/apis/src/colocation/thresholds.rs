//! How much of a node may be in use for it to take another pod.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Statistic, Usage};
use crate::{duration, load::WireResources, meta::Metadata};

const USAGE_THRESHOLDS: &str = "scheduling.koordinator.sh/usage-thresholds";
const RAW_ALLOCATABLE: &str = "node.koordinator.sh/raw-allocatable";

/// A percentage for each of some resources.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Percentages(pub(crate) BTreeMap<String, u32>);

impl Percentages {
    /// One resource's percentage, if it is above 0.
    pub fn get(&self, resource: &str) -> Option<u32> {
        self.0.get(resource).copied().filter(|percent| *percent > 0)
    }

    /// Whether any is above 0.
    pub fn has_any(&self) -> bool {
        self.0.values().any(|percent| *percent > 0)
    }
}

/// Which of a node's reported aggregates to use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Aggregation {
    /// The average or a percentile.
    pub statistic: Statistic,
    /// The window. `None` is the longest that is reported.
    pub duration: Option<Duration>,
}

impl Aggregation {
    pub(crate) fn new(statistic: Statistic, duration: Option<Duration>) -> Self {
        Self { statistic, duration: duration.filter(|duration| !duration.is_zero()) }
    }
}

/// The three sets of thresholds. A node's own replaces a profile's, set by set.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Thresholds {
    /// On the node's average use.
    pub plain: Option<Percentages>,
    /// On the use of prod pods, for a prod pod.
    pub prod: Option<Percentages>,
    /// On one of the node's aggregates.
    pub aggregated: Option<(Percentages, Aggregation)>,
}

/// What a Node's annotations tell load-aware scheduling.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeLoadSettings {
    /// Its own thresholds.
    pub thresholds: Thresholds,
    /// Its allocatable resources before Koordinator amplified them.
    pub raw_allocatable: Usage,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Wire {
    usage_thresholds: Option<Percentages>,
    prod_usage_thresholds: Option<Percentages>,
    aggregated_usage: Option<WireAggregated>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireAggregated {
    usage_thresholds: Option<Percentages>,
    usage_aggregation_type: String,
    usage_aggregated_duration: Option<String>,
}

impl NodeLoadSettings {
    /// A malformed annotation counts as absent, as it does upstream.
    pub(crate) fn read(metadata: &Metadata) -> Option<Box<Self>> {
        let thresholds = metadata.annotation(USAGE_THRESHOLDS).and_then(read_thresholds);
        let raw = metadata
            .annotation(RAW_ALLOCATABLE)
            .and_then(|text| Usage::read(&serde_json::from_str::<WireResources>(text).ok()?).ok());
        (thresholds.is_some() || raw.is_some()).then(|| {
            Box::new(Self {
                thresholds: thresholds.unwrap_or_default(),
                raw_allocatable: raw.unwrap_or_default(),
            })
        })
    }
}

fn read_thresholds(text: &str) -> Option<Thresholds> {
    let wire: Wire = serde_json::from_str(text).ok()?;
    let given = |set: Option<Percentages>| set.filter(|set| !set.0.is_empty());
    let aggregated = wire.aggregated_usage.unwrap_or_default();
    let window = aggregated.usage_aggregated_duration.as_deref().map(duration::parse).transpose().ok()?;
    let aggregation = Statistic::from_name(&aggregated.usage_aggregation_type)
        .map(|statistic| Aggregation::new(statistic, window));
    Some(Thresholds {
        plain: given(wire.usage_thresholds),
        prod: given(wire.prod_usage_thresholds),
        aggregated: given(aggregated.usage_thresholds).zip(aggregation),
    })
}
