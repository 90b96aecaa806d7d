//! Prefers the nodes that already have a pod's images. A rare image counts less, so that pods do not pile up.

use std::sync::Arc;

use lockstep_apis::config;

use super::{BATCH, LocalScore, Plugin, share};
use crate::{
    base::NodeId,
    cluster::{Cluster, Columns, Shape},
};

/// Less than this in all scores 0.
const LEAST_BYTES: i64 = 23 << 20;
/// This much per container has the best score.
const MOST_BYTES: i64 = 1000 << 20;

pub(super) fn build(_: &config::Profile, _: &mut Columns) -> Plugin {
    Plugin::Local(None, Some(Arc::new(ImageLocality)))
}

struct ImageLocality;

impl LocalScore for ImageLocality {
    fn score(&self, shape: &Shape, cluster: &Cluster, nodes: &[NodeId], scores: &mut [u32]) {
        let names = &shape.needs.images;
        if names.is_empty() || cluster.nodes().images().is_empty() {
            return;
        }
        let mut sums = [0i64; BATCH];
        for image in names.iter().filter_map(|name| cluster.nodes().images().find(name)) {
            let bytes = (image.bytes as f64 * (image.copies as f64 / cluster.nodes().len() as f64)) as i64;
            for (_, sum) in nodes.iter().zip(&mut sums).filter(|(node, _)| image.is_on(**node)) {
                *sum = sum.saturating_add(bytes);
            }
        }
        let most = MOST_BYTES * names.len() as i64;
        for (score, sum) in scores.iter_mut().zip(sums) {
            *score = share((sum.clamp(LEAST_BYTES, most) - LEAST_BYTES) as u64, (most - LEAST_BYTES) as u64);
        }
    }
}
