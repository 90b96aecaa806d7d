//! A PriorityClass, which a Volcano PodGroup can name.

use std::sync::Arc;

use serde::Deserialize;

use crate::meta::{Metadata, Unreadable};

/// A named priority.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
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
            name: metadata.name,
            resource_version: metadata.resource_version,
            value,
            is_default: global_default,
            may_preempt: preemption_policy.as_deref() != Some("Never"),
        })
    }
}
