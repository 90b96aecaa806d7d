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
    /// All sums together, and what the queues below keep idle.
    pub(super) inner: i128,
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
            inner: 0,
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

    /// What is used, held, or kept idle by the queues below.
    pub(crate) fn committed(&self) -> i128 {
        self.inner
    }

    /// What no other queue can have.
    pub(crate) fn taken(&self) -> i128 {
        self.taken_with(0)
    }

    pub(super) fn taken_with(&self, more: i128) -> i128 {
        (self.inner + more).max(self.kept.min(self.share).into())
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

    pub(crate) fn is_above_share(&self) -> bool {
        self.balances.iter().any(|balance| balance.running() > balance.share.into())
    }
}
