//! What the agent knows of its node. It is only ever replaced by newer knowledge, so hooks and the reconciler go on
//! working while the API server is away. The lock is held for map operations, never for I/O.

mod cache;
mod pinning;
mod view;
pub(crate) mod watches;

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use lockstep_apis::{
    colocation::Load,
    koordlet::{CpuSet, NodePod},
    meta::{ObjectRef, Uid},
};

use self::cache::Cache;
pub(crate) use self::{
    cache::{MetricSpec, Update},
    pinning::Pinning,
    view::{NodeView, Pools},
};

/// The reconciler moves containers to each new pool at once, so only the latest few can still be in use.
const MAX_NARROW_POOLS: usize = 64;

#[derive(Default)]
pub(crate) struct State {
    inner: Mutex<Inner>,
    work_appeared: Condvar,
}

#[derive(Default)]
struct Inner {
    cache: Cache,
    view: Arc<NodeView>,
    work: Work,
    pod_changes: u64,
    /// The latest shared pools that were not the whole node, oldest first.
    narrow_pools: VecDeque<CpuSet>,
}

/// What has changed since the reconciler last asked.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Work {
    pub everything: bool,
    /// Only pods that are in the cache, which bounds the set.
    pub pods: BTreeSet<Uid>,
}

impl State {
    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn update(&self, update: Update) {
        let Inner { cache, view, work, pod_changes, narrow_pools } = &mut *self.lock();
        work.everything |= matches!(update, Update::PodsListed);
        if let Some(pod) = cache.update(update) {
            *pod_changes += 1;
            work.pods.insert(pod);
        }
        work.pods.retain(|uid| cache.pods.contains_key(uid));
        let new = NodeView::of(cache);
        if new != **view {
            if let Some(pools) = &new.pools {
                remember(narrow_pools, &pools.shared, &new);
            }
            *view = Arc::new(new);
            work.everything = true;
        }
        if *work != Work::default() {
            self.work_appeared.notify_one();
        }
    }

    /// Makes the reconciler look at everything soon.
    pub(crate) fn request_sweep(&self) {
        self.lock().work.everything = true;
        self.work_appeared.notify_one();
    }

    /// Blocks until there is work, or for `timeout`.
    pub(crate) fn take_work(&self, timeout: Duration) -> Work {
        let waited = self
            .work_appeared
            .wait_timeout_while(self.lock(), timeout, |inner| inner.work == Work::default());
        mem::take(&mut waited.unwrap_or_else(PoisonError::into_inner).0.work)
    }

    /// Whether every watch has listed its objects once.
    pub(crate) fn is_synced(&self) -> bool {
        let cache = &self.lock().cache;
        cache.pods_listed && cache.node.is_some() && cache.slo.is_some()
    }

    pub(crate) fn view(&self) -> Arc<NodeView> {
        self.lock().view.clone()
    }

    /// Notes a shared pool that an earlier agent has set.
    pub(crate) fn remember_shared_pool(&self, cpus: &CpuSet) {
        let Inner { narrow_pools, view, .. } = &mut *self.lock();
        remember(narrow_pools, cpus, view);
    }

    pub(crate) fn knows_narrow_pools(&self) -> bool {
        !self.lock().narrow_pools.is_empty()
    }

    pub(crate) fn was_shared_pool(&self, cpus: &CpuSet) -> bool {
        self.lock().narrow_pools.contains(cpus)
    }

    pub(crate) fn metric(&self) -> Option<MetricSpec> {
        self.lock().cache.metric.clone()
    }

    /// The capacity is zero where the Node does not say.
    pub(crate) fn capacity_and_reserved(&self) -> (Load, Load) {
        let inner = self.lock();
        let amounts = |node: &cache::Node| {
            (node.capacity, node.kubelet_reservation.max(node.reservation.unwrap_or_default()))
        };
        inner.cache.node.as_ref().map(amounts).unwrap_or_default()
    }

    /// Grows whenever a pod comes or changes, as it does when a container starts.
    pub(crate) fn pod_changes(&self) -> u64 {
        self.lock().pod_changes
    }

    pub(crate) fn pod(&self, uid: &str) -> Option<Arc<NodePod>> {
        self.lock().cache.pods.get(uid).cloned()
    }

    pub(crate) fn pods(&self) -> Vec<Arc<NodePod>> {
        self.lock().cache.pods.values().cloned().collect()
    }

    /// The UID in the name of a pod's cgroup, if it is known.
    pub(crate) fn runtime_uid(&self, pod: &NodePod) -> Option<Uid> {
        self.lock().cache.runtime_uid(pod).cloned()
    }

    /// The object that stands for a static pod in the API.
    pub(crate) fn mirror_of(&self, pod: &ObjectRef) -> Option<ObjectRef> {
        self.lock().cache.mirror_of(pod).cloned()
    }
}

fn remember(narrow_pools: &mut VecDeque<CpuSet>, pool: &CpuSet, view: &NodeView) {
    if pool.is_empty() || view.online_cpus.as_ref() == Some(pool) {
        return;
    }
    narrow_pools.retain(|known| known != pool);
    if narrow_pools.len() == MAX_NARROW_POOLS {
        narrow_pools.pop_front();
    }
    narrow_pools.push_back(pool.clone());
}
