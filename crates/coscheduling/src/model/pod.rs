//! The pods that matter: those that take room or are about to, wait for us, or belong to a gang.

use std::{
    ops::{Index, IndexMut},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use jiff::Timestamp;
use lockstep_apis::{
    colocation::ConditionTimes,
    context::Kind,
    gang::{CommitMark, Membership, Warning},
    meta::{ObjectRef, Owner, Uid},
    pod::{Lifecycle, Mount},
};

use super::{Labels, NodeId, Pool, ShapeId};
use crate::{
    arena::{Arena, Id, Shared, id},
    gang::GangRef,
    plugins::ProfileId,
    time::after,
};

id!(PodId);

/// A pod that is still there this long after its grace period is stuck, and nobody waits for its room.
pub(crate) const STUCK_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub(crate) struct Pod {
    pub object: ObjectRef,
    pub resource_version: Arc<str>,
    pub created: Timestamp,
    pub priority: i32,
    /// `None` for another scheduler's pod.
    pub profile: Option<ProfileId>,
    pub shape: ShapeId,
    pub labels: Labels,
    pub mounts: Arc<[Mount]>,
    pub place: Place,
    /// Whether it is being deleted, or we are about to delete it. Only in the first case is `lifecycle.deleted` set.
    pub terminating: bool,
    pub lifecycle: Lifecycle,
    pub condition_times: ConditionTimes,
    /// Its name among pods that want to be near each other in the network.
    pub peers: Option<Arc<str>>,
    pub gated: bool,
    pub member: Option<Member>,
    /// Its gang, which for a plain pod is its own until it is bound.
    pub gang: Option<GangRef>,
    /// Present until the pod is bound.
    pub wait: Option<Box<Wait>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Unplaced,
    /// We have sent a bind, and the API server has not confirmed it.
    Binding(NodeId),
    /// The API server has confirmed the bind. The watch may not show it yet.
    Bound(NodeId),
    Succeeded,
    Failed,
}

/// What only a gang's member needs.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Member {
    pub membership: Arc<Membership>,
    pub controller: Option<Arc<Owner>>,
    pub commit: Option<Arc<CommitMark>>,
    pub bound_at: Option<Timestamp>,
    pub start: Start,
}

/// What we know about the start that a member was part of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    /// Someone else bound it, and we have not judged that yet.
    Unjudged,
    /// Part of the gang's minimum is not bound.
    Incomplete,
    /// The whole minimum was bound. This stays true when siblings leave.
    Whole,
}

/// What only an unbound pod needs.
#[derive(Debug, Clone, Default)]
pub(crate) struct Wait {
    pub since: Timestamp,
    pub unresolvable: Option<String>,
    /// What it lacks of the objects that it refers to, such as its claims.
    pub lack: Option<String>,
    pub refusal: Option<Refusal>,
    /// Whether it had a node in one of our commits, and its bind was given up.
    pub was_planned: bool,
    pub nominated: Option<Arc<str>>,
    pub topology_index: Option<u32>,
    /// The copy of its batch resources, for its Binding.
    pub batch_annotation: Option<Arc<str>>,
    /// Its controller, if that can have a selector.
    pub workload: Option<(Kind, Arc<str>)>,
    /// The message of its `PodScheduled=False` condition.
    pub shown: Option<Arc<str>>,
    /// A message on its way to that condition.
    pub sent: Option<Arc<str>>,
    pub warnings: Vec<Warning>,
    /// Whether its notices still have to become events.
    pub warnings_due: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Refusal {
    pub message: String,
    pub count: u32,
    pub backing_off: bool,
    /// Until then it does not preempt, or it would evict each victim's replacement for nothing.
    pub meek_until: Timestamp,
    /// The last nodes on which it failed. Others are tried first.
    pub nodes: Vec<Arc<str>>,
}

impl Place {
    /// The node on which the pod takes room.
    pub(crate) fn node(self) -> Option<NodeId> {
        match self {
            Self::Binding(node) | Self::Bound(node) => Some(node),
            _ => None,
        }
    }

    pub(crate) fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

impl Pod {
    /// Whether it is ours to place, or else to explain.
    pub(crate) fn is_waiting(&self) -> bool {
        self.place == Place::Unplaced && self.profile.is_some() && !self.gated && !self.terminating
    }

