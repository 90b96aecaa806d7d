//! Files of Kubernetes objects, as people write them and as `kubectl get` prints them.

use crate::{context, node::Node, pod::Pod, podgroup::PodGroup, priority_class::PriorityClass};

/// An object of any kind that scheduling reads.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Object {
    /// A Node.
    Node(Box<Node>),
    /// A Pod.
    Pod(Box<Pod>),
    /// A PodGroup.
    PodGroup(Box<PodGroup>),
    /// A PriorityClass.
    PriorityClass(PriorityClass),
    /// Any other.
    Context(Box<context::Object>),
}
