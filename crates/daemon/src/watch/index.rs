//! Objects grouped by a key, such as pods by their node.
//!
//! It is for kinds with too many objects for a reflector's store, which has no index, keeps every object of the kind,
//! and holds each twice during a list.

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
};

use lockstep_apis::meta::Uid;

use super::{Event, Object};

/// The values `V` of a watch's objects, each under its key `K`.
pub struct Index<K, V> {
    by_key: HashMap<K, HashMap<Uid, V>>,
    key_of: HashMap<Uid, K>,
    /// During a list, the objects that it has not shown yet.
    unlisted: Option<HashSet<Uid>>,
    has_listed: bool,
}

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self { by_key: HashMap::new(), key_of: HashMap::new(), unlisted: None, has_listed: false }
    }
}

impl<K: Eq + Hash + Clone, V: PartialEq> Index<K, V> {
    /// Returns the keys whose values have changed. An object that decodes to `None` is left out of the index.
    pub fn apply(&mut self, event: Event<Object<Option<(K, V)>>>) -> Vec<K> {
        match event {
            Event::Init => {
                self.unlisted = Some(self.key_of.keys().cloned().collect());
                Vec::new()
            }
            Event::InitApply(Object { reference, value }) | Event::Apply(Object { reference, value }) => {
                if let Some(unlisted) = &mut self.unlisted {
                    unlisted.remove(&reference.uid);
                }
                match value {
                    Some(Some((key, value))) => self.insert(reference.uid, key, value),
                    Some(None) => Vec::from_iter(self.remove(&reference.uid)),
                    None => Vec::new(),
                }
            }
            Event::Delete(object) => Vec::from_iter(self.remove(&object.reference.uid)),
            Event::InitDone => {
                self.has_listed = true;
                let gone = self.unlisted.take().unwrap_or_default();
                gone.iter().filter_map(|uid| self.remove(uid)).collect()
            }
        }
    }

    /// One object's value, if it is under that key.
    pub fn get(&self, key: &K, uid: &str) -> Option<&V> {
        self.by_key.get(key)?.get(uid)
    }

    /// The values under a key, in no order.
    pub fn values(&self, key: &K) -> impl ExactSizeIterator<Item = &V> + use<'_, K, V> {
        self.by_key.get(key).map(HashMap::values).unwrap_or_default()
    }

    /// How many objects there are under all keys.
    pub fn object_count(&self) -> usize {
        self.key_of.len()
    }

    /// Whether a list has ever been completed.
    pub fn has_listed(&self) -> bool {
        self.has_listed
    }

    /// Whether a list is under way, so that old and new values are mixed.
    pub fn is_listing(&self) -> bool {
        self.unlisted.is_some()
    }

    fn insert(&mut self, uid: Uid, key: K, value: V) -> Vec<K> {
        let mut changed = Vec::new();
        if self.key_of.get(&uid) != Some(&key) {
            changed.extend(self.remove(&uid));
            // Sharing the key that is stored saves its text for each object.
            let shared = self.by_key.get_key_value(&key).map_or(&key, |(stored, _)| stored);
            self.key_of.insert(uid.clone(), shared.clone());
        }
        if self.get(&key, &uid) != Some(&value) {
            self.by_key.entry(key.clone()).or_default().insert(uid, value);
            changed.push(key);
        }
        changed
    }

    fn remove(&mut self, uid: &str) -> Option<K> {
        let key = self.key_of.remove(uid)?;
        let values = self.by_key.get_mut(&key)?;
        values.remove(uid);
        if values.is_empty() {
            self.by_key.remove(&key);
        }
        Some(key)
    }
}
