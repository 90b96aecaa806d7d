//! One hold: whose it is, who else may use it, and what it keeps.

use std::collections::BTreeMap;

use jiff::Timestamp;
use lockstep_apis::rest::HoldPurpose;

use super::{planned::Planned, spread::Spread};
use crate::{
    base::{GangRef, GroupId, NodeId, after},
    cluster::Footprint,
    gangs::ReadyGroup,
    plan::MinResources,
    policy::Rank,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Owner {
    /// A started gang, for the rest of its `minResources`.
    Gang(GangRef),
    /// A waiting group, for its required members and what its `minResources` ask beyond them.
    Group(GroupId),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct HoldSpec {
    pub purpose: HoldPurpose,
    pub rank: Rank,
    pub deadline: Timestamp,
    /// Before this the owner cannot expect to start, so pods that end by then may use the resources.
    pub lends_until: Option<Timestamp>,
}

/// What a hold should keep.
#[derive(Debug, Default)]
pub(super) struct HoldTarget {
    /// So much on each of these nodes.
    pub nodes: BTreeMap<NodeId, Footprint>,
    /// And these amounts, wherever they can be had.
    pub anywhere: Option<MinResources>,
}

#[derive(Debug, Clone)]
pub(crate) struct Hold {
    pub owner: Owner,
    pub spec: HoldSpec,
    pub(super) planned: Planned,
    pub(super) spread: Option<Spread>,
}

impl Hold {
    pub(super) fn new(owner: Owner, spec: HoldSpec) -> Self {
        Self { owner, spec, planned: Planned::default(), spread: None }
    }

    /// The nodes on which it has something, or plans to.
    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.planned_nodes().chain(self.held().map(|(node, _)| node))
    }

    /// What it has so far. A node can occur twice.
    pub(crate) fn held(&self) -> impl Iterator<Item = (NodeId, &Footprint)> {
        let spread = self.spread.iter().flat_map(|spread| spread.held());
        self.planned.held().iter().chain(spread).map(|(node, held)| (*node, held))
    }

    pub(crate) fn held_on(&self, node: NodeId) -> impl Iterator<Item = &Footprint> {
        let spread = self.spread.as_ref().and_then(|spread| spread.held().get(&node));
        self.planned.held().get(&node).into_iter().chain(spread)
    }

    /// The nodes of its owner's plan.
    pub(crate) fn planned_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.planned.target().keys().copied()
    }

    pub(crate) fn is_draining(&self) -> bool {
        matches!(self.spec.purpose, HoldPurpose::NonStrict | HoldPurpose::Starvation)
    }

    pub(crate) fn belongs_to(&self, group: &ReadyGroup) -> bool {
        match self.owner {
            Owner::Gang(gang) => group.demand.includes(gang),
            Owner::Group(id) => id == group.id,
        }
    }

    /// Whether another group may use what it keeps: one to which it yields, or one that ends before it is needed.
    pub(crate) fn is_open_to(&self, group: &ReadyGroup, now: Timestamp) -> bool {
        let ends_in_time = |length| Some(after(now, length)) <= self.spec.lends_until;
        self.yields_to(&group.rank) || group.run_time.is_some_and(ends_in_time)
    }

    /// Nodes that drain yield to any group ahead in the queue. Resources that were freed or promised yield only to a
    /// higher priority, though a preemptor's also to a start that is partly bound, unless it is of a system class.
    pub(crate) fn yields_to(&self, rank: &Rank) -> bool {
        match self.spec.purpose {
            HoldPurpose::MinResources => rank.has_higher_priority_than(&self.spec.rank),
            HoldPurpose::Preemption => rank.is_more_urgent_than(&self.spec.rank),
            HoldPurpose::NonStrict | HoldPurpose::Starvation | HoldPurpose::Unknown => *rank < self.spec.rank,
        }
    }
}
