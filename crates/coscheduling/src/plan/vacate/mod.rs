//! Planning on room that is not free yet: which pods would have to go for a group to fit.
//!
//! Pods are taken off the model until the group fits, and then put back, the dearest first, wherever it still does.
//! Every verdict is the planner's, so all filters and the topology hold, and none that stays off could be spared.

mod drain;
mod outlook;
mod preempt;
mod victims;

use std::{collections::BTreeSet, ops::Range, sync::Arc};

pub(crate) use drain::drain;
use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use jiff::Timestamp;
pub(crate) use outlook::{must_end, never_fits};
pub(crate) use preempt::{Preemption, preempt};
pub(crate) use victims::Eligibility;

use super::{Demand, Plan, Ties, Views, attempt, beside_nominees, check_slots, topology, trial::Trial};
use crate::{
    arena::Id,
    model::{Model, NodeId, PodId, ShapeId, Topic},
};

/// Past this much work, a pod is put back only if the plan at hand survives that. No other is looked for.
const WORK_BUDGET: usize = 8_000_000;

/// Where a group's required members fit once some pods have gone.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Opening {
    pub plan: Plan,
    pub awaited: Vec<PodId>,
}

/// Whether a plan holds once the pods that are exiting from among these, or from its nodes, have gone.
pub(crate) fn still_stands(
    plan: &Plan,
    awaited: &[PodId],
    demand: &Arc<Demand>,
    model: &mut Model,
    views: &mut Views,
    now: Timestamp,
) -> bool {
    beside_nominees(demand, model, |model| {
        let nodes: BTreeSet<_> = plan.iter().map(|placement| placement.node).collect();
        let near = nodes.into_iter().flat_map(|node| model.residents(node)).chain(awaited.iter().copied());
        let exiting: Vec<_> = near.filter(|id| demand.can_await(&model.pods[*id], now)).collect();
        let mut vacancy = Vacancy::new(demand, model, views);
        vacancy.lift(&exiting);
        !exiting.is_empty() && vacancy.passes(plan)
    })
}

/// The model with some pods taken off it. They are put back on drop.
struct Vacancy<'a> {
    demand: &'a Arc<Demand>,
    model: &'a mut Model,
    views: &'a mut Views,
    /// Roughly how many nodes and pods have been looked at.
    work: usize,
    /// Whether the members are alike and tied to nothing, so that counting slots gives the planner's verdict.
    slots_decide: bool,
    /// The required placements of the last plan that was found. They hold on the model as it is, except that where
    /// slots decide, they need [`Self::renew_plan`] once pods have been put back.
    plan: Plan,
    shapes_on: HashMap<NodeId, Vec<ShapeId>>,
    /// What else that plan depends on.
    topics: BTreeSet<Topic>,
    /// By pod, for those that may be taken off.
    seats: Vec<Option<(NodeId, ShapeId)>>,
    lifted: FixedBitSet,
    changed_before: BTreeSet<Topic>,
}

impl<'a> Vacancy<'a> {
    fn new(demand: &'a Arc<Demand>, model: &'a mut Model, views: &'a mut Views) -> Self {
        // Taking pods off the model adds no ties.
        let slots_decide = demand.classes.len() == 1
            && check_slots(demand, |_| demand.missing().max(1)).is_ok()
            && demand.nearness.is_none()
            && demand.reserves.is_empty()
            && Ties::of(demand, model, views).is_ok_and(|(ties, _)| ties.topics().is_empty());
        Self {
            slots_decide,
            changed_before: std::mem::take(&mut model.changed),
            work: 0,
            plan: Plan::new(),
            shapes_on: HashMap::default(),
            topics: BTreeSet::new(),
            seats: Vec::new(),
            lifted: FixedBitSet::new(),
            demand,
            model,
            views,
        }
    }

    fn is_lifted(&self, id: PodId) -> bool {
        self.lifted.contains(id.index())
    }

    /// A pod on a node that does not exist stays, since it is in nobody's way and keeps that node's id.
    fn lift(&mut self, pods: &[PodId]) {
        self.work += pods.len();
        self.note_seats(pods);
        pods.iter().for_each(|id| self.set_lifted(*id, true));
    }

    fn note_seats(&mut self, pods: &[PodId]) {
        for &id in pods {
            if self.seats.len() <= id.index() {
                self.seats.resize(id.index() + 1, None);
                self.lifted.grow(id.index() + 1);
            }
            if self.seats[id.index()].is_none() {
                let pod = &self.model.pods[id];
                let node = self.model.pods.seat(id).filter(|node| self.model.cluster.spec(*node).is_some());
                self.seats[id.index()] = node.map(|node| (node, pod.shape));
            }
        }
    }

    fn put_back(&mut self, pods: &[PodId]) {
        pods.iter().for_each(|id| self.set_lifted(*id, false));
    }

    fn set_lifted(&mut self, id: PodId, lifted: bool) {
        let seat = self.seats.get(id.index()).copied().flatten();
        let Some((node, shape)) = seat.filter(|_| self.is_lifted(id) != lifted) else { return };
        self.lifted.set(id.index(), lifted);
        if self.slots_decide {
            self.model.set_room(id, (node, shape), !lifted);
        } else if lifted {
            self.model.unseat(id);
        } else {
            self.model.seat(id, node);
        }
    }

