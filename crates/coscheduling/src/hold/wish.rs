//! What a hold should keep, for whom and until when.

use std::collections::BTreeMap;

use jiff::Timestamp;
use lockstep_apis::rest::HoldPurpose;

use super::Reserve;
use crate::{
    gang::{Census, Gang, GangRef, GroupId, Surroundings},
    model::{Footprint, Model, NodeId},
    plan::Plan,
    queue::Rank,
    time::after,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Owner {
    /// A started gang, for the rest of its `minResources`.
    Started(GangRef),
    /// A waiting group, for its required members.
    Members(GroupId),
    /// The same, for what its `minResources` asks beyond them.
    Beyond(GroupId),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Wish {
    pub goal: Goal,
    pub purpose: HoldPurpose,
    pub rank: Rank,
    pub deadline: Timestamp,
    /// Before this the owner cannot expect to start, so pods that end by then may use the room.
    pub lends_until: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Goal {
    /// Amounts, wherever they can be had.
    Amounts(Reserve),
    /// The room of a plan.
    Nodes(BTreeMap<NodeId, Footprint>),
}

impl Goal {
    pub(crate) fn of_plan(plan: &Plan, model: &Model) -> Self {
        let mut nodes: BTreeMap<_, Footprint> = BTreeMap::new();
        for placement in plan {
            let (own, sum) = (
                &model.shapes[model.pods[placement.pod].shape].footprint,
                nodes.entry(placement.node).or_default(),
            );
            sum.ports.extend_from_slice(&own.ports);
            for &(column, amount) in &own.amounts {
                match sum.amounts.iter_mut().find(|(known, _)| *known == column) {
                    Some((_, total)) => *total = total.saturating_add(amount),
                    None => sum.amounts.push((column, amount)),
                }
            }
        }
        Self::Nodes(nodes)
    }
}

impl Wish {
    /// A gang has one from its first bind until its waiting time is over, while it has a pod of ours on a node.
    pub(crate) fn of_started(
        id: GangRef,
        gang: &Gang,
        census: &Census,
        around: &Surroundings,
        model: &Model,
    ) -> Option<Self> {
        let (settings, since) = (gang.settings()?, gang.first_bound?);
        let reserve = Reserve::of(id, settings, census, model)?;
        let ours = census
            .arrived
            .iter()
            .map(|id| &model.pods[*id])
            .filter(|pod| pod.profile.is_some() && pod.is_live());
        // The highest, so that the hold does not weaken when a driver's first executor is bound.
        let highest = ours.map(|pod| around.priority(settings, pod)).max()?;
        let length = settings.waiting_time.min(model.profiles[settings.profile].coscheduling.max_hold_time);
        Some(Self {
            goal: Goal::Amounts(reserve),
            purpose: HoldPurpose::MinResources,
            rank: Rank { created: since, ..Rank::default() }.at_priority(highest),
            deadline: after(since, length),
            lends_until: None,
        })
    }

    pub(crate) fn is_gathering(&self) -> bool {
        matches!(self.purpose, HoldPurpose::NonStrict | HoldPurpose::Starvation)
    }

    /// Room that is gathered yields to any group ahead in the queue. Room that was made or promised yields only to a
    /// higher priority, though a preemptor's also to a start that is partly bound, unless it is of a system class.
    pub(crate) fn yields_to(&self, rank: &Rank) -> bool {
        match self.purpose {
            HoldPurpose::MinResources => rank.priority < self.rank.priority,
            HoldPurpose::Preemption => {
                (rank.system, rank.interrupted, rank.priority)
                    < (self.rank.system, self.rank.interrupted, self.rank.priority)
            }
            _ => *rank < self.rank,
        }
    }
}
