//! A queue in which no namespace's slow writes hold up another's, as they would behind its admission webhook.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::Arc,
};

pub(super) type Namespace = Arc<str>;

/// Each namespace's writes go in order. The namespace with the fewest in flight goes next.
pub(super) struct ByNamespace<T> {
    namespaces: HashMap<Namespace, Own<T>>,
    /// Those that have a write queued, by how many they have in flight, and then by when they came to that.
    order: BTreeSet<(usize, u64, Namespace)>,
    changes: u64,
    len: usize,
}

struct Own<T> {
    queued: VecDeque<T>,
    in_flight: usize,
    changed_at: u64,
}

impl<T> ByNamespace<T> {
    pub(super) fn new() -> Self {
        Self { namespaces: HashMap::new(), order: BTreeSet::new(), changes: 0, len: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// How many writes the namespace that is next has in flight.
    pub(super) fn next_has_in_flight(&self) -> Option<usize> {
        self.order.first().map(|(in_flight, ..)| *in_flight)
    }

    pub(super) fn push(&mut self, namespace: Namespace, write: T) {
        self.len += 1;
        self.change(namespace, |own| own.queued.push_back(write));
    }

    /// The caller must [`finish`](Self::finish) it.
    pub(super) fn pop(&mut self) -> Option<(T, Namespace)> {
        let namespace = self.order.first()?.2.clone();
        self.len -= 1;
        let write = self.change(namespace.clone(), |own| {
            own.in_flight += 1;
            own.queued.pop_front()
        });
        Some((write?, namespace))
    }

    pub(super) fn finish(&mut self, namespace: Namespace) {
        self.change(namespace, |own| own.in_flight -= 1);
    }

    fn change<R>(&mut self, namespace: Namespace, change: impl FnOnce(&mut Own<T>) -> R) -> R {
        let new = || Own { queued: VecDeque::new(), in_flight: 0, changed_at: 0 };
        let own = self.namespaces.entry(namespace.clone()).or_insert_with(new);
        let (in_flight, was_waiting) =
            (own.in_flight, self.order.remove(&(own.in_flight, own.changed_at, namespace.clone())));
        let result = change(own);
        if !was_waiting || own.in_flight != in_flight {
            self.changes += 1;
            own.changed_at = self.changes;
        }
        if !own.queued.is_empty() {
            self.order.insert((own.in_flight, own.changed_at, namespace));
        } else if own.in_flight == 0 {
            self.namespaces.remove(&namespace);
        }
        result
    }
}
