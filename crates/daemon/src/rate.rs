//! The limit that `clientConnection.qps` and `burst` put on writes.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use lockstep_apis::config::ClientConnection;
use tokio::time::{Instant, sleep_until};

/// kube-scheduler's.
const DEFAULT_BURST: u32 = 100;
const LONGEST_INTERVAL: Duration = Duration::from_secs(3600);

/// A steady pace of requests, with bursts.
pub struct RateLimit {
    interval: Duration,
    /// How far ahead of the steady pace a burst may run.
    tolerance: Duration,
    /// When the next request would be due at the steady pace.
    due: Mutex<Instant>,
}

impl RateLimit {
    /// The limit that a config sets, if it sets one.
    pub fn new(connection: &ClientConnection) -> Option<Self> {
        Self::with_pace(connection.qps?, connection.burst)
    }

    /// One request in each `interval`, and up to `burst` at once.
    pub fn every(interval: Duration, burst: u32) -> Self {
        Self { interval, tolerance: interval * burst.saturating_sub(1), due: Mutex::new(Instant::now()) }
    }

    fn with_pace(qps: f64, burst: Option<u32>) -> Option<Self> {
        let interval = Duration::try_from_secs_f64(qps.recip()).ok()?.min(LONGEST_INTERVAL);
        let burst = burst.filter(|burst| *burst > 0).unwrap_or(DEFAULT_BURST);
        Some(Self::every(interval, burst))
    }

    /// Completes when the next request may go.
    pub async fn wait(&self) {
        let now = Instant::now();
        let delay = self.reserve(now);
        if !delay.is_zero() {
            sleep_until(now + delay).await;
        }
    }

    fn reserve(&self, now: Instant) -> Duration {
        let mut due = self.due.lock().unwrap_or_else(PoisonError::into_inner);
        let turn = (*due).max(now);
        *due = turn + self.interval;
        (turn - now).saturating_sub(self.tolerance)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_the_rest_keep_the_pace() {
        let (limit, now) = (RateLimit::with_pace(10.0, Some(2)).unwrap(), Instant::now());
        assert_eq!([(); 4].map(|()| limit.reserve(now).as_millis()), [0, 0, 100, 200]);
        assert!(limit.reserve(now + Duration::from_secs(1)).is_zero());
        assert!(RateLimit::with_pace(0.0, None).is_none() && RateLimit::with_pace(-1.0, None).is_none());
    }
}
