//! Requests out, and their outcomes back.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    BindNews, Binder,
    commits::{Abort, State},
};
use crate::{
    base::{FIRST_REPEAT, MAX_DELAY, PodId, after, backoff, tally},
    cluster::Context,
    protocol::{Bind, BindOutcome, Effect, Scheduled},
    reason::{BindFailure, Reason},
};

/// A lost reply or two is routine. After this many failures, the pod shows the trouble.
const QUIET_FAILURES: u32 = 3;

impl Binder {
    pub(super) fn send(&mut self, id: PodId, cx: &mut Context) {
        self.pod_timers.cancel(id);
        let bind = &mut self.commits[id];
        let pod = &bind.request.pod;
        if self.outstanding.insert(pod.uid.clone(), pod.namespace.clone()).is_none() {
            tally(&mut self.outstanding_in, pod.namespace.clone(), true);
        }
        bind.request.resource_version = cx.cluster.pod(id).resource_version.clone();
        cx.effects.push(Effect::Bind(bind.request.clone()));
        let unanswered = bind.state().unanswered();
        self.commits.set_state(id, State::Sent { unanswered });
        self.news.push((id, BindNews::Sending));
    }

    pub(crate) fn finished(&mut self, uid: &str, outcome: BindOutcome, cx: &mut Context) {
        if let Some(namespace) = self.outstanding.remove(uid) {
            tally(&mut self.outstanding_in, namespace, false);
        }
        let Some(id) = cx.cluster.pods().find(uid) else { return };
        // The watch may have settled it first.
        let Some(State::Sent { unanswered }) = self.commits.get(id).map(|bind| bind.state().clone()) else {
            return;
        };
        match outcome {
            BindOutcome::Bound => return cx.cluster.confirm(id),
            BindOutcome::Cancelled => self.commits.set_state(id, State::Resting { unanswered }),
            BindOutcome::Refused(error) => {
                self.commits.set_state(id, State::Resting { unanswered });
                let bind = &mut self.commits[id];
                let failure = Arc::new(BindFailure::Refused { node: bind.request.node.clone(), error });
                bind.abort = Some(Abort { failure: failure.clone(), may_recur: true, culprit: Some(id) });
                // The rest would only make a larger fragment, or wait in line for the same slow refusal.
                if bind.is_required {
                    let commit = bind.commit;
                    self.abort_commit(commit, Abort { failure, may_recur: false, culprit: None }, cx);
                }
            }
            BindOutcome::Unsettled(error) => {
                let unanswered = Some(self.commits[id].request.resource_version.clone());
                self.commits.set_state(id, State::Resting { unanswered });
                if self.commits.may_still_land(id, cx.cluster) && self.commits.abort_of(id).is_none() {
                    return self.repeat_later(id, error, cx);
                }
            }
        }
        self.pod_timers.set(id, cx.now);
    }

    /// The cluster has confirmed a bind, on its reply or on the watch.
    pub(super) fn confirmed(&mut self, id: PodId, waiting_since: Timestamp, cx: &mut Context) {
        self.pod_timers.cancel(id);
        let Some(bind) = self.commits.remove(id) else { return };
        let commit = &mut self.commits[bind.commit];
        if let Some(gang) = cx.cluster.pods().get(id).and_then(|pod| pod.gang) {
            commit.newly_bound.insert(gang, id);
        }
        let Bind { pod, node, scheduler_name, .. } = bind.request;
        let waited = cx.now.duration_since(waiting_since).unsigned_abs();
        cx.effects.push(Effect::Scheduled(Scheduled {
            pod,
            node,
            scheduler_name,
            waited,
            attempts: commit.attempts,
        }));
        self.settle(bind.commit, cx);
    }

    /// Arranges another look at a resting bind, and returns how often it has failed.
    pub(super) fn back_off(&mut self, id: PodId, cx: &mut Context) -> u32 {
        // Its siblings may be bound by now, and the time until the group is stalled must run.
        self.touch_newly_bound(self.commits[id].commit, cx);
        let bind = &mut self.commits[id];
        bind.failures = bind.failures.saturating_add(1);
        self.pod_timers.set(id, after(cx.now, backoff(FIRST_REPEAT, MAX_DELAY, bind.failures)));
        bind.failures
    }

    fn repeat_later(&mut self, id: PodId, error: String, cx: &mut Context) {
        if self.back_off(id, cx) >= QUIET_FAILURES {
            let node = self.commits[id].request.node.clone();
            self.news.push((id, BindNews::Waits(Reason::RepeatingBind { node, error })));
        }
    }
}
