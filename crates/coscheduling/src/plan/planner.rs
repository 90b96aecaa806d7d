//! What the planner keeps between trials: each profile's plugins, and a cache of what they have said.

use std::{ops::RangeInclusive, sync::Arc};

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use lockstep_apis::{config::SchedulerConfig, topology::Layer};

use super::view::View;
use crate::{
    base::{ColumnId, Id, NodeId, PodId, ShapeId, Shared},
    cluster::{Changes, Cluster, Shape, Tree},
    plugins::{Framework, cross::Layouts},
    reason::Misfit,
};

/// The cache keeps this many shape-and-node pairs, of 13 to 21 bytes each.
const MAX_CELLS: usize = 2_000_000;
const VIEW_COUNT: RangeInclusive<usize> = 16..=1024;

#[derive(Clone)]
pub(crate) struct Planner {
    /// By profile.
    frameworks: Vec<Arc<Framework>>,
    /// The views of the shapes that were used last, each with the value of `uses` then.
    views: HashMap<ShapeId, (Shared<View>, u64)>,
    uses: u64,
    layouts: Layouts,
}

impl Planner {
    pub(crate) fn new(config: &SchedulerConfig, cluster: &mut Cluster) -> Self {
        let frameworks =
            config.profiles.iter().map(|own| Arc::new(Framework::new(own, cluster.columns_mut())));
        Self {
            frameworks: frameworks.collect(),
            views: HashMap::default(),
            uses: 0,
            layouts: Layouts::default(),
        }
    }

    pub(crate) fn observe(&mut self, changes: &Changes) {
        for shape in &changes.removed_shapes {
            self.views.remove(shape);
        }
    }

    pub(crate) fn framework(&self, shape: &Shape) -> &Framework {
        &self.frameworks[shape.profile.index()]
    }

    /// The requests of a shape that must be free on a node.
    pub(crate) fn amounts(&self, shape: ShapeId, cluster: &Cluster) -> Vec<(ColumnId, i64)> {
        let shape = cluster.shape(shape);
        self.framework(shape).amounts(shape, cluster.columns())
    }

    /// The indexes of the nodes that pass the static filters for any of these shapes.
    pub(crate) fn admitted(
        &mut self,
        shapes: impl IntoIterator<Item = ShapeId>,
        cluster: &Cluster,
    ) -> FixedBitSet {
        let mut nodes = FixedBitSet::new();
        for shape in shapes {
            nodes.union_with(&self.view(shape, cluster).admitted);
        }
        nodes
    }

    /// See [`Tree::new`].
    pub(crate) fn tree(
        &mut self,
        layers: &[Layer],
        lets_nodes_stand_alone: bool,
        cluster: &Cluster,
    ) -> Arc<Tree> {
        self.layouts.tree(layers, lets_nodes_stand_alone, cluster.nodes())
    }

    /// Why a pod that is being bound could no longer run on its node.
    pub(crate) fn recheck(&self, pod: PodId, node: NodeId, cluster: &mut Cluster) -> Result<(), Misfit> {
        let mut cluster = cluster.suppose();
        cluster.free_requests(pod, node);
        let (shape, spec) = (cluster.shape_of(pod), cluster.nodes().spec(node).ok_or(Misfit::Gone)?);
        if let Err(rejection) = self.framework(shape).admits(&shape.needs, spec) {
            return Err(Misfit::Rejected { verb: rejection.one, object: rejection.object.to_owned() });
        }
        if self.framework(shape).could_run(shape, &cluster, node) { Ok(()) } else { Err(Misfit::Full) }
    }

    /// A shape's view, up to date.
    pub(super) fn view(&mut self, id: ShapeId, cluster: &Cluster) -> &mut View {
        if self.views.len() >= *VIEW_COUNT.start() && !self.views.contains_key(&id) {
            self.drop_least_used(cluster.nodes().width());
        }
        let shape = cluster.shape(id);
        let new = || (Shared::new(View::new(self.frameworks[shape.profile.index()].clone())), 0);
        let (view, last_used) = self.views.entry(id).or_insert_with(new);
        self.uses += 1;
        *last_used = self.uses;
        let view = &mut **view;
        view.sync(shape, cluster);
        view
    }

    pub(super) fn frameworks_and_layouts(&mut self) -> (&[Arc<Framework>], &mut Layouts) {
        (&self.frameworks, &mut self.layouts)
    }

    fn drop_least_used(&mut self, nodes: usize) {
        let capacity = (MAX_CELLS / nodes.max(1)).clamp(*VIEW_COUNT.start(), *VIEW_COUNT.end());
        while self.views.len() >= capacity
            && let Some((&shape, _)) = self.views.iter().min_by_key(|(_, (_, last_used))| *last_used)
        {
            self.views.remove(&shape);
        }
    }
}

#[cfg(test)]
impl Planner {
    pub(crate) fn clear_cache(&mut self) {
        self.views.clear();
    }

    /// Panics unless a shape's cached view equals one that is made afresh.
    pub(crate) fn assert_view_is_fresh(&mut self, shape: ShapeId, cluster: &Cluster) {
        let cached = self.view(shape, cluster);
        let mut fresh = View::new(cached.framework.clone());
        fresh.sync(cluster.shape(shape), cluster);
        assert_eq!((&cached.slots, &cached.ranking), (&fresh.slots, &fresh.ranking));
        assert_eq!(cached.total_slots, fresh.total_slots);
    }
}
