//! Which nodes have which container images.

use std::{collections::BTreeMap, sync::Arc};

use fixedbitset::FixedBitSet;
use foldhash::HashMap;

use crate::base::{Arena, Id, ImageId, NodeId, Shared, row};

#[derive(Debug, Clone)]
pub(crate) struct Image {
    name: Arc<str>,
    /// As the first node to have it reported.
    pub bytes: i64,
    pub copies: usize,
    nodes: FixedBitSet,
}

impl Image {
    pub(crate) fn is_on(&self, node: NodeId) -> bool {
        self.nodes.contains(node.index())
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Images {
    images: Arena<ImageId, Image>,
    by_name: Shared<HashMap<Arc<str>, ImageId>>,
    /// Each node's, in the order of their names.
    on_node: Vec<Arc<[ImageId]>>,
}

impl Images {
    pub(crate) fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    /// The image of this name, if any node has it.
    pub(crate) fn find(&self, name: &str) -> Option<&Image> {
        self.by_name.get(name).map(|id| &self.images[*id])
    }

    /// Returns whether that changed anything.
    pub(super) fn set(&mut self, node: NodeId, images: &BTreeMap<String, i64>) -> bool {
        let old = row(&mut self.on_node, node).clone();
        if old.iter().map(|id| &*self.images[*id].name).eq(images.keys()) {
            return false;
        }
        for id in old.iter() {
            self.remove_copy(*id, node);
        }
        self.on_node[node.index()] =
            images.iter().map(|(name, bytes)| self.add_copy(name, *bytes, node)).collect();
        true
    }

    fn add_copy(&mut self, name: &str, bytes: i64, node: NodeId) -> ImageId {
        let id = self.by_name.get(name).copied().unwrap_or_else(|| {
            let name: Arc<str> = name.into();
            let id =
                self.images.insert(Image { name: name.clone(), bytes, copies: 0, nodes: FixedBitSet::new() });
            self.by_name.insert(name, id);
            id
        });
        let image = &mut self.images[id];
        image.copies += 1;
        image.nodes.grow_and_insert(node.index());
        id
    }

    fn remove_copy(&mut self, id: ImageId, node: NodeId) {
        let image = &mut self.images[id];
        image.copies -= 1;
        image.nodes.remove(node.index());
        if image.copies == 0 {
            self.by_name.remove(&self.images.remove(id).name);
        }
    }
}
