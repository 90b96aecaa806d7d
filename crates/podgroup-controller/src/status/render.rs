//! A job's progress in each dialect's own fields and phases, and back.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use lockstep_apis::podgroup::{Dialect, PodGroup};
use serde_json::{Map, Value, json};

use super::{Progress, Stage};

const NATIVE_CONDITION: &str = "PodGroupInitiallyScheduled";
const VOLCANO_CONDITIONS: [&str; 2] = ["Scheduled", "Unschedulable"];

/// Every field that we own in this dialect. `null` stands for one that must be absent.
pub(super) fn status(
    group: &PodGroup,
    progress: &Progress,
    stored: &Value,
    now: Timestamp,
) -> Map<String, Value> {
    let count = |count: usize| if count == 0 { Value::Null } else { count.into() };
    let mut fields = vec![
        ("running", count(progress.running)),
        ("succeeded", count(progress.succeeded)),
        ("failed", count(progress.failed)),
    ];
    match group.dialect {
        Dialect::Native => fields = vec![("conditions", native_conditions(progress, stored, now))],
        Dialect::Volcano => fields.extend([
            ("phase", volcano_phase(group, progress, stored).into()),
            ("conditions", volcano_conditions(group, progress, stored, now)),
        ]),
        dialect => {
            let start_time = stored["scheduleStartTime"]
                .as_str()
                .map_or_else(|| json!(progress.complete_since.map(Time)), Value::from);
            fields.extend([
                ("phase", coscheduling_phase(dialect, progress.stage).into()),
                ("occupiedBy", json!(progress.owners.as_deref().or(stored["occupiedBy"].as_str()))),
                ("scheduleStartTime", start_time),
            ]);
            if dialect == Dialect::Koordinator {
                fields.push(("scheduled", count(progress.bound)));
            }
        }
    }
    fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// The stage that a status shows, as far as its dialect can tell stages apart.
pub(super) fn stored_stage(dialect: Dialect, stored: &Value) -> Stage {
    if dialect == Dialect::Native {
        let is_scheduled =
            condition(stored, NATIVE_CONDITION).is_some_and(|condition| condition["status"] == "True");
        return if is_scheduled { Stage::Scheduled } else { Stage::Incomplete };
    }
    match stored["phase"].as_str().unwrap_or_default() {
        "PreScheduling" | "Scheduling" => Stage::Scheduling,
        "Scheduled" => Stage::Scheduled,
        "Running" => Stage::Running,
        "Finished" | "Completed" => Stage::Finished,
        "Failed" => Stage::Failed,
        _ => Stage::Incomplete,
    }
}

fn coscheduling_phase(dialect: Dialect, stage: Stage) -> &'static str {
    match stage {
        Stage::Incomplete => "Pending",
        Stage::Scheduled if dialect == Dialect::Koordinator => "Scheduled",
        Stage::Scheduling | Stage::Scheduled => "Scheduling",
        Stage::Running => "Running",
        Stage::Finished => "Finished",
        Stage::Failed => "Failed",
    }
}

/// Operators create no pods while the phase is `Pending`, so only a group that could not start stays there.
fn volcano_phase(group: &PodGroup, progress: &Progress, stored: &Value) -> &'static str {
    let was_running = stored["phase"] == "Running" || stored["phase"] == "Unknown";
    match progress.stage {
        Stage::Scheduled | Stage::Running => "Running",
        Stage::Finished | Stage::Failed if progress.live == 0 => "Completed",
        _ if progress.live_bound > 0
            && (was_running || progress.stage == Stage::Failed || progress.warning.is_some()) =>
        {
            "Unknown"
        }
        _ if group.spec.is_err() || progress.is_kept_out => "Pending",
        _ => "Inqueue",
    }
}

fn volcano_conditions(group: &PodGroup, progress: &Progress, stored: &Value, now: Timestamp) -> Value {
    let (kind, reason, message) = match (&progress.warning, progress.stage) {
        (_, stage) if stage.has_started() && progress.bound >= progress.minimum.max(1) => {
            ("Scheduled", "MinimumBound", "the group's minimum has been bound")
        }
        (_, stage) if stage.has_started() && condition(stored, "Scheduled").is_some() => {
            return stored["conditions"].clone();
        }
        (Some(message), _) if group.spec.is_err() => ("Unschedulable", "InvalidGangSetting", &**message),
        (Some(message), _) if progress.is_kept_out => ("Unschedulable", "NotEnoughResources", &**message),
        (Some(message), Stage::Incomplete) => ("Unschedulable", "NotEnoughTasks", &**message),
        (Some(message), _) if progress.lacks_a_role => ("Unschedulable", "NotEnoughPodsOfTask", &**message),
        (Some(message), _) => ("Unschedulable", "NotEnoughResources", &**message),
        (None, _) => return replace_conditions(stored, &VOLCANO_CONDITIONS, None),
    };
    let mut condition = new_condition(stored, kind, "True", reason, message, now);
    condition["transitionID"] =
        format!("{}@{}", group.object.uid, condition["lastTransitionTime"].as_str().unwrap_or_default())
            .into();
    replace_conditions(stored, &VOLCANO_CONDITIONS, Some(condition))
}

/// Once true, Kubernetes' condition never changes again.
fn native_conditions(progress: &Progress, stored: &Value, now: Timestamp) -> Value {
    let (status, reason, message) = match &progress.warning {
        _ if stored_stage(Dialect::Native, stored).has_started() => return stored["conditions"].clone(),
        _ if progress.stage.has_started() && progress.bound >= progress.minimum.max(1) => {
            ("True", "Scheduled", "the group's minimum has been bound")
        }
        Some(message) => ("False", "Unschedulable", &**message),
        None => return stored["conditions"].clone(),
    };
    replace_conditions(
        stored,
        &[NATIVE_CONDITION],
        Some(new_condition(stored, NATIVE_CONDITION, status, reason, message, now)),
    )
}

fn condition<'a>(stored: &'a Value, kind: &str) -> Option<&'a Value> {
    stored["conditions"].as_array()?.iter().find(|condition| condition["type"] == kind)
}

fn new_condition(
    stored: &Value,
    kind: &str,
    status: &str,
    reason: &str,
    message: &str,
    now: Timestamp,
) -> Value {
    let since = condition(stored, kind)
        .filter(|old| old["status"] == status)
        .and_then(|old| old["lastTransitionTime"].as_str());
    let since = since.map_or_else(|| json!(Time(now)), Value::from);
    json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": since})
}

/// Other writers' conditions stay, and so does the order, so that a status that is current compares equal.
fn replace_conditions(stored: &Value, ours: &[&str], mut new: Option<Value>) -> Value {
    let old = stored["conditions"].as_array().into_iter().flatten();
    let is_ours = |condition: &Value| ours.iter().any(|kind| condition["type"] == *kind);
    let mut conditions: Vec<_> =
        old.filter_map(|old| if is_ours(old) { new.take() } else { Some(old.clone()) }).collect();
    conditions.extend(new);
    if conditions.is_empty() { Value::Null } else { conditions.into() }
}
