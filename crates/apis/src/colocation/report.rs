//! A NodeMetric's status: what the node and its pods use.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Aggregation, Load, Tier, Usage};
use crate::{
    classes::Qos,
    duration,
    load::WireResources,
    meta::{Key, null_as_default},
    resources::{CPU, MEMORY},
};

/// The average or a percentile.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Statistic {
    Average,
    P50,
    P90,
    P95,
    P99,
}

impl Statistic {
    /// Every statistic.
    pub const ALL: &[Self] = &[Self::Average, Self::P50, Self::P90, Self::P95, Self::P99];

    /// Which percentile it is, if it is one.
    pub fn percentile(self) -> Option<u8> {
        [None, Some(50), Some(90), Some(95), Some(99)][self as usize]
    }

    pub(crate) fn name(self) -> &'static str {
        ["avg", "p50", "p90", "p95", "p99"][self as usize]
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|statistic| statistic.name() == name)
    }
}

/// One statistic of one window.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Aggregate {
    /// The window.
    pub duration: Duration,
    /// Which statistic.
    pub statistic: Statistic,
    /// Its value.
    pub usage: Usage,
}

/// A pod, or an application on the host, with what it uses.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Consumer {
    /// Its name. An application has no namespace.
    pub key: Key,
    /// Its priority class, if it has one.
    pub tier: Option<Tier>,
    /// Its class.
    pub qos: Qos,
    /// Its average.
    pub usage: Usage,
}

impl Consumer {
    /// A consumer that uses this much CPU and memory.
    pub fn new(key: Key, tier: Option<Tier>, qos: Qos, load: Load) -> Self {
        Self { key, tier, qos, usage: load.into() }
    }
}

/// The figures in a NodeMetric's status.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Report {
    /// The whole node's average.
    pub node: Usage,
    /// The part that neither pods nor host applications account for.
    pub system: Usage,
    /// The whole node's aggregates.
    pub node_aggregates: Vec<Aggregate>,
    /// The aggregates of the system's part.
    pub system_aggregates: Vec<Aggregate>,
    /// The pods, in the order of their keys.
    pub pods: Vec<Consumer>,
    /// The host applications.
    pub applications: Vec<Consumer>,
}

impl Report {
    /// The pod with this namespace and name.
    pub fn pod(&self, namespace: &str, name: &str) -> Option<&Consumer> {
        let order = |pod: &Consumer| (&*pod.key.namespace, &*pod.key.name).cmp(&(namespace, name));
        self.pods.binary_search_by(order).ok().map(|index| &self.pods[index])
    }

    /// One of the whole node's aggregates, if it is reported.
    pub fn aggregate(&self, wanted: Aggregation) -> Option<&Usage> {
        let matching = self.node_aggregates.iter().filter(|own| {
            own.statistic == wanted.statistic
                && wanted.duration.is_none_or(|duration| duration == own.duration)
        });
        matching.max_by_key(|own| own.duration).map(|own| &own.usage)
    }

