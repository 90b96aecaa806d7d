//! What some pods would count against their queues.

use crate::{
    base::{ColumnId, QueueId},
    cluster::Footprint,
};

/// It goes by columns, so it outlasts a change of the resources that the ledger tracks.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Charge(Vec<(QueueId, ColumnId, i64)>);

impl Charge {
    pub(crate) fn add(&mut self, queue: QueueId, column: ColumnId, amount: i64) {
        match self.0.iter_mut().find(|own| (own.0, own.1) == (queue, column)) {
            Some((.., sum)) => *sum = sum.saturating_add(amount),
            None if amount > 0 => self.0.push((queue, column, amount)),
            None => {}
        }
    }

    pub(crate) fn add_pod(&mut self, queue: Option<QueueId>, footprint: &Footprint) {
        let Some(queue) = queue else { return };
        for &(column, amount) in &footprint.amounts {
            self.add(queue, column, amount);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (QueueId, ColumnId, i64)> {
        self.0.iter().copied()
    }

    pub(crate) fn amount(&self, queue: QueueId, column: ColumnId) -> i64 {
        self.iter().find(|own| (own.0, own.1) == (queue, column)).map_or(0, |(.., amount)| amount)
    }

    /// A queue can occur more than once.
    pub(crate) fn queues(&self) -> impl Iterator<Item = QueueId> {
        self.0.chunk_by(|one, other| one.0 == other.0).map(|run| run[0].0)
    }
}

/// Where a charge would go past a limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Excess {
    pub queue: QueueId,
    pub column: ColumnId,
    /// How much the charge adds there, and how much of that is too much.
    pub needed: i64,
    pub lacking: i64,
    /// Whether the limit is not a `max`, but what the root has left beside what queues keep idle.
    pub is_kept: bool,
}
