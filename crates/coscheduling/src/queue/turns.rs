//! Whose turn is next, among the groups that are active or roused.
//!
//! Within a queue that goes by position. Between queues it is a tournament: each bids with its best group, and a change
//! costs only the way from its queue to the root.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;

use crate::{
    base::{GroupId, QueueId, Shared},
    cluster::{Account, Changes, Ledger},
    gangs::{Position, ReadyGroup},
};

#[derive(Debug, Clone, Default)]
pub(super) struct Turns {
    /// The groups that go by position alone.
    unshared: BTreeSet<Position>,
    /// Those whose victims must not come back ahead of them.
    owed: BTreeSet<Position>,
    /// The queues that have any of the others, or have such a queue below them.
    heats: Shared<HashMap<QueueId, Heat>>,
    best: Option<Position>,
    stale: BTreeSet<QueueId>,
    /// For [`order`]: what the groups so far would add to each queue.
    supposed: HashMap<QueueId, Vec<i128>>,
}

#[derive(Debug, Clone, Default)]
struct Heat {
    groups: BTreeMap<Position, Arc<ReadyGroup>>,
    bids: BTreeMap<Bid, Arc<ReadyGroup>>,
    /// Its own, among its parent's.
    bid: Option<Bid>,
}

/// The least wins.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Bid {
    /// Whether the group fits in no share from its own queue's up to the bidder's.
    is_beyond_share: bool,
    priority: Reverse<i32>,
    /// The bits of the largest part of a share that the bidder uses.
    load: u64,
    position: Position,
}

fn queue_of(group: &ReadyGroup) -> Option<QueueId> {
    group.rank.queue().filter(|_| !group.rank.is_exempt_from_shares())
}

impl Turns {
    /// Only valid while it is not stale.
    pub(super) fn first(&self) -> Option<GroupId> {
        let unshared = self.unshared.first();
        let exempt = unshared.filter(|(rank, _)| rank.is_exempt_from_shares());
        let first = exempt.or(self.owed.first()).or(unshared.into_iter().chain(&self.best).min())?;
        Some(first.1)
    }

    pub(super) fn is_stale(&self) -> bool {
        !self.stale.is_empty()
    }

    pub(super) fn insert(&mut self, group: &Arc<ReadyGroup>) {
        let Some(queue) = queue_of(group) else {
            self.unshared.insert(group.position());
            return;
        };
        self.heats.entry(queue).or_default().groups.insert(group.position(), group.clone());
        self.stale.insert(queue);
    }

    pub(super) fn insert_owed(&mut self, group: &ReadyGroup) {
        self.owed.insert(group.position());
    }

    pub(super) fn remove(&mut self, group: &ReadyGroup) {
        if !self.owed.is_empty() {
            self.owed.remove(&group.position());
        }
        let Some(queue) = queue_of(group) else {
            self.unshared.remove(&group.position());
            return;
        };
        if self.heats.get_mut(&queue).is_some_and(|heat| heat.groups.remove(&group.position()).is_some()) {
            self.stale.insert(queue);
        }
    }

    pub(super) fn observe(&mut self, changes: &Changes) {
        if self.heats.is_empty() {
            return;
        }
        if changes.queue_tree {
            self.heats.retain(|_, heat| {
                (heat.bids, heat.bid) = Default::default();
                !heat.groups.is_empty()
            });
            self.best = None;
            self.stale.extend(self.heats.keys());
        }
        self.stale.extend(&changes.queues);
        self.stale.extend(changes.shares.iter().filter(|queue| self.heats.contains_key(queue)));
    }

    pub(super) fn refresh(&mut self, ledger: &Ledger) {
        let mut open = BTreeSet::new();
        while let Some(queue) = self.stale.pop_first() {
            match ledger.get(queue) {
                Some(account) => _ = open.insert((account.depth(), queue)),
                // Its groups have moved to other queues.
                None => _ = self.heats.remove(&queue),
            }
        }
        while let Some((depth, queue)) = open.pop_last() {
            open.extend(ledger[queue].parent.map(|parent| (depth - 1, parent)));
            self.bid_again(&ledger[queue], ledger);
        }
    }

    fn bid_again(&mut self, account: &Account, ledger: &Ledger) {
        let Some(heat) = self.heats.get(&account.id) else { return };
        let own = heat.groups.first_key_value().map(|(_, group)| (true, group));
        let best = own.or(heat.bids.first_key_value().map(|(bid, group)| (bid.is_beyond_share, group)));
        let new = best.map(|(is_beyond_below, group)| {
            (self.bid(account, group, is_beyond_below, ledger), group.clone())
        });
        let old = match &new {
            Some((bid, _)) => self.heats.entry(account.id).or_default().bid.replace(bid.clone()),
            None => self.heats.remove(&account.id).and_then(|heat| heat.bid),
        };
        let Some(parent) = account.parent else {
            self.best = new.map(|(bid, _)| bid.position);
            return;
        };
        let bids = &mut self.heats.entry(parent).or_default().bids;
        if let Some(old) = old {
            bids.remove(&old);
        }
        bids.extend(new);
    }

    fn bid(&self, account: &Account, group: &ReadyGroup, is_beyond_below: bool, ledger: &Ledger) -> Bid {
        let supposed = self.supposed.get(&account.id);
        let used =
            |resource: usize| account.balances[resource].running() + supposed.map_or(0, |own| own[resource]);
        let request = || ledger.request(group.charge.iter().map(|(_, column, amount)| (column, amount)));
        let loads = (0..account.balances.len()).filter(|resource| used(*resource) > 0);
        let loads = loads.map(|resource| used(resource) as f64 / account.balances[resource].share as f64);
        Bid {
            is_beyond_share: is_beyond_below
                && !account.share_covers(&request(), |resource, _| used(resource)),
            priority: Reverse(account.branch.queue.priority),
            load: loads.fold(0.0, f64::max).to_bits(),
            position: group.position(),
        }
    }
}

/// The order in which these groups would start if each fitted in its turn.
pub(super) fn order(groups: &BTreeMap<GroupId, &Arc<ReadyGroup>>, ledger: &Ledger) -> Vec<GroupId> {
    let (mut turns, mut order) = (Turns::default(), Vec::new());
    for group in groups.values() {
        turns.insert(group);
    }
    turns.refresh(ledger);
    while let Some(group) = turns.first().map(|id| groups[&id]) {
        order.push(group.id);
        turns.remove(group);
        for (queue, column, amount) in group.charge.iter() {
            let Some(resource) = ledger.resource(column) else { continue };
            for account in ledger.upward(queue) {
                turns.supposed.entry(account.id).or_insert_with(|| vec![0; account.balances.len()])
                    [resource] += i128::from(amount);
            }
            turns.stale.insert(queue);
        }
        turns.refresh(ledger);
    }
    order
}
