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
use lockstep_daemon::watch::{Change, Watch};
use tokio::{sync::mpsc, task::JoinSet};

use super::{MetricOrder, State, Update};
use crate::observe::Repeats;

const QUEUE: usize = 16;

type Translation = Result<Option<Update>, Unreadable>;

pub(crate) fn spawn(tasks: &mut JoinSet<()>, client: &Client, node_name: &str, state: Arc<State>) {
    let (updates, mut inbox) = mpsc::channel(QUEUE);
    let watch =
        |resource, field| Watch::new(client.clone(), &resource).fields(format!("{field}={node_name}"));
    tasks.spawn(watch(ApiResource::erase::<core::Pod>(&()), "spec.nodeName").run(updates.clone(), pod));
    tasks.spawn(watch(ApiResource::erase::<core::Node>(&()), "metadata.name").run(updates.clone(), node));
    tasks.spawn(
        watch(NodeMetric::api_resource(), "metadata.name").optional().run(updates.clone(), node_metric),
    );
    tasks.spawn(watch(NodeSlo::api_resource(), "metadata.name").optional().run(updates, node_slo));

    let node_name = node_name.to_owned();
    tasks.spawn(async move {
        let (repeats, mut has_node) = (Repeats::default(), false);
        while let Some(update) = inbox.recv().await {
            has_node |= matches!(update, Update::Node(_));
            for complaint in
                complaints(&update, has_node).iter().filter(|complaint| repeats.is_new(complaint))
            {
                tracing::warn!("node {node_name}: {complaint}");
            }
            state.update(update);
        }
    });
}

fn complaints(update: &Update, has_node: bool) -> Vec<String> {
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

fn pod(change: Change) -> Translation {
    Ok(match change {
        Change::Listing => Some(Update::PodsListing),
        Change::Applied(json) => Some(Update::Pod(Arc::new(NodePod::from_json(json)?))),
        Change::Unreadable(pod, json)
            if Pod::from_json_lossy(json).is_ok_and(|own| own.phase.has_ended()) =>
        {
            Some(Update::PodDeleted(pod.uid.clone()))
        }
        Change::Unreadable(pod, _) => Some(Update::PodUnreadable(pod.uid.clone())),
        Change::Deleted(pod) => Some(Update::PodDeleted(pod.uid.clone())),
        Change::Listed => Some(Update::PodsListed),
        _ => None,
    })
}

/// Pods outlive their Node's deletion for a while, so its settings do too.
fn node(change: Change) -> Translation {
    Ok(match change {
        Change::Applied(json) => Some(Update::Node(NodeSettings::from_json(json)?)),
        Change::Listed => Some(Update::NodeListed),
        _ => None,
    })
}

fn node_slo(change: Change) -> Translation {
    Ok(match change {
        Change::Listing => Some(Update::NodeSloListing),
        Change::Applied(json) => Some(Update::NodeSlo(NodeSlo::from_json(json)?)),
        Change::Unreadable(..) => Some(Update::NodeSloUnreadable),
        Change::Deleted(_) => Some(Update::NodeSlo(NodeSlo::default())),
        Change::Listed => Some(Update::NodeSloListed),
        Change::Unavailable(_) => Some(Update::NodeSloUnavailable),
        _ => None,
    })
}

fn node_metric(change: Change) -> Translation {
    Ok(match change {
        Change::Listing => Some(Update::MetricListing),
        Change::Applied(json) => {
            let NodeMetric { name, uid, policy, .. } = NodeMetric::from_json(json)?;
            Some(Update::Metric(Some(MetricOrder { name, uid, policy })))
        }
        Change::Unreadable(..) => Some(Update::MetricUnreadable),
        Change::Deleted(_) | Change::Unavailable(_) => Some(Update::Metric(None)),
        Change::Listed => Some(Update::MetricListed),
        _ => None,
    })
}
