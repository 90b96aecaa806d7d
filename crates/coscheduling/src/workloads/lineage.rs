//! Finding a pod's workload: its controller, and that one's.

use std::sync::Arc;

use lockstep_apis::{
    context::Kind,
    meta::{Key, Owner},
    workload::{JOB_SET_NAME, JOB_SET_UID, LEADER_WORKER_SET_NAME, LEADER_WORKER_SET_REPLICA, Workload},
};

use crate::cluster::{Cluster, Pod};

pub(super) type ObjectKey = (Kind, Key);

/// The kinds that the gang label works on.
pub(super) const LABELLED_KINDS: [Kind; 5] =
    [Kind::Job, Kind::StatefulSet, Kind::Deployment, Kind::JobSet, Kind::LeaderWorkerSet];

#[derive(Default)]
pub(super) struct Lineage<'a> {
    /// The objects that were found, from the pod's controller up.
    pub chain: Vec<(Kind, &'a Arc<Workload>)>,
    /// The one of them that says which pods there are to be. `None` if a link is missing.
    pub root: Option<Root<'a>>,
    pub gap: Option<Gap<'a>>,
    /// The objects that were looked for.
    pub consulted: Vec<ObjectKey>,
}

pub(super) struct Root<'a> {
    pub kind: Kind,
    pub object: &'a Arc<Workload>,
    pub replica: Option<u32>,
}

/// An owner that is not among the watched objects.
pub(super) enum Gap<'a> {
    /// The watch has yet to show it, or has shown its deletion.
    Unseen(Kind, Arc<str>),
    /// Its kind is not watched, for this cause if there is one.
    Unwatched(Kind, Option<&'a String>),
}

/// An owner to look for. A label gives no UID.
struct Link<'a> {
    kind: Kind,
    name: Arc<str>,
    uid: Option<&'a str>,
}

impl<'a> Link<'a> {
    fn to(owner: &'a Owner) -> Option<Self> {
        Some(Self { kind: Kind::of_workload(owner)?, name: owner.name.clone(), uid: Some(&owner.uid) })
    }
}

impl<'a> Lineage<'a> {
    pub(super) fn of(pod: &'a Pod, cluster: &'a Cluster) -> Self {
        let mut lineage = Self::default();
        let controller = pod.owned.as_ref().and_then(|owned| owned.controller.as_deref());
        let Some(first) = controller.and_then(Link::to) else { return lineage };
        let own = lineage.follow(&first, pod, cluster);
        let Some(second) = link_above(first.kind, own.map(|own| &**own), pod) else {
            lineage.root = own.map(|object| Root { kind: first.kind, object, replica: None });
            return lineage;
        };
        let Some(above) = lineage.follow(&second, pod, cluster) else { return lineage };
        lineage.gap = None;
        lineage.root = match second.kind {
            // A CronJob's Jobs have nothing to do with each other.
            Kind::CronJob => own.map(|object| Root { kind: first.kind, object, replica: None }),
            kind => Some(Root { kind, object: above, replica: replica(kind, pod) }),
        };
        lineage
    }

    fn follow(&mut self, link: &Link, pod: &Pod, cluster: &'a Cluster) -> Option<&'a Arc<Workload>> {
        let (objects, key) =
            (cluster.objects(), Key { namespace: pod.object.namespace.clone(), name: link.name.clone() });
        let found = objects
            .workload(link.kind, &key)
            .filter(|own| link.uid.is_none_or(|uid| *own.object.uid == *uid));
        match found {
            Some(object) => self.chain.push((link.kind, object)),
            None if objects.is_watched(link.kind) => {
                self.gap = Some(Gap::Unseen(link.kind, link.name.clone()))
            }
            None => self.gap = Some(Gap::Unwatched(link.kind, objects.unavailable(|kind| kind == link.kind))),
        }
        self.consulted.push((link.kind, key));
        found
    }
}

/// The owner of a pod's controller. A restart deletes the controller, and the pod's labels then still name that owner.
fn link_above<'a>(kind: Kind, controller: Option<&'a Workload>, pod: &'a Pod) -> Option<Link<'a>> {
    let owner = match controller {
        Some(controller) => Some(controller.controller.as_ref()?),
        None => None,
    };
    let by_label = |kind, key, uid| Some(Link { kind, name: pod.labels.get(key)?.into(), uid });
    match (kind, owner) {
        // The workers' StatefulSet belongs to the leader's pod.
        (Kind::StatefulSet, _) => {
            replica(Kind::LeaderWorkerSet, pod)?;
            by_label(Kind::LeaderWorkerSet, LEADER_WORKER_SET_NAME, None)
        }
        (Kind::Job, None) => by_label(Kind::JobSet, JOB_SET_NAME, pod.labels.get(JOB_SET_UID)),
        (Kind::Job, Some(owner)) => {
            Link::to(owner).filter(|link| matches!(link.kind, Kind::JobSet | Kind::MpiJob | Kind::CronJob))
        }
        (Kind::ReplicaSet, Some(owner)) => Link::to(owner).filter(|link| link.kind == Kind::Deployment),
        _ => None,
    }
}

fn replica(kind: Kind, pod: &Pod) -> Option<u32> {
    if kind == Kind::LeaderWorkerSet { pod.labels.get(LEADER_WORKER_SET_REPLICA)?.parse().ok() } else { None }
}
