//! Evictions out, and their outcomes back.

use std::sync::Arc;

use jiff::Timestamp;
use lockstep_apis::rest::HoldPurpose;

use super::Scheduler;
use crate::{
    decision::Outcome,
    effect::{Effect, Evict},
    event::EvictOutcome,
    model::PodId,
    time::after,
};

impl Scheduler {
    /// `reasons` are those of the condition and of the event.
    pub(super) fn evict(
        &mut self,
        pods: &[PodId],
        subject: Arc<str>,
        (reason, event_reason): (&'static str, &'static str),
        message: Arc<str>,
        scheduler_name: Arc<str>,
        now: Timestamp,
    ) {
        for &id in pods {
            let (message, scheduler_name) = (message.clone(), scheduler_name.clone());
            let evict = Evict {
                pod: self.model.pods[id].object.clone(),
                reason,
                event_reason,
                message,
                scheduler_name,
            };
            self.evictions.begin(id, evict.clone());
            self.effects.push(Effect::Evict(evict));
            self.model.budgets.spend(&self.model.pods[id]);
            self.member_lost(id, now);
            self.set_deleted(id, Some(after(now, self.model.pods[id].tenure.grace)));
        }
        self.decisions.push(subject, Outcome::Evicts(pods.len(), message));
    }

    pub(super) fn evict_finished(&mut self, uid: &str, outcome: EvictOutcome, now: Timestamp) {
        let Some(id) = self.model.pods.find(uid) else { return };
        match outcome {
            EvictOutcome::Done => {}
            EvictOutcome::Unsettled => self.evictions.repeat_later(id, now),
            EvictOutcome::Refused(cause) => {
                if self.evictions.end(id) {
                    self.contests.reprieve_ends = Some(self.evictions.note_refusal(id, now));
                    self.set_deleted(id, None);
                    self.holds
                        .displaced
                        .extend(self.holds.owners(|_, wish| wish.purpose == HoldPurpose::Preemption));
                    let subject = format!("pod {}", self.model.pods[id].object).into();
                    self.decisions.push(subject, Outcome::CannotEvict(cause));
                }
            }
        }
    }

    fn set_deleted(&mut self, id: PodId, deleted: Option<Timestamp>) {
        self.model.reseat(id, |pod| (pod.terminating, pod.tenure.deleted) = (deleted.is_some(), deleted));
        self.contests.stir();
        self.model.pods[id].gang.inspect(|gang| self.gangs.touch(*gang));
    }
}
