//! The phase before the binds: no member is bound until every required one has its volumes.

use std::time::Duration;

use jiff::Timestamp;

use super::Scheduler;
use crate::{
    commit::{CommitId, Setback, Step},
    model::PodId,
    reason,
    storage::Readiness,
    time::after,
};

/// Volumes that take longer than this show on the pods.
const PATIENCE: Duration = Duration::from_secs(5);
/// How often the claim that they name is brought up to date.
const REFRESH: Duration = Duration::from_secs(60);

impl Scheduler {
    pub(super) fn begin_preparing(&mut self, id: CommitId, now: Timestamp) {
        if self.prepare(id, now, false).is_some() {
            self.commits.preparing.insert(id);
            self.commits.reviews.set(id, after(now, PATIENCE).min(self.commits[id].volume_deadline));
        }
    }

    pub(super) fn storage_changed(&mut self, now: Timestamp) {
        for id in self.commits.preparing.clone() {
            if self.prepare(id, now, false).is_none() {
                self.commits.preparing.remove(&id);
            }
        }
    }

    /// Gives up at the deadline, and before that tells the pods what they wait for.
    pub(super) fn review_preparation(&mut self, id: CommitId, now: Timestamp) {
        let deadline = self.commits[id].volume_deadline;
        let Some(cause) = self.prepare(id, now, now >= deadline) else { return };
        self.commits.reviews.set(id, deadline.min(after(now, REFRESH)));
        let message: std::sync::Arc<str> = reason::fit_for_a_condition(&reason::awaits_volume(&cause)).into();
        for pod in self.unsent(id) {
            // On a further try, the earlier failure says more.
            if self.model.pods[pod].refusal().is_none() {
                self.report(pod, message.clone());
            }
        }
    }

    /// Sends the binds that may go, and withdraws those whose volumes failed. Returns what the others wait for.
    fn prepare(&mut self, id: CommitId, now: Timestamp, is_too_late: bool) -> Option<String> {
        let (mut ready, mut awaited, mut holds_all) = (Vec::new(), None, false);
        for pod in self.unsent(id) {
            let cause = match self.readiness(pod) {
                Readiness::Ready => {
                    ready.push(pod);
                    continue;
                }
                Readiness::Waiting(cause) if !is_too_late => {
                    holds_all |= self.commits[pod].is_required;
                    awaited.get_or_insert(cause);
                    continue;
                }
                Readiness::Waiting(cause) => reason::volume_timed_out(&cause),
                Readiness::Failed(cause) => reason::volume_failed(&cause),
            };
            self.withdraw(pod, Setback { cause: cause.into(), may_recur: true }, now);
            if self.commits[id].withdrawn.is_some() {
                return None;
            }
        }
        if !holds_all {
            ready.into_iter().for_each(|pod| self.send_bind(pod));
        }
        awaited
    }

    /// In the order of the plan.
    pub(super) fn unsent(&self, id: CommitId) -> Vec<PodId> {
        let is_unsent = |pod: &PodId| {
            self.commits[*pod].step == Step::Preparing && self.commits.setback_of(*pod).is_none()
        };
        let mut pods: Vec<_> = self.commits[id].pods.iter().copied().filter(is_unsent).collect();
        pods.sort_by_key(|pod| self.commits[*pod].turn);
        pods
    }

    fn readiness(&self, pod: PodId) -> Readiness {
        let node = self.model.pods[pod].place.node().and_then(|node| self.model.cluster.spec(node));
        let claims = node.into_iter().flat_map(|node| {
            self.commits[pod].promised.iter().map(move |claim| self.model.storage.readiness(claim, node))
        });
        claims.fold(Readiness::Ready, |worst, one| match (worst, one) {
            (Readiness::Ready, one) | (Readiness::Waiting(_), one @ Readiness::Failed(_)) => one,
            (worst, _) => worst,
        })
    }
}