    /// The report as a NodeMetric's status.
    pub fn to_status(&self, now: Timestamp) -> Value {
        let usage = |usage: &Usage| json!({"resources": {CPU: format!("{}m", usage.load.cpu), MEMORY: usage.load.memory.to_string()}});
        let aggregates = |all: &[Aggregate]| -> Value {
            let window = |same: &[Aggregate]| {
                let usages: Value =
                    same.iter().map(|own| (own.statistic.name(), usage(&own.usage))).collect();
                json!({"duration": duration::format(same[0].duration), "usage": usages})
            };
            all.chunk_by(|a, b| a.duration == b.duration).map(window).collect()
        };
        let consumers = |all: &[Consumer], field: &str| -> Value {
            let entry = |own: &Consumer| {
                let texts = [
                    ("namespace", &*own.key.namespace),
                    ("name", &own.key.name),
                    ("priority", own.tier.map_or("", Tier::name)),
                    ("qos", own.qos.name()),
                ];
                let texts = texts.into_iter().filter(|(_, text)| !text.is_empty());
                texts
                    .map(|(key, text)| (key, text.into()))
                    .chain([(field, usage(&own.usage))])
                    .collect::<Value>()
            };
            all.iter().map(entry).collect()
        };
        json!({
            "updateTime": Time(now),
            "nodeMetric": {
                "nodeUsage": usage(&self.node),
                "systemUsage": usage(&self.system),
                "aggregatedNodeUsages": aggregates(&self.node_aggregates),
                "aggregatedSystemUsages": aggregates(&self.system_aggregates),
            },
            "podsMetric": consumers(&self.pods, "podUsage"),
            "hostApplicationMetric": consumers(&self.applications, "usage"),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    update_time: Option<String>,
    #[serde(deserialize_with = "null_as_default")]
    node_metric: WireNode,
    #[serde(deserialize_with = "null_as_default")]
    pods_metric: Vec<WireConsumer>,
    #[serde(deserialize_with = "null_as_default")]
    host_application_metric: Vec<WireConsumer>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireNode {
    node_usage: WireUsage,
    system_usage: WireUsage,
    aggregated_node_usages: Vec<WireAggregates>,
    aggregated_system_usages: Vec<WireAggregates>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireUsage {
    resources: WireResources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireAggregates {
    duration: String,
    usage: BTreeMap<String, WireUsage>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireConsumer {
    namespace: Arc<str>,
    name: Arc<str>,
    priority: String,
    qos: String,
    #[serde(alias = "podUsage")]
    usage: WireUsage,
}

impl WireUsage {
    fn check(&self, field: std::fmt::Arguments) -> Result<Usage, String> {
        Usage::read(&self.resources).map_err(|fault| format!("{field}.resources.{fault}"))
    }
}

impl Status {
    pub(super) fn check(self) -> Result<(Option<Timestamp>, Option<Report>), String> {
        let updated = self.update_time.as_deref().map(str::parse).transpose();
        let updated = updated.map_err(|_| "updateTime is not a time")?;
        let wire = &self.node_metric;
        let node = wire.node_usage.check(format_args!("nodeMetric.nodeUsage"))?;
        if ![CPU, MEMORY].iter().all(|name| wire.node_usage.resources.contains_key(*name)) {
            return Ok((updated, None));
        }
        let mut pods = consumers(&self.pods_metric, "podsMetric", "podUsage")?;
        pods.sort_by(|a, b| a.key.cmp(&b.key));
        let applications = consumers(&self.host_application_metric, "hostApplicationMetric", "usage")?;
        // An absent `systemUsage` is not zero: it is what pods and applications leave unexplained.
        let system = if wire.system_usage.resources.is_empty() {
            (node.load - pods.iter().chain(&applications).map(|own| own.usage.load).sum()).into()
        } else {
            wire.system_usage.check(format_args!("nodeMetric.systemUsage"))?
        };
        let node_aggregates = aggregates(&wire.aggregated_node_usages, "aggregatedNodeUsages")?;
        let system_aggregates = aggregates(&wire.aggregated_system_usages, "aggregatedSystemUsages")?;
        Ok((updated, Some(Report { node, system, node_aggregates, system_aggregates, pods, applications })))
    }
}

/// Skips the entries that have no figures.
fn consumers(wire: &[WireConsumer], list: &str, field: &str) -> Result<Vec<Consumer>, String> {
    let measured = wire.iter().enumerate().filter(|(_, own)| !own.usage.resources.is_empty());
    let check = |(index, own): (usize, &WireConsumer)| {
        Ok(Consumer {
            key: Key { namespace: own.namespace.clone(), name: own.name.clone() },
            tier: Tier::from_name(&own.priority),
            qos: Qos::from_name(&own.qos),
            usage: own.usage.check(format_args!("{list}[{index}].{field}"))?,
        })
    };
    measured.map(check).collect()
}

fn aggregates(wire: &[WireAggregates], list: &str) -> Result<Vec<Aggregate>, String> {
    let mut all = Vec::new();
    for (index, window) in wire.iter().enumerate() {
        let duration = duration::parse(&window.duration)
            .map_err(|error| format!("nodeMetric.{list}[{index}].duration {error}"))?;
        for &statistic in Statistic::ALL {
            let name = statistic.name();
            if let Some(usage) = window.usage.get(name).filter(|usage| !usage.resources.is_empty()) {
                let usage = usage.check(format_args!("nodeMetric.{list}[{index}].usage.{name}"))?;
                all.push(Aggregate { duration, statistic, usage });
            }
        }
    }
    Ok(all)
}
