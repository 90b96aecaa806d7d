//! Giving up binds that can no longer succeed, or should not, so that the rest of their gang is planned again.

use std::{sync::Arc, time::Duration};

use lockstep_apis::meta::ObjectRef;

use super::{
    BindNews, Binder,
    commits::{Abort, CommitId, State},
};
use crate::{
    base::{FIRST_RETRY, MAX_DELAY, NodeId, PodId, after, backoff},
    cluster::{Backoff, Context, Place},
    plan::Planner,
    protocol::{Effect, Outcome},
    reason::{BindFailure, Disruption, Reason},
};

/// How many nodes a pod remembers to avoid.
const MAX_AVOIDED_NODES: usize = 8;
/// How long a pod does not preempt after its first failed bind, and at most.
const FIRST_PREEMPTION_BACKOFF: Duration = Duration::from_secs(60);
const MAX_PREEMPTION_BACKOFF: Duration = Duration::from_secs(3600);

impl Binder {
    /// Takes its node from a victim that is not bound yet.
    pub(crate) fn abort_for_preemptor(&mut self, id: PodId, disruption: Disruption, cx: &mut Context) {
        self.abort(id, BindFailure::Disrupted(disruption), false, cx);
    }

    /// Aborts the commits of a stalled group's pods. Returns whether all are certain to stay unbound: a bind that is
    /// under way, or whose outcome is unknown, may have completed the group.
    pub(crate) fn abort_for_stall(
        &mut self,
        pods: &[PodId],
        disruption: &Disruption,
        cx: &mut Context,
    ) -> bool {
        let is_sent = |id: PodId| matches!(self.commits[id].state(), State::Sent { .. });
        let must_wait = pods.iter().any(|id| is_sent(*id) || self.commits.may_still_land(*id, cx.cluster));
        let failure = Arc::new(BindFailure::Disrupted(disruption.clone()));
        for &id in pods {
            if !must_wait || self.commits.may_still_land(id, cx.cluster) {
                let abort = Abort { failure: failure.clone(), may_recur: must_wait, culprit: None };
                self.abort_commit(self.commits[id].commit, abort, cx);
            }
        }
        !must_wait
    }

    /// A leader that steps down finishes its binds, but does not wait for the allocators.
    pub(crate) fn step_down(&mut self, cx: &mut Context) {
        for commit in self.preparing.clone() {
            for pod in self.commits.preparing(commit) {
                self.abort(pod, BindFailure::SteppedDown, false, cx);
            }
        }
    }

    /// Aborts a pod's bind, and with a required one the whole commit.
    pub(super) fn abort(&mut self, id: PodId, failure: BindFailure, may_recur: bool, cx: &mut Context) {
        if self.commits.abort_of(id).is_some() {
            return;
        }
        let (commit, abort) =
            (self.commits[id].commit, Abort { failure: Arc::new(failure), may_recur, culprit: Some(id) });
        if self.commits[id].is_required {
            return self.abort_commit(commit, abort, cx);
        }
        cx.effects.decide(&self.commits[commit].job, Outcome::Aborted(abort.failure.to_string().into()));
        self.commits[id].abort = Some(abort);
        self.cancel(id, cx);
    }

    pub(super) fn abort_commit(&mut self, id: CommitId, abort: Abort, cx: &mut Context) {
        let commit = &mut self.commits[id];
        if commit.abort.is_some() {
            return;
        }
        cx.effects.decide(&commit.job, Outcome::Aborted(abort.failure.to_string().into()));
        commit.abort = Some(abort);
        commit.starts_since = None;
        for pod in commit.pods().clone() {
            if self.commits[pod].state().is_in_flight() {
                self.cancel(pod, cx);
            }
        }
        self.preparing.remove(&id);
        self.commit_timers.set(id, cx.now);
    }

