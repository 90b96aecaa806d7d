//! The strategies that the controller copies into a NodeSLO without acting on them. They are decoded so that a mistake
//! is named in the ConfigMap, where it was made.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::decode::{self, Int, Percent};

type Int32 = Int<{ i32::MIN as i64 }, { i32::MAX as i64 }, i32>;
type NotNegative = Int<0, { i64::MAX }, i64>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ThresholdStrategy {
    enable: Option<bool>,
    cpu_suppress_policy: Option<CpuSuppressPolicy>,
    cpu_evict_policy: Option<String>,
    cpu_suppress_threshold_percent: Option<Percent>,
    cpu_suppress_min_percent: Option<Percent>,
    memory_evict_threshold_percent: Option<Percent>,
    memory_evict_lower_percent: Option<Percent>,
    cpu_evict_threshold_percent: Option<Percent>,
    cpu_evict_lower_percent: Option<Percent>,
    #[serde(rename = "cpuEvictBESatisfactionLowerPercent")]
    cpu_evict_be_satisfaction_lower_percent: Option<Int32>,
    #[serde(rename = "cpuEvictBESatisfactionUpperPercent")]
    cpu_evict_be_satisfaction_upper_percent: Option<Int32>,
    #[serde(rename = "cpuEvictBEUsageThresholdPercent")]
    cpu_evict_be_usage_threshold_percent: Option<Int32>,
    cpu_evict_time_window_seconds: Option<Int32>,
    cpu_allocatable_evict_threshold_percent: Option<Int32>,
    cpu_allocatable_evict_lower_percent: Option<Int32>,
    memory_allocatable_evict_threshold_percent: Option<Int32>,
    memory_allocatable_evict_lower_percent: Option<Int32>,
    allocatable_evict_priority_threshold: Option<Int32>,
    evict_enabled_priority_threshold: Option<Int32>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum CpuSuppressPolicy {
    Cpuset,
    CfsQuota,
    #[serde(rename = "")]
    Unset,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct CpuBurstStrategy {
    policy: Option<String>,
    cpu_burst_percent: Option<Int<0, 10_000>>,
    cfs_quota_burst_percent: Option<i64>,
    cfs_quota_burst_period_seconds: Option<i64>,
    share_pool_threshold_percent: Option<i64>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SystemStrategy {
    memcg_reap_back_ground: Option<i64>,
    min_free_kbytes_factor: Option<i64>,
    page_cache_limit_enabled: Option<i64>,
    sched_features: Option<BTreeMap<String, bool>>,
    sched_group_identity_enabled: Option<i64>,
    sched_idle_saver_wmark: Option<i64>,
    total_network_bandwidth: Option<IntOrString>,
    watermark_scale_factor: Option<i64>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct QosStrategy {
    policies: Option<Policies>,
    lsr_class: Option<ClassQos>,
    ls_class: Option<ClassQos>,
    be_class: Option<ClassQos>,
    system_class: Option<ClassQos>,
    cgroup_root: Option<ClassQos>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Policies {
    cpu_policy: Option<CpuPolicy>,
    #[serde(rename = "netQOSPolicy")]
    net_qos_policy: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum CpuPolicy {
    GroupIdentity,
    CoreSched,
    #[serde(rename = "")]
    Unset,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClassQos {
    #[serde(rename = "cpuQOS")]
    cpu_qos: Option<CpuQos>,
    #[serde(rename = "memoryQOS")]
    memory_qos: Option<MemoryQos>,
    #[serde(rename = "networkQOS")]
    network_qos: Option<NetworkQos>,
    #[serde(rename = "resctrlQOS")]
    resctrl_qos: Option<ResctrlQos>,
    #[serde(rename = "blkioQOS")]
    blkio_qos: Option<BlkioQos>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CpuQos {
    enable: Option<bool>,
    group_identity: Option<Int<-1, 2, i32>>,
    core_expeller: Option<bool>,
    sched_idle: Option<i64>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct MemoryQos {
    enable: Option<bool>,
    min_limit_percent: Option<NotNegative>,
    low_limit_percent: Option<NotNegative>,
    throttling_percent: Option<NotNegative>,
    oom_kill_group: Option<i64>,
    page_cache_enable: Option<bool>,
    page_cache_limit_percent: Option<Percent>,
    page_cache_limit_size: Option<i64>,
    page_cache_reclaim_sync: Option<bool>,
    priority: Option<i64>,
    priority_enable: Option<i64>,
    wmark_min_adj: Option<Int<-25, 50, i32>>,
    wmark_ratio: Option<Percent>,
    wmark_scale_permill: Option<Int<1, 1000>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct NetworkQos {
    enable: Option<bool>,
    ingress_request: Option<IntOrString>,
    ingress_limit: Option<IntOrString>,
    egress_request: Option<IntOrString>,
    egress_limit: Option<IntOrString>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResctrlQos {
    enable: Option<bool>,
    cat_range_start_percent: Option<Percent>,
    cat_range_end_percent: Option<Percent>,
    mba_percent: Option<Percent>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct BlkioQos {
    enable: Option<bool>,
    blocks: Option<Vec<Map<String, Value>>>,
}

#[derive(Serialize)]
struct IntOrString(Value);

impl<'de> Deserialize<'de> for IntOrString {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        decode::checked(deserializer, "a whole number or a quantity", |value| {
            if value.is_i64() || value.is_string() { Some(Self(value.clone())) } else { None }
        })
    }
}
