//! The groups that wait: which one is tried next, which ones sleep, and what wakes them.

mod interrupted;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use crate::{
    base::{GroupId, NodeId, ShapeId},
    cluster::{Changes, Cluster, NodeChange, Topic},
    gangs::{Admission, ReadyGroup},
    holds::{Hold, Holds},
    plan::{Deficit, Demand, FitError, Plan, Planner},
    policy::Rank,
};

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub admission: Admission,
    /// Present while the group sleeps: why its last trial failed, less the slots that have appeared since.
    pub fit_error: Option<FitError>,
    pub attempts: u32,
    /// Since when it has had all that it needs to be tried.
    pub complete_since: Option<Timestamp>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Queue {
    entries: BTreeMap<GroupId, Entry>,
    active: BTreeSet<(Rank, GroupId)>,
    /// Sleeping groups by the shapes that they need slots for, or under `None` if any gain may help.
    sleepers: BTreeMap<Option<ShapeId>, BTreeSet<GroupId>>,
    watchers: BTreeMap<Topic, BTreeSet<GroupId>>,
    /// What has happened since sleepers were last woken.
    gains: BTreeMap<NodeId, NodeChange>,
    topics: BTreeSet<Topic>,
}

impl Queue {
    pub(crate) fn get(&self, group: GroupId) -> Option<&Entry> {
        self.entries.get(&group)
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = GroupId> {
        self.entries.keys().copied()
    }

    pub(crate) fn ready(&self, group: GroupId) -> Option<&Arc<ReadyGroup>> {
        self.get(group)?.ready()
    }

    /// The groups that can be tried, whether they sleep or not, in the order of their ids.
    pub(crate) fn all_ready(&self) -> impl Iterator<Item = &Arc<ReadyGroup>> {
        self.entries.values().filter_map(Entry::ready)
    }

    pub(crate) fn sleeping(&self) -> impl Iterator<Item = &Arc<ReadyGroup>> {
        self.entries.values().filter(|entry| entry.fit_error.is_some()).filter_map(Entry::ready)
    }

    /// The groups that can be tried, in the order in which they are.
    pub(crate) fn in_order(&self) -> Vec<GroupId> {
        let mut ranked: Vec<_> = self.all_ready().map(|ready| (&ready.rank, ready.id)).collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(_, group)| group).collect()
    }

    pub(crate) fn interrupted(&self) -> impl Iterator<Item = GroupId> {
        self.all_ready().filter(|ready| ready.rank.is_interrupted()).map(|ready| ready.id)
    }

    /// The next group to try. It stays in the queue.
    pub(crate) fn head(&self) -> Option<&Arc<ReadyGroup>> {
        self.ready(self.active.first()?.1)
    }

    pub(crate) fn is_watched(&self, topic: Topic) -> bool {
        self.watchers.contains_key(&topic)
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.gains.is_empty() || !self.topics.is_empty()
    }

    pub(crate) fn observe(&mut self, changes: &Changes) {
        for (node, change) in &changes.nodes {
            let mut gain = *change & NodeChange::GAIN;
            if change.contains(NodeChange::HOLD_RELEASED) {
                gain |= NodeChange::FREED;
            }
            if !gain.is_empty() {
                *self.gains.entry(*node).or_default() |= gain;
            }
        }
        self.topics.extend(&changes.topics);
    }

    /// Takes note of a group whose members or settings changed.
    pub(crate) fn admit(&mut self, group: GroupId, admission: Admission, now: Timestamp) {
        self.unlist(group);
        if matches!(admission, Admission::Idle) {
            self.entries.remove(&group);
            return;
        }
        let new =
            || Entry { admission: Admission::Parked, fit_error: None, attempts: 0, complete_since: None };
        let entry = self.entries.entry(group).or_insert_with(new);
        match &admission {
            Admission::Ready(ready) => {
                entry.complete_since.get_or_insert(now);
                self.active.insert((ready.rank.clone(), group));
            }
            Admission::Blocked(_) => entry.complete_since = None,
            Admission::Idle | Admission::Parked => {}
        }
        entry.admission = admission;
    }

    /// One trial for the group at the head, or for a part of its demand.
    pub(crate) fn attempt(
        &mut self,
        group: &ReadyGroup,
        demand: &Arc<Demand>,
        (holds, planner): (&Holds, &mut Planner),
        cluster: &mut Cluster,
        now: Timestamp,
    ) -> Result<Plan, FitError> {
        if let Some(entry) = self.entries.get_mut(&group.id) {
            entry.attempts = entry.attempts.saturating_add(1);
        }
        if let Some(plan) = self.plan_interrupted(group, demand, (holds, planner), cluster) {
            return Ok(plan);
        }
        holds.plan(group, demand, cluster, planner, now)
    }

