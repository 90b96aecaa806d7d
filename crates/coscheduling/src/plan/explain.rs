//! Why a demand has no plan, found by running the planner's own strategies and looking at where they stop.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use lockstep_apis::rest::HoldPurpose;

use super::{
    Class, Demand, Gap, STRATEGIES, Ties, Views, WORK_BUDGET, beside_nominees, greedy, huddle, topology,
    trial::Trial,
};
use crate::{
    arena::Id,
    gang::{Gangs, Nearness},
    hold::Holds,
    model::Model,
    plugins::{COSCHEDULING, Rejection},
    reason::{self, Reason},
};

const UNEVEN: Rejection = Rejection {
    filter: COSCHEDULING,
    one: "has",
    many: "have",
    object: "room, but not in the counts that podCountMultiple asks for",
};
const NOMINATED: Rejection =
    Rejection { filter: COSCHEDULING, one: "keeps", many: "keep", object: "room for a nominated pod" };

pub(crate) enum Explanation {
    /// The minimum does not fit.
    Group(Reason),
    /// Nothing is required, and no member fits. These are the members of each kind, with their causes.
    Members(Vec<(Class, Arc<str>)>),
}

pub(crate) fn explain(
    demand: &Arc<Demand>,
    gap: Gap,
    model: &mut Model,
    views: &mut Views,
    gangs: &Gangs,
    holds: &Holds,
) -> Explanation {
    beside_nominees(demand, model, |model| match Ties::of(demand, model, views) {
        Ok(ties) => explain_trial(&mut Trial::new(ties, model, views), gap, gangs, holds),
        Err(_) => Explanation::Group(reason::too_many_rules(demand.classes[0].gang)),
    })
}

fn explain_trial(trial: &mut Trial, gap: Gap, gangs: &Gangs, holds: &Holds) -> Explanation {
    let demand = trial.demand.clone();
    let bounds = best_attempt(trial);
    let causes = |trial: &mut Trial, class, holds| causes(trial, class, holds, bounds.as_ref());

    // A role says more than its gang does, so roles come first.
    let unmet = (0..demand.quotas.len()).filter(|quota| trial.tally.lacks(*quota) > 0);
    if let Some(index) = unmet.min_by_key(|quota| demand.quotas[*quota].role.is_none()) {
        let quota = &demand.quotas[index];
        let serves = |class: &usize| {
            demand.classes[*class].quota == index || demand.classes[*class].role_quota == Some(index)
        };
        let classes = || (0..demand.classes.len()).filter(serves);
        let fit = classes().map(|class| trial.placed_of(class)).sum();
        let stuck = classes().find(|class| trial.unplaced_of(*class) > 0);
        let causes = stuck.map(|class| causes(trial, class, holds)).unwrap_or_default();
        let causes = format!("{causes}{}", if gap == Gap::Unsure { reason::GAVE_UP } else { "" });
        return Explanation::Group(reason::too_little_room(&gangs[quota.gang], quota, fit, &causes));
    }
    match trial.reserve_shortage() {
        Some(short) => Explanation::Group(reason::too_little_for_min_resources(&gangs[short.gang], &short)),
        None => {
            let classes = demand.classes.iter().enumerate();
            Explanation::Members(
                classes.map(|(index, class)| (class.clone(), causes(trial, index, holds))).collect(),
            )
        }
    }
}

/// Leaves the trial where the most successful attempt stops, and returns its domain if the group asks for one.
pub(super) fn best_attempt(trial: &mut Trial) -> Option<Bounds> {
    let demand = trial.demand.clone();
    let Some(nearness) = &demand.nearness else {
        come_closest(trial);
        return None;
    };
    Some(Bounds::new(topology::come_closest(trial, nearness), nearness))
}

/// The network domain in which the group came closest.
pub(super) struct Bounds {
    pub nodes: BTreeSet<usize>,
    object: String,
    has_multiples: bool,
}

