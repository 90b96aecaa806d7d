//! Turns the API server's objects into the core's events.

use k8s_openapi::api::{core::v1 as core, scheduling::v1 as scheduling};
use kube::{Client, api::ApiResource};
use lockstep_apis::{
    gang::GangId, meta::Unreadable, node::Node, pod::Pod, podgroup::PodGroup, priority_class::PriorityClass,
};
use lockstep_coscheduling::{Event, Source};
use lockstep_daemon::{
    election::Leadership,
    watch::{Change, Watch},
};
use tokio::{sync::mpsc, task::JoinSet};

/// The core hears that it leads only once the pod watch has reached the predecessor's checkpoint, or else after a fresh
/// list. A standby's watch may lag behind the last binds, and room would look free that is not.
pub(crate) fn spawn(
    tasks: &mut JoinSet<()>,
    client: &Client,
    events: &mpsc::Sender<Event>,
    leadership: &Leadership,
) {
    for source in Source::all() {
        let watch = |resource| Watch::new(client.clone(), &resource);
        let watch = match source {
            Source::Nodes => watch(ApiResource::erase::<core::Node>(&())),
            Source::Pods => watch(ApiResource::erase::<core::Pod>(&())),
            Source::PriorityClasses => watch(ApiResource::erase::<scheduling::PriorityClass>(&())).optional(),
            Source::PodGroups(dialect) => watch(dialect.api_resource()).optional(),
            _ => unreachable!("the core has a source that the scheduler does not watch: {source:?}"),
        };
        let leadership = leadership.clone();
        let barrier = async move {
            leadership.acquired().await;
            (Event::Leading(true), leadership.inherited_note().and_then(|version| version.parse().ok()))
        };
        match source {
            Source::Pods => tasks.spawn(watch.run_with_checkpoint(
                events.clone(),
                |change| translate(Source::Pods, change),
                barrier,
            )),
            _ => tasks.spawn(watch.run(events.clone(), move |change| translate(source, change))),
        };
    }
}

fn translate(source: Source, change: Change) -> Result<Option<Event>, Unreadable> {
    Ok(Some(match (change, source) {
        (Change::Listing, _) => Event::Listing(source),
        (Change::Listed, _) => Event::Listed(source),
        (Change::Unavailable(cause), _) => Event::Unavailable(source, cause.to_owned()),
        (Change::Applied(json), Source::Pods) => Event::Pod(Box::new(Pod::from_json(json)?)),
        (Change::Deleted(pod), Source::Pods) => Event::PodDeleted(pod.uid.clone()),
        (Change::Applied(json), Source::Nodes) => Event::Node(Box::new(Node::from_json(json)?)),
        (Change::Deleted(node), Source::Nodes) => Event::NodeDeleted(node.name.clone()),
        (Change::Applied(json), Source::PriorityClasses) => {
            Event::PriorityClass(PriorityClass::from_json(json)?)
        }
        (Change::Deleted(class), Source::PriorityClasses) => Event::PriorityClassDeleted(class.name.clone()),
        (Change::Applied(json), Source::PodGroups(dialect)) => {
            Event::PodGroup(Box::new(PodGroup::from_json(dialect, json)?))
        }
        (Change::Deleted(group), Source::PodGroups(dialect)) => Event::PodGroupDeleted(
            dialect,
            GangId { namespace: group.namespace.clone(), name: group.name.clone() },
        ),
        _ => return Ok(None),
    }))
}
