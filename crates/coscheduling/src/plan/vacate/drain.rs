//! Choosing the nodes that a group waits to drain: the fewest that will do, of those nearest to free.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use jiff::Timestamp;

use super::{Opening, Vacancy};
use crate::{
    arena::Id,
    model::{Model, NodeId, PodId},
    plan::{Class, Demand, Views, beside_nominees, check_slots},
};

/// Until when a hold lends its room, and its nodes.
pub(crate) type Lent = (Timestamp, BTreeSet<NodeId>);

/// `None` if the group would not fit even if all pods ended. Also returns what it cost. Borrowers do not count toward
/// a node's load, so a hold stays where it has lent its room.
pub(crate) fn drain(
    demand: &Arc<Demand>,
    model: &mut Model,
    views: &mut Views,
    lent: Option<&Lent>,
) -> (Option<Opening>, usize) {
    let scanned = model.cluster.width() / 8;
    if lacks_capacity(demand, model, views) {
        return (None, scanned);
    }
    let nodes = nearest_first(demand, model, views, lent);
    beside_nominees(demand, model, |model| {
        let mut vacancy = Vacancy::new(demand, model, views);
        let mut emptied: Vec<Vec<PodId>> = Vec::new();
        while emptied.is_empty() || !vacancy.find_plan() {
            if emptied.len() == nodes.len() {
                return (None, scanned + vacancy.work);
            }
            for node in &nodes[emptied.len()..nodes.len().min(2 * emptied.len() + 1)] {
                emptied.push(mortals(*node, demand, vacancy.model));
                vacancy.lift(&emptied[emptied.len() - 1]);
            }
        }
        emptied.reverse();
        vacancy.spare_in_order(&emptied);
        // On the nodes that are left, wait for the pods that are known to end first.
        let mut pods: Vec<_> =
            emptied.concat().into_iter().filter(|id| vacancy.is_lifted(*id)).map(|id| [id]).collect();
        pods.sort_by_key(|[id]| Reverse(vacancy.model.pods[*id].ends_by().unwrap_or(Timestamp::MAX)));
        if pods.iter().any(|[id]| vacancy.model.pods[*id].ends_by().is_some()) {
            vacancy.spare_in_order(&pods);
        }
        (Some(vacancy.opening()), scanned + vacancy.work)
    })
}

/// Whether the nodes are too few or too small, whatever they hold.
pub(super) fn lacks_capacity(demand: &Demand, model: &Model, views: &mut Views) -> bool {
    let slots_if_empty = |class: &Class| {
        let (amounts, admitted) = (model.amounts(class.shape), &views.of(class.shape, model).admitted);
        admitted.ones().map(|node| model.cluster.columns.capacity(&amounts, NodeId::new(node))).sum()
    };
    check_slots(demand, slots_if_empty).is_err()
}

/// The pods on a node that can be expected to end before the group starts.
pub(super) fn mortals(node: NodeId, demand: &Demand, model: &Model) -> Vec<PodId> {
    let is_sibling = |id: PodId| demand.quotas.iter().any(|quota| Some(quota.gang) == model.pods[id].gang);
    model
        .residents(node)
        .filter(|id| !model.pods[*id].lifecycle.belongs_to_node && !is_sibling(*id))
        .collect()
}

/// The nodes that could take a member and have pods, by how much of what members ask for is in use there.
fn nearest_first(demand: &Demand, model: &Model, views: &mut Views, lent: Option<&Lent>) -> Vec<NodeId> {
    let mut loads = vec![f64::INFINITY; model.cluster.width()];
    for id in demand.classes.iter().map(|class| class.shape).collect::<BTreeSet<_>>() {
        let (amounts, columns) = (model.amounts(id), &model.cluster.columns);
        for node in views
            .of(id, model)
            .admitted
            .ones()
            .map(NodeId::new)
            .filter(|node| columns.capacity(&amounts, *node) > 0)
        {
            let soon = lent.filter(|(_, nodes)| nodes.contains(&node)).map(|(until, _)| *until);
            let ends_soon = |id: &PodId| model.pods[*id].ends_by().is_some_and(|end| Some(end) <= soon);
            let leaving = || soon.into_iter().flat_map(|_| model.residents(node)).filter(ends_soon);
            let load = amounts.iter().map(|(column, _)| {
                let freed: f64 = leaving()
                    .map(|id| model.shapes[model.pods[id].shape].footprint.amount(*column) as f64)
                    .sum();
                (columns.requested(*column, node) as f64 - freed) / columns.allocatable(*column, node) as f64
            });
            loads[node.index()] = loads[node.index()].min(load.fold(0.0, f64::max));
        }
    }
    let usable = (0..loads.len())
        .map(NodeId::new)
        .filter(|node| loads[node.index()].is_finite() && model.residents(*node).next().is_some());
    let mut nodes: Vec<_> = usable.collect();
    nodes.sort_by_key(|node| loads[node.index()].to_bits());
    nodes
}
