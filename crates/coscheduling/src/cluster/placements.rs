//! Indexes of the pods that are on nodes. A scenario's removals show here, and not in the pods' records.

use std::sync::Arc;

use foldhash::HashMap;

use super::pod::Pod;
use crate::base::{Id, NodeId, PodId, Shared, change_entry, row, tally};

#[derive(Debug, Clone, Default)]
pub(crate) struct Placements {
    node_of: Vec<Option<NodeId>>,
    /// Sorted.
    pods_on: Vec<Shared<Vec<PodId>>>,
    /// How many pods have each priority.
    priorities: HashMap<i32, u32>,
    /// For each name that peers in the network share, how many of them each node has.
    network_peers: HashMap<Arc<str>, HashMap<NodeId, u32>>,
}

impl Placements {
    pub(crate) fn node_of(&self, pod: PodId) -> Option<NodeId> {
        *self.node_of.get(pod.index())?
    }

    pub(crate) fn pods_on(&self, node: NodeId) -> impl Iterator<Item = PodId> {
        self.pods_on.get(node.index()).into_iter().flat_map(|pods| pods.iter().copied())
    }

    pub(crate) fn lowest_priority(&self) -> Option<i32> {
        self.priorities.keys().copied().min()
    }

    /// How many of the peers of this name each node has.
    pub(crate) fn network_peers(&self, name: &str) -> impl Iterator<Item = (NodeId, u32)> {
        self.network_peers.get(name).into_iter().flatten().map(|(node, pods)| (*node, *pods))
    }

    pub(super) fn count(&mut self, id: PodId, pod: &Pod, node: NodeId, added: bool) {
        *row(&mut self.node_of, id) = if added { Some(node) } else { None };
        let pods = row(&mut self.pods_on, node);
        match pods.binary_search(&id) {
            Ok(index) if !added => _ = pods.remove(index),
            Err(index) if added => pods.insert(index, id),
            _ => {}
        }
        tally(&mut self.priorities, pod.priority, added);
        if let Some(name) = &pod.peers {
            change_entry(&mut self.network_peers, name.clone(), HashMap::is_empty, |nodes| {
                tally(nodes, node, added);
            });
        }
    }
}
