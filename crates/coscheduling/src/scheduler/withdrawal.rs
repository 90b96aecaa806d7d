//! Giving up binds that can no longer succeed, or should not, so that the rest of their gang is planned again.

use std::time::Duration;

use jiff::Timestamp;
use lockstep_apis::meta::Key;

use super::{Scheduler, review::Purpose};
use crate::{
    commit::{CommitId, Setback, Step},
    decision::Outcome,
    effect::Effect,
    model::{NodeChange, NodeId, Place, PodId, Refusal, Start, Topic},
    reason,
    time::{after, backoff},
};

/// How many nodes a pod remembers to avoid.
const SHUNNED_NODES: usize = 8;
const FIRST_MEEKNESS: Duration = Duration::from_secs(60);
const MAX_MEEKNESS: Duration = Duration::from_secs(3600);

impl Scheduler {
    /// Withdraws a pod's bind, and with a required one the whole commit.
    pub(super) fn withdraw(&mut self, id: PodId, setback: Setback, now: Timestamp) {
        let commit = self.commits[id].commit;
        if self.commits.setback_of(id).is_some() {
            return;
        }
        self.commits[id].is_at_fault = true;
        if self.commits[id].is_required {
            return self.withdraw_commit(commit, setback, now);
        }
        self.decisions.push(self.commits[commit].subject.clone(), Outcome::Withdrawn(setback.cause.clone()));
        self.commits[id].withdrawn = Some(setback);
        self.recall(id, now);
    }

    pub(super) fn withdraw_commit(&mut self, id: CommitId, setback: Setback, now: Timestamp) {
        let commit = &mut self.commits[id];
        if commit.withdrawn.is_none() {
            self.decisions.push(commit.subject.clone(), Outcome::Withdrawn(setback.cause.clone()));
            (commit.withdrawn, commit.starts_since) = (Some(setback), None);
            commit.exposed.clone().into_iter().for_each(|pod| self.recall(pod, now));
            self.commits.preparing.remove(&id);
            self.commits.reviews.set(id, now);
        }
    }

    /// Call when a pod has gone, failed or begun to terminate.
    pub(super) fn member_lost(&mut self, id: PodId, now: Timestamp) {
        if let Some(commit) = self.commits.needing(id) {
            self.commits.no_longer_needs(id);
            let cause = reason::member_lost(&self.model.pods[id].object).into();
            self.withdraw_commit(commit, Setback { cause, may_recur: false }, now);
        }
    }

    /// Forgets the bind of a pod that has gone, or got a node from someone else.
    pub(super) fn drop_bind(&mut self, id: PodId, now: Timestamp) {
        if let Some(bind) = self.commits.end(id) {
            self.retract_promises(&bind.promised);
            self.pod_left_commit(bind.commit, now);
        }
    }

    /// Withdraws the binds to a node that has changed, or that others have filled, if they no longer fit it.
    pub(super) fn recheck_binds_to(&mut self, node: NodeId, now: Timestamp) {
        let is_binding = |id: &PodId| self.commits.get(*id).is_some();
        for id in self.model.residents(node).filter(is_binding).collect::<Vec<_>>() {
            if let Some(trouble) = self.trouble_with(id, node) {
                let cause = reason::node_changed(self.model.cluster.name(node), &trouble).into();
                self.withdraw(id, Setback { cause, may_recur: false }, now);
            }
        }
    }

    fn trouble_with(&mut self, id: PodId, node: NodeId) -> Option<String> {
        let model = &mut self.model;
        let (shape, cluster) = (&model.shapes[model.pods[id].shape], &mut model.cluster);
        let profile = &model.profiles[shape.profile];
        let Some(spec) = cluster.spec(node) else { return Some("is gone".to_owned()) };
        if let Err(rejection) = profile.admits(&shape.needs, spec) {
            return Some(format!("{} {}", rejection.one, rejection.object));
        }
        cluster.release(node, &shape.footprint);
        let has_room = profile.could_run(shape, cluster, node);
        cluster.claim(node, &shape.footprint);
        (!has_room).then(|| "has no room left".to_owned())
    }

