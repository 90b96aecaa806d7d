//! Decides which pods get the CPUs that their annotation `resource-status` names.
//!
//! Nothing shows who wrote the annotation. So the CPUs are granted only if a scheduler could have chosen them: the pod's
//! request pays for the CPUs, nobody else has them, and the other pods' requests still fit in the shared pool.

use std::collections::HashMap;

use lockstep_apis::{
    koordlet::{CpuSet, NodePod, Qos},
    meta::Uid,
};

use super::Cache;
use crate::{host::CpuManager, totals::granted_cpu};

#[derive(Debug, PartialEq)]
pub(crate) enum Pinning {
    Granted(CpuSet),
    Refused(PinningError),
    /// The pod had the annotation, and no longer has it.
    Removed,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum PinningError {
    #[error("names more CPUs ({cpus}) than the pod requests ({millicores}m)")]
    AboveRequest { cpus: usize, millicores: i64 },
    #[error("names CPUs that are reserved or belong to another pod: {0}")]
    Taken(CpuSet),
    #[error("would leave fewer shared CPUs than the node's other pods request")]
    PoolTooSmall,
}

/// Whether a pod that kubelet has pinned is moved to other CPUs by us, which frees kubelet's.
pub(super) fn is_moved(pod: &NodePod) -> bool {
    pod.settings.qos == Qos::Ls
        || pod.settings.pinned_cpus().is_some_and(|cpus| millicores(cpus) <= granted_cpu(&pod.spec))
}

/// Decides on every pod that names CPUs, and takes the granted CPUs out of `shared`.
pub(super) fn grant(
    cache: &Cache,
    kubelet: &CpuManager,
    online: &CpuSet,
    shared: &mut CpuSet,
) -> HashMap<Uid, Pinning> {
    let (mut pinnings, mut candidates) = (HashMap::new(), Vec::new());
    for uid in &cache.pinned_pods {
        let Some(pod) = cache.pods.get(uid) else { continue };
        match pod.settings.pinned_cpus() {
            // A pod that names an offline CPU fails its hook, and so gets none.
            Some(cpus) if !cpus.without(online).is_empty() => {}
            Some(cpus) => candidates.push((pod, cpus)),
            None => _ = pinnings.insert(uid.clone(), Pinning::Removed),
        }
    }
    if candidates.is_empty() {
        return pinnings;
    }
    // A newcomer never takes the CPUs of a pod that runs.
    candidates.sort_by_key(|&(pod, _)| (!pod.admitted, pod.created, &pod.object.uid));

    let node = cache.node.as_ref();
    let has_system_cpus = node.and_then(|node| node.system_cpus.as_ref()).is_some_and(|own| own.exclusive);
    let demand_of = |pod: &NodePod| {
        // A pod that kubelet may yet reject can request any amount.
        if !pod.admitted || pod.settings.qos == Qos::System && has_system_cpus {
            return 0;
        }
        let from_kubelet = match kubelet.pinned.get(&*pod.object.uid) {
            Some(cpus) if !is_moved(pod) => millicores(cpus),
            _ => 0,
        };
        (granted_cpu(&pod.spec) - from_kubelet).max(0)
    };
    // On a node with faster CPUs, schedulers place that many more requests.
    let speed = node.and_then(|node| node.cpu_ratio).unwrap_or(1.0).max(1.0);
    let mut demand = cache.pods.values().map(|pod| demand_of(pod)).fold(0, i64::saturating_add);
    for (pod, cpus) in candidates {
        let (request, taken, left) = (granted_cpu(&pod.spec), cpus.without(shared), shared.without(cpus));
        let of_others = demand - demand_of(pod);
        let pinning = if millicores(cpus) > request {
            Pinning::Refused(PinningError::AboveRequest { cpus: cpus.len(), millicores: request })
        } else if !taken.is_empty() {
            Pinning::Refused(PinningError::Taken(taken))
        } else if left.is_empty() || millicores(&left) as f64 * speed < of_others as f64 {
            Pinning::Refused(PinningError::PoolTooSmall)
        } else {
            *shared = left;
            demand = of_others;
            Pinning::Granted(cpus.clone())
        };
        pinnings.insert(pod.object.uid.clone(), pinning);
    }
    pinnings
}

fn millicores(cpus: &CpuSet) -> i64 {
    1000 * cpus.len() as i64
}
