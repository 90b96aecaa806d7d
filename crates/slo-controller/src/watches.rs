//! Watches the ConfigMap, nodes, pods, NodeMetrics and NodeSLOs, and tells the controller what has changed.

use std::{collections::BTreeMap, pin::pin, sync::Arc};

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1 as core;
use kube::{Client, api::ApiResource};
use lockstep_apis::{
    colocation::{ColocationNode, NodeMetric},
    koordlet::NodeSlo,
    meta::ObjectRef,
    pod::Pod,
};
use lockstep_daemon::watch::{Event, Update, Watch};
use serde::Deserialize;
use serde_json::Value;
use tokio::task::JoinSet;

use crate::{
    cluster::{BoundPod, Named, PodOnNode, StoredSlo, Stores},
    controller::{Controller, Kind},
    settings::ConfigMap,
};

/// Starts the watches for the controller that `build` makes from their stores, and returns that controller.
pub(crate) fn spawn(
    tasks: &mut JoinSet<()>,
    client: &Client,
    (namespace, config_map): (&str, &str),
    build: impl FnOnce(Stores) -> Controller,
) -> Arc<Controller> {
    let config_maps = Watch::new(client, &ApiResource::erase::<core::ConfigMap>(&()), decode_config_map);
    let nodes = Watch::new(client, &ApiResource::erase::<core::Node>(&()), |json| {
        ColocationNode::from_json(json).map(|value| Named { name: value.name.clone(), value })
    });
    let metrics = Watch::new(client, &NodeMetric::api_resource(), |json| {
        NodeMetric::from_json(json).map(|value| Named { name: value.name.clone(), value })
    });
    let pods = Watch::new(client, &ApiResource::erase::<core::Pod>(&()), |json| {
        Pod::from_json(json).map(|pod| BoundPod::of(&pod))
    });
    let (config_maps, config_map_updates) = config_maps.only(namespace, config_map).reflect(());
    let (nodes, node_updates) = nodes.reflect(());
    let (metrics, metric_updates) = metrics.optional().reflect(());
    let (slos, slo_updates) = Watch::new(client, &NodeSlo::api_resource(), decode_slo).optional().reflect(());
    let pod_updates = pods.or_lossy(decode_unreadable_pod).stream();

    let controller = Arc::new(build(Stores { config_maps, nodes, metrics, slos }));
    tasks.spawn(trigger(controller.clone(), Kind::ConfigMap, config_map_updates));
    tasks.spawn(trigger(controller.clone(), Kind::Node, node_updates));
    tasks.spawn(trigger(controller.clone(), Kind::NodeMetric, metric_updates));
    tasks.spawn(trigger(controller.clone(), Kind::NodeSlo, slo_updates));
    let indexer = controller.clone();
    tasks.spawn(async move {
        let mut updates = pin!(pod_updates);
        while let Some(Ok(event)) = updates.next().await {
            indexer.apply_pod(event);
        }
    });
    controller
}

async fn trigger<T>(controller: Arc<Controller>, kind: Kind, updates: impl Stream<Item = Update<Named<T>>>) {
    let mut updates = pin!(updates);
    while let Some(update) = updates.next().await {
        match update {
            Ok(Event::Init | Event::InitApply(_)) => {}
            Ok(Event::InitDone) => controller.listed(kind),
            Ok(Event::Apply(object) | Event::Delete(object)) => controller.changed(kind, object.name),
            Err(_) => controller.unavailable(kind),
        }
    }
}

/// The pod counts as far as it can be read. If it runs and its spec is unreadable, its last readable version stays.
fn decode_unreadable_pod(json: &str) -> Option<PodOnNode> {
    let pod = Pod::from_json_lossy(json).ok()?;
    if pod.has_partial_spec && !pod.phase.has_ended() { None } else { Some(BoundPod::of(&pod)) }
}

/// A ConfigMap or a NodeSLO.
#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
    #[serde(default)]
    spec: Value,
    data: Option<BTreeMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    namespace: Arc<str>,
    name: Arc<str>,
    uid: Arc<str>,
}

fn decode_config_map(json: &str) -> serde_json::Result<Named<ConfigMap>> {
    let Wire { metadata: Metadata { namespace, name, uid }, data, .. } = serde_json::from_str(json)?;
    let object = ObjectRef { namespace, name: name.clone(), uid };
    Ok(Named { name, value: ConfigMap { object, data: data.unwrap_or_default() } })
}

fn decode_slo(json: &str) -> serde_json::Result<Named<StoredSlo>> {
    let Wire { metadata, spec, .. } = serde_json::from_str(json)?;
    Ok(Named { name: metadata.name, value: StoredSlo { uid: metadata.uid, spec } })
}
