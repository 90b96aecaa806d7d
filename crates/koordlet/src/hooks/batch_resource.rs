//! Enforces the batch resources of BE pods. kubelet takes them for opaque counts, and sets no limit.
//!
//! Anyone who can edit a pod can write its annotation, so it counts only until the watch has shown the spec, and never
//! raises an ordinary limit. What it alone has set is then undone.

use lockstep_apis::koordlet::{Amounts, ContainerSpec, KubeQos, Qos, Requirements, Role};

use super::{Adjustment, Container, Hook, Outcome, Pod, Request, Stage, Target, Unknown};
use crate::{
    resources::{self, Limit, Quota, Resources},
    totals::{granted_cpu, peak},
};

pub(super) const HOOK: Hook = Hook {
    name: "BatchResource",
    label: "BatchResource",
    stages: &[Stage::RunSandbox, Stage::CreateContainer, Stage::UpdateContainer, Stage::Reconcile],
    run,
};

/// A request in millicores, and limits in millicores and bytes. `None` leaves a limit alone.
struct Wanted {
    request: i64,
    cpu: Option<Limit>,
    memory: Option<Limit>,
    /// The quota that kubelet asks for, while we cannot tell from the spec what it stands for.
    quota_ceiling: Option<i64>,
}

impl Wanted {
    /// Leaves the limits alone while the spec has ordinary ones that kubelet has not granted.
    fn unless_resizing(self, pod: &Pod) -> Self {
        if pod.spec.is_some_and(|spec| spec.resizing) {
            Self { cpu: None, memory: None, ..self }
        } else {
            self
        }
    }
}

fn run(request: &Request) -> Outcome {
    let (pod, wanted) = match request.target {
        Target::Pod(pod) if is_best_effort(&pod) => (pod, for_pod(&pod)),
        Target::Container(pod, container) if is_best_effort(&pod) => {
            (pod, for_container(&pod, &container, request.stage))
        }
        _ => return Ok(without_batch_resources(request).into()),
    };
    let ignored = pod.settings.batch.as_ref().err().map(ToString::to_string);
    let Some(wanted) = wanted else {
        return Ok(Adjustment { ignored, ..without_batch_resources(request).into() });
    };
    let mut adjustment = Adjustment { ignored, ..Adjustment::default() };
    // Only a BestEffort pod is sure to have no limits of kubelet's in its cgroup.
    if matches!(request.target, Target::Pod(_)) && pod.spec.is_none() && pod.kube_qos != KubeQos::BestEffort {
        adjustment.waiting_for = Some(Unknown::Pod);
        return Ok(adjustment);
    }
    adjustment.resources.cpu_shares = Some(resources::shares(wanted.request));
    adjustment.resources.memory = wanted.memory;
    match wanted.cpu.map(|cpu| quota(cpu, &pod, request)).transpose() {
        Ok(quota) => {
            let ceiling = wanted.quota_ceiling.map_or(Limit::Unlimited, Limit::Finite);
            adjustment.resources.cpu_quota = quota.map(|quota| Quota::Set(quota.limit().min(ceiling)));
        }
        Err(unknown) => adjustment.waiting_for = Some(unknown),
    }
    Ok(adjustment)
}

/// A BestEffort pod can get its weight from the annotation alone, and then drop both that and its label.
fn without_batch_resources(request: &Request) -> Resources {
    match request.target {
        Target::Pod(Pod { kube_qos: KubeQos::BestEffort, spec: Some(_), .. })
            if request.stage == Stage::Reconcile =>
        {
            Resources { cpu_shares: Some(resources::shares(0)), ..Resources::default() }
        }
        _ => Resources::default(),
    }
}

/// No webhook labels a pod that asks for batch resources alone.
fn is_best_effort(pod: &Pod) -> bool {
    pod.settings.qos == Qos::Be || (pod.settings.qos == Qos::None && pod.kube_qos == KubeQos::BestEffort)
}

fn quota(cpu: Limit, pod: &Pod, request: &Request) -> Result<Quota, Unknown> {
    let Limit::Finite(millicores) = cpu else { return Ok(Quota::UNLIMITED) };
    // In v1, a quota would keep that of the besteffort cgroup from going below it.
    let is_wanted =
        request.node.slo.as_ref().ok_or(Unknown::NodeSlo)?.suppresses_by_quota && request.settings.suppresses;
    if pod.kube_qos == KubeQos::BestEffort && (is_wanted || request.node.class_has_quota) {
        return Ok(Quota::UNLIMITED);
    }
    let ratio = request.node.cpu_ratio.ok_or(Unknown::Node)?;
    Ok(Quota::Set(Limit::Finite(resources::normalized(resources::quota(millicores), ratio))))
}

/// The spec decides: unlike the annotation, it is what the scheduler counted. A container that only the annotation
/// lists gets its ordinary amounts, in place of whatever it got before the spec was known.
fn batch(pod: &Pod, container: &str) -> Option<Requirements> {
    let annotated = || pod.settings.batch.as_ref().ok()?.as_ref()?.get(container).copied();
    let Some(spec) = pod.spec else { return annotated() };
    let own = spec.container(container)?;
    let ordinary = Requirements { limits: lower(own.native.limits, spec.limits), ..ordinary(own) };
    own.batch.or_else(|| annotated().map(|_| ordinary))
}

