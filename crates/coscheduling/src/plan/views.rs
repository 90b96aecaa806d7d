//! Every node as one shape sees it: filtered and scored once, and again only when the node changes.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;

use super::ranking::Ranking;
use crate::{
    arena::{Id, Shared},
    model::{Cluster, Model, NodeId, Shape, ShapeId},
    plugins::{BATCH, Profile, cross::Layouts},
};

/// The cache keeps this many shape-and-node pairs, of 13 to 21 bytes each.
const MAX_CELLS: usize = 2_000_000;
const VIEW_COUNT: std::ops::RangeInclusive<usize> = 16..=1024;

#[derive(Debug, Clone, Default)]
pub(crate) struct View {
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
    pub causes: Option<Arc<str>>,
    synced_at: u64,
    last_used: u64,
}

impl View {
    pub(super) fn raw_score(&self, plugin: usize, node: usize) -> u32 {
        self.raw_scores[plugin].get(node).copied().unwrap_or(0)
    }

    /// The nodes with a free slot.
    pub(super) fn candidates(&self) -> impl Iterator<Item = usize> {
        self.slots.iter().enumerate().filter(|(_, slots)| **slots > 0).map(|(node, _)| node)
    }

    fn sync(&mut self, shape: &Shape, profile: &Profile, cluster: &Cluster) {
        if self.synced_at == cluster.version() {
            return;
        }
        self.admitted.grow(cluster.width());
        self.slots.resize(cluster.width(), 0);
        self.ranking.grow(cluster.width());
        let since = self.synced_at;
        let (mut batch, mut length) = ([NodeId::new(0); BATCH], 0);
        cluster.changed_since(since).for_each(|node| {
            if cluster.spec_changed_at(node) > since {
                self.redo_static(node, shape, profile, cluster);
            }
            if !self.admitted[node.index()] {
                return self.set(node, 0, 0);
            }
            (batch[length], length) = (node, (length + 1) % BATCH);
            if length == 0 {
                self.redo_local(&batch, shape, profile, cluster);
            }
        });
        self.redo_local(&batch[..length], shape, profile, cluster);
        self.causes = None;
        self.synced_at = cluster.version();
    }

    fn redo_static(&mut self, node: NodeId, shape: &Shape, profile: &Profile, cluster: &Cluster) {
        let spec = cluster.spec(node).filter(|spec| profile.admits(&shape.needs, spec).is_ok());
        self.admitted.set(node.index(), spec.is_some());
        for (row, (plugin, _)) in self.raw_scores.iter_mut().zip(&profile.static_scores) {
            let raw = spec.map_or(0, |spec| plugin.raw(&shape.needs, spec));
            if raw > 0 || !row.is_empty() {
                row.resize(cluster.width(), 0);
                row[node.index()] = raw;
            }
        }
    }

    fn redo_local(&mut self, nodes: &[NodeId], shape: &Shape, profile: &Profile, cluster: &Cluster) {
        let slots = &mut [u32::MAX; BATCH][..nodes.len()];
        profile.limit(shape, cluster, nodes, slots);
        let has_any = slots.iter().any(|slots| *slots > 0);
        let scores = if has_any { profile.local_scores(shape, cluster, nodes) } else { [0; BATCH] };
        nodes.iter().zip(slots).zip(scores).for_each(|((node, slots), score)| self.set(*node, *slots, score));
    }

    fn set(&mut self, node: NodeId, slots: u32, score: u64) {
        let old = std::mem::replace(&mut self.slots[node.index()], slots);
        self.total_slots = self.total_slots - u64::from(old) + u64::from(slots);
        self.ranking.set(node.index(), if slots > 0 { score + 1 } else { 0 });
    }
}

/// The views of the shapes that were used last.
#[derive(Debug, Clone, Default)]
pub(crate) struct Views {
    by_serial: HashMap<u64, Shared<View>>,
    uses: u64,
    pub layouts: Layouts,
}

impl Views {
    /// A shape's view, up to date.
    pub(crate) fn of(&mut self, shape: ShapeId, model: &Model) -> &mut View {
        let shape = &model.shapes[shape];
        let profile = &model.profiles[shape.profile];
        if self.by_serial.len() >= *VIEW_COUNT.start() && !self.by_serial.contains_key(&shape.serial) {
            self.make_room(model.cluster.width());
        }
        let new = || View { raw_scores: vec![Vec::new(); profile.static_scores.len()], ..View::default() };
        let view = &mut **self.by_serial.entry(shape.serial).or_insert_with(|| Shared::new(new()));
        self.uses += 1;
        view.last_used = self.uses;
        view.sync(shape, profile, &model.cluster);
        view
    }

    /// Drops the view of a shape that no longer exists.
    pub(crate) fn forget(&mut self, serial: u64) {
        self.by_serial.remove(&serial);
    }

    fn make_room(&mut self, nodes: usize) {
        let capacity = (MAX_CELLS / nodes.max(1)).clamp(*VIEW_COUNT.start(), *VIEW_COUNT.end());
        while self.by_serial.len() >= capacity
            && let Some((&serial, _)) = self.by_serial.iter().min_by_key(|(_, view)| view.last_used)
        {
            self.by_serial.remove(&serial);
        }
    }
}