    /// Whether it is a gang of one.
    pub(crate) fn is_alone_and_unbound(&self) -> bool {
        let is_ours = self.place == Place::Unplaced && self.profile.is_some();
        self.member.is_none() && (is_ours || matches!(self.place, Place::Binding(_)))
    }

    /// Whether it is neither over nor being deleted.
    pub(crate) fn is_live(&self) -> bool {
        !self.place.has_ended() && !self.terminating
    }

    /// Whether it is bound, and stays so for all we know.
    pub(crate) fn runs(&self) -> bool {
        matches!(self.place, Place::Bound(_)) && !self.terminating
    }

    /// For a terminating pod: until when it is worth waiting for. That has no end until its deletion has landed.
    pub(crate) fn exit_by(&self) -> Option<Timestamp> {
        self.terminating
            .then(|| self.lifecycle.deleted.map_or(Timestamp::MAX, |time| after(time, STUCK_AFTER)))
    }

    pub(crate) fn is_exiting(&self, now: Timestamp) -> bool {
        self.place.node().is_some() && self.exit_by().is_some_and(|time| now < time)
    }

    /// When it will have been stopped, if it has a deadline.
    pub(crate) fn ends_by(&self) -> Option<Timestamp> {
        self.lifecycle.active_deadline.map(|length| after(self.lifecycle.started, length))
    }

    pub(crate) fn role(&self) -> Option<&Arc<str>> {
        self.member.as_ref()?.membership.role.as_ref()
    }

    pub(crate) fn controller(&self) -> Option<&Owner> {
        self.member.as_ref()?.controller.as_deref()
    }

    /// The node on which another scheduler is making room for it.
    pub(crate) fn nomination(&self) -> Option<&Arc<str>> {
        self.wait
            .as_ref()?
            .nominated
            .as_ref()
            .filter(|_| self.place == Place::Unplaced && !self.terminating && self.profile.is_none())
    }

    pub(crate) fn refusal(&self) -> Option<&Refusal> {
        self.wait.as_ref()?.refusal.as_ref()
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Pods {
    pods: Arena<PodId, Shared<Pod>>,
    by_uid: Shared<HashMap<Uid, PodId>>,
    seats: Vec<Option<NodeId>>,
}

/// What the pods of a job would otherwise each have a copy of.
#[derive(Debug, Clone, Default)]
pub(crate) struct Common {
    pub namespaces: Pool<str>,
    pub memberships: Pool<Membership>,
    pub controllers: Pool<Owner>,
    pub commits: Pool<CommitMark>,
}

impl Pods {
    /// The node on which a pod is counted: that of its place, unless a trial pretends that it is gone.
    pub(crate) fn seat(&self, id: PodId) -> Option<NodeId> {
        self.seats[id.index()]
    }

    /// Returns the old one.
    pub(super) fn set_seat(&mut self, id: PodId, node: Option<NodeId>) -> Option<NodeId> {
        std::mem::replace(&mut self.seats[id.index()], node)
    }

    pub(crate) fn len(&self) -> usize {
        self.pods.len()
    }

    pub(crate) fn find(&self, uid: &str) -> Option<PodId> {
        self.by_uid.get(uid).copied()
    }

    pub(crate) fn insert(&mut self, pod: Pod) -> PodId {
        let uid = pod.object.uid.clone();
        let id = self.pods.insert(Shared::new(pod));
        self.seats.resize(self.seats.len().max(id.index() + 1), None);
        self.by_uid.insert(uid, id);
        id
    }

    pub(crate) fn remove(&mut self, id: PodId) -> Shared<Pod> {
        let pod = self.pods.remove(id);
        self.by_uid.remove(&pod.object.uid);
        pod
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (PodId, &Pod)> {
        self.pods.iter().map(|(id, pod)| (id, &**pod))
    }
}

impl Index<PodId> for Pods {
    type Output = Pod;

    fn index(&self, id: PodId) -> &Pod {
        &self.pods[id]
    }
}

impl IndexMut<PodId> for Pods {
    fn index_mut(&mut self, id: PodId) -> &mut Pod {
        &mut self.pods[id]
    }
}
