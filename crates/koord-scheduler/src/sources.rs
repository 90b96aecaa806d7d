//! The kinds that the scheduler watches, and the events that their objects become.

use anyhow::{Result, bail};
use k8s_openapi::api::{core::v1 as core, scheduling::v1 as scheduling};
use kube::{Client, api::ApiResource};
use lockstep_apis::{
    context::Object, gang::GangId, meta::Key, node::Node, pod::Pod, podgroup::PodGroup,
    priority_class::PriorityClass,
};
use lockstep_coscheduling::{Event, Source};
use lockstep_daemon::watch::{Change, Identity, Watch};

/// Without the optional kinds, the pods that do not need them are still scheduled.
pub(crate) fn watch(source: Source, client: &Client) -> Watch {
    let watch = |resource| Watch::new(client.clone(), &resource);
    match source {
        Source::Nodes => watch(ApiResource::erase::<core::Node>(&())),
        Source::Pods => watch(ApiResource::erase::<core::Pod>(&())),
        Source::PriorityClasses => watch(ApiResource::erase::<scheduling::PriorityClass>(&())).optional(),
        Source::PodGroups(dialect) => watch(dialect.api_resource()).optional(),
        Source::Objects(kind) => watch(kind.api_resource()).optional(),
    }
}

pub(crate) fn translate(source: Source, change: Change) -> Result<Option<Event>> {
    Ok(Some(match (change, source) {
        (Change::Listing, _) => Event::Listing(source),
        (Change::Listed, _) => Event::Listed(source),
        (Change::Unavailable(cause), _) => Event::Unavailable(source, cause.to_owned()),
        (Change::Unreadable(object, json), _) => unreadable(source, object, json),
        (Change::Applied(json), Source::Pods) => Event::Pod(Box::new(Pod::from_json(json)?)),
        (Change::Deleted(pod), Source::Pods) => Event::PodDeleted(pod.uid.clone()),
        (Change::Applied(json), Source::Nodes) => {
            let node = Node::from_json(json)?;
            // As an error, it gets the node's name into the log and the metric. The node then comes back as unreadable.
            if let Some(unresolvable) = &node.unresolvable {
                bail!("{unresolvable}");
            }
            Event::Node(Box::new(node))
        }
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
        (Change::Applied(json), Source::Objects(kind)) => {
            Event::Object(Box::new(Object::from_json(kind, json)?))
        }
        (Change::Deleted(object), Source::Objects(kind)) => {
            Event::ObjectDeleted(kind, Key { namespace: object.namespace.clone(), name: object.name.clone() })
        }
        _ => return Ok(None),
    }))
}

/// A pod or node counts as far as it can be read, since its last state would not show that it is bound, has ended or
/// is cordoned.
fn unreadable(source: Source, object: &Identity, json: &str) -> Event {
    let salvaged = match source {
        Source::Pods => Pod::from_json_lossy(json).ok().map(|pod| Event::Pod(Box::new(pod))),
        Source::Nodes => Node::from_json_lossy(json).ok().map(|node| Event::Node(Box::new(node))),
        Source::PriorityClasses | Source::PodGroups(_) | Source::Objects(_) => None,
    };
    salvaged.unwrap_or_else(|| Event::Unreadable(source, object.object_ref()))
}
