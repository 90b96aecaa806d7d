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
const REPRIEVE: Duration = Duration::from_secs(30);
/// A pod that is still there this long after its grace period will not free its memory soon.
const STUCK_AFTER_SECONDS: i64 = 60;

pub(super) struct Evictor {
    evictions: Evictions,
    cool_time: Duration,
    cool_until: Option<Instant>,
    /// Only pods that the node has, which bounds it.
    fates: HashMap<Uid, Fate>,
}

enum Fate {
    /// The watch may not show it yet.
    Asked(String),
    Reprieved(Instant),
}

/// A best-effort pod that uses memory.
struct Candidate<T> {
    pod: T,
    priority: i32,
    used: i64,
    standing: Standing,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Evictable,
    Leaving,
    Exempt,
}

impl Evictor {
    pub(super) fn new(evictions: Evictions, cool_time: Duration) -> Self {
        Self { evictions, cool_time, cool_until: None, fates: HashMap::new() }
    }

    pub(super) fn step(
        &mut self,
        agent: &Agent,
        layout: &Layout,
        now: Instant,
    ) -> Result<(), UnreadableFact> {
        self.take_outcomes(agent, now);
        let bounds = agent.state.view().slo.as_ref().and_then(|slo| slo.limits?.memory_bounds);
        let Some(bounds) = bounds.filter(|_| self.cool_until.is_none_or(|until| until <= now)) else {
            return Ok(());
        };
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
            Some(Candidate { priority: pod.priority, standing: self.standing(&pod, agent), used, pod })
        };
        let candidates =
            agent.state.pods().into_iter().filter(|pod| is_best_effort(pod)).filter_map(candidate).collect();
        for Candidate { pod, used, .. } in victims(candidates, excess) {
            if self.evictions.ask(&pod.object) {
                let (threshold, mebibytes) = (bounds.0, used >> 20);
                let note = format!(
                    "the node uses {percent}% of its memory, and best-effort pods must go from {threshold}%; this one uses {mebibytes} MiB"
                );
                self.fates.insert(pod.object.uid.clone(), Fate::Asked(note));
                self.cool_until = Some(now + self.cool_time);
            }
        }
        Ok(())
    }

    fn take_outcomes(&mut self, agent: &Agent, now: Instant) {
        while let Some((pod, outcome)) = self.evictions.next_outcome() {
            agent.metrics.colocation.evicted(outcome.is_ok());
            let note = if let Some(Fate::Asked(note)) = self.fates.get(&pod.uid) { note } else { "" };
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
                    self.fates.insert(pod.uid, Fate::Reprieved(now + REPRIEVE));
                    // Nothing was freed, so there is nothing to wait for.
                    self.cool_until = None;
                }
            }
        }
        let is_waiting = self.evictions.are_pending();
        self.fates.retain(|uid, fate| match fate {
            Fate::Asked(_) => is_waiting || agent.state.pod(uid).is_some(),
            Fate::Reprieved(until) => now < *until,
        });
    }

    fn standing(&self, pod: &NodePod, agent: &Agent) -> Standing {
        if let Some(deadline) = pod.deleted {
            let is_stuck = Timestamp::now().as_second() > deadline.as_second() + STUCK_AFTER_SECONDS;
            return if is_stuck { Standing::Exempt } else { Standing::Leaving };
        }
        match (self.fates.get(&pod.object.uid), pod.settings.may_be_evicted_by(GATE)) {
            (Some(Fate::Asked(_)), _) => Standing::Leaving,
            (None, Ok(true)) => Standing::Evictable,
            (_, Err(fault)) => {
                let note = format!("{fault}; the pod is not evicted");
                agent.events.warn_during("Evicting", &pod.object, "InvalidAnnotation", &note);
                Standing::Exempt
            }
            _ => Standing::Exempt,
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

/// The lowest priority first and then the largest, until they and those that are leaving free enough.
fn victims<T>(mut candidates: Vec<Candidate<T>>, excess: i64) -> Vec<Candidate<T>> {
    let leaving = candidates.iter().filter(|own| own.standing == Standing::Leaving);
    let mut left = leaving.fold(excess, |left, own| left.saturating_sub(own.used));
    candidates.sort_by_key(|own| (own.priority, Reverse(own.used)));
    candidates.retain(|own| {
        let goes = left > 0 && own.standing == Standing::Evictable && own.used > 0;
        left -= if goes { own.used } else { 0 };
        goes
    });
    candidates
}

#[cfg(test)]
mod tests {
    use super::{Standing::*, *};

    #[test]
    fn memory_is_freed_from_the_threshold_down_to_the_lower_bound() {
        let at = |used| excess(used, 1000, (70, 68));
        assert_eq!([699, 700, 859].map(at), [None, Some((70, 20)), Some((85, 170))]);
        assert_eq!(excess(1, 0, (70, 68)), None);
    }

    #[test]
    fn victims_go_by_priority_then_size_and_those_leaving_count() {
        for (excess, standing_of_b, expected) in [
            (1, Evictable, "b"),
            (30, Evictable, "b"),
            (31, Evictable, "ba"),
            (1000, Evictable, "bac"),
            (30, Leaving, ""),
            (31, Leaving, "a"),
            (11, Exempt, "ac"),
        ] {
            let pods = [
                ('a', 0, 10, Evictable),
                ('b', 0, 30, standing_of_b),
                ('c', 5, 99, Evictable),
                ('d', -1, 0, Evictable),
            ];
            let candidates =
                pods.map(|(pod, priority, used, standing)| Candidate { pod, priority, used, standing });
            let chosen: String = victims(candidates.into(), excess).into_iter().map(|own| own.pod).collect();
            assert_eq!(chosen, expected, "{excess}");
        }
    }
}
