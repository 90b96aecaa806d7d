//! Holds the room of seats. A seat stays on its node for as long as that can take its pod. Otherwise it *seeks*: it takes
//! room that is free, or else the nodes that are nearest to free, ahead of the queue.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use lockstep_apis::rest::HoldPurpose;

use super::{Hold, HoldSpec, HoldTarget, Holds, Owner, planned::footprints};
use crate::{
    base::{NodeId, PodId, ShapeId, WorkloadId},
    cluster::{Changes, Cluster, NodeChange},
    gangs::repair_rank,
    plan::{self, Class, Demand, DrainRules, Minimum, Placement, Plan, Planner},
    policy::Rank,
    protocol::{Effects, Outcome},
    seats::{Row, Seat, SeatKind, Seats},
    workloads::Workloads,
};

/// Each looks at every node. The workloads beyond this many seek in the next step.
const MAX_SEARCHES_PER_STEP: usize = 16;

#[derive(Debug, Clone, Default)]
pub(crate) struct Seating {
    stale: BTreeSet<WorkloadId>,
    /// The workloads with seats that lack room.
    seeking: BTreeMap<WorkloadId, Seeker>,
    /// The nodes that have gained room since those last looked.
    gains: BTreeSet<NodeId>,
}

#[derive(Debug, Clone)]
struct Seeker {
    stand_ins: BTreeMap<ShapeId, PodId>,
    has_a_node_for_each: bool,
}

/// The owners that seating acts through.
pub(crate) struct SeatingContext<'a> {
    pub holds: &'a mut Holds,
    pub seats: &'a mut Seats,
    pub workloads: &'a Workloads,
    pub cluster: &'a mut Cluster,
    pub planner: &'a mut Planner,
    pub effects: &'a mut Effects,
    pub now: Timestamp,
}

impl Seating {
    pub(crate) fn has_changes(&self) -> bool {
        !self.stale.is_empty() || !self.gains.is_empty()
    }

    pub(crate) fn observe(&mut self, changes: &Changes) {
        if !self.seeking.is_empty() {
            // A hold that ends also changes who could be a victim. One that only moves must not start a chase.
            let released = if changes.victims { NodeChange::HOLD_RELEASED } else { NodeChange::empty() };
            self.gains.extend(changes.nodes_with(NodeChange::GAIN | released));
        }
    }

    /// Call before holds take what is free, and before any trial.
    pub(crate) fn refresh(&mut self, cx: &mut SeatingContext) {
        self.stale.append(&mut cx.seats.take_changed());
        self.stale.append(&mut cx.holds.take_unseated());
        let gains = std::mem::take(&mut self.gains);
        for (id, seeker) in &self.seeking {
            if !self.stale.contains(id)
                && seeker.gains_from(&gains, cx.holds.get(Owner::Workload(*id)), cx.cluster, cx.planner)
            {
                self.stale.insert(*id);
            }
        }
        // All keep their own nodes first, so that no seeker takes those.
        let mut unsettled = Vec::new();
        for id in std::mem::take(&mut self.stale) {
            self.seeking.remove(&id);
            let Some(spec) = cx
                .seats
                .row(id)
                .and_then(|row| spec_of(row, cx.cluster))
                .filter(|spec| may_hold(id, spec, cx))
            else {
                let are_filled = cx.seats.of(id).is_empty()
                    && cx.workloads.members(id).any(|pod| cx.cluster.pod(pod).is_live());
                if are_filled {
                    cx.holds.excuse(Owner::Workload(id));
                }
                cx.holds.remove(Owner::Workload(id), cx.cluster);
                continue;
            };
            let lacking = settle(id, &spec.rank, cx);
            hold(id, spec.clone(), cx);
            if !lacking.is_empty() {
                unsettled.push((spec, id, lacking));
            }
        }
        unsettled.sort_by(|(one, ..), (other, ..)| one.rank.cmp(&other.rank));
        for (searches, (spec, id, lacking)) in unsettled.into_iter().enumerate() {
            if searches >= MAX_SEARCHES_PER_STEP {
                self.stale.insert(id);
                continue;
            }
            self.seeking.insert(id, seek(id, &spec.rank, &lacking, cx));
            hold(id, spec, cx);
        }
    }
}

