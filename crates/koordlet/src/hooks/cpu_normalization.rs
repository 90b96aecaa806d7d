//! Shrinks CPU quotas on a node whose CPUs are faster than the cluster's reference.

use lockstep_apis::koordlet::Qos;

use super::{Adjustment, Container, Hook, Outcome, Pod, Request, Stage, Target, Unknown};
use crate::{
    resources::{Quota, Resources, normalized, quota},
    state::Pinning,
    totals::cpu_limit,
};

pub(super) const HOOK: Hook = Hook {
    name: "CPUNormalization",
    label: "CPUNormalization",
    stages: &[Stage::CreateContainer, Stage::UpdateContainer, Stage::Reconcile],
    run,
};

fn run(request: &Request) -> Outcome {
    let (pod, container) = match request.target {
        Target::Pod(pod) => (pod, None),
        Target::Container(pod, container) => (pod, Some(container)),
        _ => return Ok(Adjustment::default()),
    };
    let is_pinned = match request.node.pinning_of(&pod.object.uid) {
        Some(pinning) => matches!(pinning, Pinning::Granted(_)),
        None => pod.settings.pinned_cpus().is_some(),
    };
    if !(pod.settings.qos == Qos::Ls || pod.settings.qos == Qos::None && !is_pinned) {
        return Ok(Adjustment::default());
    }
    let Some(ratio) = request.node.cpu_ratio else { return Ok(Adjustment::waiting_for(Unknown::Node)) };
    let scaled = match (request.stage, pod.spec, container) {
        (Stage::Reconcile, None, _) => return Ok(Adjustment::waiting_for(Unknown::Pod)),
        // This also runs with a ratio of 1, which restores the quota once the annotation is gone.
        (Stage::Reconcile, Some(spec), _) if !spec.resizing => {
            let millicores = cpu_limit(spec, container.map(|container| container.name));
            millicores.map(|millicores| normalized(quota(millicores), ratio))
        }
        (_, _, Some(container)) if ratio > 1.0 => scale_request(&pod, &container, ratio),
        _ => None,
    };
    Ok(Resources { cpu_quota: scaled.map(Quota::Rescale), ..Resources::default() }.into())
}

fn scale_request(pod: &Pod, container: &Container, ratio: f64) -> Option<i64> {
    let requested = container.requested_quota?;
    // On a node with both the proxy and NRI, the second call asks for what the first one answered.
    let by_spec = pod
        .spec
        .and_then(|spec| cpu_limit(spec, Some(container.name)))
        .map(|limit| normalized(quota(limit), ratio));
    Some(if by_spec == Some(requested) { requested } else { normalized(requested, ratio) })
}