impl Bounds {
    fn new(domain: Option<(Arc<str>, Arc<str>, Vec<usize>)>, nearness: &Nearness) -> Self {
        let (object, nodes) = match domain {
            Some((layer, name, nodes)) if nearness.level > 0 => {
                (reason::domain(&layer, &name, !nearness.siblings.is_empty()), nodes)
            }
            domain => (
                "the topology, for lack of a label".to_owned(),
                domain.map(|(.., nodes)| nodes).unwrap_or_default(),
            ),
        };
        Self {
            nodes: nodes.into_iter().collect(),
            object,
            has_multiples: nearness.multiples.iter().any(|multiple| *multiple > 1),
        }
    }
}

fn held(purpose: HoldPurpose) -> Rejection<'static> {
    let object = match purpose {
        HoldPurpose::MinResources => "room for another gang's later pods",
        HoldPurpose::Preemption => "room for a preemptor",
        _ => reason::GATHERED,
    };
    Rejection { filter: COSCHEDULING, one: "keeps", many: "keep", object }
}

fn come_closest(trial: &mut Trial) {
    let roomiest = huddle::huddles(trial).into_iter().next().map(|(huddle, _)| (Some(huddle), STRATEGIES[0]));
    let strategies = &STRATEGIES[..if trial.ties.leave_no_choice() { 1 } else { STRATEGIES.len() }];
    let mut closest = (i64::MAX, Vec::new());
    for (huddle, strategy) in roomiest.into_iter().chain(strategies.iter().map(|strategy| (None, *strategy)))
    {
        trial.rewind(0);
        trial.within(huddle, |trial| greedy::place_minimum(trial, strategy));
        if trial.tally.total() < closest.0 {
            closest = (trial.tally.total(), trial.moves());
        }
        if trial.work > WORK_BUDGET {
            break;
        }
    }
    if trial.tally.total() > closest.0 || trial.moves() != closest.1 {
        trial.replay(&closest.1);
    }
}

fn causes(trial: &mut Trial, class: usize, holds: &Holds, bounds: Option<&Bounds>) -> Arc<str> {
    let is_shared = trial.ties.rules(class).sieves.is_empty() && bounds.is_none();
    if let Some(known) = trial.view(class).causes.clone().filter(|_| is_shared) {
        return known;
    }
    let causes: Arc<str> = reason::causes(removals(trial, class, holds, bounds)).into();
    if is_shared {
        trial.view(class).causes = Some(causes.clone());
    }
    causes
}

/// Counts, for each filter, the nodes that it rules out for one more member of a class.
pub(super) fn removals<'a>(
    trial: &'a Trial,
    class: usize,
    holds: &Holds,
    bounds: Option<&'a Bounds>,
) -> BTreeMap<Rejection<'a>, u32> {
    let Model { cluster, shapes, profiles, .. } = &*trial.model;
    let shape = &shapes[trial.demand.classes[class].shape];
    let profile = &profiles[shape.profile];
    let nominated: BTreeSet<_> =
        trial.model.nominees.iter().filter_map(|id| trial.model.nominated_node(*id)).collect();
    let (mut counts, mut with_room) = (BTreeMap::new(), Vec::new());
    let mut count = |rejection, nodes| *counts.entry(rejection).or_insert(0) += nodes;
    for (node, spec) in cluster.nodes() {
        if let Err(rejection) = profile.admits(&shape.needs, spec) {
            count(rejection, 1);
            continue;
        }
        let local = profile.local_rejections(shape, cluster, node);
        if local.is_empty() {
            with_room.push(node.index());
            continue;
        }
        let kept =
            holds.in_force_on(node).map(held).or_else(|| nominated.contains(&node).then_some(NOMINATED));
        local.into_iter().chain(kept).for_each(|rejection| count(rejection, 1));
    }
    let sifted = trial.sift(class, with_room);
    sifted.rejected.into_iter().for_each(|(rejection, nodes)| count(rejection, nodes));
    if let Some(Bounds { nodes, object, has_multiples }) = bounds {
        let outside = Rejection { filter: COSCHEDULING, one: "is outside", many: "are outside", object };
        let cause = |node| if nodes.contains(node) { has_multiples.then_some(UNEVEN) } else { Some(outside) };
        sifted.nodes.iter().filter_map(cause).for_each(|rejection| count(rejection, 1));
    }
    counts
}
