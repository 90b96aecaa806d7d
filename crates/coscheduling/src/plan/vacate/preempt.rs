//! Choosing victims. In order of preference: no disruption budget broken, no protection overridden, lower priority, less
//! work destroyed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fixedbitset::FixedBitSet;
use jiff::Timestamp;

use super::{
    Opening, Vacancy, in_strides,
    victims::{Candidates, Eligibility, Fate, Unit},
};
use crate::{
    arena::Id,
    gang::Gangs,
    model::{Model, PodId},
    plan::{Demand, Placement, Ties, Views, beside_nominees},
    time::after,
};

pub(crate) struct Preemption {
    /// It awaits the victims, and the pods that were exiting anyway.
    pub opening: Opening,
    pub victims: Vec<PodId>,
}

/// Pods that are exiting count as gone, if they will be while room can be held or are `awaited` already.
/// Without `eligibility`, nobody else may go. Also returns what it cost.
pub(crate) fn preempt(
    demand: &Arc<Demand>,
    model: &mut Model,
    views: &mut Views,
    gangs: &Gangs,
    eligibility: Option<Eligibility>,
    awaited: &[PodId],
    now: Timestamp,
) -> (Option<Preemption>, usize) {
    beside_nominees(demand, model, |model| {
        let relevant = relevant_pods(demand, model, views);
        let members = demand.classes.iter().flat_map(|class| &class.pods);
        let nominated: BTreeSet<_> = members
            .filter_map(|id| model.cluster.find(model.pods[*id].wait.as_ref()?.nominated.as_ref()?))
            .collect();
        let (soon, awaited) = (after(now, demand.standing.max_hold), BTreeSet::from_iter(awaited));
        let is_worth_waiting_for = |id: &PodId| {
            let pod = &model.pods[*id];
            // A successor knows its predecessor's victims only by their nodes.
            demand.can_await(pod, now)
                && (pod.lifecycle.deleted.unwrap_or(after(now, pod.lifecycle.grace)) <= soon
                    || awaited.contains(id)
                    || model.pods.seat(*id).is_some_and(|node| nominated.contains(&node)))
        };
        let exiting: Vec<_> = relevant.iter().copied().filter(is_worth_waiting_for).collect();
        let mut vacancy = Vacancy::new(demand, model, views);
        vacancy.work += relevant.len() / 8;
        vacancy.note_seats(&relevant);
        vacancy.lift(&exiting);
        let victims = if !exiting.is_empty() && (resume(&mut vacancy) || vacancy.find_plan()) {
            Some(Vec::new())
        } else {
            eligibility.and_then(|rules| {
                let choose = |rules: &Eligibility, vacancy: &mut Vacancy| {
                    let candidates = Candidates::among(&relevant, rules, demand, vacancy.model, gangs, now);
                    Selection { vacancy, candidates }.choose()
                };
                choose(&rules, &mut vacancy).or_else(|| {
                    // With all candidates gone, so may be the pods that members must be near.
                    let anchors = anchors(demand, &relevant, vacancy.model)?;
                    vacancy.put_back(&vacancy.lifted_pods());
                    vacancy.lift(&exiting);
                    choose(
                        &Eligibility { resists: &|id| anchors.contains(&id) || (rules.resists)(id), ..rules },
                        &mut vacancy,
                    )
                })
            })
        };
        let preemption = victims.map(|victims| {
            vacancy.renew_plan();
            let is_needless = |id: &&PodId| {
                vacancy.model.pods[**id]
                    .place
                    .node()
                    .is_some_and(|node| !vacancy.shapes_on.contains_key(&node))
            };
            let needless: Vec<_> = exiting.iter().filter(is_needless).copied().collect();
            vacancy.try_to_spare(needless.into_iter());
            Preemption { opening: vacancy.opening(), victims }
        });
        (preemption.filter(|own| !own.opening.awaited.is_empty()), vacancy.work)
    })
}

/// The pods whose going could help: those on nodes that admit a member, or all if members have ties.
fn relevant_pods(demand: &Arc<Demand>, model: &mut Model, views: &mut Views) -> Vec<PodId> {
    let is_tied =
        !demand.reserves.is_empty() || Ties::of(demand, model, views).is_ok_and(|(ties, _)| ties.constrain());
    let mut admitted = FixedBitSet::new();
    demand.classes.iter().for_each(|class| admitted.union_with(&views.of(class.shape, model).admitted));
    let nodes =
        model.cluster.nodes().map(|(node, _)| node).filter(|node| is_tied || admitted.contains(node.index()));
    let mut pods: Vec<_> = nodes.flat_map(|node| model.residents(node)).collect();
    // The order in which they lie in memory. Reading them is most of the cost on a large cluster.
    pods.sort_unstable();
    pods
}

