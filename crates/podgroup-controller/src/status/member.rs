//! The little that the controller keeps of a pod.

use std::sync::Arc;

use jiff::Timestamp;
use lockstep_apis::{
    meta::Uid,
    pod::{Phase, Pod, Scheduled},
    podgroup::PodGroup,
    text::clip,
};

const MAX_TEXT_BYTES: usize = 1024;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Member {
    /// Whether it asks for one of the configured profiles.
    pub is_ours: bool,
    pub(super) name: Arc<str>,
    pub(super) scheduler_name: Arc<str>,
    pub(super) role: Option<Arc<str>>,
    pub(super) created: Timestamp,
    pub(super) phase: Phase,
    pub(super) terminating: bool,
    pub(super) gated: bool,
    pub(super) is_bound: bool,
    pub(super) bound_at: Option<Timestamp>,
    /// The PodGroup under which Lockstep bound it.
    pub(super) bound_under: Option<Uid>,
    /// The PodGroup under which we saw it end.
    pub(super) ended_under: Option<Uid>,
    /// Its owners as `namespace/name`, sorted and joined by commas.
    pub(super) owners: Option<Arc<str>>,
    pub(super) has_controller: bool,
    /// Why it waits, in the scheduler's words.
    pub(super) reason: Option<Arc<str>>,
}

impl Member {
    pub(crate) fn of(pod: &Pod, is_ours: bool) -> Self {
        let mut owners: Vec<_> =
            pod.owners.iter().map(|owner| format!("{}/{}", pod.object.namespace, owner.name)).collect();
        owners.sort();
        let (bound_at, reason) = match &pod.scheduled {
            Scheduled::Yes(time) => (*time, None),
            Scheduled::No(_, message) if pod.node_name.is_none() => {
                (None, Some(clip(message, MAX_TEXT_BYTES).into()))
            }
            _ => (None, None),
        };
        Self {
            is_ours,
            name: pod.object.name.clone(),
            scheduler_name: pod.scheduler_name.as_str().into(),
            gated: pod.gated,
            ended_under: None,
            role: pod.membership.as_ref().and_then(|membership| membership.role.clone()),
            created: pod.created,
            phase: pod.phase,
            terminating: pod.terminating,
            is_bound: pod.node_name.is_some(),
            bound_at,
            bound_under: pod.commit.as_ref().and_then(|commit| commit.pod_group.clone()),
            owners: if owners.is_empty() {
                None
            } else {
                Some(clip(&owners.join(","), MAX_TEXT_BYTES).into())
            },
            has_controller: pod.owners.iter().any(|owner| owner.controller),
            reason,
        }
    }

    /// Whether it is neither over nor being deleted.
    pub(super) fn is_live(&self) -> bool {
        !self.phase.has_ended() && !self.terminating
    }

    /// Carries over from the pod's last state what the pod itself does not say. `group` is its PodGroup now.
    pub(crate) fn follow(&mut self, earlier: &Self, group: impl FnOnce() -> Option<Uid>) {
        let has_just_ended = self.phase.has_ended() && !earlier.phase.has_ended();
        self.ended_under = if has_just_ended { group() } else { earlier.ended_under.clone() };
    }

    /// A pod that is being deleted does not count, whatever phase the kubelet gives it for being killed. Nor does one
    /// that ended under an earlier PodGroup of this name; if we did not see it end, we go by when it was bound.
    pub(super) fn counts_for(&self, group: &PodGroup) -> bool {
        let is_earlier = match self.ended_under.as_ref().or(self.bound_under.as_ref()) {
            Some(uid) => *uid != group.object.uid,
            None => self.bound_at.is_some_and(|time| time < group.created),
        };
        !(self.terminating || (self.phase.has_ended() && is_earlier))
    }
}
