//! The handle through which writers learn whether they may write.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

const REVOKED: u64 = 0;
const FOREVER: u64 = u64::MAX;

/// Whether this process leads. Clones share the answer, and any thread may ask.
#[derive(Debug, Clone)]
pub struct Leadership(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    origin: Instant,
    /// The renewal deadline, in nanoseconds after `origin`.
    until: AtomicU64,
    /// A latch, cancelled on acquisition.
    acquired: CancellationToken,
    /// From the renewal deadline until a standby may take the Lease.
    margin: Duration,
    inherited_note: OnceLock<String>,
    parting_note: OnceLock<String>,
}

impl Leadership {
    pub(super) fn new(margin: Duration) -> Self {
        Self(Arc::new(Shared {
            origin: Instant::now(),
            until: AtomicU64::new(REVOKED),
            acquired: CancellationToken::new(),
            margin,
            inherited_note: OnceLock::new(),
            parting_note: OnceLock::new(),
        }))
    }

    /// Whether this process leads and is within its renewal deadline. Ask before each write.
    ///
    /// It reads the clock itself, so a process that was frozen gets `false` even before the election's
    /// task has run again.
    pub fn is_valid(&self) -> bool {
        self.offset(Instant::now()) < self.0.until.load(Ordering::Acquire)
    }

    /// Completes once this process has become the leader. Once another has led since, it never leads again.
    pub async fn acquired(&self) {
        self.0.acquired.cancelled().await;
    }

    /// What the previous leader left for this one, if it released the Lease. Ask after [`acquired`](Self::acquired).
    pub fn inherited_note(&self) -> Option<&str> {
        self.0.inherited_note.get().map(String::as_str)
    }

    /// Leaves a short text for the next leader, should this one release the Lease. Only the first counts.
    pub fn leave_note(&self, note: String) {
        _ = self.0.parting_note.set(note);
    }

    pub(super) fn inherit(&self, note: String) {
        _ = self.0.inherited_note.set(note);
    }

    pub(super) fn parting_note(&self) -> Option<&str> {
        self.0.parting_note.get().map(String::as_str)
    }

    /// The renewal deadline and the earliest moment at which a standby can take over, unless there is no election.
    pub(super) fn term(&self) -> Option<(Instant, Instant)> {
        let until = Some(self.0.until.load(Ordering::Acquire)).filter(|until| *until != FOREVER)?;
        let deadline = self.0.origin + Duration::from_nanos(until);
        Some((deadline, deadline + self.0.margin))
    }

    /// Leads until `deadline`, or without end.
    pub(super) fn grant(&self, deadline: Option<Instant>) {
        self.0.until.store(deadline.map_or(FOREVER, |deadline| self.offset(deadline)), Ordering::Release);
        self.0.acquired.cancel();
    }

    pub(super) fn revoke(&self) {
        self.0.until.store(REVOKED, Ordering::Release);
    }

    fn offset(&self, instant: Instant) -> u64 {
        instant.saturating_duration_since(self.0.origin).as_nanos().try_into().unwrap_or(FOREVER)
    }
}
