//! The invariants of `docs/architecture.md` that hold for any objects. Those that need to know what a job meant are
//! checked with the random histories.

use std::{collections::BTreeSet, time::Duration};

use lockstep_apis::rest::{self, HoldPurpose};

use super::{
    PodDef, SYSTEM, Sim, World,
    inside::{self, Assumed},
    objects::GPU,
    oracle::held_on,
};
use crate::{Bind, Decision, Effect, Event, Outcome};

/// One search for victims that ended in evictions.
pub(super) struct Preemption {
    /// As its hold names it.
    preemptor: String,
    gangs: Vec<String>,
    victims: Vec<String>,
}

impl Sim {
    /// Invariants 1, 3 and 5, after every step.
    pub(super) fn check_step(&mut self, effects: &[Effect], decisions: &[Decision]) {
        let (assumed, holds) = (inside::assumed_pods(&self.core), self.core.overview().holds());
        self.told.now = self.now;
        self.note_cancelled_evictions(effects);
        self.check_releases(&assumed);
        self.check_new_commit(&assumed);
        self.forget_finished_preemptions();
        self.check_preemption(effects, decisions, &assumed, &holds);
        for effect in effects {
            if let Effect::Bind(bind) = effect {
                self.check_bind(bind, &assumed);
            }
            if let Effect::Evict(evict) = effect {
                if evict.reason == "GangStalled" {
                    let profile = self.profile(self.told.pods[&*evict.pod.uid].scheduler);
                    assert!(
                        profile.coscheduling.evict_stalled_gangs,
                        "the profile of {} does not evict",
                        evict.pod
                    );
                }
                self.told.doomed.insert(evict.pod.uid.to_string());
            }
        }
        self.check_nodes(&holds);
    }

