//! Reconciles each node on kube-runtime's applier: it plans the node's writes, and sends them.
//!
//! A standby follows the watches too, and so knows the last good settings when it takes over.

use std::{
    collections::HashMap,
    convert::Infallible,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBackoff};
use futures::{FutureExt, StreamExt, channel::mpsc};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Resource, ResourceExt,
    api::ObjectMeta,
    runtime::{
        controller::{Action, Config, applier},
        reflector::{ObjectRef, store},
    },
};
use lockstep_apis::{colocation::Load, meta};
use lockstep_daemon::{
    backoff,
    election::Leadership,
    events::Regarding,
    http::Readiness,
    watch::{Event, Index, Object},
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use crate::{
    cluster::{self, BoundPod, PodOnNode, Stores},
    metrics::Metrics,
    plan::{History, NodeObjects, OfferState, Plan, plan},
    settings::{Settings, Warning},
    writer::Writer,
};

/// A reconcile waits this long after the first change, so that a burst of pods costs one plan. It waits as long after
/// a write, so that the watches show it.
const BATCH_DELAY: Duration = Duration::from_millis(250);
const LEADERSHIP_POLL: Duration = Duration::from_millis(250);
const WORKERS: u16 = 16;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(120);

/// A kind that has a store.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    ConfigMap,
    Node,
    NodeMetric,
    NodeSlo,
}

impl Kind {
    const ALL: [Self; 4] = [Self::ConfigMap, Self::Node, Self::NodeMetric, Self::NodeSlo];
}

/// What the applier reconciles: the name that a Node shares with its NodeMetric and NodeSLO. The applier skips what is
/// not in its store, so with the store of Nodes it would never clean up after one that is gone.
#[derive(Clone, Resource)]
#[resource(inherit = Node)]
pub(crate) struct NodeName {
    metadata: ObjectMeta,
}

impl NodeName {
    fn new(name: &str) -> Self {
        Self { metadata: ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() } }
    }
}

pub(crate) type Requests = mpsc::UnboundedSender<ObjectRef<NodeName>>;

pub(crate) struct Controller {
    stores: Stores,
    state: Mutex<State>,
    settings_changed: Notify,
    writer: Writer,
    leadership: Leadership,
    readiness: Readiness,
    metrics: Arc<Metrics>,
}

struct State {
    /// For each kind that the API server has answered about, whether it is served.
    served: HashMap<Kind, bool>,
    pods: Index<Arc<str>, BoundPod>,
    settings: Settings,
    /// The warnings about the ConfigMap that still hold, and have become events.
    reported: Vec<Warning>,
    /// `records` and `names` have the same keys.
    records: HashMap<Arc<str>, Record>,
    names: store::Writer<NodeName>,
    requests: Requests,
}

/// What is remembered about a node between reconciles.
#[derive(Default)]
struct Record {
    history: History,
    /// Whether the applier has been asked for a reconcile that has not planned yet.
    is_requested: bool,
    not_before: Option<Instant>,
    /// The next delays, while the node's writes fail.
    retries: Option<Box<ExponentialBackoff>>,
    /// The warnings that still hold, and have become events.
    reported: Vec<Warning>,
    /// The node's part in the metrics.
    counted: Option<(OfferState, Load)>,
}

enum Step {
    Wait(Action),
    /// The plan has only the warnings that are new.
    Write(Plan, History),
}

impl Controller {
    pub(crate) fn new(
        stores: Stores,
        requests: Requests,
        writer: Writer,
        leadership: Leadership,
        readiness: Readiness,
        metrics: Arc<Metrics>,
    ) -> Self {
        let mut names = store::Writer::default();
        // The applier waits for its store's first list, and this one is filled by `State::request`.
        names.apply_watcher_event(&Event::InitDone);
        let state = Mutex::new(State {
            served: HashMap::new(),
            pods: Index::default(),
            settings: Settings::default(),
            reported: Vec::new(),
            records: HashMap::new(),
            names,
            requests,
        });
        Self { stores, state, settings_changed: Notify::new(), writer, leadership, readiness, metrics }
    }

