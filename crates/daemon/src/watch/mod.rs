//! Follows one kind of object for ever: list, watch, and list again when the watch cannot resume.
//!
//! kube-runtime's watcher decodes a page at a time, so one unreadable object stops it. It also has no deadline on
//! lists, and never notices that a CRD is gone. This one hands over each object's JSON by itself.

mod fault;
mod latest;
mod output;
mod pace;
mod read;
mod unreadable;

use std::{fmt::Display, sync::Arc, time::Duration};

use kube::{
    Client,
    api::{ApiResource, DynamicObject},
    core::{Request, Resource},
};
use lockstep_apis::meta::ObjectRef;
use serde::Deserialize;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

pub use self::latest::{Latest, latest};
pub(crate) use self::unreadable::UNREADABLE_OBJECTS;
use self::{fault::Fault, output::Output, pace::Pace};

/// A watch that lasted this long was healthy, and is resumed at once.
const HEALTHY_AFTER: Duration = Duration::from_secs(5);
/// A busy API server ends any watch that falls a little behind, which must not make us spin.
const SHORTEST_WATCH: Duration = Duration::from_millis(250);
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
    /// An object exists, but this JSON of it could not be translated. Its last readable state should stay, also through
    /// a list. If the object is new, [`Deleted`](Self::Deleted) comes first, to drop any earlier one of its name.
    Unreadable(&'a Identity, &'a str),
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

impl Identity {
    /// The same, as our types refer to an object.
    pub fn object_ref(&self) -> ObjectRef {
        ObjectRef { namespace: self.namespace.clone(), name: self.name.clone(), uid: self.uid.clone() }
    }
}

/// A watch on one kind, in all namespaces.
pub struct Watch {
    client: Client,
    request: Request,
    resource: ApiResource,
    /// Such as `podgroups (scheduling.x-k8s.io/v1alpha1)`.
    kind: String,
    optional: bool,
    fields: Option<String>,
    pace: Pace,
    /// The version up to which every change has been passed on, if it is a number.
    reached: watch::Sender<Option<u64>>,
}

impl Watch {
    /// A watch that keeps trying until it can list the kind.
    pub fn new(client: Client, resource: &ApiResource) -> Self {
        let request = Request::new(DynamicObject::url_path(resource, None));
        Self {
            client,
            request,
            resource: resource.clone(),
            kind: format!("{} ({})", resource.plural, resource.api_version),
            optional: false,
            fields: None,
            pace: Pace::CLUSTER,
            reached: watch::Sender::new(None),
        }
    }

    /// A watch on one object, which needs no right to any other. Its namespace is empty if it has none.
    pub fn one(client: Client, resource: &ApiResource, namespace: &str, name: &str) -> Self {
        let request =
            Request::new(DynamicObject::url_path(resource, Some(namespace).filter(|own| !own.is_empty())));
        Self { request, fields: Some(format!("metadata.name={name}")), ..Self::new(client, resource) }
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
    /// translate is logged, counted, and offered again as [`Change::Unreadable`].
    pub async fn run<T, E: Display>(
        self,
        sender: mpsc::Sender<T>,
        translate: impl Fn(Change) -> Result<Option<T>, E>,
    ) {
        self.follow(&Output::new(&self, sender, translate), None).await;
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
        let output = Output::new(&self, sender, translate);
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
}

#[cfg(test)]
mod tests;
