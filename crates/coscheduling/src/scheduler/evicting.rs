//! Evictions out, and their outcomes back.

use std::sync::Arc;

use jiff::Timestamp;

use super::Scheduler;
use crate::{
    decision::Outcome,
    effect::{Effect, Evict},
    event::EvictOutcome,
    model::PodId,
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
            self.member_lost(id, now);
            self.set_terminating(id, true);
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
                    self.set_terminating(id, false);
                    let subject = format!("pod {}", self.model.pods[id].object).into();
                    self.decisions.push(subject, Outcome::CannotEvict(cause));
                }
            }
        }
    }

    fn set_terminating(&mut self, id: PodId, terminating: bool) {
        self.model.reseat(id, |pod| pod.terminating = terminating);
        self.model.pods[id].gang.inspect(|gang| self.gangs.touch(*gang));
    }
}
