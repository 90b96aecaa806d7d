//! What a slot would cost on each node, and so where to look for victims first.
//!
//! Reprieving the costliest first keeps the worst victim cheap, but not their sum. A bid is only an estimate, for the
//! group's commonest kind of member. The dry run has the last word on any set of victims that comes from it.

use std::{cmp::Reverse, collections::BinaryHeap};

use fixedbitset::FixedBitSet;

use super::{
    candidates::{Candidates, Loss},
    dry_run::repel,
};
use crate::{
    base::{ColumnId, Id, NodeId, PodId},
    cluster::Scenario,
    plan::{demand::Demand, planner::Planner},
};

/// The pods that would free enough slots in one domain, at the least cost.
pub(super) struct Shortlist {
    pub pods: Vec<PodId>,
    loss: Loss,
    /// Where further slots would be cheapest, with a node once for each of its slots.
    pub runners_up: Vec<NodeId>,
}

/// A shortlist for each of these sets of nodes that has enough slots, the cheapest first.
pub(super) fn shortlists(
    demand: &Demand,
    candidates: &Candidates,
    (domains, runners_up): (&[Vec<usize>], usize),
    cluster: &Scenario,
    planner: &mut Planner,
) -> Vec<Shortlist> {
    let Some(class) = demand.classes.iter().max_by_key(|class| class.pods.len()) else { return Vec::new() };
    let (member, shape) = (class.pods[0], cluster.shape(class.shape));
    let market = Market {
        cluster,
        member,
        amounts: planner.amounts(class.shape, cluster),
        needed: demand.missing().max(1),
        is_one_to_a_node: !shape.footprint.ports.is_empty() || repel(member, member, cluster),
        offers: offers(candidates, cluster),
    };
    let view = planner.view(class.shape, cluster);
    let admitted = |nodes: &Vec<usize>| nodes.iter().copied().filter(|node| view.admits(*node)).collect();
    let mut lists: Vec<_> =
        domains.iter().filter_map(|nodes| market.shortlist(admitted(nodes), runners_up)).collect();
    lists.sort_by_key(|list| key(list.loss));
    lists
}

/// A candidate on a node.
#[derive(Clone, Copy)]
struct Offer {
    node: usize,
    pod: PodId,
    loss: Loss,
}

/// By node, and on each the cheapest first.
fn offers(candidates: &Candidates, cluster: &Scenario) -> Vec<Offer> {
    let (mut offers, mut is_offered) = (Vec::new(), FixedBitSet::new());
    // A gang's minimum comes before its single members, and sets the price of those that are in it.
    for unit in &candidates.units {
        for &pod in &unit.pods {
            if !is_offered.contains(pod.index())
                && let Some(node) = cluster.placements().node_of(pod)
            {
                is_offered.grow_and_insert(pod.index());
                if unit.price.is_finite() {
                    offers.push(Offer {
                        node: node.index(),
                        pod,
                        loss: Loss { work: unit.price, ..unit.loss },
                    });
                }
            }
        }
    }
    offers.sort_unstable_by_key(|offer| (offer.node, key(offer.loss), offer.pod));
    offers
}

fn key(loss: Loss) -> (u64, u64) {
    (loss.order, loss.work.to_bits())
}

fn total(offers: &[Offer]) -> Loss {
    offers.iter().fold(Loss::default(), |sum, offer| sum.and(offer.loss))
}

struct Market<'a> {
    cluster: &'a Scenario<'a>,
    member: PodId,
    amounts: Vec<(ColumnId, i64)>,
    needed: u64,
    is_one_to_a_node: bool,
    offers: Vec<Offer>,
}

/// One node, as it would be once its earlier bids were taken.
struct Lot {
    node: NodeId,
    /// For each of the member's amounts.
    free: Vec<i64>,
    offers: Vec<Offer>,
    /// The pods that go for its next slots, and how many those are.
    bid: Vec<Offer>,
    slots: u64,
}

