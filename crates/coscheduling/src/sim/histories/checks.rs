//! The invariants that need to know what each job meant.

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use lockstep_apis::{gang::MatchPolicy, rest::Phase};

use super::{
    History,
    jobs::{Job, Minimum},
};
use crate::{
    sim::queues::RESOURCES,
    sim::{PodDef, SYSTEM, World, oracle::Need},
};

impl Job {
    /// Whether a scheduler can have reason to think so.
    fn may_look_started(&self) -> bool {
        self.has_started || (self.lost_unbound_pod && self.saw_restart)
    }

    /// What its waiting pods must place for it to start afresh. `None` if its topology or `minResources` decide that too.
    pub(super) fn needs<'a>(&self, world: &'a World) -> Option<Vec<Need<'a>>> {
        let mut needs = Vec::new();
        for minimum in self.minimums() {
            let gang = minimum.gang;
            let reserves = gang
                .pod_group
                .as_ref()
                .is_some_and(|group| group.spec["minResources"]["nvidia.com/gpu"] != 0);
            if self.is_gathered || reserves || !gang.is_defined(world) {
                return None;
            }
            let is_ready =
                |pod: &&PodDef| pod.waits() && (pod.claim.is_none() || world.volume_of(pod).is_some());
            needs.push((minimum.members(world).filter(is_ready).collect(), minimum.count));
        }
        Some(needs)
    }
}

impl History {
    /// Invariant 2: no bind until bound and planned members meet every minimum, under the match policy.
    pub(super) fn check_commits(&mut self) {
        self.check_victims();
        for told in self.sim.commits.replace(Vec::new()).unwrap_or_default() {
            self.check_order(&told);
            let planned: Vec<_> = told.planned.keys().cloned().collect();
            let is_planned = |pod: &PodDef| planned.contains(&pod.uid);
            let Some(job) = self.jobs.iter_mut().find(|job| job.members(&told).any(is_planned)) else {
                continue;
            };
            let was_bound = |uid: &String| self.sim.server.ever_bound.contains(uid);
            let was_met = |minimum: Minimum| {
                let confirmed = minimum.members(&told).filter(|pod| was_bound(&pod.uid)).count();
                minimum.placed(&told).min(confirmed) >= minimum.count
            };
            let has_started =
                job.minimums().all(was_met) || job.commits.iter().any(|commit| commit.iter().all(was_bound));
            job.has_started |= has_started;
            job.commits.push(planned.clone());
            check_topology(job, &planned, &told);
            let has_survivor = job.minimums().any(|minimum| minimum.placed(&told) > 0);
            for minimum in job.minimums() {
                let Minimum { gang, role, count } = minimum;
                // A sibling whose settings are gone cannot hold up a job that has started.
                let needs_no_quorum = job.policy == MatchPolicy::OnceSatisfied
                    || !(gang.is_defined(&told) || gang.members(&told).any(is_planned));
                let added = minimum.members(&told).filter(|pod| is_planned(pod)).count();
                let is_gone = |pod: &&Rc<PodDef>| {
                    !told.pods.contains_key(&pod.uid)
                        && gang.owns(pod)
                        && role.is_none_or(|role| pod.has_role(role))
                };
                let done = if has_survivor { job.succeeded.iter().filter(is_gone).count() } else { 0 };
                assert!(
                    minimum.placed(&told) + done + added >= count
                        || (needs_no_quorum && job.may_look_started() && has_survivor),
                    "{planned:?} leaves gang {} short of {count} of role {role:?} under {}",
                    gang.name,
                    job.policy
                );
            }
        }
        // Only a bind can start a job.
        let server = &self.sim.server;
        if std::mem::replace(&mut self.binds_seen, server.ever_bound.len()) < server.ever_bound.len() {
            for job in self.jobs.iter_mut().filter(|job| !job.has_started) {
                let is_met = |minimum: Minimum| {
                    minimum.members(&server.world).filter(|pod| pod.node.is_some()).count() >= minimum.count
                };
                job.has_started = job.minimums().all(is_met)
                    || job
                        .commits
                        .iter()
                        .any(|commit| commit.iter().all(|uid| server.ever_bound.contains(uid)));
            }
        }
    }

