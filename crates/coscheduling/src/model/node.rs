//! What a node is, apart from what it holds.

use std::{ops::BitOr, sync::Arc};

use lockstep_apis::{
    colocation::NodeLoadSettings, features::Feature, node::Node, resources::Resources, selector::Selectable,
    taint::Taint,
};

use super::Labels;
use crate::arena::id;

id!(NodeId);

pub(crate) const HOSTNAME: &str = "kubernetes.io/hostname";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NodeSpec {
    pub name: Arc<str>,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
    /// Why it takes no new pod at all.
    pub unresolvable: Option<String>,
    pub allocatable: Resources,
    pub features: Vec<Feature>,
    pub load: Option<Box<NodeLoadSettings>>,
}

impl NodeSpec {
    pub(super) fn new(node: Node, labels: Labels) -> Self {
        Self {
            name: node.name,
            labels,
            taints: node.taints,
            unschedulable: node.unschedulable,
            unresolvable: node.unresolvable,
            allocatable: node.allocatable,
            features: node.features,
            load: node.load,
        }
    }

    pub(super) fn change_from(&self, old: &Self) -> NodeChange {
        let differences = [
            (self.labels != old.labels, NodeChange::LABELS),
            (self.taints != old.taints, NodeChange::TAINTS),
            (self.unschedulable != old.unschedulable, NodeChange::CORDON),
            (self.allocatable != old.allocatable, NodeChange::ALLOCATABLE),
            (self.unresolvable != old.unresolvable, NodeChange::CORDON),
            (self.features != old.features, NodeChange::FEATURES),
            (self.load != old.load, NodeChange::LOAD),
        ];
        differences
            .into_iter()
            .filter(|(differs, _)| *differs)
            .fold(NodeChange::NONE, |all, (_, one)| all | one)
    }
}

impl Selectable for NodeSpec {
    fn name(&self) -> &str {
        &self.name
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key)
    }
}

/// A set of the things that can happen to a node. Filters name those that can change their answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct NodeChange(u8);

impl NodeChange {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const ADDED: Self = Self(1);
    pub(crate) const LABELS: Self = Self(1 << 1);
    pub(crate) const TAINTS: Self = Self(1 << 2);
    /// Its cordon or its obstacle.
    pub(crate) const CORDON: Self = Self(1 << 3);
    pub(crate) const ALLOCATABLE: Self = Self(1 << 4);
    pub(crate) const ROOM_FREED: Self = Self(1 << 5);
    pub(crate) const LOAD: Self = Self(1 << 6);
    pub(crate) const FEATURES: Self = Self(1 << 7);

    pub(crate) fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for NodeChange {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
