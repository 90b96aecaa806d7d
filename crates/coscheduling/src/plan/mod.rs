//! The planner: finds nodes for a whole group, or says that it cannot. It leaves the model as it found it.
//!
//! Counting slots settles most cases, and all with one shape and no ties to other pods. Otherwise it tries a few
//! greedy strategies and then an exhaustive search, within a budget of operations, so one hard group stalls nothing.

mod choose;
mod demand;
mod diagnose;
mod explain;
mod greedy;
mod huddle;
mod ranking;
mod scarcity;
mod search;
#[cfg(test)]
mod tests;
mod ties;
mod topology;
mod trial;
mod vacate;
mod views;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use demand::Tally;
pub(crate) use demand::{Class, Demand, Quota};
pub(crate) use diagnose::{Diagnosis, diagnose};
pub(crate) use explain::{Explanation, explain};
use greedy::STRATEGIES;
use search::{Aim, Searched};
pub(crate) use ties::MAX_COUNTERS;
use ties::Ties;
use trial::{Huddle, Trial};
pub(crate) use vacate::{
    Eligibility, Opening, Preemption, drain, must_end, never_fits, preempt, still_stands,
};
pub(crate) use views::Views;

use crate::{
    hold,
    model::{Model, NodeId, PodId, Topic},
};

/// Roughly how many nodes a plan may look at after its first strategy, before it starts no further one.
const WORK_BUDGET: usize = 2_000_000;

/// In the order in which the pods were placed.
pub(crate) type Plan = Vec<Placement>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Placement {
    pub pod: PodId,
    pub node: NodeId,
    /// Whether a minimum would be missed without it.
    pub is_required: bool,
}

/// Why there is no plan, as far as that decides when to try again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Miss {
    pub gap: Gap,
    /// A change in one of these may help too.
    pub topics: BTreeSet<Topic>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gap {
    /// At least this many more slots must appear for the group's shapes.
    Slots(u64),
    /// The budget ran out, or `minResources` is not covered. Any change of a node might help.
    Unsure,
}

impl From<Gap> for Miss {
    fn from(gap: Gap) -> Self {
        Self { gap, topics: BTreeSet::new() }
    }
}

pub(crate) fn plan(demand: &Arc<Demand>, model: &mut Model, views: &mut Views) -> Result<Plan, Miss> {
    beside_nominees(demand, model, |model| attempt(demand, model, views).plan)
}

/// A plan for one demand that leaves room for the others' minimums. `None` if there is none, or if the demands
/// cannot be taken as one: a topology or an order of placement is one group's own.
pub(crate) fn plan_beside(
    demand: &Arc<Demand>,
    others: &[Arc<Demand>],
    model: &mut Model,
    views: &mut Views,
) -> Option<Plan> {
    let mut joint = Demand::clone(demand);
    for other in others.iter().filter(|other| other.nearness.is_none()) {
        let offset = joint.quotas.len();
        let shifted = |class: &Class| Class {
            quota: class.quota + offset,
            role_quota: class.role_quota.map(|own| own + offset),
            ..class.clone()
        };
        joint.classes.extend(other.classes.iter().map(shifted));
        joint.quotas.extend_from_slice(&other.quotas);
    }
    let joint = Arc::new(joint);
    if joint.nearness.is_some()
        || !Ties::of(&joint, model, views).is_ok_and(|(ties, _)| !ties.depend_on_order())
    {
        return None;
    }
    let mut plan = plan(&joint, model, views).ok()?;
    plan.retain(|placement| {
        demand.quotas.iter().any(|quota| Some(quota.gang) == model.pods[placement.pod].gang)
    });
    Some(plan)
}

/// A trial's outcome, what that depends on beside the room on nodes, and what it cost.
struct Attempt {
    plan: Result<Plan, Miss>,
    topics: BTreeSet<Topic>,
    work: usize,
}

fn attempt(demand: &Arc<Demand>, model: &mut Model, views: &mut Views) -> Attempt {
    let ties = check_slots(demand, |class| views.of(class.shape, model).total_slots)
        .and_then(|()| Ties::of(demand, model, views).map_err(|_| Gap::Unsure));
    let mut trial = match ties {
        Ok(ties) => Trial::new(ties, model, views),
        Err(gap) => {
            return Attempt { plan: Err(gap.into()), topics: BTreeSet::new(), work: demand.classes.len() };
        }
    };
    let placed =
        if demand.nearness.is_some() { topology::place(&mut trial, true) } else { place(&mut trial) };
    let placed = placed.and_then(|()| make_room_for_reserves(&mut trial));
    let mut topics = trial.ties.topics();
    topics.extend(demand.nearness.as_ref().map(|_| Topic::Layout));
    let plan = placed.map(|()| trial.plan()).map_err(|gap| Miss { gap, topics: topics.clone() });
    Attempt { plan, topics, work: trial.work + demand.pod_count() }
}

/// Keeps the room of the nominated pods that the group must respect while `look` runs.
fn beside_nominees<T>(demand: &Demand, model: &mut Model, look: impl FnOnce(&mut Model) -> T) -> T {
    let nominees = demand.nominees_to_respect(model).filter(|(id, _)| model.pods[*id].profile.is_none());
    let nominees: Vec<_> = nominees.collect();
    let set_aside = |model: &mut Model, aside| {
        for (id, node) in &nominees {
            model.cluster.set_aside(*node, &model.shapes[model.pods[*id].shape].footprint, aside);
        }
    };
    set_aside(model, true);
    let seen = look(model);
    set_aside(model, false);
    seen
}

