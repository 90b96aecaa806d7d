//! The NodeMetric: a controller says in its spec what to collect, and the node's agent reports in its status.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::core::{ApiResource, GroupVersionKind};
use serde::Deserialize;

use super::{CollectPolicy, Report, policy::WirePolicy, report::Status};
use crate::meta::{Key, Parts, Uid, Unreadable, null_as_default};

/// How far a node's clock may be ahead. A report from further in the future would stay fresh for too long.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(300);

/// One node's NodeMetric.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeMetric {
    /// The node's name.
    pub name: Arc<str>,
    /// Its own UID.
    pub uid: Uid,
    /// Its spec, with defaults for what is absent or illegal.
    pub policy: CollectPolicy,
    /// When the node reported. `None` if it never has, or if its figures are illegal.
    pub updated: Option<Timestamp>,
    /// The figures, if there are any and they are legal.
    pub report: Option<Report>,
    /// The first illegal figure.
    pub fault: Option<String>,
}

impl NodeMetric {
    /// The kind, which is cluster-scoped and named after its node.
    pub fn api_resource() -> ApiResource {
        let kind = GroupVersionKind::gvk("slo.koordinator.sh", "v1alpha1", "NodeMetric");
        ApiResource::from_gvk_with_plural(&kind, "nodemetrics")
    }

    /// Reads a NodeMetric as the API server sends it.
    pub fn from_json(json: &str) -> Result<Self, Unreadable> {
        let Parts::<Spec, Status> { metadata, spec, status } = serde_json::from_str(json)?;
        let (updated, report, fault) = match status.check() {
            Ok((updated, report)) => (updated, report, None),
            Err(fault) => (None, None, Some(format!("status.{fault}"))),
        };
        let policy = spec.metric_collect_policy.check();
        Ok(Self { name: metadata.name, uid: metadata.uid, policy, updated, report, fault })
    }

    pub(crate) fn read(json: &str) -> Result<(Key, Self), Unreadable> {
        let metric = Self::from_json(json)?;
        Ok((Key { name: metric.name.clone(), ..Key::default() }, metric))
    }

    /// Whether it was reported further in the future than a node's clock may be ahead.
    pub fn is_from_the_future(&self, now: Timestamp) -> bool {
        self.updated
            .zip(now.checked_add(MAX_CLOCK_SKEW).ok())
            .is_some_and(|(updated, latest)| updated > latest)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(deserialize_with = "null_as_default")]
    metric_collect_policy: WirePolicy,
}
