//! A PriorityClass, which a Volcano PodGroup can name.

use std::sync::Arc;

use serde::Deserialize;

use crate::meta::{Metadata, Unreadable};

/// With the value `"true"`, an administrator says that every namespace may use the class.
pub const OPEN_TO_POD_GROUPS: &str = "scheduling.lockstep/open-to-pod-groups";

/// Whether a priority is that of `system-cluster-critical` or `system-node-critical`. The API server keeps every other
/// class below them.
pub fn is_system(priority: i32) -> bool {
    priority >= 2_000_000_000
}

/// A named priority.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PriorityClass {
    /// `metadata.name`.
    pub name: Arc<str>,
    /// `metadata.resourceVersion`.
    pub resource_version: Arc<str>,
    /// The priority. Higher goes first.
    pub value: i32,
    /// Whether pods that name no class get this one.
    pub is_default: bool,
    /// Whether its pods may evict pods of lower priority.
    pub may_preempt: bool,
    /// Whether a PodGroup may raise its pods to it. The system classes never are.
    pub is_open_to_pod_groups: bool,
}

impl PriorityClass {
    /// Reads a PriorityClass as the API server sends it.
    pub fn from_json(json: &str) -> Result<Self, Unreadable> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Wire {
            metadata: Metadata,
            value: i32,
            global_default: bool,
            preemption_policy: Option<String>,
        }
        let Wire { metadata, value, global_default, preemption_policy } = serde_json::from_str(json)?;
        Ok(Self {
            is_open_to_pod_groups: metadata.annotation(OPEN_TO_POD_GROUPS) == Some("true")
                && !is_system(value),
            name: metadata.name,
            resource_version: metadata.resource_version,
            value,
            is_default: global_default,
            may_preempt: preemption_policy.as_deref() != Some("Never"),
        })
    }
}
