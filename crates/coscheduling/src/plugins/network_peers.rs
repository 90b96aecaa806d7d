//! Prefers the nodes that are nearest, in the network, to the pods that share a pod's peer selector.

use std::sync::Arc;

use lockstep_apis::config;

use super::{
    Plugin,
    cross::{CrossScore, Draft, Moment, Scale, Subject},
    share,
};
use crate::{
    arena::Id,
    model::{Columns, NodeId, Tree},
};

pub(super) fn build(config: &config::Profile, _: &mut Columns) -> Plugin {
    Plugin::Cross(None, config.coscheduling.aware_network_topology.then(|| Arc::new(NetworkPeers) as _))
}

struct NetworkPeers;

impl CrossScore for NetworkPeers {
    fn scale(&self, subject: &Subject, draft: &mut Draft) -> Option<Box<dyn Scale>> {
        let on_nodes = draft.model.network_peers.get(subject.pod.peers.as_ref()?)?;
        let tree = draft.network()?;
        Some(Box::new(Nearness { peers: tree.sum(on_nodes.iter().map(|(node, pods)| (*node, *pods))), tree }))
    }
}

struct Nearness {
    tree: Arc<Tree>,
    /// In each domain.
    peers: Vec<u32>,
}

impl Scale for Nearness {
    /// A peer counts once for each domain below the cluster that it shares with the node.
    fn scores(&self, _: &Moment, nodes: &[usize]) -> Vec<u32> {
        let shared = |node: &usize| self.tree.above(NodeId::new(*node)).filter(|domain| *domain > 0);
        let raws: Vec<u64> =
            nodes.iter().map(|node| shared(node).map(|domain| u64::from(self.peers[domain])).sum()).collect();
        let highest = raws.iter().copied().max().unwrap_or(0);
        raws.into_iter().map(|raw| share(raw, highest)).collect()
    }
}
