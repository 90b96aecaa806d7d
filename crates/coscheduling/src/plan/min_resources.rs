//! The part of a gang's `minResources` that no member takes yet, and whether the cluster has room for it.

use std::collections::{BTreeMap, BTreeSet};

use fixedbitset::FixedBitSet;
use lockstep_apis::resources::Resources;

use super::planner::Planner;
use crate::{
    base::{GangRef, Id, PodId, QueueId, ShapeId},
    cluster::{Charge, Cluster, Place, QuotaSubject},
    reason::Outgrown,
};

const CONTROL_PLANE_TAINT: &str = "node-role.kubernetes.io/control-plane";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct MinResources {
    gang: GangRef,
    queue: Option<QueueId>,
    declared: Resources,
    /// What is left of it after the members that have or had a node.
    rest: Vec<(Box<str>, i64)>,
    /// The shapes of the members that exist.
    shapes: BTreeSet<ShapeId>,
    subject: QuotaSubject,
    /// What the waiting members request of each resource, if there are quotas. Those count that as used already.
    waiting: Vec<(Box<str>, i64)>,
}

/// A resource of which the cluster has too little for a [`MinResources`].
pub(crate) struct Shortage {
    pub gang: GangRef,
    pub resource: Box<str>,
    pub needed: i64,
    pub free: i64,
}

impl MinResources {
    /// `None` if the members that have `arrived` on nodes request it all, or all that the namespace's
    /// quotas allow.
    pub(crate) fn of(
        gang: GangRef,
        declared: &Resources,
        arrived: &[PodId],
        ready: &[PodId],
        cluster: &Cluster,
    ) -> Option<Self> {
        if declared.is_empty() {
            return None;
        }
        let first = cluster.pod(*ready.first().or(arrived.first())?);
        let subject = QuotaSubject::of(first);
        let (mut rest, mut waiting) = (Vec::new(), Vec::new());
        for (name, amount) in declared.iter() {
            let hard = cluster.objects().quotas().limits(&subject, name).map(|limit| limit.hard).min();
            let left = amount.min(hard.unwrap_or(amount)) - requested_by(name, arrived, cluster);
            if left > 0 {
                rest.push((name.into(), left));
            }
            if cluster.objects().quotas().has_any_in(&first.object.namespace) {
                waiting.push((name.into(), requested_by(name, ready, cluster)));
            }
        }
        if rest.is_empty() {
            return None;
        }
        let members = arrived.iter().chain(ready).map(|id| cluster.pod(*id));
        let shapes = members.filter(|pod| pod.profile.is_some()).map(|pod| pod.shape).collect();
        Some(Self { gang, queue: first.queue, declared: declared.clone(), rest, shapes, subject, waiting })
    }

    /// How much of a resource the namespace's quotas leave for members without a node. `None` if they set no limit.
    pub(crate) fn allowed(&self, resource: &str, cluster: &Cluster) -> Option<i64> {
        let left_of = |resource| {
            let limits = cluster.objects().quotas().limits(&self.subject, resource);
            limits.map(|limit| (limit.hard - limit.used).max(0)).min()
        };
        let left = if left_of("pods") == Some(0) { 0 } else { left_of(resource)? };
        let waiting = self.waiting.iter().find(|(name, _)| **name == *resource);
        Some(left.saturating_add(waiting.map_or(0, |(_, amount)| *amount)))
    }

    pub(crate) fn rest(&self) -> &[(Box<str>, i64)] {
        &self.rest
    }

    pub(super) fn gang(&self) -> GangRef {
        self.gang
    }

    pub(super) fn queue(&self) -> Option<QueueId> {
        self.queue
    }

    /// What the rest counts against its queue.
    pub(crate) fn charge(&self, cluster: &Cluster) -> Charge {
        let mut charge = Charge::default();
        for (name, amount) in &self.rest {
            if let Some((queue, column)) = self.queue.zip(cluster.columns().find(name)) {
                charge.add(queue, column, *amount);
            }
        }
        charge
    }

    pub(crate) fn declared(&self) -> &Resources {
        &self.declared
    }

    /// What those of a group ask beyond its `planned` pods, as one.
    pub(crate) fn beyond(all: &[Self], planned: &[PodId], cluster: &Cluster) -> Option<Self> {
        let mut rest: BTreeMap<Box<str>, i64> = BTreeMap::new();
        for own in all {
            let planned = planned.iter().copied().filter(|pod| cluster.pod(*pod).gang == Some(own.gang));
            let planned: Vec<_> = planned.collect();
            for (name, amount) in &own.rest {
                let sum = rest.entry(name.clone()).or_default();
                *sum = sum.saturating_add((amount - requested_by(name, &planned, cluster)).max(0));
            }
        }
        let rest: Vec<_> = rest.into_iter().filter(|(_, amount)| *amount > 0).collect();
        let shapes = all.iter().flat_map(|own| &own.shapes).copied().collect();
        if rest.is_empty() {
            None
        } else {
            Some(Self { rest, shapes, waiting: Vec::new(), ..all[0].clone() })
        }
    }

