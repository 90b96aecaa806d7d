//! Keeps a pod's record, its room and its gang in step with the watch.
//!
//! The watch can lag behind the reply to a bind. A pod never loses its node, so an update that shows none leaves
//! what we know about its bind alone.

use jiff::Timestamp;
use lockstep_apis::{
    context::Kind,
    pod::{self as api, Phase, Scheduled},
};

use super::Scheduler;
use crate::{
    commit::Step,
    model::{
        Labels, Member, Model, NodeChange, Place, Pod, PodId, ShapeId, Start, Topic, Wait, Workloads,
        set_member,
    },
    plugins::Profiles,
    reason,
};

impl Scheduler {
    pub(super) fn apply_pod(&mut self, mut update: api::Pod, now: Timestamp) {
        let known = self.model.pods.find(&update.object.uid);
        if let Some(id) = known {
            self.settle_writes(id, &mut update, now);
        }
        let mut new = record(update, known, &mut self.model, now);
        let id = match known {
            Some(id) => {
                self.replace(id, new, now);
                id
            }
            None => {
                // A pod that appears on a node while we watch was created there, and says nothing about its siblings.
                if new.place != Place::Unplaced && self.is_synced() {
                    let unmarked = new.member.iter_mut().filter(|member| member.commit.is_none());
                    unmarked.for_each(|member| member.start = Start::Incomplete);
                }
                let id = self.model.pods.insert(new);
                self.model.reseat(id, |_| ());
                self.took_room(id);
                id
            }
        };

        let pod = &self.model.pods[id];
        let is_nominee = pod.nomination().is_some();
        let needs_gang = pod.member.is_some() || pod.is_alone_and_unbound();
        set_member(&mut self.model.nominees, id, is_nominee);
        if needs_gang && pod.gang.is_none() {
            self.model.pods[id].gang = Some(self.gangs.join(id, pod));
        } else if !needs_gang && !is_nominee && pod.place.node().is_none() {
            return self.remove_pod(id, now);
        }
        self.update_lack(id);
    }

    /// Draws from an update what it says about our writes to the pod.
    fn settle_writes(&mut self, id: PodId, update: &mut api::Pod, now: Timestamp) {
        let cluster = &self.model.cluster;
        if matches!(self.model.pods[id].place, Place::Binding(own) if Some(cluster.name(own)) == update.node_name.as_ref())
        {
            self.confirm_bind(id, now);
        }
        if update.node_name.is_some() || update.phase.has_ended() || update.terminating {
            self.withdraw_report(id);
        }
        if update.phase == Phase::Failed || update.terminating {
            self.member_lost(id, now);
        }
        self.settle_eviction(id, update, now);
        let known = &self.model.pods[id];
        if update.node_name.is_none() {
            (update.lifecycle.started, update.condition_times) =
                (known.lifecycle.started, known.condition_times);
        }
        // At a new version, the last request has failed for good, and the next need not wait.
        let is_resting = self.commits.get(id).is_some_and(|bind| bind.step == Step::Resting);
        if is_resting && update.resource_version != self.model.pods[id].resource_version {
            self.commits.timers.set(id, now);
        }
    }

    pub(super) fn remove_pod(&mut self, id: PodId, now: Timestamp) {
        self.withdraw_report(id);
        if self.model.pods[id].place != Place::Succeeded {
            self.member_lost(id, now);
        }
        self.commits.no_longer_needs(id);
        self.drop_bind(id, now);
        self.evictions.end(id);
        self.dependents.remove(&id);
        self.nomination_ends(id);
        self.model.nominees.remove(&id);
        self.model.own_nominees.remove(&id);
        self.model.unseat(id).inspect(|node| self.note_gain(*node, NodeChange::ROOM_FREED));
        let pod = self.model.pods.remove(id);
        pod.gang.inspect(|gang| self.gangs.leave(*gang, id));
        self.release_shape(pod.shape);
    }

