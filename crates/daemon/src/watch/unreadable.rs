//! Which objects of a watch cannot be read, and whether they ever could.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
};

use kube::api::ApiResource;
use prometheus::{IntGauge, IntGaugeVec, Opts};

/// One for the process, so that no daemon can have a watch that goes uncounted.
pub(crate) static UNREADABLE_OBJECTS: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let options = Opts::new("lockstep_unreadable_objects", "Objects whose latest version cannot be read.");
    IntGaugeVec::new(options, &["resource"]).expect("a valid metric")
});

/// What a watch knew of an object before a version of it turned out to be unreadable.
#[derive(Debug, PartialEq)]
pub(super) enum Before {
    /// Nothing, so what the receiver has under its name is of an earlier object.
    Unknown,
    /// It was readable, or is a pod.
    Readable,
    Unreadable,
}

/// The objects of one watch. It keeps hashes of their UIDs, since there can be very many.
pub(super) struct Objects {
    /// The number of the last list during or after which each was seen.
    seen: HashMap<u64, u32>,
    unreadable: HashSet<u64>,
    list: u32,
    tracks_readable: bool,
    hasher: RandomState,
    gauge: IntGauge,
}

impl Objects {
    pub(super) fn new(resource: &ApiResource) -> Self {
        let label = format!("{}.{}", resource.plural, resource.group);
        Self {
            seen: HashMap::new(),
            unreadable: HashSet::new(),
            list: 0,
            // Daemons keep pods by UID, so that one cannot pass for an earlier one of its name.
            tracks_readable: resource.kind != "Pod",
            hasher: RandomState::new(),
            gauge: UNREADABLE_OBJECTS.with_label_values(&[label.trim_end_matches('.')]),
        }
    }

    /// Whether [`readable`](Self::readable) has anything to do. Finding a UID costs another pass over the object.
    pub(super) fn wants_readable(&self) -> bool {
        self.tracks_readable || !self.unreadable.is_empty()
    }

    pub(super) fn readable(&mut self, uid: &str) {
        self.deleted(uid);
        if self.tracks_readable {
            self.seen.insert(self.hasher.hash_one(uid), self.list);
        }
    }

    pub(super) fn unreadable(&mut self, uid: &str) -> Before {
        let key = self.hasher.hash_one(uid);
        let was_seen = self.seen.insert(key, self.list).is_some();
        if !self.unreadable.insert(key) {
            return Before::Unreadable;
        }
        self.publish();
        if was_seen || !self.tracks_readable { Before::Readable } else { Before::Unknown }
    }

    pub(super) fn deleted(&mut self, uid: &str) {
        let key = self.hasher.hash_one(uid);
        self.seen.remove(&key);
        if self.unreadable.remove(&key) {
            self.publish();
        }
    }

    pub(super) fn begin_list(&mut self) {
        self.list = self.list.wrapping_add(1);
    }

    /// Forgets the objects that the list did not show.
    pub(super) fn finish_list(&mut self) {
        self.seen.retain(|_, list| *list == self.list);
        self.unreadable.retain(|key| self.seen.contains_key(key));
        self.publish();
    }

    fn publish(&self) {
        self.gauge.set(self.unreadable.len() as i64);
    }
}