/// Those of the pods that a member's required affinity selects, if there are any.
fn anchors(demand: &Demand, pods: &[PodId], model: &Model) -> Option<BTreeSet<PodId>> {
    let terms = demand.classes.iter().flat_map(|class| &model.shapes[class.shape].needs.pod_affinity);
    let terms: Vec<_> = terms.filter(|term| !term.is_anti && term.weight.is_none()).collect();
    let is_selected = |id: &PodId| terms.iter().any(|term| model.peers.selects(&term.pods, &model.pods[*id]));
    Some(pods.iter().copied().filter(is_selected).collect::<BTreeSet<_>>())
        .filter(|anchors| !anchors.is_empty())
}

/// Takes up the plan that the members' nominations show, if that still holds.
fn resume(vacancy: &mut Vacancy) -> bool {
    let model = &*vacancy.model;
    let nominated = vacancy.demand.classes.iter().flat_map(|class| &class.pods).filter_map(|&pod| {
        let node = model.cluster.find(model.pods[pod].wait.as_ref()?.nominated.as_ref()?)?;
        Some(Placement { pod, node, is_required: true })
    });
    let plan: Vec<_> = nominated.collect();
    let holds = !plan.is_empty() && vacancy.passes(&plan);
    if holds {
        vacancy.topics = Ties::of(vacancy.demand, vacancy.model, vacancy.views)
            .map(|(ties, _)| ties.topics())
            .unwrap_or_default();
        vacancy.adopt(plan);
    }
    holds
}

struct Selection<'a, 'b> {
    vacancy: &'a mut Vacancy<'b>,
    candidates: Candidates,
}

impl Selection<'_, '_> {
    fn choose(mut self) -> Option<Vec<PodId>> {
        let mut units = std::mem::take(&mut self.candidates.units);
        if self.vacancy.slots_decide {
            self.drop_the_dearest(&mut units);
        }
        units.iter().for_each(|unit| self.vacancy.lift(&unit.pods));
        if units.is_empty() || !self.vacancy.find_plan() {
            return None;
        }
        // A gang that cannot go whole must keep its minimum, whatever that costs others.
        let is_fixed =
            |unit: &&Unit| unit.core_of.is_some_and(|herd| !self.candidates.herds[herd].can_go_whole);
        for unit in units.iter().filter(is_fixed).collect::<Vec<_>>() {
            self.spare(&[unit]);
            if let Some(herd) =
                unit.core_of.filter(|herd| self.candidates.herds[*herd].fate == Fate::GoesWhole)
            {
                self.candidates.herds[herd].fate = Fate::Stays;
                self.vacancy.put_back(&unit.pods);
                if !self.vacancy.find_plan() {
                    return None;
                }
            }
        }

        let mut is_tried = vec![false; units.len()];
        while let over_budget @ [_, ..] = &self.over_budget(&units, &mut is_tried)[..] {
            self.spare(over_budget);
        }
        self.spare(
            &units
                .iter()
                .zip(is_tried)
                .filter(|(_, is_tried)| !is_tried)
                .map(|(unit, _)| unit)
                .collect::<Vec<_>>(),
        );

        self.vacancy.renew_plan();
        let whole = self
            .candidates
            .herds
            .iter()
            .filter(|herd| herd.fate == Fate::GoesWhole)
            .flat_map(|herd| &herd.members);
        let lifted = units.iter().flat_map(|unit| &unit.pods).filter(|id| self.vacancy.is_lifted(**id));
        let mut victims: Vec<_> = whole.chain(lifted).copied().collect();
        // Those that are in nobody's way go first. If we die halfway, a successor still needs the rest to go.
        let is_in_the_way = |id: PodId| {
            self.vacancy.model.pods[id]
                .place
                .node()
                .is_some_and(|node| self.vacancy.shapes_on.contains_key(&node))
        };
        victims.sort_by_cached_key(|id| (is_in_the_way(*id), *id));
        victims.dedup();
        Some(victims)
    }

