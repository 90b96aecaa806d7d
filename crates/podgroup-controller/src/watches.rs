//! Feeds the cache from the API server.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use kube::{Client, api::ApiResource};
use lockstep_apis::{
    gang::{Declaration, GangId},
    meta::Unreadable,
    pod::Pod,
    podgroup::Dialect,
};
use lockstep_daemon::{
    http::Readiness,
    watch::{Change, Watch},
};
use tokio::{sync::mpsc, task::JoinSet};

use crate::{
    cache::{Cache, GroupChange, PodChange, Update},
    group::Group,
    status::Member,
};

const UPDATE_QUEUE: usize = 256;

pub(crate) fn spawn(
    tasks: &mut JoinSet<()>,
    client: &Client,
    dialects: &[Dialect],
    profiles: Vec<String>,
    cache: Arc<Cache>,
    readiness: Readiness,
) {
    let (sender, mut updates) = mpsc::channel(UPDATE_QUEUE);
    for &dialect in dialects {
        let watch = Watch::new(client.clone(), &dialect.api_resource()).optional();
        tasks.spawn(watch.run(sender.clone(), move |change| group_update(dialect, change)));
    }
    let pods = Watch::new(client.clone(), &ApiResource::erase::<core::Pod>(&()));
    tasks.spawn(pods.run(sender, move |change| pod_update(change, &profiles)));
    tasks.spawn(async move {
        while let Some(update) = updates.recv().await {
            if cache.apply(update) && !readiness.is_ready() {
                tracing::info!("synced with the API server");
                readiness.set(true);
            }
        }
    });
}

fn group_update(dialect: Dialect, change: Change) -> Result<Option<Update>, Unreadable> {
    let change = match change {
        Change::Listing => GroupChange::Listing,
        Change::Applied(json) => GroupChange::Applied(Box::new(Group::from_json(dialect, json)?)),
        Change::Deleted(group) => {
            GroupChange::Deleted(GangId { namespace: group.namespace.clone(), name: group.name.clone() })
        }
        Change::Unreadable(group, _) => {
            GroupChange::Unreadable(GangId { namespace: group.namespace.clone(), name: group.name.clone() })
        }
        Change::Listed => GroupChange::Listed,
        Change::Unavailable(_) => GroupChange::Unavailable,
        _ => return Ok(None),
    };
    Ok(Some(Update::Group(dialect, change)))
}

fn pod_update(change: Change, profiles: &[String]) -> Result<Option<Update>, Unreadable> {
    Ok(Some(Update::Pod(match change {
        Change::Listing => PodChange::Listing,
        Change::Listed => PodChange::Listed,
        Change::Deleted(pod) => PodChange::Left(pod.uid.clone()),
        Change::Applied(json) => pod_change(Pod::from_json(json)?, profiles),
        Change::Unreadable(_, json) => pod_change(Pod::from_json_lossy(json)?, profiles),
        _ => return Ok(None),
    })))
}

fn pod_change(pod: Pod, profiles: &[String]) -> PodChange {
    let Some(membership) = &pod.membership else { return PodChange::Left(pod.object.uid) };
    // Koordinator's PodGroup also takes in the pods that declare a gang of its name by themselves.
    let dialect = if let Declaration::PodGroup(dialect) = membership.declaration {
        dialect
    } else {
        Dialect::Koordinator
    };
    let member = Member::of(&pod, profiles.contains(&pod.scheduler_name));
    PodChange::Member(pod.object.uid.clone(), (dialect, membership.gang.clone()), Box::new(member))
}
