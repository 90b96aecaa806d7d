//! The invariants of `docs/architecture.md` that hold for any objects. Those that need to know what a job meant are
//! checked with the random histories.

use std::{collections::BTreeMap, time::Duration};

use lockstep_apis::rest;

use super::{PodDef, SYSTEM, Sim, World, sources};
use crate::{
    Bind, Effect, Event, Scheduler,
    model::{Place, Pod, PodId},
    plan::Views,
    time::after,
};

impl Sim {
    /// Invariants 1, 3 and 5, after every step.
    pub(super) fn check_step(&mut self, effects: &[Effect]) {
        self.note_recalled_evictions(effects);
        self.check_releases();
        self.check_new_commit();
        self.check_preemption(effects);
        for effect in effects {
            match effect {
                Effect::Bind(bind) => self.check_bind(bind),
                Effect::Evict(evict) => _ = self.told.doomed.insert(evict.pod.uid.to_string()),
                _ => {}
            }
        }
        self.check_claims();
    }

    /// A recalled victim stays at once, unless the outcome of a request has yet to tell.
    fn note_recalled_evictions(&mut self, effects: &[Effect]) {
        for (index, effect) in effects.iter().enumerate() {
            let Effect::RecallEviction(uid) = effect else { continue };
            let is_request =
                |effect: &Effect| matches!(effect, Effect::Evict(evict) if evict.pod.uid == *uid);
            let is_reply = |event: &Event| matches!(event, Event::EvictFinished(own, _) if own == uid);
            if self.writes.iter().chain(&effects[..index]).any(is_request)
                || self.replies.iter().any(is_reply)
            {
                self.recalled.insert(uid.to_string());
            } else {
                self.keep_victim(uid);
            }
        }
    }

    /// No pod waits to be deleted for a plan that is no longer held.
    pub(super) fn check_queued_evictions(&self) {
        for write in &self.writes {
            let Effect::Evict(evict) = write else { continue };
            // One that is being deleted already loses nothing.
            if evict.event_reason == "Preempted" && self.told.doomed.contains(&*evict.pod.uid) {
                let is_its = |hold: &rest::Hold| {
                    hold.purpose == rest::HoldPurpose::Preemption
                        && if hold.owner.contains(&format!(" {}/", evict.pod.namespace)) {
                            evict.message.contains(&format!("by {},", hold.owner))
                        } else {
                            evict.message.ends_with("by a job in another namespace")
                        }
                };
                assert!(self.core.holds().iter().any(is_its), "{} would be evicted for nobody", evict.pod);
            }
        }
    }

    /// A PodGroup's class can lower a pod's priority, and raise it only if it is open and no system class.
    fn priority_of(&self, pod: &PodDef) -> i32 {
        let name = self.told.pod_group_of(pod).and_then(|group| group.spec["priorityClassName"].as_str());
        match name.and_then(|name| self.classes.get(name)) {
            Some(&(value, is_open)) if value < pod.priority || (is_open && value < SYSTEM) => value,
            _ => pod.priority,
        }
    }

    /// Whether a victim's deletion has yet to land, or it is within a minute of its grace period since that.
    fn is_exiting(&self, pod: &PodDef) -> bool {
        let landed = self.told.deleted.get(&pod.uid).map(|time| after(*time, pod.grace()));
        match pod.deleted.or(landed) {
            _ if pod.has_ended() => false,
            Some(time) => self.now < after(time, Duration::from_secs(60)),
            None => self.told.doomed.contains(&pod.uid),
        }
    }

    /// A pod gives its room back only when no request has bound it or could yet.
    fn check_releases(&mut self) {
        let (core, told) = (&self.core, &mut self.told);
        self.commit_of.retain(|uid, commit| {
            let pod = core.model.pods.find(uid).filter(|_| told.assumed.contains_key(uid));
            let Some(pod) = pod else { return false };
            if matches!(core.model.pods[pod].place, Place::Bound(_)) || core.commits.get(pod).is_some_and(|bind| bind.commit == *commit) {
                return true;
            }
            assert!(!self.server.ever_bound.contains(uid), "{uid} is bound, yet its room is given back");
            let could_land = |write: &Effect| matches!(write, Effect::Bind(bind) if *bind.pod.uid == **uid && self.server.would_accept(bind));
            assert!(!self.writes.iter().chain(&self.lingering).any(could_land), "{uid} could yet be bound without room");
            told.assumed.remove(uid);
            false
        });
    }

