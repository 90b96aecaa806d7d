//! What a Lease's contents mean, and what to write into it. No I/O and no clock.
//!
//! The timestamps in a Lease come from other machines' clocks, so they are only ever compared for change.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use tokio::time::Instant;

/// The count of transitions at a release, a colon, and the leader's note. Other programs keep annotations when they
/// take the Lease, so the count tells whether the note is from the last leader.
const NOTE: &str = "scheduling.lockstep/handover";

/// Who holds the Lease; an empty name means that it was released.
pub(super) fn holder(spec: &LeaseSpec) -> Option<&str> {
    spec.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// Tells from successive readings of a Lease whether somebody else holds it.
#[derive(Debug, Default)]
pub struct Observer {
    last: Option<LeaseSpec>,
    /// Another holder, and how long after which moment it may still be writing.
    claim: Option<(String, Instant, Duration)>,
}

impl Observer {
    /// Takes in a reading of the Lease (`None` if it does not exist) that had arrived by `now`. Returns
    /// the holder to wait for, or `None` if the Lease may be taken. `own_duration` applies if the Lease has none.
    pub fn observe(
        &mut self,
        spec: Option<&LeaseSpec>,
        identity: &str,
        own_duration: Duration,
        now: Instant,
    ) -> Option<&str> {
        if spec != self.last.as_ref() {
            self.last = spec.cloned();
            self.claim = match spec {
                Some(spec) => holder(spec)
                    .filter(|holder| *holder != identity)
                    .map(|holder| (holder.to_owned(), now, duration(spec).unwrap_or(own_duration))),
                // Deleting a Lease does not stop its holder, who may have renewed it just before.
                None => self.claim.take().map(|(holder, _, duration)| (holder, now, duration)),
            };
        }
        let (holder, since, duration) = self.claim.as_ref()?;
        (now.saturating_duration_since(*since) < *duration).then_some(holder)
    }

    /// When the holder's claim ends, unless it renews the Lease.
    pub fn expiry(&self) -> Option<Instant> {
        self.claim.as_ref().map(|(_, since, duration)| *since + *duration)
    }

    /// Gives the holder a whole lease duration again.
    pub(super) fn restart_wait(&mut self, now: Instant) {
        if let Some((_, since, _)) = &mut self.claim {
            *since = now;
        }
    }
}

fn duration(spec: &LeaseSpec) -> Option<Duration> {
    u64::try_from(spec.lease_duration_seconds?).ok().filter(|seconds| *seconds > 0).map(Duration::from_secs)
}

/// The contents after `identity` takes or renews the Lease.
pub(super) fn claimed(
    previous: Option<&LeaseSpec>,
    identity: &str,
    duration: Duration,
    now: Timestamp,
) -> LeaseSpec {
    let mut spec = previous.cloned().unwrap_or_default();
    if holder(&spec) != Some(identity) {
        spec.holder_identity = Some(identity.to_owned());
        spec.acquire_time = Some(MicroTime(now));
        spec.lease_transitions =
            Some(previous.map_or(0, |it| it.lease_transitions.unwrap_or(0).saturating_add(1)));
    }
    // Rounding down could let a standby in before the renewal deadline.
    spec.lease_duration_seconds =
        Some(duration.as_nanos().div_ceil(1_000_000_000).try_into().unwrap_or(i32::MAX));
    spec.renew_time = Some(MicroTime(now));
    spec
}

/// The contents after the holder gives the Lease up, as client-go writes them.
pub(super) fn released(previous: &LeaseSpec, now: Timestamp) -> LeaseSpec {
    LeaseSpec {
        holder_identity: Some(String::new()),
        lease_duration_seconds: Some(1),
        acquire_time: Some(MicroTime(now)),
        renew_time: Some(MicroTime(now)),
        ..previous.clone()
    }
}

pub(super) fn put_note(lease: &mut Lease, note: &str) {
    let text = format!("{}:{note}", transitions(lease));
    lease.metadata.annotations.get_or_insert_default().insert(NOTE.to_owned(), text);
}

/// Removes any note, and returns it if the last holder left it.
pub(super) fn take_note(lease: &mut Lease) -> Option<String> {
    let text = lease.metadata.annotations.as_mut()?.remove(NOTE)?;
    let note = text.strip_prefix(&format!("{}:", transitions(lease)))?;
    holder(lease.spec.as_ref()?).is_none().then(|| note.to_owned())
}

fn transitions(lease: &Lease) -> i32 {
    lease.spec.as_ref().and_then(|spec| spec.lease_transitions).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: Duration = Duration::from_secs(15);

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn held_by(identity: &str, renewed: i64) -> LeaseSpec {
        claimed(None, identity, Duration::from_secs(30), at(renewed))
    }

    /// Whether the Lease may be taken after each reading, made at the given second.
    fn free<const N: usize>(readings: [(u64, Option<&LeaseSpec>); N]) -> [bool; N] {
        let (mut observer, start) = (Observer::default(), Instant::now());
        readings.map(|(second, spec)| {
            observer.observe(spec, "me", OWN, start + Duration::from_secs(second)).is_none()
        })
    }

    #[test]
    fn an_absent_released_or_own_lease_is_free() {
        let other = held_by("other", 0);
        assert_eq!(free([(0, None)]), [true]);
        assert_eq!(free([(0, Some(&held_by("me", 0)))]), [true]);
        assert_eq!(free([(0, Some(&other)), (1, Some(&released(&other, at(1))))]), [false, true]);
    }

    #[test]
    fn a_holder_is_outwaited_for_its_own_duration_whatever_its_clock_says() {
        for renewed in [0, 4_000_000_000] {
            let spec = Some(&held_by("other", renewed));
            assert_eq!(free([(0, spec), (29, spec), (30, spec)]), [false, false, true]);
        }
        let spec = Some(&LeaseSpec { lease_duration_seconds: None, ..held_by("other", 0) });
        assert_eq!(free([(0, spec), (14, spec), (15, spec)]), [false, false, true]);
    }

    #[test]
    fn a_renewal_or_a_deletion_restarts_the_wait() {
        for next in [Some(&held_by("other", 1)), None] {
            let readings = [(0, Some(&held_by("other", 0))), (20, next), (49, next), (50, next)];
            assert_eq!(free(readings), [false, false, false, true]);
        }
    }

    #[test]
    fn a_note_counts_only_if_nobody_has_led_since() {
        let first = held_by("a", 0);
        let second = claimed(Some(&released(&first, at(1))), "b", OWN, at(2));
        for (spec, expected) in
            [(released(&first, at(1)), Some("7")), (released(&second, at(3)), None), (first.clone(), None)]
        {
            let mut lease = Lease { spec: Some(first.clone()), ..Lease::default() };
            put_note(&mut lease, "7");
            lease.spec = Some(spec);
            assert_eq!(take_note(&mut lease).as_deref(), expected);
            assert_eq!(take_note(&mut lease), None);
        }
    }

    #[test]
    fn only_a_change_of_holder_counts_as_a_transition() {
        let first = claimed(None, "a", Duration::from_millis(1500), at(0));
        assert_eq!((first.lease_transitions, first.lease_duration_seconds), (Some(0), Some(2)));
        let renewed = claimed(Some(&first), "a", OWN, at(1));
        assert_eq!((renewed.lease_transitions, &renewed.acquire_time), (Some(0), &first.acquire_time));
        let taken = claimed(Some(&renewed), "b", OWN, at(2));
        assert_eq!((taken.lease_transitions, taken.acquire_time), (Some(1), Some(MicroTime(at(2)))));
    }
}
