//! Looks at the waiting groups again after a change, in case one has slept through a wake-up or shows old news.

use std::{collections::BTreeMap, ops::Bound, time::Duration};

use jiff::Timestamp;

use crate::{
    base::{GroupId, after},
    queue::Queue,
};

const DELAY: Duration = Duration::from_secs(30);
/// A sweep takes this many groups at a time, so that its cost in a second does not grow with the queue.
const STRIDE: usize = 32;
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default)]
pub(super) struct Sweep {
    /// When the next one begins.
    requested: Option<Timestamp>,
    /// The last group that the one under way has taken, and when it goes on.
    under_way: Option<(GroupId, Timestamp)>,
}

impl Sweep {
    pub(super) fn request(&mut self, now: Timestamp) {
        self.requested.get_or_insert_with(|| after(now, DELAY));
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.under_way.map(|(_, time)| time).or(self.requested)
    }

    /// Those of the groups whose turn has come.
    pub(super) fn take_due<T>(
        &mut self,
        groups: &BTreeMap<GroupId, T>,
        queue: &Queue,
        now: Timestamp,
    ) -> Vec<GroupId> {
        if self.next_deadline().is_none_or(|time| now < time) {
            return Vec::new();
        }
        let start = match self.under_way.take() {
            Some((last, _)) => Bound::Excluded(last),
            None => {
                self.requested = None;
                Bound::Unbounded
            }
        };
        let rest = groups.range((start, Bound::Unbounded)).map(|(group, _)| *group);
        let due: Vec<_> = rest.filter(|group| !queue.is_hidden(*group)).take(STRIDE).collect();
        if due.len() == STRIDE {
            self.under_way = Some((due[STRIDE - 1], after(now, PAUSE)));
        }
        due
    }
}
