//! The part of a hold that keeps amounts for pods to come, whose sizes are unknown.

use std::{cmp::Reverse, collections::BTreeMap};

use lockstep_apis::resources::{self, CPU};

use crate::{
    base::{ColumnId, NodeId},
    cluster::{Cluster, Footprint},
    plan::{MinResources, Planner},
};

/// The denominator of the shares of a hold that nodes could take.
const WHOLE: i128 = 1 << 62;
const MAX_PIECES: i64 = 4096;

#[derive(Debug, Clone)]
pub(super) struct Spread {
    target: MinResources,
    /// How much it may keep of each resource of the target.
    amounts: Vec<i64>,
    held: BTreeMap<NodeId, Footprint>,
    /// Every column of the target, with the amount that is not held yet.
    lacking: Vec<(ColumnId, i64)>,
}

impl Spread {
    pub(super) fn new(target: MinResources, amounts: Vec<i64>, cluster: &mut Cluster) -> Self {
        let columns = target.rest().iter().map(|(name, _)| cluster.columns_mut().acquire(name));
        Self {
            lacking: columns.zip(amounts.iter().copied()).collect(),
            held: BTreeMap::new(),
            amounts,
            target,
        }
    }

    pub(super) fn amounts(&self) -> &[i64] {
        &self.amounts
    }

    /// How much of a resource it may keep.
    pub(super) fn wanted(&self, resource: &str) -> i64 {
        self.target
            .rest()
            .iter()
            .position(|(name, _)| **name == *resource)
            .map_or(0, |index| self.amounts[index])
    }

    /// The same for each column.
    pub(super) fn wanted_by_column(&self) -> impl Iterator<Item = (ColumnId, i64)> {
        self.lacking.iter().zip(&self.amounts).map(|((column, _), amount)| (*column, *amount))
    }

    pub(super) fn target(&self) -> &MinResources {
        &self.target
    }

    pub(super) fn held(&self) -> &BTreeMap<NodeId, Footprint> {
        &self.held
    }

    pub(super) fn is_complete(&self) -> bool {
        self.lacking.iter().all(|(_, amount)| *amount == 0)
    }

    /// Frees all that it has.
    pub(super) fn release(&mut self, cluster: &mut Cluster) {
        for (node, held) in std::mem::take(&mut self.held) {
            cluster.release_hold(node, &held);
            for (column, amount) in &mut self.lacking {
                *amount = amount.saturating_add(held.amount(*column));
            }
        }
    }

    pub(super) fn end(mut self, cluster: &mut Cluster) {
        self.release(cluster);
        for (column, _) in self.lacking {
            cluster.columns_mut().release(column);
        }
    }

    /// Later pods are usually equal, so the hold takes the fewest equal pieces that fit: any pods that divide those
    /// fit too. Failing that, it keeps its resources in proportion, and then takes each wherever some is left.
    pub(super) fn top_up(&mut self, cluster: &mut Cluster, planner: &mut Planner) {
        let nodes = self.target.likely_nodes(cluster, planner);
        let wanted: Vec<_> = self.lacking.iter().copied().filter(|(_, amount)| *amount > 0).collect();
        let share = |node: usize| {
            let of_one = |(column, amount): &(ColumnId, i64)| {
                let free = cluster.columns().free(*column, node).min(*amount);
                (i128::from(free) * WHOLE + i128::from(*amount) - 1) / i128::from(*amount)
            };
            wanted.iter().map(of_one).min().unwrap_or(0)
        };
        let mut shares: Vec<_> =
            nodes.ones().map(|node| (cluster.nodes().id_at(node), share(node))).collect();
        shares.sort_by_key(|(_, share)| Reverse(*share));

        let grains = wanted
            .iter()
            .map(|(column, amount)| amount / gcd(*amount, grain(cluster.columns().name(*column))));
        let most_pieces = grains.fold(0, gcd);
        let fit = |share: i128, pieces: i64| share * i128::from(pieces) / WHOLE;
        let pieces =
            (1..=most_pieces.min(MAX_PIECES)).filter(|pieces| most_pieces % pieces == 0).find(|pieces| {
                shares.iter().take(*pieces as usize).map(|(_, share)| fit(*share, *pieces)).sum::<i128>()
                    >= i128::from(*pieces)
            });

        for in_proportion in [true, false] {
            for (node, share) in &shares {
                if self.is_complete() {
                    return;
                }
                let limit = |amount: i64| match pieces {
                    _ if !in_proportion => amount,
                    Some(pieces) => amount / pieces * fit(*share, pieces) as i64,
                    None => (i128::from(amount) * share / WHOLE) as i64,
                };
                let amounts = wanted.iter().map(|(column, amount)| (*column, limit(*amount))).collect();
                self.take_up_to(&Footprint { amounts, ..Footprint::default() }, *node, cluster);
            }
        }
    }

    fn take_up_to(&mut self, limits: &Footprint, node: NodeId, cluster: &mut Cluster) {
        let old = self.held.get(&node);
        let mut new = Footprint::default();
        for (column, lacking) in &mut self.lacking {
            let more = (*lacking).min(limits.amount(*column)).min(cluster.columns().free(*column, node));
            *lacking -= more;
            let total = more + old.map_or(0, |old| old.amount(*column));
            if total > 0 {
                new.amounts.push((*column, total));
            }
        }
        if !new.amounts.is_empty() && old != Some(&new) {
            cluster.hold(node, old, &new);
            self.held.insert(node, new);
        }
    }
}

/// The unit of which a pod's request is likely to be a multiple.
fn grain(resource: &str) -> i64 {
    match resource {
        CPU => 1000,
        _ if resources::is_in_bytes(resource) => 1 << 20,
        _ => 1,
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
