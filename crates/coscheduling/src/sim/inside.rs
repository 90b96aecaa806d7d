//! All that the simulator reads of the core beyond its public API. These are facts to check, never verdicts.

use std::collections::BTreeMap;

pub(super) use crate::commit::CommitId;
use crate::{Scheduler, plan::Views};

/// A pod that has a node in a commit, and whose bind is not confirmed.
pub(super) struct Assumed {
    pub uid: String,
    pub node: String,
    /// Never reused by one scheduler.
    pub commit: CommitId,
    /// Whether a minimum would be missed without the pod.
    pub is_required: bool,
    /// Whether the core is giving the bind up.
    pub is_cancelled: bool,
}

/// The pods of each commit come in the order of its plan.
pub(super) fn assumed_pods(core: &Scheduler) -> Vec<Assumed> {
    let mut binds: Vec<_> =
        core.model.pods.iter().filter_map(|(id, _)| Some((id, core.commits.get(id)?))).collect();
    binds.sort_by_key(|(_, bind)| bind.turn);
    let assumed = binds.into_iter().map(|(id, bind)| Assumed {
        uid: bind.bind.pod.uid.to_string(),
        node: bind.bind.node.to_string(),
        commit: bind.commit,
        is_required: bind.is_required,
        is_cancelled: core.commits.setback_of(id).is_some(),
    });
    assumed.collect()
}

/// The UIDs of the pods in the plans of all preemptors. Their conditions show the nominations only later.
pub(super) fn nominated_pods(core: &Scheduler) -> Vec<String> {
    core.model.own_nominees.keys().map(|id| core.model.pods[*id].object.uid.to_string()).collect()
}

pub(super) fn queued_groups(core: &Scheduler) -> usize {
    core.queue.groups().count()
}

/// The running sums of load-aware scheduling, by node, in any form that can be compared.
pub(super) fn load_sums(core: &Scheduler) -> BTreeMap<String, String> {
    let cluster = &core.model.cluster;
    let sums = |node| format!("{:?}", [0, 1, 2, 3].map(|lane| cluster.loads.sums(node, lane)));
    cluster.nodes().map(|(node, spec)| (spec.name.to_string(), sums(node))).collect()
}

/// The planner's cached slots and scores must equal those that it works out from nothing.
pub(super) fn assert_planner_cache_is_current(core: &mut Scheduler) {
    let Scheduler { model, views, .. } = core;
    for (_, pod) in model.pods.iter() {
        let mut empty = Views::default();
        let (cached, fresh) = (views.of(pod.shape, model), empty.of(pod.shape, model));
        assert_eq!(
            (&cached.slots, &cached.ranking, cached.total_slots),
            (&fresh.slots, &fresh.ranking, fresh.total_slots)
        );
    }
}
