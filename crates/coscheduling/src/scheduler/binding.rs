//! From a plan to binds, and from their outcomes back into the model.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use lockstep_apis::{colocation::ConditionTimes, gang::CommitMark, pod::EXTENDED_RESOURCE_SPEC};

use super::Scheduler;
use crate::{
    commit::{CommitId, Setback, Step, digest},
    decision::Outcome,
    effect::{Bind, Effect, Scheduled},
    event::BindOutcome,
    gang::{GangRef, GroupId},
    model::{Place, PodId, Start},
    plan::{Placement, Plan},
    reason,
    time::after,
};

/// A lost reply or two is routine. After this many failures, the pod shows the trouble.
const FAILURES_BEFORE_REPORT: u32 = 3;

type Marks = BTreeMap<GangRef, (Arc<CommitMark>, Arc<BTreeMap<String, String>>)>;

impl Scheduler {
    pub(super) fn commit(&mut self, group: GroupId, plan: &Plan, now: Timestamp) {
        self.end_hold(group);
        let (marks, id) = (self.marks(group, plan), self.commits.open());
        self.commits.reserve(plan.len());
        self.effects.reserve(plan.len());
        for placement in plan {
            self.assume(id, *placement, &marks, now);
        }
        self.model.storage.end_round();

        let timeouts =
            plan.iter().filter_map(|placement| self.model.profile_of(placement.pod).volume_timeout);
        let (subject, entry) = (self.subject(group), self.queue.get(group));
        let commit = &mut self.commits[id];
        commit.volume_deadline = after(now, timeouts.max().unwrap_or(Duration::ZERO));
        commit.attempts = entry.map_or(1, |entry| entry.attempts);
        let is_start = plan.iter().any(|placement| placement.is_required);
        commit.starts_since = entry.and_then(|entry| entry.complete_since).filter(|_| is_start);
        commit.subject = subject.clone();
        self.decisions
            .push(subject, Outcome::Placed(plan.len(), self.model.cluster.name(plan[0].node).clone()));
        self.begin_preparing(id, now);
    }

    /// Gives a pod its room and its volumes in the model.
    fn assume(&mut self, commit: CommitId, placement: Placement, marks: &Marks, now: Timestamp) {
        let Placement { pod: id, node, is_required } = placement;
        self.send_warnings(id);
        self.withdraw_report(id);
        let promised = self.model.promise_volumes(id, node);
        let writes = promised.iter().filter_map(|claim| self.model.storage.write_for(claim));
        self.effects.extend(writes.map(Effect::Volume));

        let scheduler_name = self.model.profile_of(id).name.clone();
        let pod = &mut self.model.pods[id];
        let mark = pod.gang.and_then(|gang| marks.get(&gang));
        (pod.place, pod.lifecycle.started, pod.condition_times) =
            (Place::Binding(node), now, ConditionTimes::new(now, None));
        if let Some(member) = &mut pod.member {
            member.commit = mark.map(|(mark, _)| mark.clone());
            member.bound_at = Some(now);
            member.start = Start::Incomplete;
        }
        if let Some(gang) = pod.gang {
            self.gangs[gang].binding.insert(id);
            self.gangs.touch(gang);
        }
        let mut annotations = mark.map(|(_, annotations)| annotations.clone());
        if let Some(batch) = pod.wait.as_ref().and_then(|wait| wait.batch_annotation.as_deref()) {
            Arc::make_mut(annotations.get_or_insert_default())
                .insert(EXTENDED_RESOURCE_SPEC.into(), batch.into());
        }
        let bind = Bind {
            pod: pod.object.clone(),
            resource_version: pod.resource_version.clone(),
            node: self.model.cluster.name(node).clone(),
            annotations,
            scheduler_name,
        };
        self.model.seat(id, node);
        self.holds.vacate_if_overfull(node, &mut self.model.cluster);
        self.commits.add(commit, id, bind, is_required, promised);
    }

    /// The mark and annotations for each named gang's pods.
    fn marks(&self, group: GroupId, plan: &Plan) -> Marks {
        let named = || self.gangs.in_group(group).iter().filter(|gang| self.gangs[**gang].id.is_some());
        let pods = || plan.iter().map(|placement| &self.model.pods[placement.pod]);
        let Some(newest) = named().next().and(pods().map(|pod| pod.created).max()) else {
            return Marks::new();
        };
        let id = digest(pods().map(|pod| &*pod.object.uid));
        let (group_id, gangs) = (self.gangs.group_names(group).join(","), self.gangs.group_digest(group));
        let members = named().flat_map(|gang| &self.gangs[*gang].members).map(|id| &self.model.pods[*id]);
        let as_old = members.filter(|pod| {
            pod.place == Place::Unplaced && pod.profile.is_some() && pod.is_live() && pod.created <= newest
        });
        let left_out = Some((as_old.count() - plan.len()) as u32).filter(|count| *count > 0);
        let mark = |gang: &GangRef| {
            let pod_group = self.gangs[*gang].pod_group().map(|pod_group| pod_group.object.uid.clone());
            let mut mark = CommitMark::new(id.clone(), plan.len() as u32, newest, pod_group);
            (mark.gangs, mark.left_out) = (gangs.clone(), left_out);
            let annotations = Arc::new(mark.annotations(&group_id));
            (*gang, (Arc::new(mark), annotations))
        };
        named().map(mark).collect()
    }