    /// A job loses only members above its minimums. With `enablePreemption` or to a system class, it may lose all that run.
    fn check_victims(&mut self) {
        for (victims, told, priority, is_enabled) in std::mem::take(&mut self.sim.preemptions) {
            // A system class cannot evict a member whose bind is under way, that the API server will not delete, or
            // that it must be near.
            let needs = |other: &PodDef, pod: &PodDef| {
                other.waits() && other.priority >= SYSTEM && other.near.is_some_and(|(_, app)| pod.is(app))
            };
            let may_stay = |pod: &PodDef| {
                let is_needed = told.pods.values().any(|other| needs(other, pod));
                priority >= SYSTEM
                    && (pod.node.is_none() || self.ever_refused.contains(&pod.name) || is_needed)
            };
            let runs =
                |pod: &&PodDef| told.node_of(pod).is_some() && !pod.has_ended() && !told.is_leaving(pod);
            let is_kept = |minimum: Minimum| {
                let before = minimum.members(&told).filter(runs);
                let after = minimum.members(&told).filter(runs).filter(|pod| !victims.contains(&pod.uid));
                after.count() >= minimum.count.min(before.count())
            };
            // Without their settings, gangs do not know that they belong together.
            for job in self.jobs.iter().filter(|job| job.gangs.iter().all(|gang| gang.is_defined(&told))) {
                let is_gone =
                    job.members(&told).filter(runs).all(|pod| victims.contains(&pod.uid) || may_stay(pod));
                let is_fine = job.minimums().all(is_kept) || (is_gone && (is_enabled || priority >= SYSTEM));
                assert!(is_fine, "{victims:?} break gang {}", job.gangs[0].name);
            }
        }
    }

    /// Ends the faults, outlasts every hold, and checks what must be true of a settled cluster.
    pub(super) fn finish(&mut self) {
        self.sim.refused.clear();
        self.sim.storage_works = true;
        self.sim.deletions_fail = false;
        while self.sim.land_late() {}
        self.take_over();
        let mut is_quiet = false;
        for _ in 0..100 {
            // A pod whose backoff ends during another's round can preempt only when that round is over.
            let (written, are_backoffs_over) = (self.sim.log.len(), self.sim.now > self.sim.backoffs_end);
            self.sim.reap();
            // Rounds and rests grow, so what one keeps from a pod may be free only much later.
            let is_draining = self.sim.may_drain();
            self.sim.run_for(Duration::from_secs(if is_draining { 2300 } else { 1000 }));
            self.check_commits();
            if self.sim.log.len() == written && self.sim.terminating().is_empty() && are_backoffs_over {
                is_quiet = is_draining;
                break;
            }
        }
        if !is_quiet {
            self.sim.assert_quiet();
        }
        assert_eq!(self.sim.core.overview().stats().missed_wakeups, 0);

        self.sim.server.world.now = self.sim.now;
        let world = self.sim.world();
        for pod in world.pods.values().filter(|pod| pod.waits()) {
            assert!(pod.message.is_some(), "{} waits without a reason", pod.name);
            if pod.name.starts_with("plain") {
                let owner = format!("pod {}", pod.id());
                assert!(
                    !self.fits(&[(vec![pod], 1)], |other| other == owner),
                    "{} fits, yet waits",
                    pod.name
                );
            }
        }
        check_nothing_shields(world);
        if !world.queues.is_empty() {
            // What counts as waiting is beyond this history's jobs. The histories of sharing work that out too.
            let asked = |name: &str, resource: usize| {
                self.sim
                    .queue_state(name)
                    .resources
                    .get(RESOURCES[resource])
                    .map_or(0, |own| own.asked - own.used)
            };
            self.sim.check_shares(
                |name, resource| if world.children(name).is_empty() { asked(name, resource) } else { 0 },
            );
        }
        for job in &self.jobs {
            self.check_it_cannot_start(job);
            self.check_stall(job);
            self.check_no_remains(job);
        }
        self.check_against_rebuild();
    }