impl Market<'_> {
    fn shortlist(&self, nodes: Vec<usize>, runners_up: usize) -> Option<Shortlist> {
        let mut lots: Vec<_> = nodes.into_iter().filter_map(|node| self.open(node)).collect();
        let per_slot = |lot: &Lot| {
            let loss = total(&lot.bid);
            key(Loss { work: loss.work / lot.slots.min(self.needed) as f64, ..loss })
        };
        let mut heap: BinaryHeap<_> =
            lots.iter().enumerate().map(|(index, lot)| Reverse((per_slot(lot), index))).collect();
        let mut list = Shortlist { pods: Vec::new(), loss: Loss::default(), runners_up: Vec::new() };
        let mut missing = self.needed;
        while (missing > 0 || list.runners_up.len() < runners_up)
            && let Some(Reverse((_, index))) = heap.pop()
        {
            let lot = &mut lots[index];
            if missing > 0 {
                list.pods.extend(lot.bid.iter().map(|offer| offer.pod));
                list.loss = list.loss.and(total(&lot.bid));
            }
            let taken = lot.slots.min(missing);
            missing -= taken;
            list.runners_up.extend((taken..lot.slots).take(runners_up).map(|_| lot.node));
            lot.bid.clear();
            if !self.is_one_to_a_node && self.bid(lot).is_some() {
                heap.push(Reverse((per_slot(lot), index)));
            }
        }
        if missing == 0 { Some(list) } else { None }
    }

    /// `None` if the node can give no slot.
    fn open(&self, index: usize) -> Option<Lot> {
        let (cluster, node) = (self.cluster, self.cluster.nodes().id_at(index));
        let left =
            |column| cluster.columns().allocatable(column, node) - cluster.columns().requested(column, node);
        let rest = &self.offers[self.offers.partition_point(|offer| offer.node < index)..];
        let mut lot = Lot {
            node,
            free: self.amounts.iter().map(|(column, _)| left(*column)).collect(),
            offers: rest.iter().copied().take_while(|offer| offer.node == index).collect(),
            bid: Vec::new(),
            slots: 0,
        };
        if cluster.peers().has_terms() {
            let staying = cluster.placements().pods_on(node).filter(|pod| !cluster.is_removed(*pod));
            for pod in staying.filter(|pod| repel(self.member, *pod, cluster)) {
                let offer = lot.offers.remove(lot.offers.iter().position(|offer| offer.pod == pod)?);
                self.count(&mut lot.free, offer, 1);
                lot.bid.push(offer);
            }
        }
        self.bid(&mut lot)?;
        Some(lot)
    }

    /// Adds to a lot's bid until that frees a slot: the cheapest pods that do so together, or one that does alone.
    fn bid(&self, lot: &mut Lot) -> Option<()> {
        let (mut free, mut chosen) = (lot.free.clone(), Vec::new());
        for &offer in &lot.offers {
            if self.slots(&free) > 0 {
                break;
            }
            self.count(&mut free, offer, 1);
            chosen.push(offer);
        }
        if self.slots(&free) == 0 {
            return None;
        }
        for index in (0..chosen.len()).rev() {
            self.count(&mut free, chosen[index], -1);
            if self.slots(&free) > 0 {
                chosen.remove(index);
            } else {
                self.count(&mut free, chosen[index], 1);
            }
        }
        if chosen.len() > 1 {
            let together = total(&chosen);
            let suffices = |offer: &&Offer| {
                let mut amounts = self.amounts.iter().zip(&lot.free);
                amounts.all(|((column, amount), free)| {
                    free.saturating_add(self.amount(**offer, *column)) >= *amount
                })
            };
            if let Some(alone) = lot.offers.iter().take_while(|offer| offer.loss <= together).find(suffices) {
                chosen = vec![*alone];
            }
        }

        lot.offers.retain(|offer| chosen.iter().all(|own| own.pod != offer.pod));
        for offer in chosen {
            self.count(&mut lot.free, offer, 1);
            lot.bid.push(offer);
        }
        lot.slots = if self.is_one_to_a_node { 1 } else { self.slots(&lot.free) };
        for (free, (_, amount)) in lot.free.iter_mut().zip(&self.amounts) {
            *free -= amount * lot.slots as i64;
        }
        Some(())
    }

    fn slots(&self, free: &[i64]) -> u64 {
        let slots = free.iter().zip(&self.amounts).map(|(free, (_, amount))| free / amount);
        slots.min().unwrap_or(i64::MAX).clamp(0, u32::MAX.into()) as u64
    }

    fn amount(&self, offer: Offer, column: ColumnId) -> i64 {
        self.cluster.shape_of(offer.pod).footprint.amount(column)
    }

    fn count(&self, free: &mut [i64], offer: Offer, sign: i64) {
        let footprint = &self.cluster.shape_of(offer.pod).footprint;
        for (free, (column, _)) in free.iter_mut().zip(&self.amounts) {
            *free = free.saturating_add(sign * footprint.amount(*column));
        }
    }
}
