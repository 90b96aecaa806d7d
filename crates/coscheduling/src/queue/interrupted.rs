//! The rest of an interrupted start goes ahead of the queue, so it must spare what the last leader had given to others.

use std::sync::Arc;

use super::Queue;
use crate::{
    base::{NodeId, PodId},
    cluster::Cluster,
    gangs::ReadyGroup,
    holds::Holds,
    plan::{self, Demand, Plan, Planner},
};

/// How many interrupted starts one trial leaves room for.
const MAX_PLANNED_TOGETHER: usize = 64;

impl Queue {
    /// A plan that leaves room for the other interrupted starts, and if possible for nominated pods. `None` if there is
    /// none, or nobody to leave room for.
    pub(super) fn plan_interrupted(
        &self,
        group: &ReadyGroup,
        demand: &Arc<Demand>,
        (holds, planner): (&Holds, &mut Planner),
        cluster: &mut Cluster,
    ) -> Option<Plan> {
        let interrupted =
            self.active.iter().take_while(|(rank, _)| rank.is_interrupted()).take(MAX_PLANNED_TOGETHER);
        let others: Vec<_> =
            interrupted.skip(1).filter_map(|(_, id)| Some(self.ready(*id)?.demand.clone())).collect();
        let nominees =
            if group.rank.is_interrupted() { self.nominees_without_hold(cluster) } else { Vec::new() };

        let mut plan_beside = |nominees: &[(PodId, NodeId)]| {
            let mut scenario = holds.without(|hold| hold.belongs_to(group), cluster);
            for &(pod, node) in nominees {
                scenario.nominate(pod, node);
            }
            if others.is_empty() {
                plan::plan(demand, &mut scenario, planner).ok()
            } else {
                plan::plan_beside(demand, &others, &mut scenario, planner)
            }
        };
        if !nominees.is_empty()
            && let Some(plan) = plan_beside(&nominees)
        {
            return Some(plan);
        }
        if others.is_empty() { None } else { plan_beside(&[]) }
    }

    /// The pods that a predecessor has nominated, and whose groups have yet to hold those nodes again.
    fn nominees_without_hold(&self, cluster: &Cluster) -> Vec<(PodId, NodeId)> {
        let nominated = self.active.iter().filter(|(rank, _)| rank.is_nominated() && !rank.is_interrupted());
        let pods = nominated.filter_map(|(_, id)| self.ready(*id)).flat_map(|group| group.demand.pods());
        pods.filter(|pod| cluster.nominations().own(*pod).is_none())
            .filter_map(|pod| Some((pod, cluster.shown_nomination(pod)?)))
            .collect()
    }
}
