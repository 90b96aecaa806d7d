//! The sleepers of many queues that lack only slots for one shape.
//!
//! No line spans queues, so a slot that roused each sleeper would cost as much as there are queues times requests. A
//! *crowd* counts its shape's slots once, and rouses one member of each queue at a time, for as long as those last.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
};

use foldhash::HashMap;

use super::turns::Turns;
use crate::{
    base::{GroupId, QueueId, ShapeId},
    cluster::Cluster,
    gangs::{Position, ReadyGroup},
    holds::{Claimant, Hold, Holds},
    plan::{Deficit, FitError, Planner},
};

/// Each keeps a row for every node in the planner's cache.
const MAX_CROWDS: usize = 64;

#[derive(Debug, Clone, Default)]
pub(super) struct Crowds {
    /// By shape: how many slots each member needs.
    needs: BTreeMap<ShapeId, BTreeSet<(u64, GroupId)>>,
    members: BTreeMap<QueueId, BTreeMap<Position, Member>>,
    /// The shapes that have gained slots which members have yet to see.
    supplies: HashMap<ShapeId, Supply>,
    has_gained: bool,
    /// The queues that have holds, since their members may be able to use even those that are closed to others.
    holding: BTreeSet<QueueId>,
    roused: BTreeMap<QueueId, Arc<ReadyGroup>>,
    /// The queues whose next member is yet to be roused, and where to go on.
    passed: BTreeMap<QueueId, Bound<Position>>,
}

#[derive(Debug, Clone)]
struct Member {
    group: Arc<ReadyGroup>,
    shape: ShapeId,
    needed: u64,
}

/// A shape's slots without any hold, and without those that may yield to another queue.
#[derive(Debug, Clone, Copy, Default)]
struct Supply {
    all: u64,
    open: u64,
}

fn need(group: &ReadyGroup) -> (ShapeId, u64) {
    (group.demand.classes[0].shape, group.demand.missing().max(1))
}

impl Crowds {
    /// The shape whose crowd a group may join.
    pub(super) fn shape_for(&self, group: &ReadyGroup, error: &FitError, holds: &Holds) -> Option<ShapeId> {
        let (demand, (shape, _)) = (&group.demand, need(group));
        let lacks_only_slots = matches!(error.deficit, Deficit::Slots(_))
            && error.topics.is_empty()
            && demand.classes.len() == 1
            && demand.min_resources.is_empty()
            && demand.topology.is_none();
        let has_a_place = self.needs.len() < MAX_CROWDS || self.needs.contains_key(&shape);
        (lacks_only_slots && has_a_place && group.rank.queue().is_some() && holds.goes_by_its_queue(group))
            .then_some(shape)
    }

    pub(super) fn shapes(&self) -> impl Iterator<Item = ShapeId> {
        self.needs.keys().copied()
    }

    /// A shape's members, if there are no more than `most`.
    pub(super) fn few_of(&self, shape: ShapeId, most: usize) -> impl Iterator<Item = GroupId> {
        self.needs.get(&shape).filter(|own| own.len() <= most).into_iter().flatten().map(|(_, group)| *group)
    }

    pub(super) fn is_roused(&self, group: &ReadyGroup) -> bool {
        group.rank.queue().and_then(|queue| self.roused.get(&queue)).is_some_and(|own| own.id == group.id)
    }

    pub(super) fn has_changes(&self) -> bool {
        self.has_gained || !self.passed.is_empty()
    }

    pub(super) fn insert(&mut self, group: &Arc<ReadyGroup>) {
        let (Some(queue), (shape, needed)) = (group.rank.queue(), need(group)) else { return };
        self.needs.entry(shape).or_default().insert((needed, group.id));
        self.members
            .entry(queue)
            .or_default()
            .insert(group.position(), Member { group: group.clone(), shape, needed });
    }

