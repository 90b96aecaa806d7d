//! Follows this node's pods, its Node, its NodeSLO and its NodeMetric.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use kube::{Client, api::ApiResource};
use lockstep_apis::{
    colocation::NodeMetric,
    koordlet::{NodePod, NodeSettings, NodeSlo},
    meta::Unreadable,
    pod::Pod,
};
use lockstep_daemon::watch::{self, Event, Object, Watch};
use tokio::{sync::mpsc, task::JoinSet};

use super::{MetricSpec, State, Update};
use crate::observe::Deduplicator;

const QUEUE: usize = 16;

type Watched<T> = watch::Update<Object<T>>;

pub(crate) fn spawn(tasks: &mut JoinSet<()>, client: &Client, node_name: &str, state: Arc<State>) {
    let (updates, mut inbox) = mpsc::channel(QUEUE);
    let pods = Watch::new(client, &ApiResource::erase::<core::Pod>(&()), decode_pod).or_lossy(ended_pod);
    let nodes = Watch::new(client, &ApiResource::erase::<core::Node>(&()), NodeSettings::from_json);
    let metrics = Watch::new(client, &NodeMetric::api_resource(), NodeMetric::from_json).optional();
    let slos = Watch::new(client, &NodeSlo::api_resource(), NodeSlo::from_json).optional();
    tasks.spawn(pods.for_node("spec.nodeName", node_name).run(updates.clone(), pod));
    tasks.spawn(nodes.for_node("metadata.name", node_name).run(updates.clone(), node));
    tasks.spawn(metrics.for_node("metadata.name", node_name).run(updates.clone(), node_metric));
    tasks.spawn(slos.for_node("metadata.name", node_name).run(updates, node_slo));

    let node_name = node_name.to_owned();
    tasks.spawn(async move {
        let (dedup, mut has_node) = (Deduplicator::default(), false);
        while let Some(update) = inbox.recv().await {
            has_node |= matches!(update, Update::Node(_));
            for warning in warnings(&update, has_node).iter().filter(|warning| dedup.is_new(warning)) {
                tracing::warn!("node {node_name}: {warning}");
            }
            state.update(update);
        }
    });
}

fn warnings(update: &Update, has_node: bool) -> Vec<String> {
    match update {
        Update::Node(node) => {
            node.faults().map(|fault| format!("{fault}; keeping its last valid value")).collect()
        }
        Update::NodeListed if !has_node => {
            vec!["the API server has no such Node yet; is NODE_NAME right?".into()]
        }
        Update::NodeSlo(slo) => {
            slo.faults.iter().map(|fault| format!("ignoring part of its NodeSLO: {fault}")).collect()
        }
        _ => Vec::new(),
    }
}

fn decode_pod(json: &str) -> Result<Update, Unreadable> {
    Ok(Update::Pod(Arc::new(NodePod::from_json(json)?)))
}

/// An unreadable pod keeps its last readable version, unless it has ended.
fn ended_pod(json: &str) -> Option<Update> {
    let pod = Pod::from_json_lossy(json).ok()?;
    if pod.phase.has_ended() { Some(Update::PodDeleted(pod.object.uid)) } else { None }
}

fn pod(update: Watched<Update>) -> Option<Update> {
    Some(match update.ok()? {
        Event::Init => Update::PodsListing,
        Event::InitApply(pod) | Event::Apply(pod) => {
            pod.value.unwrap_or(Update::PodUnreadable(pod.reference.uid))
        }
        Event::Delete(pod) => Update::PodDeleted(pod.reference.uid),
        Event::InitDone => Update::PodsListed,
    })
}

fn node(update: Watched<NodeSettings>) -> Option<Update> {
    match update.ok()? {
        Event::InitApply(node) | Event::Apply(node) => node.value.map(Update::Node),
        Event::InitDone => Some(Update::NodeListed),
        // Pods outlive their Node's deletion for a while, so its settings do too.
        Event::Init | Event::Delete(_) => None,
    }
}

fn node_slo(update: Watched<NodeSlo>) -> Option<Update> {
    Some(match update {
        Ok(Event::Init) => Update::NodeSloListing,
        Ok(Event::InitApply(slo) | Event::Apply(slo)) => {
            slo.value.map_or(Update::NodeSloUnreadable, Update::NodeSlo)
        }
        Ok(Event::Delete(_)) => Update::NodeSlo(NodeSlo::default()),
        Ok(Event::InitDone) => Update::NodeSloListed,
        Err(_) => Update::NodeSloUnavailable,
    })
}

fn node_metric(update: Watched<NodeMetric>) -> Option<Update> {
    Some(match update {
        Ok(Event::Init) => Update::MetricListing,
        Ok(Event::InitApply(metric) | Event::Apply(metric)) => match metric.value {
            Some(NodeMetric { name, uid, policy, .. }) => {
                Update::Metric(Some(MetricSpec { name, uid, policy }))
            }
            None => Update::MetricUnreadable,
        },
        Ok(Event::Delete(_)) | Err(_) => Update::Metric(None),
        Ok(Event::InitDone) => Update::MetricListed,
    })
}
