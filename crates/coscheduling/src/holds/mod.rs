//! Holds: the one way to keep resources. They serve a preemptor whose victims are exiting, a group that waits for nodes
//! to drain, and the part of a started gang's `minResources` whose pods do not exist yet.
//!
//! A hold takes resources on nodes as a pod does. It takes them as they free until it is complete, never overfills a
//! node, yields only to a group ahead of its owner, and lapses at its deadline. Holds are never stored.

mod hold;
mod planned;
mod scenarios;
mod spread;
#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use foldhash::HashMap;
use hold::HoldTarget;
pub(crate) use hold::{Hold, HoldSpec, Owner};
use jiff::Timestamp;
use lockstep_apis::rest::HoldPurpose;
use spread::Spread;

use crate::{
    base::{GroupId, NodeId, Timers, after, change_entry, set_member},
    cluster::{Changes, Cluster, NodeChange, PodChange},
    gangs::{Gangs, Members, ReadyGroup},
    plan::{Demand, MinResources, Plan, Planner},
    policy::{Policy, Rank},
};

#[derive(Debug, Clone, Default)]
pub(crate) struct Holds {
    holds: BTreeMap<Owner, Hold>,
    /// The holds that have something on a node, or plan to.
    by_node: HashMap<NodeId, BTreeSet<Owner>>,
    deadlines: Timers<Owner>,
    /// The groups whose plan has lost a node or a victim, and that must plan again.
    displaced: BTreeSet<GroupId>,
    needs_top_up: bool,
}

impl Holds {
    pub(crate) fn get(&self, owner: Owner) -> Option<&Hold> {
        self.holds.get(&owner)
    }

    pub(crate) fn of_group(&self, group: GroupId) -> Option<&Hold> {
        self.get(Owner::Group(group))
    }

    /// Whether a group or one of its gangs has a hold.
    pub(crate) fn has_any_of(&self, group: &ReadyGroup) -> bool {
        let gangs = group.demand.minimums.iter().map(|minimum| Owner::Gang(minimum.gang));
        gangs.chain([Owner::Group(group.id)]).any(|owner| self.holds.contains_key(&owner))
    }

    pub(crate) fn is_preempting(&self, group: GroupId) -> bool {
        self.of_group(group).is_some_and(|hold| hold.spec.purpose == HoldPurpose::Preemption)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Hold> {
        self.holds.values()
    }

    pub(crate) fn on(&self, node: NodeId) -> impl Iterator<Item = &Hold> {
        self.by_node.get(&node).into_iter().flatten().map(|owner| &self.holds[owner])
    }

    /// Holds what a plan for a waiting group's demand takes, in place of what the group held.
    pub(crate) fn hold_plan(
        &mut self,
        group: GroupId,
        spec: HoldSpec,
        demand: &Demand,
        plan: &Plan,
        cluster: &mut Cluster,
    ) {
        if self.of_group(group).is_none_or(|old| old.spec.purpose != spec.purpose) {
            // Only the first of the starving groups that compete for nodes holds any, so those behind it look again.
            self.displace(|hold| hold.spec.purpose == HoldPurpose::Starvation && hold.yields_to(&spec.rank));
        }
        let pods: Vec<_> = plan.iter().map(|placement| placement.pod).collect();
        let anywhere = MinResources::beyond(&demand.min_resources, &pods, cluster);
        self.set(
            Owner::Group(group),
            spec,
            HoldTarget { nodes: planned::footprints(plan, cluster), anywhere },
            cluster,
        );
    }

    /// Returns whether there was a hold.
    pub(crate) fn remove(&mut self, owner: Owner, cluster: &mut Cluster) -> bool {
        let Some(spec) = self.get(owner).map(|hold| hold.spec.clone()) else { return false };
        self.set(owner, spec, HoldTarget::default(), cluster);
        self.holds.remove(&owner);
        self.deadlines.cancel(owner);
        self.needs_top_up = true;
        cluster.touch_victims();
        true
    }

    pub(crate) fn observe(&mut self, changes: &Changes, cluster: &mut Cluster) {
        if self.holds.is_empty() {
            return;
        }
        for (&node, change) in &changes.nodes {
            self.needs_top_up |= change.intersects(NodeChange::GAIN);
            if change.intersects(NodeChange::SPEC | NodeChange::REMOVED) {
                self.release_on(node, |_| true, cluster);
            } else if change.contains(NodeChange::OCCUPIED) {
                self.make_way_on(node, cluster);
            }
        }
        for (id, change) in &changes.pods {
            if matches!(change, PodChange::Assumed)
                && let Some(node) = cluster.placements().node_of(*id)
            {
                self.make_way_on(node, cluster);
            } else if matches!(change, PodChange::EvictionForgotten) {
                // Any preemptor may have counted on its resources.
                self.displace(|hold| hold.spec.purpose == HoldPurpose::Preemption);
            }
        }
    }

    /// Takes note of a group whose members or settings have changed.
    pub(crate) fn observe_group(
        &mut self,
        id: GroupId,
        group: &[Members],
        (gangs, policy): (&Gangs, &Policy),
        cluster: &mut Cluster,
        now: Timestamp,
    ) {
        for members in group {
            let owner = Owner::Gang(members.gang);
            match for_later_pods(members, gangs, policy, cluster).filter(|(spec, _)| spec.deadline > now) {
                Some((spec, rest)) => {
                    // What such a hold gives back may be too little to wake a group, and enough for it to preempt.
                    if self.set(
                        owner,
                        spec,
                        HoldTarget { anywhere: Some(rest), ..HoldTarget::default() },
                        cluster,
                    ) {
                        cluster.touch_victims();
                    }
                }
                None => _ = self.remove(owner, cluster),
            }
        }
        // The group's next trial renews its hold, but the spread part refers to shapes that may be gone by then.
        if let Some(hold) = self.of_group(id).filter(|hold| hold.spread.is_some()) {
            let target = HoldTarget { nodes: hold.planned.target().clone(), anywhere: None };
            self.set(hold.owner, hold.spec.clone(), target, cluster);
        }
    }

    pub(crate) fn has_changes(&self) -> bool {
        self.needs_top_up || !self.displaced.is_empty()
    }

    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines.next()
    }

