//! The arguments of Koordinator's `ElasticQuota` plugin.

use std::time::Duration;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::{
    decode::{self, FieldError, FieldPath, GoDuration},
    duration,
    queue::{Amounts, amounts},
};

/// The limits of Koordinator's own two quotas, and its switches for reclaim.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ElasticQuotaArgs {
    /// The `max` of `koordinator-default-quota`, unless that exists as an object.
    pub default_max: Amounts,
    /// The same for `koordinator-system-quota`.
    pub system_max: Amounts,
    /// With `false`, nothing is ever reclaimed.
    pub enable_runtime_quota: bool,
    /// Switches reclaim on.
    pub monitor_all_quotas: bool,
    /// How long a group then waits before it reclaims.
    pub delay_evict_time: Duration,
}

impl Default for ElasticQuotaArgs {
    fn default() -> Self {
        Self {
            default_max: Amounts::new(),
            system_max: Amounts::new(),
            enable_runtime_quota: true,
            monitor_all_quotas: false,
            delay_evict_time: Duration::from_secs(120),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Wire {
    _default_quota_group_max: IgnoredAny,
    _system_quota_group_max: IgnoredAny,
    enable_runtime_quota: Option<bool>,
    monitor_all_quotas: bool,
    delay_evict_time: Option<GoDuration>,
    quota_group_namespace: Option<String>,
    enable_check_parent_quota: Option<bool>,
    enable_min_quota_scale: Option<bool>,
    revoke_pod_interval: Option<GoDuration>,
    disable_default_quota_preemption: Option<bool>,
    enable_queue_hint: Option<bool>,
    quota_snapshot_update_interval: Option<GoDuration>,
    hook_plugins: Vec<IgnoredAny>,
}

impl ElasticQuotaArgs {
    pub(super) fn read(
        args: &Value,
        path: &FieldPath,
        warnings: &mut Vec<String>,
    ) -> Result<Self, FieldError> {
        const FOLLOWS_EVENTS: &str = "shares follow each change at once";
        let wire: Wire = decode::strict(args, path)?;
        for (name, is_set, why) in [
            ("quotaGroupNamespace", wire.quota_group_namespace.is_some(), "Lockstep creates no ElasticQuota"),
            (
                "enableCheckParentQuota",
                wire.enable_check_parent_quota == Some(false),
                "a parent's max always binds",
            ),
            (
                "enableMinQuotaScale",
                wire.enable_min_quota_scale == Some(false),
                "minimums that do not fit always shrink",
            ),
            ("revokePodInterval", wire.revoke_pod_interval.is_some(), FOLLOWS_EVENTS),
            (
                "disableDefaultQuotaPreemption",
                wire.disable_default_quota_preemption == Some(true),
                "the pods of the default quota preempt each other as they would without quotas",
            ),
            ("enableQueueHint", wire.enable_queue_hint.is_some(), FOLLOWS_EVENTS),
            ("quotaSnapshotUpdateInterval", wire.quota_snapshot_update_interval.is_some(), FOLLOWS_EVENTS),
            ("hookPlugins", !wire.hook_plugins.is_empty(), "Lockstep has no hooks for quotas"),
        ] {
            if is_set {
                warnings.push(path.child(name).no_effect(why));
            }
        }
        let max =
            |name| amounts::read_unbounded("it", &args[name]).map_err(|fault| path.child(name).error(fault));
        let default = Self::default();
        Ok(Self {
            default_max: max("defaultQuotaGroupMax")?,
            system_max: max("systemQuotaGroupMax")?,
            enable_runtime_quota: wire.enable_runtime_quota.unwrap_or(default.enable_runtime_quota),
            monitor_all_quotas: wire.monitor_all_quotas,
            delay_evict_time: wire.delay_evict_time.map_or(default.delay_evict_time, |time| time.0),
        })
    }

    pub(super) fn to_json(&self) -> Value {
        json!({
            "defaultQuotaGroupMax": amounts::to_json(&self.default_max),
            "systemQuotaGroupMax": amounts::to_json(&self.system_max),
            "enableRuntimeQuota": self.enable_runtime_quota,
            "monitorAllQuotas": self.monitor_all_quotas,
            "delayEvictTime": duration::format(self.delay_evict_time),
        })
    }
}
