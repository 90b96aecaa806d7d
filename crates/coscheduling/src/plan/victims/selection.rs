//! Choosing victims among candidates: first so that no disruption budget is broken, then in the candidates' order.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    candidates::{Candidates, Unit, Verdict, VictimGang},
    dry_run::{DryRun, in_strides},
};
use crate::base::PodId;

/// Leaves the dry run with the victims removed. `None` if the group would not fit with all candidates gone.
pub(super) fn select(Candidates { mut units, gangs }: Candidates, run: &mut DryRun) -> Option<Vec<PodId>> {
    let mut selection = Selection { run, gangs };
    if selection.run.slots_decide() {
        selection.drop_the_costliest(&mut units);
    }
    for unit in &units {
        selection.run.remove(&unit.pods);
    }
    if units.is_empty() || !selection.run.find_plan() {
        return None;
    }
    selection.keep_minimums(&units)?;

    let mut is_tried = vec![false; units.len()];
    loop {
        let over_budget = selection.over_budget(&units, &mut is_tried);
        if over_budget.is_empty() {
            break;
        }
        selection.reprieve(&over_budget);
    }
    let rest: Vec<_> =
        units.iter().zip(is_tried).filter(|(_, is_tried)| !is_tried).map(|(unit, _)| unit).collect();
    selection.reprieve(&rest);
    Some(selection.victims(&units))
}

struct Selection<'a, 'b> {
    run: &'a mut DryRun<'b>,
    gangs: Vec<VictimGang>,
}

impl Selection<'_, '_> {
    /// If the cheapest units make room with no budget or minimum in question, all costlier ones would be reprieved.
    fn drop_the_costliest(&mut self, units: &mut Vec<Unit>) {
        let Self { run, gangs } = self;
        let mut costly = units.len();
        while costly > 0 && !run.has_slots() {
            let next = costly.saturating_sub((units.len() - costly) / 4 + 1);
            for unit in units[next..costly].iter().filter(|unit| unit.member_of.is_none()) {
                let gang = unit.minimum_of.map(|gang| &gangs[gang]);
                let pods = gang.map_or(&unit.pods, |gang| &gang.members);
                let budgets = run.cluster.objects().budgets();
                let has_budget = |id: &PodId| budgets.covering(run.cluster.pod(*id)).next().is_some();
                if gang.is_none_or(|gang| gang.can_go_whole)
                    && (budgets.is_empty() || !pods.iter().any(has_budget))
                {
                    run.remove(pods);
                }
            }
            costly = next;
        }
        // The minimum of a gang with further members stays in the list, since it decides what becomes of those.
        let has_surplus =
            |unit: &Unit| unit.minimum_of.is_some_and(|gang| gangs[gang].members.len() > unit.pods.len());
        let cheap = units.split_off(costly);
        units.retain(has_surplus);
        units.extend(cheap);
    }

    /// A gang that cannot go whole keeps its minimum, whatever that costs others. `None` if no plan is then left.
    fn keep_minimums(&mut self, units: &[Unit]) -> Option<()> {
        for unit in units {
            let Some(gang) = unit.minimum_of.filter(|gang| !self.gangs[*gang].can_go_whole) else { continue };
            self.reprieve(&[unit]);
            if self.gangs[gang].verdict == Verdict::GoesWhole {
                self.gangs[gang].verdict = Verdict::Stays;
                self.run.cluster.restore_pods(&unit.pods);
                if !self.run.find_plan() {
                    return None;
                }
            }
        }
        Some(())
    }

    /// The costliest untried units that would have to be reprieved for every budget to hold. They count as tried.
    fn over_budget<'u>(&mut self, units: &'u [Unit], is_tried: &mut [bool]) -> Vec<&'u Unit> {
        let cluster = &self.run.cluster;
        if cluster.objects().budgets().is_empty() {
            return Vec::new();
        }
        let budgets = |id: &PodId| cluster.objects().budgets().covering(cluster.pod(*id));
        let pods = units.iter().flat_map(|unit| &unit.pods);
        let mut removed: BTreeSet<_> = pods.filter(|id| cluster.is_removed(**id)).collect();
        let mut excess = BTreeMap::new();
        for (key, allowed) in removed.iter().flat_map(|id| budgets(id)) {
            *excess.entry(key).or_insert(-i64::from(allowed)) += 1;
        }

        let mut chosen = Vec::<&Unit>::new();
        for (unit, is_tried) in units.iter().zip(is_tried).filter(|(_, is_tried)| !**is_tried) {
            // A member can be reprieved only after its gang's minimum.
            let awaits_minimum = unit.member_of.is_some_and(|gang| {
                self.gangs[gang].verdict == Verdict::Open
                    && !chosen.iter().any(|own| own.minimum_of == Some(gang))
            });
            let concerned = unit.minimum_of.map_or(&unit.pods, |gang| &self.gangs[gang].members);
            let is_in_excess =
                |id: &PodId| removed.contains(id) && budgets(id).any(|(key, _)| excess[key] > 0);
            if awaits_minimum || !concerned.iter().any(is_in_excess) {
                continue;
            }
            for id in &unit.pods {
                if removed.remove(id) {
                    for (key, _) in budgets(id) {
                        *excess.entry(key).or_default() -= 1;
                    }
                }
            }
            *is_tried = true;
            chosen.push(unit);
        }
        self.run.work += units.len();
        chosen
    }

    /// Reprieves as many of these as can be, the first first, and gives each gang among them its verdict.
    fn reprieve(&mut self, units: &[&Unit]) {
        let Self { run, gangs } = self;
        in_strides(units.len(), |range| {
            let units = &units[range];
            let is_open = |unit: &Unit| match (unit.minimum_of, unit.member_of) {
                (Some(gang), _) => gangs[gang].verdict == Verdict::Open,
                (None, Some(gang)) => gangs[gang].verdict != Verdict::GoesWhole,
                (None, None) => true,
            };
            let pods = units.iter().filter(|unit| is_open(unit)).flat_map(|unit| &unit.pods);
            let are_reprieved = run.try_to_reprieve(pods.copied());
            if !are_reprieved && units.len() > 1 {
                return false;
            }
            for unit in units {
                let Some(gang) = unit.minimum_of.map(|gang| &mut gangs[gang]) else { continue };
                if gang.verdict != Verdict::Open {
                    continue;
                }
                // Other members than the costliest may make up its minimum.
                let has_others = gang.members.len() > unit.pods.len();
                if are_reprieved
                    || (has_others && gang.pick_minimum(|id| run.try_to_reprieve([id].into_iter())))
                {
                    gang.verdict = Verdict::Stays;
                } else {
                    gang.verdict = Verdict::GoesWhole;
                    run.remove(&gang.members);
                }
            }
            are_reprieved
        });
    }

    fn victims(&mut self, units: &[Unit]) -> Vec<PodId> {
        self.run.renew_plan();
        let whole = self
            .gangs
            .iter()
            .filter(|gang| gang.verdict == Verdict::GoesWhole)
            .flat_map(|gang| &gang.members);
        let removed = units.iter().flat_map(|unit| &unit.pods).filter(|id| self.run.cluster.is_removed(**id));
        let mut victims: Vec<_> = whole.chain(removed).copied().collect();
        // Those that are in nobody's way go first. If we die halfway, a successor still needs the rest to go.
        victims.sort_by_cached_key(|id| (self.run.is_in_the_way(*id), *id));
        victims.dedup();
        victims
    }
}
