//! Deadlines, on the time that the caller passes in.

use std::{collections::BTreeSet, hash::Hash, time::Duration};

use foldhash::HashMap;
use jiff::Timestamp;

pub(crate) fn after(time: Timestamp, delay: Duration) -> Timestamp {
    time.checked_add(delay).unwrap_or(Timestamp::MAX)
}

pub(crate) fn earliest(deadlines: impl IntoIterator<Item = Option<Timestamp>>) -> Option<Timestamp> {
    deadlines.into_iter().flatten().min()
}

/// The first pause before a request is sent again.
pub(crate) const FIRST_REPEAT: Duration = Duration::from_millis(250);
/// The first pause before a plan or a search is tried again.
pub(crate) const FIRST_RETRY: Duration = Duration::from_secs(1);
pub(crate) const MAX_DELAY: Duration = Duration::from_secs(16);

/// `first`, doubled after each failure but the first, up to `cap`.
pub(crate) fn backoff(first: Duration, cap: Duration, failures: u32) -> Duration {
    first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(cap)
}

/// The pause that fruitless work earns, in nodes and pods looked at. Doing the work takes a fraction of that.
pub(crate) fn pause_for(work: usize) -> Duration {
    Duration::from_micros(1).saturating_mul(work.try_into().unwrap_or(u32::MAX))
}

/// At most one deadline per key.
#[derive(Debug, Clone)]
pub(crate) struct Timers<K> {
    by_time: BTreeSet<(Timestamp, K)>,
    by_key: HashMap<K, Timestamp>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_time: BTreeSet::new(), by_key: HashMap::default() }
    }
}

impl<K: Copy + Ord + Hash> Timers<K> {
    pub(crate) fn set(&mut self, key: K, time: Timestamp) {
        self.cancel(key);
        self.by_key.insert(key, time);
        self.by_time.insert((time, key));
    }

    /// Sets it unless it is set to an earlier time.
    pub(crate) fn set_earlier(&mut self, key: K, time: Timestamp) {
        if self.by_key.get(&key).is_none_or(|known| time < *known) {
            self.set(key, time);
        }
    }

    /// Moves all that are earlier to this time.
    pub(crate) fn postpone_to(&mut self, time: Timestamp) {
        for key in std::iter::from_fn(|| self.pop_due(time)).collect::<Vec<_>>() {
            self.set(key, time);
        }
    }

    /// In the order of their times.
    pub(crate) fn keys(&self) -> impl Iterator<Item = K> {
        self.by_time.iter().map(|(_, key)| *key)
    }

    pub(crate) fn is_set(&self, key: K) -> bool {
        self.by_key.contains_key(&key)
    }

    pub(crate) fn cancel(&mut self, key: K) {
        if let Some(time) = self.by_key.remove(&key) {
            self.by_time.remove(&(time, key));
        }
    }

    pub(crate) fn next(&self) -> Option<Timestamp> {
        self.by_time.first().map(|(time, _)| *time)
    }

    pub(crate) fn pop_due(&mut self, now: Timestamp) -> Option<K> {
        let (_, key) = *self.by_time.first().filter(|(time, _)| *time <= now)?;
        self.cancel(key);
        Some(key)
    }
}
