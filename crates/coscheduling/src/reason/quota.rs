//! The limit of a queue that keeps a job out.

use std::{
    fmt::{Display, Formatter, Result},
    sync::Arc,
};

use lockstep_apis::{explain::Borrower, resources};

use super::JobName;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct OverQuota {
    pub job: JobName,
    pub resource: Box<str>,
    pub needed: i64,
    pub limit: Limit,
    /// Who has borrowed below the queue, or keeps the resource idle.
    pub others: Vec<Borrower>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Limit {
    /// `queue` is `None` for the limit of scheduler-plugins, which is the sum of all its quotas' minimums.
    Max { queue: Option<Arc<str>>, max: i64, used: i64, reserved: i64 },
    /// What is free belongs to queues that do not lend it.
    Kept,
}

impl OverQuota {
    pub(super) fn drop_counts(&mut self) {
        self.others.clear();
        if let Limit::Max { used, reserved, .. } = &mut self.limit {
            (*used, *reserved) = (0, 0);
        }
    }
}

impl Display for OverQuota {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let Self { job, resource, needed, limit, others } = self;
        let show = |amount: &i64| resources::display(resource, *amount);
        write!(f, "{job} needs {} {resource}", show(needed))?;
        let Limit::Max { queue, max, used, reserved } = limit else {
            return write!(
                f,
                ", and what is free is kept for queues that do not lend it: {}",
                list(others, resource)
            );
        };
        let owner =
            queue.as_ref().map_or("all ElasticQuotas together".to_owned(), |name| format!("queue {name}"));
        let note = if queue.is_some() { "" } else { ", which is the sum of their min" };
        if needed > max {
            return write!(f, ", which is more than the maximum of {} for {owner}{note}", show(max));
        }
        write!(
            f,
            ", which would pass the maximum of {} for {owner}{note}: {} in use",
            show(max),
            show(used)
        )?;
        if *reserved > 0 {
            write!(f, ", {} kept for other jobs", show(reserved))?;
        }
        if others.is_empty() { Ok(()) } else { write!(f, "; borrowed: {}", list(others, resource)) }
    }
}

/// "8 by team-a, 2 by team-b".
pub(crate) fn list(borrowers: &[Borrower], resource: &str) -> String {
    let each =
        borrowers.iter().map(|own| format!("{} by {}", resources::display(resource, own.amount), own.name));
    each.collect::<Vec<_>>().join(", ")
}
