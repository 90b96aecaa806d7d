//! Resources as columns of integers, one row per node.

use std::sync::Arc;

use foldhash::HashMap;
use lockstep_apis::resources::PODS;

use super::NodeId;
use crate::arena::{Arena, Id, id};

id!(ColumnId);

/// A column lives while something refers to it and has rows only once a node does, so names that users invent
/// cost nothing for long.
#[derive(Debug, Clone)]
pub(crate) struct Columns {
    columns: Arena<ColumnId, Column>,
    by_name: HashMap<Arc<str>, ColumnId>,
    pods: ColumnId,
}

#[derive(Debug, Clone)]
struct Column {
    name: Arc<str>,
    users: usize,
    allocatable: Vec<i64>,
    /// Wide enough for any number of pods that each request the largest quantity.
    requested: Vec<i128>,
    /// The part of that which is for nominated pods. Scores leave it out.
    nominated: Vec<i128>,
}

impl Default for Columns {
    fn default() -> Self {
        let mut columns =
            Self { columns: Arena::default(), by_name: HashMap::default(), pods: ColumnId::new(0) };
        columns.pods = columns.acquire(PODS);
        columns
    }
}

impl Columns {
    /// The column of pod slots.
    pub(crate) fn pods(&self) -> ColumnId {
        self.pods
    }

    pub(crate) fn find(&self, name: &str) -> Option<ColumnId> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn acquire(&mut self, name: &str) -> ColumnId {
        let id = self.find(name).unwrap_or_else(|| {
            let name: Arc<str> = name.into();
            let column = Column {
                name: name.clone(),
                users: 0,
                allocatable: Vec::new(),
                requested: Vec::new(),
                nominated: Vec::new(),
            };
            let id = self.columns.insert(column);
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

    pub(crate) fn allocatable(&self, id: ColumnId, node: NodeId) -> i64 {
        self.columns[id].allocatable.get(node.index()).copied().unwrap_or(0)
    }

    pub(crate) fn requested(&self, id: ColumnId, node: NodeId) -> i64 {
        self.columns[id].requested.get(node.index()).map_or(0, |sum| i64::try_from(*sum).unwrap_or(i64::MAX))
    }

    /// What is requested by all but nominated pods.
    pub(crate) fn used(&self, id: ColumnId, node: NodeId) -> i64 {
        let Column { requested, nominated, .. } = &self.columns[id];
        let [requested, nominated] = [requested, nominated].map(|sums| sums.get(node.index()).unwrap_or(&0));
        i64::try_from(requested - nominated).unwrap_or(i64::MAX)
    }

    /// What is left on a node, which is 0 if it is overfull.
    pub(crate) fn free(&self, id: ColumnId, node: NodeId) -> i64 {
        (self.allocatable(id, node) - self.requested(id, node)).max(0)
    }

    /// At most how many pods with these requests a node takes when it is empty.
    pub(crate) fn capacity(&self, amounts: &[(ColumnId, i64)], node: NodeId) -> u64 {
        let slots = amounts.iter().map(|(column, amount)| self.allocatable(*column, node) / amount);
        slots.min().unwrap_or(i64::MAX).clamp(0, u32::MAX.into()) as u64
    }

    pub(super) fn set_allocatable(&mut self, id: ColumnId, node: NodeId, amount: i64) {
        *row(&mut self.columns[id].allocatable, node) = amount;
    }

    pub(super) fn add_nominated(&mut self, id: ColumnId, node: NodeId, amount: i128) {
        *row(&mut self.columns[id].nominated, node) += amount;
    }

    pub(super) fn add_requested(&mut self, id: ColumnId, node: NodeId, amount: i128) {
        *row(&mut self.columns[id].requested, node) += amount;
    }
}

pub(super) fn row<T: Clone + Default>(column: &mut Vec<T>, node: NodeId) -> &mut T {
    if column.len() <= node.index() {
        column.resize(node.index() + 1, T::default());
    }
    &mut column[node.index()]
}