    fn check_new_commit(&mut self) {
        let core = &self.core;
        if core.commits.len() == 0 {
            return;
        }
        let is_new = |(id, pod): (PodId, &Pod)| {
            let bind = core.commits.get(id).filter(|_| !self.commit_of.contains_key(&*pod.object.uid))?;
            Some((bind.turn, pod.object.uid.to_string(), bind.bind.node.to_string(), bind.commit))
        };
        let mut new: Vec<_> = core.model.pods.iter().filter_map(is_new).collect();
        new.sort();
        if let Some(commits) = self.commits.as_mut().filter(|_| !new.is_empty()) {
            let planned: BTreeMap<_, _> =
                new.iter().map(|(_, uid, node, _)| (uid.clone(), node.clone())).collect();
            commits.push((planned.keys().cloned().collect(), World { planned, ..self.told.clone() }));
        }
        for (_, uid, node, commit) in new {
            let (told, pod) = (&self.told, &self.told.pods[&uid]);
            let has_its_claim = pod.claim.as_ref().is_none_or(|claim| told.claims.contains_key(claim));
            assert!(
                pod.node.is_none() && !pod.gated && !pod.terminating && has_its_claim,
                "{pod:?} must not be bound"
            );
            assert!(told.fits(pod, &told.nodes[&node], &told.seating()), "{pod:?} does not fit {node}");
            self.commit_of.insert(uid.clone(), commit);
            self.told.assumed.insert(uid, node);
        }
    }

    /// Victims have lower priority, make room for a whole plan that is held, and have exited before any more follow.
    fn check_preemption(&mut self, effects: &[Effect]) {
        let evictions = effects
            .iter()
            .filter_map(|effect| if let Effect::Evict(evict) = effect { Some(evict) } else { None });
        let new: Vec<_> = evictions
            .filter(|evict| evict.event_reason == "Preempted" && !self.told.doomed.contains(&*evict.pod.uid))
            .collect();
        let Some(first) = new.first() else { return };
        let (told, model) = (&self.told, &self.core.model);
        let holds = self.core.holds();
        let hold = holds
            .iter()
            .filter(|hold| hold.purpose == rest::HoldPurpose::Preemption)
            .find(|hold| first.message.contains(&format!("by {},", hold.owner)))
            .expect("the preemptor holds its room");

        let victims: Vec<_> = new.iter().map(|evict| evict.pod.uid.to_string()).collect();
        let is_its = |(id, _): &(&PodId, _)| {
            let pod = &model.pods[**id];
            let gangs = self.core.gangs.in_group(self.core.gangs[pod.gang.unwrap()].group.unwrap());
            hold.owner.ends_with(&format!(" {}", pod.object))
                || hold.owner.ends_with(&format!(" {}", self.core.gangs[gangs[0]].name()))
        };
        let nominees: Vec<_> = model
            .own_nominees
            .iter()
            .filter(is_its)
            .map(|(id, _)| &*told.pods[&*model.pods[*id].object.uid])
            .collect();
        let lowest = nominees.iter().map(|pod| self.priority_of(pod)).min().unwrap();
        // For a system class, pods that wait for volumes lose their nodes, and are not deleted.
        let is_withdrawn = |pod: &PodDef| {
            let id = model.pods.find(&pod.uid).filter(|id| self.core.commits.get(*id).is_some());
            lowest >= SYSTEM && id.is_some_and(|id| self.core.commits.setback_of(id).is_some())
        };
        let mut seating = told.seating();
        seating.retain(|(pod, _)| !told.is_leaving(pod) && !victims.contains(&pod.uid) && !is_withdrawn(pod));
        let is_only_near_a_leaver = nominees.iter().any(|pod| pod.near.is_some());
        assert!(
            is_only_near_a_leaver || told.can_place_beside(&[(nominees.clone(), nominees.len())], seating),
            "{} does not fit",
            hold.owner
        );
        assert!(nominees.iter().all(|pod| !pod.never_preempts));
        for victim in victims.iter().map(|uid| &told.pods[uid]) {
            assert!(
                lowest > victim.priority.max(self.priority_of(victim)),
                "{} is not outranked by {}, at {lowest}",
                victim.name,
                hold.owner
            );
            assert!(
                lowest >= SYSTEM || !victim.is_protected(told.pod_group_of(victim)),
                "{} is protected",
                victim.name
            );
        }
        let group = model
            .own_nominees
            .iter()
            .find(is_its)
            .map(|(_, nominee)| format!("{:?}", nominee.group))
            .unwrap();
        let earlier = self.victims.insert(group, victims.clone()).unwrap_or_default();
        let is_exiting = |uid: &String| self.told.pods.get(uid).is_some_and(|pod| self.is_exiting(pod));
        assert!(!earlier.iter().any(is_exiting), "{} evicts again while its victims exit", hold.owner);
        self.preemptions.push((victims, self.told.clone(), lowest));
    }

    /// A bind goes to the planned node, and only once the pod and every required sibling have their volumes.
    fn check_bind(&self, bind: &Bind) {
        let (told, commits) = (&self.told, &self.core.commits);
        let Some(id) = self.core.model.pods.find(&bind.pod.uid).filter(|id| commits.get(*id).is_some())
        else {
            return;
        };
        assert_eq!(told.assumed[&*bind.pod.uid], *bind.node);
        let is_repeat = commits[id].unanswered.is_some();
        for pod in commits[commits[id].commit]
            .pods
            .iter()
            .filter(|pod| !is_repeat && (**pod == id || commits[**pod].is_required))
        {
            let pod = &told.pods[&*self.core.model.pods[*pod].object.uid];
            let is_ready = pod
                .claim
                .as_ref()
                .is_none_or(|claim| told.claims.get(claim).is_none_or(|claim| claim.volume.is_some()));
            assert!(is_ready, "{} is bound before {} has its volume", bind.pod, pod.name);
        }
    }

