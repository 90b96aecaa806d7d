//! The cache of views. It drops those used longest ago, but none that the step at hand has used.

use std::sync::Arc;

use foldhash::HashMap;

use super::view::View;
use crate::{
    base::{ShapeId, Shared},
    cluster::{Cluster, Shape},
    plugins::{Framework, cross::Layouts},
};

/// The cache keeps this many rows, of 13 to 21 bytes each.
const USUAL_ROWS: usize = 2_000_000;
/// One step may need this many.
const MAX_ROWS: usize = 16_000_000;
/// What a view takes beside its rows, counted in rows.
const OVERHEAD: usize = 256;

#[derive(Clone, Default)]
pub(super) struct Views {
    /// Each with the value of `uses` when it was used last.
    views: HashMap<ShapeId, (Shared<View>, u64)>,
    uses: u64,
    uses_before_step: u64,
    rows: usize,
    /// How many rows the last clean-up could not drop.
    rows_kept: usize,
    rows_redone: usize,
}

impl Views {
    pub(super) fn begin_step(&mut self) {
        self.uses_before_step = self.uses;
        self.rows_kept = 0;
    }

    /// How many rows have ever been worked out. A search is charged for those that it causes.
    pub(super) fn rows_redone(&self) -> usize {
        self.rows_redone
    }

    /// A shape's view, up to date.
    pub(super) fn get(
        &mut self,
        shape: &Shape,
        framework: &Arc<Framework>,
        cluster: &Cluster,
        layouts: &mut Layouts,
    ) -> &mut View {
        if self.rows > USUAL_ROWS.max(self.rows_kept + USUAL_ROWS / 4) && !self.views.contains_key(&shape.id)
        {
            self.drop_least_used();
        }
        let (view, last_used) = self.views.entry(shape.id).or_insert_with(|| {
            self.rows += OVERHEAD;
            (Shared::new(View::new(framework.clone())), 0)
        });
        self.uses += 1;
        *last_used = self.uses;
        let view = &mut **view;
        self.rows -= view.rows();
        self.rows_redone = self.rows_redone.wrapping_add(view.sync(shape, cluster, layouts));
        self.rows += view.rows();
        view
    }

    pub(super) fn remove(&mut self, shape: ShapeId) {
        if let Some((view, _)) = self.views.remove(&shape) {
            self.rows -= OVERHEAD + view.rows();
        }
    }

    fn drop_least_used(&mut self) {
        let mut by_age: Vec<_> =
            self.views.iter().map(|(shape, (_, last_used))| (*last_used, *shape)).collect();
        by_age.sort_unstable();
        for (last_used, shape) in by_age {
            if self.rows <= if last_used > self.uses_before_step { MAX_ROWS } else { USUAL_ROWS * 3 / 4 } {
                break;
            }
            self.remove(shape);
        }
        self.rows_kept = self.rows;
    }
}
