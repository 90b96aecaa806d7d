//! The arguments of the `Coscheduling` plugin, as Koordinator and scheduler-plugins spell them.

use std::time::Duration;

use serde_json::{Value, json};

use super::ConfigError;
use super::field::Field;
use crate::duration;
use crate::gang::MatchPolicy;

const FIELDS: &[&str] = &[
    "apiVersion",
    "kind",
    "defaultTimeout",
    "defaultTimeoutSeconds",
    "controllerWorkers",
    "ControllerWorkers",
    "defaultMatchPolicy",
    "enablePreemption",
    "awareNetworkTopology",
    "skipCheckScheduleCycle",
    "SkipCheckScheduleCycle",
    "maxHoldTime",
    "starvationTimeout",
    "evictStalledGangs",
    // The rest are scheduler-plugins'.
    "permitWaitingTimeSeconds",
    "podGroupBackoffSeconds",
    "podGroupRejectPercentage",
    "deniedPGExpirationTimeSeconds",
    "podGroupGCIntervalSeconds",
    "podGroupExpirationTimeSeconds",
    "kubeMaster",
    "kubeConfigPath",
];

/// The defaults for gangs that do not choose for themselves, and the controller's concurrency.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CoschedulingArgs {
    /// The waiting time of a gang that sets none.
    pub default_timeout: Duration,
    /// The longest that room is held for a gang, whatever its waiting time. Zero switches holds off.
    pub max_hold_time: Duration,
    /// How long a group waits before room is held for it. Zero is for ever.
    pub starvation_timeout: Duration,
    /// Whether the bound members of a gang that is stalled are deleted, so that its controller can start again.
    pub evict_stalled_gangs: bool,
    /// How many PodGroups the controller reconciles at once; at least 1.
    pub controller_workers: usize,
    /// Whether gangs and plain pods may evict pods of lower priority.
    pub enable_preemption: bool,
    /// Whether placement follows the cluster's network topology.
    pub aware_network_topology: bool,
    /// The match policy of a gang that sets none.
    pub default_match_policy: MatchPolicy,
    /// Obsolete; kept so that it shows in the effective configuration.
    pub skip_check_schedule_cycle: bool,
}

impl Default for CoschedulingArgs {
    fn default() -> Self {
        Self {
            default_timeout: Duration::from_secs(600),
            max_hold_time: Duration::from_secs(900),
            starvation_timeout: Duration::from_secs(300),
            evict_stalled_gangs: false,
            controller_workers: 1,
            enable_preemption: false,
            aware_network_topology: false,
            default_match_policy: MatchPolicy::default(),
            skip_check_schedule_cycle: false,
        }
    }
}

