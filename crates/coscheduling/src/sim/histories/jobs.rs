//! The jobs of a history, and what their owners do to them.

use std::{rc::Rc, time::Duration};

use jiff::Timestamp;
use lockstep_apis::{context::Kind, gang::MatchPolicy, podgroup::Dialect};
use serde_json::json;

use super::{CLASSES, History, random::POOLS, random_node, random_pod, random_relations};
use crate::Effect;
use crate::sim::{
    ClaimDef, DYNAMIC, Fate, LOCAL, MetricDef, POOL, PodDef, PodGroupDef, SYSTEM, VolumeDef, World, claim,
    job, load::EXPIRY, objects::PREEMPTABLE, pod, server::Change,
};

const MOST_MEMBERS: usize = 4;

/// One or two gangs that start together.
pub(super) struct Job {
    pub gangs: Vec<JobGang>,
    pub policy: MatchPolicy,
    pub profile: &'static str,
    /// Whether all its pods must be in one pool.
    pub is_gathered: bool,
    /// Whether the server has ever had every gang's minimum bound.
    pub has_started: bool,
    /// The pods of each commit. One that was bound whole is a start too, even if a member left meanwhile.
    pub commits: Vec<Vec<String>>,
    /// Whether a pod went away that a commit may have left unbound. A successor cannot tell that from a later loss.
    pub lost_unbound_pod: bool,
    /// The members that have succeeded. Their work stays done when they are deleted.
    pub succeeded: Vec<Rc<PodDef>>,
    pub lost_pod_group: bool,
    pub saw_restart: bool,
    /// When its first pod was created. A workload that loses its pods keeps that place in the queue.
    pub first_created: Option<Timestamp>,
}

pub(super) struct JobGang {
    pub name: String,
    minimum: usize,
    role_minimums: Vec<(&'static str, usize)>,
    pub pod_group: Option<PodGroupDef>,
    templates: Vec<PodDef>,
    /// The class of its pods' claims, and whether they share one.
    storage: Option<(&'static str, bool)>,
}

/// How many members a gang needs, in all or of one role.
pub(super) struct Minimum<'a> {
    pub gang: &'a JobGang,
    pub role: Option<&'a str>,
    pub count: usize,
}

impl Minimum<'_> {
    pub(super) fn members<'a>(&self, world: &'a World) -> impl Iterator<Item = &'a PodDef> {
        self.gang.members(world).filter(|pod| self.role.is_none_or(|role| pod.has_role(role)))
    }

    /// Members with a node that have neither failed nor begun to leave.
    pub(super) fn placed(&self, world: &World) -> usize {
        self.members(world)
            .filter(|pod| world.node_of(pod).is_some() && pod.phase != "Failed" && !world.is_leaving(pod))
            .count()
    }
}

impl Job {
    fn note_loss(&mut self, pod: &PodDef) {
        let is_of_a_later_commit = self.commits.iter().skip(1).any(|commit| commit.contains(&pod.uid));
        self.lost_unbound_pod |= pod.node.is_none() || (!self.has_started && is_of_a_later_commit);
    }

    pub(super) fn minimums(&self) -> impl Iterator<Item = Minimum<'_>> {
        self.gangs.iter().flat_map(|gang| {
            let roles = gang.role_minimums.iter().map(|(role, count)| (Some(*role), *count));
            roles.chain([(None, gang.minimum)]).map(move |(role, count)| Minimum { gang, role, count })
        })
    }

    pub(super) fn members<'a>(&self, world: &'a World) -> impl Iterator<Item = &'a PodDef> {
        self.gangs.iter().flat_map(|gang| gang.members(world))
    }

    /// Whether one of its gangs is called `namespace/name`.
    pub(super) fn has_gang(&self, id: &str) -> bool {
        self.gangs.iter().any(|gang| id.strip_prefix("ml/") == Some(&gang.name))
    }
}

impl JobGang {
    pub(super) fn owns(&self, pod: &PodDef) -> bool {
        pod.name.strip_prefix(&self.name).is_some_and(|rest| rest.starts_with('-'))
    }

    pub(super) fn members<'a>(&self, world: &'a World) -> impl Iterator<Item = &'a PodDef> {
        world.pods.values().map(|pod| &**pod).filter(|pod| self.owns(pod))
    }

    pub(super) fn is_defined(&self, world: &World) -> bool {
        self.pod_group
            .as_ref()
            .is_none_or(|own| world.pod_groups.contains_key(&(own.dialect, own.name.clone())))
    }
}

