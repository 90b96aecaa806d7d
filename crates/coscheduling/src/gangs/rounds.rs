//! When a waiting group holds nodes, and when it lets go so that those behind it get their turn.
//!
//! Rounds are counted from the creation of its oldest waiting pod, so no restart or edit gives it a longer one.

use std::time::Duration;

use jiff::Timestamp;
use lockstep_apis::{config::CoschedulingArgs, rest::HoldPurpose};

use crate::base::after;

/// Shorter rounds and rests would keep the scheduler busy for nothing.
const SHORTEST: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Rounds {
    since: Timestamp,
    /// The length of a NonStrict gang's rounds, and of its rests.
    non_strict: Option<Duration>,
    starvation_timeout: Option<Duration>,
    max_hold: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Round {
    /// `None` in a rest.
    pub purpose: Option<HoldPurpose>,
    pub ends: Timestamp,
}

impl Rounds {
    /// `None` if the group never holds nodes.
    pub(crate) fn new(
        since: Timestamp,
        non_strict: Option<Duration>,
        args: &CoschedulingArgs,
    ) -> Option<Self> {
        let usable = |length: Duration| (!length.is_zero()).then(|| length.max(SHORTEST));
        let max_hold = usable(args.max_hold_time)?;
        let non_strict = non_strict.and_then(usable).map(|length| length.min(max_hold));
        let starvation_timeout = usable(args.starvation_timeout);
        non_strict.or(starvation_timeout).map(|_| Self { since, non_strict, starvation_timeout, max_hold })
    }

    /// Counts from an earlier pod if there was one, so that replacing pods does not prolong a round.
    pub(crate) fn continuing(self, earlier: Option<Self>) -> Self {
        Self { since: earlier.map_or(self.since, |earlier| earlier.since.min(self.since)), ..self }
    }

    pub(crate) fn is_non_strict(&self) -> bool {
        self.non_strict.is_some()
    }

    pub(crate) fn at(&self, now: Timestamp) -> Round {
        let waited = Duration::try_from(now.duration_since(self.since)).unwrap_or_default().as_millis();
        let cycle = |start: u128, length: Duration, rest: Duration, purpose| {
            let (length, period) = (length.as_millis(), length.as_millis() + rest.as_millis());
            let begun = waited - (waited - start) % period;
            if waited < begun + length { (Some(purpose), begun + length) } else { (None, begun + period) }
        };
        // A NonStrict gang begins to starve only after a rest, so that no hold outlasts the cap.
        let starves_at = self.starvation_timeout.map_or(u128::MAX, |timeout| {
            timeout.as_millis().next_multiple_of(self.non_strict.map_or(1, |length| 2 * length.as_millis()))
        });
        let (purpose, ends) = match (self.non_strict, self.starvation_timeout) {
            (_, Some(rest)) if waited >= starves_at => {
                cycle(starves_at, self.max_hold, rest, HoldPurpose::Starvation)
            }
            (Some(length), _) => cycle(0, length, length, HoldPurpose::NonStrict),
            (None, _) => (None, starves_at),
        };
        Round { purpose, ends: after(self.since, Duration::from_millis(ends.try_into().unwrap_or(u64::MAX))) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first rounds and rests under the default arguments, each with the minute at which it ends.
    fn schedule(non_strict_minutes: Option<u64>) -> [(Option<HoldPurpose>, i64); 5] {
        let length = non_strict_minutes.map(|minutes| Duration::from_secs(60 * minutes));
        let rounds = Rounds::new(Timestamp::UNIX_EPOCH, length, &CoschedulingArgs::default()).unwrap();
        let mut now = Timestamp::UNIX_EPOCH;
        [(); 5].map(|()| {
            let round = rounds.at(now);
            now = round.ends;
            (round.purpose, now.as_second() / 60)
        })
    }

    #[test]
    fn every_round_is_capped_and_followed_by_a_rest() {
        let (non_strict, starving) = (Some(HoldPurpose::NonStrict), Some(HoldPurpose::Starvation));
        assert_eq!(schedule(None), [(None, 5), (starving, 20), (None, 25), (starving, 40), (None, 45)]);
        assert_eq!(
            schedule(Some(2)),
            [(non_strict, 2), (None, 4), (non_strict, 6), (None, 8), (starving, 23)]
        );
        assert_eq!(
            schedule(Some(600)),
            [(non_strict, 15), (None, 30), (starving, 45), (None, 50), (starving, 65)]
        );
    }
}
