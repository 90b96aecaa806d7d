//! Follows one kind of object for ever: list, watch, and list again when the watch cannot resume.
//!
//! kube-runtime's watcher decodes a page at a time, so one unreadable object stops it. It also has no deadline on
//! lists, and never notices that a CRD is gone. This one hands over each object's JSON by itself.

mod pace;

use std::{fmt::Display, pin::pin, sync::Arc, time::Duration};

use futures::AsyncBufReadExt;
use kube::{
    Client,
    api::{ApiResource, DynamicObject, ListParams, WatchParams},
    core::{Request, Resource, Status},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

use self::pace::Pace;

const PAGE_SIZE: u32 = 500;
/// The API server gives a list up after a minute.
const LIST_TIMEOUT: Duration = Duration::from_secs(70);
/// A long list would never finish if each failed page began it anew.
const PAGE_ATTEMPTS: usize = 6;
/// A watch that lasted this long was healthy, and is resumed at once.
const HEALTHY_AFTER: Duration = Duration::from_secs(5);
/// A busy API server ends any watch that falls a little behind, which must not make us spin.
const SHORTEST_WATCH: Duration = Duration::from_millis(250);
/// What the API server asks for in `Retry-After`.
const OVERLOAD_PAUSE: Duration = Duration::from_secs(1);
/// How long a watch may take to reach a checkpoint before a list is the surer way.
const CHECKPOINT_PATIENCE: Duration = Duration::from_secs(1);
const ABSENT_POLL: Duration = Duration::from_secs(2);
/// An API server that is starting forbids everything until it has read its roles.
const FORBIDDEN_GRACE: Duration = Duration::from_secs(3);

/// What a [`Watch`] sees.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Change<'a> {
    /// A full list begins.
    Listing,
    /// An object exists, with this JSON.
    Applied(&'a str),
    /// An object was deleted.
    Deleted(&'a Identity),
    /// The list is complete. Objects that it did not include are gone.
    Listed,
    /// An optional kind cannot be read, for this reason. A list follows if that changes.
    Unavailable(&'a str),
}

/// What identifies an object.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Identity {
    /// Its namespace, which is empty for an object that has none.
    pub namespace: Arc<str>,
    /// Its name.
    pub name: Arc<str>,
    /// Its UID.
    pub uid: Arc<str>,
    resource_version: String,
}

/// A watch on one kind, in all namespaces.
pub struct Watch {
    client: Client,
    request: Request,
    /// Such as `podgroups (scheduling.x-k8s.io/v1alpha1)`.
    kind: String,
    optional: bool,
    fields: Option<String>,
    pace: Pace,
    /// The version up to which every change has been passed on, if it is a number.
    reached: watch::Sender<Option<u64>>,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("{} (HTTP {})", .0.message, .0.code)]
    Refused(Box<Status>),
    #[error("{0}")]
    Broken(String),
    #[error("nobody is listening")]
    Abandoned,
}

impl Fault {
    fn code(&self) -> Option<u16> {
        if let Self::Refused(status) = self { Some(status.code) } else { None }
    }

    /// Whether the version asked for has expired, is newer than the server knows, or is of a kind that has gone. A
    /// gateway's 504 is none of these, and a list from every client is the last thing that its server needs.
    fn needs_list(&self) -> bool {
        match self {
            Self::Refused(status) if status.code == 504 => {
                status.message.contains("Too large resource version")
            }
            other => matches!(other.code(), Some(403 | 404 | 410)),
        }
    }

    fn may_pass(&self) -> bool {
        matches!(self.code(), None | Some(429 | 500..))
    }

    fn least_delay(&self) -> Duration {
        if self.code() == Some(429) { OVERLOAD_PAUSE } else { Duration::ZERO }
    }

    fn broken(error: impl std::error::Error) -> Self {
        Self::Broken(crate::error_chain(&error))
    }
}

impl From<kube::Error> for Fault {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            other => Self::broken(other),
        }
    }
}

impl Watch {
    /// A watch that keeps trying until it can list the kind.
    pub fn new(client: Client, resource: &ApiResource) -> Self {
        let request = Request::new(DynamicObject::url_path(resource, None));
        Self {
            client,
            request,
            kind: format!("{} ({})", resource.plural, resource.api_version),
            optional: false,
            fields: None,
            pace: Pace::CLUSTER,
            reached: watch::Sender::new(None),
        }
    }

