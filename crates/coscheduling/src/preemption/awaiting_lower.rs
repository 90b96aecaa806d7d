//! The groups that have nothing to do until somebody of lower priority comes.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::base::GroupId;

#[derive(Debug, Clone, Default)]
pub(super) struct AwaitingLower {
    by_priority: BTreeSet<(i32, GroupId)>,
    priorities: HashMap<GroupId, i32>,
}

impl AwaitingLower {
    pub(super) fn insert(&mut self, group: GroupId, priority: i32) {
        self.remove(group);
        self.priorities.insert(group, priority);
        self.by_priority.insert((priority, group));
    }

    pub(super) fn remove(&mut self, group: GroupId) {
        if let Some(priority) = self.priorities.remove(&group) {
            self.by_priority.remove(&(priority, group));
        }
    }

    /// Whether any has a priority above this.
    pub(super) fn has_any_above(&self, lowest: Option<i32>) -> bool {
        self.by_priority.last().zip(lowest).is_some_and(|((highest, _), lowest)| *highest > lowest)
    }

    pub(super) fn pop_above(&mut self, lowest: Option<i32>) -> Option<GroupId> {
        if !self.has_any_above(lowest) {
            return None;
        }
        let (_, group) = self.by_priority.pop_last()?;
        self.priorities.remove(&group);
        Some(group)
    }
}
