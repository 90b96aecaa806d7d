//! Placing a group's required members: strategy after strategy, and then an exhaustive search.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;

use super::{
    demand::Deficit,
    greedy::{self, STRATEGIES},
    search::{self, Aim, Searched},
    trial::{AffinityDomain, Trial, WORK_BUDGET},
};

pub(super) fn place_minimum(trial: &mut Trial, domains: &[(AffinityDomain, usize)]) -> Result<(), Deficit> {
    let missing = trial.demand.missing() as usize;
    let has_no_choice = trial.state.leaves_no_choice() || (missing == 1 && trial.demand.classes.len() == 1);
    let (mut budget, before) = (None, trial.work);
    for strategy in &STRATEGIES[..if has_no_choice { 1 } else { STRATEGIES.len() }] {
        for (domain, _) in with_anywhere(domains, missing).filter(|(_, most)| *most >= missing) {
            // A large gang is allowed a few more tries like its first, whatever those cost.
            if budget.is_some_and(|budget| trial.work > budget) {
                return Err(Deficit::Unsure);
            }
            trial.within(domain, |trial| greedy::place_minimum(trial, *strategy));
            if trial.tally.is_met() {
                return Ok(());
            }
            trial.rewind(0);
            if budget.is_none() && !has_no_choice && lacks_resources(trial) {
                return Err(Deficit::Slots(1));
            }
            budget.get_or_insert(
                before + WORK_BUDGET + if domains.is_empty() { 0 } else { 3 * (trial.work - before) },
            );
        }
    }
    match if has_no_choice { Searched::Impossible } else { search::search(trial, Aim::Minimum) } {
        Searched::Found => Ok(()),
        Searched::Impossible => Err(Deficit::Slots(1)),
        Searched::GaveUp => Err(Deficit::Unsure),
    }
}

/// Whether members that are all required ask for more of a resource than is free on the nodes that they fit. Slots do
/// not show that where classes compete for nodes.
fn lacks_resources(trial: &mut Trial) -> bool {
    if trial.demand.has_surplus() {
        return false;
    }
    let mut needs = BTreeMap::<_, (i128, FixedBitSet)>::new();
    for (index, class) in trial.demand.clone().classes.iter().enumerate() {
        let candidates = trial.candidates(index);
        for (column, amount) in trial.planner.amounts(class.shape, &trial.cluster) {
            let (needed, nodes) = needs.entry(column).or_default();
            *needed += i128::from(amount) * class.pods.len() as i128;
            nodes.extend(candidates.iter().copied());
        }
    }
    needs.into_iter().any(|(column, (needed, nodes))| {
        needed > nodes.ones().map(|node| i128::from(trial.cluster.columns().free(column, node))).sum()
    })
}

/// No confinement, which is kube-scheduler's way, and then each domain.
pub(super) fn with_anywhere(
    domains: &[(AffinityDomain, usize)],
    most: usize,
) -> impl Iterator<Item = (Option<AffinityDomain>, usize)> {
    [(None, most)].into_iter().chain(domains.iter().map(|(domain, most)| (Some(domain.clone()), *most)))
}
