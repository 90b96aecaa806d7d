//! Who may evict whom, and which victim goes first.

use jiff::Timestamp;
use lockstep_apis::{gang::GangSpec, priority_class::is_system};

use super::Policy;
use crate::cluster::{Cluster, Pod};

/// The rights of a group that preempts. A `spec` is that of the victim's gang.
#[derive(Clone, Copy)]
pub(crate) struct Preemptor<'a> {
    policy: &'a Policy,
    priority: i32,
}

/// The least go first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct VictimOrder {
    /// Only a system class may take it, which it does if no others will do.
    is_last_resort: bool,
    /// How deep in the tree of queues a share covers it.
    cover: u8,
    priority: i32,
}

impl VictimOrder {
    pub(crate) const FIRST: Self = Self { is_last_resort: false, cover: 0, priority: i32::MIN };

    /// For two pods that go together.
    pub(crate) fn and(self, other: Self) -> Self {
        Self {
            is_last_resort: self.is_last_resort || other.is_last_resort,
            cover: self.cover.max(other.cover),
            priority: self.priority.max(other.priority),
        }
    }

    /// A number that is in the same order.
    pub(crate) fn key(self) -> u64 {
        u64::from(self.is_last_resort) << 40
            | u64::from(self.cover) << 32
            | u64::from(self.priority.abs_diff(i32::MIN))
    }

    pub(crate) fn covered_at(self, cover: u8) -> Self {
        Self { cover, ..self }
    }

    pub(crate) fn as_last_resort(self) -> Self {
        Self { is_last_resort: true, ..self }
    }
}

impl<'a> Preemptor<'a> {
    pub(super) fn new(policy: &'a Policy, priority: i32) -> Self {
        Self { policy, priority }
    }

    /// Whether it is of one of the two system classes, from which nothing that a tenant writes protects a pod.
    pub(crate) fn is_system(self) -> bool {
        is_system(self.priority)
    }

    /// Whether a search for victims could find any. This costs next to nothing.
    pub(crate) fn has_candidates(self, cluster: &Cluster) -> bool {
        cluster.placements().lowest_priority().is_some_and(|lowest| lowest < self.priority)
    }

    pub(crate) fn outranks(self, spec: Option<&GangSpec>, pod: &Pod) -> bool {
        self.priority_of_victim(spec, pod) < self.priority
    }

    pub(crate) fn may_evict(self, spec: Option<&GangSpec>, pod: &Pod) -> bool {
        self.outranks(spec, pod) && (self.is_system() || !is_protected(spec, pod))
    }

    pub(crate) fn order_of(self, spec: Option<&GangSpec>, pod: &Pod) -> VictimOrder {
        let is_last_resort = self.is_system() && is_protected(spec, pod);
        VictimOrder { is_last_resort, cover: 0, priority: self.priority_of_victim(spec, pod) }
    }

    /// Whether a pod is being deleted with a grace period that this group would shorten, and not wait for.
    pub(crate) fn would_cut_short(self, pod: &Pod, now: Timestamp) -> bool {
        self.is_system() && pod.priority < self.priority && pod.outlasts_system_grace(now)
    }

    pub(crate) fn can_await(self, pod: &Pod, now: Timestamp) -> bool {
        pod.is_exiting(now) && !self.would_cut_short(pod, now)
    }

    /// The higher of its own and the one that it is scheduled at, so that two groups can never preempt each other.
    pub(crate) fn priority_of_victim(self, spec: Option<&GangSpec>, pod: &Pod) -> i32 {
        self.policy.priority(spec, pod).max(pod.priority)
    }
}

/// Whether a pod, or its PodGroup, is marked as not preemptible.
pub(crate) fn is_protected(spec: Option<&GangSpec>, pod: &Pod) -> bool {
    match pod.lifecycle.preemptible {
        Some(is_preemptible) => !is_preemptible,
        None => spec.is_some_and(|spec| spec.is_protected),
    }
}

#[cfg(test)]
mod tests {
    use lockstep_apis::gang::GangPriority;

    use super::*;
    use crate::testing::{Bench, on, pod, with};

    #[test]
    fn a_pod_group_can_lower_a_pods_turn_but_not_expose_it_to_its_equals() {
        let mut bench = Bench::new(1);
        let id = bench.apply(on("n0", with(pod("a", 1), "spec", "priority", 10)));
        let (pod, policy) = (bench.cluster.pod(id), Policy::default());
        let asking = |value| GangSpec { priority: Some(GangPriority::Value(value)), ..GangSpec::default() };
        assert_eq!([5, 20].map(|value| policy.priority(Some(&asking(value)), pod)), [5, 10]);
        assert_eq!([10, 11].map(|own| policy.preemptor(own).may_evict(Some(&asking(5)), pod)), [false, true]);
    }
}
