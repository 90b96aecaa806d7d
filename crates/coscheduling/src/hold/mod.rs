//! Holds: the one way to keep room. It serves a preemptor whose victims are exiting, a group that gathers nodes as
//! they drain, and the part of a started gang's `minResources` whose pods do not exist yet.
//!
//! A hold is a claim on nodes like a pod's. It takes room as that frees until it is complete, never overfills a
//! node, yields only to a group ahead of its owner, and lapses at its deadline. Holds are never stored.

mod reserve;
mod rounds;
mod spread;
mod wish;

use std::collections::{BTreeMap, BTreeSet};

use lockstep_apis::rest::HoldPurpose;
pub(crate) use reserve::{Reserve, Shortage, outgrown, shortage};
pub(crate) use rounds::Rounds;
pub(crate) use wish::{Goal, Owner, Wish};

use crate::{
    arena::Id,
    model::{Cluster, ColumnId, Footprint, Model, NodeId},
    plan::Views,
    time::Timers,
};

#[derive(Debug, Clone)]
pub(crate) struct Hold {
    pub wish: Wish,
    pub claims: BTreeMap<NodeId, Footprint>,
    /// Every column of the wish. For a wish of amounts, with the amount that is not claimed yet.
    lacking: Vec<(ColumnId, i64)>,
    /// Whether a trial has taken its claims off the cluster for now.
    lifted: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Holds {
    holds: BTreeMap<Owner, Hold>,
    by_node: BTreeMap<NodeId, BTreeSet<Owner>>,
    pub deadlines: Timers<Owner>,
    /// The owners that have lost a node of their plan, and need another.
    pub displaced: BTreeSet<Owner>,
    /// Whether a hold was set or given back since the last top-up.
    changed: bool,
    freed: Vec<NodeId>,
}

impl Holds {
    pub(crate) fn get(&self, owner: Owner) -> Option<&Hold> {
        self.holds.get(&owner)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Owner, &Hold)> {
        self.holds.iter().map(|(owner, hold)| (*owner, hold))
    }

    pub(crate) fn owners(&self, is_wanted: impl Fn(Owner, &Wish) -> bool) -> Vec<Owner> {
        self.iter().filter(|(owner, hold)| is_wanted(*owner, &hold.wish)).map(|(owner, _)| owner).collect()
    }

    pub(crate) fn has_changes(&self) -> bool {
        self.changed || !self.displaced.is_empty()
    }

    /// The purpose of a hold that keeps room on a node.
    pub(crate) fn in_force_on(&self, node: NodeId) -> Option<HoldPurpose> {
        let holds = self.by_node.get(&node)?.iter().map(|owner| &self.holds[owner]);
        holds.filter(|hold| !hold.lifted).map(|hold| hold.wish.purpose).min()
    }

    /// How much of a resource all holds keep on a node.
    pub(crate) fn held_on(&self, node: NodeId, column: ColumnId) -> i64 {
        let owners = self.by_node.get(&node).into_iter().flatten();
        owners.filter_map(|owner| self.holds[owner].claims.get(&node)).map(|claim| claim.amount(column)).sum()
    }