    pub(super) fn send_bind(&mut self, id: PodId) {
        self.withdraw_report(id);
        let bind = self.commits.send(id, self.model.pods[id].resource_version.clone());
        self.effects.push(Effect::Bind(bind));
    }

    pub(super) fn bind_finished(&mut self, uid: &str, outcome: BindOutcome, now: Timestamp) {
        self.commits.answered();
        // The watch may have settled it first.
        let is_awaited = |id: &PodId| self.commits.get(*id).is_some_and(|bind| bind.step == Step::Sent);
        let Some(id) = self.model.pods.find(uid).filter(is_awaited) else { return };
        let own = &mut self.commits[id];
        own.step = Step::Resting;
        match outcome {
            BindOutcome::Bound => return self.confirm_bind(id, now),
            BindOutcome::Recalled => {}
            BindOutcome::Refused(cause) => {
                let cause: Arc<str> = reason::bind_refused(&own.bind.node, &cause).into();
                (own.withdrawn, own.is_at_fault) =
                    (Some(Setback { cause: cause.clone(), may_recur: true }), true);
                // The rest would only make a larger fragment, or wait in line for the same slow refusal.
                if let (true, commit) = (own.is_required, own.commit) {
                    self.withdraw_commit(commit, Setback { cause, may_recur: false }, now);
                }
            }
            BindOutcome::Unsettled(cause) => {
                own.unanswered = Some(own.bind.resource_version.clone());
                if self.may_still_land(id) && self.commits.setback_of(id).is_none() {
                    return self.repeat_later(id, &cause, now);
                }
            }
        }
        self.commits.timers.set(id, now);
    }

    fn repeat_later(&mut self, id: PodId, cause: &str, now: Timestamp) {
        // Its siblings may be bound by now, and the time until it is stalled must run.
        self.model.pods[id].gang.inspect(|gang| self.gangs.touch(*gang));
        // The cause may differ with every failure, and one is enough.
        let shows_it = self.message_on(id).is_some_and(|message| message.starts_with(reason::BIND_UNSETTLED));
        if self.commits.rest(id, now) >= FAILURES_BEFORE_REPORT && !shows_it {
            let message = reason::bind_unsettled(&self.commits[id].bind.node, cause);
            self.report(id, reason::fit_for_a_condition(&message).into());
        }
    }

    /// Whether a request that got no clear answer could have bound the pod, or could yet.
    pub(super) fn may_still_land(&self, id: PodId) -> bool {
        self.commits[id].unanswered.as_ref() == Some(&self.model.pods[id].resource_version)
    }

    pub(super) fn confirm_bind(&mut self, id: PodId, now: Timestamp) {
        self.withdraw_report(id);
        let Place::Binding(node) = self.model.pods[id].place else { return };
        let Some(confirmed) = self.commits.end(id) else { return };
        self.model.storage.retract(&confirmed.promised);
        let pod = &mut self.model.pods[id];
        pod.place = Place::Bound(node);
        let waited =
            pod.wait.take().map(|wait| now.duration_since(wait.since).unsigned_abs()).unwrap_or_default();
        match (pod.gang, &pod.member) {
            (Some(gang), Some(_)) => {
                self.gangs.bind_settled(gang, id);
                // Members that still wait for volumes must not put off the verdict on the start.
                if self.commits[confirmed.commit].exposed.is_empty() {
                    self.gangs.touch(gang);
                }
            }
            _ => pod.gang.take().into_iter().for_each(|gang| self.gangs.leave(gang, id)),
        }
        let (Bind { pod, node, scheduler_name, .. }, attempts) =
            (confirmed.bind, self.commits[confirmed.commit].attempts);
        self.effects.push(Effect::Scheduled(Scheduled { pod, node, scheduler_name, waited, attempts }));
        self.pod_left_commit(confirmed.commit, now);
    }

    /// Closes a commit after its last pod, and lets a withdrawn one give its room back after its last request.
    pub(super) fn pod_left_commit(&mut self, id: CommitId, now: Timestamp) {
        let commit = &self.commits[id];
        if commit.pods.is_empty() {
            self.contests.stir();
            if let Some(commit) = self.commits.close(id)
                && let Some(since) = commit.starts_since
            {
                self.decisions
                    .push(commit.subject, Outcome::Started(now.duration_since(since).unsigned_abs()));
            }
        } else if commit.withdrawn.is_some() && commit.exposed.is_empty() {
            self.commits.reviews.set(id, now);
        }
    }

    pub(super) fn bind_timer_fired(&mut self, id: PodId, now: Timestamp) {
        let pod = &mut self.model.pods[id];
        match self.commits.get(id) {
            Some(bind) if bind.step == Step::Sent => {}
            Some(_) if self.commits.setback_of(id).is_some() => self.pursue_withdrawal(id, now),
            Some(_) => self.send_bind(id),
            None => {
                pod.wait
                    .iter_mut()
                    .flat_map(|wait| &mut wait.refusal)
                    .for_each(|refusal| refusal.backing_off = false);
                pod.gang.inspect(|gang| self.gangs.touch(*gang));
            }
        }
    }
}
