//! The keys of the ConfigMap `slo-controller-config`. Each is JSON: settings for the cluster, and others for some nodes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Strategy, pass_through, strategy};
use crate::{
    config::{ConfigError, field::Field},
    koordlet::NodeSlo,
    labels::LabelSelector,
};

const PROFILE_FIELDS: [&str; 2] = ["name", "nodeSelector"];
/// Upstream's, for its mid resources and for plugins.
const UNUSED_FIELDS: &[&str] = &[
    "midReclaimMode",
    "midCPUThresholdPercent",
    "midMemoryThresholdPercent",
    "midUnallocatedPercent",
    "midStaticCPUReservedPercent",
    "midStaticMemoryReservedPercent",
    "extensions",
];
const THRESHOLD_PERCENTAGES: &[&str] = &[
    "cpuSuppressThresholdPercent",
    "cpuSuppressMinPercent",
    "memoryEvictThresholdPercent",
    "memoryEvictLowerPercent",
    "cpuEvictThresholdPercent",
    "cpuEvictLowerPercent",
];
const THRESHOLD_NUMBERS: &[&str] = &[
    "cpuEvictBESatisfactionLowerPercent",
    "cpuEvictBESatisfactionUpperPercent",
    "cpuEvictBEUsageThresholdPercent",
    "cpuEvictTimeWindowSeconds",
    "cpuAllocatableEvictThresholdPercent",
    "cpuAllocatableEvictLowerPercent",
    "memoryAllocatableEvictThresholdPercent",
    "memoryAllocatableEvictLowerPercent",
    "allocatableEvictPriorityThreshold",
    "evictEnabledPriorityThreshold",
];

/// A key of the ConfigMap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    /// Batch capacity, and what nodes collect.
    Colocation,
    /// Suppression and eviction.
    Threshold,
    /// Each class's quality of service.
    Qos,
    /// CPU bursts.
    CpuBurst,
    /// Kernel settings.
    System,
    /// Processes outside Kubernetes.
    HostApplications,
}

/// One key's settings, checked.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Layered {
    cluster: Value,
    nodes: Vec<(LabelSelector, Value)>,
}

impl Layered {
    /// The cluster's settings, under those of the first entry that selects a node with these labels.
    pub fn for_node(&self, labels: &BTreeMap<String, String>) -> Value {
        let mut merged = self.cluster.clone();
        let own = self
            .nodes
            .iter()
            .find(|(selector, _)| selector.matches(|key| labels.get(key).map(String::as_str)));
        own.inspect(|(_, own)| merge(&mut merged, own));
        merged
    }
}

impl Section {
    /// Every one.
    pub const ALL: &[Self] =
        &[Self::Colocation, Self::Threshold, Self::Qos, Self::CpuBurst, Self::System, Self::HostApplications];

