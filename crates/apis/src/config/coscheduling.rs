//! The arguments of the `Coscheduling` plugin, as Koordinator and scheduler-plugins spell them.

use std::time::Duration;

use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::{
    decode::{self, FieldError, FieldPath, GoDuration, Natural, Percent, Positive},
    duration,
    gang::MatchPolicy,
};

/// The defaults for gangs that do not choose for themselves, and the controller's concurrency.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CoschedulingArgs {
    /// The waiting time of a gang that sets none.
    pub default_timeout: Duration,
    /// The longest that a hold lasts without progress, whatever the gang's waiting time. Zero switches holds off.
    pub max_hold_time: Duration,
    /// For how long one namespace's holds may keep as much as the whole cluster idle.
    pub max_idle_time: Duration,
    /// How long a group waits before room is held for it. Zero is for ever.
    pub starvation_timeout: Duration,
    /// How long the room of a running gang's lost member is held for its replacement. Zero switches that off.
    pub replacement_hold_time: Duration,
    /// Whether a gang starts only once all of its `minResources` is free.
    pub wait_for_min_resources: bool,
    /// Whether the bound members of a gang that stays stalled or degraded are deleted, so that its controller can start again.
    pub evict_stalled_gangs: bool,
    /// How many PodGroups the controller reconciles at once; at least 1.
    pub controller_workers: usize,
    /// Whether gangs and plain pods may evict pods of lower priority.
    pub enable_preemption: bool,
    /// Whether a queue may evict pods to take back its share.
    pub enable_reclaim: bool,
    /// How long a job runs before it can be reclaimed for a queue that is above its minimum.
    pub reclaim_min_runtime: Duration,
    /// Whether placement follows the cluster's network topology.
    pub aware_network_topology: bool,
    /// The match policy of a gang that sets none. With `None`, that is the one that its dialect means.
    pub default_match_policy: Option<MatchPolicy>,
    /// Obsolete; kept so that it shows in the effective configuration.
    pub skip_check_schedule_cycle: bool,
}

