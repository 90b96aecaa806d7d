//! `BEMemoryEvict`: evicts best-effort pods while the node is short of memory.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use lockstep_apis::{
    colocation::MemoryPolicy,
    koordlet::{KubeQos, NodePod, Qos},
    meta::Uid,
};

use super::{cgroup_of, requests::Evictions};
use crate::{agent::Agent, cgroup::Layout, host::UnreadableFact};

const GATE: &str = "BEMemoryEvict";
/// For how long a pod is passed over after its eviction has failed.
const EVICTION_BACKOFF: Duration = Duration::from_secs(30);
/// A pod that is still there this long after its grace period will not free its memory soon.
const STUCK_AFTER_SECONDS: i64 = 60;

pub(super) struct Evictor {
    evictions: Evictions,
    cool_time: Duration,
    cool_until: Option<Instant>,
    /// The latest attempt to evict each pod. Only the node's pods are kept, which bounds the map.
    attempts: HashMap<Uid, Attempt>,
}

enum Attempt {
    /// With the note for its event. The watch may not show the eviction yet.
    Requested(String),
    BackingOff(Instant),
}

/// A best-effort pod that uses memory.
struct Candidate<T> {
    pod: T,
    priority: i32,
    used: i64,
    eligibility: Eligibility,
}

#[derive(Clone, Copy, PartialEq)]
enum Eligibility {
    Evictable,
    Terminating,
    Exempt,
}

impl Evictor {
    pub(super) fn new(evictions: Evictions, cool_time: Duration) -> Self {
        Self { evictions, cool_time, cool_until: None, attempts: HashMap::new() }
    }

    pub(super) fn step(
        &mut self,
        agent: &Agent,
        layout: &Layout,
        now: Instant,
    ) -> Result<(), UnreadableFact> {
        self.take_outcomes(agent, now);
        let bounds = agent.state.view().slo.as_ref().and_then(|slo| slo.limits?.memory_bounds);
        let Some(bounds) = bounds else { return Ok(()) };
        if self.cool_until.is_some_and(|until| now < until) {
            return Ok(());
        }
        let memory = agent.settings.host.memory()?;
        let capacity =
            Some(agent.state.capacity_and_reserved().0.memory).filter(|own| *own > 0).unwrap_or(memory.total);
        let Some((percent, excess)) = excess(memory.in_use(MemoryPolicy::WithoutPageCache), capacity, bounds)
        else {
            return Ok(());
        };
        let candidate = |pod: Arc<NodePod>| {
            let used =
                agent.cgroups.memory_use(&cgroup_of(&pod, agent, layout)?, MemoryPolicy::WithoutPageCache)?;
            Some(Candidate { priority: pod.priority, eligibility: self.eligibility(&pod, agent), used, pod })
        };
        let candidates =
            agent.state.pods().into_iter().filter(|pod| is_best_effort(pod)).filter_map(candidate).collect();
        for Candidate { pod, used, .. } in victims(candidates, excess) {
            if self.evictions.ask(&pod.object) {
                let (threshold, mebibytes) = (bounds.0, used >> 20);
                let note = format!(
                    "the node uses {percent}% of its memory, and best-effort pods must go from {threshold}%; this one uses {mebibytes} MiB"
                );
                self.attempts.insert(pod.object.uid.clone(), Attempt::Requested(note));
                self.cool_until = Some(now + self.cool_time);
            }
        }
        Ok(())
    }

    fn take_outcomes(&mut self, agent: &Agent, now: Instant) {
        while let Some((pod, outcome)) = self.evictions.next_outcome() {
            agent.metrics.colocation.evicted(outcome.is_ok());
            let note =
                if let Some(Attempt::Requested(note)) = self.attempts.get(&pod.uid) { note } else { "" };
            match outcome {
                Ok(()) => agent.events.warn_during(
                    "Evicting",
                    &pod,
                    "EvictedForMemory",
                    &format!("evicted: {note}"),
                ),
                Err(cause) => {
                    let note = format!("cannot evict it to free the node's memory: {cause}");
                    agent.events.warn_during("Evicting", &pod, "EvictionFailed", &note);
                    self.attempts.insert(pod.uid, Attempt::BackingOff(now + EVICTION_BACKOFF));
                    // Nothing was freed, so there is nothing to wait for.
                    self.cool_until = None;
                }
            }
        }
        let is_waiting = self.evictions.are_pending();
        self.attempts.retain(|uid, attempt| match attempt {
            Attempt::Requested(_) => is_waiting || agent.state.pod(uid).is_some(),
            Attempt::BackingOff(until) => now < *until,
        });
    }

