//! When a waiting group holds nodes, and when it lets go so that those behind it get their turn.
//!
//! A *round* is reviewed at its deadline. It goes on if it is making progress. Otherwise the group rests, and for twice
//! as long after each round that has cost others something.

use std::time::Duration;

use jiff::Timestamp;
use lockstep_apis::rest::HoldPurpose;

use crate::{
    base::{after, backoff},
    gangs::DrainPolicy,
};

const LONGEST_REST: Duration = Duration::from_secs(8 * 3600);

/// It lasts for as long as the group waits, so replacing pods prolongs no round and shortens no rest.
#[derive(Debug, Clone, Default)]
pub(super) struct Rounds {
    /// When its oldest pod so far was created.
    since: Option<Timestamp>,
    current: Option<Round>,
    rests_until: Timestamp,
    failures: u32,
    /// Whether its last round ended only so that another group could have a turn.
    has_made_way: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Round {
    purpose: HoldPurpose,
    deadline: Timestamp,
    /// The most that its hold has had, and when a review last found more.
    filled: f64,
    progressed_at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Resting(Timestamp),
    /// It has not waited long enough, and outranks nobody who waits.
    Early,
    Draining(HoldPurpose, Timestamp),
}

/// What lets a group hold before it has waited long.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Urge {
    Nothing,
    OutranksAWaiter,
    /// Its queue is.
    IsBelowMinimum,
}

/// What a review finds.
pub(super) struct Review {
    pub filled: f64,
    /// That of any pod like those that the hold waits for, among those that have ended during the round. Where jobs run
    /// for hours, hours without an exit are no sign that the rest never end.
    pub longest_run: Duration,
    pub has_overspent: bool,
    /// Whether it has kept from others any of what it mainly waits for.
    pub is_costly: bool,
    /// Whether another group waits to drain nodes.
    pub is_in_the_way: bool,
}

impl Rounds {
    pub(super) fn starves_at(&mut self, policy: &DrainPolicy) -> Option<Timestamp> {
        let since = *self.since.insert(self.since.map_or(policy.since, |since| since.min(policy.since)));
        policy.starvation_timeout.map(|timeout| after(since, timeout))
    }

    pub(super) fn phase(&mut self, policy: &DrainPolicy, urge: Urge, now: Timestamp) -> Phase {
        // A round is not reviewed if its group could not be tried at the deadline.
        if let Some(round) = self.current.take_if(|round| round.deadline <= now) {
            self.rests_until = after(round.deadline, usual_rest(round.purpose, policy));
        }
        if now < self.rests_until {
            return Phase::Resting(self.rests_until);
        }
        let purpose = match policy.non_strict {
            _ if urge == Urge::IsBelowMinimum => HoldPurpose::QueueMinimum,
            _ if self.starves_at(policy).is_some_and(|time| time <= now) => HoldPurpose::Starvation,
            Some(length) => return non_strict_phase(self.since.unwrap_or(policy.since), length, now),
            None if policy.starvation_timeout.is_none() => return Phase::Early,
            None if urge == Urge::OutranksAWaiter || self.current.is_some() => HoldPurpose::Priority,
            None => return Phase::Early,
        };
        match self.current {
            // A queue can cross its minimum again and again, which must not put the review off.
            Some(round)
                if round.purpose == purpose
                    || [round.purpose, purpose].contains(&HoldPurpose::QueueMinimum) =>
            {
                Phase::Draining(purpose, round.deadline)
            }
            _ => Phase::Draining(purpose, after(now, policy.max_hold)),
        }
    }

    /// Notes that the group holds nodes. What it finds free at once is no progress.
    pub(super) fn hold(&mut self, purpose: HoldPurpose, deadline: Timestamp, filled: f64, now: Timestamp) {
        let round = self.current.get_or_insert(Round { purpose, deadline, filled, progressed_at: now });
        round.purpose = purpose;
        round.deadline = deadline;
    }

    pub(super) fn has_made_way(&self) -> bool {
        self.has_made_way
    }

    /// Ends a round that the group has lost through no fault of its own.
    pub(super) fn abandon(&mut self) {
        self.current = None;
    }

