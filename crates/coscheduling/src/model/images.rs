//! Which nodes have which container images.

use std::{collections::BTreeMap, sync::Arc};

use fixedbitset::FixedBitSet;
use foldhash::HashMap;

use super::{NodeId, columns::row};
use crate::arena::Id;

#[derive(Debug, Clone)]
pub(crate) struct Image {
    /// As the first node to have it reported.
    pub bytes: i64,
    pub copies: usize,
    nodes: FixedBitSet,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Images {
    by_name: HashMap<Arc<str>, Image>,
    /// Each node's, in the order of their names.
    on_node: Vec<Vec<Arc<str>>>,
}

impl Images {
    pub(crate) fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    /// The image of this name, if the node has it.
    pub(crate) fn find(&self, name: &str, node: NodeId) -> Option<&Image> {
        self.by_name.get(name).filter(|image| image.nodes.contains(node.index()))
    }

    /// Returns whether that changed anything.
    pub(super) fn set(&mut self, node: NodeId, images: &BTreeMap<String, i64>) -> bool {
        let names = row(&mut self.on_node, node);
        if names.iter().map(|name| &**name).eq(images.keys()) {
            return false;
        }
        for name in names.drain(..) {
            if let Some(image) = self.by_name.get_mut(&name) {
                image.copies -= 1;
                image.nodes.remove(node.index());
                if image.copies == 0 {
                    self.by_name.remove(&name);
                }
            }
        }
        for (name, &bytes) in images {
            let entry = self.by_name.entry(name.as_str().into());
            names.push(entry.key().clone());
            let image = entry.or_insert(Image { bytes, copies: 0, nodes: FixedBitSet::new() });
            image.copies += 1;
            image.nodes.grow_and_insert(node.index());
        }
        true
    }
}