    fn recall(&mut self, id: PodId, now: Timestamp) {
        match self.commits[id].step {
            Step::Sent => self.effects.push(Effect::Recall(self.model.pods[id].object.uid.clone())),
            _ => self.commits.timers.set(id, now),
        }
    }

    /// The next move for a withdrawn bind that has no request out.
    pub(super) fn pursue_withdrawal(&mut self, id: PodId, now: Timestamp) {
        if self.may_still_land(id) {
            self.commits.rest(id, now);
            return self.fence(id);
        }
        let commit = self.commits[id].commit;
        if self.commits[id].withdrawn.is_some() {
            self.give_up_bind(id, now);
        } else {
            self.commits[commit].exposed.remove(&id);
        }
        self.pod_left_commit(commit, now);
    }

    pub(super) fn review_commit(&mut self, id: CommitId, now: Timestamp) {
        let commit = &self.commits[id];
        if commit.withdrawn.is_none() {
            self.review_preparation(id, now);
        } else if commit.exposed.is_empty() {
            // All at once, so that nobody takes part of the room before the gang is tried again.
            commit.pods.clone().into_iter().for_each(|pod| self.give_up_bind(pod, now));
            self.commits.close(id);
        }
    }

    /// Changes the pod, which takes a message that it does not show yet.
    fn fence(&mut self, id: PodId) {
        let cause = self.commits.setback_of(id).map_or("", |setback| &setback.cause);
        let shown = self.model.pods[id].wait.as_ref().and_then(|wait| wait.shown.as_deref());
        let message = reason::fence(&self.commits[id].bind.node, cause, shown);
        self.write_condition(id, message.into(), Purpose::Fence);
    }

    /// Frees the room of a pod that is certainly unbound, so that it blocks nobody.
    fn give_up_bind(&mut self, id: PodId, now: Timestamp) {
        let (Some(setback), Some(bind)) = (self.commits.setback_of(id).cloned(), self.commits.end(id)) else {
            return;
        };
        self.commits.no_longer_needs(id);
        self.retract_promises(&bind.promised);
        if bind.is_required {
            self.commits[bind.commit].starts_since = None;
        }
        self.model.unseat(id).inspect(|node| self.note_gain(*node, NodeChange::ROOM_FREED));
        let pod = &mut self.model.pods[id];
        pod.place = Place::Unplaced;
        if let Some(member) = &mut pod.member {
            (member.commit, member.bound_at, member.start) = (None, None, Start::Unjudged);
        }
        if let Some(gang) = pod.gang {
            self.gangs.bind_settled(gang, id);
            self.gangs.touch(gang);
        }
        let wait = pod.wait.get_or_insert_default();
        wait.was_planned = true;
        if setback.may_recur {
            let (count, mut nodes) =
                wait.refusal.take().map_or((0, Vec::new()), |old| (old.count, old.nodes));
            if bind.is_at_fault {
                nodes.retain(|node| *node != bind.bind.node);
                nodes.insert(0, bind.bind.node);
                nodes.truncate(SHUNNED_NODES);
            }
            let (message, count) = (reason::fit_for_a_condition(&setback.cause), count.saturating_add(1));
            let meek_until = after(now, backoff(FIRST_MEEKNESS, MAX_MEEKNESS, count));
            wait.refusal =
                Some(Refusal { message: message.clone(), count, backing_off: true, meek_until, nodes });
            self.commits.retry_later(id, count, now);
            self.report(id, message.into());
        }
        self.update_lack(id);
    }

    fn retract_promises(&mut self, claims: &[Key]) {
        self.model.storage.retract(claims);
        self.model.changed.extend(claims.first().map(|_| Topic::Storage));
    }
}
