//! Volcano's Queues: whether one keeps a PodGroup out, and the two that Volcano's own scheduler would create.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::Client;
use lockstep_apis::{
    config::ElasticQuotaArgs,
    context::{Content, Kind, Object},
    podgroup::PodGroup,
    queue::{Applicant, DEFAULT, Dialect, ROOT, Tree},
    resources,
};
use lockstep_daemon::watch::{Event, Watch};
use serde_json::json;
use tokio::sync::watch;

use crate::writer::Writer;

const RETRY_DELAY: Duration = Duration::from_secs(10);

/// What the watch has shown.
#[derive(Clone, Default)]
pub(crate) enum Queues {
    #[default]
    Unlisted,
    /// The CRD is missing, or may not be read.
    Unavailable,
    Listed(Arc<Tree>),
}

impl Queues {
    /// Why a Volcano PodGroup must stay `Pending`, so that its operator creates no pods.
    pub(crate) fn obstacle(&self, group: &PodGroup) -> Option<Arc<str>> {
        let (Self::Listed(tree), Ok(spec)) = (self, &group.spec) else { return None };
        let of_pod_group = Some(spec.queue.as_deref().unwrap_or(DEFAULT));
        let found = tree.look_up(&Applicant {
            namespace: &group.object.namespace,
            of_pod_group,
            ..Applicant::default()
        });
        let mut maximums = found.queue.into_iter().flat_map(|index| tree.upward(index)).flat_map(|branch| {
            branch.queue.max.iter().map(|(resource, max)| (&branch.queue.name, resource, *max))
        });
        let exceeded = maximums.find(|(_, resource, max)| spec.min_resources.get(resource) > *max);
        found.obstacle.or(exceeded.map(|(queue, resource, max)| {
            let [needed, max] = [spec.min_resources.get(resource), max].map(|own| resources::display(resource, own));
            format!("spec.minResources has {needed} {resource}, which is more than the maximum of {max} for queue {queue}").into()
        }))
    }
}

/// Calls `on_change` after each list, and whenever a queue's settings change.
pub(crate) async fn follow(client: Client, on_change: impl Fn(Queues)) {
    let read = |json: &str| {
        let content = Object::from_json(Kind::VolcanoQueue, json).map(|object| object.content);
        content.map(|content| if let Content::Queue(own) = content { Some(own.queue.clone()) } else { None })
    };
    let mut updates = pin!(Watch::new(&client, &Kind::VolcanoQueue.api_resource(), read).optional().stream());
    let mut known = BTreeMap::new();
    while let Some(update) = updates.next().await {
        let has_changed = match update {
            Ok(Event::Init) => {
                known.clear();
                false
            }
            Ok(Event::InitApply(object)) => {
                known.insert(object.reference.name, object.value.flatten());
                false
            }
            Ok(Event::Apply(object)) => {
                let queue = object.value.flatten();
                known.insert(object.reference.name, queue.clone()) != Some(queue)
            }
            Ok(Event::Delete(object)) => known.remove(&object.reference.name).is_some(),
            Ok(Event::InitDone) => true,
            Err(_) => {
                on_change(Queues::Unavailable);
                false
            }
        };
        if has_changed {
            on_change(Queues::Listed(Arc::new(Tree::new(
                known.values().flatten().cloned(),
                &ElasticQuotaArgs::default(),
            ))));
        }
    }
}

/// Volcano's controller creates no pods for a job whose queue is missing. Call it while leading.
pub(crate) async fn create_missing(mut queues: watch::Receiver<Queues>, writer: &Writer) {
    loop {
        let (mut has_failed, latest) = (false, queues.borrow_and_update().clone());
        if let Queues::Listed(tree) = latest {
            // Volcano's webhook wants a parent to exist first.
            for name in [ROOT, DEFAULT].into_iter().filter(|name| tree.find(Dialect::Volcano, name).is_none())
            {
                let spec = json!({"weight": 1, "reclaimable": name == DEFAULT});
                if let Err(error) = writer.create(Kind::VolcanoQueue, name, spec).await {
                    tracing::warn!("cannot create the Queue {name}: {error}");
                    has_failed = true;
                }
            }
        }
        if has_failed {
            tokio::time::sleep(RETRY_DELAY).await;
        } else if queues.changed().await.is_err() {
            return;
        }
    }
}
