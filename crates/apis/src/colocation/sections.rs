//! The keys of the ConfigMap `slo-controller-config`. Each is JSON: settings for the cluster, and others for some nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    pass_through::{CpuBurstStrategy, QosStrategy, SystemStrategy, ThresholdStrategy},
    strategy,
};
use crate::{
    decode::{self, FieldError, FieldPath},
    koordlet::NodeSlo,
    labels::LabelSelector,
};

/// The fields of `colocation-config` that configure upstream's mid resources and plugins.
const UNUSED_FIELDS: &[&str] = &[
    "midReclaimMode",
    "midCPUThresholdPercent",
    "midMemoryThresholdPercent",
    "midUnallocatedPercent",
    "midStaticCPUReservedPercent",
    "midStaticMemoryReservedPercent",
    "extensions",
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
    /// The cluster's settings, overridden by the first entry that selects a node with these labels.
    pub fn for_node(&self, labels: &BTreeMap<String, String>) -> Value {
        let mut merged = self.cluster.clone();
        let own = self
            .nodes
            .iter()
            .find(|(selector, _)| selector.matches(|key| labels.get(key).map(String::as_str)));
        if let Some((_, own)) = own {
            merge(&mut merged, own);
        }
        merged
    }
}

impl Section {
    /// Every section.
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
    pub fn parse(self, text: &str) -> Result<(Layered, Vec<String>), FieldError> {
        #[derive(Deserialize)]
        struct NoFields {}

        let (root, mut warnings) = (FieldPath::default(), Vec::new());
        let text = text.trim_start_matches('\u{feff}').trim_end();
        let mut document: Value = serde_json::from_str(if text.is_empty() { "{}" } else { text })
            .map_err(|error| root.error(format!("invalid JSON: {error}")))?;

        // Two sections have the cluster's settings at their top level, and the others under `clusterStrategy`.
        let is_flat = matches!(self, Self::Colocation | Self::HostApplications);
        let list = if is_flat { "nodeConfigs" } else { "nodeStrategies" };
        let entries = take(&mut document, list);
        let cluster = if is_flat {
            self.read(document, &root, &mut warnings)?
        } else {
            let strategy = take(&mut document, "clusterStrategy");
            decode::lenient::<NoFields>(&document, &root, &mut warnings)?;
            self.read(strategy, &root.child("clusterStrategy"), &mut warnings)?
        };
        let mut layered = Layered { cluster: self.defaults(), nodes: Vec::new() };
        merge(&mut layered.cluster, &cluster);

        let entries: Vec<Value> = decode::strict(&entries, &root.child(list))?;
        for (index, mut entry) in entries.into_iter().enumerate() {
            let path = root.child(list).index(index);
            take(&mut entry, "name");
            let selector = take(&mut entry, "nodeSelector");
            let own = self.read(entry, &path, &mut warnings)?;
            if selector.is_null() {
                warnings.push(path.no_effect("without a nodeSelector, it selects no node"));
            } else {
                layered.nodes.push((LabelSelector::read(&selector, &path.child("nodeSelector"))?, own));
            }
        }
        Ok((layered, warnings))
    }

    fn defaults(self) -> Value {
        if self != Self::Threshold {
            return Value::Null;
        }
        json!({
            "enable": false,
            "cpuSuppressPolicy": "cpuset",
            "cpuSuppressThresholdPercent": 65,
            "memoryEvictThresholdPercent": 70,
        })
    }

    /// Checks one strategy, and returns what it contributes to a node's settings.
    fn read(
        self,
        mut strategy: Value,
        path: &FieldPath,
        warnings: &mut Vec<String>,
    ) -> Result<Value, FieldError> {
        match self {
            Self::Colocation => {
                for name in UNUSED_FIELDS {
                    if !take(&mut strategy, name).is_null() {
                        warnings.push(path.child(name).no_effect("only batch resources are offered"));
                    }
                }
                normalize::<strategy::Wire>(&strategy, path, warnings)
            }
            Self::Threshold => normalize::<ThresholdStrategy>(&strategy, path, warnings),
            Self::Qos => normalize::<QosStrategy>(&strategy, path, warnings),
            Self::CpuBurst => normalize::<CpuBurstStrategy>(&strategy, path, warnings),
            Self::System => normalize::<SystemStrategy>(&strategy, path, warnings),
            Self::HostApplications => host_applications(&strategy, path, warnings),
        }
    }
}

/// Checks a strategy against `T`. The result has only `T`'s fields, in `T`'s spelling, with `null` for absent ones.
pub(super) fn normalize<T: Serialize + DeserializeOwned>(
    strategy: &Value,
    path: &FieldPath,
    warnings: &mut Vec<String>,
) -> Result<Value, FieldError> {
    Ok(json!(decode::lenient::<Option<T>>(strategy, path, warnings)?))
}

fn host_applications(
    strategy: &Value,
    path: &FieldPath,
    warnings: &mut Vec<String>,
) -> Result<Value, FieldError> {
    #[derive(Deserialize)]
    struct Wire {
        applications: Option<Vec<serde_json::Map<String, Value>>>,
    }
    let Wire { applications } = decode::lenient(strategy, path, warnings)?;
    for (index, application) in applications.iter().flatten().enumerate() {
        let path = path.child("applications").index(index);
        decode::strict::<decode::NonEmpty>(
            application.get("name").unwrap_or(&Value::Null),
            &path.child("name"),
        )?;
        // The agent's own reader says whether it could use the application.
        let slo = NodeSlo::from_json(&json!({"spec": {"hostApplications": [application]}}).to_string());
        if let Some(fault) = slo.map_err(|error| path.error(error.to_string()))?.faults.first() {
            return Err(path.error(fault));
        }
    }
    Ok(json!(applications))
}

/// Removes a field from an object. As in Go, a key matches whatever its case.
fn take(object: &mut Value, field: &str) -> Value {
    let Some(object) = object.as_object_mut() else { return Value::Null };
    let key = object.keys().rfind(|key| key.eq_ignore_ascii_case(field)).cloned();
    key.and_then(|key| object.remove(&key)).unwrap_or_default()
}

/// Lays `over` on `base`, object by object. A `null` changes nothing.
pub(super) fn merge(base: &mut Value, over: &Value) {
    match over {
        Value::Null => {}
        Value::Object(over) => {
            if !base.is_object() {
                *base = json!({});
            }
            for (key, value) in over {
                if !value.is_null() {
                    merge(&mut base[key], value);
                }
            }
        }
        _ => *base = over.clone(),
    }
}