    /// Makes it report [`Change::Unavailable`] while the kind is not served, or we have never been allowed to read it.
    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    /// Follows only the objects that a field selector matches, such as `spec.nodeName=a`.
    ///
    /// They are listed in one piece from the API server's cache, as kubelet lists its pods. Pages would make etcd
    /// scan the whole kind for every node. Since every node has such a watch, it also asks less often.
    pub fn fields(self, selector: String) -> Self {
        Self { fields: Some(selector), pace: Pace::NODE, ..self }
    }

    /// Sends what `translate` makes of each change, until the receiver is dropped. An object that it cannot
    /// translate is logged and skipped.
    pub async fn run<T, E: Display>(
        self,
        sender: mpsc::Sender<T>,
        translate: impl Fn(Change) -> Result<Option<T>, E>,
    ) {
        self.follow(&Output { sender, translate, kind: &self.kind }, None).await;
    }

    /// Like [`run`](Self::run), but lists afresh when `barrier` completes, and then sends its value. Whoever receives
    /// that has seen every write made before the barrier, however far the watch was behind.
    pub async fn run_with_barrier<T, E: Display>(
        self,
        sender: mpsc::Sender<T>,
        translate: impl Fn(Change) -> Result<Option<T>, E>,
        barrier: impl Future<Output = T>,
    ) {
        self.run_with_checkpoint(sender, translate, async { (barrier.await, None) }).await;
    }

    /// Like [`run_with_barrier`](Self::run_with_barrier), but the barrier may name the `resourceVersion` of the last
    /// change that matters. If the watch gets there promptly, the value is sent without a list.
    pub async fn run_with_checkpoint<T, E: Display>(
        self,
        sender: mpsc::Sender<T>,
        translate: impl Fn(Change) -> Result<Option<T>, E>,
        barrier: impl Future<Output = (T, Option<u64>)>,
    ) {
        let output = Output { sender, translate, kind: &self.kind };
        let marker_needs_list = async {
            let (marker, checkpoint) = barrier.await;
            if !self.reaches(checkpoint).await {
                return marker;
            }
            _ = output.sender.send(marker).await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            marker = marker_needs_list => self.follow(&output, Some(marker)).await,
            () = self.follow(&output, None) => {}
        }
    }

    async fn reaches(&self, checkpoint: Option<u64>) -> bool {
        let mut reached = self.reached.subscribe();
        checkpoint.is_some()
            && timeout(CHECKPOINT_PATIENCE, reached.wait_for(|version| *version >= checkpoint)).await.is_ok()
    }

    async fn follow<T, E: Display>(
        &self,
        output: &Output<'_, T, impl Fn(Change) -> Result<Option<T>, E>>,
        mut after_list: Option<T>,
    ) {
        let mut backoff = self.pace.backoff();
        let (mut version, mut complaint) = (None, None);
        let (mut has_listed, mut forbidden_since) = (false, None);
        loop {
            let (started, before) = (Instant::now(), version.clone());
            let outcome = match &mut version {
                None => self.list(output).await.map(|listed| version = Some(listed)),
                Some(version) => self.watch(version, output).await,
            };
            // A list that fails slowly is no sign of health.
            let was_healthy = before.is_some() && started.elapsed() > HEALTHY_AFTER;
            if was_healthy {
                backoff.reset();
            }
            let fault = match outcome {
                Err(Fault::Abandoned) => return,
                Err(fault) => fault,
                Ok(()) => {
                    has_listed = true;
                    if let Some(marker) = after_list.take() {
                        _ = output.sender.send(marker).await;
                    }
                    complaint.take().inspect(|_| tracing::info!("reading {} works now", self.kind));
                    if before.is_some() && !was_healthy {
                        let pause = if version == before { backoff.next_delay() } else { Duration::ZERO };
                        sleep_until(started + pause.max(SHORTEST_WATCH)).await;
                    }
                    continue;
                }
            };
            if fault.needs_list() {
                version = None;
            }
            let delay = backoff.next_delay().max(fault.least_delay());
            let (unavailable, delay) = match fault.code().filter(|_| self.optional) {
                Some(404) => (Some("the API server does not serve that API"), delay.max(ABSENT_POLL)),
                Some(403)
                    if !has_listed && forbidden_since.get_or_insert(started).elapsed() >= FORBIDDEN_GRACE =>
                {
                    (Some("Lockstep lacks the right to list and watch that API"), delay)
                }
                _ => (None, delay),
            };
            let text = fault.to_string();
            if complaint.as_ref() != Some(&text) {
                match fault.code() {
                    Some(404) if self.optional => {
                        tracing::info!("{} are not served; waiting for them", self.kind)
                    }
                    Some(410) => tracing::info!("the watch of {} expired; listing them again", self.kind),
                    _ => tracing::warn!("cannot read {}, and will keep trying: {text}", self.kind),
                }
                complaint = Some(text);
            }
            if let Some(cause) = unavailable
                && output.send(Change::Unavailable(cause)).await.is_err()
            {
                return;
            }
            sleep(delay).await;
        }
    }

