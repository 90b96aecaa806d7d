//! The controller's one decision, as a pure function: a PodGroup and its pods in, its status out.
//!
//! [`progress`] works out where the job stands, and [`render`] says that in the dialect's own terms. Counts are
//! derived afresh each time. The stored status supplies only what the pods can no longer tell: how a job ended,
//! and when things first happened.

mod member;
mod progress;
mod render;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use lockstep_apis::podgroup::{Dialect, PodGroup};
use lockstep_daemon::events::EventType;
pub(crate) use member::Member;
use progress::Progress;
pub(crate) use progress::Stage;
use serde_json::Value;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Derived {
    /// To pass to the next call as `last`.
    pub stage: Option<Stage>,
    /// A merge patch for the status, unless it is current.
    pub patch: Option<Value>,
    /// What has just happened, for an event once the patch is stored.
    pub milestone: Option<StatusEvent>,
    /// Why the group waits.
    pub warning: Option<StatusEvent>,
    /// When time alone will change the result.
    pub requeue_after: Option<Duration>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct StatusEvent {
    pub event_type: EventType,
    pub reason: &'static str,
    pub message: Arc<str>,
}

/// `last` is the stage that the previous call found. Not every dialect's status can tell all stages apart. An
/// `obstacle` says why its queue keeps the group out.
pub(crate) fn derive(
    (group, obstacle): (&PodGroup, Option<Arc<str>>),
    stored: &Value,
    last: Option<Stage>,
    members: &[Member],
    now: Timestamp,
) -> Derived {
    // kube-scheduler writes the condition of the native groups that it schedules.
    if group.dialect == Dialect::Native && !members.iter().any(|member| member.is_ours) {
        return Derived::default();
    }
    let history = if predates(stored, group) { &Value::Null } else { stored };
    let before = last.unwrap_or_else(|| render::stored_stage(group.dialect, history));
    let mut progress = Progress::of(group, members, before, now);
    if obstacle.is_some() && !progress.stage.has_started() && progress.live_bound == 0 {
        progress = Progress { is_kept_out: true, warning: obstacle, warns_in: None, ..progress };
    }
    let mut fields = render::status(group, &progress, history, now);
    fields.retain(|name, value| !says_the_same(&stored[name], value));

    Derived {
        stage: Some(progress.stage),
        milestone: milestone(before, &progress),
        patch: if fields.is_empty() { None } else { Some(fields.into()) },
        warning: progress.warning.map(|message| StatusEvent {
            event_type: EventType::Warning,
            reason: if group.spec.is_ok() { "Unschedulable" } else { "InvalidGangSetting" },
            message,
        }),
        requeue_after: progress.warns_in,
    }
}

/// Without a status subresource, a PodGroup that is created from an exported one brings that one's status along.
fn predates(stored: &Value, group: &PodGroup) -> bool {
    let start = stored["scheduleStartTime"].as_str().and_then(|text| text.parse::<Timestamp>().ok());
    start.is_some_and(|start| start < group.created)
}

fn milestone(before: Stage, progress: &Progress) -> Option<StatusEvent> {
    let Progress { live_bound: bound, succeeded, failed, minimum, .. } = progress;
    let (event_type, reason, message) = match progress.stage {
        stage if stage == before => return None,
        Stage::Scheduled | Stage::Running if !before.has_started() => (
            EventType::Normal,
            "Scheduled",
            format!("the group has started: {bound} bound, of a minimum of {minimum}"),
        ),
        Stage::Finished => {
            (EventType::Normal, "Finished", format!("the group has finished: {succeeded} succeeded"))
        }
        Stage::Failed => (
            EventType::Warning,
            "Failed",
            format!("the group has failed: {failed} failed, {succeeded} succeeded"),
        ),
        _ => return None,
    };
    Some(StatusEvent { event_type, reason, message: message.into() })
}

/// Another writer may store a zero where we would leave the field out.
fn says_the_same(stored: &Value, wanted: &Value) -> bool {
    stored == wanted || (wanted.is_null() && *stored == 0)
}
