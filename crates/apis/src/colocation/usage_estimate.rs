//! What a pod says about how much it will use, and how much that matters.

use jiff::Timestamp;

use super::Percentages;
use crate::{
    classes::{Qos, Tier},
    meta::Metadata,
    resources::Resources,
};

const SCALING_FACTORS: &str = "scheduling.koordinator.sh/load-estimated-scaling-factors";
const AFTER_SCHEDULED: &str = "scheduling.koordinator.sh/load-estimated-seconds-after-pod-scheduled";
const AFTER_INITIALIZED: &str = "scheduling.koordinator.sh/load-estimated-seconds-after-initialized";

/// The inputs for an estimate of a pod's usage, beside its requests.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct UsageEstimate {
    /// Its priority class.
    pub tier: Tier,
    /// Whether it is of class LSE, whose CPUs nobody else can use.
    pub has_exclusive_cpus: bool,
    /// Whether a DaemonSet owns it.
    pub is_daemon: bool,
    /// The sum of the limits that its containers have.
    pub limits: Resources,
    /// Its own scaling factors.
    pub factors: Percentages,
    /// Its own choice of how many seconds the estimate stands after it is bound.
    pub seconds_after_scheduled: Option<u32>,
    /// Its own choice of how many seconds the estimate stands after it is initialized.
    pub seconds_after_initialized: Option<u32>,
}

impl UsageEstimate {
    /// A malformed annotation counts as absent, as it does upstream.
    pub(crate) fn read(
        metadata: &Metadata,
        priority: i32,
        is_kube_best_effort: bool,
        limits: Resources,
    ) -> Self {
        let seconds = |key| metadata.annotation(key)?.trim().parse().ok();
        let factors = metadata.annotation(SCALING_FACTORS).and_then(|text| serde_json::from_str(text).ok());
        Self {
            tier: Tier::of_pod(metadata, priority, is_kube_best_effort),
            has_exclusive_cpus: Qos::of_labels(&metadata.labels) == Qos::Lse,
            is_daemon: metadata.owner_references.iter().any(|owner| &*owner.kind == "DaemonSet"),
            limits,
            factors: factors.unwrap_or_default(),
            seconds_after_scheduled: seconds(AFTER_SCHEDULED),
            seconds_after_initialized: seconds(AFTER_INITIALIZED),
        }
    }
}

/// When a pod was scheduled and initialized, in seconds of Unix time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ConditionTimes {
    /// When it was bound, or else created.
    pub scheduled: u32,
    /// When its init containers ended.
    pub initialized: Option<u32>,
}

impl ConditionTimes {
    /// Converts the times to seconds.
    pub fn new(scheduled: Timestamp, initialized: Option<Timestamp>) -> Self {
        let second = |time: Timestamp| time.as_second().clamp(0, u32::MAX.into()) as u32;
        Self { scheduled: second(scheduled), initialized: initialized.map(second) }
    }
}