    /// A cancelled victim stays at once, unless the outcome of a request has yet to tell.
    fn note_cancelled_evictions(&mut self, effects: &[Effect]) {
        for (index, effect) in effects.iter().enumerate() {
            let Effect::CancelEviction(uid) = effect else { continue };
            let is_request =
                |effect: &Effect| matches!(effect, Effect::Evict(evict) if evict.pod.uid == *uid);
            let is_reply = |event: &Event| matches!(event, Event::EvictFinished(own, _) if own == uid);
            if self.writes.iter().chain(&effects[..index]).any(is_request)
                || self.replies.iter().any(is_reply)
            {
                self.cancelled.insert(uid.to_string());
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
                let preemptor = &self.preemptor_of[&*evict.pod.uid];
                assert!(
                    holds_room(&self.core.overview().holds(), preemptor),
                    "{} would be evicted for nobody",
                    evict.pod
                );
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
    fn is_exiting(&self, uid: &str) -> bool {
        let Some(pod) = self.told.pods.get(uid) else { return false };
        let landed = self.told.deleted.get(uid).map(|time| *time + pod.grace());
        match pod.deleted.or(landed) {
            _ if pod.has_ended() => false,
            Some(time) => self.now < time + Duration::from_secs(60),
            None => self.told.doomed.contains(uid),
        }
    }

    /// A pod gives its room back only when no request has bound it or could yet.
    fn check_releases(&mut self, assumed: &[Assumed]) {
        for (uid, commit) in std::mem::take(&mut self.commit_of) {
            if !self.told.assumed.contains_key(&uid) {
                continue;
            }
            if assumed.iter().any(|pod| pod.uid == uid && pod.commit == commit) {
                self.commit_of.insert(uid, commit);
                continue;
            }
            assert!(!self.server.ever_bound.contains(&uid), "{uid} is bound, yet its room is given back");
            for write in self.writes.iter().chain(&self.lingering) {
                let Effect::Bind(bind) = write else { continue };
                let could_land = *bind.pod.uid == uid && self.server.would_accept(bind);
                assert!(!could_land, "{uid} could yet be bound without room");
            }
            self.told.assumed.remove(&uid);
            self.sent.remove(&uid);

            // After a bind has failed, a pod may not preempt for a minute, doubling to an hour.
            let failures = self.bind_failures.entry(uid).or_default();
            let backoff = Duration::from_secs(3600.min(60 << (*failures).min(6)));
            *failures += 1;
            self.backoffs_end = self.backoffs_end.max(self.now + backoff);
        }
    }

    fn check_new_commit(&mut self, assumed: &[Assumed]) {
        let new: Vec<_> = assumed.iter().filter(|pod| !self.commit_of.contains_key(&pod.uid)).collect();
        if let Some(commits) = &mut self.commits
            && !new.is_empty()
        {
            let planned = new.iter().map(|pod| (pod.uid.clone(), pod.node.clone())).collect();
            commits.push(World { planned, ..self.told.clone() });
        }
        for Assumed { uid, node, commit, .. } in new {
            let (told, pod) = (&self.told, &self.told.pods[uid]);
            let has_its_claim = pod.claim.as_ref().is_none_or(|claim| told.claims.contains_key(claim));
            assert!(pod.waits() && has_its_claim, "{pod:?} must not be bound");
            assert!(told.fits(pod, &told.nodes[node], &told.seating()), "{pod:?} does not fit {node}");
            self.commit_of.insert(uid.clone(), *commit);
            self.told.assumed.insert(uid.clone(), node.clone());
            self.told.assumed_at.insert(uid.clone(), self.now);
        }
    }

    /// The gangs of the group that a hold calls `gang ml/train`, and its pods without a node. Or `pod ml/web` alone.
    fn group_of(&self, owner: &str) -> (Vec<String>, Vec<&PodDef>) {
        let (kind, name) = owner.split_once(' ').unwrap();
        let (mut gangs, mut names) = (Vec::new(), BTreeSet::new());
        if kind == "pod" {
            names.insert(name.to_owned());
        } else {
            for (_, gang) in self.core.overview().gangs(None) {
                if gang.gang_group.iter().any(|other| other == name) {
                    gangs.push(gang.name);
                    names.extend(gang.children.into_keys());
                }
            }
        }
        let pods = self.told.pods.values().map(|pod| &**pod);
        let waits = |pod: &&PodDef| pod.waits() && self.told.node_of(pod).is_none();
        (gangs, pods.filter(waits).filter(|pod| names.contains(&pod.id())).collect())
    }

    /// A preemption is over once its victims have exited, or its preemptor no longer waits as the same group.
    fn forget_finished_preemptions(&mut self) {
        for mut preemption in std::mem::take(&mut self.preempting) {
            preemption.victims.retain(|uid| self.is_exiting(uid));
            let (gangs, waiting) = self.group_of(&preemption.preemptor);
            if !preemption.victims.is_empty() && gangs == preemption.gangs && !waiting.is_empty() {
                self.preempting.push(preemption);
            }
        }
    }

    pub(super) fn keep_victim(&mut self, uid: &str) {
        self.told.doomed.remove(uid);
        for preemption in &mut self.preempting {
            preemption.victims.retain(|victim| victim != uid);
        }
    }

    /// Victims have lower priority, make room for a whole plan that is held, and have exited before any more follow.
    fn check_preemption(
        &mut self,
        effects: &[Effect],
        decisions: &[Decision],
        assumed: &[Assumed],
        holds: &[rest::Hold],
    ) {
        let (told, mut victims) = (&self.told, Vec::new());
        for effect in effects {
            if let Effect::Evict(evict) = effect
                && evict.event_reason == "Preempted"
                && !told.doomed.contains(&*evict.pod.uid)
            {
                victims.push(evict.pod.uid.to_string());
            }
        }
        if victims.is_empty() {
            return;
        }
        let decision = decisions.iter().rfind(|decision| matches!(decision.outcome, Outcome::Evicts(..)));
        let preemptor = decision.expect("an eviction has a decision").subject.to_string();
        assert!(holds_room(holds, &preemptor), "{preemptor} evicts, and holds no room");
        assert!(
            !self.preempting.iter().any(|earlier| earlier.preemptor == preemptor),
            "{preemptor} evicts again while its victims exit"
        );

        let (gangs, mut nominees) = self.group_of(&preemptor);
        let nominated = inside::nominated_pods(&self.core);
        nominees.retain(|pod| nominated.contains(&pod.uid));
        let lowest = nominees.iter().map(|pod| self.priority_of(pod)).min().unwrap();
        // For a system class, pods that wait for volumes lose their nodes, and are not deleted.
        let is_cancelled = |pod: &PodDef| {
            lowest >= SYSTEM && assumed.iter().any(|own| own.uid == pod.uid && own.is_cancelled)
        };
        let mut seating = told.seating();
        seating.retain(|(pod, _)| !told.is_leaving(pod) && !victims.contains(&pod.uid) && !is_cancelled(pod));
        let is_only_near_a_leaver = nominees.iter().any(|pod| pod.near.is_some());
        assert!(
            is_only_near_a_leaver || told.can_place_beside(&[(nominees.clone(), nominees.len())], seating),
            "{preemptor} does not fit"
        );
        assert!(nominees.iter().all(|pod| !pod.never_preempts));
        for victim in victims.iter().map(|uid| &told.pods[uid]) {
            assert!(
                lowest > victim.priority.max(self.priority_of(victim)),
                "{} is not outranked by {preemptor}, at {lowest}",
                victim.name
            );
            assert!(
                lowest >= SYSTEM || !victim.is_protected(told.pod_group_of(victim)),
                "{} is protected",
                victim.name
            );
        }
        let is_enabled = self.profile(nominees[0].scheduler).coscheduling.enable_preemption;
        assert!(
            gangs.is_empty() || is_enabled || lowest >= SYSTEM,
            "the profile of {preemptor} does not preempt"
        );
        self.preemptions.push((victims.clone(), told.clone(), lowest, is_enabled));
        self.preemptor_of.extend(victims.iter().map(|uid| (uid.clone(), preemptor.clone())));
        self.preempting.push(Preemption { preemptor, gangs, victims });
    }

    /// A bind goes to the planned node, and at first only once the pod and every required sibling have their volumes.
    fn check_bind(&mut self, bind: &Bind, assumed: &[Assumed]) {
        let Some(own) = assumed.iter().find(|pod| pod.uid == *bind.pod.uid) else { return };
        let told = &self.told;
        assert_eq!(told.assumed[&own.uid], *bind.node);
        assert_eq!(told.pods[&own.uid].scheduler, &*bind.scheduler_name);
        if !self.sent.insert(own.uid.clone()) {
            return;
        }
        for other in assumed {
            if other.commit == own.commit && (other.uid == own.uid || other.is_required) {
                let pod = &told.pods[&other.uid];
                let claim = pod.claim.as_ref().and_then(|claim| told.claims.get(claim));
                let is_ready = claim.is_none_or(|claim| claim.volume.is_some());
                assert!(is_ready, "{} is bound before {} has its volume", bind.pod, pod.name);
            }
        }
    }

    /// All that is taken of a node is a bound pod, a commit, or a hold that REST shows.
    fn check_nodes(&self, holds: &[rest::Hold]) {
        for hold in holds {
            let cap = self.config.profiles[0].coscheduling.max_hold_time;
            assert!(hold.deadline <= self.now.saturating_add(cap).unwrap(), "{hold:?} outlasts the cap");
        }
        for node in self.told.nodes.values() {
            let held = held_on(&node.name, holds);
            let mut taken = held;
            for pod in self.told.pods_on(&node.name) {
                taken.gpus += pod.gpus;
                taken.cpus += pod.cpus;
                taken.pods += 1;
            }
            let mut left =
                vec![("cpu", 1000 * (node.cpus - taken.cpus)), ("pods", node.pod_slots - taken.pods)];
            if node.gpus > 0 || taken.gpus > 0 {
                left.push((GPU, node.gpus - taken.gpus));
            }
            let shown = self.core.overview().node(&node.name).unwrap().remaining;
            assert_eq!(shown, left.into_iter().collect(), "what is left of {}", node.name);
            assert!(held.gpus == 0 || taken.gpus <= node.gpus, "a hold overfills {}", node.name);
        }
    }
}

fn holds_room(holds: &[rest::Hold], preemptor: &str) -> bool {
    holds.iter().any(|hold| hold.purpose == HoldPurpose::Preemption && hold.owner == preemptor)
}
