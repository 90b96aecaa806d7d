//! The interface of whatever a placement takes beyond countable resources. The implementations are in `allocators/`.
//!
//! It follows kube-scheduler's Reserve, Unreserve and PreBind. An allocator only keeps the books: whether a node can
//! take a pod is said by a filter in `plugins/`, which reads the allocator through [`Cluster::allocator`].

use std::{any::Any, time::Duration};

use foldhash::HashMap;
use jiff::Timestamp;
use lockstep_apis::{
    context::{Content, Kind},
    meta::{Key, ObjectRef},
};

use super::{Cluster, NodeSpec, Pod, Shape};
use crate::{
    base::{NodeId, PodId, ProfileId},
    protocol::Effects,
    reason::Dependency,
};

/// Only [`is_used_by`](Self::is_used_by) and [`count`](Self::count) are required.
#[allow(unused_variables)]
pub(crate) trait Allocator: CloneAllocator + Any + Send + Sync {
    /// Whether a pod takes anything of it. It may still be called for other pods, and must then do nothing.
    fn is_used_by(&self, pod: &Pod, shape: &Shape) -> bool;

    /// Counts a pod on a node, or with `added` false undoes exactly that. Returns whether it bears on what pods can
    /// get on other nodes too.
    fn count(&mut self, pod: &Pod, shape: &Shape, node: NodeId, presence: Presence, added: bool) -> bool;

    /// Whether an update of a placed pod changes what [`count`](Self::count) does. That the pod's node or requests
    /// have changed is known already.
    fn must_recount(&self, old: (&Pod, &Shape), new: (&Pod, &Shape)) -> bool {
        false
    }

    /// Takes in a watched object, or with `None` its deletion. Every allocator is offered every kind that `cluster`
    /// does not read itself.
    fn observe(&mut self, kind: Kind, key: &Key, content: Option<&Content>, cluster: &Cluster) -> Affected {
        Affected::Nothing
    }

    /// A name has got an id, which may be before its Node is seen.
    fn node_added(&mut self, node: NodeId, name: &str) {}

    /// The id is given up: the Node is gone, and so is everything on it.
    fn node_removed(&mut self, node: NodeId) {}

    fn shape_added(&mut self, shape: &Shape) {}

    fn next_deadline(&self) -> Option<Timestamp> {
        None
    }

    /// Returns a node for which time has changed something. It is called until there is none.
    fn tick(&mut self, now: Timestamp) -> Option<NodeId> {
        None
    }

    /// Whether the objects that a waiting pod refers to are there.
    fn dependencies(&self, pod: &Pod, cluster: &Cluster) -> Dependencies {
        Dependencies::None
    }

    /// Numbers the members of a group that differ in more than their shape tells, so that those with the same number
    /// are interchangeable. A group with a numbered member is woken by [`Affected::Pods`].
    fn classify(&self, members: &mut dyn Iterator<Item = PodId>, cluster: &Cluster) -> HashMap<PodId, usize> {
        HashMap::default()
    }

    /// Sets aside what a pod is to get on a node that has passed every filter, in a trial or for a commit.
    fn reserve(&mut self, id: PodId, pod: &Pod, node: &NodeSpec) {}

    /// Undoes [`reserve`](Self::reserve), also once the pod is bound. Returns whether anything was reserved.
    fn unreserve(&mut self, id: PodId) -> bool {
        false
    }

    /// Asks for the writes that provide what is reserved for the pods of a new commit.
    fn writes(&mut self, pods: &[PodId], effects: &mut Effects) {}

    /// One of those writes, for this object, has failed.
    fn write_failed(&mut self, object: &ObjectRef, error: &str) -> Affected {
        Affected::Nothing
    }

    /// Whether a pod has what was reserved for it. No required member is bound before all have.
    fn readiness(&self, id: PodId, node: &NodeSpec) -> Readiness {
        Readiness::Ready
    }

    /// How long a commit waits for that.
    fn timeout(&self, profile: ProfileId) -> Duration {
        Duration::ZERO
    }
}

/// In which way a pod is on a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    /// It is bound, or being bound.
    Placed,
    /// A trial has put it there.
    Tried,
    /// Resources are kept for it there.
    Nominated,
}

/// What a change in an allocator bears on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Affected {
    Nothing,
    /// Any pod's verdict on one node.
    Node(NodeId),
    /// Every node, for the pods that have dependencies, are classified, or wait in a commit.
    Pods,
}

/// From best to worst.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Dependencies {
    None,
    Resolved,
    /// The text names the object and the cause.
    Unresolved(String),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Readiness {
    Ready,
    Waiting(Dependency),
    Failed(Dependency),
}

impl Readiness {
    /// The first failure, or else the first wait.
    pub(crate) fn worst(all: impl Iterator<Item = Self>) -> Self {
        let mut worst = Self::Ready;
        for one in all {
            match one {
                Self::Failed(_) => return one,
                Self::Waiting(_) if worst == Self::Ready => worst = one,
                Self::Waiting(_) | Self::Ready => {}
            }
        }
        worst
    }
}

/// Every allocator that is [`Clone`] has this. A sandbox is a copy of the scheduler.
pub(crate) trait CloneAllocator {
    fn boxed_clone(&self) -> Box<dyn Allocator>;
}

impl<A: Allocator + Clone> CloneAllocator for A {
    fn boxed_clone(&self) -> Box<dyn Allocator> {
        Box::new(self.clone())
    }
}

impl Clone for Box<dyn Allocator> {
    fn clone(&self) -> Self {
        (**self).boxed_clone()
    }
}