/// A resize can write any request into the spec, so the one that kubelet has granted counts.
fn ordinary(container: &ContainerSpec) -> Requirements {
    let millicores = Some(container.granted_millicores).filter(|granted| *granted > 0);
    Requirements { requests: Amounts { millicores, memory: None }, limits: container.native.limits }
}

fn for_container(pod: &Pod, container: &Container, stage: Stage) -> Option<Wanted> {
    let Requirements { requests, limits } = batch(pod, container.name)?;
    let native = pod.container_spec(container.name).map(ordinary);
    let of_pod = pod.spec.map(|spec| spec.limits).unwrap_or_default();
    let ceilings = match native {
        Some(native) => lower(native.limits, of_pod),
        None => Amounts { millicores: None, memory: container.requested_memory },
    };
    let limits = Amounts {
        millicores: limits.millicores.and(lower(limits, ceilings).millicores),
        memory: limits.memory.and(lower(limits, ceilings).memory),
    };
    let request = requests.millicores.and(lower(requests, native.unwrap_or_default().requests).millicores);
    let native = native.map(|_| ceilings);
    // No batch limit means none at all, but it must not lift one that kubelet has set.
    let limit = |batch: Option<i64>, requested: Option<i64>, native: Option<Option<i64>>| {
        let kubelet_set_none =
            requested.is_none() && native.map_or(stage == Stage::CreateContainer, |native| native.is_none());
        batch.map(Limit::Finite).or(kubelet_set_none.then_some(Limit::Unlimited))
    };
    let wanted = Wanted {
        request: request.unwrap_or(0),
        quota_ceiling: if native.is_none() { container.requested_quota } else { None },
        cpu: limit(limits.millicores, container.requested_quota, native.map(|native| native.millicores)),
        memory: limit(limits.memory, container.requested_memory, native.map(|native| native.memory)),
    };
    let is_ordinary = pod.container_spec(container.name).is_some_and(|spec| spec.batch.is_none());
    Some(if is_ordinary { wanted.unless_resizing(pod) } else { wanted })
}

fn for_pod(pod: &Pod) -> Option<Wanted> {
    let containers = members(pod)?;
    let overhead = pod.spec.map_or(pod.overhead, |spec| spec.overhead);
    let own = pod.spec.map(|spec| spec.limits).unwrap_or_default();
    let limit = |pick: fn(&Amounts) -> Option<i64>| {
        let of_containers =
            peak(containers.iter().map(|(role, needs)| (*role, pick(&needs.limits))), pick(&overhead));
        let own = pick(&own).map(|own| own.saturating_add(pick(&overhead).unwrap_or(0)));
        Some(own.or(of_containers).map_or(Limit::Unlimited, Limit::Finite))
    };
    let requests = containers.iter().map(|(role, needs)| (*role, needs.requests.millicores.or(Some(0))));
    let request = match pod.spec {
        Some(spec) if spec.containers.iter().all(|container| container.batch.is_none()) => {
            if pod.kube_qos == KubeQos::BestEffort { 0 } else { granted_cpu(spec) }
        }
        _ => peak(requests, overhead.millicores).unwrap_or(0),
    };
    let (cpu, memory) = (limit(|amounts| amounts.millicores), limit(|amounts| amounts.memory));
    Some(Wanted { request, cpu, memory, quota_ceiling: None }.unless_resizing(pod))
}

/// Every container that is known of, with what binds it. `None` if none has batch resources.
fn members(pod: &Pod) -> Option<Vec<(Role, Requirements)>> {
    let Some(spec) = pod.spec else {
        let listed = pod.settings.batch.as_ref().ok()?.as_ref().filter(|listed| !listed.is_empty())?;
        let unlisted =
            pod.newcomer.filter(|container| !listed.contains_key(container.name)).map(|container| {
                let millicores =
                    container.requested_quota.map(|quota| quota / resources::QUOTA_PER_MILLICORE);
                Requirements {
                    limits: Amounts { millicores, memory: container.requested_memory },
                    ..Requirements::default()
                }
            });
        return Some(listed.values().copied().chain(unlisted).map(|needs| (Role::Main, needs)).collect());
    };
    let members = spec.containers.iter().map(|container| {
        let (batch, native) = (batch(pod, &container.name).unwrap_or_default(), ordinary(container));
        (
            container.role,
            Requirements {
                requests: lower(batch.requests, native.requests),
                limits: lower(batch.limits, native.limits),
            },
        )
    });
    spec.containers.iter().any(|container| batch(pod, &container.name).is_some()).then(|| members.collect())
}

/// Of each amount, the lower of those that are set.
fn lower(a: Amounts, b: Amounts) -> Amounts {
    let lower = |a: Option<i64>, b| a.into_iter().chain(b).min();
    Amounts { millicores: lower(a.millicores, b.millicores), memory: lower(a.memory, b.memory) }
}
