//! The waiting pods for which a preemption is making room.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::{GroupId, NodeId, PodId, set_member};

#[derive(Debug, Clone, Default)]
pub(crate) struct Nominations {
    /// The pods that another scheduler has nominated. Their records name the node.
    foreign: BTreeSet<PodId>,
    own: BTreeMap<PodId, Nomination>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Nomination {
    pub node: NodeId,
    pub group: GroupId,
    /// That at which its group preempts, which a PodGroup may set.
    pub priority: i32,
    /// Its place in the group's plan.
    position: usize,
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

    /// A group's nominees, in the order of its plan.
    pub(crate) fn plan_of(&self, group: GroupId) -> Vec<(PodId, NodeId)> {
        let mut nominees: Vec<_> = self.all_own().filter(|(_, own)| own.group == group).collect();
        nominees.sort_unstable_by_key(|(_, own)| own.position);
        nominees.into_iter().map(|(pod, own)| (pod, own.node)).collect()
    }

    /// Returns whether that changed anything.
    pub(super) fn set_own(&mut self, group: GroupId, plan: &[(PodId, NodeId)], priority: i32) -> bool {
        let is_at_priority = |(pod, _): &(PodId, NodeId)| self.own[pod].priority == priority;
        if self.plan_of(group) == plan && plan.iter().all(is_at_priority) {
            return false;
        }
        self.own.retain(|_, own| own.group != group);
        for (position, &(pod, node)) in plan.iter().enumerate() {
            self.own.insert(pod, Nomination { node, group, priority, position });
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
