//! Kubernetes events, one request each. kube's `Recorder` merges repeats on a key that leaves out the message, which
//! would lose every changed reason.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::{Client, api::PostParams, core::Request};
use lockstep_apis::{meta::ObjectRef, podgroup::Dialect, text::clip};
use serde_json::json;

const MAX_NOTE_BYTES: usize = 1024;
/// Leaves room in an object name for the random suffix.
const MAX_NAME_PREFIX_BYTES: usize = 230;

/// Whether an event tells of trouble.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    /// It does not.
    Normal,
    /// It does.
    Warning,
}

#[derive(Debug, Clone, Copy)]
enum Kind {
    Core(&'static str),
    PodGroup(Dialect),
}

/// An event that has not been sent yet.
#[derive(Debug, Clone)]
pub struct Event {
    object: ObjectRef,
    kind: Kind,
    reporter: Arc<str>,
    severity: Severity,
    action: &'static str,
    reason: &'static str,
    note: Arc<str>,
    time: Timestamp,
    /// Chosen once, so that a repeated request cannot store the event twice.
    suffix: u64,
}

impl Event {
    /// An event about a pod, as of now. `reporter` is the component that `kubectl describe` shows.
    pub fn on_pod(
        pod: ObjectRef,
        reporter: Arc<str>,
        severity: Severity,
        reason: &'static str,
        note: Arc<str>,
    ) -> Self {
        let (time, suffix) = (Timestamp::now(), fastrand::u64(..));
        Self {
            object: pod,
            kind: Kind::Core("Pod"),
            reporter,
            severity,
            action: "Scheduling",
            reason,
            note,
            time,
            suffix,
        }
    }

    /// An event about a PodGroup, as of now.
    pub fn on_pod_group(
        (dialect, pod_group): (Dialect, ObjectRef),
        reporter: Arc<str>,
        severity: Severity,
        reason: &'static str,
        note: Arc<str>,
    ) -> Self {
        Self { kind: Kind::PodGroup(dialect), ..Self::on_pod(pod_group, reporter, severity, reason, note) }
    }

    /// An event about another object of `v1`, such as a `Node`, as of now.
    pub fn on_core_object(
        (kind, object): (&'static str, ObjectRef),
        reporter: Arc<str>,
        severity: Severity,
        reason: &'static str,
        note: Arc<str>,
    ) -> Self {
        Self { kind: Kind::Core(kind), ..Self::on_pod(object, reporter, severity, reason, note) }
    }

    /// Says what was being done, if it was not scheduling.
    pub fn during(self, action: &'static str) -> Self {
        Self { action, ..self }
    }

    /// Creates the event. The caller sets the deadline.
    pub async fn send(&self, client: &Client) -> Result<(), kube::Error> {
        let ObjectRef { namespace, name, uid } = &self.object;
        let (api_version, kind) = match self.kind {
            Kind::Core(kind) => ("v1".to_owned(), kind),
            Kind::PodGroup(dialect) => (dialect.to_string(), "PodGroup"),
        };
        let prefix = name[..name.floor_char_boundary(MAX_NAME_PREFIX_BYTES)].trim_end_matches(['.', '-']);
        let body = json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": format!("{prefix}.{:016x}", self.suffix)},
            "eventTime": MicroTime(self.time),
            "reportingController": self.reporter,
            "reportingInstance": clip(&self.reporter, 128),
            "action": self.action,
            "type": format!("{:?}", self.severity),
            "reason": self.reason,
            "note": clip(&self.note, MAX_NOTE_BYTES),
            "regarding": {"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name, "uid": uid},
        });
        let home = if namespace.is_empty() { "default" } else { namespace };
        let request = Request::new(format!("/apis/events.k8s.io/v1/namespaces/{home}/events"))
            .create(&PostParams::default(), body.to_string().into_bytes())
            .map_err(kube::Error::BuildRequest)?;
        match client.request_text(request).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            other => other.map(drop),
        }
    }
}
