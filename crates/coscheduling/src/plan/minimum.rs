//! Placing a group's required members: strategy after strategy, and then an exhaustive search.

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

/// No confinement, which is kube-scheduler's way, and then each domain.
pub(super) fn with_anywhere(
    domains: &[(AffinityDomain, usize)],
    most: usize,
) -> impl Iterator<Item = (Option<AffinityDomain>, usize)> {
    [(None, most)].into_iter().chain(domains.iter().map(|(domain, most)| (Some(domain.clone()), *most)))
}