    /// Returns whether that changed anything.
    pub(crate) fn set(&mut self, owner: Owner, wish: Option<Wish>, cluster: &mut Cluster) -> bool {
        if self.holds.get(&owner).map(|hold| &hold.wish) == wish.as_ref() {
            return false;
        }
        // A plan that moves by a node or two keeps the rest of its claims, and wakes nobody for them.
        let old = self.holds.get(&owner).map(|hold| &hold.wish);
        let kept: BTreeSet<_> = match (old, &wish) {
            (
                Some(Wish { goal: Goal::Nodes(old), lends_until, rank, .. }),
                Some(new @ Wish { goal: Goal::Nodes(nodes), .. }),
            ) if (lends_until, rank) == (&new.lends_until, &new.rank) => {
                nodes.iter().filter(|(node, own)| old.get(node) == Some(own)).map(|(node, _)| *node).collect()
            }
            _ => BTreeSet::new(),
        };
        self.give_back(owner, |node| !kept.contains(&node), cluster);
        self.deadlines.cancel(owner);
        let (claims, old_columns) =
            self.holds.remove(&owner).map(|old| (old.claims, old.lacking)).unwrap_or_default();
        if let Some(wish) = wish {
            let lacking = match &wish.goal {
                Goal::Amounts(reserve) => reserve
                    .rest
                    .iter()
                    .map(|(name, amount)| (cluster.columns.acquire(name), *amount))
                    .collect(),
                Goal::Nodes(nodes) => {
                    let columns: BTreeSet<_> =
                        nodes.values().flat_map(|own| &own.amounts).map(|(column, _)| *column).collect();
                    columns
                        .into_iter()
                        .inspect(|column| cluster.columns.retain(*column))
                        .map(|column| (column, 0))
                        .collect()
                }
            };
            if let Goal::Nodes(nodes) = &wish.goal {
                for node in nodes.keys().filter(|node| !kept.contains(node)) {
                    self.vacate_where(*node, |other| other.yields_to(&wish.rank), cluster);
                    self.by_node.entry(*node).or_default().insert(owner);
                }
            }
            self.deadlines.set(owner, wish.deadline);
            self.holds.insert(owner, Hold { wish, claims, lacking, lifted: false });
        }
        old_columns.into_iter().for_each(|(column, _)| cluster.columns.release(column));
        true
    }

    /// Makes the holds on a node look for room afresh.
    pub(crate) fn vacate(&mut self, node: NodeId, cluster: &mut Cluster) {
        self.vacate_where(node, |_| true, cluster);
    }

    /// Call after placing a pod: it may have taken held room. A plan keeps the node until its owner decides anew.
    pub(crate) fn vacate_if_overfull(&mut self, node: NodeId, cluster: &mut Cluster) {
        let owners = self.by_node.get(&node).into_iter().flatten();
        let claims = owners.clone().filter_map(|owner| self.holds[owner].claims.get(&node));
        let is_overfull =
            |column| cluster.columns.requested(column, node) > cluster.columns.allocatable(column, node);
        if !claims.flat_map(|claim| &claim.amounts).any(|(column, _)| is_overfull(*column)) {
            return;
        }
        for owner in owners.copied().collect::<Vec<_>>() {
            let is_plan = matches!(self.holds[&owner].wish.goal, Goal::Nodes(_));
            self.give_back(owner, |other| !is_plan || other == node, cluster);
            if is_plan {
                self.by_node.entry(node).or_default().insert(owner);
                self.displaced.insert(owner);
            }
        }
    }

    /// Takes some holds off the cluster for a trial, or puts them back.
    pub(crate) fn lift(&mut self, owners: &[Owner], lifted: bool, cluster: &mut Cluster) {
        for owner in owners {
            let Some(hold) = self.holds.get_mut(owner).filter(|hold| hold.lifted != lifted) else { continue };
            hold.lifted = lifted;
            hold.claims.iter().for_each(|(node, claim)| cluster.set_claim(*node, claim, !lifted));
        }
    }

    /// The same for all claims on one node.
    pub(crate) fn lift_on(&self, node: NodeId, lifted: bool, cluster: &mut Cluster) {
        let claims = self
            .by_node
            .get(&node)
            .into_iter()
            .flatten()
            .filter_map(|owner| self.holds[owner].claims.get(&node));
        claims.for_each(|claim| cluster.set_claim(node, claim, !lifted));
    }

    /// Claims, for a trial that pretends that pods have gone, all that the plans in force will claim by then.
    pub(crate) fn foresee(&self, foreseen: bool, cluster: &mut Cluster) {
        for hold in self.holds.values().filter(|hold| !hold.lifted) {
            let Goal::Nodes(nodes) = &hold.wish.goal else { continue };
            for (node, whole) in nodes {
                cluster.set_claim(*node, whole, foreseen);
                hold.claims.get(node).inspect(|claim| cluster.set_claim(*node, claim, !foreseen));
            }
        }
    }