    /// Returns the round's new deadline, or else when the group may begin the next.
    pub(super) fn review(
        &mut self,
        policy: &DrainPolicy,
        review: &Review,
        now: Timestamp,
    ) -> Result<Timestamp, Timestamp> {
        let Some(mut round) = self.current.take() else { return Err(now) };
        if review.filled > round.filled {
            round.filled = review.filled;
            round.progressed_at = now;
        }
        let is_making_progress = now <= after(round.progressed_at, review.longest_run);
        // A NonStrict gang lets go at its waiting time whatever happens, as in Koordinator.
        let is_timed = round.purpose == HoldPurpose::NonStrict;
        if is_making_progress && !is_timed && !review.has_overspent {
            round.deadline = after(now, policy.max_hold);
            self.current = Some(round);
            return Ok(round.deadline);
        }
        let mut rest = usual_rest(round.purpose, policy);
        self.has_made_way = !is_timed && !review.is_costly;
        if !is_timed && review.is_costly {
            self.failures = self.failures.saturating_add(1);
            rest = backoff(rest, LONGEST_REST.max(rest), self.failures);
        } else if !is_timed && !review.is_in_the_way {
            rest = Duration::ZERO;
        }
        self.rests_until = after(now, rest);
        Err(self.rests_until)
    }
}

/// A NonStrict gang holds and rests in turns from its creation, so no restart gives it a longer round.
fn non_strict_phase(since: Timestamp, length: Duration, now: Timestamp) -> Phase {
    let waited = Duration::try_from(now.duration_since(since)).unwrap_or_default();
    let turn = u32::try_from(waited.as_millis() / length.as_millis()).unwrap_or(u32::MAX);
    let end = after(since, length.saturating_mul(turn.saturating_add(1)));
    if turn.is_multiple_of(2) { Phase::Draining(HoldPurpose::NonStrict, end) } else { Phase::Resting(end) }
}

fn usual_rest(purpose: HoldPurpose, policy: &DrainPolicy) -> Duration {
    let rest = if purpose == HoldPurpose::NonStrict { policy.non_strict } else { policy.starvation_timeout };
    rest.unwrap_or(policy.max_hold)
}

#[cfg(test)]
mod tests {
    use lockstep_apis::config::CoschedulingArgs;

    use super::*;

    /// The minutes at which a starving group's first rounds begin and end, under the default arguments.
    fn schedule(review_at: impl Fn(i64) -> Review) -> [(i64, i64); 3] {
        let policy =
            DrainPolicy::new(Timestamp::UNIX_EPOCH, None, false, &CoschedulingArgs::default()).unwrap();
        let mut rounds = Rounds::default();
        let mut now = rounds.starves_at(&policy).unwrap();
        [(); 3].map(|()| {
            let Phase::Draining(purpose, mut deadline) = rounds.phase(&policy, Urge::Nothing, now) else {
                panic!("{now}")
            };
            let began = now.as_second() / 60;
            rounds.hold(purpose, deadline, review_at(began).filled, now);
            loop {
                match rounds.review(&policy, &review_at(deadline.as_second() / 60), deadline) {
                    Ok(next) => deadline = next,
                    Err(next) => break now = next,
                }
            }
            (began, deadline.as_second() / 60)
        })
    }

    const STUCK: Review = Review {
        filled: 0.0,
        longest_run: Duration::ZERO,
        has_overspent: false,
        is_costly: true,
        is_in_the_way: false,
    };

    #[test]
    fn rests_double_only_after_rounds_that_cost_something() {
        assert_eq!(schedule(|_| STUCK), [(5, 20), (25, 40), (50, 65)]);
        assert_eq!(schedule(|_| Review { is_costly: false, ..STUCK }), [(5, 20), (20, 35), (35, 50)]);
        let in_the_way = |_| Review { is_costly: false, is_in_the_way: true, ..STUCK };
        assert_eq!(schedule(in_the_way), [(5, 20), (25, 40), (45, 60)]);
    }

    #[test]
    fn a_round_goes_on_while_it_gains_and_for_as_long_again_as_jobs_run_unless_it_costs_too_much() {
        let gains = |minute: i64| Review { filled: minute.min(50) as f64, ..STUCK };
        assert_eq!(schedule(gains)[0], (5, 65));
        let hours = |minute| Review { longest_run: Duration::from_secs(7200), ..gains(minute) };
        assert_eq!(schedule(hours)[0], (5, 185));
        assert_eq!(schedule(|minute| Review { has_overspent: minute > 30, ..hours(minute) })[0], (5, 35));
    }
}
