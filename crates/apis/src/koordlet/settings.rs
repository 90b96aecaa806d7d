//! What a pod's labels and annotations ask of the node agent.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{
    CpuSet, Devices, InvalidAnnotation, Qos, Requirements,
    pod::{WireAmounts, WireRequirements},
};
use crate::{
    annotation::{self, Annotation},
    cpuset,
    load::EXTENDED_RESOURCE_SPEC,
    meta::null_as_default,
    text::quoted,
};

const GPU_ISOLATION_PROVIDER: &str = "koordinator.sh/gpu-isolation-provider";
const EVICTION_POLICY: &str = "koordinator.sh/eviction-policy";
const RESOURCE_STATUS: &str = "scheduling.koordinator.sh/resource-status";
const CPU_QOS: &str = "koordinator.sh/cpuQOS";
const OOM_SCORE_ADJ: &str = "koordinator.sh/oom-score-adj";
const OOM_SCORE_ADJ_SPEC: &str = "koordinator.sh/oom-score-adj-spec";
/// kubelet sets it on every pod, over whatever the pod says.
const CONFIG_SOURCE: &str = "kubernetes.io/config.source";

/// The CPUs that the scheduler chose for a pod.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CpuAllocation {
    /// The CPUs that it is pinned to. The set is never empty.
    pub cpuset: Option<CpuSet>,
    /// The NUMA nodes that it is confined to. There are none unless one of them gives it CPU time.
    pub numa_nodes: Vec<u32>,
}

/// A pod's own choice of group identity.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CpuQos {
    /// Whether it wants one at all.
    pub enable: bool,
    /// From -1 to 2, or `None` for that of its class.
    pub group_identity: Option<i8>,
}

/// Everything that hooks read from a pod's labels and annotations.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodSettings {
    /// Its class.
    pub qos: Qos,
    /// Whether kubelet runs it from a file or URL, and not from the API server.
    pub is_static: bool,
    /// Whether HAMi-core limits its share of a GPU.
    pub uses_hami: bool,
    /// The batch resources of its containers, by name.
    pub batch: Annotation<BTreeMap<String, Requirements>>,
    /// Its CPUs.
    pub cpus: Annotation<CpuAllocation>,
    /// Its group identity.
    pub cpu_qos: Annotation<CpuQos>,
    /// Its devices.
    pub devices: Devices,
    eviction_policy: Annotation<Vec<String>>,
    oom_score_adj: Annotation<i16>,
    oom_score_adj_by_container: Annotation<BTreeMap<String, i16>>,
}

#[derive(Default, Deserialize)]
struct ExtendedResourceSpec {
    containers: Option<BTreeMap<String, WireRequirements>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResourceStatus {
    cpuset: Option<String>,
    numa_node_resources: Option<Vec<NumaResources>>,
}

#[derive(Deserialize)]
struct NumaResources {
    #[serde(default)]
    node: u32,
    #[serde(default, deserialize_with = "null_as_default")]
    resources: WireAmounts,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct WireCpuQos {
    pub enable: Option<bool>,
    pub group_identity: Option<i64>,
}

impl WireCpuQos {
    pub(super) fn check(self) -> Result<CpuQos, String> {
        let group_identity = match self.group_identity {
            None => None,
            Some(value @ -1..=2) => Some(value as i8),
            Some(value) => return Err(format!("groupIdentity is {value}, but must be from -1 to 2")),
        };
        Ok(CpuQos { enable: self.enable.unwrap_or(false), group_identity })
    }
}

impl PodSettings {
    /// Reads a pod's labels and annotations.
    pub fn read(labels: &BTreeMap<String, String>, annotations: &BTreeMap<String, String>) -> Self {
        Self {
            qos: Qos::of_labels(labels),
            is_static: annotations.get(CONFIG_SOURCE).is_some_and(|source| source != "api"),
            uses_hami: labels.get(GPU_ISOLATION_PROVIDER).is_some_and(|provider| provider == "HAMi-core"),
            batch: annotation::json(annotations, EXTENDED_RESOURCE_SPEC, |spec: ExtendedResourceSpec| {
                let containers = spec.containers.into_iter().flatten();
                Ok(containers.filter_map(|(name, wire)| Some((name, wire.batch()?))).collect())
            }),
            cpus: annotation::json(annotations, RESOURCE_STATUS, cpu_allocation),
            cpu_qos: annotation::json(annotations, CPU_QOS, WireCpuQos::check),
            devices: Devices::read(annotations),
            eviction_policy: annotation::text(annotations, EVICTION_POLICY, |text| {
                serde_json::from_str(text)
                    .map_err(|_| format!("{} is not a JSON list of gates", quoted(text)))
            }),
            oom_score_adj: annotation::text(annotations, OOM_SCORE_ADJ, |text| {
                oom_score(text.trim().parse().map_err(|_| format!("{} is not a whole number", quoted(text)))?)
            }),
            oom_score_adj_by_container: annotation::json(annotations, OOM_SCORE_ADJ_SPEC, oom_scores),
        }
    }

    /// The CPUs that the pod is pinned to, if it validly is.
    pub fn pinned_cpus(&self) -> Option<&CpuSet> {
        self.cpus.as_ref().ok()?.as_ref()?.cpuset.as_ref()
    }

    /// Whether the pod lets the mechanism behind this feature gate evict it.
    pub fn may_be_evicted_by(&self, gate: &str) -> Result<bool, &InvalidAnnotation> {
        Ok(self.eviction_policy.as_ref()?.as_ref().is_none_or(|gates| gates.iter().any(|own| own == gate)))
    }

    /// A container's `oom_score_adj`: its own, or else the pod's.
    pub fn oom_score_adj(&self, container: &str) -> Annotation<i16> {
        let by_container = self.oom_score_adj_by_container.as_ref().map_err(Clone::clone)?;
        match by_container.as_ref().and_then(|scores| scores.get(container)) {
            Some(own) => Ok(Some(*own)),
            None => self.oom_score_adj.clone(),
        }
    }
}

fn cpu_allocation(status: ResourceStatus) -> Result<CpuAllocation, String> {
    let entries = status.numa_node_resources.unwrap_or_default();
    // An allocation of huge pages alone says nothing about CPUs.
    let confined = entries.iter().any(|entry| entry.resources.has_cpu());
    let mut numa_nodes: Vec<_> =
        if confined { entries.iter().map(|entry| entry.node).collect() } else { Vec::new() };
    numa_nodes.sort_unstable();
    numa_nodes.dedup();
    Ok(CpuAllocation { cpuset: cpuset::in_field("cpuset", status.cpuset)?, numa_nodes })
}

fn oom_score(value: i64) -> Result<i16, String> {
    match value {
        -1000..=1000 => Ok(value as i16),
        _ => Err(format!("{value} is not from -1000 to 1000")),
    }
}

fn oom_scores(scores: BTreeMap<String, i64>) -> Result<BTreeMap<String, i16>, String> {
    let check = |(name, value): (String, i64)| match oom_score(value) {
        Ok(score) => Ok((name, score)),
        Err(problem) => Err(format!("container {}: {problem}", quoted(&name))),
    };
    scores.into_iter().map(check).collect()
}
