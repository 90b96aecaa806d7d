//! Whether a node offers batch resources, and whether a change of the amounts is worth a write.

use std::time::Duration;

use jiff::Timestamp;
use lockstep_apis::{
    colocation::{BatchOffer, ColocationNode, Load, NodeMetric, Report, Strategy},
    duration,
};

use super::{History, NodeObjects, Plan, Write};
use crate::{capacity::batch_capacity, settings::Warning};

/// Whether a node offers batch resources, or why not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OfferState {
    Offering,
    Disabled,
    NoReport,
    StaleReport,
    InvalidReport,
    /// There have been no valid settings since we started.
    Frozen,
}

impl OfferState {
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
    objects: &NodeObjects,
    history: &History,
    now: Timestamp,
) {
    let degrade_after = strategy.map_or(Strategy::default().degrade_after, |strategy| strategy.degrade_after);
    let usable = match strategy {
        Some(strategy) if !strategy.enable => Err((OfferState::Disabled, None)),
        _ => usable_report(objects.metric, degrade_after, now),
    };
    let (report, stale_at) = match usable {
        Ok(usable) => usable,
        Err((state, mut cause)) => {
            plan.state = Some(state);
            if node.offer != BatchOffer::None {
                plan.writes.push(Write::Offer(None));
                // Only a node that had an offer has lost its report. A new node has none yet.
                if state == OfferState::NoReport {
                    cause = Some("the node has no report of its cpu and memory".to_owned());
                }
            }
            if let Some(cause) = cause {
                let text = format!("{cause}, so it offers no batch resources");
                plan.warnings.push(Warning { reason: "BatchResourcesWithdrawn", text });
            }
            return;
        }
    };
    plan.requeue_at = Some(stale_at);
    let current = node.offer.whole();
    let fits = current.is_some_and(|current| current - node.capacity == Load::default());
    let Some(strategy) = strategy else {
        plan.state = Some(OfferState::Frozen);
        if node.offer != BatchOffer::None && !fits {
            plan.writes.push(Write::Offer(None));
        }
        return;
    };

    plan.state = Some(OfferState::Offering);
    let wanted = batch_capacity(strategy, node, report, &objects.pods);
    let is_near = |old: i64, new: i64| old.abs_diff(new) as f64 <= old as f64 * strategy.diff_threshold;
    let is_small =
        fits && current.is_some_and(|old| is_near(old.cpu, wanted.cpu) && is_near(old.memory, wanted.memory));
    if current == Some(wanted) {
        return;
    }
    match history.offered_at.map(|time| after(time, strategy.update_after)) {
        Some(not_before) if is_small && now < not_before => plan.requeue_at = Some(not_before.min(stale_at)),
        _ => plan.writes.push(Write::Offer(Some(wanted))),
    }
}

/// The report and the time from which it is stale. Otherwise the node's state, and the cause if it deserves an event.
fn usable_report(
    metric: Option<&NodeMetric>,
    degrade_after: Duration,
    now: Timestamp,
) -> Result<(&Report, Timestamp), (OfferState, Option<String>)> {
    if let Some(fault) = metric.and_then(|metric| metric.fault.as_ref()) {
        return Err((OfferState::InvalidReport, Some(format!("in the node's NodeMetric, {fault}"))));
    }
    let Some(metric @ NodeMetric { updated: Some(updated), report: Some(report), .. }) = metric else {
        return Err((OfferState::NoReport, None));
    };
    let stale_at = after(*updated, degrade_after);
    if metric.is_from_the_future(now) {
        let cause = "in the node's NodeMetric, status.updateTime is over five minutes in the future";
        Err((OfferState::InvalidReport, Some(cause.to_owned())))
    } else if stale_at <= now {
        Err((
            OfferState::StaleReport,
            Some(format!("the node has not reported for {}", duration::format(degrade_after))),
        ))
    } else {
        Ok((report, stale_at))
    }
}

fn after(time: Timestamp, delay: Duration) -> Timestamp {
    time.checked_add(delay).unwrap_or(Timestamp::MAX)
}