    /// Call when a pod has gone, failed or begun to leave.
    pub(super) fn member_lost(&mut self, id: PodId, pod: ObjectRef, cx: &mut Context) {
        if let Some(commit) = self.commits.take_requirement(id) {
            let failure = Arc::new(BindFailure::MemberLost(pod));
            self.abort_commit(commit, Abort { failure, may_recur: false, culprit: None }, cx);
        }
    }

    /// Aborts the binds to a node that has changed, or that others have filled, if they no longer fit it.
    pub(super) fn recheck_binds_to(&mut self, node: NodeId, planner: &Planner, cx: &mut Context) {
        let is_binding_here = |id: &PodId| cx.cluster.pod(*id).place == Place::Binding(node);
        for id in cx.cluster.placements().pods_on(node).filter(is_binding_here).collect::<Vec<_>>() {
            if let Err(misfit) = planner.recheck(id, node, cx.cluster) {
                let node = cx.cluster.nodes().name(node).clone();
                self.abort(id, BindFailure::NodeChanged { node, misfit }, false, cx);
            }
        }
    }

    /// The next move for an aborted bind that has no request out.
    pub(super) fn pursue_abort(&mut self, id: PodId, cx: &mut Context) {
        if self.commits.may_still_land(id, cx.cluster) {
            self.back_off(id, cx);
            if let Some(abort) = self.commits.abort_of(id) {
                let node = self.commits[id].request.node.clone();
                self.news.push((id, BindNews::Fence { node, failure: abort.failure.clone() }));
            }
            return;
        }
        let commit = self.commits[id].commit;
        if self.commits[id].abort.is_some() {
            self.give_up(id, cx);
        } else {
            self.commits.set_state(id, State::Void);
        }
        self.settle(commit, cx);
    }

    /// Frees all nodes of an aborted commit at once, so that nobody takes a part before the gang is tried again.
    pub(super) fn finish_abort(&mut self, id: CommitId, cx: &mut Context) {
        if !self.commits[id].has_any_in_flight() {
            for pod in self.commits[id].pods().clone() {
                self.give_up(pod, cx);
            }
            self.close(id);
        }
    }

    fn cancel(&mut self, id: PodId, cx: &mut Context) {
        let bind = &self.commits[id];
        match bind.state() {
            State::Sent { .. } => cx.effects.push(Effect::CancelBind(bind.request.pod.uid.clone())),
            State::Preparing | State::Resting { .. } | State::Void => self.pod_timers.set(id, cx.now),
        }
    }

    /// Frees the node of a pod that is certainly unbound, so that it blocks nobody.
    fn give_up(&mut self, id: PodId, cx: &mut Context) {
        self.pod_timers.cancel(id);
        let (Some(abort), Some(bind)) = (self.commits.abort_of(id).cloned(), self.commits.remove(id)) else {
            return;
        };
        self.commits.take_requirement(id);
        if bind.is_required {
            self.commits[bind.commit].starts_since = None;
        }
        if !abort.may_recur {
            return cx.cluster.forget(id, None);
        }

        let old = cx.cluster.pod(id).backoff();
        let count = old.map_or(1, |old| old.count.saturating_add(1));
        let mut avoided_nodes = old.map(|old| old.avoided_nodes.clone()).unwrap_or_default();
        if abort.culprit == Some(id) {
            avoided_nodes.retain(|node| *node != bind.request.node);
            avoided_nodes.insert(0, bind.request.node);
            avoided_nodes.truncate(MAX_AVOIDED_NODES);
        }
        let preempts_not_before =
            after(cx.now, backoff(FIRST_PREEMPTION_BACKOFF, MAX_PREEMPTION_BACKOFF, count));
        let failure = abort.failure.clone();
        cx.cluster.forget(
            id,
            Some(Backoff { failure, count, is_active: true, preempts_not_before, avoided_nodes }),
        );
        self.pod_timers.set(id, after(cx.now, backoff(FIRST_RETRY, MAX_DELAY, count)));
        self.news.push((id, BindNews::Waits(Reason::BindFailed(abort.failure))));
    }
}
