//! PodGroups of all four dialects, each read into one [`GangSpec`].

#[cfg(test)]
pub(crate) mod crd;
mod spec;
#[cfg(test)]
mod tests;

use std::{fmt, sync::Arc};

use jiff::Timestamp;
use kube::core::{ApiResource, GroupVersionKind};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    gang::{GangId, GangSpec, SettingError, Warning},
    meta::{Metadata, ObjectRef, Unreadable},
};

/// Whose PodGroup it is. The order is the rank: where pods name several, the first applies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Dialect {
    /// `scheduling.sigs.k8s.io`.
    Koordinator,
    /// `scheduling.x-k8s.io`.
    SchedulerPlugins,
    /// `scheduling.volcano.sh`.
    Volcano,
    /// `scheduling.k8s.io`, Kubernetes' own.
    Native,
}

impl Dialect {
    /// Every dialect, by rank.
    pub const ALL: &[Self] = &[Self::Koordinator, Self::SchedulerPlugins, Self::Volcano, Self::Native];

    /// Its API group and the version that we read.
    fn group_version(self) -> (&'static str, &'static str) {
        match self {
            Self::Koordinator => ("scheduling.sigs.k8s.io", "v1alpha1"),
            Self::SchedulerPlugins => ("scheduling.x-k8s.io", "v1alpha1"),
            Self::Volcano => ("scheduling.volcano.sh", "v1beta1"),
            Self::Native => ("scheduling.k8s.io", "v1beta1"),
        }
    }

    /// Where the API server keeps its PodGroups.
    pub fn api_resource(self) -> ApiResource {
        let (group, version) = self.group_version();
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, "PodGroup"), "podgroups")
    }
}

/// Shows the dialect's `apiVersion`.
impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (group, version) = self.group_version();
        write!(f, "{group}/{version}")
    }
}

/// A PodGroup's identity and settings.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodGroup {
    /// Its dialect.
    pub dialect: Dialect,
    /// Its namespace, name and UID.
    pub object: ObjectRef,
    /// `metadata.resourceVersion`.
    pub resource_version: Arc<str>,
    /// `metadata.creationTimestamp`.
    pub created: Timestamp,
    /// Its settings, or why they cannot be followed.
    pub spec: Result<GangSpec, SettingError>,
    /// Warnings about its settings.
    pub warnings: Vec<Warning>,
}

impl PodGroup {
    /// Reads a PodGroup as the API server sends it. Whatever is wrong with its spec ends up in [`spec`](Self::spec).
    pub fn from_json(dialect: Dialect, json: &str) -> Result<Self, Unreadable> {
        #[derive(Deserialize)]
        struct Wire<'a> {
            metadata: Metadata,
            #[serde(borrow, default)]
            spec: Option<&'a RawValue>,
        }
        let Wire { metadata, spec } = serde_json::from_str(json)?;
        let mut warnings = Vec::new();
        Ok(Self {
            dialect,
            object: metadata.object_ref(),
            spec: spec::read(dialect, &metadata, spec.map_or("{}", RawValue::get), &mut warnings),
            resource_version: metadata.resource_version,
            created: metadata.creation_timestamp,
            warnings,
        })
    }

    /// The gang that it defines.
    pub fn gang(&self) -> GangId {
        GangId { namespace: self.object.namespace.clone(), name: self.object.name.clone() }
    }
}
