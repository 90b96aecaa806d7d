//! Which nodes have changed since when, so that caches can tell what to redo. Scenarios change nodes too.

use std::collections::VecDeque;

use crate::base::{Id, NodeId, row};

/// A cache that is further behind than this looks at every node.
const LENGTH: usize = 1024;

#[derive(Debug, Clone, Default)]
pub(crate) struct Journal {
    version: u64,
    /// By the node's index.
    changed_at: Vec<u64>,
    spec_changed_at: Vec<u64>,
    /// The version and node index of the latest changes. Of several in a row to one node it has the last.
    recent: VecDeque<(u64, usize)>,
    /// The version of the last change that `recent` has dropped.
    forgotten_at: u64,
    labels_changed_at: u64,
    all_changed_at: u64,
}

impl Journal {
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn changed_at(&self, node: NodeId) -> u64 {
        self.changed_at[node.index()]
    }

    pub(crate) fn spec_changed_at(&self, node: NodeId) -> u64 {
        self.spec_changed_at[node.index()]
    }

    /// When a node last came, went or changed its labels.
    pub(crate) fn labels_changed_at(&self) -> u64 {
        self.labels_changed_at
    }

    pub(crate) fn has_changed_since(&self, node: usize, since: u64) -> bool {
        self.changed_at[node].max(self.all_changed_at) > since
    }

    /// Visits the index of each node that has changed since a version, once and in no order.
    pub(crate) fn visit_changed_since(&self, since: u64, mut visit: impl FnMut(usize)) {
        let have_all_changed = self.all_changed_at > since;
        if have_all_changed || self.forgotten_at > since {
            for (index, changed_at) in self.changed_at.iter().enumerate() {
                if have_all_changed || *changed_at > since {
                    visit(index);
                }
            }
            return;
        }
        for &(version, index) in self.recent.iter().rev().take_while(|(version, _)| *version > since) {
            if self.changed_at[index] == version {
                visit(index);
            }
        }
    }

    pub(super) fn add(&mut self, node: NodeId) {
        row(&mut self.changed_at, node);
        row(&mut self.spec_changed_at, node);
    }

    pub(super) fn touch(&mut self, node: NodeId) {
        self.version += 1;
        self.changed_at[node.index()] = self.version;
        match self.recent.back_mut() {
            Some((version, last)) if *last == node.index() => *version = self.version,
            _ => self.recent.push_back((self.version, node.index())),
        }
        if self.recent.len() > LENGTH
            && let Some((version, _)) = self.recent.pop_front()
        {
            self.forgotten_at = version;
        }
    }

    pub(super) fn touch_spec(&mut self, node: NodeId, labels_differ: bool) {
        self.touch(node);
        self.spec_changed_at[node.index()] = self.version;
        if labels_differ {
            self.labels_changed_at = self.version;
        }
    }

    pub(super) fn touch_all(&mut self) {
        self.version += 1;
        self.all_changed_at = self.version;
    }
}