impl Seeker {
    /// Whether one of these nodes is now nearer to taking a pod than the worst of those that it waits for.
    fn gains_from(
        &self,
        gains: &BTreeSet<NodeId>,
        hold: Option<&Hold>,
        cluster: &Cluster,
        planner: &Planner,
    ) -> bool {
        let worst =
            hold.filter(|_| self.has_a_node_for_each).map_or(-1.0, |hold| hold.planned.least_filled());
        let is_nearer = |stand_in: &PodId, node: NodeId| {
            let shape = cluster.shape_of(*stand_in);
            let free =
                |(column, amount): &(_, i64)| cluster.columns().free(*column, node) as f64 / *amount as f64;
            can_take(*stand_in, node, cluster, planner)
                && shape.footprint.amounts.iter().map(free).fold(1.0, f64::min) > worst
        };
        gains.iter().any(|node| self.stand_ins.values().any(|stand_in| is_nearer(stand_in, *node)))
    }
}

/// `None` if all seats have lapsed.
fn spec_of(row: &Row, cluster: &Cluster) -> Option<HoldSpec> {
    let held = || row.seats.iter().filter(|seat| !seat.is_lapsed);
    let first = held().min_by_key(|seat| seat.since)?;
    let pod = cluster.pod(first.stand_in);
    let is_for_later = held().all(|seat| seat.kind == SeatKind::Later);
    Some(HoldSpec {
        purpose: if is_for_later { HoldPurpose::LaterPods } else { HoldPurpose::Replacement },
        namespace: row.job.namespace.clone(),
        rank: repair_rank(Rank::new(pod.priority, first.since, Default::default()), cluster),
        has_victims: false,
        deadline: held().map(|seat| seat.deadline).max()?,
        lends_until: None,
    })
}

/// Room for later pods was never the gang's, so it counts toward what a namespace may keep idle.
fn may_hold(id: WorkloadId, spec: &HoldSpec, cx: &SeatingContext) -> bool {
    let max_idle = |seat: &Seat| cx.cluster.profile_of(seat.stand_in).coscheduling.max_idle_time;
    spec.purpose == HoldPurpose::Replacement
        || cx.holds.get(Owner::Workload(id)).is_some()
        || cx.seats.of(id).iter().all(|seat| cx.holds.begins_at(&spec.namespace, max_idle(seat)) <= cx.now)
}

fn can_take(stand_in: PodId, node: NodeId, cluster: &Cluster, planner: &Planner) -> bool {
    let shape = cluster.shape_of(stand_in);
    let spec = cluster.nodes().spec(node).filter(|spec| spec.is_reachable());
    spec.is_some_and(|spec| planner.framework(shape).admits(&shape.needs, spec).is_ok())
}

fn placements<'a>(seats: impl Iterator<Item = &'a Seat>) -> Plan {
    let placement = |seat: &Seat| Some(Placement { pod: seat.stand_in, node: seat.node?, is_required: true });
    seats.filter(|seat| !seat.is_lapsed).filter_map(placement).collect()
}

/// Takes seats off the nodes that no longer admit their pods, and returns the indexes of those that must seek: their
/// room is neither free, nor about to be freed by the workload's own pods.
fn settle(id: WorkloadId, rank: &Rank, cx: &mut SeatingContext) -> Vec<usize> {
    let seats = cx.seats.of(id).iter().enumerate();
    let is_lost =
        |seat: &Seat| seat.node.is_some_and(|node| !can_take(seat.stand_in, node, cx.cluster, cx.planner));
    let lost: Vec<_> = seats.filter(|(_, seat)| is_lost(seat)).map(|(index, _)| (index, None)).collect();
    cx.seats.move_seats(id, lost.into_iter());

    let target = footprints(&placements(cx.seats.of(id).iter()), cx.cluster);
    let is_usable = |hold: &Hold| hold.owner == Owner::Workload(id) || hold.yields_to(rank);
    let mut cluster = cx.holds.without_on(target.keys().copied(), is_usable, cx.cluster);
    for pod in cx.workloads.members(id) {
        if let Some(node) = cluster.pod(pod).place.node()
            && cluster.pod(pod).is_exiting(cx.now)
        {
            cluster.free_requests(pod, node);
        }
    }
    let has_room = |node: NodeId| {
        target[&node].amounts.iter().all(|(column, amount)| cluster.columns().free(*column, node) >= *amount)
    };
    let seats = cx.seats.of(id).iter().enumerate().filter(|(_, seat)| !seat.is_lapsed);
    seats.filter(|(_, seat)| !seat.node.is_some_and(has_room)).map(|(index, _)| index).collect()
}

