//! Puts each pod in its queue.

use lockstep_apis::{
    gang::Declaration,
    podgroup::Dialect,
    queue::{Applicant, DEFAULT, Found, KUEUE_LABEL, NAME_LABEL},
};

use crate::{
    base::PodId,
    cluster::{Cluster, Pod},
    gangs::Gangs,
};

pub(super) fn assign(id: PodId, gangs: &Gangs, cluster: &mut Cluster) {
    let (pod, ledger, objects) = (cluster.pod(id), cluster.ledger(), cluster.objects().queues());
    let label = pod.labels.get(NAME_LABEL).filter(|name| !name.is_empty());
    let has_verdict =
        pod.queue.is_some() || pod.wait.as_ref().is_some_and(|wait| wait.queue_obstacle.is_some());
    if ledger.is_empty() && label.is_none() && !has_verdict {
        return;
    }
    // Anybody can write Kueue's label, but only an administrator gives a namespace a LocalQueue.
    let Found { queue, obstacle } =
        if pod.labels.get(KUEUE_LABEL).is_some() && objects.has_local_queue(&pod.object.namespace) {
            Found::default()
        } else {
            ledger.tree().look_up(&Applicant {
                namespace: &pod.object.namespace,
                label,
                of_pod_group: queue_of_pod_group(pod, gangs),
                of_pod: pod.queue_name.as_deref(),
                of_namespace: objects.queue_of_namespace(&pod.object.namespace),
            })
        };
    cluster.set_queue(id, queue.map(|index| ledger.ids()[index]), obstacle);
}

fn queue_of_pod_group<'a>(pod: &Pod, gangs: &'a Gangs) -> Option<&'a str> {
    if pod.member.as_ref()?.membership.declaration != Declaration::PodGroup(Dialect::Volcano) {
        return None;
    }
    let pod_group = gangs.of_pod(pod)?.pod_groups.get(&Dialect::Volcano);
    Some(pod_group.and_then(|own| own.spec.as_ref().ok()?.queue.as_deref()).unwrap_or(DEFAULT))
}