    fn eligibility(&self, pod: &NodePod, agent: &Agent) -> Eligibility {
        if let Some(deadline) = pod.deleted {
            let is_stuck = Timestamp::now().as_second() > deadline.as_second() + STUCK_AFTER_SECONDS;
            return if is_stuck { Eligibility::Exempt } else { Eligibility::Terminating };
        }
        match (self.attempts.get(&pod.object.uid), pod.settings.may_be_evicted_by(GATE)) {
            (Some(Attempt::Requested(_)), _) => Eligibility::Terminating,
            (None, Ok(true)) => Eligibility::Evictable,
            (_, Err(fault)) => {
                let note = format!("{fault}; the pod is not evicted");
                agent.events.warn_during("Evicting", &pod.object, "InvalidAnnotation", &note);
                Eligibility::Exempt
            }
            (Some(Attempt::BackingOff(_)), Ok(_)) | (None, Ok(false)) => Eligibility::Exempt,
        }
    }
}

/// Labelled so, or without a class and living on batch resources alone. A pod that merely requests nothing may be
/// anything, such as the node's network proxy.
fn is_best_effort(pod: &NodePod) -> bool {
    let lives_on_batch = pod.kube_qos == Some(KubeQos::BestEffort)
        && pod.spec.containers.iter().any(|container| container.batch.is_some());
    !pod.is_mirror && (pod.settings.qos == Qos::Be || pod.settings.qos == Qos::None && lives_on_batch)
}

/// The percentage in use and the bytes to free, if the threshold is reached.
fn excess(used: i64, capacity: i64, (threshold, lower): (u8, u8)) -> Option<(i64, i64)> {
    let percent =
        used.saturating_mul(100).checked_div(capacity).filter(|percent| *percent >= threshold.into())?;
    Some((percent, capacity.saturating_mul(percent - i64::from(lower)) / 100))
}

/// The lowest priority first and then the largest, until they and those that are terminating free enough.
fn victims<T>(mut candidates: Vec<Candidate<T>>, excess: i64) -> Vec<Candidate<T>> {
    let terminating = candidates.iter().filter(|own| own.eligibility == Eligibility::Terminating);
    let mut left = terminating.fold(excess, |left, own| left.saturating_sub(own.used));
    candidates.sort_by_key(|own| (own.priority, Reverse(own.used)));
    let mut victims = Vec::new();
    for candidate in candidates {
        if left > 0 && candidate.eligibility == Eligibility::Evictable && candidate.used > 0 {
            left -= candidate.used;
            victims.push(candidate);
        }
    }
    victims
}

#[cfg(test)]
mod tests {
    use super::{Eligibility::*, *};

    #[test]
    fn memory_is_freed_from_the_threshold_down_to_the_lower_bound() {
        let at = |used| excess(used, 1000, (70, 68));
        assert_eq!([699, 700, 859].map(at), [None, Some((70, 20)), Some((85, 170))]);
        assert_eq!(excess(1, 0, (70, 68)), None);
    }

    #[test]
    fn victims_go_by_priority_then_size_and_those_leaving_count() {
        for (excess, eligibility_of_b, expected) in [
            (1, Evictable, "b"),
            (30, Evictable, "b"),
            (31, Evictable, "ba"),
            (1000, Evictable, "bac"),
            (30, Terminating, ""),
            (31, Terminating, "a"),
            (11, Exempt, "ac"),
        ] {
            let pods = [
                ('a', 0, 10, Evictable),
                ('b', 0, 30, eligibility_of_b),
                ('c', 5, 99, Evictable),
                ('d', -1, 0, Evictable),
            ];
            let candidates =
                pods.map(|(pod, priority, used, eligibility)| Candidate { pod, priority, used, eligibility });
            let chosen: String = victims(candidates.into(), excess).into_iter().map(|own| own.pod).collect();
            assert_eq!(chosen, expected, "{excess}");
        }
    }
}
