//! Kubernetes events, one request each. kube's `Recorder` merges repeats on a key that leaves out the message, which
//! would lose every changed reason.

use std::{borrow::Cow, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
pub use kube::runtime::events::EventType;
use kube::{Client, api::PostParams, core::Request};
use lockstep_apis::{meta::ObjectRef, text::clip};
use serde_json::json;

const MAX_NOTE_BYTES: usize = 1024;
/// Leaves room in an object name for the random suffix.
const MAX_NAME_PREFIX_BYTES: usize = 230;

/// The object that an event is about.
#[derive(Debug, Clone)]
pub struct Regarding {
    /// Its API group and version.
    pub api_version: Cow<'static, str>,
    /// Its kind.
    pub kind: &'static str,
    /// The object.
    pub object: ObjectRef,
}

impl Regarding {
    /// An object of the core API group, such as a `Pod` or a `Node`.
    pub fn core(kind: &'static str, object: ObjectRef) -> Self {
        Self { api_version: "v1".into(), kind, object }
    }
}

/// An event that has not been sent yet.
#[derive(Debug, Clone)]
pub struct Event {
    regarding: Regarding,
    reporter: Arc<str>,
    event_type: EventType,
    action: &'static str,
    reason: &'static str,
    note: Arc<str>,
    time: Timestamp,
    /// Chosen once, so that a repeated request cannot store the event twice.
    suffix: u64,
}

impl Event {
    /// An event as of now. `reporter` is the component that `kubectl describe` shows.
    pub fn new(
        regarding: Regarding,
        reporter: Arc<str>,
        event_type: EventType,
        reason: &'static str,
        note: Arc<str>,
    ) -> Self {
        let (time, suffix) = (Timestamp::now(), fastrand::u64(..));
        Self { regarding, reporter, event_type, action: "Scheduling", reason, note, time, suffix }
    }

    /// Says what was being done, if it was not scheduling.
    pub fn during(self, action: &'static str) -> Self {
        Self { action, ..self }
    }

    /// Creates the event. The caller sets the deadline.
    pub async fn send(&self, client: &Client) -> Result<(), kube::Error> {
        let Regarding { api_version, kind, object: ObjectRef { namespace, name, uid } } = &self.regarding;
        let prefix = name[..name.floor_char_boundary(MAX_NAME_PREFIX_BYTES)].trim_end_matches(['.', '-']);
        let body = json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": format!("{prefix}.{:016x}", self.suffix)},
            "eventTime": MicroTime(self.time),
            "reportingController": self.reporter,
            "reportingInstance": clip(&self.reporter, 128),
            "action": self.action,
            "type": format!("{:?}", self.event_type),
            "reason": self.reason,
            "note": clip(&self.note, MAX_NOTE_BYTES),
            "regarding": {"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name, "uid": uid},
        });
        let event_namespace = if namespace.is_empty() { "default" } else { namespace };
        let request = Request::new(format!("/apis/events.k8s.io/v1/namespaces/{event_namespace}/events"))
            .create(&PostParams::default(), body.to_string().into_bytes())
            .map_err(kube::Error::BuildRequest)?;
        match client.request_text(request).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            other => other.map(drop),
        }
    }
}
