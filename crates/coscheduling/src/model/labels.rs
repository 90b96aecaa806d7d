//! Labels, kept once however many objects have them, and an index that finds selectors by them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::{HashMap, HashSet};
use lockstep_apis::labels::{Anchor, LabelSelector};

/// Sorted by key.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Labels(Arc<[(Arc<str>, Arc<str>)]>);

impl Labels {
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        let index = self.0.binary_search_by(|(own, _)| (**own).cmp(key)).ok()?;
        Some(&self.0[index].1)
    }

    pub(crate) fn meet(&self, selector: &LabelSelector) -> bool {
        selector.matches(|key| self.get(key))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &Arc<str>> {
        self.0.iter().map(|(key, _)| key)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }
}

/// Keeps one copy of each label key and value.
#[derive(Debug, Default)]
pub(crate) struct Interner {
    texts: HashSet<Arc<str>>,
    purge_at: usize,
}

/// It only saves memory, so a copy starts empty.
impl Clone for Interner {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Interner {
    /// Most updates leave an object's labels alone, so `old` is reused if it can be.
    pub(crate) fn labels(&mut self, labels: &BTreeMap<String, String>, old: Option<&Labels>) -> Labels {
        match old {
            Some(old) if old.iter().eq(labels.iter().map(|(key, value)| (&**key, &**value))) => old.clone(),
            _ => Labels(labels.iter().map(|(key, value)| (self.intern(key), self.intern(value))).collect()),
        }
    }

    fn intern(&mut self, text: &str) -> Arc<str> {
        if let Some(known) = self.texts.get(text) {
            return known.clone();
        }
        if self.texts.len() >= self.purge_at {
            self.texts.retain(|text| Arc::strong_count(text) > 1);
            self.purge_at = 2 * self.texts.len() + 64;
        }
        let text: Arc<str> = text.into();
        self.texts.insert(text.clone());
        text
    }
}

/// Things that select by label, filed under a label that they insist on, so that most need not be tried.
#[derive(Debug, Clone)]
pub(crate) struct ByLabel<T> {
    unanchored: BTreeSet<T>,
    by_key: BTreeMap<String, HashMap<String, BTreeSet<T>>>,
}

impl<T> Default for ByLabel<T> {
    fn default() -> Self {
        Self { unanchored: BTreeSet::new(), by_key: BTreeMap::new() }
    }
}

impl<T: Ord + Clone> ByLabel<T> {
    pub(crate) fn is_empty(&self) -> bool {
        self.unanchored.is_empty() && self.by_key.is_empty()
    }

    /// Files an item, or takes it out again.
    pub(crate) fn set(&mut self, anchor: Option<Anchor>, item: T, present: bool) {
        let Some((key, values)) = anchor else { return set_member(&mut self.unanchored, item, present) };
        let by_value = self.by_key.entry(key.to_owned()).or_default();
        for value in values {
            let shelf = by_value.entry(value.clone()).or_default();
            set_member(shelf, item.clone(), present);
            if shelf.is_empty() {
                by_value.remove(value);
            }
        }
        if by_value.is_empty() {
            self.by_key.remove(key);
        }
    }

    /// Sets that together hold, once each, all items that may match these labels.
    pub(crate) fn shelves<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = &'a BTreeSet<T>> {
        let anchored = labels.iter().filter_map(|(key, value)| self.by_key.get(key)?.get(value));
        anchored.chain([&self.unanchored])
    }

    pub(crate) fn candidates<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = &'a T> {
        self.shelves(labels).flatten()
    }
}

pub(crate) fn set_member<T: Ord>(set: &mut BTreeSet<T>, item: T, present: bool) {
    if present {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}
