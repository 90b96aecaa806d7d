//! Hard constraints that no plugin evaluates yet. A pod that has one waits rather than be placed in spite of it.

use super::{Needs, wire::Spec};
use crate::meta::Metadata;

const QUOTAS: &str = "Koordinator's elastic quotas";
const RESERVATIONS: &str = "Koordinator's reservations";
const CPU_BINDING: &str = "Koordinator's CPU and NUMA binding";
const DEVICE_SHARES: &str = "Koordinator's device shares";

const QUOTA_LABEL: &str = "quota.scheduling.koordinator.sh/name";
const QOS_LABEL: &str = "koordinator.sh/qosClass";

const ANNOTATIONS: [(&str, &str); 6] = [
    ("scheduling.koordinator.sh/reservation-affinity", RESERVATIONS),
    ("scheduling.koordinator.sh/resource-spec", CPU_BINDING),
    ("scheduling.koordinator.sh/numa-topology-spec", CPU_BINDING),
    ("scheduling.koordinator.sh/device-allocate-hint", DEVICE_SHARES),
    ("scheduling.koordinator.sh/device-joint-allocate", DEVICE_SHARES),
    ("scheduling.koordinator.sh/gpu-partition-spec", DEVICE_SHARES),
];

/// Resources that work only if the scheduler also picks the device.
const DEVICE_RESOURCE_PREFIXES: [&str; 4] =
    ["koordinator.sh/gpu", "koordinator.sh/npu", "koordinator.sh/rdma", "koordinator.sh/fpga"];

/// Describes the first such constraint of a pod.
pub(super) fn find(metadata: &Metadata, spec: &Spec, needs: &Needs) -> Option<String> {
    let constraint = field(spec).or_else(|| koordinator_feature(metadata, needs))?;
    Some(format!(
        "the pod uses {constraint}, which Lockstep cannot evaluate yet; remove it or use another scheduler"
    ))
}

fn field(spec: &Spec) -> Option<String> {
    let nameless_group = spec.scheduling_group.as_ref().is_some_and(|group| group.pod_group_name.is_none());
    let fields = [
        (!spec.resource_claims.is_empty(), "spec.resourceClaims"),
        (spec.workload_ref.is_some(), "spec.workloadRef (a group of scheduling.k8s.io/v1alpha1)"),
        (nameless_group, "a spec.schedulingGroup without podGroupName"),
    ];
    fields.into_iter().find(|(used, _)| *used).map(|(_, name)| name.to_owned())
}

fn koordinator_feature(metadata: &Metadata, needs: &Needs) -> Option<String> {
    if metadata.label(QUOTA_LABEL).is_some() {
        return Some(format!("{QUOTAS} (label {QUOTA_LABEL})"));
    }
    if let Some(class @ ("LSE" | "LSR")) = metadata.label(QOS_LABEL) {
        return Some(format!("{CPU_BINDING} (label {QOS_LABEL}={class})"));
    }
    if let Some((key, feature)) = ANNOTATIONS.iter().find(|(key, _)| metadata.annotation(key).is_some()) {
        return Some(format!("{feature} (annotation {key})"));
    }
    let is_device = |name: &str| DEVICE_RESOURCE_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    let (name, _) = needs.requests.iter().find(|(name, _)| is_device(name))?;
    Some(format!("{DEVICE_SHARES} (resource {name})"))
}
