//! Labels, kept once however many objects have them, and an index that finds selectors by them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;
use lockstep_apis::labels::{Anchor, LabelSelector};

use crate::base::{Pool, set_member};

/// A key and its value.
pub(crate) type Label = (Box<str>, Box<str>);

/// Sorted by key.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Labels(Arc<[Arc<Label>]>);

impl Labels {
    /// Most updates leave an object's labels alone, so `old` is reused if it can be.
    pub(crate) fn new(labels: BTreeMap<String, String>, old: Option<&Self>, pool: &mut Pool<Label>) -> Self {
        match old {
            Some(old) if old.iter().eq(labels.iter().map(|(key, value)| (&**key, &**value))) => old.clone(),
            _ => {
                Self(labels.into_iter().map(|(key, value)| pool.share((key.into(), value.into()))).collect())
            }
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        let index = self.0.binary_search_by(|label| (*label.0).cmp(key)).ok()?;
        Some(&self.0[index].1)
    }

    pub(crate) fn meet(&self, selector: &LabelSelector) -> bool {
        selector.matches(|key| self.get(key))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|label| (&*label.0, &*label.1))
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
            let bucket = by_value.entry(value.clone()).or_default();
            set_member(bucket, item.clone(), present);
            if bucket.is_empty() {
                by_value.remove(value);
            }
        }
        if by_value.is_empty() {
            self.by_key.remove(key);
        }
    }

    /// Sets that together hold, once each, all items that may match these labels.
    pub(crate) fn buckets<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = &'a BTreeSet<T>> {
        let anchored = labels.iter().filter_map(|(key, value)| self.by_key.get(key)?.get(value));
        anchored.chain([&self.unanchored])
    }

    pub(crate) fn candidates<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = &'a T> {
        self.buckets(labels).flatten()
    }
}
