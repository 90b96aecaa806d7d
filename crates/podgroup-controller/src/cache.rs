//! The PodGroups and their pods as the watches show them, and which groups have changed.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::channel::mpsc;
use kube::runtime::{
    reflector::{ObjectRef, Store, store::Writer},
    watcher::Event,
};
use lockstep_apis::{gang::GangId, meta::Uid, podgroup::Dialect};
use tokio::time::Instant;

use crate::{
    group::Group,
    metrics::Metrics,
    status::{Member, Stage},
};

/// Changes to a group are gathered for this long, and longer the more pods it has, before it is looked at. That
/// makes the start of a large gang cost a handful of writes.
const GATHER_TIME: Duration = Duration::from_millis(100);
const GATHER_TIME_PER_POD: Duration = Duration::from_millis(3);
const MAX_GATHER_TIME: Duration = Duration::from_secs(5);

pub(crate) type Key = (Dialect, GangId);

pub(crate) enum Update {
    Pod(PodChange),
    Group(Dialect, GroupChange),
}

pub(crate) enum PodChange {
    Listing,
    Member(Uid, Key, Box<Member>),
    /// The pod is deleted, or in no gang.
    Left(Uid),
    Listed,
}

pub(crate) enum GroupChange {
    Listing,
    Applied(Box<Group>),
    /// Its last readable state stays.
    Unreadable(GangId),
    Deleted(GangId),
    Listed,
    Unavailable,
}

/// What the reconciler keeps about a group between turns. Losing it costs at most a repeated event.
#[derive(Debug, Clone, Default)]
pub(crate) struct Memory {
    /// The version that our last write replaced. The cache shows it until the watch catches up.
    pub replaced_version: Option<Arc<str>>,
    /// What the last turn found.
    pub stage: Option<Stage>,
    /// The last complaint that became an event.
    pub announced: Option<Arc<str>>,
    pub failures: u32,
}

pub(crate) enum Turn {
    /// Another turn follows when there is something to do.
    Skip,
    Wait(Duration),
    Go(Vec<Member>, Memory),
}

pub(crate) struct Cache {
    state: Mutex<State>,
    metrics: Arc<Metrics>,
}

struct State {
    groups: BTreeMap<Dialect, Groups>,
    members: HashMap<Key, HashMap<Uid, Member>>,
    group_of: HashMap<Uid, Key>,
    /// During a list of pods, those that it has not shown yet.
    unlisted_pods: Option<HashSet<Uid>>,
    pods_listed_once: bool,
}

struct Groups {
    store: Writer<Group>,
    is_listing: bool,
    listed_once: bool,
    tracked: HashMap<Uid, Tracked>,
    /// Present while this replica leads. `changed_at` keeps it to one entry per group.
    queue: Option<mpsc::UnboundedSender<ObjectRef<Group>>>,
}

#[derive(Default)]
struct Tracked {
    changed_at: Option<Instant>,
    memory: Memory,
}

impl Cache {
    pub(crate) fn new(dialects: &[Dialect], metrics: Arc<Metrics>) -> Self {
        let groups = |dialect| Groups {
            store: Writer::new(dialect),
            is_listing: false,
            listed_once: false,
            tracked: HashMap::new(),
            queue: None,
        };
        let state = State {
            groups: dialects.iter().map(|dialect| (*dialect, groups(*dialect))).collect(),
            members: HashMap::new(),
            group_of: HashMap::new(),
            unlisted_pods: None,
            pods_listed_once: false,
        };
        Self { state: Mutex::new(state), metrics }
    }

    /// Returns whether everything has been listed once.
    pub(crate) fn apply(&self, update: Update) -> bool {
        let mut state = self.lock();
        match update {
            Update::Pod(change) => {
                state.change_pod(change);
                self.metrics.cached_pods(state.group_of.len());
            }
            Update::Group(dialect, change) => {
                if let Some(groups) = state.groups.get_mut(&dialect) {
                    groups.change(dialect, change);
                    self.metrics.cached_groups(dialect, groups.store.as_reader().len());
                }
            }
        }
        state.pods_listed_once && state.groups.values().all(|groups| groups.listed_once)
    }

    /// A dialect's store, and the groups that need a turn: all of them at first.
    pub(crate) fn subscribe(
        &self,
        dialect: Dialect,
    ) -> Option<(Store<Group>, mpsc::UnboundedReceiver<ObjectRef<Group>>)> {
        let mut state = self.lock();
        let groups = state.groups.get_mut(&dialect)?;
        let (sender, receiver) = mpsc::unbounded();
        groups.queue = Some(sender);
        groups.touch_all();
        Some((groups.store.as_reader(), receiver))
    }

