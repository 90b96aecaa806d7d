//! The CustomResourceDefinitions that Lockstep ships. They accept the same objects as upstream's.
//!
//! `charts/lockstep/definitions/` is generated from these types: run the test `chart_crds` with `UPDATE_CRDS=1`.

use std::collections::BTreeMap;

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{CustomResource, CustomResourceExt};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Our definitions of the `scheduling.sigs.k8s.io` and `scheduling.x-k8s.io` PodGroups.
pub(crate) fn definitions() -> Vec<CustomResourceDefinition> {
    let mut koordinator = KoordinatorPodGroup::crd();
    // Koordinator's own controller patches the status on the object itself, and must keep working beside us.
    for version in &mut koordinator.spec.versions {
        version.subresources = None;
    }
    let mut definitions = vec![koordinator, SchedulerPluginsPodGroup::crd()];
    // Upstream's accept a PodGroup without a spec.
    let versions = definitions.iter_mut().flat_map(|crd| &mut crd.spec.versions);
    for schema in versions.filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut()) {
        schema.required = None;
    }
    definitions
}

/// Pods that start together or not at all. They join with the label `pod-group.scheduling.sigs.k8s.io`.
#[derive(Debug, Clone, CustomResource, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "scheduling.sigs.k8s.io",
    version = "v1alpha1",
    kind = "PodGroup",
    root = "KoordinatorPodGroup",
    namespaced,
    status = "KoordinatorStatus",
    doc = "A group of pods that start together or not at all.",
    annotation("api-approved.kubernetes.io", "https://github.com/kubernetes-sigs/scheduler-plugins/pull/52"),
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"MinMember","type":"integer","jsonPath":".spec.minMember"}"#,
    printcolumn = r#"{"name":"Scheduled","type":"integer","jsonPath":".status.scheduled"}"#,
    printcolumn = r#"{"name":"Running","type":"integer","jsonPath":".status.running"}"#,
    printcolumn = r#"{"name":"Succeeded","type":"integer","jsonPath":".status.succeeded"}"#,
    printcolumn = r#"{"name":"Failed","type":"integer","jsonPath":".status.failed"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
struct KoordinatorSpec {
    /// How many pods must start together.
    min_member: Option<i32>,
    #[serde(flatten)]
    common: CommonSpec,
}

/// Pods that start together or not at all. They join with the label `scheduling.x-k8s.io/pod-group`.
#[derive(Debug, Clone, CustomResource, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "scheduling.x-k8s.io",
    version = "v1alpha1",
    kind = "PodGroup",
    root = "SchedulerPluginsPodGroup",
    namespaced,
    status = "CommonStatus",
    shortname = "pg",
    shortname = "pgs",
    doc = "A group of pods that start together or not at all.",
    annotation("api-approved.kubernetes.io", "https://github.com/kubernetes-sigs/scheduler-plugins/pull/50"),
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"MinMember","type":"integer","jsonPath":".spec.minMember"}"#,
    printcolumn = r#"{"name":"Running","type":"integer","jsonPath":".status.running"}"#,
    printcolumn = r#"{"name":"Succeeded","type":"integer","jsonPath":".status.succeeded"}"#,
    printcolumn = r#"{"name":"Failed","type":"integer","jsonPath":".status.failed"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
struct SchedulerPluginsSpec {
    /// How many pods must start together.
    #[schemars(range(min = 1))]
    min_member: Option<i32>,
    #[serde(flatten)]
    common: CommonSpec,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct CommonSpec {
    /// The room that the whole job needs, pods that do not exist yet included.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "quantities")]
    min_resources: BTreeMap<String, serde_json::Value>,
    /// How long room may be kept for the group. Absent or 0 takes the scheduler's default.
    schedule_timeout_seconds: Option<i32>,
}

/// What the group's pods are doing.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
struct KoordinatorStatus {
    /// How many of its pods have a node.
    scheduled: Option<i32>,
    #[serde(flatten)]
    common: CommonStatus,
}

/// What the group's pods are doing.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct CommonStatus {
    /// Where the group is in its life.
    phase: Option<String>,
    /// The owners of its pods, as namespace/name.
    occupied_by: Option<String>,
    /// How many of its pods are running.
    running: Option<i32>,
    /// How many of its pods have succeeded.
    succeeded: Option<i32>,
    /// How many of its pods have failed.
    failed: Option<i32>,
    /// When it first had enough pods to be scheduled.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    schedule_start_time: Option<Time>,
}

pub(crate) fn quantities(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "additionalProperties": {
            "x-kubernetes-int-or-string": true,
            "pattern": r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$",
        },
    })
}
