//! What the core decided, for logs and metrics. Nothing has to be done about it.

use std::{collections::VecDeque, fmt, sync::Arc, time::Duration};

use jiff::Timestamp;
use lockstep_apis::rest::HoldPurpose;

/// If nobody takes them, the oldest are dropped.
const MAX_KEPT: usize = 4096;

/// One decision about a gang group, or about a pod that is in no gang.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decision {
    /// `gang ml/train` or `pod ml/web`. A group goes by its first gang.
    pub subject: Arc<str>,
    /// What was decided.
    pub outcome: Outcome,
}

/// What was decided. It shows as the rest of a sentence that the subject begins.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// So many pods got nodes, the first of them this one.
    Placed(usize, Arc<str>),
    /// A gang's minimum is bound, so long after it had all its pods.
    Started(Duration),
    /// It waits, for a reason of a new kind.
    Waits(Arc<str>),
    /// Some of its binds are given up, for this cause.
    Withdrawn(Arc<str>),
    /// It has been partly bound for longer than its waiting time.
    Stalled,
    /// So many pods are evicted, with this message.
    Evicts(usize, Arc<str>),
    /// Room is held for it, until this time at the latest.
    Holds(HoldPurpose, Timestamp),
    /// An eviction was refused, in these words.
    CannotEvict(String),
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Placed(1, node) => write!(f, "is placed on node {node}"),
            Self::Placed(pods, node) => write!(f, "is placed: {pods} pods, the first on node {node}"),
            Self::Started(waited) => {
                write!(f, "is bound, {:.3} s after it was complete", waited.as_secs_f64())
            }
            Self::Waits(message) => write!(f, "waits: {message}"),
            Self::Withdrawn(cause) => write!(f, "is planned again: {cause}"),
            Self::Stalled => f.write_str("is stalled: partly bound for longer than its waiting time"),
            Self::Evicts(pods, message) => write!(f, "evicts {pods} of the running pods: {message}"),
            Self::Holds(purpose, deadline) => write!(f, "holds room ({purpose:?}) until {deadline:.0}"),
            Self::CannotEvict(cause) => write!(f, "cannot be evicted: {cause}"),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Decisions(VecDeque<Decision>);

impl Decisions {
    pub(crate) fn push(&mut self, subject: Arc<str>, outcome: Outcome) {
        if self.0.len() == MAX_KEPT {
            self.0.pop_front();
        }
        self.0.push_back(Decision { subject, outcome });
    }

    pub(crate) fn take(&mut self) -> Vec<Decision> {
        self.0.drain(..).collect()
    }
}