    /// If the cheapest units make room with no budget or minimum in question, all dearer ones would be spared.
    fn drop_the_dearest(&mut self, units: &mut Vec<Unit>) {
        let Self { vacancy, candidates: Candidates { herds, .. } } = self;
        let mut dear = units.len();
        while dear > 0 && !vacancy.has_slots() {
            let next = dear.saturating_sub((units.len() - dear) / 4 + 1);
            for unit in units[next..dear].iter().filter(|unit| unit.surplus_of.is_none()) {
                let (herd, model) = (unit.core_of.map(|herd| &herds[herd]), &*vacancy.model);
                let pods = herd.map_or(&unit.pods, |herd| &herd.members);
                let has_budget = |id: &PodId| model.budgets.covering(&model.pods[*id]).next().is_some();
                if herd.is_none_or(|herd| herd.can_go_whole)
                    && (model.budgets.is_empty() || !pods.iter().any(has_budget))
                {
                    vacancy.lift(pods);
                }
            }
            dear = next;
        }
        // A herd's core stays in the list if it has members there, since it decides their fate.
        let has_surplus =
            |unit: &Unit| unit.core_of.is_some_and(|herd| herds[herd].members.len() > unit.pods.len());
        units.extract_if(..dear, |unit| !has_surplus(unit)).for_each(drop);
    }

    /// The dearest untried units that would have to be spared for every budget to hold. They count as tried.
    fn over_budget<'u>(&mut self, units: &'u [Unit], is_tried: &mut [bool]) -> Vec<&'u Unit> {
        let (model, vacancy) = (&*self.vacancy.model, &*self.vacancy);
        if model.budgets.is_empty() {
            return Vec::new();
        }
        let mut lifted: BTreeSet<_> =
            units.iter().flat_map(|unit| &unit.pods).filter(|id| vacancy.is_lifted(**id)).collect();
        let budgets = |id: &PodId| model.budgets.covering(&model.pods[*id]);
        let mut excess = BTreeMap::new();
        lifted
            .iter()
            .flat_map(|id| budgets(id))
            .for_each(|(key, allowed)| *excess.entry(key).or_insert(-i64::from(allowed)) += 1);

        let mut chosen = Vec::new();
        for (unit, is_tried) in units.iter().zip(is_tried).filter(|(_, is_tried)| !**is_tried) {
            // A member can be spared only after its gang's minimum.
            let concerned = unit.core_of.map_or(&unit.pods, |herd| &self.candidates.herds[herd].members);
            let awaits_core = unit.surplus_of.is_some_and(|herd| {
                self.candidates.herds[herd].fate == Fate::Open
                    && !chosen.iter().any(|core: &&Unit| core.core_of == Some(herd))
            });
            if !awaits_core
                && concerned
                    .iter()
                    .filter(|id| lifted.contains(id))
                    .flat_map(budgets)
                    .any(|(key, _)| excess[key] > 0)
            {
                for id in unit.pods.iter().filter(|id| lifted.remove(id)) {
                    budgets(id).for_each(|(key, _)| _ = excess.entry(key).and_modify(|excess| *excess -= 1));
                }
                *is_tried = true;
                chosen.push(unit);
            }
        }
        self.vacancy.work += units.len();
        chosen
    }

    fn spare(&mut self, units: &[&Unit]) {
        let Self { vacancy, candidates: Candidates { herds, .. } } = self;
        in_strides(units.len(), |range| {
            let units = &units[range];
            let is_open = |unit: &&&Unit| match (unit.core_of, unit.surplus_of) {
                (Some(herd), _) => herds[herd].fate == Fate::Open,
                (_, Some(herd)) => herds[herd].fate != Fate::GoesWhole,
                _ => true,
            };
            let are_spared =
                vacancy.try_to_spare(units.iter().filter(is_open).flat_map(|unit| &unit.pods).copied());
            for herd in
                units.iter().filter_map(|unit| unit.core_of).filter(|_| are_spared || units.len() == 1)
            {
                let herd = &mut herds[herd];
                if herd.fate == Fate::Open {
                    // Other members than the dearest may make up its minimum.
                    let stays = are_spared
                        || (herd.members.len() > units[0].pods.len()
                            && herd.pick(|id| vacancy.try_to_spare([id].into_iter())));
                    herd.fate = if stays { Fate::Stays } else { Fate::GoesWhole };
                    if !stays {
                        vacancy.lift(&herd.members);
                    }
                }
            }
            are_spared
        });
    }
}
