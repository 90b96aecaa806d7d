//! The objects as the watches last showed them, cut down to what the plan reads.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use lockstep_apis::{
    colocation::{ColocationNode, Load, NodeMetric},
    meta::{Key, Uid},
    pod::Pod,
};
use serde_json::Value;

use crate::settings::ConfigMap;

pub(crate) enum Update {
    Settings(Entry<ConfigMap>),
    Node(Entry<Box<ColocationNode>>),
    Pod(Entry<Resident>),
    Metric(Entry<Box<NodeMetric>>),
    Slo(Entry<StoredSlo>),
}

pub(crate) enum Entry<T> {
    Listing,
    /// `None` is an object that is gone, or of no interest.
    Set(Arc<str>, Option<T>),
    /// The object cannot be read, and its last readable state stays.
    Unreadable(Arc<str>),
    Listed,
    Unavailable,
}

/// A pod that has a node and has not ended.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Resident {
    pub node: Arc<str>,
    pub key: Key,
    pub is_above_batch: bool,
    pub has_exclusive_cpus: bool,
    pub request: Load,
}

impl Resident {
    pub(crate) fn of(pod: &Pod) -> Option<Self> {
        Some(Self {
            node: pod.node_name.clone().filter(|_| !pod.phase.has_ended())?,
            key: Key { namespace: pod.object.namespace.clone(), name: pod.object.name.clone() },
            is_above_batch: pod.usage_estimate.tier.is_above_batch(),
            has_exclusive_cpus: pod.usage_estimate.has_exclusive_cpus,
            request: Load::of(&pod.needs.requests),
        })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct StoredSlo {
    pub uid: Uid,
    pub spec: Value,
}

/// The objects of one kind.
pub(crate) struct Shelf<T> {
    items: HashMap<Arc<str>, T>,
    /// During a list, those that it has not shown yet.
    unconfirmed: HashSet<Arc<str>>,
    /// Whether the kind is served. `None` before the first answer.
    is_served: Option<bool>,
}

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self { items: HashMap::new(), unconfirmed: HashSet::new(), is_served: None }
    }
}

impl<T: PartialEq> Shelf<T> {
    pub(crate) fn get(&self, key: &str) -> Option<&T> {
        self.items.get(key)
    }

    pub(crate) fn is_served(&self) -> bool {
        self.is_served == Some(true)
    }

    /// Returns each key whose object changed, with the old object.
    fn apply(&mut self, entry: Entry<T>) -> Vec<(Arc<str>, Option<T>)> {
        match entry {
            Entry::Listing => {
                self.unconfirmed = self.items.keys().cloned().collect();
                Vec::new()
            }
            Entry::Set(key, new) => {
                self.unconfirmed.remove(&key);
                if self.items.get(&key) == new.as_ref() {
                    return Vec::new();
                }
                let old = self.items.remove(&key);
                self.items.extend(new.map(|new| (key.clone(), new)));
                vec![(key, old)]
            }
            Entry::Unreadable(key) => {
                self.unconfirmed.remove(&key);
                Vec::new()
            }
            Entry::Listed | Entry::Unavailable => {
                let is_served = *self.is_served.insert(matches!(entry, Entry::Listed));
                let unconfirmed = std::mem::take(&mut self.unconfirmed);
                let gone = self.items.extract_if(|key, _| !is_served || unconfirmed.contains(key));
                gone.map(|(key, old)| (key, Some(old))).collect()
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Cluster {
    config_maps: Shelf<ConfigMap>,
    pub nodes: Shelf<Box<ColocationNode>>,
    pub metrics: Shelf<Box<NodeMetric>>,
    pub slos: Shelf<StoredSlo>,
    pods: Shelf<Resident>,
    pods_by_node: HashMap<Arc<str>, HashSet<Uid>>,
}

/// Whom an update concerns.
pub(crate) enum Concern {
    Nodes(Vec<Arc<str>>),
    Everything,
}

impl Cluster {
    pub(crate) fn apply(&mut self, update: Update) -> Concern {
        fn names<T>(changes: Vec<(Arc<str>, T)>) -> Vec<Arc<str>> {
            changes.into_iter().map(|(name, _)| name).collect()
        }
        let (served, mut has_new_settings) = (self.served(), false);
        let nodes = match update {
            Update::Settings(entry) => {
                has_new_settings = !self.config_maps.apply(entry).is_empty();
                Vec::new()
            }
            Update::Node(entry) => names(self.nodes.apply(entry)),
            Update::Metric(entry) => names(self.metrics.apply(entry)),
            Update::Slo(entry) => names(self.slos.apply(entry)),
            Update::Pod(entry) => self.apply_pod(entry),
        };
        if has_new_settings || served != self.served() { Concern::Everything } else { Concern::Nodes(nodes) }
    }

    fn apply_pod(&mut self, entry: Entry<Resident>) -> Vec<Arc<str>> {
        let mut nodes = Vec::new();
        for (uid, old) in self.pods.apply(entry) {
            if let Some(Resident { node, .. }) = old {
                if self.pods_by_node.get_mut(&node).is_some_and(|pods| pods.remove(&uid) && pods.is_empty()) {
                    self.pods_by_node.remove(&node);
                }
                nodes.push(node);
            }
            if let Some(Resident { node, .. }) = self.pods.get(&uid) {
                self.pods_by_node.entry(node.clone()).or_default().insert(uid);
                nodes.push(node.clone());
            }
        }
        nodes
    }

    fn served(&self) -> [Option<bool>; 5] {
        [
            self.config_maps.is_served,
            self.nodes.is_served,
            self.pods.is_served,
            self.metrics.is_served,
            self.slos.is_served,
        ]
    }

    pub(crate) fn is_synced(&self) -> bool {
        !self.served().contains(&None)
    }

    pub(crate) fn config_map(&self) -> Option<&ConfigMap> {
        self.config_maps.items.values().next()
    }

    pub(crate) fn residents(&self, node: &str) -> Vec<&Resident> {
        self.pods_by_node.get(node).into_iter().flatten().filter_map(|uid| self.pods.get(uid)).collect()
    }

    /// Of every Node, NodeMetric and NodeSLO, with repeats.
    pub(crate) fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.nodes.items.keys().chain(self.metrics.items.keys()).chain(self.slos.items.keys())
    }
}
