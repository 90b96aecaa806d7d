//! Prefers the nodes on which a pod would leave the resources equally used.

use std::sync::Arc;

use lockstep_apis::{
    config,
    resources::{CPU, EPHEMERAL_STORAGE, MEMORY},
};

use super::{LocalScore, MAX_SCORE, Plugin};
use crate::model::{Cluster, ColumnId, Columns, NodeId, Shape};

pub(super) fn build(config: &config::Profile, columns: &mut Columns) -> Plugin {
    let resources = config.balanced_allocation.resources.iter().map(|resource| Resource {
        column: columns.acquire(&resource.name),
        counts_unrequested: [CPU, MEMORY, EPHEMERAL_STORAGE].contains(&&*resource.name),
    });
    Plugin::Local(None, Some(Arc::new(BalancedAllocation(resources.collect()))))
}

struct BalancedAllocation(Vec<Resource>);

struct Resource {
    column: ColumnId,
    counts_unrequested: bool,
}

impl LocalScore for BalancedAllocation {
    // The arithmetic is kube-scheduler's, step by step: a last bit can decide how a score is rounded.
    fn score(&self, shape: &Shape, cluster: &Cluster, node: NodeId) -> u32 {
        if self.0.iter().all(|resource| shape.footprint.amount(resource.column) == 0) {
            return 0;
        }
        let fractions = self.0.iter().filter_map(|&Resource { column, counts_unrequested }| {
            let (own, capacity) = (shape.footprint.amount(column), cluster.columns.allocatable(column, node));
            let used = own.saturating_add(cluster.columns.used(column, node));
            (capacity > 0 && (own > 0 || counts_unrequested))
                .then(|| (used as f64 / capacity as f64).min(1.0))
        });
        let mut first = fractions.clone();
        let deviation = match (first.next(), first.next(), first.next()) {
            (_, None, _) | (None, ..) => 0.0,
            (Some(one), Some(other), None) => ((one - other) / 2.0).abs(),
            _ => {
                let count = fractions.clone().count() as f64;
                let mean = fractions.clone().sum::<f64>() / count;
                (fractions.map(|fraction| (fraction - mean) * (fraction - mean)).sum::<f64>() / count).sqrt()
            }
        };
        ((1.0 - deviation) * f64::from(MAX_SCORE)) as u32
    }
}
