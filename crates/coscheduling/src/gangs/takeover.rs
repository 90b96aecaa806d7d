//! Which waiting pods may go ahead of the queue to finish an interrupted start.
//!
//! A gang's owner can make a start look interrupted, by moving a marked pod into the gang or by deleting a member
//! between two binds, and can then add any pods. So only pods that have had their turn go ahead: those that this
//! scheduler has planned, and for a short time those that its predecessor may have.

use std::time::Duration;

use jiff::Timestamp;

use crate::{base::after, cluster::Pod};

/// How long after a takeover the predecessor's starts go first.
const LENGTH: Duration = Duration::from_secs(30);

/// When this scheduler began to plan.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Takeover {
    #[default]
    NotYet,
    At(Timestamp),
    LongAgo,
}

impl Takeover {
    pub(super) fn ends(self) -> Option<Timestamp> {
        if let Self::At(time) = self { Some(after(time, LENGTH)) } else { None }
    }

    /// Whether a waiting pod was part of a plan, or may have been.
    pub(super) fn has_had_its_turn(self, pod: &Pod) -> bool {
        let Some(wait) = &pod.wait else { return false };
        match self {
            Self::NotYet => true,
            Self::At(time) => wait.was_planned || wait.since <= time,
            Self::LongAgo => wait.was_planned,
        }
    }
}