    /// Invariant 4, against brute force, for a job whose claim to start is beyond doubt.
    fn check_it_cannot_start(&self, job: &Job) {
        let Some(needs) = job.needs(self.sim.world()) else { return };
        let is_own = |owner: &str| owner.strip_prefix("gang ").is_some_and(|id| job.has_gang(id));
        assert!(!self.fits(&needs, is_own), "{} fits, yet waits", job.gangs[0].name);
    }

    /// Whether brute force finds a placement beside the holds of others. Nominations are beyond it.
    fn fits(&self, needs: &[Need], is_own: impl Fn(&str) -> bool) -> bool {
        let world = self.sim.world();
        let is_nominated = world.pods.values().any(|pod| pod.nominated.is_some() && pod.scheduler == "other");
        if is_nominated || !world.can_place(needs) {
            return false;
        }
        let mut holds = self.sim.core.overview().holds();
        holds.retain(|hold| !is_own(&hold.owner));
        let world = World { holds, ..world.clone() };
        world.has_quota_for(needs) && world.can_place(needs)
    }

    /// A job whose preemption has begun to delete its pods is not left below its minimum.
    fn check_no_remains(&self, job: &Job) {
        let world = self.sim.world();
        let runs = |pod: &&PodDef| pod.node.is_some() && !pod.has_ended() && !pod.terminating;
        let running: Vec<_> = job.members(world).filter(runs).collect();
        let is_left_behind = |pod: &&PodDef| {
            pod.marked_with.as_ref().is_some_and(|(marked, _)| running.len() < *marked as usize)
        };
        if !running.is_empty() && running.iter().all(is_left_behind) && !job.lost_pod_group {
            let is_met = |minimum: Minimum| minimum.members(world).filter(runs).count() >= minimum.count;
            assert!(job.minimums().all(is_met), "{} is left running in part", running[0].name);
        }
    }

    /// A job that is left partly bound says so, or is gone if the profile evicts.
    fn check_stall(&self, job: &Job) {
        let world = self.sim.world();
        let runs = |pod: &PodDef| pod.node.is_some() && !pod.has_ended() && !pod.terminating;
        let running = job.gangs.iter().find(|gang| gang.members(world).any(runs));
        if let Some(gang) = running
            && !job.may_look_started()
            && !job.lost_pod_group
        {
            assert!(
                !self.sim.profile(job.profile).coscheduling.evict_stalled_gangs,
                "{} is left partly bound",
                gang.name
            );
            assert_eq!(self.sim.view(&gang.name).lockstep.phase, Phase::Stalled, "{}", gang.name);
        }
    }
}

/// The planned pods of a job that must gather share one pool, and it is that of a sibling if they have any.
fn check_topology(job: &Job, planned: &[String], told: &World) {
    let pools = |nodes: Vec<&String>| {
        nodes.into_iter().filter_map(|node| Some(told.nodes.get(node)?.pool)).collect::<BTreeSet<_>>()
    };
    let new = pools(planned.iter().map(|uid| &told.planned[uid]).collect());
    let siblings = job.members(told).filter(|pod| !pod.has_ended() && !told.is_leaving(pod));
    let old = pools(siblings.filter_map(|pod| told.node_of(pod)).collect());
    let joins = old.is_empty() || new.is_subset(&old) || job.lost_pod_group;
    assert!(
        !job.is_gathered || (new.len() == 1 && joins),
        "{planned:?} go to {new:?}, and their siblings are in {old:?}"
    );
}

/// A pod of a system class waits only if it would not fit even with every other pod gone.
fn check_nothing_shields(world: &World) {
    let is_unbounded = |pod: &PodDef| !pod.never_preempts && pod.near.is_none() && pod.spread.is_none();
    for pod in world.pods.values().filter(|pod| pod.waits() && pod.priority >= SYSTEM && is_unbounded(pod)) {
        let mut seating = world.seating();
        seating.retain(|(other, _)| other.priority >= SYSTEM);
        let has_no_limit =
            !world.is_kept_out(pod) && world.path_of(pod).iter().all(|queue| queue.max == [None; 2]);
        assert!(
            !has_no_limit || !world.can_place_beside(&[(vec![pod], 1)], seating),
            "others keep {} waiting",
            pod.name
        );
    }
}