    fn lifted_pods(&self) -> Vec<PodId> {
        self.lifted.ones().map(PodId::new).collect()
    }

    /// Only where slots decide.
    fn has_slots(&mut self) -> bool {
        self.views.of(self.demand.classes[0].shape, self.model).total_slots >= self.demand.missing().max(1)
    }

    fn find_plan(&mut self) -> bool {
        let attempt = attempt(self.demand, self.model, self.views);
        self.work += attempt.work;
        let Ok(plan) = attempt.plan else { return false };
        self.topics = attempt.topics;
        self.adopt(plan);
        true
    }

    fn adopt(&mut self, mut plan: Plan) {
        // Members beyond the minimum are dropped, unless the others depend on them.
        let is_needed = plan.iter().rposition(|placement| placement.is_required).unwrap_or(0);
        let has_multiples =
            self.demand.nearness.iter().flat_map(|own| &own.multiples).any(|multiple| *multiple > 1);
        if !has_multiples {
            plan.truncate(is_needed + 1);
        }
        self.shapes_on.clear();
        plan.iter()
            .for_each(|one| self.shapes_on.entry(one.node).or_default().push(self.model.pods[one.pod].shape));
        self.plan = plan;
    }

    /// Puts pods back if the group fits beside them all, and otherwise none of them.
    fn try_to_spare(&mut self, pods: impl Iterator<Item = PodId>) -> bool {
        let pods: Vec<_> = pods.filter(|id| self.is_lifted(*id)).collect();
        self.model.changed.clear();
        self.put_back(&pods);
        self.work += pods.len();
        let fits = if self.slots_decide {
            self.has_slots()
        } else {
            self.plan_survives(&pods) || (self.work < WORK_BUDGET && self.find_plan())
        };
        if !fits {
            pods.iter().for_each(|id| self.set_lifted(*id, true));
        }
        fits
    }

    fn renew_plan(&mut self) {
        if self.slots_decide && !self.passes(&self.plan.clone()) {
            self.find_plan();
        }
    }

    fn plan_survives(&mut self, put_back: &[PodId]) -> bool {
        let Model { pods, cluster, shapes, profiles, changed, .. } = &mut *self.model;
        let keeps_room = |node: NodeId| {
            let planned = self.shapes_on.get(&node).into_iter().flatten().map(|shape| &shapes[*shape]);
            let fitting = planned.clone().take_while(|shape| {
                let fits = profiles[shape.profile].slots(shape, cluster, node) > 0;
                if fits {
                    cluster.claim(node, &shape.footprint);
                }
                fits
            });
            let count = fitting.count();
            planned.clone().take(count).for_each(|shape| cluster.release(node, &shape.footprint));
            count == planned.count()
        };
        let has_room = put_back.iter().filter_map(|id| pods.seat(*id)).all(keeps_room);
        let is_undisturbed = self.demand.reserves.is_empty() && changed.is_disjoint(&self.topics);
        has_room && (is_undisturbed || self.passes(&self.plan.clone()))
    }

    /// Replays a plan through every filter.
    fn passes(&mut self, plan: &Plan) -> bool {
        let Ok(ties) = Ties::of(self.demand, self.model, self.views) else { return false };
        let mut trial = Trial::new(ties, self.model, self.views);
        self.work += self.demand.pod_count();
        let demand = trial.demand.clone();
        let classes = demand.classes.iter().enumerate();
        let class_of: HashMap<_, _> =
            classes.flat_map(|(index, class)| class.pods.iter().map(move |pod| (*pod, index))).collect();
        if demand.nearness.as_ref().is_some_and(|nearness| !topology::allows(&mut trial, nearness, plan)) {
            return false;
        }
        for placement in plan {
            match class_of.get(&placement.pod) {
                Some(&class) if trial.fits(class, placement.node.index()) => {
                    trial.place_on(class, placement.node)
                }
                _ => return false,
            }
        }
        trial.suffices() && trial.reserve_shortage().is_none()
    }

    fn opening(&mut self) -> Opening {
        self.renew_plan();
        Opening { plan: self.plan.clone(), awaited: self.lifted_pods() }
    }

    /// Puts back as many of these as can be, the first first.
    fn spare_in_order<T: AsRef<[PodId]>>(&mut self, units: &[T]) {
        in_strides(units.len(), |range| self.try_to_spare(units[range].iter().flat_map(T::as_ref).copied()));
    }
}

impl Drop for Vacancy<'_> {
    fn drop(&mut self) {
        self.put_back(&self.lifted_pods());
        self.model.changed = std::mem::take(&mut self.changed_before);
    }
}

/// Does what trying each of `0..count` in turn would, but tries many at once for as long as that succeeds.
fn in_strides(count: usize, mut succeeds: impl FnMut(Range<usize>) -> bool) {
    // A stride grows only after a few successes, since where many fail, each failed stride is wasted.
    let (mut start, mut stride, mut streak) = (0, 1, 0);
    while start < count {
        let end = count.min(start + stride);
        if succeeds(start..end) {
            streak += 1;
            (start, stride) = (end, if streak >= 8 { 2 * stride } else { stride });
        } else if end - start == 1 {
            (start, stride, streak) = (end, 1, 0);
        } else {
            (stride, streak) = ((end - start) / 2, 0);
        }
    }
}