    /// Every claim on room is a bound pod, a commit, or a hold that REST shows.
    fn check_claims(&self) {
        let mut held: BTreeMap<String, (i64, i64)> = BTreeMap::new();
        let (holds, cap) = (self.core.holds(), self.config.profiles[0].coscheduling.max_hold_time);
        assert!(holds.iter().all(|hold| hold.deadline <= after(self.now, cap)), "{holds:?} outlast the cap");
        for (node, amounts) in holds.into_iter().flat_map(|hold| hold.nodes) {
            let (amount, sums) = (
                |name| amounts.get(name).map_or(0, |text| text.parse().unwrap()),
                held.entry(node).or_default(),
            );
            *sums = (sums.0 + amount("nvidia.com/gpu"), sums.1 + amount("pods"));
        }
        let cluster = &self.core.model.cluster;
        assert_eq!(cluster.nodes().count(), self.told.nodes.len());
        let seating = self.told.seating();
        for (node, spec) in cluster.nodes() {
            let requested =
                |name| cluster.columns.find(name).map_or(0, |column| cluster.columns.requested(column, node));
            let pods = || seating.iter().filter(|(_, node)| node.name == *spec.name).map(|(pod, _)| pod);
            let (held, held_slots) = held.get(&*spec.name).copied().unwrap_or_default();
            assert_eq!(requested("pods"), pods().count() as i64 + held_slots, "pods on {}", spec.name);
            assert_eq!(
                requested("nvidia.com/gpu"),
                pods().map(|pod| pod.gpus).sum::<i64>() + held,
                "GPUs on {}",
                spec.name
            );
            assert!(
                held == 0 || requested("nvidia.com/gpu") <= spec.allocatable.get("nvidia.com/gpu"),
                "a hold overfills {}",
                spec.name
            );
        }
    }

    /// Invariants 4 and 6, once all is delivered and no hold is left: a rebuild sees the same, and can place nothing.
    pub(super) fn check_against_rebuild(&mut self) {
        let mut rebuilt = Scheduler::new(&self.config);
        self.fixtures.iter().for_each(|fixture| rebuilt.handle(fixture.clone(), self.now));
        for source in sources() {
            self.server.world.list(source).iter().for_each(|change| rebuilt.handle(change.event(), self.now));
            rebuilt.handle(Event::Listed(source), self.now);
        }
        // Which starts were whole is the one thing that a running scheduler knows better than the objects tell.
        for (_, pod) in self.core.model.pods.iter() {
            assert!(!matches!(pod.place, Place::Binding(_)));
            let twin = rebuilt.model.pods.find(&pod.object.uid).unwrap();
            rebuilt.model.pods[twin]
                .member
                .iter_mut()
                .zip(&pod.member)
                .for_each(|(twin, own)| twin.start = own.start);
        }
        if self.gathers() {
            // Which of several rounds has the room depends on their past.
            self.core.handle(Event::Leading(false), self.now);
            [&mut self.core, &mut rebuilt].into_iter().for_each(|core| _ = core.step(self.now));
        } else {
            rebuilt.handle(Event::Leading(true), self.now);
            while rebuilt.step(self.now).is_some() {}
            // A successor gives an interrupted start some time before it calls it stalled, and may preempt for it.
            if self.core.stats().stalled_groups == 0 {
                assert_eq!(rebuilt.take_effects(), []);
                assert_eq!(rebuilt.stats(), self.core.stats());
            } else if !rebuilt.holds().is_empty() {
                return;
            }
        }

        let unstalled = |mut gang: rest::Gang| {
            if gang.lockstep.phase == rest::Phase::Stalled {
                gang.lockstep.phase = rest::Phase::Interrupted;
            }
            gang
        };
        let gangs = |core: &Scheduler| core.gangs(None).map(|(_, gang)| unstalled(gang)).collect::<Vec<_>>();
        assert_eq!(gangs(&rebuilt).len(), gangs(&self.core).len());
        gangs(&rebuilt).iter().zip(gangs(&self.core)).for_each(|(twin, own)| assert_eq!(*twin, own));
        for name in self.server.world.nodes.keys() {
            let (mut own, twin) = (self.core.node(name).unwrap(), rebuilt.node(name).unwrap());
            own.generation = twin.generation;
            assert_eq!(own, twin);
        }

        let Scheduler { model, views, .. } = &mut self.core;
        for (_, pod) in model.pods.iter() {
            let (cached, mut none) = (views.of(pod.shape, model), Views::default());
            let fresh = none.of(pod.shape, model);
            assert_eq!(
                (&cached.slots, &cached.ranking, cached.total_slots),
                (&fresh.slots, &fresh.ranking, fresh.total_slots)
            );
        }
    }
}
