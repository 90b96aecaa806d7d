//! The cluster as a group sees it, without the holds that it may use.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Holds, hold::Hold};
use crate::{
    base::NodeId,
    cluster::{Cluster, Scenario},
    gangs::ReadyGroup,
    plan::{self, Demand, FitError, Plan, Planner},
    policy::Rank,
};

impl Holds {
    /// The cluster without the chosen holds.
    pub(crate) fn without<'a>(
        &'a self,
        is_chosen: impl Fn(&Hold) -> bool,
        cluster: &'a mut Cluster,
    ) -> Scenario<'a> {
        let mut scenario = self.without_charges(&is_chosen, cluster);
        for (node, held) in self.iter().filter(|hold| is_chosen(hold)).flat_map(Hold::held) {
            scenario.remove_hold(node, held);
        }
        scenario
    }

    /// The same for what they count against queues alone.
    pub(crate) fn without_charges<'a>(
        &'a self,
        is_chosen: impl Fn(&Hold) -> bool,
        cluster: &'a mut Cluster,
    ) -> Scenario<'a> {
        let mut scenario = cluster.suppose();
        if !scenario.ledger().is_empty() {
            for hold in self.iter().filter(|hold| is_chosen(hold)) {
                scenario.remove_charge(&hold.charge, hold.kind);
            }
        }
        scenario
    }

    /// The same on these nodes alone.
    pub(crate) fn without_on<'a>(
        &'a self,
        nodes: impl Iterator<Item = NodeId>,
        is_chosen: impl Fn(&Hold) -> bool,
        cluster: &'a mut Cluster,
    ) -> Scenario<'a> {
        let mut scenario = cluster.suppose();
        for node in nodes {
            for held in self.on(node).filter(|hold| is_chosen(hold)).flat_map(|hold| hold.held_on(node)) {
                scenario.remove_hold(node, held);
            }
        }
        scenario
    }

    /// The cluster as it will be for a group of this rank once pods have gone: without its own holds and those that
    /// yield to it, and with all that the plans of the others will take.
    pub(crate) fn ahead<'a>(
        &'a self,
        group: &ReadyGroup,
        rank: &Rank,
        cluster: &'a mut Cluster,
    ) -> Scenario<'a> {
        self.ahead_without(|hold| hold.belongs_to(group) || hold.yields_to(rank), cluster)
    }

    /// The same without the chosen holds.
    pub(super) fn ahead_without<'a>(
        &'a self,
        is_usable: impl Fn(&Hold) -> bool,
        cluster: &'a mut Cluster,
    ) -> Scenario<'a> {
        let mut scenario = self.without(&is_usable, cluster);
        for hold in self.iter().filter(|hold| !is_usable(hold)) {
            for (node, held) in hold.planned.held() {
                scenario.remove_hold(*node, held);
            }
            for (node, whole) in hold.planned.target() {
                scenario.add_hold(*node, whole);
            }
        }
        scenario
    }

    /// The same on one node alone.
    pub(crate) fn ahead_on<'a>(
        &'a self,
        node: NodeId,
        group: &ReadyGroup,
        rank: &Rank,
        cluster: &'a mut Cluster,
    ) -> Scenario<'a> {
        let is_usable = |hold: &Hold| hold.belongs_to(group) || hold.yields_to(rank);
        let mut scenario = self.without_on([node].into_iter(), is_usable, cluster);
        for hold in self.on(node).filter(|hold| !is_usable(hold)) {
            if let Some(held) = hold.planned.held().get(&node) {
                scenario.remove_hold(node, held);
            }
            if let Some(whole) = hold.planned.target().get(&node) {
                scenario.add_hold(node, whole);
            }
        }
        scenario
    }

    /// Plans on free resources and the group's own holds. Only if that fails does it take the holds that are open to it.
    pub(crate) fn plan(
        &self,
        group: &ReadyGroup,
        demand: &Arc<Demand>,
        cluster: &mut Cluster,
        planner: &mut Planner,
        now: Timestamp,
    ) -> Result<Plan, FitError> {
        let planned = if self.has_any_of(group) {
            plan::plan(demand, &mut self.without(|hold| hold.belongs_to(group), cluster), planner)
        } else {
            plan::plan(demand, &mut cluster.suppose(), planner)
        };
        if planned.is_ok() || self.len() == 0 {
            return planned;
        }
        let claimant = self.claimant(group, cluster, now);
        if !self.iter().any(|hold| claimant.finds_open(hold)) {
            return planned;
        }
        plan::plan(demand, &mut self.without(|hold| claimant.may_use(hold), cluster), planner)
    }
}
