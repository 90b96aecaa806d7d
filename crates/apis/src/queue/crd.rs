//! Our definition of Koordinator's ElasticQuota. It accepts the same objects as upstream's.

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::podgroup::crd::quantities;

pub(crate) fn definition() -> CustomResourceDefinition {
    let mut crd = ElasticQuota::crd();
    for version in &mut crd.spec.versions {
        // Koordinator writes the status on the object itself, and so do we.
        version.subresources = None;
        if let Some(schema) = version.schema.as_mut().and_then(|schema| schema.open_api_v3_schema.as_mut()) {
            schema.required = None;
        }
    }
    crd
}

/// The least and the most that the queue's pods get together.
#[derive(Debug, Clone, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "scheduling.sigs.k8s.io",
    version = "v1alpha1",
    kind = "ElasticQuota",
    namespaced,
    status = "Status",
    doc = "A team's part of the cluster.",
    annotation("api-approved.kubernetes.io", "https://github.com/kubernetes-sigs/scheduler-plugins/pull/52")
)]
struct Spec {
    /// What it gets before anything is divided by weight. It lends what it does not use.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "quantities")]
    min: BTreeMap<String, Value>,
    /// What it never exceeds. A resource that is not named is unlimited.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "quantities")]
    max: BTreeMap<String, Value>,
}

/// What the queue's pods take.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
struct Status {
    /// The requests of those that have a node.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "quantities")]
    used: BTreeMap<String, Value>,
}
