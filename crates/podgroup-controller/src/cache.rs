//! The PodGroups and their pods as the watches show them, and which groups need a reconcile.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use backon::ExponentialBackoff;
use futures::channel::mpsc;
use kube::runtime::reflector::{ObjectRef, Store};
use lockstep_apis::{gang::GangId, meta::Uid, podgroup::Dialect};
use lockstep_daemon::{
    http::Readiness,
    watch::{Event, Index, Object, Update},
};
use tokio::{sync::watch, time::Instant};

use crate::{
    group::Group,
    metrics::Metrics,
    queues::Queues,
    status::{Member, Stage},
};

/// A reconcile waits this long after a group's first change, and longer the more pods it has. That makes the start of
/// a large gang cost a handful of writes.
const BATCH_DELAY: Duration = Duration::from_millis(100);
const BATCH_DELAY_PER_POD: Duration = Duration::from_millis(3);
const MAX_BATCH_DELAY: Duration = Duration::from_secs(5);

pub(crate) type Key = (Dialect, GangId);

/// What is remembered about a group between reconciles. Losing it costs at most a repeated event.
#[derive(Debug, Clone, Default)]
pub(crate) struct History {
    /// The version that our last write replaced. The store shows it until the watch catches up.
    pub replaced_version: Option<Arc<str>>,
    /// The stage that the last reconcile found.
    pub stage: Option<Stage>,
    /// The last warning that became an event.
    pub reported: Option<Arc<str>>,
}

pub(crate) enum Step {
    /// Another reconcile is requested when there is something to do.
    Skip,
    Wait(Duration),
    Reconcile(Arc<Group>, Vec<Member>, History),
}

pub(crate) struct Cache {
    state: Mutex<State>,
    queues: watch::Sender<Queues>,
    readiness: Readiness,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct State {
    groups: BTreeMap<Dialect, Groups>,
    members: Index<Key, Member>,
}

/// The PodGroups of one dialect.
struct Groups {
    store: Store<Group>,
    has_listed: bool,
    records: HashMap<Uid, Record>,
    /// Present while this replica leads. `changed_at` keeps it to one entry per group.
    requests: Option<mpsc::UnboundedSender<ObjectRef<Group>>>,
}

#[derive(Default)]
pub(crate) struct Record {
    /// The time of the first change that no reconcile has seen.
    changed_at: Option<Instant>,
    pub history: History,
    /// While the group's writes fail: how many have, and the next delays.
    pub retries: Option<Box<(u32, ExponentialBackoff)>>,
}

impl Cache {
    pub(crate) fn new(readiness: Readiness, metrics: Arc<Metrics>) -> Self {
        Self { state: Mutex::default(), queues: watch::Sender::default(), readiness, metrics }
    }

    /// Call it for every dialect before any pod is applied.
    pub(crate) fn add_dialect(&self, dialect: Dialect, store: Store<Group>) {
        let groups = Groups { store, has_listed: false, records: HashMap::new(), requests: None };
        self.lock().groups.insert(dialect, groups);
    }

    /// Follows an update that the dialect's store already shows.
    pub(crate) fn apply_group(&self, dialect: Dialect, update: Update<Group>) {
        let mut state = self.lock();
        let Some(groups) = state.groups.get_mut(&dialect) else { return };
        match update {
            Ok(Event::Init | Event::InitApply(_)) => return,
            Ok(Event::Apply(group)) => groups.request(&group),
            Ok(Event::Delete(group)) => _ = groups.records.remove(&group.pod_group.object.uid),
            Ok(Event::InitDone) | Err(_) => {
                groups.has_listed = true;
                groups.request_all();
            }
        }
        self.metrics.cached_groups(dialect, groups.store.len());
        self.update_readiness(&state);
    }

    pub(crate) fn queues(&self) -> watch::Receiver<Queues> {
        self.queues.subscribe()
    }

    pub(crate) fn set_queues(&self, queues: Queues) {
        self.queues.send_replace(queues);
        if let Some(groups) = self.lock().groups.get_mut(&Dialect::Volcano) {
            groups.request_all();
        }
    }

