//! What a trial must place, and how far it has come.

use std::sync::Arc;

use jiff::Timestamp;
use lockstep_apis::priority_class::is_system;

use crate::{
    eviction::outlasts_system_grace,
    gang::{GangRef, Nearness, Standing},
    hold::Reserve,
    model::{Model, NodeId, Pod, PodId, ShapeId},
};

/// A group's waiting members. Any of them may make up the minimum.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Demand {
    pub classes: Vec<Class>,
    pub quotas: Vec<Quota>,
    /// The `minResources` that must fit too.
    pub reserves: Vec<Reserve>,
    /// The lowest among the required members.
    pub priority: i32,
    pub nearness: Option<Nearness>,
    pub standing: Standing,
}

/// Members of one gang that are interchangeable.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Class {
    pub gang: GangRef,
    pub shape: ShapeId,
    pub priority: i32,
    /// The same, unless its PodGroup changes it.
    pub queue_priority: i32,
    /// The index of its gang's quota.
    pub quota: usize,
    pub role_quota: Option<usize>,
    /// In the order in which they get nodes.
    pub pods: Vec<PodId>,
}

/// A minimum to meet: a role's, or what a gang's asks beyond its roles'.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Quota {
    pub gang: GangRef,
    pub role: Option<Arc<str>>,
    pub minimum: u32,
    pub bound: u32,
    pub missing: u32,
}

impl Demand {
    pub(crate) fn pod_count(&self) -> usize {
        self.classes.iter().map(|class| class.pods.len()).sum()
    }

    /// Whether it is of one of the two system classes, from which nothing that a tenant writes protects a pod.
    pub(crate) fn is_system(&self) -> bool {
        is_system(self.priority)
    }

    /// Whether a pod is being deleted with a grace period that this group would shorten, and not wait for.
    pub(crate) fn would_cut_short(&self, pod: &Pod, now: Timestamp) -> bool {
        self.is_system() && pod.priority < self.priority && outlasts_system_grace(pod.lifecycle.deleted, now)
    }

    pub(crate) fn can_await(&self, pod: &Pod, now: Timestamp) -> bool {
        pod.is_exiting(now) && !self.would_cut_short(pod, now)
    }

    /// The nominated pods of others that the group does not outrank, with their nodes.
    pub(super) fn nominees_to_respect(&self, model: &Model) -> impl Iterator<Item = (PodId, NodeId)> {
        let theirs = model.nominees.iter().filter_map(|id| Some((*id, model.nominated_node(*id)?)));
        let is_member = |id: PodId| self.quotas.iter().any(|quota| Some(quota.gang) == model.pods[id].gang);
        let ours = model
            .own_nominees
            .iter()
            .filter(move |(id, own)| own.priority >= self.priority && !is_member(**id));
        theirs
            .filter(|(id, _)| model.pods[*id].priority >= self.priority)
            .chain(ours.map(|(id, own)| (*id, own.node)))
    }

    pub(crate) fn has_lower_members(&self) -> bool {
        self.classes.iter().any(|class| class.queue_priority < self.priority)
    }

    /// A member of lower priority must not get room that was made in a sibling's name.
    pub(crate) fn without_lower_members(&self) -> Self {
        let mut demand = self.clone();
        demand.classes.retain(|class| class.queue_priority >= self.priority);
        demand
    }

    /// What to make room for, in order of preference. A group that needs no quorum wants its minimum back, or else
    /// one more pod.
    pub(crate) fn aims(self: &Arc<Self>) -> Vec<Arc<Self>> {
        if self.pod_count() == 1 || (self.missing() > 0 && !self.has_lower_members()) {
            return vec![self.clone()];
        }
        let one_more = self.without_lower_members();
        if self.missing() > 0 {
            return vec![Arc::new(one_more)];
        }
        let mut minimum = one_more.clone();
        for (index, quota) in minimum.quotas.iter_mut().enumerate() {
            let waiting = one_more
                .classes
                .iter()
                .filter(|class| class.quota == index)
                .map(|class| class.pods.len() as u32);
            quota.missing = quota.minimum.saturating_sub(quota.bound).min(waiting.sum());
        }
        (minimum.missing() > 1).then_some(minimum).into_iter().chain([one_more]).map(Arc::new).collect()
    }

    pub(crate) fn missing(&self) -> u64 {
        self.quotas.iter().map(|quota| u64::from(quota.missing)).sum()
    }

    pub(super) fn has_surplus(&self) -> bool {
        self.pod_count() as u64 > self.missing()
    }
}

/// What each quota still lacks. It goes below zero with surplus, so that placements can be taken back.
#[derive(Debug, Clone)]
pub(super) struct Tally {
    lacking: Vec<i64>,
    total: i64,
}

impl Tally {
    pub(super) fn new(demand: &Demand) -> Self {
        let lacking: Vec<_> = demand.quotas.iter().map(|quota| i64::from(quota.missing)).collect();
        Self { total: lacking.iter().sum(), lacking }
    }

    pub(super) fn is_met(&self) -> bool {
        self.total == 0
    }

    pub(super) fn total(&self) -> i64 {
        self.total
    }

    pub(super) fn lacks(&self, quota: usize) -> u32 {
        self.lacking[quota].max(0) as u32
    }

    /// How many more members of the class would count.
    pub(super) fn wants(&self, class: &Class) -> u32 {
        self.lacks(class.quota) + class.role_quota.map_or(0, |quota| self.lacks(quota))
    }

    pub(super) fn add(&mut self, class: &Class, count: u32) {
        self.change(class, count.into());
    }

    pub(super) fn take_back(&mut self, class: &Class) {
        self.change(class, -1);
    }

    /// Members fill their role's quota first. Only those beyond it reach the gang's.
    fn change(&mut self, class: &Class, count: i64) {
        let beyond_role = class.role_quota.map_or(count, |quota| self.fill(quota, count));
        self.fill(class.quota, beyond_role);
    }

    /// Returns the change in the quota's surplus.
    fn fill(&mut self, quota: usize, count: i64) -> i64 {
        let before = self.lacking[quota];
        self.lacking[quota] -= count;
        let filled = before.max(0) - self.lacking[quota].max(0);
        self.total -= filled;
        count - filled
    }
}
