//! Evictions out, their outcomes back, and cancelling those that are no longer needed.

use std::sync::Arc;

use jiff::Timestamp;
use lockstep_apis::{pod as api, rest::HoldPurpose};

use super::Scheduler;
use crate::{
    decision::Outcome,
    effect::Effect,
    event::EvictOutcome,
    eviction::{Cause, Eviction, Step, outlasts_system_grace},
    model::PodId,
    reason::EvictionMessage,
    time::after,
};

impl Scheduler {
    pub(super) fn evict(
        &mut self,
        pods: &[PodId],
        subject: Arc<str>,
        cause: Cause,
        message: &EvictionMessage,
        scheduler_name: Arc<str>,
        now: Timestamp,
    ) {
        for &id in pods {
            let pod = &self.model.pods[id];
            let evict = cause.evict(pod, message.shown_on(&pod.object), scheduler_name.clone());
            self.evictions.begin(id, evict.clone(), cause, pod.lifecycle.deleted);
            self.effects.push(Effect::Evict(evict));
            self.model.budgets.spend(pod);
            self.member_lost(id, now);
            self.set_terminating(id, true, None);
        }
        self.decisions.push(subject, Outcome::Evicts(pods.len(), message.text.clone()));
    }

    pub(super) fn evict_finished(&mut self, uid: &str, outcome: EvictOutcome, now: Timestamp) {
        let Some(id) = self.model.pods.find(uid) else { return };
        let Some(eviction) = self.evictions.get_mut(id) else { return };
        match outcome {
            EvictOutcome::Done => {
                eviction.step = Step::Landed;
                let grace = eviction.evict.grace.unwrap_or(self.model.pods[id].lifecycle.grace);
                self.evictions.repeats.cancel(id);
                self.set_terminating(id, true, Some(after(now, grace)));
            }
            EvictOutcome::Unsettled if eviction.step == Step::Recalled => self.keep_victim(id),
            EvictOutcome::Unsettled => self.evictions.repeat_later(id, now),
            EvictOutcome::Refused(cause) => {
                self.keep_victim(id);
                self.contests.reprieve_ends = Some(self.evictions.note_refusal(id, now));
                let subject = format!("pod {}", self.model.pods[id].object).into();
                self.decisions.push(subject, Outcome::CannotEvict(cause));
            }
        }
    }

    /// Ends an eviction that an update shows to be done, or else makes the update show the pod as terminating.
    pub(super) fn settle_eviction(&mut self, id: PodId, update: &mut api::Pod, now: Timestamp) {
        let Some(eviction) = self.evictions.get_mut(id) else { return };
        let is_too_slow =
            eviction.evict.grace.is_some() && outlasts_system_grace(update.lifecycle.deleted, now);
        if update.phase.has_ended() || (update.terminating && !is_too_slow) {
            // A pod that has ended by itself keeps its logs.
            if !update.terminating && eviction.step == Step::Sent {
                self.effects.push(Effect::RecallEviction(update.object.uid.clone()));
            }
            self.evictions.end(id);
        } else {
            eviction.shown = update.lifecycle.deleted;
            update.terminating = true;
            update.lifecycle.deleted = self.model.pods[id].lifecycle.deleted;
        }
    }

    pub(super) fn repeat_evictions(&mut self, now: Timestamp) {
        while let Some(id) = self.evictions.repeats.pop_due(now) {
            let cause = self.evictions.get(id).map(|eviction| eviction.cause);
            // It was above its gang's minimum when it was chosen, but a sibling may have ended since.
            if matches!(cause, Some(Cause::Preemption { is_system: false, may_break_gangs: false, .. }))
                && self.is_needed_by_its_gang(id)
            {
                self.cancel_eviction(id);
            } else if let Some(eviction) = self.evictions.get_mut(id) {
                eviction.step = Step::Sent;
                self.effects.push(Effect::Evict(eviction.evict.clone()));
            }
        }
    }

    /// Cancels the chosen evictions whose deletions have not landed. Returns whether there were any.
    pub(super) fn cancel_evictions(&mut self, is_chosen: impl Fn(PodId, &Eviction) -> bool) -> bool {
        let chosen = self.evictions.undelivered().filter(|(id, eviction)| is_chosen(*id, eviction));
        let pods: Vec<_> = chosen.map(|(id, _)| id).collect();
        for &id in &pods {
            self.cancel_eviction(id);
        }
        !pods.is_empty()
    }

    fn cancel_eviction(&mut self, id: PodId) {
        let Some(eviction) = self.evictions.get_mut(id) else { return };
        self.effects.push(Effect::RecallEviction(eviction.evict.pod.uid.clone()));
        if eviction.step == Step::Sent {
            eviction.step = Step::Recalled;
        } else {
            self.keep_victim(id);
        }
    }

    /// Whether the other running members fall short of the minimum of the pod's gang or role.
    fn is_needed_by_its_gang(&self, id: PodId) -> bool {
        let (pods, pod) = (&self.model.pods, &self.model.pods[id]);
        let Some(gang) = pod.gang.map(|gang| &self.gangs[gang]) else { return false };
        let Some(settings) = gang.settings() else { return true };
        let running = || gang.members.iter().map(|id| &pods[*id]).filter(|other| other.runs());
        let role_minimum = pod.role().and_then(|role| settings.spec.role_minimums.get(role));
        running().count() < settings.spec.min_members as usize
            || role_minimum.is_some_and(|minimum| {
                running().filter(|other| other.role() == pod.role()).count() < *minimum as usize
            })
    }

    /// The pod stays after all, so every preemptor that may have counted on its room plans again.
    fn keep_victim(&mut self, id: PodId) {
        let Some(eviction) = self.evictions.end(id) else { return };
        self.model.budgets.refund(&self.model.pods[id]);
        self.set_terminating(id, eviction.shown.is_some(), eviction.shown);
        self.holds.displaced.extend(self.holds.owners(|_, wish| wish.purpose == HoldPurpose::Preemption));
    }

    fn set_terminating(&mut self, id: PodId, terminating: bool, deleted: Option<Timestamp>) {
        let pod = &self.model.pods[id];
        if pod.terminating != terminating
            && let Some(gang) = pod.gang
        {
            self.gangs.touch(gang);
        }
        self.model.reseat(id, |pod| {
            pod.terminating = terminating;
            pod.lifecycle.deleted = deleted;
        });
        self.contests.stir();
    }
}
