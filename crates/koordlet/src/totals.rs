//! Adds containers' amounts up to a pod's, as kubelet does.

use lockstep_apis::koordlet::{PodSpec, Role};

/// The most that the containers take at once, plus `overhead`. It is unbounded (`None`) if any of them is.
pub(crate) fn peak(
    containers: impl IntoIterator<Item = (Role, Option<i64>)>,
    overhead: Option<i64>,
) -> Option<i64> {
    let (mut lasting, mut during_init) = (0i64, 0);
    for (role, amount) in containers {
        // An init container runs beside the sidecars before it.
        let at_once = lasting.saturating_add(amount?);
        match role {
            Role::Init => during_init = at_once.max(during_init),
            Role::Sidecar | Role::Main => lasting = at_once,
        }
    }
    Some(lasting.max(during_init).saturating_add(overhead.unwrap_or(0)))
}

/// The millicores that kubelet sets aside for the pod.
pub(crate) fn granted_cpu(spec: &PodSpec) -> i64 {
    let containers =
        spec.containers.iter().map(|container| (container.role, Some(container.granted_millicores)));
    let own = spec.granted_millicores.or_else(|| peak(containers, None)).unwrap_or(0);
    own.saturating_add(spec.overhead.millicores.unwrap_or(0))
}

/// The millicores to which kubelet limits the container of this name, or else the pod.
pub(crate) fn cpu_limit(spec: &PodSpec, container: Option<&str>) -> Option<i64> {
    let overhead = spec.overhead.millicores;
    match (container, spec.limits.millicores) {
        (Some(name), of_pod) => spec.container(name)?.native.limits.millicores.or(of_pod),
        (None, Some(own)) => Some(own.saturating_add(overhead.unwrap_or(0))),
        (None, None) => peak(
            spec.containers.iter().map(|container| (container.role, container.native.limits.millicores)),
            overhead,
        ),
    }
}
