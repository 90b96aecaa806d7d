//! Changes to maps and sets that either add something or take it out again.

use std::{
    collections::{BTreeSet, hash_map::Entry},
    hash::Hash,
};

use foldhash::HashMap;

use super::ids::Id;

/// Counts one more or one less of a key. A key whose count is 0 is not kept.
pub(crate) fn tally<K: Eq + Hash>(counts: &mut HashMap<K, u32>, key: K, more: bool) {
    match counts.entry(key) {
        entry if more => *entry.or_default() += 1,
        Entry::Occupied(mut entry) if *entry.get() > 1 => *entry.get_mut() -= 1,
        Entry::Occupied(entry) => _ = entry.remove(),
        Entry::Vacant(_) => {}
    }
}

/// The values before and after a [`replace`].
pub(crate) struct Replaced<V> {
    old: Option<V>,
    new: Option<V>,
}

impl<V> Replaced<V> {
    /// The old value with `false` and then the new one with `true`, to take out of an index and to put in.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&V, bool)> {
        self.old.iter().map(|old| (old, false)).chain(self.new.iter().map(|new| (new, true)))
    }
}

/// Sets or removes the value under a key. `None` if that changes nothing.
pub(crate) fn replace<K: Eq + Hash + Clone, V: PartialEq + Clone>(
    map: &mut HashMap<K, V>,
    key: &K,
    new: Option<&V>,
) -> Option<Replaced<V>> {
    if map.get(key) == new {
        return None;
    }
    let old = match new {
        Some(new) => map.insert(key.clone(), new.clone()),
        None => map.remove(key),
    };
    Some(Replaced { old, new: new.cloned() })
}

/// Changes the collection under a key, and drops it if that leaves it empty.
pub(crate) fn change_entry<K: Eq + Hash + Clone, V: Default>(
    map: &mut HashMap<K, V>,
    key: K,
    is_empty: fn(&V) -> bool,
    change: impl FnOnce(&mut V),
) {
    let collection = map.entry(key.clone()).or_default();
    change(collection);
    if is_empty(collection) {
        map.remove(&key);
    }
}

pub(crate) fn set_member<T: Ord>(set: &mut BTreeSet<T>, item: T, present: bool) {
    if present {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}

/// An id's row in a table, which grows to have it.
pub(crate) fn row<T: Clone + Default>(table: &mut Vec<T>, id: impl Id) -> &mut T {
    if table.len() <= id.index() {
        table.resize(id.index() + 1, T::default());
    }
    &mut table[id.index()]
}