    /// A hold whose deadline has passed. Its owner must end it.
    pub(crate) fn pop_lapsed(&mut self, now: Timestamp) -> Option<&Hold> {
        self.holds.get(&self.deadlines.pop_due(now)?)
    }

    pub(crate) fn take_displaced(&mut self) -> BTreeSet<GroupId> {
        std::mem::take(&mut self.displaced)
    }

    /// Lets incomplete holds take what is free.
    pub(crate) fn top_up(&mut self, cluster: &mut Cluster, planner: &mut Planner) {
        if !std::mem::take(&mut self.needs_top_up) {
            return;
        }
        let mut holds: Vec<_> = self.holds.values_mut().collect();
        holds.sort_by_cached_key(|hold| {
            (Reverse(hold.spec.rank.priority()), hold.is_draining(), hold.spec.rank.clone())
        });
        for hold in holds {
            hold.planned.top_up(cluster);
            if let Some(spread) = hold.spread.as_mut().filter(|spread| !spread.is_complete()) {
                spread.top_up(cluster, planner);
                for node in spread.held().keys() {
                    index(&mut self.by_node, *node, hold.owner, true);
                }
            }
        }
    }

    /// Returns whether that changed anything.
    fn set(&mut self, owner: Owner, spec: HoldSpec, target: HoldTarget, cluster: &mut Cluster) -> bool {
        let old = self.get(owner);
        let has_same_spec = old.is_some_and(|old| old.spec == spec);
        let has_same_nodes = has_same_spec && old.is_some_and(|old| *old.planned.target() == target.nodes);
        let old_rest = old.and_then(|old| old.spread.as_ref()).map(Spread::target);
        let has_same_rest = has_same_spec && old_rest == target.anywhere.as_ref();
        if has_same_nodes && has_same_rest {
            return false;
        }
        self.needs_top_up = true;
        self.deadlines.set(owner, spec.deadline);

        let mut new_nodes = Vec::new();
        self.holds.entry(owner).or_insert_with(|| Hold::new(owner, spec.clone()));
        self.change(owner, |hold| {
            let keeps_nodes = hold.spec.rank == spec.rank && hold.spec.lends_until == spec.lends_until;
            new_nodes = hold.planned.retarget(target.nodes, keeps_nodes, cluster);
            if !has_same_rest {
                let new = target.anywhere.map(|rest| Spread::new(rest, cluster));
                if let Some(old) = std::mem::replace(&mut hold.spread, new) {
                    old.end(cluster);
                }
            }
            hold.spec = spec.clone();
        });
        for node in new_nodes {
            self.release_on(node, |other| other.yields_to(&spec.rank), cluster);
        }
        true
    }