    pub(crate) fn wake(&mut self, group: GroupId) {
        self.unlist(group);
        if let Some(ready) = self.ready(group) {
            self.active.insert((ready.rank.clone(), group));
        }
    }

    pub(crate) fn sleep(&mut self, group: GroupId, mut error: FitError, holds: &Holds) {
        self.unlist(group);
        let Some(entry) = self.entries.get_mut(&group) else { return };
        // A group that drains nodes wakes for any new slot, which may be nearer to free than one that it waits for.
        if matches!(error.deficit, Deficit::Slots(_)) && holds.of_group(group).is_some_and(Hold::is_draining)
        {
            error.deficit = Deficit::Slots(1);
        }
        for topic in &error.topics {
            self.watchers.entry(*topic).or_default().insert(group);
        }
        entry.fit_error = Some(error);
        for key in entry.wake_keys() {
            self.sleepers.entry(key).or_default().insert(group);
        }
    }

    /// Wakes the groups that the changes so far may let fit. Returns those that have gained slots, but too few.
    pub(crate) fn wake_sleepers(
        &mut self,
        cluster: &mut Cluster,
        holds: &Holds,
        planner: &Planner,
    ) -> Vec<GroupId> {
        let mut nearer = Vec::new();
        for (group, slots) in self.take_gains(cluster, holds, planner) {
            match self.entries.get_mut(&group).and_then(|entry| entry.fit_error.as_mut()) {
                Some(FitError { deficit: Deficit::Slots(missing), .. }) if *missing > slots => {
                    *missing -= slots;
                    nearer.push(group);
                }
                Some(_) => self.wake(group),
                None => {}
            }
        }
        for topic in std::mem::take(&mut self.topics) {
            for group in self.watchers.remove(&topic).unwrap_or_default() {
                self.wake(group);
            }
        }
        nearer
    }

    /// At most how many slots each sleeping group has gained, once for each of its shapes.
    fn take_gains(&mut self, cluster: &mut Cluster, holds: &Holds, planner: &Planner) -> Vec<(GroupId, u64)> {
        let gains = std::mem::take(&mut self.gains);
        if gains.is_empty() || self.sleepers.is_empty() {
            return Vec::new();
        }
        // A hold hides resources that its owner, or a group that it yields to, could use.
        let cluster = holds.without_any_on(gains.keys().copied(), cluster);
        let slots_gained = |shape| {
            let shape = cluster.shape(shape);
            let framework = planner.framework(shape);
            let admits = |node| {
                cluster.nodes().spec(node).is_some_and(|spec| framework.admits(&shape.needs, spec).is_ok())
            };
            let relevant = gains
                .iter()
                .filter(|(node, change)| change.intersects(framework.wakes_on()) && admits(**node));
            relevant.map(|(node, _)| u64::from(framework.slots(shape, &cluster, *node))).sum()
        };
        let mut gained = Vec::new();
        for (shape, groups) in &self.sleepers {
            let slots = shape.map_or(u64::MAX, slots_gained);
            if slots > 0 {
                gained.extend(groups.iter().map(|group| (*group, slots)));
            }
        }
        gained
    }

    /// Takes a group out of the active queue and from among the sleepers.
    fn unlist(&mut self, group: GroupId) {
        let Some(entry) = self.entries.get_mut(&group) else { return };
        for key in entry.wake_keys() {
            remove_from(&mut self.sleepers, key, group);
        }
        if let Some(error) = entry.fit_error.take() {
            for topic in error.topics {
                remove_from(&mut self.watchers, topic, group);
            }
        } else if let Some(ready) = entry.ready() {
            self.active.remove(&(ready.rank.clone(), group));
        }
    }
}

impl Entry {
    /// Whether it waits only for its turn.
    pub(crate) fn is_active(&self) -> bool {
        self.ready().is_some() && self.fit_error.is_none()
    }

    fn ready(&self) -> Option<&Arc<ReadyGroup>> {
        if let Admission::Ready(ready) = &self.admission { Some(ready) } else { None }
    }

    fn wake_keys(&self) -> Vec<Option<ShapeId>> {
        let (Some(error), Some(ready)) = (&self.fit_error, self.ready()) else { return Vec::new() };
        match error.deficit {
            Deficit::Slots(_) => ready.demand.classes.iter().map(|class| Some(class.shape)).collect(),
            Deficit::Unsure => vec![None],
        }
    }
}

fn remove_from<K: Ord>(index: &mut BTreeMap<K, BTreeSet<GroupId>>, key: K, group: GroupId) {
    if index.get_mut(&key).is_some_and(|groups| groups.remove(&group) && groups.is_empty()) {
        index.remove(&key);
    }
}
