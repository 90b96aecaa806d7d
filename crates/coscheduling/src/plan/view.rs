//! Every node as one shape sees it: filtered and scored once, and again only when the node changes.

use std::sync::Arc;

use fixedbitset::FixedBitSet;

use super::ranking::Ranking;
use crate::{
    base::{Id, NodeId},
    cluster::{Cluster, Shape},
    plugins::{BATCH, Framework},
    reason::Rejections,
};

#[derive(Clone)]
pub(super) struct View {
    pub framework: Arc<Framework>,
    /// The nodes that pass the static filters.
    pub admitted: FixedBitSet,
    /// How many more pods of the shape each node could take.
    pub slots: Vec<u32>,
    pub total_slots: u64,
    /// One more than the local score of each node that has a slot, and 0 for the others.
    pub ranking: Ranking,
    /// Per static score, each node's raw value. A row is empty for as long as all its values are 0.
    pub raw_scores: Vec<Vec<u32>>,
    /// Why no node fits, kept because many waiting pods share a shape.
    pub rejections: Option<Rejections>,
    synced_at: u64,
}

impl View {
    pub(super) fn new(framework: Arc<Framework>) -> Self {
        Self {
            admitted: FixedBitSet::new(),
            slots: Vec::new(),
            total_slots: 0,
            ranking: Ranking::default(),
            raw_scores: vec![Vec::new(); framework.static_scores().len()],
            rejections: None,
            synced_at: 0,
            framework,
        }
    }

    pub(super) fn raw_score(&self, plugin: usize, node: usize) -> u32 {
        self.raw_scores[plugin].get(node).copied().unwrap_or(0)
    }

    /// The nodes with a free slot.
    pub(super) fn candidates(&self) -> impl Iterator<Item = usize> {
        self.slots.iter().enumerate().filter(|(_, slots)| **slots > 0).map(|(node, _)| node)
    }

    pub(super) fn sync(&mut self, shape: &Shape, cluster: &Cluster) {
        let (nodes, since) = (cluster.nodes(), self.synced_at);
        if since == nodes.journal().version() || nodes.width() == 0 {
            return;
        }
        self.admitted.grow(nodes.width());
        self.slots.resize(nodes.width(), 0);
        self.ranking.grow(nodes.width());
        let (mut batch, mut length) = ([nodes.id_at(0); BATCH], 0);
        nodes.journal().visit_changed_since(since, |index| {
            let node = nodes.id_at(index);
            if nodes.journal().spec_changed_at(node) > since {
                self.redo_static(node, shape, cluster);
            }
            if !self.admitted[index] {
                return self.set(node, 0, 0);
            }
            batch[length] = node;
            length = (length + 1) % BATCH;
            if length == 0 {
                self.redo_local(&batch, shape, cluster);
            }
        });
        self.redo_local(&batch[..length], shape, cluster);
        self.rejections = None;
        self.synced_at = nodes.journal().version();
    }

    fn redo_static(&mut self, node: NodeId, shape: &Shape, cluster: &Cluster) {
        let spec =
            cluster.nodes().spec(node).filter(|spec| self.framework.admits(&shape.needs, spec).is_ok());
        self.admitted.set(node.index(), spec.is_some());
        for (row, (plugin, _)) in self.raw_scores.iter_mut().zip(self.framework.static_scores()) {
            let raw = spec.map_or(0, |spec| plugin.raw(&shape.needs, spec));
            if raw > 0 || !row.is_empty() {
                row.resize(cluster.nodes().width(), 0);
                row[node.index()] = raw;
            }
        }
    }

    fn redo_local(&mut self, nodes: &[NodeId], shape: &Shape, cluster: &Cluster) {
        let slots = &mut [u32::MAX; BATCH][..nodes.len()];
        self.framework.limit(shape, cluster, nodes, slots);
        let has_any = slots.iter().any(|slots| *slots > 0);
        let scores = if has_any { self.framework.local_scores(shape, cluster, nodes) } else { [0; BATCH] };
        for ((node, slots), score) in nodes.iter().zip(slots).zip(scores) {
            self.set(*node, *slots, score);
        }
    }

    fn set(&mut self, node: NodeId, slots: u32, score: u64) {
        let old = std::mem::replace(&mut self.slots[node.index()], slots);
        self.total_slots = self.total_slots - u64::from(old) + u64::from(slots);
        self.ranking.set(node.index(), if slots > 0 { score + 1 } else { 0 });
    }
}
