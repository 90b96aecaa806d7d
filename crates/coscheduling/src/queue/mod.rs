//! The groups that wait: which one is tried next, which ones sleep, and what wakes them.

mod pacer;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use lockstep_apis::{meta::Uid, priority_class::is_system};
pub(crate) use pacer::Pacer;

use crate::{
    gang::{Admission, GroupId},
    model::{ShapeId, Topic},
    plan::{Demand, Gap, Miss},
    time::Timers,
};

/// A group's place in the queue. The order is total, and no retry changes it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    /// The two system priority classes go before everything else.
    pub system: Reverse<bool>,
    /// A start that is partly bound is finished before any other priority.
    pub interrupted: Reverse<bool>,
    pub priority: Reverse<i32>,
    /// After a restart, a preemptor gets its room back before its equals can take it.
    pub nominated: Reverse<bool>,
    pub created: Timestamp,
    pub uid: Uid,
}

impl Rank {
    pub(crate) fn at_priority(self, priority: i32) -> Self {
        Self { system: Reverse(is_system(priority)), priority: Reverse(priority), ..self }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub admission: Admission,
    /// Present while the group sleeps: why its last trial failed, less the slots that have appeared since.
    pub miss: Option<Miss>,
    pub attempts: u32,
    /// Since when it has had all that it needs to be tried.
    pub complete_since: Option<Timestamp>,
    pub pacer: Pacer,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Queue {
    entries: BTreeMap<GroupId, Entry>,
    active: BTreeSet<(Rank, GroupId)>,
    /// Sleeping groups by the shapes that they need slots for, or under `None` if any gain may help.
    sleepers: BTreeMap<Option<ShapeId>, BTreeSet<GroupId>>,
    watchers: BTreeMap<Topic, BTreeSet<GroupId>>,
    /// When to bring a group's conditions up to date.
    pub reviews: Timers<GroupId>,
}

impl Queue {
    pub(crate) fn get(&self, group: GroupId) -> Option<&Entry> {
        self.entries.get(&group)
    }

    pub(crate) fn get_mut(&mut self, group: GroupId) -> Option<&mut Entry> {
        self.entries.get_mut(&group)
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = GroupId> {
        self.entries.keys().copied()
    }

    pub(crate) fn rank(&self, group: GroupId) -> Option<&Rank> {
        if let Admission::Ready(rank, _) = &self.entries.get(&group)?.admission { Some(rank) } else { None }
    }

    pub(crate) fn demand(&self, group: GroupId) -> Option<&Arc<Demand>> {
        if let Admission::Ready(_, demand) = &self.entries.get(&group)?.admission {
            Some(demand)
        } else {
            None
        }
    }

    /// The groups that have all that they need to be tried, in the order in which they are.
    pub(crate) fn in_order(&self) -> Vec<GroupId> {
        let mut ranked: Vec<_> = self.groups().filter_map(|group| Some((self.rank(group)?, group))).collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(_, group)| group).collect()
    }

    /// The next group to try. It stays in the queue.
    pub(crate) fn head(&self) -> Option<(GroupId, Arc<Demand>)> {
        let (_, group) = self.active.first()?;
        Some((*group, self.demand(*group)?.clone()))
    }

    /// The demands of the partly bound groups that are to be tried. They are at the head of the queue.
    pub(crate) fn interrupted(&self) -> impl Iterator<Item = Arc<Demand>> {
        let groups = self.active.iter().take_while(|(rank, _)| rank.interrupted.0);
        groups.filter_map(|(_, group)| self.demand(*group).cloned())
    }

    /// Takes note of a group whose members or settings changed.
    pub(crate) fn admit(&mut self, group: GroupId, admission: Admission, now: Timestamp) {
        if admission == Admission::Idle {
            return self.remove(group);
        }
        self.unlist(group);
        let new = || Entry {
            admission: Admission::Parked,
            miss: None,
            attempts: 0,
            complete_since: None,
            pacer: Pacer::default(),
        };
        let entry = self.entries.entry(group).or_insert_with(new);
        match admission {
            Admission::Ready(..) => _ = entry.complete_since.get_or_insert(now),
            Admission::Blocked(_) => entry.complete_since = None,
            _ => {}
        }
        entry.admission = admission;
        self.reviews.set(group, entry.pacer.after_change(now));
        self.wake(group);
    }

    pub(crate) fn remove(&mut self, group: GroupId) {
        self.unlist(group);
        self.entries.remove(&group);
        self.reviews.cancel(group);
    }

    pub(crate) fn wake(&mut self, group: GroupId) {
        self.unlist(group);
        if let Some(Entry { admission: Admission::Ready(rank, _), .. }) = self.entries.get(&group) {
            self.active.insert((rank.clone(), group));
        }
    }

    pub(crate) fn sleep(&mut self, group: GroupId, miss: Miss) {
        self.unlist(group);
        let Some(entry) = self.entries.get_mut(&group) else { return };
        miss.topics.iter().for_each(|topic| _ = self.watchers.entry(*topic).or_default().insert(group));
        entry.miss = Some(miss);
        for key in wake_keys(entry) {
            self.sleepers.entry(key).or_default().insert(group);
        }
    }

    /// Wakes the groups that could now fit, given at most how many slots each shape has gained.
    pub(crate) fn wake_for_gain(&mut self, gained: impl Fn(ShapeId) -> u64, now: Timestamp) {
        let mut helped = Vec::new();
        for (shape, groups) in &self.sleepers {
            let slots = shape.map_or(u64::MAX, &gained);
            if slots > 0 {
                helped.extend(groups.iter().map(|group| (*group, slots)));
            }
        }
        for (group, slots) in helped {
            match self.entries.get_mut(&group).and_then(|entry| Some(&mut entry.miss.as_mut()?.gap)) {
                Some(Gap::Slots(missing)) if *missing > slots => {
                    *missing -= slots;
                    self.request_review(group, now);
                }
                Some(_) => self.wake(group),
                None => {}
            }
        }
    }

    pub(crate) fn is_watched(&self, topic: Topic) -> bool {
        self.watchers.contains_key(&topic)
    }

    pub(crate) fn wake_for_topic(&mut self, topic: Topic) {
        self.watchers.remove(&topic).into_iter().flatten().for_each(|group| self.wake(group));
    }

    pub(crate) fn review_at_once(&mut self, group: GroupId) {
        if self.entries.contains_key(&group) {
            self.reviews.set(group, Timestamp::MIN);
        }
    }

    /// Arranges a review at the group's pace, unless one is already due.
    pub(crate) fn request_review(&mut self, group: GroupId, now: Timestamp) {
        if let Some(entry) = self.entries.get(&group).filter(|_| !self.reviews.is_set(group)) {
            self.reviews.set(group, entry.pacer.next_turn(now));
        }
    }

    /// Takes a group out of the active queue and from among the sleepers.
    fn unlist(&mut self, group: GroupId) {
        let Some(entry) = self.entries.get_mut(&group) else { return };
        wake_keys(entry).into_iter().for_each(|key| unshelve(&mut self.sleepers, key, group));
        entry
            .miss
            .iter()
            .flat_map(|miss| &miss.topics)
            .for_each(|topic| unshelve(&mut self.watchers, *topic, group));
        if let (None, Admission::Ready(rank, _)) = (entry.miss.take(), &entry.admission) {
            self.active.remove(&(rank.clone(), group));
        }
    }
}

fn unshelve<K: Ord>(shelves: &mut BTreeMap<K, BTreeSet<GroupId>>, key: K, group: GroupId) {
    if shelves.get_mut(&key).is_some_and(|groups| groups.remove(&group) && groups.is_empty()) {
        shelves.remove(&key);
    }
}

fn wake_keys(entry: &Entry) -> Vec<Option<ShapeId>> {
    match (entry.miss.as_ref().map(|miss| miss.gap), &entry.admission) {
        (Some(Gap::Slots(_)), Admission::Ready(_, demand)) => {
            demand.classes.iter().map(|class| Some(class.shape)).collect()
        }
        (Some(Gap::Unsure), _) => vec![None],
        _ => Vec::new(),
    }
}