    /// Undoes what a pod's old record stood for, and keeps the pod in its gang if it still belongs there.
    fn replace(&mut self, id: PodId, new: Pod, now: Timestamp) {
        let (old, shapes) = (&self.model.pods[id], &self.model.shapes);
        let room = |pod: &Pod| pod.place.node().map(|node| (node, &shapes[pod.shape].footprint));
        let moved = room(old) != room(&new);
        let lifecycle = |pod: &Pod| (pod.terminating, pod.lifecycle.deleted, pod.lifecycle.preemptible);
        let looks_alike = (&old.labels, &old.peers, old.priority, lifecycle(old))
            == (&new.labels, &new.peers, new.priority, lifecycle(&new));
        if !looks_alike {
            self.contests.stir();
        }
        let weighs_alike = !self.model.cluster.loads.is_on()
            || (old.condition_times, &shapes[old.shape].needs.usage_estimate)
                == (new.condition_times, &shapes[new.shape].needs.usage_estimate);
        let counts_alike = !moved
            && weighs_alike
            && looks_alike
            && shapes[old.shape].terms == shapes[new.shape].terms
            && old.mounts == new.mounts;
        let is_rebound = new.place != old.place;
        if old.nomination() != new.nomination() || old.shape != new.shape || !looks_alike {
            self.nomination_ends(id);
        }
        if is_rebound {
            self.drop_bind(id, now);
        }

        let old = if counts_alike {
            std::mem::replace(&mut self.model.pods[id], new)
        } else {
            self.model.reseat(id, |pod| std::mem::replace(pod, new))
        };
        if moved {
            old.place.node().inspect(|node| self.note_gain(*node, NodeChange::ROOM_FREED));
            self.took_room(id);
        } else if !weighs_alike {
            old.place.node().inspect(|node| self.note_gain(*node, NodeChange::LOAD));
        }
        let new = &self.model.pods[id];
        if let Some(gang) = old.gang {
            let gang_id = |pod: &Pod| pod.member.as_ref().map(|member| member.membership.gang.clone());
            if gang_id(&old) != gang_id(new) || (new.member.is_none() && !new.is_alone_and_unbound()) {
                self.gangs.leave(gang, id);
            } else {
                if !matches!(new.place, Place::Binding(_)) {
                    self.gangs.bind_settled(gang, id);
                }
                if differs_to_its_gang(&old, new) {
                    self.gangs.touch(gang);
                }
                self.model.pods[id].gang = Some(gang);
            }
        }
        self.release_shape(old.shape);
    }

    /// For room that we did not plan: it may have been held, or meant for a pod that is being bound.
    fn took_room(&mut self, id: PodId) {
        if let Some(node) = self.model.pods.seat(id) {
            self.holds.vacate_if_overfull(node, &mut self.model.cluster);
            self.suspect(node);
        }
    }

    fn nomination_ends(&mut self, id: PodId) {
        if let Some(node) = self.model.nominated_node(id) {
            self.note_gain(node, NodeChange::ROOM_FREED);
            self.model.changed.insert(Topic::Layout);
        }
    }

    /// Works out what a waiting pod lacks of the objects that it refers to.
    pub(super) fn update_lack(&mut self, id: PodId) {
        let Model { pods, shapes, storage, unreadable, .. } = &self.model;
        let pod = &pods[id];
        let has_volumes = !pod.mounts.is_empty() && self.model.profile_of(id).volume_timeout.is_some();
        let mut terms = shapes[pod.shape].needs.pod_affinity.iter().filter(|term| term.weight.is_none());
        let reads_namespaces =
            terms.any(|term| term.pods.namespace_selector.as_ref().is_some_and(|own| !own.is_empty()));
        let depends =
            pod.place == Place::Unplaced && pod.profile.is_some() && (has_volumes || reads_namespaces);
        let missed = unreadable.iter().find_map(|(kind, cause)| match kind {
            Kind::Namespace => {
                reads_namespaces.then(|| reason::unreadable("the pod's namespaceSelector", cause))
            }
            _ => (has_volumes && kind.is_storage()).then(|| reason::unreadable("the pod's volumes", cause)),
        });
        let lack = depends.then(|| missed.or_else(|| storage.lack_of(pod).filter(|_| has_volumes))).flatten();

        set_member(&mut self.dependents, id, depends);
        let pod = &mut self.model.pods[id];
        if let Some(wait) = pod.wait.as_mut().filter(|wait| wait.lack != lack) {
            wait.lack = lack;
            pod.gang.inspect(|gang| self.gangs.touch(*gang));
        }
    }

    pub(super) fn release_shape(&mut self, shape: ShapeId) {
        let Model { shapes, cluster, peers, .. } = &mut self.model;
        if let Some(serial) = shapes.release(shape, &mut cluster.columns, peers) {
            self.views.forget(serial);
        }
    }
}

