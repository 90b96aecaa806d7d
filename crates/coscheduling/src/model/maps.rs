//! Changes to maps and sets that either add something or take it out again.

use std::{
    collections::{BTreeSet, hash_map::Entry},
    hash::Hash,
};

use foldhash::HashMap;

/// Counts one more or one less of a key. A key whose count is 0 is not kept.
pub(crate) fn tally<K: Eq + Hash>(counts: &mut HashMap<K, u32>, key: K, more: bool) {
    match counts.entry(key) {
        entry if more => *entry.or_default() += 1,
        Entry::Occupied(mut entry) if *entry.get() > 1 => *entry.get_mut() -= 1,
        Entry::Occupied(entry) => _ = entry.remove(),
        Entry::Vacant(_) => {}
    }
}

pub(crate) fn set_entry<K: Eq + Hash, V: Clone>(map: &mut HashMap<K, V>, key: K, value: &V, present: bool) {
    if present {
        map.insert(key, value.clone());
    } else {
        map.remove(&key);
    }
}

/// Changes the collection under a key, and drops it if that leaves it empty.
pub(crate) fn change_shelf<K: Eq + Hash + Clone, V: Default>(
    shelves: &mut HashMap<K, V>,
    key: K,
    is_empty: fn(&V) -> bool,
    change: impl FnOnce(&mut V),
) {
    let shelf = shelves.entry(key.clone()).or_default();
    change(shelf);
    if is_empty(shelf) {
        shelves.remove(&key);
    }
}

pub(crate) fn set_member<T: Ord>(set: &mut BTreeSet<T>, item: T, present: bool) {
    if present {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}
