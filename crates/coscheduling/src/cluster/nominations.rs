//! The waiting pods for which a preemption is making room.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::{GroupId, NodeId, PodId, set_member};

#[derive(Debug, Clone, Default)]
pub(crate) struct Nominations {
    /// The pods that another scheduler has nominated. Their records name the node.
    foreign: BTreeSet<PodId>,
    own: BTreeMap<PodId, Nomination>,
    /// Each group's nominees. Some may be gone.
    by_group: BTreeMap<GroupId, Vec<PodId>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Nomination {
    pub node: NodeId,
    pub group: GroupId,
    /// That at which its group preempts, which a PodGroup may set.
    pub priority: i32,
}

impl Nominations {
    pub(crate) fn foreign(&self) -> impl Iterator<Item = PodId> {
        self.foreign.iter().copied()
    }

    pub(crate) fn own(&self, pod: PodId) -> Option<&Nomination> {
        self.own.get(&pod)
    }

    pub(crate) fn all_own(&self) -> impl Iterator<Item = (PodId, &Nomination)> {
        self.own.iter().map(|(pod, nomination)| (*pod, nomination))
    }

    /// Returns whether that changed anything.
    pub(super) fn set_own(&mut self, group: GroupId, plan: &[(PodId, NodeId)], priority: i32) -> bool {
        let nomination = |node| Nomination { node, group, priority };
        let old = self.by_group.get(&group).map_or(&[][..], Vec::as_slice);
        if old.len() == plan.len()
            && plan.iter().all(|(pod, node)| self.own(*pod) == Some(&nomination(*node)))
        {
            return false;
        }
        for pod in self.by_group.remove(&group).unwrap_or_default() {
            if self.own(pod).is_some_and(|own| own.group == group) {
                self.own.remove(&pod);
            }
        }
        for &(pod, node) in plan {
            self.own.insert(pod, nomination(node));
            self.by_group.entry(group).or_default().push(pod);
        }
        true
    }

    pub(super) fn set_foreign(&mut self, pod: PodId, is_nominated: bool) {
        set_member(&mut self.foreign, pod, is_nominated);
    }

    pub(super) fn remove(&mut self, pod: PodId) {
        self.foreign.remove(&pod);
        self.own.remove(&pod);
    }
}
