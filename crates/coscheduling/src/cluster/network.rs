//! The network as a tree of domains: the cluster at level 0, then its layers, and single nodes at the last level.

use std::{ops::Range, sync::Arc};

use lockstep_apis::topology::{self, CLUSTER_LAYER, Detail, Layer, NODE_LAYER, Status};

use super::nodes::Nodes;
use crate::base::Id;

#[derive(Debug)]
pub(crate) struct Tree {
    /// The name of each level.
    pub layers: Vec<Arc<str>>,
    /// Depth first and by name, so the root is the first, and a parent comes before its children.
    pub domains: Vec<Domain>,
    /// The nodes, in the same order.
    pub nodes: Vec<usize>,
    /// Each node's own domain. A node that lacks a layer's label may have none.
    leaves: Vec<Option<usize>>,
}

#[derive(Debug)]
pub(crate) struct Domain {
    pub name: Arc<str>,
    pub level: usize,
    pub parent: Option<usize>,
    pub children: Vec<usize>,
    /// Its part of the tree's nodes.
    pub span: Range<usize>,
}

/// What becomes of a node that lacks a layer's label.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Strays {
    LeftOut,
    /// It is a domain of its own if that is the lowest layer, and otherwise left out.
    AloneInLowestLayer,
    /// It is a domain of its own.
    Alone,
}

impl Tree {
    pub(crate) fn new(layers: &[Layer], strays: Strays, nodes: &Nodes) -> Self {
        let paths = nodes.iter().filter_map(|(node, spec)| {
            let step = |(index, layer): (usize, &Layer)| {
                let label = layer
                    .label_keys
                    .iter()
                    .find_map(|key| spec.labels.get(key).filter(|value| !value.is_empty()));
                let alone = strays == Strays::Alone
                    || (strays == Strays::AloneInLowestLayer && index + 1 == layers.len());
                label.map(|name| (name, false)).or(alone.then_some((&*spec.name, true)))
            };
            let path: Option<Vec<_>> =
                layers.iter().enumerate().map(step).chain([Some((&*spec.name, true))]).collect();
            Some((path?, node.index()))
        });
        let mut paths: Vec<_> = paths.collect();
        paths.sort_unstable();

        let names = layers.iter().map(|layer| layer.name.clone());
        let mut tree = Self {
            layers: [CLUSTER_LAYER.into()].into_iter().chain(names).chain([NODE_LAYER.into()]).collect(),
            domains: vec![Domain {
                name: Arc::default(),
                level: 0,
                parent: None,
                children: Vec::new(),
                span: 0..0,
            }],
            nodes: paths.iter().map(|(_, node)| *node).collect(),
            leaves: vec![None; nodes.width()],
        };
        let (mut open, mut previous) = (vec![0], &Vec::new());
        for (position, (path, node)) in paths.iter().enumerate() {
            open.truncate(1 + path.iter().zip(previous).take_while(|(own, other)| own == other).count());
            for (name, _) in &path[open.len() - 1..] {
                let (index, parent) = (tree.domains.len(), open[open.len() - 1]);
                tree.domains[parent].children.push(index);
                let (name, level, span) = ((*name).into(), open.len(), position..position);
                tree.domains.push(Domain { name, level, parent: Some(parent), children: Vec::new(), span });
                open.push(index);
            }
            for domain in &open {
                tree.domains[*domain].span.end = position + 1;
            }
            tree.leaves[*node] = open.last().copied();
            previous = path;
        }
        tree
    }

    pub(crate) fn nodes_in(&self, domain: usize) -> &[usize] {
        &self.nodes[self.domains[domain].span.clone()]
    }

    /// A domain and those above it.
    pub(crate) fn upward(&self, domain: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(domain), |domain| self.domains[*domain].parent)
    }

    /// The domains that a node is in, from its own up.
    pub(crate) fn above(&self, node: impl Id) -> impl Iterator<Item = usize> {
        self.leaves.get(node.index()).copied().flatten().into_iter().flat_map(|leaf| self.upward(leaf))
    }

    /// Sums amounts on nodes for every domain.
    pub(crate) fn sum(&self, amounts: impl Iterator<Item = (impl Id, u32)>) -> Vec<u32> {
        let mut sums = vec![0; self.domains.len()];
        for (node, amount) in amounts {
            for domain in self.above(node) {
                sums[domain] += amount;
            }
        }
        sums
    }

    pub(crate) fn status(&self) -> Status {
        let info = |domain: &Domain| topology::Domain {
            topology_layer: self.layers[domain.level].to_string(),
            topology_name: domain.name.to_string(),
        };
        let is_above_nodes = |level: usize| level + 1 < self.layers.len();
        let detail = |domain: &Domain| {
            let mut detail = Detail {
                topology_info: info(domain),
                parent_topology_info: domain.parent.map(|parent| info(&self.domains[parent])),
                node_num: domain.span.len() as i32,
                ..Detail::default()
            };
            if is_above_nodes(domain.level + 1) {
                detail.child_topology_layer = self.layers[domain.level + 1].to_string();
                detail.child_topology_names =
                    domain.children.iter().map(|child| self.domains[*child].name.to_string()).collect();
            }
            detail
        };
        let above_nodes = self.domains.iter().filter(|domain| is_above_nodes(domain.level));
        Status { detail_status: above_nodes.map(detail).collect() }
    }
}
