//! Keeps pods off the nodes that would be too busy with them, and prefers those that would be least busy.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use lockstep_apis::{
    colocation::{Aggregation, Percentages, Report, Thresholds, Tier},
    config,
};

use super::{LocalFilter, LocalScore, MAX_SCORE, Plugin, Rejection, share};
use crate::{
    allocators::load::{Gauge, Load, Tracked},
    base::NodeId,
    cluster::{Cluster, Columns, NodeChange, NodeSpec, Shape},
};

pub(super) const NAME: &str = "LoadAwareScheduling";

const EXPIRED: Rejection =
    Rejection { filter: NAME, one: "has", many: "have", object: "an expired NodeMetric" };

pub(super) fn build(_: &config::Profile, _: &mut Columns) -> Plugin {
    Plugin::Local(Some(Arc::new(LoadAware)), Some(Arc::new(LoadAware)))
}

struct LoadAware;

/// Which of a node's figures count.
#[derive(Clone, Copy)]
enum Basis {
    Average,
    Aggregate(Aggregation),
    ProdPods,
}

/// One node's load, as one kind of pod sees it.
struct NodeLoad<'a> {
    all: &'a Load,
    gauge: &'a Gauge,
    node: NodeId,
    spec: &'a NodeSpec,
    report: Option<&'a Report>,
    has_expired: bool,
    is_prod: bool,
}

impl<'a> NodeLoad<'a> {
    /// `None` for a node without a NodeMetric.
    fn of(all: &'a Load, shape: &Shape, cluster: &'a Cluster, node: NodeId) -> Option<Self> {
        let (gauge, reading) = all.read(shape.profile, node)?;
        Some(Self {
            all,
            spec: cluster.nodes().spec(node)?,
            report: reading.metric.report.as_ref(),
            has_expired: reading.has_expired(gauge),
            is_prod: shape.needs.usage_estimate.as_ref()?.tier == Tier::Prod,
            gauge,
            node,
        })
    }

    fn allocatable(&self, resource: &Tracked) -> i128 {
        let raw = self.spec.load.as_ref().map(|own| own.raw_allocatable.get(&resource.name));
        raw.filter(|raw| *raw > 0).unwrap_or_else(|| self.spec.allocatable.get(&resource.name)).into()
    }

    /// What the node is expected to use with the pods that it has.
    fn expected(&self, report: &Report, resource: &Tracked, basis: Basis) -> i128 {
        let sums = self.all.sums(self.node, resource.lane(matches!(basis, Basis::ProdPods)));
        let usage = match basis {
            Basis::Average => Some(&report.node),
            Basis::ProdPods => self.gauge.args.prod_includes_system.then_some(&report.system),
            Basis::Aggregate(wanted) => match report.aggregate(wanted) {
                None if wanted.duration.is_some() => return sums.estimated,
                found => found.or(Some(&report.node)),
            },
        };
        i128::from(usage.map_or(0, |usage| usage.get(&resource.name))) + sums.estimated + sums.correction
    }

    /// The one set that applies. A node's own sets replace the profile's.
    fn thresholds(&self) -> Option<(&'a Percentages, Basis)> {
        fn pick<'a, T>(load: &NodeLoad<'a>, set: fn(&Thresholds) -> &Option<T>) -> Option<&'a T> {
            let own = load.spec.load.as_ref().and_then(|own| set(&own.thresholds).as_ref());
            own.or(set(&load.gauge.args.thresholds).as_ref())
        }
        let prod = pick(self, |all| &all.prod).filter(|set| self.is_prod && set.has_any());
        let aggregated = pick(self, |all| &all.aggregated).filter(|(set, _)| set.has_any());
        (prod.map(|set| (set, Basis::ProdPods)))
            .or(aggregated.map(|(set, aggregation)| (set, Basis::Aggregate(*aggregation))))
            .or(pick(self, |all| &all.plain).map(|set| (set, Basis::Average)))
    }
}

/// `None` while no node's load counts.
fn reports(cluster: &Cluster) -> Option<&Load> {
    cluster.allocator::<Load>().filter(|load| load.has_reports() && !cluster.is_supposed_idle())
}

