//! The objects from which the tree of queues, and each pod's place in it, follow.

use std::{collections::BTreeSet, sync::Arc};

use foldhash::HashMap;
use lockstep_apis::{
    context::Kind,
    meta::Key,
    queue::{Object, Queue, Status},
};

use crate::{
    base::{Shared, replace, set_member},
    cluster::{Changes, Cluster},
};

#[derive(Debug, Clone, Default)]
pub(crate) struct QueueObjects {
    queues: Shared<HashMap<(Kind, Key), Arc<Object>>>,
    /// The Volcano queue that each namespace names.
    of_namespaces: Shared<HashMap<Arc<str>, Arc<str>>>,
    local_queues: Shared<BTreeSet<Key>>,
}

impl QueueObjects {
    /// In no order.
    pub(crate) fn queues(&self) -> impl Iterator<Item = Arc<Queue>> {
        self.queues.values().map(|object| object.queue.clone())
    }

    /// What a queue's object shows.
    pub(crate) fn status_of(&self, queue: &Queue) -> Option<&Status> {
        Some(&self.queues.get(&(queue.dialect.kind(), queue.object.as_ref()?.key()))?.status)
    }

    pub(crate) fn queue_of_namespace(&self, namespace: &str) -> Option<&str> {
        self.of_namespaces.get(namespace).map(|name| &**name)
    }

    /// Whether an administrator lets Kueue admit a namespace's jobs.
    pub(crate) fn has_local_queue(&self, namespace: &Arc<str>) -> bool {
        let first = Key { namespace: namespace.clone(), name: "".into() };
        self.local_queues.range(first..).next().is_some_and(|key| key.namespace == *namespace)
    }

    pub(in crate::cluster) fn set_queue(
        &mut self,
        key: (Kind, Key),
        new: Option<&Arc<Object>>,
        changes: &mut Changes,
    ) {
        let old = match new {
            Some(new) => self.queues.insert(key, new.clone()),
            None => self.queues.remove(&key),
        };
        match (old, new) {
            (Some(old), Some(new)) if old.queue == new.queue => {
                changes.queue_statuses.extend((old.status != new.status).then(|| new.queue.clone()));
            }
            (None, None) => {}
            _ => changes.queue_settings = true,
        }
    }

    pub(in crate::cluster) fn set_namespace(
        &mut self,
        name: &Arc<str>,
        queue: Option<&Arc<str>>,
        changes: &mut Changes,
    ) {
        if self.of_namespaces.get(name) != queue {
            replace(&mut self.of_namespaces, name, queue);
            changes.queue_settings |= !self.queues.is_empty();
        }
    }

    pub(in crate::cluster) fn set_local_queue(&mut self, key: &Key, exists: bool, changes: &mut Changes) {
        if self.local_queues.contains(key) != exists {
            let had_any = self.has_local_queue(&key.namespace);
            set_member(&mut self.local_queues, key.clone(), exists);
            changes.queue_settings |= self.has_local_queue(&key.namespace) != had_any;
        }
    }
}

impl Cluster {
    /// For a sandbox: changes a queue's settings.
    pub(crate) fn edit_queue(&mut self, queue: &Queue, edit: impl FnOnce(&mut Queue)) {
        let Some(object) = &queue.object else { return };
        let mut queue = queue.clone();
        edit(&mut queue);
        let key = (queue.dialect.kind(), object.key());
        let object = Arc::new(Object { queue: Arc::new(queue), status: Status::default() });
        self.objects.queues.set_queue(key, Some(&object), &mut self.changes);
    }
}
