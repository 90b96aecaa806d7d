//! What each namespace's holds have kept idle, so that none can do so without bound.
//!
//! Idle time is counted in seconds of the whole cluster: half of its GPUs for an hour are 1,800. It counts only while
//! somebody else waits. When a hold ends, its namespace owes that time, and the debt shrinks at a fixed rate.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::base::after;

/// So in the long run, a namespace keeps at most this share of the cluster idle in vain.
const REPAID_PER_SECOND: f64 = 0.02;
/// What idle time counts for if the resources then go to the pods that they were held for.
const WEIGHT_IF_USED: f64 = 0.1;
/// No hold begins while its namespace owes more than this part of `maxIdleTime`.
const BEGINS_BELOW: f64 = 1.0 / 8.0;

#[derive(Debug, Clone, Default)]
pub(super) struct IdleTime {
    now: Timestamp,
    /// The seconds so far in which somebody has waited.
    clock: f64,
    /// When each namespace's debt will have been repaid.
    repaid_at: BTreeMap<Arc<str>, Timestamp>,
}

/// One hold's idle time.
#[derive(Debug, Clone, Default)]
pub(super) struct Meter {
    /// The share of the cluster that the hold has, and the most that it has had.
    share: f64,
    peak: f64,
    /// The idle time up to this reading of the clock.
    total: f64,
    clock: f64,
    /// How much of its peak has been put to use, from 0 to 1.
    used: f64,
}

impl Meter {
    /// Notes that pods have started with this share of the cluster.
    pub(super) fn note_use(&mut self, share: f64) {
        self.used = if share >= self.peak { 1.0 } else { share / self.peak };
    }
}

impl IdleTime {
    /// `has_anybody_waited` is about the time since the last call.
    pub(super) fn advance(&mut self, now: Timestamp, has_anybody_waited: bool) {
        if has_anybody_waited {
            self.clock += now.duration_since(self.now).as_secs_f64();
        }
        self.now = now;
    }

    pub(super) fn now(&self) -> Timestamp {
        self.now
    }

    pub(super) fn read(&self, meter: &Meter) -> f64 {
        meter.total + meter.share * (self.clock - meter.clock)
    }

    pub(super) fn set_share(&self, meter: &mut Meter, share: f64) {
        *meter = Meter {
            share,
            peak: meter.peak.max(share),
            total: self.read(meter),
            clock: self.clock,
            ..*meter
        };
    }

    /// Call when a hold ends.
    pub(super) fn charge(&mut self, namespace: &Arc<str>, meter: &Meter) {
        let seconds = self.read(meter) * (1.0 - meter.used * (1.0 - WEIGHT_IF_USED));
        if seconds > 0.0 {
            self.repaid_at.retain(|_, time| *time > self.now);
            let time = self.repaid_at.entry(namespace.clone()).or_insert(self.now);
            *time = after(*time, time_to_repay(seconds));
        }
    }

    pub(super) fn debt(&self, namespace: &str) -> f64 {
        let repaid_at = self.repaid_at.get(namespace).copied().unwrap_or(self.now);
        REPAID_PER_SECOND * repaid_at.duration_since(self.now).as_secs_f64().max(0.0)
    }

    /// From when on a namespace may begin a hold.
    pub(super) fn begins_at(&self, namespace: &str, max_idle: Duration) -> Timestamp {
        let allowed = time_to_repay(max_idle.as_secs_f64() * BEGINS_BELOW);
        self.repaid_at
            .get(namespace)
            .and_then(|time| time.checked_sub(allowed).ok())
            .unwrap_or(Timestamp::MIN)
    }
}

fn time_to_repay(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds / REPAID_PER_SECOND).unwrap_or(Duration::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hour(count: i64) -> Timestamp {
        Timestamp::constant(3600 * count, 0)
    }

    #[test]
    fn a_namespace_owes_what_it_has_kept_from_others_and_less_if_it_then_uses_it() {
        for (used_share, hours_to_repay) in [(0.0, 50.0), (0.25, 27.5), (0.5, 5.0)] {
            let (mut idle, mut meter) = (IdleTime::default(), Meter::default());
            idle.set_share(&mut meter, 0.5);
            idle.advance(hour(7), false);
            idle.advance(hour(9), true);
            meter.note_use(used_share);
            idle.charge(&"ml".into(), &meter);
            let rest = idle.begins_at("ml", Duration::ZERO).duration_since(hour(9)).as_secs_f64();
            assert!((rest / 3600.0 - hours_to_repay).abs() < 1e-6, "{rest}");
            assert_eq!((idle.debt("other"), idle.begins_at("other", Duration::ZERO)), (0.0, Timestamp::MIN));
        }
    }
}
