//! Warning events on pods. Raising one never waits: it is queued, or dropped and counted.

use std::{sync::Arc, time::Duration};

use backon::Retryable;
use kube::Client;
use lockstep_apis::meta::ObjectRef;
use lockstep_daemon::{
    backoff,
    events::{Event, EventType, Regarding},
    request::{RequestError, within},
};
use tokio::{sync::mpsc, time::sleep};

use super::{Deduplicator, Metrics};

const QUEUE: usize = 256;
const RETRIES: usize = 3;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// At most twenty a second, from each of thousands of nodes.
const PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Events {
    queue: mpsc::Sender<Event>,
    dedup: Deduplicator,
    metrics: Arc<Metrics>,
}

impl Events {
    /// Also returns the task that sends them.
    pub(crate) fn new(client: Client, metrics: Arc<Metrics>) -> (Self, impl Future<Output = ()>) {
        let (queue, mut inbox) = mpsc::channel(QUEUE);
        let events = Self { queue, dedup: Deduplicator::default(), metrics: metrics.clone() };
        let sender = async move {
            let failures = Deduplicator::default();
            while let Some(event) = inbox.recv().await {
                if let Err(cause) = send(&event, &client).await {
                    metrics.dropped_event();
                    if failures.is_new(()) {
                        tracing::warn!("cannot create events: {cause}");
                    }
                }
                sleep(PAUSE).await;
            }
        };
        (events, sender)
    }

    /// Logs `note` and puts it on the pod, unless that was done lately.
    pub(crate) fn warn(&self, pod: &ObjectRef, reason: &'static str, note: &str) {
        self.warn_during("RuntimeHook", pod, reason, note);
    }

    pub(crate) fn warn_during(
        &self,
        action: &'static str,
        pod: &ObjectRef,
        reason: &'static str,
        note: &str,
    ) {
        if !self.dedup.is_new((pod, note)) {
            return;
        }
        tracing::warn!("pod {pod}: {note}");
        // These go into a URL, and a caller of the gRPC service can send anything.
        let is_name = |text: &str| {
            text.starts_with(|char: char| char.is_ascii_alphanumeric())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
        };
        let event = Event::new(
            Regarding::core("Pod", pod.clone()),
            "koordlet".into(),
            EventType::Warning,
            reason,
            note.into(),
        );
        if !(is_name(&pod.namespace) && is_name(&pod.name))
            || self.queue.try_send(event.during(action)).is_err()
        {
            self.metrics.dropped_event();
        }
    }
}

async fn send(event: &Event, client: &Client) -> Result<(), RequestError> {
    (|| within(REQUEST_TIMEOUT, event.send(client)))
        .retry(
            backoff::exponential(Duration::from_millis(500), Duration::from_secs(4)).with_max_times(RETRIES),
        )
        .when(|error| matches!(error, RequestError::Refused(429 | 500.., _) | RequestError::Unanswered(_)))
        .await
}
