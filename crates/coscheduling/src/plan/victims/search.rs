//! A search for victims: first among the pods that are exiting anyway, and then among the candidates.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    candidates::Candidates,
    dry_run::{DryRun, FuturePlan},
    selection::select,
};
use crate::{
    base::{Id, PodId},
    cluster::{Cluster, Scenario},
    plan::{
        cycle_state::CycleState,
        demand::{Demand, Placement, Plan},
        planner::Planner,
    },
};

/// What the caller decides of a search.
pub(crate) struct VictimRules<'a> {
    /// Whether a pod is exiting and worth waiting for. It then counts as gone.
    pub is_awaited: &'a dyn Fn(&Cluster, PodId) -> bool,
    /// Which of the given pods may be evicted, but for those in the set. With `None`, nobody may.
    pub candidates: Option<&'a ListCandidates<'a>>,
}

type ListCandidates<'a> = dyn Fn(&Cluster, &[PodId], &BTreeSet<PodId>) -> Candidates + 'a;

pub(crate) struct Preemption {
    /// It awaits the victims, and the pods that were exiting anyway.
    pub future: FuturePlan,
    pub victims: Vec<PodId>,
}

/// Fails with the work that it has cost.
pub(crate) fn find_victims(
    demand: &Arc<Demand>,
    cluster: &mut Scenario,
    planner: &mut Planner,
    rules: &VictimRules,
) -> Result<Preemption, usize> {
    let mut cluster = demand.beside_nominees(cluster);
    let relevant = relevant_pods(demand, &mut cluster, planner);
    let exiting: Vec<_> = relevant.iter().copied().filter(|id| (rules.is_awaited)(&cluster, *id)).collect();
    let run = &mut DryRun::new(demand, cluster, planner);
    run.work += relevant.len() / 8;
    run.cluster.prepare_to_remove(&relevant);
    run.remove(&exiting);

    let victims =
        if !exiting.is_empty() && (run.try_plan(shown_plan(demand, &run.cluster)) || run.find_plan()) {
            Vec::new()
        } else {
            rules.candidates.and_then(|list| choose(run, list, &relevant, &exiting)).ok_or(run.work)?
        };
    run.renew_plan();
    let needless: Vec<_> = exiting.into_iter().filter(|id| !run.is_in_the_way(*id)).collect();
    run.try_to_reprieve(needless.into_iter());
    let future = run.future_plan();
    if future.awaited.is_empty() { Err(run.work) } else { Ok(Preemption { future, victims }) }
}

/// Whether a plan holds once the pods that `is_exiting` picks from among the `awaited` ones and those on its nodes
/// have gone.
pub(crate) fn still_stands(
    FuturePlan { plan, awaited }: &FuturePlan,
    demand: &Arc<Demand>,
    cluster: &mut Scenario,
    planner: &mut Planner,
    is_exiting: impl Fn(&Cluster, PodId) -> bool,
) -> bool {
    let nodes: BTreeSet<_> = plan.iter().map(|placement| placement.node).collect();
    let near =
        nodes.into_iter().flat_map(|node| cluster.placements().pods_on(node)).chain(awaited.iter().copied());
    let exiting: Vec<_> = near.filter(|id| is_exiting(cluster, *id)).collect();
    let mut run = DryRun::new(demand, demand.beside_nominees(cluster), planner);
    run.remove(&exiting);
    !exiting.is_empty() && run.passes(plan)
}

fn choose(
    run: &mut DryRun,
    list: &ListCandidates,
    relevant: &[PodId],
    exiting: &[PodId],
) -> Option<Vec<PodId>> {
    if let Some(victims) = select(list(&run.cluster, relevant, &BTreeSet::new()), run) {
        return Some(victims);
    }
    // With all candidates gone, so may be the pods that members must be near.
    let anchors = anchors(run.demand, relevant, &run.cluster);
    if anchors.is_empty() {
        return None;
    }
    run.cluster.restore_pods(&run.cluster.removed_pods());
    run.remove(exiting);
    select(list(&run.cluster, relevant, &anchors), run)
}

/// The pods whose going could help: those on nodes that admit a member, or all if members depend on other nodes.
fn relevant_pods(demand: &Arc<Demand>, cluster: &mut Scenario, planner: &mut Planner) -> Vec<PodId> {
    let all_matter = !demand.min_resources.is_empty()
        || CycleState::of(demand, cluster, planner).is_ok_and(|(state, _)| state.has_filters());
    let admitted = planner.admitted(demand.shapes(), cluster);
    let nodes = cluster.nodes().iter().filter(|(node, _)| all_matter || admitted.contains(node.index()));
    let mut pods: Vec<_> = nodes.flat_map(|(node, _)| cluster.placements().pods_on(node)).collect();
    // The order in which they lie in memory. Reading them is most of the cost on a large cluster.
    pods.sort_unstable();
    pods
}

/// Those of the pods that a member's required affinity selects.
fn anchors(demand: &Demand, pods: &[PodId], cluster: &Cluster) -> BTreeSet<PodId> {
    let terms = demand.classes.iter().flat_map(|class| &cluster.shape(class.shape).needs.pod_affinity);
    let terms: Vec<_> = terms.filter(|term| !term.is_anti && term.weight.is_none()).collect();
    let is_selected =
        |id: &PodId| terms.iter().any(|term| cluster.peers().selects(&term.pods, cluster.pod(*id)));
    pods.iter().copied().filter(is_selected).collect()
}

/// The plan that the members' `status.nominatedNodeName` shows.
fn shown_plan(demand: &Demand, cluster: &Cluster) -> Plan {
    let placement = |pod| {
        let node = cluster.nodes().find(cluster.pod(pod).nominated_node_name()?)?;
        Some(Placement { pod, node, is_required: true })
    };
    demand.pods().filter_map(placement).collect()
}
