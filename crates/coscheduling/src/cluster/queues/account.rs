//! One queue's books.

use std::sync::Arc;

use lockstep_apis::queue::{Branch, Queue};

use crate::base::QueueId;

#[derive(Debug, Clone)]
pub(crate) struct Account {
    pub id: QueueId,
    pub branch: Arc<Branch>,
    pub parent: Option<QueueId>,
    /// By name.
    pub children: Arc<[QueueId]>,
    /// One for each of the ledger's resources. A *request* is a slice in the same order.
    pub balances: Vec<Balance>,
}

/// In which way an amount counts against a queue.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Use {
    /// A pod has a node, and stays for all we know.
    Running,
    Leaving,
    /// It is held for pods that a started gang has yet to get.
    Expected,
    /// It is held for a preemptor.
    Claimed,
    /// It is held on nodes that drain for a group.
    Drained,
    /// It is held for a group that only a `max` keeps out, and takes nothing from other queues.
    #[default]
    Gathered,
}

/// Which uses a sum includes. Each has those of the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Extent {
    Pods,
    /// And the holds that take room on nodes.
    Room,
    /// And those that take only quota.
    Quota,
}

impl Extent {
    pub(super) const ALL: [Self; 3] = [Self::Pods, Self::Room, Self::Quota];

    pub(super) fn includes(self, kind: Use) -> bool {
        self >= match kind {
            Use::Running | Use::Leaving => Self::Pods,
            Use::Expected | Use::Claimed | Use::Drained => Self::Room,
            Use::Gathered => Self::Quota,
        }
    }
}

/// One resource in one queue. Its sums include the queues below, and are wide enough for any number of requests.
#[derive(Debug, Clone)]
pub(crate) struct Balance {
    pub min: Option<i64>,
    pub kept: i64,
    pub max: Option<i64>,
    pub weight: i64,
    pub share: i64,
    /// By [`Use`].
    pub(super) sums: [i128; 6],
    /// By [`Extent`]: those sums together, and what the queues below keep idle beside them.
    pub(super) inner: [i128; 3],
}

impl Balance {
    pub(super) fn new(queue: &Queue, resource: &str) -> Self {
        Self {
            min: queue.min.get(resource).copied(),
            kept: queue.kept.get(resource).copied().unwrap_or(0),
            max: queue.max.get(resource).copied(),
            weight: queue.weights.get(resource).copied().unwrap_or(queue.weight),
            share: 0,
            sums: [0; 6],
            inner: [0; 3],
        }
    }

    pub(crate) fn sum(&self, kind: Use) -> i128 {
        self.sums[kind as usize]
    }

    pub(crate) fn running(&self) -> i128 {
        self.sum(Use::Running)
    }

    /// What pods with a node request.
    pub(crate) fn used(&self) -> i128 {
        self.running() + self.sum(Use::Leaving)
    }

    /// What will run soon.
    pub(crate) fn promised(&self) -> i128 {
        self.sum(Use::Expected) + self.sum(Use::Claimed)
    }

    pub(crate) fn held(&self) -> i128 {
        self.promised() + self.sum(Use::Drained) + self.sum(Use::Gathered)
    }

    /// What is used or held, and what the queues below keep idle.
    pub(crate) fn committed(&self, extent: Extent) -> i128 {
        self.inner[extent as usize]
    }

    /// What no other queue can have, even while it is idle.
    pub(crate) fn floor(&self) -> i128 {
        self.kept.min(self.share).into()
    }

    /// What no other queue can have.
    pub(crate) fn taken(&self, extent: Extent) -> i128 {
        self.taken_with(extent, 0)
    }

    pub(super) fn taken_with(&self, extent: Extent, more: i128) -> i128 {
        (self.committed(extent) + more).max(self.floor())
    }
}

impl Account {
    pub(crate) fn name(&self) -> &Arc<str> {
        &self.branch.queue.name
    }

    pub(crate) fn depth(&self) -> usize {
        self.branch.depth
    }

    /// Whether its `min` names any resource of a request.
    pub(crate) fn has_minimum_for(&self, request: &[i128]) -> bool {
        self.balances.iter().zip(request).any(|(balance, amount)| *amount > 0 && balance.min.is_some())
    }

    /// The indexes of the resources by which it judges a request: those that its `min` names, or else all. So a queue
    /// with a minimum of GPUs gets them, although it has none of the CPUs that go with them.
    pub(crate) fn deciding<'a>(&'a self, request: &'a [i128]) -> impl Iterator<Item = usize> + 'a {
        let has_minimum = self.has_minimum_for(request);
        (0..request.len())
            .filter(move |own| request[*own] > 0 && (!has_minimum || self.balances[*own].min.is_some()))
    }

    /// Whether a request fits in its share beside what `taken` says of each resource.
    pub(crate) fn share_covers(&self, request: &[i128], taken: impl Fn(usize, &Balance) -> i128) -> bool {
        let fits =
            |own: usize| taken(own, &self.balances[own]) + request[own] <= self.balances[own].share.into();
        self.deciding(request).all(fits)
    }

    /// The same for its `min`.
    pub(crate) fn minimum_covers(&self, request: &[i128], taken: impl Fn(usize, &Balance) -> i128) -> bool {
        let fits = |own: usize| {
            taken(own, &self.balances[own]) + request[own] <= self.balances[own].min.unwrap_or(0).into()
        };
        self.has_minimum_for(request) && self.deciding(request).all(fits)
    }

    pub(super) fn keeps_any(&self) -> bool {
        !self.branch.queue.kept.is_empty()
    }

    pub(crate) fn is_above_share(&self) -> bool {
        self.balances.iter().any(|balance| balance.running() > balance.share.into())
    }
}
