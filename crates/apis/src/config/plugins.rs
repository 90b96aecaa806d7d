//! A profile's `plugins` section: which plugins filter, and which score at what weight.
//!
//! The rules are those of kube-scheduler 1.34, whichever version the file has. Its defaults all sit in
//! `multiPoint`. What a single point enables wins; what it disables only masks `multiPoint` there.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::ConfigError;
use super::field::Field;

const MULTI_POINT: &str = "multiPoint";
const FILTER: &str = "filter";
const SCORE: &str = "score";

const POINTS: &[&str] = &[
    MULTI_POINT,
    "preEnqueue",
    "queueSort",
    "preFilter",
    FILTER,
    "postFilter",
    "preScore",
    SCORE,
    "reserve",
    "permit",
    "preBind",
    "bind",
    "postBind",
];

/// kube-scheduler's default plugins: the name, whether it filters, and its weight if it scores.
const DEFAULTS: &[(&str, bool, Option<u32>)] = &[
    ("SchedulingGates", false, None),
    ("PrioritySort", false, None),
    ("NodeUnschedulable", true, None),
    ("NodeName", true, None),
    ("TaintToleration", true, Some(3)),
    ("NodeAffinity", true, Some(2)),
    ("NodePorts", true, None),
    ("NodeResourcesFit", true, Some(1)),
    ("VolumeRestrictions", true, None),
    ("NodeVolumeLimits", true, None),
    ("VolumeBinding", true, None),
    ("VolumeZone", true, None),
    ("PodTopologySpread", true, Some(2)),
    ("InterPodAffinity", true, Some(2)),
    ("DynamicResources", true, None),
    ("NodeDeclaredFeatures", true, None),
    ("DefaultPreemption", false, None),
    ("NodeResourcesBalancedAllocation", false, Some(1)),
    ("ImageLocality", false, Some(1)),
    ("DefaultBinder", false, None),
];

/// These are the scheduler's own structure here, not parts that can be taken out.
const ALWAYS_ON: &[&str] = &["SchedulingGates", "PrioritySort", "DefaultBinder", "Coscheduling"];

/// The field is an int32 in Kubernetes.
const MAX_WEIGHT: u32 = i32::MAX as u32;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Plugins {
    points: BTreeMap<&'static str, PluginSet>,
}

/// What the file says about one extension point.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct PluginSet {
    /// Names and weights, in the file's order.
    enabled: Vec<(String, u32)>,
    disabled: BTreeSet<String>,
}

impl Plugins {
    pub(super) const fn new() -> Self {
        Self { points: BTreeMap::new() }
    }

    pub(super) fn read(section: &Field, warnings: &mut Vec<String>) -> Result<Self, ConfigError> {
        section.expect_fields(POINTS)?;
        let mut plugins = Self::new();
        for point in POINTS {
            let set = PluginSet::read(&section.get(point))?;
            if set != PluginSet::default() {
                plugins.points.insert(point, set);
            }
        }
        for (point, set) in &plugins.points {
            for name in ALWAYS_ON {
                if set.disabled.contains(*name) && set.weight(name).is_none() {
                    let list = section.get(point).get("disabled");
                    warnings.push(list.no_effect(&format!("{name} is always on")));
                }
            }
        }
        Ok(plugins)
    }

    pub(super) fn filters(&self, plugin: &str) -> bool {
        default(plugin).is_none_or(|(filters, _)| filters) && self.weight_at(FILTER, plugin).is_some()
    }

    pub(super) fn score_weight(&self, plugin: &str) -> Option<u32> {
        self.weight_at(SCORE, plugin).filter(|_| default(plugin).is_none_or(|(_, weight)| weight.is_some()))
    }

    pub(super) fn has_default_preemption(&self) -> bool {
        self.weight_at("postFilter", "DefaultPreemption").is_some()
    }

    /// Every name under `enabled`, with repeats.
    pub(super) fn enabled(&self) -> impl Iterator<Item = &str> {
        self.points.values().flat_map(|set| &set.enabled).map(|(name, _)| name.as_str())
    }

    fn weight_at(&self, point: &str, plugin: &str) -> Option<u32> {
        for set in [point, MULTI_POINT].into_iter().filter_map(|point| self.points.get(point)) {
            if let Some(weight) = set.weight(plugin) {
                return Some(weight);
            }
            if set.disables(plugin) {
                return None;
            }
        }
        default(plugin).map(|(_, weight)| weight.unwrap_or(1))
    }

    /// The section with the defaults written out under `multiPoint`, as kube-scheduler shows it.
    pub(super) fn to_json(&self) -> Value {
        let mut points = self.points.clone();
        let multi = points.entry(MULTI_POINT).or_default();
        let inherited: Vec<_> = DEFAULTS
            .iter()
            .filter(|(name, ..)| !multi.disables(name) && multi.weight(name).is_none())
            .map(|(name, _, weight)| ((*name).to_owned(), weight.unwrap_or(1)))
            .collect();
        multi.enabled.splice(..0, inherited);
        points.iter().map(|(point, set)| (*point, set.to_json())).collect()
    }
}

fn default(plugin: &str) -> Option<(bool, Option<u32>)> {
    DEFAULTS.iter().find(|(name, ..)| *name == plugin).map(|(_, filters, weight)| (*filters, *weight))
}

impl PluginSet {
    fn read(set: &Field) -> Result<Self, ConfigError> {
        set.expect_fields(&["enabled", "disabled"])?;
        let mut read = Self::default();
        let mut seen = BTreeSet::new();
        for entry in set.get("enabled").items()? {
            let (name, weight) = read_plugin(&entry)?;
            let field = entry.get("name");
            if name == "*" {
                return Err(field.error("\"*\" is allowed only under disabled; name each plugin to enable"));
            }
            if !seen.insert(name) {
                return Err(field.error(format!("{} is already in this list", field.found())));
            }
            read.enabled.push((name.to_owned(), weight));
        }
        for entry in set.get("disabled").items()? {
            read.disabled.insert(read_plugin(&entry)?.0.to_owned());
        }
        Ok(read)
    }

    fn weight(&self, plugin: &str) -> Option<u32> {
        self.enabled.iter().find(|(name, _)| name == plugin).map(|(_, weight)| *weight)
    }

    fn disables(&self, plugin: &str) -> bool {
        self.disabled.contains(plugin) || self.disabled.contains("*")
    }

    fn to_json(&self) -> Value {
        let enabled = self.enabled.iter().map(|(name, weight)| json!({"name": name, "weight": weight}));
        let disabled = self.disabled.iter().map(|name| json!({"name": name}));
        json!({"enabled": enabled.collect::<Value>(), "disabled": disabled.collect::<Value>()})
    }
}

/// A weight that is absent or zero is 1, even for a plugin whose default is higher.
fn read_plugin<'a>(entry: &Field<'a>) -> Result<(&'a str, u32), ConfigError> {
    entry.expect_fields(&["name", "weight"])?;
    Ok((entry.get("name").required_text()?, entry.get("weight").integer(0..=MAX_WEIGHT)?.unwrap_or(1).max(1)))
}
