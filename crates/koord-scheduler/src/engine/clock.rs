//! The core's time.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

/// Wall time that never goes back: the time at start, plus what the monotonic clock has counted since.
pub(super) struct Clock {
    wall: Timestamp,
    monotonic: Instant,
}

impl Clock {
    /// Waking up early is harmless, and keeps far deadlines within what an `Instant` can hold.
    const HORIZON: Duration = Duration::from_secs(3600);

    pub(super) fn start() -> Self {
        Self { wall: Timestamp::now(), monotonic: Instant::now() }
    }

    pub(super) fn now(&self) -> Timestamp {
        self.wall.checked_add(self.monotonic.elapsed()).unwrap_or(Timestamp::MAX)
    }

    pub(super) fn instant(&self, time: Timestamp) -> Instant {
        let since_start = Duration::try_from(time.duration_since(self.wall)).unwrap_or_default();
        self.monotonic + since_start.min(self.monotonic.elapsed() + Self::HORIZON)
    }
}
