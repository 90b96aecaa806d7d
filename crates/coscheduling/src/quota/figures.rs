//! The queues' figures, for their status, messages and the API.

use std::cmp::Reverse;

use lockstep_apis::{
    explain::{Borrower, QueueAmounts, QueueState},
    queue::Dialect,
};

use super::{Quota, shares::narrow};
use crate::{
    base::QueueId,
    cluster::{Account, Balance, Cluster, Excess, Extent, Ledger},
    reason::{JobName, Limit, OverQuota},
};

/// How many borrowers an answer names.
const MAX_BORROWERS: usize = 5;

impl Quota {
    /// Depth first from the root, and then those that are outside.
    pub(crate) fn states(&self, cluster: &Cluster) -> Vec<QueueState> {
        let ledger = cluster.ledger();
        let tops = ledger.accounts().filter(|account| account.parent.is_none());
        tops.flat_map(|top| ledger.downward(top.id)).map(|account| self.state(account, cluster)).collect()
    }

    pub(crate) fn state(&self, account: &Account, cluster: &Cluster) -> QueueState {
        let (ledger, branch) = (cluster.ledger(), &account.branch);
        let named = |(resource, column): (usize, &_)| {
            (cluster.columns().name(*column).to_owned(), self.amounts(account, resource, ledger))
        };
        QueueState {
            name: account.name().to_string(),
            dialect: (Some(account.id) != ledger.root()).then_some(branch.queue.dialect),
            parent: account.parent.map(|parent| ledger[parent].name().to_string()),
            depth: account.depth(),
            is_parent: branch.queue.is_parent || !account.children.is_empty(),
            is_outside: branch.is_outside,
            priority: branch.queue.priority,
            obstacle: branch.obstacle.as_deref().map(str::to_owned),
            waiting_jobs: ledger.downward(account.id).map(|own| self.demands.jobs(own.id)).sum(),
            resources: ledger.columns().iter().enumerate().map(named).collect(),
        }
    }

    pub(crate) fn amounts(&self, account: &Account, resource: usize, ledger: &Ledger) -> QueueAmounts {
        let (balance, column) = (&account.balances[resource], ledger.columns()[resource]);
        let asked = self.shares.asked(account.id, resource);
        let has_share = account.parent.is_some();
        QueueAmounts {
            min: balance.min,
            kept: balance.kept,
            max: balance.max,
            weight: balance.weight,
            share: if account.branch.is_outside {
                asked.min(balance.max.unwrap_or(asked))
            } else {
                balance.share
            },
            used: narrow(balance.used()),
            borrowed: if has_share { borrowed(balance) } else { 0 },
            held: narrow(balance.held()),
            waiting: narrow(
                ledger.downward(account.id).map(|own| self.demands.waiting(own.id, column)).sum(),
            ),
            asked,
        }
    }
}

fn borrowed(balance: &Balance) -> i64 {
    (narrow(balance.used()) - balance.min.unwrap_or(0)).max(0)
}

/// The leaves below a queue that use most above their minimums, or with `is_kept` that keep most idle.
pub(crate) fn borrowers(below: QueueId, resource: usize, is_kept: bool, ledger: &Ledger) -> Vec<Borrower> {
    let amount = |account: &Account| {
        let balance = &account.balances[resource];
        match is_kept {
            true => (balance.kept.min(balance.share) - narrow(balance.used())).max(0),
            false if account.children.is_empty() => borrowed(balance),
            false => 0,
        }
    };
    let mut all: Vec<_> = ledger.downward(below).skip(1).filter(|account| amount(account) > 0).collect();
    all.sort_by_key(|account| Reverse(amount(account)));
    let listed = all.into_iter().take(MAX_BORROWERS);
    listed.map(|account| Borrower { name: account.name().to_string(), amount: amount(account) }).collect()
}

/// The ledger must be as it was when the excess was found.
pub(crate) fn over_quota(job: JobName, excess: Excess, cluster: &Cluster) -> OverQuota {
    let (ledger, account) = (cluster.ledger(), &cluster.ledger()[excess.queue]);
    let resource = ledger.resource(excess.column).unwrap_or_default();
    let (balance, queue) = (&account.balances[resource], &account.branch.queue);
    let is_sum_of_minimums = queue.dialect == Dialect::SchedulerPlugins && queue.object.is_none();
    let limit = match balance.max.filter(|_| !excess.is_kept) {
        Some(max) => Limit::Max {
            queue: (!is_sum_of_minimums).then(|| queue.name.clone()),
            max,
            used: narrow(balance.used()),
            reserved: narrow(balance.committed(Extent::Quota) - balance.used()),
        },
        None => Limit::Kept,
    };
    let others = borrowers(excess.queue, resource, excess.is_kept, ledger);
    OverQuota {
        job,
        resource: cluster.columns().name(excess.column).into(),
        needed: excess.needed,
        limit,
        others,
    }
}
