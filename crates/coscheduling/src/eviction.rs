//! Evictions that are decided and that the watch has not shown yet. Their pods already count as terminating.

use foldhash::HashMap;
use jiff::Timestamp;

use crate::{
    effect::Evict,
    model::PodId,
    time::{FIRST_REPEAT, MAX_DELAY, Timers, after, backoff},
};

#[derive(Debug, Clone, Default)]
pub(crate) struct Evictions {
    /// With how often each has failed.
    pending: HashMap<PodId, (Evict, u32)>,
    pub repeats: Timers<PodId>,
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

    /// Returns whether it was pending.
    pub(crate) fn end(&mut self, pod: PodId) -> bool {
        self.repeats.cancel(pod);
        self.pending.remove(&pod).is_some()
    }
}