/// The record for a pod as the watch shows it, with what only we know carried over. It is in no gang yet.
fn record(mut update: api::Pod, known: Option<PodId>, model: &mut Model, now: Timestamp) -> Pod {
    update.needs.usage_estimate = model.cluster.loads.is_on().then(|| Box::new(update.usage_estimate));
    let (old, common) = (known.map(|id| &model.pods[id]), &mut model.common);
    update.object.namespace = common.namespaces.share(update.object.namespace);
    let profile = model.profiles.find(&update.scheduler_name);
    let place = match (update.phase, &update.node_name) {
        (Phase::Succeeded, _) => Place::Succeeded,
        (Phase::Failed, _) => Place::Failed,
        (_, Some(node)) => Place::Bound(model.cluster.id_for(node)),
        // The API server binds no pod that is being deleted, so even a bind in flight is void.
        (_, None) if update.terminating => Place::Unplaced,
        (_, None) => old.map(|old| old.place).filter(|place| !place.has_ended()).unwrap_or(Place::Unplaced),
    };

    let workload = Workloads::controller(&update.owners);
    let member = update.membership.map(|membership| {
        let old =
            old.and_then(|old| old.member.as_ref()).filter(|old| old.membership.gang == membership.gang);
        let shown = || update.commit.map(|commit| common.commits.share(commit));
        let (commit, bound_at) = match (old, &update.node_name, &update.scheduled) {
            (Some(old), None, _) => (old.commit.clone(), old.bound_at),
            (_, _, Scheduled::Yes(time)) => (shown(), old.and_then(|old| old.bound_at).or(*time)),
            _ => (shown(), old.and_then(|old| old.bound_at)),
        };
        let controller = update.owners.into_iter().find(|owner| owner.controller);
        Member {
            membership: common.memberships.share(membership),
            controller: controller.map(|owner| common.controllers.share(owner)),
            commit,
            bound_at,
            start: old.map_or(Start::Unjudged, |old| old.start),
        }
    });

    let wait = matches!(place, Place::Unplaced | Place::Binding(_)).then(|| {
        let shown = if let Scheduled::No(message) = update.scheduled { Some(message) } else { None };
        let kept = old.and_then(|old| old.wait.as_deref());
        Box::new(Wait {
            since: kept.filter(|_| old.is_some_and(|old| !old.gated)).map_or(now, |kept| kept.since),
            unresolvable: update.unresolvable,
            lack: kept.and_then(|kept| kept.lack.clone()),
            nominated: update.nominated_node,
            topology_index: update.topology_index,
            batch_annotation: update.batch_annotation,
            workload,
            refusal: kept.and_then(|kept| kept.refusal.clone()),
            was_planned: kept.is_some_and(|kept| kept.was_planned),
            sent: kept.and_then(|kept| kept.sent.clone()),
            // A pod that already shows a condition got its notices from an earlier scheduler.
            warnings_due: kept
                .map_or(shown.is_none(), |kept| kept.warnings_due || kept.warnings != update.warnings),
            warnings: update.warnings,
            shown,
        })
    });

    Pod {
        object: update.object,
        resource_version: update.resource_version,
        created: update.created,
        priority: update.priority,
        profile,
        labels: Labels::new(update.labels, old.map(|old| &old.labels), &mut model.cluster.labels),
        mounts: if update.mounts.is_empty() { Default::default() } else { update.mounts.into() },
        shape: model.shapes.acquire(
            profile.unwrap_or(Profiles::first()),
            update.needs,
            &mut model.cluster,
            &mut model.peers,
        ),
        place,
        terminating: update.terminating,
        lifecycle: update.lifecycle,
        condition_times: update.condition_times,
        peers: update.peers,
        gated: update.gated,
        member,
        gang: None,
        wait,
    }
}

fn differs_to_its_gang(old: &Pod, new: &Pod) -> bool {
    let facts = |pod: &Pod| (pod.place, pod.shape, pod.profile, pod.priority, pod.terminating, pod.gated);
    let waits_alike =
        |(old, new): (&Wait, &Wait)| old.unresolvable == new.unresolvable && old.warnings == new.warnings;
    facts(old) != facts(new)
        || old.member != new.member
        || (new.place == Place::Unplaced
            && (&old.labels, old.lifecycle.active_deadline) != (&new.labels, new.lifecycle.active_deadline))
        || !old.wait.as_deref().zip(new.wait.as_deref()).is_none_or(waits_alike)
}