    /// The caller takes it out of the turns.
    pub(super) fn remove(&mut self, group: &ReadyGroup) {
        let Some(queue) = group.rank.queue() else { return };
        let Some(members) = self.members.get_mut(&queue) else { return };
        let Some(Member { shape, needed, .. }) = members.remove(&group.position()) else { return };
        if members.is_empty() {
            self.members.remove(&queue);
        }
        if self.needs.get_mut(&shape).is_some_and(|own| own.remove(&(needed, group.id)) && own.is_empty()) {
            self.needs.remove(&shape);
        }
        self.pass(group);
    }

    pub(super) fn note_gain(&mut self, shape: ShapeId) {
        self.supplies.entry(shape).or_default();
        self.has_gained = true;
    }

    /// Counts the slots as they are now. After a gain, every queue begins again with its first member.
    pub(super) fn count(
        &mut self,
        turns: &mut Turns,
        holds: &Holds,
        cluster: &mut Cluster,
        planner: &mut Planner,
    ) {
        if !self.has_changes() && self.roused.is_empty() {
            return self.supplies.clear();
        }
        self.supplies.retain(|shape, _| self.needs.contains_key(shape));
        let mut count = |is_lifted: fn(&Hold) -> bool, field: fn(&mut Supply) -> &mut u64| {
            let cluster = holds.without(is_lifted, cluster);
            for (shape, supply) in &mut self.supplies {
                *field(supply) = planner.total_slots(*shape, &cluster);
            }
        };
        count(|_| true, |own| &mut own.all);
        count(Hold::may_yield_to_another_queue, |own| &mut own.open);
        self.holding = holds.iter().filter_map(|hold| hold.spec.rank.queue()).collect();

        let is_enough = |(shape, supply): (&ShapeId, &Supply)| {
            self.needs[shape].first().is_some_and(|(least, _)| *least <= supply.open)
        };
        let (is_any_open, has_gained) =
            (self.supplies.iter().any(is_enough), std::mem::take(&mut self.has_gained));
        if has_gained || !is_any_open {
            for (_, group) in
                self.roused.extract_if(.., |queue, _| has_gained || !self.holding.contains(queue))
            {
                turns.remove(&group);
            }
        }
        if has_gained && is_any_open {
            self.passed = self.members.keys().map(|queue| (*queue, Bound::Unbounded)).collect();
        } else if has_gained {
            self.passed = self.holding.iter().map(|queue| (*queue, Bound::Unbounded)).collect();
        }
    }

    /// Rouses the next member of each queue that has none roused, of those for which there may be enough slots.
    pub(super) fn advance(&mut self, turns: &mut Turns) {
        for (queue, from) in std::mem::take(&mut self.passed) {
            let is_holding = self.holding.contains(&queue);
            let may_fit = |own: &&Member| {
                self.supplies
                    .get(&own.shape)
                    .is_some_and(|supply| own.needed <= if is_holding { supply.all } else { supply.open })
            };
            let rest = self
                .members
                .get(&queue)
                .into_iter()
                .flat_map(|own| own.range((from.as_ref(), Bound::Unbounded)));
            if let Some(Member { group, .. }) = rest.map(|(_, member)| member).find(may_fit) {
                turns.insert(group);
                self.roused.insert(queue, group.clone());
            }
        }
    }

    /// Gives a roused member its turn, and returns whether it has its slots beside the holds that it must respect.
    pub(super) fn recount(
        &mut self,
        claimant: &Claimant,
        holds: &Holds,
        cluster: &mut Cluster,
        planner: &mut Planner,
    ) -> bool {
        self.pass(claimant.group);
        let (shape, needed) = need(claimant.group);
        planner.total_slots(shape, &holds.without(|hold| claimant.may_use(hold), cluster)) >= needed
    }

    fn pass(&mut self, group: &ReadyGroup) {
        if let Some(queue) = group.rank.queue().filter(|_| self.is_roused(group)) {
            self.roused.remove(&queue);
            self.passed.insert(queue, Bound::Excluded(group.position()));
        }
    }
}
