//! How often a waiting group's conditions are rewritten.
//!
//! A condition costs the API server more than two binds, and a message's counts change with every pod that comes or
//! goes. So a job that is still being created is left alone, and new counts follow at a slowing pace.

use std::time::Duration;

use jiff::Timestamp;
use lockstep_apis::explain::Cause;

use crate::base::after;

/// How long a group must be unchanged before its pods hear why they wait.
const QUIET: Duration = Duration::from_millis(500);
/// How long a group that keeps changing can put that off.
const MAX_POSTPONEMENT: Duration = Duration::from_secs(30);
const FIRST_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(60);
/// Keeps the rewrites of one huge gang to 100 a second.
const INTERVAL_PER_POD: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, Default)]
pub(super) struct Pacer {
    changing_since: Option<Timestamp>,
    cause: Option<Cause>,
    interval: Duration,
    next_rewrite: Option<Timestamp>,
}

impl Pacer {
    /// When to sync a group whose members or settings have just changed.
    pub(super) fn after_change(&mut self, now: Timestamp) -> Timestamp {
        let since = *self.changing_since.get_or_insert(now);
        after(now, QUIET).min(after(since, MAX_POSTPONEMENT))
    }

    /// When to sync a group around which the cluster has changed.
    pub(super) fn next_turn(&self, now: Timestamp) -> Timestamp {
        after(now, QUIET).max(self.next_rewrite.unwrap_or(now))
    }

    /// The cause at the last sync.
    pub(super) fn cause(&self) -> Option<Cause> {
        self.cause
    }

    /// Notes a sync, and says whether pods that already show a message may get another.
    pub(super) fn sync(&mut self, cause: Option<Cause>, pods: usize, now: Timestamp) -> bool {
        self.changing_since = None;
        let is_news = std::mem::replace(&mut self.cause, cause) != cause;
        if !is_news && self.next_rewrite.is_some_and(|time| now < time) {
            return false;
        }
        let was_quiet = self.next_rewrite.is_none_or(|time| now >= after(time, self.interval));
        self.interval =
            if is_news || was_quiet { FIRST_INTERVAL } else { (self.interval * 2).min(MAX_INTERVAL) };
        self.next_rewrite = Some(after(now, self.interval.max(INTERVAL_PER_POD.saturating_mul(pods as u32))));
        true
    }
}
