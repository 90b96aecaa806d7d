//! Evictions that are decided and that the watch has not shown yet. Their pods already count as terminating.

use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;

use crate::{
    effect::Evict,
    model::PodId,
    time::{FIRST_REPEAT, MAX_DELAY, Timers, after, backoff},
};

const REPRIEVE: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Default)]
pub(crate) struct Evictions {
    /// With how often each has failed.
    pending: HashMap<PodId, (Evict, u32)>,
    pub repeats: Timers<PodId>,
    /// Until when a pod is passed over, since the API server refused to delete it.
    refused: HashMap<PodId, Timestamp>,
}

impl Evictions {
    pub(crate) fn get(&self, pod: PodId) -> Option<&Evict> {
        self.pending.get(&pod).map(|(evict, _)| evict)
    }

    pub(crate) fn begin(&mut self, pod: PodId, evict: Evict) {
        self.pending.insert(pod, (evict, 0));
    }

    pub(crate) fn repeat_later(&mut self, pod: PodId, now: Timestamp) {
        if let Some((_, failures)) = self.pending.get_mut(&pod) {
            *failures = failures.saturating_add(1);
            self.repeats.set(pod, after(now, backoff(FIRST_REPEAT, MAX_DELAY, *failures)));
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

    /// Returns whether it was pending.
    pub(crate) fn end(&mut self, pod: PodId) -> bool {
        self.repeats.cancel(pod);
        self.refused.remove(&pod);
        self.pending.remove(&pod).is_some()
    }
}