    /// Lets incomplete holds claim what is free, and returns the nodes on which holds gave room back.
    pub(crate) fn top_up(&mut self, model: &mut Model, views: &mut Views) -> Vec<NodeId> {
        self.changed = false;
        let mut holds: Vec<_> = self.holds.iter_mut().collect();
        holds.sort_by_cached_key(|(_, Hold { wish, .. })| {
            (wish.rank.priority, wish.is_gathering(), wish.rank.clone())
        });
        for (owner, hold) in holds {
            match &hold.wish.goal {
                Goal::Amounts(_) if hold.is_complete() => {}
                Goal::Amounts(reserve) => {
                    let nodes = reserve.likely_nodes(model, views).ones().map(NodeId::new).collect();
                    hold.claim_on(nodes, &mut model.cluster);
                    hold.claims
                        .keys()
                        .for_each(|node| _ = self.by_node.entry(*node).or_default().insert(*owner));
                }
                Goal::Nodes(nodes) => nodes.iter().for_each(|(node, whole)| {
                    claim_toward(whole, *node, &mut hold.claims, &mut model.cluster)
                }),
            }
        }
        std::mem::take(&mut self.freed)
    }

    fn vacate_where(&mut self, node: NodeId, must_go: impl Fn(&Wish) -> bool, cluster: &mut Cluster) {
        for owner in self.by_node.get(&node).cloned().unwrap_or_default() {
            let wish = &self.holds[&owner].wish;
            if must_go(wish) {
                let is_plan = matches!(wish.goal, Goal::Nodes(_));
                self.give_back(owner, |other| !is_plan || other == node, cluster);
                if let Some(Hold { wish: Wish { goal: Goal::Nodes(nodes), .. }, .. }) =
                    self.holds.get_mut(&owner)
                {
                    nodes.remove(&node);
                    self.displaced.insert(owner);
                }
            }
        }
    }

    fn give_back(&mut self, owner: Owner, is_given: impl Fn(NodeId) -> bool, cluster: &mut Cluster) {
        self.changed = true;
        let Some(hold) = self.holds.get_mut(&owner) else { return };
        let planned = if let Goal::Nodes(nodes) = &hold.wish.goal { nodes } else { &hold.claims };
        for node in planned.keys().copied().filter(|node| is_given(*node)).collect::<Vec<_>>() {
            if let Some(claim) = hold.claims.remove(&node) {
                cluster.release(node, &claim);
                hold.lacking
                    .iter_mut()
                    .for_each(|(column, amount)| *amount = amount.saturating_add(claim.amount(*column)));
                self.freed.push(node);
            }
            if self.by_node.get_mut(&node).is_some_and(|owners| owners.remove(&owner) && owners.is_empty()) {
                self.by_node.remove(&node);
            }
        }
    }
}

impl Hold {
    fn is_complete(&self) -> bool {
        self.lacking.iter().all(|(_, amount)| *amount == 0)
    }
}

/// Claims as much of `whole` as is free.
fn claim_toward(
    whole: &Footprint,
    node: NodeId,
    claims: &mut BTreeMap<NodeId, Footprint>,
    cluster: &mut Cluster,
) {
    let old = claims.get(&node);
    let amount = |&(column, wanted): &(ColumnId, i64)| {
        (
            column,
            wanted.min(
                old.map_or(0, |old| old.amount(column)).saturating_add(cluster.columns.free(column, node)),
            ),
        )
    };
    if old.is_none_or(|old| {
        whole.amounts.iter().map(amount).any(|(column, amount)| amount > old.amount(column))
    }) {
        let amounts = whole.amounts.iter().map(amount).filter(|(_, amount)| *amount > 0).collect();
        let new = Footprint { amounts, ports: whole.ports.clone(), ..Footprint::default() };
        cluster.claim(node, &new);
        claims.insert(node, new).inspect(|old| cluster.release(node, old));
    }
}
