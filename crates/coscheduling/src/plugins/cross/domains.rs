//! Topology domains: the sets of nodes that share the value of a label.

use std::sync::Arc;

use foldhash::HashMap;
use lockstep_apis::topology::Layer;

use crate::{
    base::Id,
    cluster::{Nodes, Strays, Tree},
};

const NONE: u32 = u32::MAX;
const MAX_TREES: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct Domains {
    of_node: Vec<u32>,
    count: usize,
}

impl Domains {
    /// `None` for a node that lacks the label.
    pub(crate) fn of(&self, node: usize) -> Option<usize> {
        self.of_node.get(node).filter(|domain| **domain != NONE).map(|domain| *domain as usize)
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    /// These nodes, by domain.
    pub(crate) fn split(&self, nodes: impl Iterator<Item = usize>) -> Vec<Vec<usize>> {
        let mut domains = vec![Vec::new(); self.count];
        for (domain, node) in nodes.filter_map(|node| Some((self.of(node)?, node))) {
            domains[domain].push(node);
        }
        domains
    }
}

type NodesByValue = HashMap<Box<str>, Vec<usize>>;

/// The domains under each label that has been asked for and that nodes have, until nodes' labels change.
#[derive(Debug, Clone, Default)]
pub(crate) struct Layouts {
    by_key: HashMap<(Arc<str>, bool), Arc<Domains>>,
    trees: HashMap<(Vec<Layer>, Strays), Arc<Tree>>,
    by_label: HashMap<Box<str>, Arc<NodesByValue>>,
    made_at: u64,
}

impl Layouts {
    /// See [`Tree::new`].
    pub(crate) fn tree(&mut self, layers: &[Layer], strays: Strays, nodes: &Nodes) -> Arc<Tree> {
        self.forget_if_outdated(nodes);
        if self.trees.len() > MAX_TREES {
            self.trees.clear();
        }
        let make = || Arc::new(Tree::new(layers, strays, nodes));
        self.trees.entry((layers.to_vec(), strays)).or_insert_with(make).clone()
    }

    /// The indexes of the nodes that have a label, in order.
    pub(crate) fn nodes_with(&mut self, key: &str, value: &str, nodes: &Nodes) -> &[usize] {
        self.forget_if_outdated(nodes);
        if nodes.has_label(key) && !self.by_label.contains_key(key) {
            let mut by_value = NodesByValue::default();
            for (node, spec) in nodes.iter() {
                if let Some(value) = spec.labels.get(key) {
                    by_value.entry(value.into()).or_default().push(node.index());
                }
            }
            self.by_label.insert(key.into(), Arc::new(by_value));
        }
        self.by_label.get(key).and_then(|by_value| by_value.get(value)).map_or(&[], Vec::as_slice)
    }

    fn forget_if_outdated(&mut self, nodes: &Nodes) {
        if self.made_at != nodes.journal().labels_changed_at() {
            *self = Self { made_at: nodes.journal().labels_changed_at(), ..Self::default() };
        }
    }

    /// With `each_alone`, every node that has the label is a domain, whatever its value.
    pub(crate) fn of(&mut self, key: &Arc<str>, each_alone: bool, nodes: &Nodes) -> Arc<Domains> {
        self.forget_if_outdated(nodes);
        if !nodes.has_label(key) {
            return Arc::default();
        }
        let make = || {
            let (mut of_node, mut numbers) = (vec![NONE; nodes.width()], HashMap::default());
            for (node, spec) in nodes.iter() {
                if let Some(value) = spec.labels.get(key) {
                    let next = numbers.len() as u32;
                    of_node[node.index()] =
                        *numbers.entry(if each_alone { &*spec.name } else { value }).or_insert(next);
                }
            }
            Arc::new(Domains { of_node, count: numbers.len() })
        };
        self.by_key.entry((key.clone(), each_alone)).or_insert_with(make).clone()
    }
}
