//! Keeps a lasting fault from filling the log or the API server.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash},
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

/// Well within the hour for which the API server keeps an event.
const QUIET_PERIOD: Duration = Duration::from_secs(600);
const CAPACITY: usize = 4096;

/// The hashes of what was said lately.
#[derive(Default)]
pub(crate) struct Deduplicator(Mutex<HashMap<u64, Instant>>);

impl Deduplicator {
    /// Whether to say this now. At capacity the oldest is forgotten, so that one pod's flood silences no other.
    pub(crate) fn is_new(&self, key: impl Hash) -> bool {
        self.is_new_at(key, Instant::now())
    }

    fn is_new_at(&self, key: impl Hash, now: Instant) -> bool {
        let mut said = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = said.hasher().hash_one(key);
        if said.get(&key).is_some_and(|until| *until > now) {
            return false;
        }
        said.retain(|_, until| *until > now);
        if said.len() >= CAPACITY
            && let Some((&oldest, _)) = said.iter().min_by_key(|(_, until)| **until)
        {
            said.remove(&oldest);
        }
        said.insert(key, now + QUIET_PERIOD);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_waits_for_the_quiet_period_and_a_flood_hides_nothing_new() {
        let (dedup, now) = (Deduplicator::default(), Instant::now());
        assert!(dedup.is_new_at("a", now));
        assert!(!dedup.is_new_at("a", now + QUIET_PERIOD / 2));
        assert!(dedup.is_new_at("a", now + QUIET_PERIOD));

        assert!((0..CAPACITY + 9).all(|key| dedup.is_new_at(key, now)));
        assert_eq!(dedup.0.lock().unwrap().len(), CAPACITY);
    }
}
