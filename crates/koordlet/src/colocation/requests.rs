//! The two writes to the API server: the NodeMetric's status, and evictions. Asking for one never waits.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use kube::{
    Client, Resource,
    api::{DynamicObject, PostParams},
    core::Request,
};
use lockstep_apis::{
    colocation::{NodeMetric, Report},
    meta::ObjectRef,
    text::clip,
};
use lockstep_daemon::request::{RequestError, within};
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use crate::{
    observe::{Deduplicator, Metrics},
    state::MetricSpec,
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(9);
const SHORTEST_REPORT_INTERVAL: Duration = Duration::from_secs(30);
/// After a report that failed, or when the NodeMetric has changed.
const SHORTEST_PAUSE: Duration = Duration::from_secs(10);
const MAX_PENDING_EVICTIONS: usize = 64;

type Outcome = Result<(), String>;

/// Sends one report at a time.
pub(super) struct Reports {
    queue: mpsc::Sender<(Arc<str>, Value, oneshot::Sender<Outcome>)>,
    last: Option<Sent>,
}

struct Sent {
    spec: MetricSpec,
    at: Instant,
    outcome: oneshot::Receiver<Outcome>,
    has_landed: bool,
}

impl Reports {
    pub(super) fn spawn(tasks: &mut JoinSet<()>, client: Client, metrics: Arc<Metrics>) -> Self {
        let (queue, mut inbox) = mpsc::channel(1);
        let reports = Self { queue, last: None };
        tasks.spawn(async move {
            let failures = Deduplicator::default();
            while let Some((name, status, done)) = inbox.recv().await {
                let outcome = replace_status(&client, &name, status).await;
                metrics.colocation.reported(outcome.is_ok());
                if let Err(cause) = &outcome
                    && failures.is_new(cause)
                {
                    tracing::warn!("cannot write the status of NodeMetric {name}: {cause}");
                }
                _ = done.send(outcome);
            }
        });
        reports
    }

    pub(super) fn is_due(&mut self, spec: &MetricSpec, now: Instant) -> bool {
        let Some(last) = &mut self.last else { return true };
        last.has_landed |= last.outcome.try_recv() == Ok(Ok(()));
        let is_current = last.has_landed && last.spec == *spec;
        let interval = spec.policy.report_interval.max(SHORTEST_REPORT_INTERVAL);
        now - last.at >= if is_current { interval } else { SHORTEST_PAUSE }
    }

    pub(super) fn send(&mut self, spec: &MetricSpec, report: Report, now: Instant) {
        let (done, outcome) = oneshot::channel();
        _ = self.queue.try_send((spec.name.clone(), report.to_status(Timestamp::now()), done));
        self.last = Some(Sent { spec: spec.clone(), at: now, outcome, has_landed: false });
    }
}

/// A merge would keep figures that an earlier agent reported, and we do not.
async fn replace_status(client: &Client, name: &str, status: Value) -> Outcome {
    let collection = DynamicObject::url_path(&NodeMetric::api_resource(), None);
    let request = axum::http::Request::patch(format!("{collection}/{name}/status"))
        .header("content-type", "application/json-patch+json")
        .body(json!([{"op": "add", "path": "/status", "value": status}]).to_string().into_bytes());
    send(client, request.map_err(|error| error.to_string())?).await.map_err(|(_, cause)| cause)
}

/// Sends evictions in order, and keeps their outcomes.
pub(super) struct Evictions {
    queue: mpsc::Sender<ObjectRef>,
    outcomes: mpsc::Receiver<(ObjectRef, Outcome)>,
    pending: usize,
}

impl Evictions {
    pub(super) fn spawn(tasks: &mut JoinSet<()>, client: Client) -> Self {
        let (queue, mut inbox) = mpsc::channel::<ObjectRef>(MAX_PENDING_EVICTIONS);
        let (done, outcomes) = mpsc::channel(MAX_PENDING_EVICTIONS);
        tasks.spawn(async move {
            while let Some(pod) = inbox.recv().await {
                let outcome = evict(&client, &pod).await;
                _ = done.send((pod, outcome)).await;
            }
        });
        Self { queue, outcomes, pending: 0 }
    }

    /// Returns false if too many are under way.
    pub(super) fn ask(&mut self, pod: &ObjectRef) -> bool {
        let is_taken = self.pending < MAX_PENDING_EVICTIONS && self.queue.try_send(pod.clone()).is_ok();
        self.pending += usize::from(is_taken);
        is_taken
    }

    pub(super) fn next_outcome(&mut self) -> Option<(ObjectRef, Outcome)> {
        let outcome = self.outcomes.try_recv().ok()?;
        self.pending -= 1;
        Some(outcome)
    }

    pub(super) fn are_pending(&self) -> bool {
        self.pending > 0
    }
}

/// With the pod's UID, so that a successor of the same name stays.
async fn evict(client: &Client, ObjectRef { namespace, name, uid }: &ObjectRef) -> Outcome {
    let body = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": namespace, "name": name},
        "deleteOptions": {"preconditions": {"uid": uid}},
    });
    let pods = Request::new(format!("/api/v1/namespaces/{namespace}/pods"));
    let request = pods.create_subresource("eviction", name, &PostParams::default(), body.to_string().into());
    match send(client, request.map_err(|error| error.to_string())?).await {
        Ok(()) | Err((Some(404), _)) => Ok(()),
        Err((_, cause)) => Err(cause),
    }
}

/// Fails with the status code, if there is one, and the cause.
async fn send(client: &Client, request: axum::http::Request<Vec<u8>>) -> Result<(), (Option<u16>, String)> {
    within(REQUEST_TIMEOUT, client.request_text(request)).await.map(drop).map_err(|error| match error {
        RequestError::Refused(code, message) => (Some(code), clip(&message, 512)),
        RequestError::Unanswered(cause) => (None, cause),
    })
}