impl History {
    fn random_profile(&mut self) -> &'static str {
        match self.second_profile {
            Some(name) if self.rng.u8(..3) > 0 => name,
            _ => "koord-scheduler",
        }
    }

    fn random_pod(&mut self, scheduler: &'static str) -> PodDef {
        let (pod, rng) = (random_pod(&mut self.rng), &mut self.rng);
        let pod = PodDef {
            scheduler,
            never_preempts: rng.u8(..10) == 0,
            run_seconds: (rng.u8(..4) == 0).then(|| rng.u64(1..200)),
            ..pod
        };
        let mut pod = if rng.u8(..10) == 0 { pod.protected() } else { pod };
        if self.has_classes && rng.u8(..5) == 0 {
            pod = pod.annotated(PREEMPTABLE, &rng.bool().to_string());
        }
        if self.has_relations && self.rng.bool() { random_relations(pod, &mut self.rng) } else { pod }
    }

    pub(super) fn add_job(&mut self) {
        let policies = [MatchPolicy::OnceSatisfied, MatchPolicy::WaitingAndRunning, MatchPolicy::OnlyWaiting];
        let policy = policies[self.rng.usize(..3)];
        let names: Vec<_> =
            (0..self.rng.usize(1..=2)).map(|index| format!("j{}g{index}", self.jobs.len())).collect();
        let ids: Vec<_> = names.iter().map(|name| format!("ml/{name}")).collect();
        let profile = self.random_profile();
        let mut settings = PodDef { scheduler: profile, ..pod("", 0) }
            .priority(self.rng.i32(0..3))
            .grouped(&ids.iter().map(String::as_str).collect::<Vec<_>>())
            .set("match-policy", &policy.to_string());
        let is_gathered = self.sim.profile(profile).coscheduling.aware_network_topology && self.rng.bool();
        if is_gathered {
            settings = settings.gathered(POOL, "MustGather", 1);
        }
        if self.has_non_strict_jobs && self.rng.bool() {
            settings = settings.set("mode", "NonStrict");
        }
        let gangs = names.into_iter().map(|name| self.new_gang(name, &settings)).collect();
        self.jobs.push(Job {
            gangs,
            policy,
            profile,
            is_gathered,
            has_started: false,
            commits: Vec::new(),
            succeeded: Vec::new(),
            lost_unbound_pod: false,
            lost_pod_group: false,
            saw_restart: false,
            first_created: None,
        });
    }

    fn new_gang(&mut self, name: String, settings: &PodDef) -> JobGang {
        let minimum = self.rng.usize(1..=3);
        let dialects = [Dialect::Koordinator, Dialect::SchedulerPlugins, Dialect::Volcano];
        let mut dialect = dialects.get(self.rng.usize(..5)).copied();
        let mut role_minimums = Vec::new();
        if self.has_roles && self.rng.u8(..3) > 0 {
            dialect = Some(Dialect::Volcano);
            let servers = self.rng.usize(1..=minimum.min(2));
            role_minimums = vec![("server", servers), ("worker", self.rng.usize(..=minimum - servers))];
        }
        let mut templates = Vec::new();
        for index in 0..self.rng.usize(1..=2).max(role_minimums.len()) {
            let mut pod = self.random_pod(settings.scheduler).priority(settings.priority);
            if let Some((role, _)) = role_minimums.get(index) {
                pod = pod.role(role);
            }
            if self.has_workloads {
                pod = pod.owned_by(Kind::Job, &name);
            }
            templates.push(match dialect {
                Some(dialect) => pod.in_pod_group(dialect, &name),
                None => PodDef { annotations: settings.annotations.clone(), ..pod }.in_gang(&name, minimum),
            });
        }
        if self.has_workloads {
            self.sim.set_workload(&job(&name, MOST_MEMBERS));
        }
        let rng = &mut self.rng;
        let gpus = if rng.u8(..3) == 0 { rng.u8(..8) } else { 0 };
        let mut pod_group = dialect.map(|dialect| PodGroupDef {
            annotations: settings.annotations.clone(),
            ..PodGroupDef::new(
                dialect,
                &name,
                json!({"minMember": minimum, "minResources": {"nvidia.com/gpu": gpus}}),
            )
        });
        if let Some(own) = &mut pod_group {
            for (role, count) in &role_minimums {
                own.spec["minTaskMember"][role] = json!(count);
            }
        }
        if self.has_classes
            && let Some(own) = &mut pod_group
        {
            if own.dialect == Dialect::Volcano {
                own.spec["priorityClassName"] = CLASSES[rng.usize(..CLASSES.len())].0.into();
            }
            if rng.u8(..3) == 0 {
                own.annotations.insert(PREEMPTABLE.to_owned(), "false".to_owned());
            }
        }
        if let Some(own) = &pod_group
            && rng.u8(..4) > 0
        {
            self.sim.create_pod_group(own.clone());
        }
        let storage =
            (self.has_volumes && rng.bool()).then(|| ([LOCAL, DYNAMIC][rng.usize(..2)], rng.u8(..3) == 0));
        JobGang { name, minimum, role_minimums, pod_group, templates, storage }
    }

    pub(super) fn add_members(&mut self) {
        let Self { sim, rng, jobs, names, .. } = self;
        let Some(job) = rng.choice(&mut *jobs) else { return };
        for gang in &job.gangs {
            for _ in
                0..rng.usize(0..=2).min(MOST_MEMBERS.saturating_sub(gang.members(&sim.server.world).count()))
            {
                *names += 1;
                let (name, template) =
                    (format!("{}-{names}", gang.name), rng.choice(&gang.templates).unwrap());
                let mut member = PodDef { name, gated: rng.u8(..12) == 0, ..template.clone() };
                if let Some((class, is_shared)) = gang.storage {
                    let name = if is_shared { &gang.name } else { &member.name };
                    if !sim.server.world.claims.contains_key(name) && rng.u8(..20) > 0 {
                        sim.server
                            .set_claim(ClaimDef { is_for_many_nodes: rng.bool(), ..claim(name, class) });
                    }
                    member.claim = Some(name.clone());
                }
                sim.server.create_pod(member, sim.now);
                job.first_created.get_or_insert(sim.now);
            }
        }
    }

    /// Some are another scheduler's, on a node that they may overfill or that may not exist, or nominated to one.
    pub(super) fn add_plain_pod(&mut self) {
        self.names += 1;
        let profile = self.random_profile();
        let mut plain = PodDef { name: format!("plain-{}", self.names), ..self.random_pod(profile) }
            .priority(self.rng.i32(0..3));
        let node = format!("n{}", self.rng.u8(..4));
        match self.rng.u8(..12) {
            0 => plain = PodDef { scheduler: "other", nominated: Some(node), ..plain },
            1..4 => plain = PodDef { scheduler: "other", node: Some(node), ..plain },
            4..9 if self.has_classes => plain.priority = SYSTEM,
            _ => {}
        }
        self.sim.server.create_pod(plain, self.sim.now);
    }

    /// A pod that outranks all jobs and wants the whole of a node's GPUs, while deletions may fail.
    pub(super) fn add_preemptor(&mut self) {
        let scheduler = self.random_profile();
        let Self { sim, rng, names, .. } = self;
        sim.run_for(Duration::ZERO);
        sim.deletions_fail = rng.bool();
        *names += 1;
        let gpus = rng.choice(sim.world().nodes.values()).map_or(1, |node| node.gpus);
        let priority = [3, 4, SYSTEM][rng.usize(..3)];
        let name = format!("plain-{names}");
        sim.server.create_pod(PodDef { scheduler, priority, ..pod(&name, gpus) }, sim.now);
        sim.decide();
        if rng.u8(..3) == 0 {
            self.withdraw_while_evicting(&name);
        }
    }

    /// A preemptor is deleted just when the first request for a victim is in line.
    fn withdraw_while_evicting(&mut self, name: &str) {
        let sim = &mut self.sim;
        let evicts = |write: &Effect| matches!(write, Effect::MarkVictim(_) | Effect::Evict(_));
        while !sim.writes.iter().any(evicts) {
            if !sim.write(0, Fate::Arrives) {
                return;
            }
            while sim.deliver_reply() {}
            sim.decide();
        }
        let uid = sim.server.world.pods.values().find(|pod| pod.name == name).map(|pod| pod.uid.clone());
        sim.server.apply(Change::Pod(uid.expect("the preemptor"), None));
        sim.decide();
    }

    pub(super) fn disturb_pod(&mut self) {
        let Some(pod) = self.rng.choice(self.sim.server.world.pods.values()).map(Rc::clone) else { return };
        let server = &mut self.sim.server;
        let runs = pod.node.is_some() && !pod.has_ended();
        match self.rng.u8(..10) {
            _ if pod.gated => return server.edit_pod(&pod.uid, |pod| pod.gated = false),
            0 | 1 => {
                self.ever_refused.insert(pod.name.clone());
                return self.sim.refused.extend([pod.name.clone()]);
            }
            2 => return self.sim.refused.clear(),
            3 => {
                return server
                    .edit_pod(&pod.uid, |pod| *pod = pod.clone().app(if pod.is("x") { "y" } else { "x" }));
            }
            4 if runs => {
                for job in self.jobs.iter_mut().filter(|job| job.gangs.iter().any(|gang| gang.owns(&pod))) {
                    job.succeeded.push(pod.clone());
                }
                server.edit_pod(&pod.uid, |pod| pod.phase = "Succeeded")
            }
            5 if runs => server.edit_pod(&pod.uid, |pod| pod.phase = "Failed"),
            6 => server.evict(&pod.uid, None, self.sim.now),
            _ => server.apply(Change::Pod(pod.uid.clone(), None)),
        }
        for job in self.jobs.iter_mut().filter(|job| job.gangs.iter().any(|gang| gang.owns(&pod))) {
            job.note_loss(&pod);
        }
    }

    /// Once what can start has, a job loses one member or all, or a node stops answering.
    pub(super) fn lose_members(&mut self) {
        let Self { sim, rng, jobs, .. } = self;
        sim.run_for(Duration::ZERO);
        let Some(job) = rng.choice(&mut *jobs) else { return };
        let mut bound: Vec<_> =
            job.members(sim.world()).filter(|pod| pod.node.is_some() && !pod.has_ended()).cloned().collect();
        rng.shuffle(&mut bound);
        let Some(first) = bound.first() else { return };
        match (rng.u8(..4), first.node.as_deref().filter(|node| sim.world().nodes.contains_key(*node))) {
            (0, _) => sim.edit(&first.name, |pod| pod.phase = "Failed"),
            (1, Some(node)) => sim.edit_node(node, |node| node.unreachable = true),
            (2, _) => sim.terminate(&first.name),
            _ => {
                for pod in &bound {
                    job.note_loss(pod);
                    sim.delete(&pod.name);
                }
            }
        }
    }

    pub(super) fn change_node(&mut self) {
        let name = format!("n{}", self.rng.u8(..4));
        let mut node = random_node(&name, &mut self.rng);
        // Most nodes keep their size, so that the server can tell when our binds overfill them.
        if let Some(old) = self.sim.world().nodes.get(&name)
            && self.rng.u8(..4) > 0
        {
            node.gpus = old.gpus;
        }
        if self.rng.u8(..6) == 0 { self.sim.delete_node(&name) } else { self.sim.set_node(node) }
    }

    /// A report shows some of the node's pods. It may be about to expire, or be deleted.
    pub(super) fn report_load(&mut self) {
        let Self { sim, rng, .. } = self;
        let node = format!("n{}", rng.u8(..4));
        let mut metric = MetricDef { node, updated: sim.now, cores: rng.i64(0..=3), ..MetricDef::default() };
        for pod in sim.world().pods_on(&metric.node) {
            if rng.bool() {
                metric.pods.insert(pod.name.clone(), rng.i64(0..=metric.cores));
            }
        }
        match rng.u8(..10) {
            0 => return sim.server.apply(Change::Metric(metric.node, None)),
            1 => metric.updated -= EXPIRY - Duration::from_secs(rng.u64(..60)),
            _ => {}
        }
        sim.server.set_metric(metric);
    }

    pub(super) fn change_storage(&mut self) {
        self.names += 1;
        let server = &mut self.sim.server;
        let unbound =
            self.rng.choice(server.world.claims.values()).filter(|claim| claim.volume.is_none()).cloned();
        match self.rng.u8(..8) {
            _ if !self.has_volumes => {}
            0 => {
                if let Some(claim) = unbound {
                    server.apply(Change::Claim(claim.name.clone(), None));
                }
            }
            1..4 => {
                let (name, pool) = (format!("disk-{}", self.names), POOLS[self.rng.usize(..2)]);
                server.set_volume(VolumeDef { name, class: LOCAL, pool, ..VolumeDef::default() });
            }
            roll => _ = server.tend_claim(roll == 4),
        }
    }

    pub(super) fn toggle_pod_group(&mut self) {
        let Some(job) = self.rng.choice(&mut self.jobs) else { return };
        let gang = self.rng.choice(&job.gangs).unwrap();
        let Some(group) = &gang.pod_group else { return };
        if !gang.is_defined(self.sim.world()) {
            self.sim.create_pod_group(group.clone());
        } else if self.rng.u8(..4) == 0 {
            self.sim.delete_pod_group(group.dialect, &group.name);
            job.lost_pod_group = true;
        }
    }
}
