//! Which objects of a watch cannot be read, and whether they ever could.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
};

use kube::api::ApiResource;
use prometheus::{IntGauge, IntGaugeVec, Opts};

/// The gauge is global, so that no daemon can have a watch that goes uncounted.
pub(crate) static UNREADABLE_OBJECTS: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let options = Opts::new("lockstep_unreadable_objects", "Seen whose latest version cannot be read.");
    IntGaugeVec::new(options, &["resource"]).expect("a valid metric")
});

/// What a watch knew of an object before a version of it turned out to be unreadable.
#[derive(Debug, PartialEq)]
pub(super) enum Previously {
    /// Nothing, so what the receiver has under its name is of an earlier object.
    Unknown,
    /// It was readable, or is a pod.
    Readable,
    Unreadable,
}

/// The objects of one watch. It keeps hashes of their UIDs, since there can be very many.
pub(super) struct Seen {
    /// For each object, the number of the last list during or after which it was seen.
    last_list: HashMap<u64, u32>,
    unreadable: HashSet<u64>,
    current_list: u32,
    tracks_readable: bool,
    hasher: RandomState,
    gauge: IntGauge,
}

impl Seen {
    pub(super) fn new(resource: &ApiResource) -> Self {
        let label = format!("{}.{}", resource.plural, resource.group);
        Self {
            last_list: HashMap::new(),
            unreadable: HashSet::new(),
            current_list: 0,
            // Daemons keep pods by UID, so they need no `Delete` for an earlier pod of the same name.
            tracks_readable: resource.kind != "Pod",
            hasher: RandomState::new(),
            gauge: UNREADABLE_OBJECTS.with_label_values(&[label.trim_end_matches('.')]),
        }
    }

    pub(super) fn readable(&mut self, uid: &str) {
        self.deleted(uid);
        if self.tracks_readable {
            self.last_list.insert(self.hasher.hash_one(uid), self.current_list);
        }
    }

    pub(super) fn unreadable(&mut self, uid: &str) -> Previously {
        let key = self.hasher.hash_one(uid);
        let was_seen = self.last_list.insert(key, self.current_list).is_some();
        if !self.unreadable.insert(key) {
            return Previously::Unreadable;
        }
        self.publish();
        if was_seen || !self.tracks_readable { Previously::Readable } else { Previously::Unknown }
    }

    pub(super) fn deleted(&mut self, uid: &str) {
        let key = self.hasher.hash_one(uid);
        self.last_list.remove(&key);
        if self.unreadable.remove(&key) {
            self.publish();
        }
    }

    pub(super) fn begin_list(&mut self) {
        self.current_list = self.current_list.wrapping_add(1);
    }

    /// Forgets the objects that the list did not show.
    pub(super) fn finish_list(&mut self) {
        self.last_list.retain(|_, list| *list == self.current_list);
        self.unreadable.retain(|key| self.last_list.contains_key(key));
        self.publish();
    }

    fn publish(&self) {
        self.gauge.set(self.unreadable.len() as i64);
    }
}