impl Default for CoschedulingArgs {
    fn default() -> Self {
        Self {
            default_timeout: Duration::from_secs(600),
            max_hold_time: Duration::from_secs(900),
            max_idle_time: Duration::from_secs(4 * 3600),
            starvation_timeout: Duration::from_secs(300),
            replacement_hold_time: Duration::from_secs(300),
            wait_for_min_resources: true,
            evict_stalled_gangs: false,
            controller_workers: 1,
            enable_preemption: false,
            enable_reclaim: false,
            reclaim_min_runtime: Duration::from_secs(600),
            aware_network_topology: false,
            default_match_policy: None,
            skip_check_schedule_cycle: false,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Wire {
    default_timeout: Option<GoDuration>,
    default_timeout_seconds: Option<GoDuration>,
    controller_workers: Option<Positive>,
    #[serde(rename = "ControllerWorkers")]
    old_controller_workers: Option<Positive>,
    #[serde(deserialize_with = "match_policy")]
    default_match_policy: Option<MatchPolicy>,
    enable_preemption: bool,
    aware_network_topology: bool,
    skip_check_schedule_cycle: Option<bool>,
    #[serde(rename = "SkipCheckScheduleCycle")]
    old_skip_check_schedule_cycle: Option<bool>,
    max_hold_time: Option<GoDuration>,
    max_idle_time: Option<GoDuration>,
    starvation_timeout: Option<GoDuration>,
    replacement_hold_time: Option<GoDuration>,
    wait_for_min_resources: Option<bool>,
    enable_reclaim: bool,
    reclaim_min_runtime: Option<GoDuration>,
    evict_stalled_gangs: bool,
    // The rest are scheduler-plugins'.
    permit_waiting_time_seconds: Natural,
    pod_group_backoff_seconds: Option<Natural>,
    pod_group_reject_percentage: Option<Percent>,
    #[serde(rename = "deniedPGExpirationTimeSeconds")]
    denied_expiration_seconds: Option<Natural>,
    #[serde(rename = "podGroupGCIntervalSeconds")]
    gc_interval_seconds: Option<Natural>,
    pod_group_expiration_time_seconds: Option<Natural>,
    kube_master: String,
    kube_config_path: String,
}

impl CoschedulingArgs {
    pub(super) fn read(
        args: &Value,
        path: &FieldPath,
        warnings: &mut Vec<String>,
    ) -> Result<Self, FieldError> {
        let wire: Wire = decode::strict(args, path).map_err(with_upstream_phrase)?;
        wire.warn_of_unused(path, warnings);

        // scheduler-plugins takes zero seconds to mean its default.
        let permit_time = Duration::from_secs(wire.permit_waiting_time_seconds.0.into());
        let timeouts = [
            ("defaultTimeout", wire.default_timeout.map(|time| time.0)),
            ("defaultTimeoutSeconds", wire.default_timeout_seconds.map(|time| time.0)),
            ("permitWaitingTimeSeconds", Some(permit_time).filter(|time| !time.is_zero())),
        ];
        let workers = [
            ("controllerWorkers", wire.controller_workers.map(|count| count.0 as usize)),
            ("ControllerWorkers", wire.old_controller_workers.map(|count| count.0 as usize)),
        ];
        let skips = [
            ("skipCheckScheduleCycle", wire.skip_check_schedule_cycle),
            ("SkipCheckScheduleCycle", wire.old_skip_check_schedule_cycle),
        ];
        let default = Self::default();
        Ok(Self {
            default_timeout: one_value(&timeouts, args, path)?.unwrap_or(default.default_timeout),
            max_hold_time: wire.max_hold_time.map_or(default.max_hold_time, |time| time.0),
            max_idle_time: wire.max_idle_time.map_or(default.max_idle_time, |time| time.0),
            starvation_timeout: wire.starvation_timeout.map_or(default.starvation_timeout, |time| time.0),
            replacement_hold_time: wire
                .replacement_hold_time
                .map_or(default.replacement_hold_time, |time| time.0),
            wait_for_min_resources: wire.wait_for_min_resources.unwrap_or(default.wait_for_min_resources),
            evict_stalled_gangs: wire.evict_stalled_gangs,
            controller_workers: one_value(&workers, args, path)?.unwrap_or(default.controller_workers),
            enable_preemption: wire.enable_preemption,
            enable_reclaim: wire.enable_reclaim,
            reclaim_min_runtime: wire.reclaim_min_runtime.map_or(default.reclaim_min_runtime, |time| time.0),
            aware_network_topology: wire.aware_network_topology,
            default_match_policy: wire.default_match_policy,
            skip_check_schedule_cycle: one_value(&skips, args, path)?.unwrap_or(false),
        })
    }

    pub(super) fn to_json(&self) -> Value {
        json!({
            "defaultTimeout": duration::format(self.default_timeout),
            "maxHoldTime": duration::format(self.max_hold_time),
            "maxIdleTime": duration::format(self.max_idle_time),
            "starvationTimeout": duration::format(self.starvation_timeout),
            "replacementHoldTime": duration::format(self.replacement_hold_time),
            "waitForMinResources": self.wait_for_min_resources,
            "evictStalledGangs": self.evict_stalled_gangs,
            "controllerWorkers": self.controller_workers,
            "enablePreemption": self.enable_preemption,
            "enableReclaim": self.enable_reclaim,
            "reclaimMinRuntime": duration::format(self.reclaim_min_runtime),
            "awareNetworkTopology": self.aware_network_topology,
            "defaultMatchPolicy": self.default_match_policy.map(|policy| policy.to_string()).unwrap_or_default(),
            "skipCheckScheduleCycle": self.skip_check_schedule_cycle,
        })
    }
}

impl Wire {
    fn warn_of_unused(&self, path: &FieldPath, warnings: &mut Vec<String>) {
        const WHOLE_GANGS: &str = "a gang is planned whole, not pod by pod";
        const WAKES_BY_EVENT: &str = "a waiting gang is tried again when the cluster changes";
        const NO_EXPIRY: &str = "a gang is kept for as long as its objects exist";
        for (name, is_set, why) in [
            ("skipCheckScheduleCycle", self.skip_check_schedule_cycle == Some(true), WHOLE_GANGS),
            ("SkipCheckScheduleCycle", self.old_skip_check_schedule_cycle == Some(true), WHOLE_GANGS),
            ("podGroupBackoffSeconds", self.pod_group_backoff_seconds.is_some(), WAKES_BY_EVENT),
            ("podGroupRejectPercentage", self.pod_group_reject_percentage.is_some(), WHOLE_GANGS),
            ("deniedPGExpirationTimeSeconds", self.denied_expiration_seconds.is_some(), WAKES_BY_EVENT),
            ("podGroupGCIntervalSeconds", self.gc_interval_seconds.is_some(), NO_EXPIRY),
            ("podGroupExpirationTimeSeconds", self.pod_group_expiration_time_seconds.is_some(), NO_EXPIRY),
            ("kubeMaster", !self.kube_master.is_empty(), "use --master"),
            ("kubeConfigPath", !self.kube_config_path.is_empty(), "use --kubeconfig"),
        ] {
            if is_set {
                warnings.push(path.child(name).no_effect(why));
            }
        }
    }
}

/// The value of a setting that has several spellings, which must not contradict each other.
fn one_value<T: Copy + PartialEq>(
    spellings: &[(&str, Option<T>)],
    args: &Value,
    path: &FieldPath,
) -> Result<Option<T>, FieldError> {
    let mut given = spellings.iter().filter(|(_, value)| value.is_some());
    let Some(&(first, value)) = given.next() else { return Ok(None) };
    if let Some(&(other, _)) = given.find(|(_, other_value)| *other_value != value) {
        return Err(path.child(other).error(format!(
            "{} contradicts {first}, which is the same setting and says {}; keep one of them",
            args[other], args[first],
        )));
    }
    Ok(value)
}

fn match_policy<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<MatchPolicy>, D::Error> {
    decode::checked(deserializer, &format!("a match policy ({})", MatchPolicy::ALLOWED), |value| {
        if value == "" { Some(None) } else { value.as_str()?.parse().ok().map(Some) }
    })
}

/// Appends Koordinator's words for the same mistake, which people search for.
fn with_upstream_phrase(mut error: FieldError) -> FieldError {
    let field = match error.path.rsplit('.').next() {
        Some("defaultTimeout" | "defaultTimeoutSeconds") => "DefaultTimeoutSeconds",
        Some("controllerWorkers" | "ControllerWorkers") => "ControllerWorkers",
        _ => return error,
    };
    error.problem += &format!(" (coeSchedulingArgs {field} invalid)");
    error
}
