//! What the end of other jobs would do for a group.

use std::sync::Arc;

use fixedbitset::FixedBitSet;

use super::{
    drain::{lacks_capacity, pods_that_end},
    dry_run::DryRun,
};
use crate::{
    base::PodId,
    cluster::{Cluster, Scenario},
    plan::{
        Class,
        demand::{Deficit, Demand, FitError},
        place::attempt,
        planner::Planner,
    },
};

/// Which of these jobs must end for the group to fit, if their end is enough. The first are reprieved first.
pub(crate) fn must_end(
    jobs: &[Vec<PodId>],
    demand: &Arc<Demand>,
    cluster: &mut Scenario,
    planner: &mut Planner,
) -> Option<Vec<bool>> {
    let mut run = DryRun::new(demand, demand.beside_nominees(cluster), planner);
    run.remove(&jobs.concat());
    if !run.find_plan() {
        return None;
    }
    run.reprieve_in_order(jobs);
    Some(jobs.iter().map(|pods| pods.iter().any(|pod| run.cluster.is_removed(*pod))).collect())
}

/// Whether it is certain that the group would not fit with no pods but its own and the nodes' own.
pub(crate) fn never_fits(demand: &Arc<Demand>, cluster: &mut Scenario, planner: &mut Planner) -> bool {
    if lacks_capacity(demand, &FixedBitSet::new(), cluster, planner) {
        return true;
    }
    // Such a group may fail in an empty cluster for want of the pods that it must be near.
    let mut terms = demand.classes.iter().flat_map(|class| &cluster.shape(class.shape).needs.pod_affinity);
    if terms.any(|term| term.weight.is_none() && !term.is_anti) {
        return false;
    }
    let pods: Vec<_> =
        cluster.nodes().iter().flat_map(|(node, _)| pods_that_end(node, demand, cluster)).collect();
    let mut empty = cluster.suppose();
    empty.disregard_reported_use();
    empty.remove_pods(&pods);
    match attempt(demand, &mut empty, planner).plan {
        Ok(_) => false,
        Err(FitError { deficit: Deficit::Slots(_), .. }) => true,
        Err(FitError { deficit: Deficit::Quota(excess), .. }) => !excess.is_kept,
        Err(FitError { deficit: Deficit::Unsure, .. }) => {
            let members_alone = Arc::new(Demand { min_resources: Vec::new(), ..(**demand).clone() });
            !demand.min_resources.is_empty() && attempt(&members_alone, &mut empty, planner).plan.is_ok()
        }
    }
}

/// Whether the nodes that admit a group are too few or too small. It looks at no more of them than it must.
pub(crate) fn exceeds_the_cluster(demand: &Demand, cluster: &Cluster, planner: &mut Planner) -> bool {
    let slots_if_empty = |class: &Class| {
        let (amounts, mut slots) = (planner.amounts(class.shape, cluster), 0);
        for node in planner.view(class.shape, cluster).admitted() {
            slots += cluster.columns().capacity(&amounts, node);
            if slots >= demand.missing().max(1) {
                break;
            }
        }
        slots
    };
    demand.check_slots(slots_if_empty).is_err()
}
