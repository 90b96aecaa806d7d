//! How strong a waiting group's claim to room is, by what its queue has so far.

use crate::{
    base::QueueId,
    cluster::{Account, Balance, Charge, Ledger},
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
    /// A group that takes its queue past the mark counts too, if it alone fits in the share. Otherwise a queue with
    /// large jobs would stay below its share, by half a job on average.
    pub(crate) fn of(queue: Option<QueueId>, charge: &Charge, ledger: &Ledger) -> Self {
        let Some(leaf) = queue.and_then(|queue| ledger.get(queue)) else { return Self::Share };
        let request = ledger.request_in(leaf.id, charge);
        let is_below_share = leaf.deciding(&request).all(|resource| {
            let balance = &leaf.balances[resource];
            balance.running().max(request[resource] - 1) < balance.share.into()
        });
        let is_below_minimum = |own: &Account| {
            let is_below =
                |balance: &Balance| balance.running() < balance.share.min(balance.min.unwrap_or(0)).into();
            own.has_minimum_for(&request)
                && own.deciding(&request).all(|resource| is_below(&own.balances[resource]))
        };
        // A queue that Lockstep makes up guarantees nothing.
        let mut declared = ledger.upward(leaf.id).filter(|own| own.branch.queue.object.is_some());
        if !is_below_share {
            Self::Borrowed
        } else if declared.any(is_below_minimum) {
            Self::Minimum
        } else {
            Self::Share
        }
    }
}
