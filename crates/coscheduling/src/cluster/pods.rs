//! The pods that matter: those that take resources or are about to, wait for us, or belong to a gang.

use std::ops::{Index, IndexMut};

use foldhash::HashMap;
use jiff::Timestamp;
use lockstep_apis::{
    gang::{CommitMark, Membership},
    meta::{Owner, Uid},
    pod::{self as api, Scheduled},
};

use super::{
    labels::{Label, Labels},
    pod::{Member, Place, Pod, Start, Wait},
    selectors::DefaultSelectors,
};
use crate::base::{Arena, PodId, Pool, ProfileId, ShapeId, Shared};

#[derive(Debug, Clone, Default)]
pub(crate) struct Pods {
    pods: Arena<PodId, Shared<Pod>>,
    by_uid: Shared<HashMap<Uid, PodId>>,
    pools: Pools,
}

/// What the pods of a job would otherwise each have a copy of.
#[derive(Debug, Clone, Default)]
struct Pools {
    /// Those of nodes and namespaces too.
    labels: Pool<Label>,
    /// Those of namespaces and priority classes.
    names: Pool<str>,
    memberships: Pool<Membership>,
    controllers: Pool<Owner>,
    commits: Pool<CommitMark>,
}

impl Pods {
    pub(crate) fn len(&self) -> usize {
        self.pods.len()
    }

    pub(crate) fn find(&self, uid: &str) -> Option<PodId> {
        self.by_uid.get(uid).copied()
    }

    /// `None` for a pod that has been removed.
    pub(crate) fn get(&self, id: PodId) -> Option<&Pod> {
        self.pods.get(id).map(|pod| &**pod)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (PodId, &Pod)> {
        self.pods.iter().map(|(id, pod)| (id, &**pod))
    }

    pub(super) fn label_pool(&mut self) -> &mut Pool<Label> {
        &mut self.pools.labels
    }

    pub(super) fn insert(&mut self, pod: Pod) -> PodId {
        let uid = pod.object.uid.clone();
        let id = self.pods.insert(Shared::new(pod));
        self.by_uid.insert(uid, id);
        id
    }

    pub(super) fn remove(&mut self, id: PodId) -> Shared<Pod> {
        let pod = self.pods.remove(id);
        self.by_uid.remove(&pod.object.uid);
        pod
    }

    /// The record for an update, with what only we know carried over from the `known` one.
    pub(super) fn record(
        &mut self,
        mut update: api::Pod,
        known: Option<PodId>,
        (profile, shape, place): (Option<ProfileId>, ShapeId, Place),
        now: Timestamp,
    ) -> Pod {
        let old = known.map(|id| &*self.pods[id]);
        // A commit sets these times, and the watch may not show its bind yet.
        if let Some(old) = old
            && update.node_name.is_none()
        {
            update.lifecycle.started = old.lifecycle.started;
            update.condition_times = old.condition_times;
        }
        let is_unbound = matches!(place, Place::Unplaced | Place::Binding(_));
        let wait = if is_unbound { Some(Box::new(wait(&mut update, old, now))) } else { None };
        let member = member(&mut update, old, &mut self.pools);
        update.object.namespace = self.pools.names.share(update.object.namespace);
        let mut pod = Pod {
            object: update.object,
            resource_version: update.resource_version,
            created: update.created,
            priority: update.priority,
            profile,
            labels: Labels::new(update.labels, old.map(|old| &old.labels), &mut self.pools.labels),
            mounts: if update.mounts.is_empty() { Default::default() } else { update.mounts.into() },
            shape,
            place,
            lifecycle: update.lifecycle,
            condition_times: update.condition_times,
            peers: update.peers,
            gated: update.gated,
            member,
            gang: old.and_then(|old| old.gang),
            wait,
            eviction: None,
            uses_allocators: false,
        };
        if let Some(eviction) = old.and_then(|old| old.eviction.as_ref()) {
            let is_shown =
                pod.is_terminating() && !(eviction.shortens_grace && pod.outlasts_system_grace(now));
            if !is_shown && !place.has_ended() {
                pod.eviction = Some(eviction.clone());
            }
        }
        pod
    }
}

fn wait(update: &mut api::Pod, old: Option<&Pod>, now: Timestamp) -> Wait {
    let mut wait = Wait {
        since: now,
        unresolvable: update.unresolvable.take(),
        nominated: update.nominated_node.take(),
        topology_index: update.topology_index,
        batch_annotation: update.batch_annotation.take(),
        workload: DefaultSelectors::controller(&update.owners),
        shown: if let Scheduled::No(message) = &update.scheduled { Some(message.clone()) } else { None },
        warnings: std::mem::take(&mut update.warnings),
        ..Wait::default()
    };
    if let Some(Pod { wait: Some(kept), gated: was_gated, .. }) = old {
        if !was_gated {
            wait.since = kept.since;
        }
        wait.unresolved = kept.unresolved.clone();
        wait.backoff = kept.backoff.clone();
        wait.was_planned = kept.was_planned;
    }
    wait
}

fn member(update: &mut api::Pod, old: Option<&Pod>, pools: &mut Pools) -> Option<Member> {
    let membership = update.membership.take()?;
    let old = old.and_then(|old| old.member.as_ref()).filter(|old| old.membership.gang == membership.gang);
    let commit = match old {
        Some(old) if update.node_name.is_none() => old.commit.clone(),
        _ => update.commit.take().map(|commit| pools.commits.share(commit)),
    };
    let shown_bound_at = match update.scheduled {
        Scheduled::Yes(time) if old.is_none() || update.node_name.is_some() => time,
        _ => None,
    };
    let controller = update.owners.drain(..).find(|owner| owner.controller);
    Some(Member {
        membership: pools.memberships.share(membership),
        controller: controller.map(|owner| pools.controllers.share(owner)),
        priority_class: update.priority_class.take().map(|name| pools.names.share(name)),
        commit,
        bound_at: old.and_then(|old| old.bound_at).or(shown_bound_at),
        start: old.map_or(Start::Unjudged, |old| old.start),
    })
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