    /// Where the members to come will probably go: where those that exist may. If those nodes could not hold the
    /// gang even when empty, the later members must be unlike these, and any worker node with what they lack counts.
    pub(crate) fn likely_nodes(&self, cluster: &Cluster, planner: &mut Planner) -> FixedBitSet {
        let mut nodes = planner.admitted(self.shapes.iter().copied(), cluster);
        let columns = cluster.columns();
        let declared = self.declared.iter().filter_map(|(name, amount)| Some((columns.find(name)?, amount)));
        let scarce: Vec<_> = declared
            .filter(|(column, amount)| sum(&nodes, |node| columns.allocatable(*column, node)) < *amount)
            .collect();
        if !scarce.is_empty() {
            let workers = cluster.nodes().iter().filter(|(_, spec)| {
                !spec.unschedulable
                    && spec.unresolvable.is_none()
                    && spec.taints.iter().all(|taint| taint.key != CONTROL_PLANE_TAINT)
            });
            let offers =
                |node: &usize| scarce.iter().any(|(column, _)| columns.allocatable(*column, *node) > 0);
            nodes.extend(workers.map(|(node, _)| node.index()).filter(offers));
        }
        nodes
    }
}

/// Checks a group's `minResources` in the middle of a trial that has `placed` so many members of each gang and shape.
pub(super) fn shortage(
    all: &[MinResources],
    placed: impl Iterator<Item = (GangRef, ShapeId, u32)> + Clone,
    cluster: &Cluster,
    planner: &mut Planner,
) -> Option<Shortage> {
    let columns = cluster.columns();
    let mut promised: BTreeMap<&str, i64> = BTreeMap::new();
    for own in all {
        let nodes = own.likely_nodes(cluster, planner);
        for (name, needed) in &own.rest {
            let members = placed.clone().filter(|(gang, ..)| *gang == own.gang);
            let taken = requested(name, members.map(|(_, shape, count)| (shape, count)), cluster);
            let promised = promised.entry(name).or_default();
            let left = columns.find(name).map_or(0, |column| sum(&nodes, |node| columns.free(column, node)));
            let free = (left - *promised).max(0).saturating_add(taken);
            if free < *needed {
                return Some(Shortage { gang: own.gang, resource: name.clone(), needed: *needed, free });
            }
            *promised = promised.saturating_add((needed - taken).max(0));
        }
    }
    None
}

/// A resource of which a gang's live members request more than its `minResources`.
pub(crate) fn outgrown(
    declared: &Resources,
    members: &BTreeSet<PodId>,
    cluster: &Cluster,
) -> Option<Outgrown> {
    let (mut live, mut bound) = (Vec::new(), Vec::new());
    for &id in members {
        if cluster.pod(id).is_live() {
            live.push(id);
        }
        if matches!(cluster.pod(id).place, Place::Bound(_)) {
            bound.push(id);
        }
    }
    for (name, declared) in declared.iter() {
        let wanted = requested_by(name, &live, cluster);
        // Once bound members have used it all, the rest are ordinary surplus and no mismatch.
        if wanted > declared && requested_by(name, &bound, cluster) < declared {
            return Some(Outgrown { resource: name.into(), requested: wanted, declared });
        }
    }
    None
}

/// What these pods request of one resource.
pub(crate) fn requested_by(name: &str, pods: &[PodId], cluster: &Cluster) -> i64 {
    requested(name, one_each(pods, cluster), cluster)
}

fn one_each(members: &[PodId], cluster: &Cluster) -> impl Iterator<Item = (ShapeId, u32)> {
    members.iter().map(|id| (cluster.pod(*id).shape, 1))
}

/// What so many pods of each shape request of one resource.
fn requested(name: &str, pods: impl Iterator<Item = (ShapeId, u32)>, cluster: &Cluster) -> i64 {
    let Some(column) = cluster.columns().find(name) else { return 0 };
    let amounts =
        pods.map(|(shape, count)| cluster.shape(shape).footprint.amount(column).saturating_mul(count.into()));
    amounts.fold(0, i64::saturating_add)
}

fn sum(nodes: &FixedBitSet, amount: impl Fn(usize) -> i64) -> i64 {
    nodes.ones().map(amount).fold(0, i64::saturating_add)
}
