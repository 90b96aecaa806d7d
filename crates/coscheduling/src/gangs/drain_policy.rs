//! The settings by which a waiting group drains nodes.

use std::time::Duration;

use jiff::Timestamp;
use lockstep_apis::config::CoschedulingArgs;

/// Shorter rounds and rests would keep the scheduler busy for nothing.
const SHORTEST: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct DrainPolicy {
    /// When its oldest waiting pod was created.
    pub since: Timestamp,
    /// The length of a NonStrict gang's rounds, and of its rests, until it starves.
    pub non_strict: Option<Duration>,
    pub starvation_timeout: Option<Duration>,
    pub max_hold: Duration,
    pub max_idle: Duration,
}

impl DrainPolicy {
    /// `None` if the group never drains nodes.
    pub(crate) fn new(
        since: Timestamp,
        non_strict: Option<Duration>,
        has_queue: bool,
        args: &CoschedulingArgs,
    ) -> Option<Self> {
        let usable = |length: Duration| if length.is_zero() { None } else { Some(length.max(SHORTEST)) };
        let max_hold = usable(args.max_hold_time)?;
        let non_strict = non_strict.and_then(usable).map(|length| length.min(max_hold));
        let starvation_timeout = usable(args.starvation_timeout);
        if !has_queue {
            non_strict.or(starvation_timeout)?;
        }
        Some(Self { since, non_strict, starvation_timeout, max_hold, max_idle: args.max_idle_time })
    }

    /// The same for a group that must not wait for its first round.
    pub(super) fn starving(self) -> Self {
        let since = self.since.checked_sub(self.starvation_timeout.unwrap_or_default()).unwrap_or(self.since);
        Self { since, ..self }
    }
}
