//! Evictions that are decided and that the watch has not shown yet. Their pods already count as terminating, but their
//! grace period begins only when the deletion lands. Until then an eviction can be cancelled.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use foldhash::HashMap;
use jiff::Timestamp;

use crate::{
    effect::Evict,
    gang::GroupId,
    model::{Pod, PodId, STUCK_AFTER},
    time::{FIRST_REPEAT, MAX_DELAY, Timers, after, backoff},
};

pub(crate) const STALLED: &str = "GangStalled";
const REPRIEVE: Duration = Duration::from_secs(300);
/// The longest grace period that a victim of a system class gets.
pub(crate) const SYSTEM_GRACE: Duration = Duration::from_secs(120);

/// Whether a deletion that is due at this time has a longer grace period than that. The margin allows for the API
/// server's clock.
pub(crate) fn outlasts_system_grace(deleted: Option<Timestamp>, now: Timestamp) -> bool {
    deleted > Some(after(now, SYSTEM_GRACE + STUCK_AFTER))
}

/// Why pods are evicted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Cause {
    Preemption { by: GroupId, is_system: bool, may_break_gangs: bool },
    Stall,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Step {
    /// The writer has it, and owes an outcome.
    Sent,
    /// It has failed, and will be repeated.
    Resting,
    /// It is cancelled, but the writer may have sent it. Its outcome will tell.
    Recalled,
    /// The API server has stored the deletion.
    Landed,
}

#[derive(Debug, Clone)]
pub(crate) struct Eviction {
    pub evict: Evict,
    pub cause: Cause,
    pub step: Step,
    pub failures: u32,
    /// The pod's `deletionTimestamp` as the watch shows it, if the eviction is to shorten a deletion under way.
    pub shown: Option<Timestamp>,
}

impl Eviction {
    pub(crate) fn is_for(&self, group: GroupId) -> bool {
        matches!(self.cause, Cause::Preemption { by, .. } if by == group)
    }
}

impl Cause {
    pub(crate) fn evict(self, pod: &Pod, message: Arc<str>, scheduler_name: Arc<str>) -> Evict {
        let (reason, event_reason) = match self {
            Self::Preemption { .. } => ("PreemptionByScheduler", "Preempted"),
            Self::Stall => (STALLED, STALLED),
        };
        let is_for_system = matches!(self, Self::Preemption { is_system: true, .. });
        let grace = is_for_system.then(|| pod.lifecycle.grace.min(SYSTEM_GRACE));
        Evict { pod: pod.object.clone(), grace, reason, event_reason, message, scheduler_name }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Evictions {
    pending: BTreeMap<PodId, Eviction>,
    pub repeats: Timers<PodId>,
    /// Until when a pod is passed over, since the API server refused to delete it.
    refused: HashMap<PodId, Timestamp>,
}

impl Evictions {
    pub(crate) fn get(&self, pod: PodId) -> Option<&Eviction> {
        self.pending.get(&pod)
    }

    pub(crate) fn get_mut(&mut self, pod: PodId) -> Option<&mut Eviction> {
        self.pending.get_mut(&pod)
    }

    /// Those that can still be cancelled.
    pub(crate) fn undelivered(&self) -> impl Iterator<Item = (PodId, &Eviction)> {
        let all = self.pending.iter().map(|(pod, eviction)| (*pod, eviction));
        all.filter(|(_, eviction)| matches!(eviction.step, Step::Sent | Step::Resting))
    }

    pub(crate) fn begin(&mut self, pod: PodId, evict: Evict, cause: Cause, shown: Option<Timestamp>) {
        self.pending.insert(pod, Eviction { evict, cause, step: Step::Sent, failures: 0, shown });
    }

    pub(crate) fn repeat_later(&mut self, pod: PodId, now: Timestamp) {
        if let Some(eviction) = self.pending.get_mut(&pod) {
            eviction.step = Step::Resting;
            eviction.failures = eviction.failures.saturating_add(1);
            self.repeats.set(pod, after(now, backoff(FIRST_REPEAT, MAX_DELAY, eviction.failures)));
        }
    }

    /// Such a pod is no victim for a while, or those chosen with it would be evicted for nothing again and again.
    pub(crate) fn was_refused(&self, pod: PodId, now: Timestamp) -> bool {
        self.refused.get(&pod).is_some_and(|time| now < *time)
    }

    /// Returns when that is over.
    pub(crate) fn note_refusal(&mut self, pod: PodId, now: Timestamp) -> Timestamp {
        *self.refused.entry(pod).insert_entry(after(now, REPRIEVE)).get()
    }

    pub(crate) fn end(&mut self, pod: PodId) -> Option<Eviction> {
        self.repeats.cancel(pod);
        self.refused.remove(&pod);
        self.pending.remove(&pod)
    }
}