/// Members beyond the minimum never fail a group, not even by taking a sibling's reserve. Required ones that take it
/// are placed in other ways.
fn make_room_for_reserves(trial: &mut Trial) -> Result<(), Gap> {
    if trial.reserve_shortage().is_none() {
        return Ok(());
    }
    let is_anywhere = trial.demand.nearness.is_none();
    let leaves_room = |trial: &mut Trial| trial.suffices() && trial.reserve_shortage().is_none();
    trial.rewind(0);
    let placed = if is_anywhere { place_minimum(trial, &[]) } else { topology::place(trial, false) };
    if placed.is_ok() && leaves_room(trial) {
        return Ok(());
    }
    for strategy in STRATEGIES[1..].iter().filter(|_| is_anywhere && placed.is_ok()) {
        trial.rewind(0);
        greedy::place_minimum(trial, *strategy);
        if leaves_room(trial) {
            return Ok(());
        }
    }
    trial.rewind(0);
    // Members of one kind take as much wherever they go, and the strategies have tried them far apart and together.
    let is_mixed = is_anywhere && placed.is_ok() && trial.demand.classes.len() > 1;
    if is_mixed && search::search(trial, Aim::MinimumAndReserves) == Searched::Found && trial.suffices() {
        return Ok(());
    }
    Err(Gap::Unsure)
}

fn place(trial: &mut Trial) -> Result<(), Gap> {
    let huddles = huddle::huddles(trial);
    // Placing everyone in one order keeps a small required member from a surplus worker's only node.
    if trial.demand.has_surplus()
        && (trial.demand.classes.len() > 1 || !huddles.is_empty())
        && place_most(trial, &huddles)
    {
        return Ok(());
    }
    place_minimum(trial, &huddles)?;
    greedy::place_surplus(trial);
    if trial.is_empty() { Err(Gap::Slots(1)) } else { Ok(()) }
}

/// Places as many members as fit, in the huddle that takes most, if that meets the minimum.
fn place_most(trial: &mut Trial, huddles: &[(Huddle, usize)]) -> bool {
    let (mut best, everyone) = (Vec::new(), trial.demand.pod_count());
    let mut budget = None;
    for (huddle, most) in with_anywhere(huddles, everyone) {
        if most > best.len() && budget.is_none_or(|budget| trial.work <= budget) {
            trial.rewind(0);
            trial.within(huddle, greedy::place_surplus);
            if trial.suffices() && trial.len() > best.len() {
                best = trial.moves();
            }
            budget.get_or_insert(2 * trial.work + WORK_BUDGET);
        }
    }
    if trial.moves() != best {
        trial.replay(&best);
    }
    trial.suffices()
}

fn place_minimum(trial: &mut Trial, huddles: &[(Huddle, usize)]) -> Result<(), Gap> {
    let missing = trial.demand.missing() as usize;
    let has_no_choice = trial.ties.leave_no_choice() || (missing == 1 && trial.demand.classes.len() == 1);
    let (mut budget, before) = (None, trial.work);
    for strategy in &STRATEGIES[..if has_no_choice { 1 } else { STRATEGIES.len() }] {
        for (huddle, _) in with_anywhere(huddles, missing).filter(|(_, most)| *most >= missing) {
            // A large gang is allowed a few more tries like its first, whatever those cost.
            if budget.is_some_and(|budget| trial.work > budget) {
                return Err(Gap::Unsure);
            }
            trial.within(huddle, |trial| greedy::place_minimum(trial, *strategy));
            if trial.tally.is_met() {
                return Ok(());
            }
            trial.rewind(0);
            budget.get_or_insert(
                before + WORK_BUDGET + if huddles.is_empty() { 0 } else { 3 * (trial.work - before) },
            );
        }
    }
    match if has_no_choice { Searched::Impossible } else { search::search(trial, Aim::Minimum) } {
        Searched::Found => Ok(()),
        Searched::Impossible => Err(Gap::Slots(1)),
        Searched::GaveUp => Err(Gap::Unsure),
    }
}

/// No confinement, which is kube-scheduler's way, and then each huddle.
fn with_anywhere(huddles: &[(Huddle, usize)], most: usize) -> impl Iterator<Item = (Option<Huddle>, usize)> {
    [(None, most)].into_iter().chain(huddles.iter().map(|(huddle, most)| (Some(huddle.clone()), *most)))
}

/// Fails if each class's slots would not suffice even if shapes did not compete for nodes.
fn check_slots(demand: &Demand, mut slots_of: impl FnMut(&Class) -> u64) -> Result<(), Gap> {
    let mut by_shape = BTreeMap::new();
    let mut tally = Tally::new(demand);
    for class in &demand.classes {
        let (slots, pods) = (slots_of(class), class.pods.len() as u64);
        by_shape.entry(class.shape).or_insert((slots, 0)).1 += pods;
        tally.add(class, slots.min(pods) as u32);
    }
    let usable: u64 = by_shape.values().map(|(slots, pods)| *slots.min(pods)).sum();
    match demand.missing().max(1).saturating_sub(usable) {
        0 if tally.is_met() => Ok(()),
        gap => Err(Gap::Slots(gap.max(1))),
    }
}

impl Trial<'_> {
    /// The first resource of which too little is left for the rest of a gang's `minResources`.
    fn reserve_shortage(&mut self) -> Option<hold::Shortage> {
        let classes = self.demand.classes.iter().enumerate();
        let placed: Vec<_> = classes.map(|(index, class)| (class, self.placed_of(index))).collect();
        hold::shortage(&self.demand.reserves, &placed, self.model, self.views)
    }
}