/// Calls `limit` with the slots that each threshold leaves, and with what to say if those are none.
fn limits<'a>(
    all: &'a Load,
    shape: &Shape,
    cluster: &'a Cluster,
    node: NodeId,
    mut limit: impl FnMut(u32, Rejection<'a>),
) {
    let is_daemon = shape.needs.usage_estimate.as_ref().is_some_and(|own| own.is_daemon);
    if is_daemon {
        return;
    }
    let Some(load) = NodeLoad::of(all, shape, cluster, node) else { return };
    let args = &load.gauge.args;
    if load.has_expired && args.filter_expired {
        return limit(if args.schedule_when_expired { u32::MAX } else { 0 }, EXPIRED);
    }
    let Some((report, (thresholds, basis))) = load.report.zip(load.thresholds()) else { return };
    for resource in &load.gauge.resources {
        let allocatable = load.allocatable(resource);
        let Some(threshold) = thresholds.get(&resource.name) else { continue };
        if allocatable <= 0 {
            continue;
        }
        // The most whose share, rounded to a whole percent, is within the threshold.
        let ceiling = ((2 * i128::from(threshold) + 1) * allocatable - 1) / 200;
        let (room, own) = (ceiling - load.expected(report, resource, basis), all.estimate(shape, resource));
        let slots = if room < 0 { 0 } else { room.checked_div(own.into()).unwrap_or(i128::MAX) };
        let excess = &resource.excess[usize::from(matches!(basis, Basis::Aggregate(_)))];
        limit(slots.try_into().unwrap_or(u32::MAX), Rejection::would(NAME, excess));
    }
}

impl LocalFilter for LoadAware {
    fn wakes_on(&self) -> NodeChange {
        NodeChange::LOAD_SETTINGS | NodeChange::ALLOCATOR | NodeChange::ALLOCATABLE | NodeChange::FREED
    }

    fn is_advice(&self) -> bool {
        true
    }

    fn limit(&self, shape: &Shape, cluster: &Cluster, nodes: &[NodeId], slots: &mut [u32]) {
        if let Some(all) = reports(cluster) {
            for (node, fewest) in nodes.iter().zip(slots) {
                limits(all, shape, cluster, *node, |slots, _| *fewest = slots.min(*fewest));
            }
        }
    }

    fn rejections<'a>(
        &self,
        shape: &Shape,
        cluster: &'a Cluster,
        node: NodeId,
        found: &mut Vec<Rejection<'a>>,
    ) {
        let Some(all) = reports(cluster) else { return };
        limits(all, shape, cluster, node, |slots, rejection| {
            if slots == 0 {
                found.push(rejection);
            }
        });
    }
}

impl LocalScore for LoadAware {
    fn score(&self, shape: &Shape, cluster: &Cluster, nodes: &[NodeId], scores: &mut [u32]) {
        if let Some(all) = reports(cluster) {
            for (node, own) in nodes.iter().zip(scores) {
                *own = score(all, shape, cluster, *node);
            }
        }
    }
}

fn score(all: &Load, shape: &Shape, cluster: &Cluster, node: NodeId) -> u32 {
    let load = NodeLoad::of(all, shape, cluster, node).filter(|load| !load.has_expired);
    let Some((load, report)) = load.as_ref().and_then(|own| Some((own, own.report?))) else {
        return 0;
    };
    let args = &load.gauge.args;
    let basis = match args.score_aggregation {
        _ if args.score_by_prod && load.is_prod => Basis::ProdPods,
        aggregation => aggregation.map_or(Basis::Average, Basis::Aggregate),
    };
    let (mut sum, mut weights, mut lowest) = (0, args.dominant_weight, MAX_SCORE);
    for resource in &load.gauge.resources {
        let (allocatable, weight) =
            (load.allocatable(resource), args.weights.get(&resource.name).unwrap_or(0));
        let used = load.expected(report, resource, basis) + i128::from(all.estimate(shape, resource));
        let score = share((allocatable - used).clamp(0, allocatable) as u64, allocatable as u64);
        sum += weight * score;
        weights += weight;
        if allocatable > 0 {
            lowest = lowest.min(score);
        }
    }
    (sum + args.dominant_weight * lowest).checked_div(weights).unwrap_or(0)
}