    pub(crate) fn begin_turn(&self, group: &Group) -> Turn {
        let State { groups, members, unlisted_pods, pods_listed_once, .. } = &mut *self.lock();
        let (dialect, uid) = (group.pod_group.dialect, &group.pod_group.object.uid);
        let tracked = groups.get_mut(&dialect).and_then(|groups| groups.tracked.get_mut(uid));
        // Half a list of pods would give counts that were never true.
        let Some(tracked) = tracked.filter(|_| *pods_listed_once && unlisted_pods.is_none()) else {
            return Turn::Skip;
        };
        let members = members.get(&(dialect, group.pod_group.gang()));
        let gather_time =
            GATHER_TIME + GATHER_TIME_PER_POD * members.map_or(0, |members| members.len() as u32);
        let remaining =
            tracked.changed_at.map(|time| gather_time.min(MAX_GATHER_TIME).saturating_sub(time.elapsed()));
        if let Some(remaining) = remaining.filter(|remaining| !remaining.is_zero()) {
            return Turn::Wait(remaining);
        }
        tracked.changed_at = None;
        Turn::Go(members.into_iter().flat_map(HashMap::values).cloned().collect(), tracked.memory.clone())
    }

    pub(crate) fn remember<T>(&self, group: &Group, change: impl FnOnce(&mut Memory) -> T) -> Option<T> {
        let mut state = self.lock();
        let groups = state.groups.get_mut(&group.pod_group.dialect)?;
        Some(change(&mut groups.tracked.get_mut(&group.pod_group.object.uid)?.memory))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn change_pod(&mut self, change: PodChange) {
        match change {
            PodChange::Listing => self.unlisted_pods = Some(self.group_of.keys().cloned().collect()),
            PodChange::Left(uid) => self.remove_pod(&uid),
            PodChange::Member(uid, key, mut member) => {
                self.unlisted_pods.iter_mut().for_each(|unlisted| _ = unlisted.remove(&uid));
                if self.group_of.get(&uid) != Some(&key) {
                    self.remove_pod(&uid);
                    self.group_of.insert(uid.clone(), key.clone());
                }
                if let Some(earlier) = self.members.get(&key).and_then(|members| members.get(&uid)) {
                    let group = || self.groups.get(&key.0)?.get(key.0, &key.1);
                    member.follow(earlier, || Some(group()?.pod_group.object.uid.clone()));
                }
                if self.members.entry(key.clone()).or_default().insert(uid, (*member).clone())
                    != Some(*member)
                {
                    self.touch(&key);
                }
            }
            PodChange::Listed => {
                self.unlisted_pods.take().into_iter().flatten().for_each(|uid| self.remove_pod(&uid));
                self.pods_listed_once = true;
                self.groups.values_mut().for_each(Groups::touch_all);
            }
        }
    }

    fn remove_pod(&mut self, uid: &Uid) {
        let Some(key) = self.group_of.remove(uid) else { return };
        if self
            .members
            .get_mut(&key)
            .is_some_and(|members| members.remove(uid).is_some() && members.is_empty())
        {
            self.members.remove(&key);
        }
        self.touch(&key);
    }

    fn touch(&mut self, (dialect, id): &Key) {
        if let Some(groups) = self.groups.get_mut(dialect)
            && let Some(group) = groups.get(*dialect, id)
        {
            groups.touch(&group);
        }
    }
}

impl Groups {
    fn change(&mut self, dialect: Dialect, change: GroupChange) {
        match change {
            GroupChange::Listing => {
                self.is_listing = true;
                self.store.apply_watcher_event(&Event::Init);
            }
            GroupChange::Applied(group) if self.is_listing => {
                self.store.apply_watcher_event(&Event::InitApply(*group))
            }
            GroupChange::Applied(group) => {
                self.store.apply_watcher_event(&Event::Apply((*group).clone()));
                self.touch(&group);
            }
            GroupChange::Unreadable(id) => {
                if self.is_listing
                    && let Some(group) = self.get(dialect, &id)
                {
                    self.store.apply_watcher_event(&Event::InitApply((*group).clone()));
                }
            }
            GroupChange::Deleted(id) => {
                if let Some(group) = self.get(dialect, &id) {
                    self.tracked.remove(&group.pod_group.object.uid);
                    self.store.apply_watcher_event(&Event::Delete((*group).clone()));
                }
            }
            GroupChange::Listed => {
                (self.is_listing, self.listed_once) = (false, true);
                self.store.apply_watcher_event(&Event::InitDone);
                self.touch_all();
            }
            GroupChange::Unavailable => {
                self.change(dialect, GroupChange::Listing);
                self.change(dialect, GroupChange::Listed);
            }
        }
    }

    fn get(&self, dialect: Dialect, id: &GangId) -> Option<Arc<Group>> {
        self.store.as_reader().get(&ObjectRef::new_with(&id.name, dialect).within(&id.namespace))
    }

    fn touch(&mut self, group: &Group) {
        let Some(queue) = &self.queue else { return };
        let changed_at = &mut self.tracked.entry(group.pod_group.object.uid.clone()).or_default().changed_at;
        if changed_at.is_none() {
            *changed_at = Some(Instant::now());
            _ = queue.unbounded_send(ObjectRef::from_obj_with(group, group.pod_group.dialect));
        }
    }

    /// Also forgets the groups that are gone.
    fn touch_all(&mut self) {
        let mut before = std::mem::take(&mut self.tracked);
        for group in self.store.as_reader().state() {
            let kept = before.remove_entry(&group.pod_group.object.uid);
            self.tracked.extend(kept.map(|(uid, old)| (uid, Tracked { changed_at: None, ..old })));
            self.touch(&group);
        }
    }
}