    pub(crate) fn listed(&self, kind: Kind) {
        let mut state = self.lock();
        state.served.insert(kind, true);
        self.resync(&mut state);
    }

    pub(crate) fn unavailable(&self, kind: Kind) {
        let mut state = self.lock();
        if state.served.insert(kind, false) != Some(false) {
            self.resync(&mut state);
        }
    }

    pub(crate) fn changed(&self, kind: Kind, name: Arc<str>) {
        match kind {
            Kind::ConfigMap => self.resync(&mut self.lock()),
            Kind::Node | Kind::NodeMetric | Kind::NodeSlo => self.lock().request(name),
        }
    }

    pub(crate) fn apply_pod(&self, event: Event<Object<PodOnNode>>) {
        let mut state = self.lock();
        let had_listed = state.pods.has_listed();
        for node in state.pods.apply(event) {
            state.request(node);
        }
        if state.pods.has_listed() != had_listed {
            self.resync(&mut state);
        }
    }

    /// Reads the settings again, and requests a reconcile of every node.
    fn resync(&self, state: &mut State) {
        if !state.is_synced() {
            return;
        }
        self.readiness.set(true);
        let config_map = self.stores.config_maps.state().pop();
        state.settings.read(config_map.as_ref().map(|config_map| &config_map.value));
        self.metrics.show_invalid(&state.settings.invalid);
        state.reported.retain(|warning| state.settings.warnings.contains(warning));
        self.settings_changed.notify_one();

        let mut names = self.stores.names();
        for (name, record) in &mut state.records {
            // What the API server refused may be gone from the settings.
            record.retries = None;
            record.not_before = None;
            record.is_requested = false;
            names.push(name.clone());
        }
        for name in names {
            state.request(name);
        }
    }

    pub(crate) async fn run(self: Arc<Self>, requests: mpsc::UnboundedReceiver<ObjectRef<NodeName>>) {
        let names = self.lock().names.as_reader();
        let reconciles = applier(
            |node: Arc<NodeName>, this: Arc<Self>| this.reconcile(node.name_any()).map(Ok).boxed(),
            |_, never: &Infallible, _| match *never {},
            self.clone(),
            names,
            requests.map(Ok::<_, Infallible>),
            Config::default().concurrency(WORKERS),
        );
        let reconcile_nodes = async {
            let mut reconciles = pin!(reconciles);
            while reconciles.next().await.is_some() {}
        };
        tokio::join!(reconcile_nodes, self.report_settings());
    }

    async fn report_settings(&self) {
        loop {
            self.settings_changed.notified().await;
            self.leading().await;
            let warnings = {
                let State { reported, settings, .. } = &mut *self.lock();
                take_new(reported, &settings.warnings)
            };
            let Some(config_map) = self.stores.config_maps.state().pop() else { continue };
            for warning in warnings {
                self.writer
                    .warn(Regarding::core("ConfigMap", config_map.value.object.clone()), warning)
                    .await;
            }
        }
    }

    /// While the workers wait here, the applier keeps one request for each node.
    async fn leading(&self) {
        self.leadership.acquired().await;
        while !self.leadership.is_valid() {
            sleep(LEADERSHIP_POLL).await;
        }
    }

