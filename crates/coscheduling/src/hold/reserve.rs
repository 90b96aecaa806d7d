//! The part of a gang's `minResources` that no member takes yet, and whether the cluster has room for it.

use std::collections::{BTreeMap, BTreeSet};

use fixedbitset::FixedBitSet;
use lockstep_apis::resources::Resources;

use crate::{
    arena::Id,
    gang::{Census, Gang, GangRef, Settings},
    model::{Model, NodeId, Place, PodId, ShapeId},
    plan::{Class, Plan, Views},
};

const CONTROL_PLANE_TAINT: &str = "node-role.kubernetes.io/control-plane";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Reserve {
    gang: GangRef,
    declared: Resources,
    /// What is left of it after the members that have or had a node.
    pub(super) rest: Vec<(Box<str>, i64)>,
    /// The shapes of the members that exist.
    shapes: BTreeSet<ShapeId>,
}

/// A resource of which the cluster has too little for a [`Reserve`].
pub(crate) struct Shortage {
    pub gang: GangRef,
    pub resource: Box<str>,
    pub needed: i64,
    pub free: i64,
}

impl Reserve {
    pub(crate) fn of(gang: GangRef, settings: &Settings, census: &Census, model: &Model) -> Option<Self> {
        let declared = &settings.spec.min_resources;
        let rest: Vec<_> = (declared.iter())
            .map(|(name, amount)| {
                (name.into(), amount - requested(name, one_each(&census.arrived, model), model))
            })
            .filter(|(_, amount)| *amount > 0)
            .collect();
        let members = census.arrived.iter().chain(&census.ready).map(|id| &model.pods[*id]);
        let shapes = || members.filter(|pod| pod.profile.is_some()).map(|pod| pod.shape).collect();
        (!rest.is_empty()).then(|| Self { gang, declared: declared.clone(), rest, shapes: shapes() })
    }

    /// What a group's reserves ask beyond the pods of a plan, as one.
    pub(crate) fn beyond(reserves: &[Self], plan: &Plan, model: &Model) -> Option<Self> {
        let mut rest: BTreeMap<Box<str>, i64> = BTreeMap::new();
        for reserve in reserves {
            let planned =
                plan.iter().map(|one| one.pod).filter(|pod| model.pods[*pod].gang == Some(reserve.gang));
            let planned: Vec<_> = planned.collect();
            for (name, amount) in &reserve.rest {
                let sum = rest.entry(name.clone()).or_default();
                *sum =
                    sum.saturating_add((amount - requested(name, one_each(&planned, model), model)).max(0));
            }
        }
        let rest: Vec<_> = rest.into_iter().filter(|(_, amount)| *amount > 0).collect();
        let shapes = reserves.iter().flat_map(|reserve| &reserve.shapes).copied().collect();
        reserves.first().filter(|_| !rest.is_empty()).map(|first| Self { rest, shapes, ..first.clone() })
    }

    /// Where the members to come will probably go: where those that exist may. If those nodes could not hold the
    /// gang even when empty, the later members must be unlike these, and any worker node with what they lack counts.
    pub(super) fn likely_nodes(&self, model: &Model, views: &mut Views) -> FixedBitSet {
        let mut nodes = FixedBitSet::new();
        self.shapes.iter().for_each(|shape| nodes.union_with(&views.of(*shape, model).admitted));
        let columns = &model.cluster.columns;
        let declared = self.declared.iter().filter_map(|(name, amount)| Some((columns.find(name)?, amount)));
        let scarce: Vec<_> = declared
            .filter(|(column, amount)| sum(&nodes, |node| columns.allocatable(*column, node)) < *amount)
            .collect();
        if !scarce.is_empty() {
            let workers = model.cluster.nodes().filter(|(_, spec)| {
                !spec.unschedulable
                    && spec.unresolvable.is_none()
                    && spec.taints.iter().all(|taint| taint.key != CONTROL_PLANE_TAINT)
            });
            let offers =
                |node: &NodeId| scarce.iter().any(|(column, _)| columns.allocatable(*column, *node) > 0);
            nodes.extend(workers.map(|(node, _)| node).filter(offers).map(NodeId::index));
        }
        nodes
    }
}

/// Checks a group's reserves in the middle of a trial that has `placed` so many members of each class.
pub(crate) fn shortage(
    reserves: &[Reserve],
    placed: &[(&Class, u32)],
    model: &Model,
    views: &mut Views,
) -> Option<Shortage> {
    let columns = &model.cluster.columns;
    let mut promised: BTreeMap<&str, i64> = BTreeMap::new();
    for reserve in reserves {
        let nodes = reserve.likely_nodes(model, views);
        for (name, needed) in &reserve.rest {
            let own = placed
                .iter()
                .filter(|(class, _)| class.gang == reserve.gang)
                .map(|(class, count)| (class.shape, *count));
            let taken = requested(name, own, model);
            let promised = promised.entry(name).or_default();
            let left = columns.find(name).map_or(0, |column| sum(&nodes, |node| columns.free(column, node)));
            let free = (left - *promised).max(0).saturating_add(taken);
            if free < *needed {
                return Some(Shortage { gang: reserve.gang, resource: name.clone(), needed: *needed, free });
            }
            *promised = promised.saturating_add((needed - taken).max(0));
        }
    }
    None
}

/// A resource of which a gang's live members request more than its `minResources`: the name, and both amounts.
pub(crate) fn outgrown<'a>(gang: &'a Gang, model: &Model) -> Option<(&'a str, i64, i64)> {
    let settings = gang.settings()?;
    let is_live = |id: &PodId| model.pods[*id].is_live();
    // Once bound members have used it all, the rest are ordinary surplus and no mismatch.
    let bound = gang.members.iter().copied().filter(|id| matches!(model.pods[*id].place, Place::Bound(_)));
    let (bound, live): (Vec<_>, Vec<_>) =
        (bound.collect(), gang.members.iter().copied().filter(is_live).collect());
    settings.spec.min_resources.iter().find_map(|(name, declared)| {
        let wanted = requested(name, one_each(&live, model), model);
        (wanted > declared && requested(name, one_each(&bound, model), model) < declared)
            .then_some((name, wanted, declared))
    })
}

fn one_each(members: &[PodId], model: &Model) -> impl Iterator<Item = (ShapeId, u32)> {
    members.iter().map(|id| (model.pods[*id].shape, 1))
}

/// What so many pods of each shape request of one resource.
fn requested(name: &str, pods: impl Iterator<Item = (ShapeId, u32)>, model: &Model) -> i64 {
    let Some(column) = model.cluster.columns.find(name) else { return 0 };
    let amounts =
        pods.map(|(shape, count)| model.shapes[shape].footprint.amount(column).saturating_mul(count.into()));
    amounts.fold(0, i64::saturating_add)
}

fn sum(nodes: &FixedBitSet, amount: impl Fn(NodeId) -> i64) -> i64 {
    nodes.ones().map(NodeId::new).map(amount).fold(0, i64::saturating_add)
}
