//! Feeds the cache from the API server.

use std::{pin::pin, sync::Arc};

use futures::StreamExt;
use k8s_openapi::api::core::v1 as core;
use kube::{Client, api::ApiResource};
use lockstep_apis::{gang::Declaration, pod::Pod, podgroup::Dialect};
use lockstep_daemon::watch::Watch;
use tokio::task::JoinSet;

use crate::{
    cache::{Cache, Key},
    group::Group,
    queues,
    status::Member,
};

pub(crate) fn spawn(
    tasks: &mut JoinSet<()>,
    client: &Client,
    dialects: &[Dialect],
    profiles: Arc<[String]>,
    cache: Arc<Cache>,
) {
    for &dialect in dialects {
        let watch = Watch::new(client, &dialect.api_resource(), move |json| Group::from_json(dialect, json));
        let (store, updates) = watch.optional().reflect(dialect);
        let cache = cache.clone();
        cache.add_dialect(dialect, store);
        tasks.spawn(async move {
            let mut updates = pin!(updates);
            while let Some(update) = updates.next().await {
                cache.apply_group(dialect, update);
            }
        });
    }

    if dialects.contains(&Dialect::Volcano) {
        let cache = cache.clone();
        tasks.spawn(queues::follow(client.clone(), move |queues| cache.set_queues(queues)));
    }
    let lossy_profiles = profiles.clone();
    let pods = Watch::new(client, &ApiResource::erase::<core::Pod>(&()), move |json| {
        Pod::from_json(json).map(|pod| member(&pod, &profiles))
    })
    .or_lossy(move |json| Some(member(&Pod::from_json_lossy(json).ok()?, &lossy_profiles)));
    tasks.spawn(async move {
        let mut updates = pin!(pods.stream());
        while let Some(Ok(event)) = updates.next().await {
            cache.apply_pod(event);
        }
    });
}

/// `None` if the pod is in no gang.
fn member(pod: &Pod, profiles: &[String]) -> Option<(Key, Member)> {
    let membership = pod.membership.as_ref()?;
    // Koordinator's PodGroup also takes in the pods that declare a gang of its name by themselves.
    let dialect = if let Declaration::PodGroup(dialect) = membership.declaration {
        dialect
    } else {
        Dialect::Koordinator
    };
    Some(((dialect, membership.gang.clone()), Member::of(pod, profiles.contains(&pod.scheduler_name))))
}
