//! A pod's `nodeSelector` and node affinity, and the affinity that its profile adds.

use std::sync::Arc;

use lockstep_apis::{
    config,
    pod::Needs,
    selector::{self, Selectable},
};

use super::{Plugin, Rejection, StaticFilter, StaticScore, share};
use crate::cluster::{Columns, NodeChange, NodeSpec};

pub(super) const NAME: &str = "NodeAffinity";

pub(super) fn build(config: &config::Profile, _: &mut Columns) -> Plugin {
    let plugin = Arc::new(NodeAffinity { added: config.added_affinity.clone().unwrap_or_default() });
    Plugin::Static(Some(plugin.clone()), Some(plugin))
}

struct NodeAffinity {
    added: selector::NodeAffinity,
}

pub(super) fn meets_node_selector(needs: &Needs, node: &NodeSpec) -> bool {
    needs.node_selector.iter().all(|(key, value)| node.label(key) == Some(value))
}

impl StaticFilter for NodeAffinity {
    fn wakes_on(&self) -> NodeChange {
        NodeChange::LABELS
    }

    fn check<'a>(&self, needs: &Needs, node: &'a NodeSpec) -> Result<(), Rejection<'a>> {
        let object = if !self.added.admits(node) {
            "the scheduler profile's node affinity"
        } else if !meets_node_selector(needs, node) {
            "the pod's nodeSelector"
        } else if !needs.node_affinity.admits(node) {
            "the pod's node affinity"
        } else {
            return Ok(());
        };
        Err(Rejection { filter: NAME, one: "does not match", many: "do not match", object })
    }
}

impl StaticScore for NodeAffinity {
    fn raw(&self, needs: &Needs, node: &NodeSpec) -> u32 {
        self.added.preference(node) + needs.node_affinity.preference(node)
    }

    fn normalize(&self, raw: u32, highest: u32) -> u32 {
        share(raw.into(), highest.into())
    }
}