/// Finds nodes for the seats with these indexes.
fn seek(id: WorkloadId, rank: &Rank, lacking: &[usize], cx: &mut SeatingContext) -> Seeker {
    let seats = cx.seats.of(id);
    let others = seats.iter().enumerate().filter(|(index, _)| lacking.binary_search(index).is_err());
    let settled = placements(others.map(|(_, seat)| seat));
    let mut demand = demand_of(lacking.iter().map(|index| &seats[*index]), cx.cluster);
    demand.topology = cx.seats.row(id).and_then(|row| row.topology.clone());
    if let Some(topology) = &mut demand.topology {
        topology.siblings.extend(settled.iter().map(|placement| placement.node));
    }
    let mut as_many_as_fit = demand.clone();
    as_many_as_fit.minimums[0].missing = 0;
    let (demand, kept) = (Arc::new(demand), footprints(&settled, cx.cluster));

    let is_usable = |hold: &Hold| hold.owner == Owner::Workload(id) || hold.yields_to(rank);
    let mut cluster = cx.holds.ahead_without(is_usable, cx.cluster);
    for (node, footprint) in &kept {
        cluster.add_hold(*node, footprint);
    }
    let plan = plan::plan(&demand, &mut cluster, cx.planner)
        .ok()
        .or_else(|| Some(plan::drain(&demand, &mut cluster, cx.planner, &DrainRules::default()).ok()?.plan))
        .or_else(|| plan::plan(&Arc::new(as_many_as_fit), &mut cluster, cx.planner).ok());
    drop(cluster);

    let nodes: BTreeMap<_, _> =
        plan.iter().flatten().map(|placement| (placement.pod, placement.node)).collect();
    let moves: Vec<_> =
        lacking.iter().map(|index| (*index, nodes.get(&seats[*index].stand_in).copied())).collect();
    cx.seats.move_seats(id, moves.into_iter());
    let stand_ins = demand.classes.iter().map(|class| (class.shape, class.pods[0])).collect();
    Seeker { stand_ins, has_a_node_for_each: nodes.len() == lacking.len() }
}

fn demand_of<'a>(seats: impl Iterator<Item = &'a Seat>, cluster: &Cluster) -> Demand {
    let mut classes = BTreeMap::new();
    for seat in seats {
        let pod = cluster.pod(seat.stand_in);
        let (gang, shape, priority) = (seat.gang, pod.shape, pod.priority);
        let new = || Class {
            gang,
            shape,
            priority,
            queue_priority: priority,
            minimum: 0,
            role_minimum: None,
            pods: Vec::new(),
        };
        classes.entry(shape).or_insert_with(new).pods.push(seat.stand_in);
    }
    let mut demand = Demand { classes: classes.into_values().collect(), ..Demand::default() };
    let (gang, pods) = (demand.classes[0].gang, demand.pod_count() as u32);
    demand.priority = demand.classes[0].priority;
    demand.minimums.push(Minimum { gang, role: None, pods, bound: 0, missing: pods });
    demand
}

fn hold(id: WorkloadId, spec: HoldSpec, cx: &mut SeatingContext) {
    let (owner, nodes) = (Owner::Workload(id), footprints(&placements(cx.seats.of(id).iter()), cx.cluster));
    if let Some(row) = cx.seats.row(id)
        && cx.holds.get(owner).is_none()
    {
        cx.effects.decide(&row.job, Outcome::Holds(spec.purpose, spec.deadline));
    }
    cx.holds.set(owner, spec, HoldTarget { nodes, anywhere: None }, cx.cluster);
}
