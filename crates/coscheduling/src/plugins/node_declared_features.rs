//! Keeps a pod off nodes whose kubelet does not declare a feature that the pod needs.

use std::sync::Arc;

use lockstep_apis::{config, pod::Needs};

use super::{Plugin, Rejection, StaticFilter};
use crate::cluster::{Columns, NodeChange, NodeSpec};

pub(super) const NAME: &str = "NodeDeclaredFeatures";

pub(super) fn build(_: &config::Profile, _: &mut Columns) -> Plugin {
    Plugin::Static(Some(Arc::new(NodeDeclaredFeatures)), None)
}

struct NodeDeclaredFeatures;

impl StaticFilter for NodeDeclaredFeatures {
    fn wakes_on(&self) -> NodeChange {
        NodeChange::FEATURES
    }

    fn check<'a>(&self, needs: &Needs, node: &'a NodeSpec) -> Result<(), Rejection<'a>> {
        match needs.features.iter().find(|feature| !node.features.contains(feature)) {
            Some(missing) => Err(Rejection {
                filter: NAME,
                one: "does not declare the feature",
                many: "do not declare the feature",
                object: missing.name(),
            }),
            None => Ok(()),
        }
    }
}
