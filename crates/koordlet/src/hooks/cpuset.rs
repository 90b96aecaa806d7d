//! Pins pods to the CPUs that the scheduler chose, and keeps other pods off those.

use lockstep_apis::koordlet::{CpuSet, KubeQos, Qos};

use super::{Adjustment, Hook, HookError, Outcome, Pod, Request, Stage, Target, Unknown};
use crate::{
    resources::{Quota, Resources, quota},
    state::{Pinning, Pools},
    totals::cpu_limit,
};

pub(super) const HOOK: Hook = Hook {
    name: "CPUSetAllocator",
    label: "CPUSetAllocator",
    stages: &[Stage::RunSandbox, Stage::CreateContainer, Stage::UpdateContainer, Stage::Reconcile],
    run,
};

fn run(request: &Request) -> Outcome {
    let Some(pod) = request.target.pod() else {
        return Ok(match (request.target, &request.node.pools) {
            (Target::HostApplication(Qos::Ls), Some(pools)) if !pools.shared.is_empty() => {
                Resources { cpuset: Some(pools.shared.clone()), ..Resources::default() }.into()
            }
            _ => Adjustment::default(),
        });
    };
    let allocation = pod.settings.cpus.as_ref()?.as_ref();
    let named = pod.settings.pinned_cpus();
    // The runtime would fail on these, whatever the failure policy.
    let offline = named.zip(request.node.online_cpus.as_ref()).map(|(cpus, online)| cpus.without(online));
    if let Some(offline) = offline.filter(|offline| !offline.is_empty()) {
        return Err(HookError::OfflineCpus(offline));
    }
    let is_pod = matches!(request.target, Target::Pod(_));
    let Some(pools) = &request.node.pools else {
        let waits = named.is_some() || !is_pod;
        return Ok(if waits { Adjustment::waiting_for(Unknown::SharedPools) } else { Adjustment::default() });
    };
    let pinning = request.node.pinning_of(&pod.object.uid);
    let mut adjustment = match (pinning, named) {
        (Some(Pinning::Granted(cpus)), _) => return Ok(pinned(request, cpus, true)),
        (Some(Pinning::Refused(cause)), _) => Adjustment {
            ignored: Some(format!("annotation scheduling.koordinator.sh/resource-status {cause}")),
            ..unpinned(request, &pod)
        },
        (Some(Pinning::Removed), _) => unpinned(request, &pod),
        (None, Some(cpus)) if pod.spec.is_none() && cpus.without(&pools.shared).is_empty() => {
            return Ok(pinned_until_known(request, cpus));
        }
        (None, _) => Adjustment::default(),
    };
    if is_pod {
        return Ok(adjustment);
    }

    let numa_nodes = allocation.map_or(&[][..], |allocation| &allocation.numa_nodes);
    if let Some(unknown) = numa_nodes.iter().find(|node| pools.cpus_of(&[**node]).is_empty()) {
        return Err(HookError::UnknownNumaNode(*unknown));
    }
    let cpus = shared(&pod, numa_nodes, pools, request.settings.best_effort_pools);
    // Every CPU is what a container has anyway, unless kubelet or an earlier pinning has narrowed it.
    if cpus == request.node.online_cpus && !pools.kubelet_is_static && pinning.is_none() {
        adjustment.whole_pool = cpus;
    } else {
        adjustment.resources.cpuset = cpus.filter(|cpus| !cpus.is_empty());
    }
    Ok(adjustment)
}

fn pinned(request: &Request, cpus: &CpuSet, is_paid_for: bool) -> Adjustment {
    // The CPUs bound the pod already; a quota would only throttle it now and then.
    let unset_quota = is_paid_for
        && !request.settings.keep_quota_when_pinned
        && !matches!(request.target, Target::Sandbox(_));
    Adjustment::from(Resources {
        cpuset: (!matches!(request.target, Target::Pod(_))).then(|| cpus.clone()),
        cpu_quota: unset_quota.then_some(Quota::UNLIMITED),
        ..Resources::default()
    })
}

/// For a pod that names shared CPUs and cannot be checked, since the watch has not shown the pod yet. Nobody is moved off
/// those CPUs, and only a quota that allows all of them anyway is lifted, so a forged annotation gains nothing.
fn pinned_until_known(request: &Request, cpus: &CpuSet) -> Adjustment {
    let is_paid_for = match request.target {
        Target::Container(_, container) => container.requested_quota >= Some(quota(1000 * cpus.len() as i64)),
        _ => false,
    };
    Adjustment { waiting_for: Some(Unknown::Pod), ..pinned(request, cpus, is_paid_for) }
}

/// Puts back the quota that the pod lost if it was once pinned.
fn unpinned(request: &Request, pod: &Pod) -> Adjustment {
    let limit = match (request.stage, pod.spec, request.target) {
        (Stage::Reconcile, Some(spec), Target::Pod(_)) => cpu_limit(spec, None),
        (Stage::Reconcile, Some(spec), Target::Container(_, container)) => {
            cpu_limit(spec, Some(container.name))
        }
        _ => None,
    };
    Resources { cpu_quota: limit.map(quota).map(Quota::Restore), ..Resources::default() }.into()
}

fn shared(pod: &Pod, numa_nodes: &[u32], pools: &Pools, best_effort_pools: bool) -> Option<CpuSet> {
    match pod.settings.qos {
        Qos::Be if !numa_nodes.is_empty() && best_effort_pools => {
            Some(pools.best_effort.intersection(&pools.cpus_of(numa_nodes)))
        }
        qos if !numa_nodes.is_empty() && qos != Qos::Be => {
            Some(pools.shared.intersection(&pools.cpus_of(numa_nodes)))
        }
        Qos::System if pools.system.is_some() => pools.system.clone(),
        Qos::Ls => Some(pools.shared.clone()),
        _ if pod.kube_qos == KubeQos::BestEffort || pools.kubelet_is_static => None,
        _ => Some(pools.shared.clone()),
    }
}
