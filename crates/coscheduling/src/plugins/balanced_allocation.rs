//! Prefers the nodes on which a pod would leave the resources equally used.

use std::sync::Arc;

use lockstep_apis::{
    config,
    resources::{CPU, EPHEMERAL_STORAGE, MEMORY},
};

use super::{LocalScore, MAX_SCORE, Plugin};
use crate::{
    base::{ColumnId, NodeId},
    cluster::{Cluster, Column, Columns, Shape},
};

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
    fn weighs_requests(&self) -> bool {
        true
    }

    fn score(&self, shape: &Shape, cluster: &Cluster, nodes: &[NodeId], scores: &mut [u32]) {
        let requests = self.0.iter().map(|resource| (resource, shape.footprint.amount(resource.column)));
        if requests.clone().all(|(_, own)| own == 0) {
            return;
        }
        let counted = requests.filter(|(resource, own)| *own > 0 || resource.counts_unrequested);
        let counted = counted.map(|(resource, own)| (&cluster.columns()[resource.column], own));
        let mut first = counted.clone();
        let pair = match (first.next(), first.next(), first.next()) {
            (Some(one), Some(other), None) => Some((one, other)),
            _ => None,
        };
        for (&node, score) in nodes.iter().zip(scores) {
            let fraction = |(column, own)| fraction(column, own, node);
            let deviation = match pair {
                Some((one, other)) => fraction(one).zip(fraction(other)).map_or(0.0, deviation_of_two),
                None => deviation(counted.clone().filter_map(fraction)),
            };
            *score = ((1.0 - deviation) * f64::from(MAX_SCORE)) as u32;
        }
    }
}

/// How much of a resource would be used, if the node has it.
fn fraction(column: &Column, own: i64, node: NodeId) -> Option<f64> {
    let cell = column.at(node);
    (cell.allocatable > 0).then(|| (own.saturating_add(cell.used) as f64 / cell.allocatable as f64).min(1.0))
}

/// The arithmetic is kube-scheduler's, step by step: a last bit can decide how a score is rounded.
fn deviation(fractions: impl Iterator<Item = f64> + Clone) -> f64 {
    let mut first = fractions.clone();
    match (first.next(), first.next(), first.next()) {
        (_, None, _) | (None, ..) => 0.0,
        (Some(one), Some(other), None) => deviation_of_two((one, other)),
        _ => {
            let count = fractions.clone().count() as f64;
            let mean = fractions.clone().sum::<f64>() / count;
            (fractions.map(|fraction| (fraction - mean) * (fraction - mean)).sum::<f64>() / count).sqrt()
        }
    }
}

fn deviation_of_two((one, other): (f64, f64)) -> f64 {
    ((one - other) / 2.0).abs()
}
