//! How much of each resource there is to share: what pods in queues take, and what is free on nodes that take pods.

use fixedbitset::FixedBitSet;

use crate::base::{Id, NodeId};

#[derive(Debug, Clone, Default)]
pub(super) struct Room {
    /// By node, and then by resource.
    cells: Vec<Cell>,
    totals: Vec<i128>,
    reachable: FixedBitSet,
}

#[derive(Debug, Clone, Copy, Default)]
struct Cell {
    /// Zero on a node that takes no pods.
    offered: i64,
    inside: i128,
    outside: i128,
}

impl Cell {
    fn part(self) -> i128 {
        self.inside.max(i128::from(self.offered) - self.outside)
    }
}

impl Room {
    pub(super) fn new(resources: usize) -> Self {
        Self { totals: vec![0; resources], ..Self::default() }
    }

    pub(super) fn total(&self, resource: usize) -> i128 {
        self.totals[resource]
    }

    pub(super) fn is_reachable(&self, node: NodeId) -> bool {
        self.reachable.contains(node.index())
    }

    pub(super) fn set_node(&mut self, node: NodeId, is_reachable: bool, offered: impl Iterator<Item = i64>) {
        self.reachable.grow(node.index() + 1);
        self.reachable.set(node.index(), is_reachable);
        for (resource, amount) in offered.enumerate() {
            self.change(node, resource, |cell| cell.offered = amount);
        }
    }

    pub(super) fn add(&mut self, node: NodeId, resource: usize, amount: i128, is_inside: bool) {
        self.change(node, resource, |cell| {
            *if is_inside { &mut cell.inside } else { &mut cell.outside } += amount
        });
    }

    fn change(&mut self, node: NodeId, resource: usize, change: impl FnOnce(&mut Cell)) {
        let cell = crate::base::row(&mut self.cells, node.index() * self.totals.len() + resource);
        let before = cell.part();
        change(cell);
        self.totals[resource] += cell.part() - before;
    }
}
