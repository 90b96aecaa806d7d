//! Dividing each queue's share among its children: first up to their minimums, and then the rest by weight.
//!
//! Demand is summed up from the queues that have changed, and shares are divided down as far as they change.

use std::{cmp::Reverse, collections::BTreeSet};

use super::demand::Demands;
use crate::{
    base::{QueueId, SideTable},
    cluster::{Account, Changes, Cluster, Ledger, Use},
};

#[derive(Debug, Clone, Default)]
pub(super) struct Shares {
    /// By queue and resource, before its `kept` and its `max` apply.
    asked: SideTable<QueueId, Vec<i64>>,
    stale: BTreeSet<QueueId>,
    /// The parents that are below a minimum.
    short_parents: BTreeSet<QueueId>,
}

impl Shares {
    pub(super) fn is_stale(&self) -> bool {
        !self.stale.is_empty()
    }

    pub(super) fn asked(&self, queue: QueueId, resource: usize) -> i64 {
        self.asked.get(queue).map_or(0, |asked| asked[resource])
    }

    pub(super) fn observe(&mut self, changes: &Changes) {
        self.stale.extend(&changes.queues);
    }

    pub(super) fn refresh(&mut self, demands: &Demands, cluster: &mut Cluster) {
        let stale = std::mem::take(&mut self.stale);
        let Some(root) = cluster.ledger().root().filter(|_| !stale.is_empty()) else { return };
        let mut to_divide = self.sum_up(stale, demands, cluster);
        for resource in 0..cluster.ledger().columns().len() {
            let (total, max) =
                (cluster.ledger().total(resource), cluster.ledger()[root].balances[resource].max);
            if set_share(root, resource, narrow(total).min(max.unwrap_or(i64::MAX)), cluster) {
                to_divide.insert((0, root));
            }
        }
        while let Some((depth, parent)) = to_divide.pop_first() {
            let children = cluster.ledger()[parent].children.clone();
            for resource in 0..cluster.ledger().columns().len() {
                for (child, share) in children.iter().zip(self.divide(parent, resource, cluster.ledger())) {
                    if set_share(*child, resource, share, cluster)
                        && !cluster.ledger()[*child].children.is_empty()
                    {
                        to_divide.insert((depth + 1, *child));
                    }
                }
            }
        }
    }

    /// Returns the parents of the queues whose demand has changed, each with its depth.
    fn sum_up(
        &mut self,
        stale: BTreeSet<QueueId>,
        demands: &Demands,
        cluster: &mut Cluster,
    ) -> BTreeSet<(usize, QueueId)> {
        let known = stale.into_iter().filter_map(|queue| Some((cluster.ledger().get(queue)?.depth(), queue)));
        let (mut open, mut parents): (BTreeSet<_>, _) = (known.collect(), BTreeSet::new());
        while let Some((depth, queue)) = open.pop_last() {
            let (ledger, account) = (cluster.ledger(), &cluster.ledger()[queue]);
            let asked: Vec<_> =
                (0..ledger.columns().len()).map(|own| self.ask(account, own, demands, ledger)).collect();
            let parent = account.parent.map(|parent| (depth - 1, parent));
            open.extend(parent);
            if self.asked.get(queue) != Some(&asked) {
                self.asked.insert(queue, asked);
                parents.extend(parent);
            }
            self.note_shortage(queue, cluster);
        }
        parents
    }

    fn ask(&self, account: &Account, resource: usize, demands: &Demands, ledger: &Ledger) -> i64 {
        let column = ledger.columns()[resource];
        let in_use =
            |own: &Account| own.balances[resource].running() + own.balances[resource].sum(Use::Expected);
        let mut asked =
            in_use(account) + demands.waiting(account.id, column) + demands.absent(account.id, column);
        for child in account.children.iter().map(|child| &ledger[*child]) {
            asked += i128::from(self.demand(child, resource)) - in_use(child);
        }
        narrow(asked)
    }

    fn demand(&self, account: &Account, resource: usize) -> i64 {
        let balance = &account.balances[resource];
        self.asked(account.id, resource).max(balance.kept).min(balance.max.unwrap_or(i64::MAX))
    }

    /// The children's shares, in their order.
    fn divide(&self, parent: QueueId, resource: usize, ledger: &Ledger) -> Vec<i64> {
        let children = || ledger[parent].children.iter().map(|child| &ledger[*child]);
        let amount = ledger[parent].balances[resource].share;
        let guaranteed = children().map(|child| {
            let min = child.balances[resource].min.unwrap_or(0);
            Taker { cap: min.min(self.demand(child, resource)), weight: min }
        });
        let first = fill(amount, &guaranteed.collect::<Vec<_>>());
        let rest = children().zip(&first).map(|(child, has)| Taker {
            cap: self.demand(child, resource) - has,
            weight: child.balances[resource].weight,
        });
        let second = fill(amount - first.iter().sum::<i64>(), &rest.collect::<Vec<_>>());
        first.into_iter().zip(second).map(|(first, second)| first + second).collect()
    }

    /// When a parent falls below its minimum, the groups of all queues below it are entitled to more.
    fn note_shortage(&mut self, queue: QueueId, cluster: &mut Cluster) {
        let account = &cluster.ledger()[queue];
        if account.children.is_empty() {
            return;
        }
        if !account.balances.iter().any(|own| own.running() < own.min.unwrap_or(0).into()) {
            self.short_parents.remove(&queue);
        } else if self.short_parents.insert(queue) {
            for below in cluster.ledger().downward(queue).map(|own| own.id).collect::<Vec<_>>() {
                cluster.touch_queue(below);
            }
        }
    }
}

/// Returns whether that changed it.
fn set_share(queue: QueueId, resource: usize, share: i64, cluster: &mut Cluster) -> bool {
    let has_changed = cluster.ledger()[queue].balances[resource].share != share;
    if has_changed {
        cluster.set_share(queue, resource, share);
        if cluster.profiles().any_reclaims() {
            cluster.touch_victims();
        }
    }
    has_changed
}

pub(super) fn narrow(amount: i128) -> i64 {
    amount.try_into().unwrap_or(i64::MAX)
}

struct Taker {
    cap: i64,
    weight: i64,
}

/// Hands out an amount by weight, in rounds, each of which passes on what exceeds a cap. What rounding leaves goes to
/// the largest remainders, and then to the first.
fn fill(mut amount: i64, takers: &[Taker]) -> Vec<i64> {
    let mut parts: Vec<_> = takers.iter().map(|own| if own.weight > 0 { own.cap } else { 0 }).collect();
    if parts.iter().copied().map(i128::from).sum::<i128>() <= amount.into() {
        return parts;
    }
    let mut open: Vec<_> = (0..takers.len()).filter(|index| parts[*index] > 0).collect();
    parts.fill(0);
    while amount > 0 {
        let weights: i128 = open.iter().map(|index| i128::from(takers[*index].weight)).sum();
        let (mut left, mut remainders) = (amount, Vec::with_capacity(open.len()));
        for &index in &open {
            let product = i128::from(amount) * i128::from(takers[index].weight);
            parts[index] += narrow(product / weights);
            left -= narrow(product / weights);
            remainders.push((Reverse(product % weights), index));
        }
        if left > 0 {
            remainders.select_nth_unstable(left as usize);
            for (_, index) in &remainders[..left as usize] {
                parts[*index] += 1;
            }
        }
        amount = 0;
        open.retain(|index| {
            amount += (parts[*index] - takers[*index].cap).max(0);
            parts[*index] = parts[*index].min(takers[*index].cap);
            parts[*index] < takers[*index].cap
        });
    }
    parts
}