    /// Takes a node from the chosen holds, which then look for resources afresh.
    fn release_on(&mut self, node: NodeId, is_chosen: impl Fn(&Hold) -> bool, cluster: &mut Cluster) {
        for owner in self.on(node).filter(|hold| is_chosen(hold)).map(|hold| hold.owner).collect::<Vec<_>>() {
            self.release(owner, node, true, cluster);
        }
    }

    /// Call after a pod has come to a node, since it may have taken what was held. A plan keeps the node until its owner
    /// decides anew.
    fn make_way_on(&mut self, node: NodeId, cluster: &mut Cluster) {
        let columns = cluster.columns();
        let mut held = self.on(node).flat_map(|hold| hold.held_on(node)).flat_map(|held| &held.amounts);
        if held.any(|(column, _)| columns.requested(*column, node) > columns.allocatable(*column, node)) {
            drop(held);
            for owner in self.on(node).map(|hold| hold.owner).collect::<Vec<_>>() {
                self.release(owner, node, false, cluster);
            }
        }
    }

    /// Frees what a hold has on a node. Amounts that are spread are freed everywhere, to be spread anew.
    fn release(&mut self, owner: Owner, node: NodeId, drops_node: bool, cluster: &mut Cluster) {
        let Some(hold) = self.holds.get_mut(&owner) else { return };
        self.needs_top_up = true;
        let mut freed = vec![node];
        if hold.planned.release(node, cluster)
            && let Owner::Group(group) = owner
        {
            self.displaced.insert(group);
        }
        if drops_node {
            hold.planned.drop_from_target(node);
        }
        if let Some(spread) = hold.spread.as_mut().filter(|spread| spread.held().contains_key(&node)) {
            freed.extend(spread.held().keys());
            spread.release(cluster);
        }
        for node in freed.into_iter().filter(|node| !hold.planned.target().contains_key(node)) {
            index(&mut self.by_node, node, owner, false);
        }
    }

    /// Changes a hold, and keeps the index by node right.
    fn change(&mut self, owner: Owner, change: impl FnOnce(&mut Hold)) {
        let Some(hold) = self.holds.get_mut(&owner) else { return };
        for node in hold.nodes() {
            index(&mut self.by_node, node, owner, false);
        }
        change(hold);
        for node in hold.nodes() {
            index(&mut self.by_node, node, owner, true);
        }
    }

    fn displace(&mut self, is_chosen: impl Fn(&Hold) -> bool) {
        for hold in self.holds.values().filter(|hold| is_chosen(hold)) {
            if let Owner::Group(group) = hold.owner {
                self.displaced.insert(group);
            }
        }
    }
}

fn index(by_node: &mut HashMap<NodeId, BTreeSet<Owner>>, node: NodeId, owner: Owner, present: bool) {
    change_entry(by_node, node, BTreeSet::is_empty, |owners| set_member(owners, owner, present));
}

/// A gang holds the rest of its `minResources` from its first bind until its waiting time is over, while it has a pod
/// of ours on a node.
fn for_later_pods(
    members: &Members,
    gangs: &Gangs,
    policy: &Policy,
    cluster: &Cluster,
) -> Option<(HoldSpec, MinResources)> {
    let gang = &gangs[members.gang];
    let (settings, since) = (gang.settings()?, gang.first_bound?);
    let rest = MinResources::of(
        members.gang,
        &settings.spec.min_resources,
        &members.arrived,
        &members.ready,
        cluster,
    )?;
    let ours = members
        .arrived
        .iter()
        .map(|id| cluster.pod(*id))
        .filter(|pod| pod.profile.is_some() && pod.is_live());
    // The highest, so that the hold does not weaken when a driver's first executor is bound.
    let highest = ours.map(|pod| policy.priority(Some(&settings.spec), pod)).max()?;
    let length = settings.waiting_time.min(cluster.profiles()[settings.profile].coscheduling.max_hold_time);
    let rank = Rank::new(highest, since, Default::default());
    Some((
        HoldSpec {
            purpose: HoldPurpose::MinResources,
            rank,
            deadline: after(since, length),
            lends_until: None,
        },
        rest,
    ))
}
