//! Gives each class its priority in Anolis kernels' CPU scheduler.

use lockstep_apis::koordlet::{CpuQos, KubeQos, NodeSlo, Qos};

use super::{Adjustment, Hook, Outcome, Request, Stage, Target, Unknown};
use crate::resources::Resources;

pub(super) const HOOK: Hook = Hook {
    name: "GroupIdentity",
    label: "GroupIdentity",
    stages: &[Stage::RunSandbox, Stage::Reconcile],
    run,
};

fn run(request: &Request) -> Outcome {
    if !request.node.has_group_identity {
        return Ok(Adjustment::default());
    }
    let own = request.target.pod().map(|pod| pod.settings.cpu_qos.as_ref()).transpose()?.copied().flatten();
    let Some(slo) = &request.node.slo else { return Ok(Adjustment::waiting_for(Unknown::NodeSlo)) };
    let identity = match request.target {
        Target::Pod(pod) | Target::Container(pod, _) | Target::Sandbox(pod) => {
            let of_class = by_qos(slo, pod.settings.qos).unwrap_or_else(|| by_kube_qos(slo, pod.kube_qos));
            let may_override = pod.settings.qos == Qos::Ls && slo.uses_group_identity();
            match own {
                Some(CpuQos { enable: false, .. }) if may_override => Some(0),
                Some(CpuQos { group_identity, .. }) if may_override => group_identity.or(Some(of_class)),
                _ => Some(of_class),
            }
        }
        // It holds the other classes too.
        Target::Class(KubeQos::Guaranteed) => Some(0),
        Target::Class(class) => Some(by_kube_qos(slo, class)),
        // Its labels are unknown, so its identity can only be taken away.
        Target::Orphan(class) if by_kube_qos(slo, class) == 0 => Some(0),
        Target::Orphan(_) => None,
        Target::HostApplication(qos) => by_qos(slo, qos).or(Some(0)),
    };
    Ok(Resources { group_identity: identity, ..Resources::default() }.into())
}

/// `None` for a class that has no identity of its own.
fn by_qos(slo: &NodeSlo, qos: Qos) -> Option<i8> {
    let identity = match qos {
        Qos::Lse | Qos::Lsr => slo.lsr_identity,
        Qos::Ls => slo.ls_identity,
        Qos::Be => slo.be_identity,
        Qos::System | Qos::None => return None,
    };
    identity.or(Some(0))
}

fn by_kube_qos(slo: &NodeSlo, class: KubeQos) -> i8 {
    let identity = match class {
        KubeQos::Guaranteed => slo.lsr_identity.or(slo.ls_identity),
        KubeQos::Burstable => slo.ls_identity,
        KubeQos::BestEffort => slo.be_identity,
    };
    identity.unwrap_or(0)
}
