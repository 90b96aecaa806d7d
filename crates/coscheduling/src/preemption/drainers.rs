//! The groups that drain nodes, and those that wait to.
//!
//! A group that drains moves to any node that frees sooner, so it *claims* all that it could use, and no later group
//! drains those. Otherwise a long queue would keep the whole cluster draining. A few later groups may still hold such
//! nodes against lower priorities.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    time::Duration,
};

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use jiff::Timestamp;

use crate::{
    base::{ColumnId, GroupId, Id},
    cluster::Changes,
    gangs::Position,
    policy::Rank,
};

/// How many groups drain the same nodes at most. Each looks for better ones whenever a slot frees.
const MAX_SIDE_BY_SIDE: usize = 8;

#[derive(Debug, Clone, Default)]
pub(super) struct Drainers {
    draining: BTreeMap<GroupId, Drainer>,
    /// The groups that an earlier one's claim keeps from draining, by the ranks that their holds would have.
    behind: BTreeSet<Position>,
    rank_behind: HashMap<GroupId, Rank>,
    succession: Option<Succession>,
    /// Those of them that found [`MAX_SIDE_BY_SIDE`] ahead, and how many of those are to look again.
    crowded_out: BTreeSet<Position>,
    vacancies: usize,
}

#[derive(Debug, Clone)]
struct Drainer {
    rank: Rank,
    claim: FixedBitSet,
    main_resource: Option<ColumnId>,
    longest_run: Duration,
}

/// Nodes that are no longer claimed are offered to one group after another, until they all are again.
#[derive(Debug, Clone)]
struct Succession {
    unclaimed: FixedBitSet,
    last_offered: Bound<Position>,
}

impl Drainers {
    pub(super) fn contains(&self, group: GroupId) -> bool {
        self.draining.contains_key(&group)
    }

    pub(super) fn keeps_others_waiting(&self, group: GroupId) -> bool {
        !self.behind.is_empty() && !self.rank_behind.contains_key(&group)
    }

    /// See [`Review::longest_run`](super::rounds::Review::longest_run).
    pub(super) fn longest_run(&self, group: GroupId) -> Duration {
        self.draining.get(&group).map_or(Duration::ZERO, |drainer| drainer.longest_run)
    }

    /// The indexes of the nodes that others have claimed ahead of this rank.
    pub(super) fn claimed_ahead(&self, group: GroupId, rank: &Rank) -> FixedBitSet {
        let mut nodes = FixedBitSet::new();
        for drainer in self.ahead_of(group, rank) {
            nodes.union_with(&drainer.claim);
        }
        nodes
    }

    /// Whether a group that is behind others may hold beside them. If not, it is woken when a claim ends.
    pub(super) fn admit_beside(&mut self, group: GroupId, rank: &Rank, usable: &FixedBitSet) -> bool {
        let rivals = self.ahead_of(group, rank).filter(|drainer| !drainer.claim.is_disjoint(usable));
        let has_room = rivals.count() < MAX_SIDE_BY_SIDE;
        if !has_room {
            self.crowded_out.extend(self.rank_behind.get(&group).map(|rank| (rank.clone(), group)));
        }
        has_room
    }

    /// Returns the later groups that must look again, since they drain some of these nodes.
    pub(super) fn claim(
        &mut self,
        position: Position,
        claim: FixedBitSet,
        main_resource: Option<ColumnId>,
    ) -> Vec<GroupId> {
        let (rank, group) = position.clone();
        let old = self.draining.remove(&group);
        let mut displaced = Vec::new();
        if old.as_ref().is_none_or(|old| old.rank != rank || old.claim != claim) {
            if let Some(old) = &old {
                self.offer(&old.claim);
            }
            let later = self
                .draining
                .iter()
                .filter(|(_, other)| other.rank > rank && !other.claim.is_disjoint(&claim));
            displaced.extend(later.map(|(other, _)| *other));
        }
        if self.next_successor().is_none_or(|next| position < *next)
            && let Some(succession) = &mut self.succession
        {
            succession.unclaimed.difference_with(&claim);
        }
        let longest_run = old.map_or(Duration::ZERO, |old| old.longest_run);
        self.draining.insert(group, Drainer { rank, claim, main_resource, longest_run });
        displaced
    }

    pub(super) fn end_claim(&mut self, group: GroupId) {
        if let Some(drainer) = self.draining.remove(&group) {
            self.vacancies = self.crowded_out.len().min(self.vacancies + 1);
            self.offer(&drainer.claim);
        }
    }

    pub(super) fn wait_behind(&mut self, (rank, group): Position) {
        self.rank_behind.insert(group, rank.clone());
        self.behind.insert((rank, group));
    }

    pub(super) fn stop_waiting(&mut self, group: GroupId) {
        if let Some(rank) = self.rank_behind.remove(&group) {
            let position = (rank, group);
            self.behind.remove(&position);
            self.crowded_out.remove(&position);
        }
    }

    pub(super) fn has_succession(&self) -> bool {
        self.succession.is_some() || self.vacancies > 0
    }

    /// The next group to which unclaimed nodes are offered, or else a place beside others.
    pub(super) fn pop_successor(&mut self) -> Option<GroupId> {
        if self.succession.is_none() {
            self.vacancies = self.vacancies.checked_sub(1)?;
            return Some(self.crowded_out.pop_first()?.1);
        }
        let next = self.next_successor().cloned();
        let mut succession = self.succession.take()?;
        let (rank, group) = next?;
        // A claim often ends because an earlier group has made its own.
        succession.unclaimed.difference_with(&self.claimed_ahead(group, &rank));
        if succession.unclaimed.is_clear() {
            return None;
        }
        succession.last_offered = Bound::Excluded((rank, group));
        self.succession = Some(succession);
        Some(group)
    }

    /// Notes for how long the pods have run that end on claimed nodes.
    pub(super) fn observe(&mut self, changes: &Changes, now: Timestamp) {
        for exit in &changes.exits {
            for drainer in
                self.draining.values_mut().filter(|drainer| drainer.claim.contains(exit.node.index()))
            {
                if drainer.main_resource.is_some_and(|column| exit.columns.contains(&column)) {
                    let run = Duration::try_from(now.duration_since(exit.started)).unwrap_or_default();
                    drainer.longest_run = drainer.longest_run.max(run);
                }
            }
        }
    }

    fn ahead_of(&self, group: GroupId, rank: &Rank) -> impl Iterator<Item = &Drainer> {
        let others = self.draining.iter().filter(move |(other, _)| **other != group);
        others.map(|(_, drainer)| drainer).filter(move |drainer| drainer.rank < *rank)
    }

    fn next_successor(&self) -> Option<&Position> {
        self.behind.range((self.succession.as_ref()?.last_offered.as_ref(), Bound::Unbounded)).next()
    }

    fn offer(&mut self, nodes: &FixedBitSet) {
        if !self.behind.is_empty() {
            let mut unclaimed =
                self.succession.take().map(|succession| succession.unclaimed).unwrap_or_default();
            unclaimed.union_with(nodes);
            self.succession = Some(Succession { unclaimed, last_offered: Bound::Unbounded });
        }
    }
}
