//! A pod's `nodeSelector` and node affinity, and the affinity that its profile and its queue add.

use std::sync::Arc;

use lockstep_apis::{
    config,
    pod::Needs,
    selector::{self, Selectable},
};

use super::{Plugin, Rejection, StaticFilter, StaticScore, cross::Layouts, share};
use crate::{
    base::Id,
    cluster::{Columns, NodeChange, NodeSpec, Nodes},
};

pub(super) const NAME: &str = "NodeAffinity";

/// A shortlist pays off if it has at most one in this many nodes.
const SHORTLIST_DIVISOR: usize = 4;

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
    fn shortlist(&self, needs: &Needs, nodes: &Nodes, layouts: &mut Layouts) -> Option<Vec<usize>> {
        let mut lists = Vec::new();
        let selected = needs.node_selector.iter().map(|(key, value)| (&**key, std::slice::from_ref(value)));
        for (key, values) in selected.chain(needs.node_affinity.anchors()) {
            let count: usize = values.iter().map(|value| layouts.nodes_with(key, value, nodes).len()).sum();
            if count <= nodes.len() / SHORTLIST_DIVISOR {
                lists.push(
                    values.iter().flat_map(|value| layouts.nodes_with(key, value, nodes).to_vec()).collect(),
                );
            }
        }
        if let Some(names) = needs.node_affinity.node_names() {
            lists.push(names.iter().filter_map(|name| nodes.find_existing(name)).map(Id::index).collect());
        }
        let mut shortest: Vec<usize> = lists.into_iter().min_by_key(Vec::len)?;
        shortest.sort_unstable();
        shortest.dedup();
        Some(shortest)
    }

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
        } else if needs.queue_affinity.as_ref().is_some_and(|own| !own.admits(node)) {
            "the node groups of the pod's queue"
        } else {
            return Ok(());
        };
        Err(Rejection { filter: NAME, one: "does not match", many: "do not match", object })
    }
}

impl StaticScore for NodeAffinity {
    fn raw(&self, needs: &Needs, node: &NodeSpec) -> u32 {
        let of_queue = needs.queue_affinity.as_ref().map_or(0, |own| own.preference(node));
        self.added.preference(node) + needs.node_affinity.preference(node) + of_queue
    }

    fn normalize(&self, raw: u32, highest: u32) -> u32 {
        share(raw.into(), highest.into())
    }
}
