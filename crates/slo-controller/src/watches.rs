//! Follows the ConfigMap, nodes, pods, NodeMetrics and NodeSLOs.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use k8s_openapi::api::core::v1 as core;
use kube::{Client, api::ApiResource};
use lockstep_apis::{
    colocation::{ColocationNode, NodeMetric},
    koordlet::NodeSlo,
    meta::ObjectRef,
    pod::Pod,
};
use lockstep_daemon::watch::{Change, Identity, Watch};
use serde::Deserialize;
use serde_json::Value;
use tokio::{sync::mpsc, task::JoinSet};

use crate::{
    cluster::{Entry, Resident, StoredSlo, Update},
    settings::ConfigMap,
};

const QUEUE: usize = 256;

#[derive(Deserialize)]
struct Parts {
    metadata: Identity,
    #[serde(default)]
    spec: Value,
    data: Option<BTreeMap<String, String>>,
}

pub(crate) fn spawn(
    tasks: &mut JoinSet<()>,
    client: &Client,
    namespace: &str,
    config_map: &str,
) -> mpsc::Receiver<Update> {
    let (sender, updates) = mpsc::channel(QUEUE);
    let all = |resource| Watch::new(client.clone(), &resource);
    let settings =
        Watch::one(client.clone(), &ApiResource::erase::<core::ConfigMap>(&()), namespace, config_map);
    let by_name = |object: &Identity| object.name.clone();

    tasks.spawn(settings.run(sender.clone(), translate(Update::Settings, by_name, config_map_of)));
    let nodes = translate(Update::Node, by_name, |json| {
        let node = ColocationNode::from_json(json)?;
        Ok((node.name.clone(), Some(Box::new(node))))
    });
    tasks.spawn(all(ApiResource::erase::<core::Node>(&())).run(sender.clone(), nodes));
    let pods = translate(
        Update::Pod,
        |pod| pod.uid.clone(),
        |json| {
            let pod = Pod::from_json(json)?;
            Ok((pod.object.uid.clone(), Resident::of(&pod)))
        },
    );
    let pods = move |change: Change| match change {
        Change::Unreadable(pod, json) => Ok(Some(Update::Pod(unreadable_pod(pod, json)))),
        other => pods(other),
    };
    tasks.spawn(all(ApiResource::erase::<core::Pod>(&())).run(sender.clone(), pods));
    let metrics = translate(Update::Metric, by_name, |json| {
        let metric = NodeMetric::from_json(json)?;
        Ok((metric.name.clone(), Some(Box::new(metric))))
    });
    tasks.spawn(all(NodeMetric::api_resource()).optional().run(sender.clone(), metrics));
    let slos = translate(Update::Slo, by_name, |json| {
        let Parts { metadata, spec, .. } = serde_json::from_str(json)?;
        Ok((metadata.name, Some(StoredSlo { uid: metadata.uid, spec })))
    });
    tasks.spawn(all(NodeSlo::api_resource()).optional().run(sender, slos));
    updates
}

/// The pod counts as far as it can be read, unless it runs and its spec is what cannot be.
fn unreadable_pod(object: &Identity, json: &str) -> Entry<Resident> {
    match Pod::from_json_lossy(json) {
        Ok(pod) if !pod.has_partial_spec || pod.phase.has_ended() => {
            Entry::Set(object.uid.clone(), Resident::of(&pod))
        }
        _ => Entry::Unreadable(object.uid.clone()),
    }
}

fn config_map_of(json: &str) -> Result<(Arc<str>, Option<ConfigMap>)> {
    let Parts { metadata: Identity { namespace, name, uid, .. }, data, .. } = serde_json::from_str(json)?;
    Ok((
        name.clone(),
        Some(ConfigMap { object: ObjectRef { namespace, name, uid }, data: data.unwrap_or_default() }),
    ))
}

/// `read` gives an object's key, and what to keep of it, if anything.
fn translate<T>(
    wrap: fn(Entry<T>) -> Update,
    key: impl Fn(&Identity) -> Arc<str>,
    read: impl Fn(&str) -> Result<(Arc<str>, Option<T>)>,
) -> impl Fn(Change) -> Result<Option<Update>> {
    move |change| {
        Ok(Some(wrap(match change {
            Change::Listing => Entry::Listing,
            Change::Applied(json) => read(json).map(|(key, value)| Entry::Set(key, value))?,
            Change::Unreadable(object, _) => Entry::Unreadable(key(object)),
            Change::Deleted(object) => Entry::Set(key(object), None),
            Change::Listed => Entry::Listed,
            Change::Unavailable(_) => Entry::Unavailable,
            _ => return Ok(None),
        })))
    }
}
