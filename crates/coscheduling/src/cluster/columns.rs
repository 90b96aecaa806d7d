//! Resources as columns of integers, one row per node.

use std::{ops::Index, sync::Arc};

use foldhash::HashMap;
use lockstep_apis::resources::{PODS, is_accelerator};

use crate::base::{Arena, ColumnId, Id, NodeId, row};

/// A column lives while something refers to it and has rows only once a node does, so names that users invent
/// cost nothing for long.
#[derive(Debug, Clone)]
pub(crate) struct Columns {
    columns: Arena<ColumnId, Column>,
    by_name: HashMap<Arc<str>, ColumnId>,
    pods: ColumnId,
    /// Those that a node has.
    accelerators: Vec<ColumnId>,
}

#[derive(Debug, Clone)]
pub(crate) struct Column {
    name: Arc<str>,
    users: usize,
    cells: Vec<Cell>,
    /// Wide enough for any number of pods that each request the largest quantity. The cells have them capped.
    sums: Vec<Sums>,
    /// What is allocatable on all nodes together.
    total: i128,
}

/// One resource on one node.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Cell {
    pub allocatable: i64,
    requested: i64,
    /// What is requested by all but nominated pods, which scores leave out.
    pub used: i64,
}

#[derive(Debug, Clone, Copy, Default)]
struct Sums {
    requested: i128,
    nominated: i128,
}

impl Cell {
    /// What is left, which is 0 if the node is overfull.
    pub(crate) fn free(self) -> i64 {
        (self.allocatable - self.requested).max(0)
    }
}

impl Column {
    fn new(name: Arc<str>, users: usize) -> Self {
        Self { name, users, cells: Vec::new(), sums: Vec::new(), total: 0 }
    }

    pub(crate) fn at(&self, node: impl Id) -> Cell {
        self.cells.get(node.index()).copied().unwrap_or_default()
    }
}

impl Index<ColumnId> for Columns {
    type Output = Column;

    fn index(&self, id: ColumnId) -> &Column {
        &self.columns[id]
    }
}

impl Default for Columns {
    fn default() -> Self {
        let mut columns = Arena::default();
        let pods = columns.insert(Column::new(PODS.into(), 1));
        Self { columns, by_name: HashMap::from_iter([(PODS.into(), pods)]), pods, accelerators: Vec::new() }
    }
}

impl Columns {
    /// The column of pod slots.
    pub(crate) fn pods(&self) -> ColumnId {
        self.pods
    }

    /// The columns of the accelerators that nodes have.
    pub(crate) fn accelerators(&self) -> &[ColumnId] {
        &self.accelerators
    }

    pub(crate) fn find(&self, name: &str) -> Option<ColumnId> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn acquire(&mut self, name: &str) -> ColumnId {
        let id = self.find(name).unwrap_or_else(|| {
            let name: Arc<str> = name.into();
            let id = self.columns.insert(Column::new(name.clone(), 0));
            self.by_name.insert(name, id);
            id
        });
        self.retain(id);
        id
    }

    pub(crate) fn retain(&mut self, id: ColumnId) {
        self.columns[id].users += 1;
    }

    pub(crate) fn release(&mut self, id: ColumnId) {
        self.columns[id].users -= 1;
        if self.columns[id].users == 0 {
            self.by_name.remove(&self.columns.remove(id).name);
        }
    }

    pub(crate) fn name(&self, id: ColumnId) -> &str {
        &self.columns[id].name
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = ColumnId> {
        self.columns.iter().map(|(id, _)| id)
    }

    pub(crate) fn allocatable(&self, id: ColumnId, node: impl Id) -> i64 {
        self[id].at(node).allocatable
    }

    pub(crate) fn requested(&self, id: ColumnId, node: impl Id) -> i64 {
        self[id].at(node).requested
    }

    pub(crate) fn free(&self, id: ColumnId, node: impl Id) -> i64 {
        self[id].at(node).free()
    }

    /// What is allocatable on all nodes together.
    pub(crate) fn total(&self, id: ColumnId) -> i128 {
        self[id].total
    }

    /// The part of the whole cluster's resource that an amount is.
    pub(crate) fn share(&self, id: ColumnId, amount: i128) -> f64 {
        amount as f64 / self[id].total.max(amount).max(1) as f64
    }

    /// At most how many pods with these requests a node takes when it is empty.
    pub(crate) fn capacity(&self, amounts: &[(ColumnId, i64)], node: impl Id) -> u64 {
        let slots = amounts.iter().map(|(column, amount)| self.allocatable(*column, node) / amount);
        slots.min().unwrap_or(i64::MAX).clamp(0, u32::MAX.into()) as u64
    }

    pub(super) fn set_allocatable(&mut self, id: ColumnId, node: NodeId, amount: i64) {
        let column = &mut self.columns[id];
        let was_absent = column.total == 0;
        let old = std::mem::replace(&mut row(&mut column.cells, node).allocatable, amount);
        column.total += i128::from(amount) - i128::from(old);
        if column.total == 0 {
            self.accelerators.retain(|other| *other != id);
        } else if was_absent && is_accelerator(&column.name) {
            self.accelerators.push(id);
        }
    }

    /// Adds to what is requested on a node, and to the part of that which nominated pods request.
    pub(super) fn add(&mut self, id: ColumnId, node: NodeId, requested: i128, nominated: i128) {
        let column = &mut self.columns[id];
        let (sums, cell) = (row(&mut column.sums, node), row(&mut column.cells, node));
        sums.requested += requested;
        sums.nominated += nominated;
        cell.requested = i64::try_from(sums.requested).unwrap_or(i64::MAX);
        cell.used = i64::try_from(sums.requested - sums.nominated).unwrap_or(i64::MAX);
    }
}