    /// Its key.
    pub fn key(self) -> &'static str {
        match self {
            Self::Colocation => "colocation-config",
            Self::Threshold => "resource-threshold-config",
            Self::Qos => "resource-qos-config",
            Self::CpuBurst => "cpu-burst-config",
            Self::System => "system-config",
            Self::HostApplications => "host-application-config",
        }
    }

    /// The field of a NodeSLO's spec that it becomes, if any.
    pub fn slo_field(self) -> Option<&'static str> {
        match self {
            Self::Colocation => None,
            Self::Threshold => Some("resourceUsedThresholdWithBE"),
            Self::Qos => Some("resourceQOSStrategy"),
            Self::CpuBurst => Some("cpuBurstStrategy"),
            Self::System => Some("systemStrategy"),
            Self::HostApplications => Some("hostApplications"),
        }
    }

    /// Reads the key's text, which is empty if the key is absent. Also returns a warning for each field without effect.
    pub fn parse(self, text: &str) -> Result<(Layered, Vec<String>), ConfigError> {
        let text = text.trim_start_matches('\u{feff}').trim_end();
        let mut document: Value = serde_json::from_str(if text.is_empty() { "{}" } else { text })
            .map_err(|error| Field::root(&Value::Null).error(format!("invalid JSON: {error}")))?;
        let (inner, list) = match self {
            Self::Colocation | Self::HostApplications => (None, "nodeConfigs"),
            _ => (Some("clusterStrategy"), "nodeStrategies"),
        };
        self.respell(&mut document, inner, list);

        let (root, mut warnings) = (Field::root(&document), Vec::new());
        root.expect_object()?;
        let mut layered = Layered { cluster: self.defaults(), nodes: Vec::new() };
        let cluster = match inner {
            Some(inner) => {
                warnings.extend(root.unknown_fields(&[inner, list]));
                self.read(&root.get(inner), &[], &mut warnings)?
            }
            None => self.read(&root, &[list], &mut warnings)?,
        };
        merge(&mut layered.cluster, &cluster);
        for entry in root.get(list).items()? {
            let own = self.read(&entry, &PROFILE_FIELDS, &mut warnings)?;
            let selector = entry.get("nodeSelector");
            if selector.is_set() {
                layered.nodes.push((LabelSelector::read(&selector)?, own));
            } else {
                warnings.push(entry.no_effect("without a nodeSelector, it selects no node"));
            }
        }
        Ok((layered, warnings))
    }

    /// The fields of one strategy, if all are known. The others' go into the NodeSLO as they are.
    fn fields(self) -> Option<Vec<&'static str>> {
        match self {
            Self::Colocation => Some(strategy::FIELDS.to_vec()),
            Self::Threshold => Some(
                [
                    &["enable", "cpuSuppressPolicy", "cpuEvictPolicy"],
                    THRESHOLD_PERCENTAGES,
                    THRESHOLD_NUMBERS,
                ]
                .concat(),
            ),
            Self::HostApplications => Some(vec!["applications"]),
            _ => None,
        }
    }

    fn defaults(self) -> Value {
        match self {
            Self::Threshold => json!({
                "enable": false,
                "cpuSuppressPolicy": "cpuset",
                "cpuSuppressThresholdPercent": 65,
                "memoryEvictThresholdPercent": 70,
            }),
            _ => Value::Null,
        }
    }

    fn respell(self, document: &mut Value, inner: Option<&str>, list: &str) {
        let fields = [self.fields().unwrap_or_default(), PROFILE_FIELDS.into()].concat();
        spell_as(&[&fields[..], &[list], inner.as_slice()].concat(), document);
        inner.and_then(|inner| document.get_mut(inner)).into_iter().for_each(|own| spell_as(&fields, own));
        let entries = document.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        entries.for_each(|entry| spell_as(&fields, entry));
    }

    /// Checks one strategy, and returns it without the fields that are `beside` it or unknown.
    fn read(
        self,
        strategy: &Field,
        beside: &[&str],
        warnings: &mut Vec<String>,
    ) -> Result<Value, ConfigError> {
        strategy.expect_object()?;
        let (mut own, fields) = (strategy.value().clone(), self.fields());
        if let Some(object) = own.as_object_mut() {
            let is_known = |key: &str| fields.as_ref().is_none_or(|fields| fields.contains(&key));
            object.retain(|key, _| !beside.contains(&key.as_str()) && is_known(key));
        }
        let unused = if self == Self::Colocation { UNUSED_FIELDS } else { &[] };
        warnings.extend(
            fields.iter().flat_map(|fields| strategy.unknown_fields(&[fields, beside, unused].concat())),
        );
        let given = unused.iter().map(|name| strategy.get(name)).filter(Field::is_set);
        warnings.extend(given.map(|field| field.no_effect("only batch resources are offered")));
        match self {
            Self::Colocation => _ = Strategy::read(strategy)?,
            Self::Threshold => check_threshold(strategy)?,
            Self::Qos => pass_through::QOS.check(strategy, beside, warnings)?,
            Self::HostApplications => {
                let applications = strategy.get("applications");
                applications.items()?.iter().try_for_each(check_application)?;
                own = applications.value().clone();
            }
            Self::CpuBurst => pass_through::CPU_BURST.check(strategy, beside, warnings)?,
            Self::System => pass_through::SYSTEM.check(strategy, beside, warnings)?,
        }
        Ok(own)
    }
}

fn check_threshold(strategy: &Field) -> Result<(), ConfigError> {
    strategy.get("enable").boolean()?;
    strategy.get("cpuSuppressPolicy").choice(&["cpuset", "cfsQuota"])?;
    strategy.get("cpuEvictPolicy").string()?;
    THRESHOLD_PERCENTAGES.iter().try_for_each(|name| strategy.get(name).integer(0..=100).map(drop))?;
    THRESHOLD_NUMBERS.iter().try_for_each(|name| strategy.get(name).integer(i32::MIN..=i32::MAX).map(drop))
}

fn check_application(application: &Field) -> Result<(), ConfigError> {
    application.expect_object()?;
    application.get("name").required_text()?;
    let slo = NodeSlo::from_json(&json!({"spec": {"hostApplications": [application.value()]}}).to_string());
    let fault = slo.map_or_else(|error| Some(error.to_string()), |slo| slo.faults.into_iter().next());
    fault.map_or(Ok(()), |fault| Err(application.error(fault)))
}

/// Go matches a key to a field whatever its case.
pub(super) fn spell_as(fields: &[&str], object: &mut Value) {
    let Some(object) = object.as_object_mut() else { return };
    let respelt = std::mem::take(object).into_iter().map(|(key, value)| {
        let field = fields.iter().find(|field| field.eq_ignore_ascii_case(&key));
        (field.map_or(key, |field| (*field).to_owned()), value)
    });
    *object = respelt.collect();
}

/// Lays `over` on `base`, object by object. A `null` changes nothing.
pub(super) fn merge(base: &mut Value, over: &Value) {
    match over {
        Value::Null => {}
        Value::Object(over) => {
            if !base.is_object() {
                *base = json!({});
            }
            over.iter()
                .filter(|(_, value)| !value.is_null())
                .for_each(|(key, value)| merge(&mut base[key], value));
        }
        _ => *base = over.clone(),
    }
}