    /// Returns the version to watch from.
    async fn list<T, E: Display>(
        &self,
        output: &Output<'_, T, impl Fn(Change) -> Result<Option<T>, E>>,
    ) -> Result<String, Fault> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: kube::core::ListMeta,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }

        let mut params = match &self.fields {
            Some(selector) => ListParams::default().fields(selector).match_any(),
            None => ListParams::default().limit(PAGE_SIZE),
        };
        loop {
            let text = self.page(&params).await?;
            let page: Page = serde_json::from_str(&text).map_err(Fault::broken)?;
            if params.continue_token.is_none() {
                output.send(Change::Listing).await?;
            }
            for item in page.items.unwrap_or_default() {
                output.send(Change::Applied(item.get())).await?;
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                output.send(Change::Listed).await?;
                let version = page.metadata.resource_version.unwrap_or_default();
                self.reached.send_replace(version.parse().ok());
                return Ok(version);
            }
        }
    }

    async fn page(&self, params: &ListParams) -> Result<String, Fault> {
        let mut backoff = self.pace.backoff();
        let mut attempts = if params.continue_token.is_some() { PAGE_ATTEMPTS } else { 1 };
        loop {
            let request = self.request.list(params).map_err(Fault::broken)?;
            let fault = match timeout(LIST_TIMEOUT, self.client.request_text(request)).await {
                Ok(Ok(text)) => return Ok(text),
                Ok(Err(error)) => Fault::from(error),
                Err(elapsed) => Fault::broken(elapsed),
            };
            attempts -= 1;
            if attempts == 0 || !fault.may_pass() {
                return Err(fault);
            }
            sleep(backoff.next_delay().max(fault.least_delay())).await;
        }
    }

    /// Returns when the server ends the watch, with `version` at the last change that was passed on.
    async fn watch<T, E: Display>(
        &self,
        version: &mut String,
        output: &Output<'_, T, impl Fn(Change) -> Result<Option<T>, E>>,
    ) -> Result<(), Fault> {
        #[derive(Deserialize)]
        struct Line<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }

        let Pace { lifetime, silence, .. } = self.pace;
        let params =
            WatchParams { field_selector: self.fields.clone(), ..WatchParams::default().timeout(lifetime) };
        let request = self.request.watch(&params, version).map_err(Fault::broken)?;
        let mut stream = pin!(
            timeout(silence.min(LIST_TIMEOUT), self.client.request_stream(request))
                .await
                .map_err(Fault::broken)??
        );
        let mut text = String::new();
        loop {
            text.clear();
            match timeout(silence, stream.read_line(&mut text)).await {
                Ok(Ok(_)) if text.ends_with('\n') => {}
                Ok(Err(error)) => return Err(Fault::broken(error)),
                _ => return Ok(()),
            }
            let line: Line = serde_json::from_str(&text).map_err(Fault::broken)?;
            let json = line.object.get();
            if line.r#type == "ERROR" {
                return Err(serde_json::from_str(json).map_or_else(Fault::broken, Fault::Refused));
            }
            let identity = identify(json).map_err(Fault::broken)?;
            match line.r#type {
                "ADDED" | "MODIFIED" => output.send(Change::Applied(json)).await?,
                "DELETED" => output.send(Change::Deleted(&identity)).await?,
                _ => {}
            }
            *version = identity.resource_version;
            self.reached.send_replace(version.parse().ok());
        }
    }
}

struct Output<'a, T, F> {
    sender: mpsc::Sender<T>,
    translate: F,
    kind: &'a str,
}

impl<T, E: Display, F: Fn(Change) -> Result<Option<T>, E>> Output<'_, T, F> {
    async fn send(&self, change: Change<'_>) -> Result<(), Fault> {
        let translated = (self.translate)(change).unwrap_or_else(|error| {
            let object = if let Change::Applied(json) = change { identify(json).ok() } else { None };
            let Identity { namespace, name, .. } = object.unwrap_or_default();
            tracing::warn!("skipping unreadable {namespace}/{name} among {}: {error}", self.kind);
            None
        });
        match translated {
            Some(item) => self.sender.send(item).await.map_err(|_| Fault::Abandoned),
            None => Ok(()),
        }
    }
}

fn identify(json: &str) -> serde_json::Result<Identity> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Identity,
    }
    serde_json::from_str::<Object>(json).map(|object| object.metadata)
}

#[cfg(test)]
mod tests;