    async fn reconcile(self: Arc<Self>, name: String) -> Action {
        self.leading().await;
        let (plan, mut history) = match self.plan(&name) {
            Step::Wait(action) => return action,
            Step::Write(plan, history) => (plan, history),
        };
        let mut first_error = None;
        for write in plan.writes {
            match self.writer.write(&name, &write).await {
                Ok(Some(stored)) => history.record(write, &stored, Timestamp::now()),
                Ok(None) => {}
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        for warning in plan.warnings {
            let uid = cluster::get(&self.stores.nodes, &name).map(|node| node.value.uid.clone());
            let node = meta::ObjectRef {
                namespace: "".into(),
                name: name.as_str().into(),
                uid: uid.unwrap_or_default(),
            };
            self.writer.warn(Regarding::core("Node", node), warning).await;
        }

        let mut state = self.lock();
        let Some(record) = state.records.get_mut(name.as_str()) else { return Action::await_change() };
        record.history = history;
        let Some(error) = first_error else {
            record.retries = None;
            record.not_before = Some(Instant::now() + BATCH_DELAY);
            return requeue_at(plan.requeue_at);
        };
        let retries = record.retries.get_or_insert_with(|| {
            tracing::warn!("{error}; will keep trying");
            Box::new(backoff::exponential(FIRST_RETRY, LONGEST_RETRY).build())
        });
        let delay = retries.next().unwrap_or(LONGEST_RETRY);
        record.not_before = Some(Instant::now() + delay);
        Action::requeue(delay)
    }

    fn plan(&self, name: &str) -> Step {
        let State { served, pods, settings, records, names, .. } = &mut *self.lock();
        let Some(record) = records.get_mut(name) else { return Step::Wait(Action::await_change()) };
        if let Some(delay) = record.not_before.and_then(|time| time.checked_duration_since(Instant::now())) {
            return Step::Wait(Action::requeue(delay));
        }
        record.is_requested = false;

        let node = cluster::get(&self.stores.nodes, name);
        let metric = cluster::get(&self.stores.metrics, name);
        let slo = cluster::get(&self.stores.slos, name);
        let objects = NodeObjects {
            node: node.as_ref().map(|node| &node.value),
            metric: metric.as_ref().map(|metric| &metric.value),
            slo: slo.as_ref().map(|slo| &slo.value),
            pods: pods.values(&name.into()).collect(),
            are_metrics_served: served.get(&Kind::NodeMetric) == Some(&true),
            are_slos_served: served.get(&Kind::NodeSlo) == Some(&true),
        };
        let mut plan = plan(&objects, settings, &record.history, Timestamp::now());
        let offered = objects.node.and_then(|node| node.offer.whole()).unwrap_or_default();
        let counted = plan.state.map(|state| (state, offered));
        self.metrics.move_node(std::mem::replace(&mut record.counted, counted), counted);

        plan.warnings = take_new(&mut record.reported, &plan.warnings);
        if !plan.writes.is_empty() || !plan.warnings.is_empty() {
            return Step::Write(plan, record.history.clone());
        }
        record.retries = None;
        if node.is_none() {
            records.remove(name);
            names.apply_watcher_event(&Event::Delete(NodeName::new(name)));
        }
        Step::Wait(requeue_at(plan.requeue_at))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn is_synced(&self) -> bool {
        self.pods.has_listed() && self.served.len() == Kind::ALL.len()
    }

    fn request(&mut self, name: Arc<str>) {
        if !self.is_synced() {
            return;
        }
        let record = self.records.entry(name.clone()).or_insert_with(|| {
            self.names.apply_watcher_event(&Event::Apply(NodeName::new(&name)));
            Record::default()
        });
        if !record.is_requested {
            record.is_requested = true;
            record.not_before = record.not_before.max(Some(Instant::now() + BATCH_DELAY));
            _ = self.requests.unbounded_send(ObjectRef::new(&name));
        }
    }
}

fn requeue_at(time: Option<Timestamp>) -> Action {
    match time {
        Some(time) => Action::requeue(Timestamp::now().duration_until(time).try_into().unwrap_or_default()),
        None => Action::await_change(),
    }
}

/// Returns the current warnings that have not been reported since they last ceased to hold, and counts them as reported.
fn take_new(reported: &mut Vec<Warning>, current: &[Warning]) -> Vec<Warning> {
    let new = current.iter().filter(|warning| !reported.contains(warning)).cloned().collect();
    current.clone_into(reported);
    new
}
