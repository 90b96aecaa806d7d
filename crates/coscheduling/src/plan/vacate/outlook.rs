//! What the end of other jobs would do for a group. This serves explanations, and decides nothing.

use std::sync::Arc;

use super::{
    Vacancy,
    drain::{lacks_capacity, mortals},
};
use crate::{
    model::{Model, PodId},
    plan::{Demand, Gap, Miss, Views, attempt, beside_nominees},
};

/// Which of these jobs must end for the group to fit, if their end is enough. The first are spared first.
pub(crate) fn must_end(
    jobs: &[Vec<PodId>],
    demand: &Arc<Demand>,
    model: &mut Model,
    views: &mut Views,
) -> Option<Vec<bool>> {
    beside_nominees(demand, model, |model| {
        let mut vacancy = Vacancy::new(demand, model, views);
        jobs.iter().for_each(|pods| vacancy.lift(pods));
        vacancy.find_plan().then(|| {
            vacancy.spare_in_order(jobs);
            jobs.iter().map(|pods| pods.iter().any(|pod| vacancy.is_lifted(*pod))).collect()
        })
    })
}

/// Whether it is certain that the group would not fit with no pods but its own and the nodes' own.
pub(crate) fn never_fits(demand: &Arc<Demand>, model: &mut Model, views: &mut Views) -> bool {
    // Reported use stays when pods are taken off the model, but not in an empty cluster.
    model.cluster.ignore_load(true);
    let never_fits = lacks_capacity(demand, model, views) || fails_alone(demand, model, views);
    model.cluster.ignore_load(false);
    never_fits
}

fn fails_alone(demand: &Arc<Demand>, model: &mut Model, views: &mut Views) -> bool {
    // Such a group may fail there for want of the pods that it must be near.
    let mut terms = demand.classes.iter().flat_map(|class| &model.shapes[class.shape].needs.pod_affinity);
    if terms.any(|term| term.weight.is_none() && !term.is_anti) {
        return false;
    }
    let pods: Vec<_> = model.cluster.nodes().flat_map(|(node, _)| mortals(node, demand, model)).collect();
    let mut vacancy = Vacancy::new(demand, model, views);
    vacancy.lift(&pods);
    let mut try_for = |demand| attempt(demand, vacancy.model, vacancy.views).plan;
    let members_alone = Arc::new(Demand { reserves: Vec::new(), ..(**demand).clone() });
    match try_for(demand) {
        Ok(_) => false,
        Err(Miss { gap: Gap::Slots(_), .. }) => true,
        Err(_) => !demand.reserves.is_empty() && try_for(&members_alone).is_ok(),
    }
}