    pub(crate) fn apply_pod(&self, mut event: Event<Object<Option<(Key, Member)>>>) {
        let mut state = self.lock();
        if let Event::Apply(pod) | Event::InitApply(pod) = &mut event
            && let Some(Some((key, member))) = &mut pod.value
            && let Some(earlier) = state.members.get(key, &pod.reference.uid)
        {
            member.follow(earlier, || Some(state.group(key)?.pod_group.object.uid.clone()));
        }
        let ends_list = matches!(event, Event::InitDone);
        for key in state.members.apply(event) {
            if let Some(group) = state.group(&key)
                && let Some(groups) = state.groups.get_mut(&key.0)
            {
                groups.request(&group);
            }
        }
        if ends_list {
            for groups in state.groups.values_mut() {
                groups.request_all();
            }
        }
        self.metrics.cached_pods(state.members.object_count());
        self.update_readiness(&state);
    }

    fn update_readiness(&self, state: &State) {
        let is_synced = state.members.has_listed() && state.groups.values().all(|groups| groups.has_listed);
        if is_synced && !self.readiness.is_ready() {
            tracing::info!("synced with the API server");
            self.readiness.set(true);
        }
    }

    /// A dialect's store, and the groups that need a reconcile: all of them at first.
    pub(crate) fn subscribe(
        &self,
        dialect: Dialect,
    ) -> Option<(Store<Group>, mpsc::UnboundedReceiver<ObjectRef<Group>>)> {
        let mut state = self.lock();
        let groups = state.groups.get_mut(&dialect)?;
        let (sender, receiver) = mpsc::unbounded();
        groups.requests = Some(sender);
        groups.request_all();
        Some((groups.store.clone(), receiver))
    }

    pub(crate) fn begin_reconcile(&self, key: &Key) -> Step {
        let state = &mut *self.lock();
        // Half a list of pods would give counts that were never true.
        if !state.members.has_listed() || state.members.is_listing() {
            return Step::Skip;
        }
        if key.0 == Dialect::Volcano && matches!(*self.queues.borrow(), Queues::Unlisted) {
            return Step::Skip;
        }
        // The applier's copy may predate a change that `changed_at` has absorbed, so the group is read again.
        let Some(group) = state.group(key) else { return Step::Skip };
        let uid = &group.pod_group.object.uid;
        let Some(record) = state.groups.get_mut(&key.0).and_then(|groups| groups.records.get_mut(uid)) else {
            return Step::Skip;
        };
        let members = state.members.values(key);
        let delay = (BATCH_DELAY + BATCH_DELAY_PER_POD * members.len() as u32).min(MAX_BATCH_DELAY);
        if let Some(remaining) = record.changed_at.and_then(|time| delay.checked_sub(time.elapsed())) {
            return Step::Wait(remaining);
        }
        record.changed_at = None;
        Step::Reconcile(group, members.cloned().collect(), record.history.clone())
    }

    /// `None` if the group is gone.
    pub(crate) fn update<T>(&self, group: &Group, change: impl FnOnce(&mut Record) -> T) -> Option<T> {
        let mut state = self.lock();
        let groups = state.groups.get_mut(&group.pod_group.dialect)?;
        Some(change(groups.records.get_mut(&group.pod_group.object.uid)?))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn group(&self, (dialect, id): &Key) -> Option<Arc<Group>> {
        self.groups.get(dialect)?.store.get(&ObjectRef::new_with(&id.name, *dialect).within(&id.namespace))
    }
}

impl Groups {
    fn request(&mut self, group: &Group) {
        let Some(requests) = &self.requests else { return };
        let record = self.records.entry(group.pod_group.object.uid.clone()).or_default();
        if record.changed_at.is_none() {
            record.changed_at = Some(Instant::now());
            _ = requests.unbounded_send(ObjectRef::from_obj_with(group, group.pod_group.dialect));
        }
    }

    /// Also forgets the groups that are gone.
    fn request_all(&mut self) {
        let mut before = std::mem::take(&mut self.records);
        for group in self.store.state() {
            if let Some((uid, record)) = before.remove_entry(&group.pod_group.object.uid) {
                self.records.insert(uid, Record { changed_at: None, ..record });
            }
            self.request(&group);
        }
    }
}
