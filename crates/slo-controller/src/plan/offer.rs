//! Whether a node offers batch resources, and whether a change of the amounts is worth a write.

use std::time::Duration;

use jiff::Timestamp;
use lockstep_apis::{
    colocation::{BatchOffer, ColocationNode, Load, NodeMetric, Report, Strategy},
    duration,
};

use super::{Past, Plan, Write};
use crate::{capacity::batch_capacity, cluster::Cluster, settings::Complaint};

/// Whether a node offers batch resources, or why not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    Offering,
    Disabled,
    NoReport,
    StaleReport,
    InvalidReport,
    /// There have been no valid settings since we started.
    Frozen,
}

impl Standing {
    pub(crate) const ALL: [Self; 6] = [
        Self::Offering,
        Self::Disabled,
        Self::NoReport,
        Self::StaleReport,
        Self::InvalidReport,
        Self::Frozen,
    ];

    pub(crate) fn label(self) -> &'static str {
        ["offering", "disabled", "no_report", "stale_report", "invalid_report", "frozen"][self as usize]
    }
}

pub(super) fn plan(
    plan: &mut Plan,
    strategy: Option<&Strategy>,
    node: &ColocationNode,
    cluster: &Cluster,
    past: &Past,
    now: Timestamp,
) {
    let degrade_after = strategy.map_or(Strategy::default().degrade_after, |own| own.degrade_after);
    let usable = match strategy {
        Some(strategy) if !strategy.enable => Err((Standing::Disabled, None)),
        _ => usable_report(cluster.metrics.get(&node.name).map(|own| &**own), degrade_after, now),
    };
    let (report, stale_at) = match usable {
        Ok(usable) => usable,
        Err((standing, cause)) => {
            plan.standing = Some(standing);
            plan.writes.extend((node.offer != BatchOffer::None).then_some(Write::Offer(None)));
            // A new node has no report either, which is no news.
            let has_lost_report = standing == Standing::NoReport && node.offer != BatchOffer::None;
            let cause =
                cause.or(has_lost_report.then(|| "the node has no report of its cpu and memory".into()));
            let complaint = |cause| Complaint {
                reason: "BatchResourcesWithdrawn",
                text: format!("{cause}, so it offers no batch resources"),
            };
            return plan.complaints.extend(cause.map(complaint));
        }
    };
    plan.review_at = Some(stale_at);
    let current = node.offer.whole();
    let fits = current.is_some_and(|current| current - node.capacity == Load::default());
    let Some(strategy) = strategy else {
        plan.standing = Some(Standing::Frozen);
        return plan.writes.extend((node.offer != BatchOffer::None && !fits).then_some(Write::Offer(None)));
    };

    plan.standing = Some(Standing::Offering);
    let wanted = batch_capacity(strategy, node, report, &cluster.residents(&node.name));
    let is_near = |old: i64, new: i64| old.abs_diff(new) as f64 <= old as f64 * strategy.diff_threshold;
    let is_small =
        fits && current.is_some_and(|old| is_near(old.cpu, wanted.cpu) && is_near(old.memory, wanted.memory));
    let put_off_until =
        past.offered_at.map(|time| after(time, strategy.update_after)).filter(|time| is_small && now < *time);
    match put_off_until {
        _ if current == Some(wanted) => {}
        Some(time) => plan.review_at = Some(time.min(stale_at)),
        None => plan.writes.push(Write::Offer(Some(wanted))),
    }
}

/// With the time from which it is stale. Otherwise the node's standing, and the cause if that is news.
fn usable_report(
    metric: Option<&NodeMetric>,
    degrade_after: Duration,
    now: Timestamp,
) -> Result<(&Report, Timestamp), (Standing, Option<String>)> {
    if let Some(fault) = metric.and_then(|metric| metric.fault.as_ref()) {
        return Err((Standing::InvalidReport, Some(format!("in the node's NodeMetric, {fault}"))));
    }
    let Some(metric @ NodeMetric { updated: Some(updated), report: Some(report), .. }) = metric else {
        return Err((Standing::NoReport, None));
    };
    let stale_at = after(*updated, degrade_after);
    if metric.is_from_the_future(now) {
        let cause = "in the node's NodeMetric, status.updateTime is over five minutes in the future";
        Err((Standing::InvalidReport, Some(cause.to_owned())))
    } else if stale_at <= now {
        Err((
            Standing::StaleReport,
            Some(format!("the node has not reported for {}", duration::format(degrade_after))),
        ))
    } else {
        Ok((report, stale_at))
    }
}

fn after(time: Timestamp, delay: Duration) -> Timestamp {
    time.checked_add(delay).unwrap_or(Timestamp::MAX)
}
