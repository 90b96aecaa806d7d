//! Prefers the nodes that already have a pod's images. A rare image counts less, so that pods do not pile up.

use std::sync::Arc;

use lockstep_apis::config;

use super::{LocalScore, Plugin, share};
use crate::model::{Cluster, Columns, NodeId, Shape};

/// Less than this in all scores 0.
const LEAST_BYTES: i64 = 23 << 20;
/// This much per container has the best score.
const MOST_BYTES: i64 = 1000 << 20;

pub(super) fn build(_: &config::Profile, _: &mut Columns) -> Plugin {
    Plugin::Local(None, Some(Arc::new(ImageLocality)))
}

struct ImageLocality;

impl LocalScore for ImageLocality {
    fn score(&self, shape: &Shape, cluster: &Cluster, node: NodeId) -> u32 {
        let names = &shape.needs.images;
        if names.is_empty() || cluster.images.is_empty() {
            return 0;
        }
        let present = names.iter().filter_map(|name| cluster.images.find(name, node));
        let bytes = present
            .map(|image| (image.bytes as f64 * (image.copies as f64 / cluster.node_count() as f64)) as i64);
        let most = MOST_BYTES * names.len() as i64;
        let sum = bytes.fold(0, i64::saturating_add).clamp(LEAST_BYTES, most);
        share((sum - LEAST_BYTES) as u64, (most - LEAST_BYTES) as u64)
    }
}