/// One name of a setting, and how to read the value under that name.
type Spelling<T> = (&'static str, fn(&Field) -> Result<Option<T>, ConfigError>);

impl CoschedulingArgs {
    pub(super) fn read(args: &Field, warnings: &mut Vec<String>) -> Result<Self, ConfigError> {
        args.expect_fields(FIELDS)?;
        check_unused(args, warnings)?;

        let timeout = agreed(
            args,
            &[
                ("defaultTimeout", timeout),
                ("defaultTimeoutSeconds", timeout),
                ("permitWaitingTimeSeconds", seconds),
            ],
        )?;
        let workers = agreed(args, &[("controllerWorkers", workers), ("ControllerWorkers", workers)])?;
        let skip = agreed(args, &[("skipCheckScheduleCycle", switch), ("SkipCheckScheduleCycle", switch)])?;
        let policy = args
            .get("defaultMatchPolicy")
            .parsed(format_args!("a match policy ({})", MatchPolicy::ALLOWED), |text| text.parse().ok())?;

        let default = Self::default();
        Ok(Self {
            default_timeout: timeout.unwrap_or(default.default_timeout),
            max_hold_time: args.get("maxHoldTime").duration()?.unwrap_or(default.max_hold_time),
            starvation_timeout: args
                .get("starvationTimeout")
                .duration()?
                .unwrap_or(default.starvation_timeout),
            evict_stalled_gangs: args.get("evictStalledGangs").boolean()?.unwrap_or(false),
            controller_workers: workers.unwrap_or(default.controller_workers),
            enable_preemption: args.get("enablePreemption").boolean()?.unwrap_or(false),
            aware_network_topology: args.get("awareNetworkTopology").boolean()?.unwrap_or(false),
            default_match_policy: policy.unwrap_or(default.default_match_policy),
            skip_check_schedule_cycle: skip.unwrap_or(false),
        })
    }

    pub(super) fn to_json(&self) -> Value {
        json!({
            "defaultTimeout": duration::format(self.default_timeout),
            "maxHoldTime": duration::format(self.max_hold_time),
            "starvationTimeout": duration::format(self.starvation_timeout),
            "evictStalledGangs": self.evict_stalled_gangs,
            "controllerWorkers": self.controller_workers,
            "enablePreemption": self.enable_preemption,
            "awareNetworkTopology": self.aware_network_topology,
            "defaultMatchPolicy": self.default_match_policy,
            "skipCheckScheduleCycle": self.skip_check_schedule_cycle,
        })
    }
}

/// Reads a setting that has several names, which must not contradict each other.
fn agreed<T: PartialEq>(args: &Field, spellings: &[Spelling<T>]) -> Result<Option<T>, ConfigError> {
    let mut first: Option<(&str, T)> = None;
    for (name, read) in spellings {
        let field = args.get(name);
        match (read(&field)?, &first) {
            (Some(value), None) => first = Some((name, value)),
            (Some(value), Some((other, other_value))) if value != *other_value => {
                return Err(field.error(format!(
                    "{} contradicts {other}, which is the same setting and says {}; keep one of them",
                    field.found(),
                    args.get(other).found(),
                )));
            }
            _ => {}
        }
    }
    Ok(first.map(|(_, value)| value))
}

fn timeout(field: &Field) -> Result<Option<Duration>, ConfigError> {
    field.duration().map_err(|error| with_phrase(error, "coeSchedulingArgs DefaultTimeoutSeconds invalid"))
}

/// scheduler-plugins takes zero seconds to mean its default.
fn seconds(field: &Field) -> Result<Option<Duration>, ConfigError> {
    Ok(field.integer(0..=u32::MAX)?.filter(|it| *it > 0).map(|it| Duration::from_secs(it.into())))
}

fn workers(field: &Field) -> Result<Option<usize>, ConfigError> {
    field
        .integer(1..=u32::MAX as usize)
        .map_err(|error| with_phrase(error, "coeSchedulingArgs ControllerWorkers invalid"))
}

fn switch(field: &Field) -> Result<Option<bool>, ConfigError> {
    field.boolean()
}

/// Appends Koordinator's words for the same mistake, which people search for.
fn with_phrase(mut error: ConfigError, phrase: &str) -> ConfigError {
    if let ConfigError::Field { problem, .. } = &mut error {
        *problem = format!("{problem} ({phrase})");
    }
    error
}

fn check_unused(args: &Field, warnings: &mut Vec<String>) -> Result<(), ConfigError> {
    const WHOLE_GANGS: &str = "a gang is planned whole, not pod by pod";
    const WAKES_BY_EVENT: &str = "a waiting gang is tried again when the cluster changes";
    const NO_EXPIRY: &str = "a gang is kept for as long as its objects exist";
    for name in ["skipCheckScheduleCycle", "SkipCheckScheduleCycle"] {
        let field = args.get(name);
        if field.boolean()? == Some(true) {
            warnings.push(field.no_effect(WHOLE_GANGS));
        }
    }
    for (name, max, why) in [
        ("podGroupBackoffSeconds", u32::MAX, WAKES_BY_EVENT),
        ("podGroupRejectPercentage", 100, WHOLE_GANGS),
        ("deniedPGExpirationTimeSeconds", u32::MAX, WAKES_BY_EVENT),
        ("podGroupGCIntervalSeconds", u32::MAX, NO_EXPIRY),
        ("podGroupExpirationTimeSeconds", u32::MAX, NO_EXPIRY),
    ] {
        let field = args.get(name);
        if field.integer(0..=max)?.is_some() {
            warnings.push(field.no_effect(why));
        }
    }
    for (name, why) in [("kubeMaster", "use --master"), ("kubeConfigPath", "use --kubeconfig")] {
        let field = args.get(name);
        if field.text()?.is_some() {
            warnings.push(field.no_effect(why));
        }
    }
    Ok(())
}
