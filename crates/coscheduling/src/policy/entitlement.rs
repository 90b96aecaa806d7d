//! How strong a waiting group's claim to room is, by what its queue has so far.

use crate::{
    base::QueueId,
    cluster::{Account, Charge, Ledger},
};

/// From the strongest. It decides between the holds of different queues.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Entitlement {
    /// There are no queues, or the room is the group's already.
    #[default]
    Unconditional,
    /// Its queue, or one above that, is below its minimum.
    Minimum,
    /// Its queue is below its share, or it is in none.
    Share,
    Borrowed,
    /// It keeps room only from its own queue.
    Nothing,
}

impl Entitlement {
    /// A group that takes its queue past the mark counts too, if it fits there alone. Otherwise a queue with large jobs
    /// would stay below its share, by half a job on average.
    pub(crate) fn of(queue: Option<QueueId>, charge: &Charge, ledger: &Ledger) -> Self {
        let Some(leaf) = queue.and_then(|queue| ledger.get(queue)) else { return Self::Share };
        let request = ledger.request_in(leaf.id, charge);
        let is_below = |account: &Account, limit: fn(Option<i64>, i64) -> i64| {
            account.deciding(&request).all(|resource| {
                let balance = &account.balances[resource];
                let limit = i128::from(limit(balance.min, balance.share));
                balance.running() < limit && request[resource] <= limit
            })
        };
        let is_below_minimum = |own: &Account| {
            own.has_minimum_for(&request) && is_below(own, |min, share| share.min(min.unwrap_or(0)))
        };
        // A queue that Lockstep makes up guarantees nothing.
        let mut declared = ledger.upward(leaf.id).filter(|own| own.branch.queue.object.is_some());
        if !is_below(leaf, |_, share| share) {
            Self::Borrowed
        } else if declared.any(is_below_minimum) {
            Self::Minimum
        } else {
            Self::Share
        }
    }
}
