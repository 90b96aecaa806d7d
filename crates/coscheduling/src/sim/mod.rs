//! A deterministic simulator: the core, an API server in memory, and a virtual clock.
//!
//! Objects reach the core as JSON through the real parsers. Watches and writes wait in queues, so a history can
//! delay, reorder and fail them. Every step is checked against the invariants, with arithmetic of its own.

mod histories;
mod invariants;
mod objects;
mod oracle;
mod scenarios;
mod server;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

pub(crate) use histories::{random_node, random_pod};
use jiff::Timestamp;
use lockstep_apis::{config::SchedulerConfig, gang::GangId, podgroup::Dialect, rest};
pub(crate) use objects::{NodeDef, PodDef, PodGroupDef, gang, node, pod};
pub(crate) use oracle::World;
use server::{Change, Server};

use crate::{BindOutcome, Effect, Event, Scheduler, Source, time::after};

/// A history that takes more steps than this at one instant never settles.
const MAX_STEPS: usize = 100_000;

pub(crate) struct Sim {
    pub core: Scheduler,
    pub now: Timestamp,
    config: SchedulerConfig,
    server: Server,
    /// The objects as the core has been told of them, with the binds that it has decided.
    told: World,
    /// Writes that the core has asked for and the server has not received.
    writes: VecDeque<Effect>,
    /// Outcomes that the core has not received.
    replies: VecDeque<Event>,
    /// The names of pods whose binds admission refuses.
    refused: BTreeSet<String>,
    /// Every effect so far.
    pub log: Vec<Effect>,
    /// Each commit's pods, with what the core had been told just before it.
    commits: Option<Vec<(Vec<String>, World)>>,
    pub trials: usize,
}

/// What happens to a write on its way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fate {
    Arrives,
    RequestLost,
    ReplyLost,
}

impl Sim {
    pub(crate) fn new() -> Self {
        Self::with_config(SchedulerConfig::default())
    }

    /// With one profile, given in YAML's flow style.
    pub(crate) fn with_profile(profile: &str) -> Self {
        let text = format!(
            "{{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, profiles: [{profile}]}}"
        );
        Self::with_config(SchedulerConfig::parse(text.as_bytes()).unwrap())
    }

    fn with_config(config: SchedulerConfig) -> Self {
        let mut sim = Self {
            core: Scheduler::new(&config),
            now: Timestamp::constant(1_800_000_000, 0),
            config,
            server: Server::default(),
            told: World::default(),
            writes: VecDeque::new(),
            replies: VecDeque::new(),
            refused: BTreeSet::new(),
            log: Vec::new(),
            commits: None,
            trials: 0,
        };
        sim.restart();
        sim
    }

    /// Adds nodes `n0`, `n1`, … with so many GPUs each.
    pub(crate) fn nodes(mut self, count: usize, gpus: i64) -> Self {
        (0..count).for_each(|index| self.set_node(node(&format!("n{index}"), gpus)));
        self
    }

    pub(crate) fn set_node(&mut self, node: NodeDef) {
        self.server.apply(Change::Node(node.name.clone(), Some(node)));
    }

    pub(crate) fn delete_node(&mut self, name: &str) {
        self.server.apply(Change::Node(name.to_owned(), None));
    }

    /// Creates pods in one go. Whatever is created next is a second younger.
    pub(crate) fn create(&mut self, pods: impl IntoIterator<Item = PodDef>) {
        pods.into_iter().for_each(|pod| self.server.create_pod(pod, self.now));
        self.now = after(self.now, Duration::from_secs(1));
    }

    pub(crate) fn create_pod_group(&mut self, pod_group: PodGroupDef) {
        self.server.create_pod_group(pod_group, self.now);
    }

    pub(crate) fn delete_pod_group(&mut self, dialect: Dialect, name: &str) {
        self.server.apply(Change::PodGroup((dialect, name.to_owned()), None));
    }

    /// Edits the pod with this name, or all pods named `prefix-…`.
    pub(crate) fn edit(&mut self, prefix: &str, edit: impl Fn(&mut PodDef)) {
        self.uids(prefix).iter().for_each(|uid| self.server.edit_pod(uid, &edit));
    }

    pub(crate) fn delete(&mut self, prefix: &str) {
        self.uids(prefix).into_iter().for_each(|uid| self.server.apply(Change::Pod(uid, None)));
    }

    pub(crate) fn world(&self) -> &World {
        &self.server.world
    }

    pub(crate) fn pods(&self, prefix: &str) -> Vec<&PodDef> {
        let matches = |pod: &&PodDef| {
            pod.name.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
        };
        self.server.world.pods.values().filter(matches).collect()
    }

    pub(crate) fn bound(&self, prefix: &str) -> usize {
        self.pods(prefix).iter().filter(|pod| pod.node.is_some()).count()
    }

    pub(crate) fn node_of(&self, name: &str) -> &str {
        self.pods(name)[0].node.as_deref().unwrap_or("none")
    }

    /// The one message that all unbound pods of this prefix show.
    pub(crate) fn reason(&self, prefix: &str) -> &str {
        let unbound = self.pods(prefix).into_iter().filter(|pod| pod.node.is_none());
        let messages: BTreeSet<_> =
            unbound.map(|pod| pod.message.as_deref().unwrap_or("no condition")).collect();
        assert_eq!(messages.len(), 1, "{prefix} shows {messages:?}");
        messages.first().unwrap()
    }

    pub(crate) fn view(&self, name: &str) -> rest::Gang {
        self.core.gang(&GangId { namespace: objects::NAMESPACE.into(), name: name.into() }).unwrap()
    }

    /// Kills the scheduler, with the writes that it had not sent, and starts another.
    pub(crate) fn restart(&mut self) {
        self.core = Scheduler::new(&self.config);
        self.told = World::default();
        self.writes.clear();
        self.replies.clear();
        Source::all().for_each(|source| self.relist(source));
        self.core.handle(Event::Leading(true), self.now);
    }

    /// Runs for long enough that conditions are current, though not until the next sweep.
    pub(crate) fn settle(&mut self) {
        self.run_for(Duration::from_secs(10));
    }

    /// Delivers everything promptly, and jumps the clock from deadline to deadline.
    pub(crate) fn run_for(&mut self, duration: Duration) {
        let end = after(self.now, duration);
        loop {
            for steps in 0.. {
                assert!(steps < MAX_STEPS, "the core does not come to rest");
                self.deliver_all();
                if !self.step() && self.writes.is_empty() {
                    break;
                }
                while self.write(0, Fate::Arrives) {}
            }
            match self.core.next_deadline().filter(|deadline| *deadline <= end) {
                Some(deadline) => self.now = deadline,
                None => return self.now = end,
            }
        }
    }

    /// Invariant 6: with unchanged inputs, nothing is written.
    pub(crate) fn assert_quiet(&mut self) {
        let written = self.log.len();
        self.run_for(Duration::from_secs(3600));
        assert_eq!(self.log[written..], []);
        assert_eq!(self.core.next_deadline(), None);
    }

    /// Lets the core decide all that it can, without sending its writes.
    pub(crate) fn decide(&mut self) {
        self.deliver_all();
        while self.step() {}
    }

    fn uids(&self, prefix: &str) -> Vec<String> {
        self.pods(prefix).into_iter().map(|pod| pod.uid.clone()).collect()
    }

    /// Runs one step if one is due.
    fn step(&mut self) -> bool {
        let is_due = self.core.next_deadline().is_some_and(|deadline| deadline <= self.now);
        if is_due {
            self.trials += usize::from(self.core.step(self.now).is_some());
        }
        let effects = self.core.take_effects();
        let pods = &self.core.model.pods;
        let rebound = |uid: &str, node: &str| {
            effects
                .iter()
                .any(|e| matches!(e, Effect::Bind(bind) if &*bind.pod.uid == uid && &*bind.node != node))
        };
        self.told.assumed.retain(|uid, node| {
            pods.find(uid).is_some_and(|pod| pods[pod].seat.is_some()) && !rebound(uid, node)
        });
        self.check_step(&effects);
        for effect in effects {
            self.log.push(effect.clone());
            match effect {
                Effect::Bind(_) | Effect::Report(_) => self.writes.push_back(effect),
                Effect::Withdraw(uid) => self
                    .writes
                    .retain(|write| !matches!(write, Effect::Report(report) if report.pod.uid == uid)),
                _ => {}
            }
        }
        is_due
    }

    /// Sends the write at this place in the queue, if there is one.
    fn write(&mut self, index: usize, fate: Fate) -> bool {
        let Some(write) = self.writes.remove(index) else { return false };
        let reply = match write {
            Effect::Bind(bind) => {
                let outcome = match fate {
                    Fate::RequestLost => None,
                    _ if self.refused.contains(&*bind.pod.name) => {
                        Some(BindOutcome::Refused("denied by policy".to_owned()))
                    }
                    _ => Some(self.server.bind(&bind, self.now)),
                };
                let lost = BindOutcome::Unsettled("connection reset".to_owned());
                Event::BindFinished(bind.pod.uid, outcome.filter(|_| fate == Fate::Arrives).unwrap_or(lost))
            }
            Effect::Report(report)
                if fate != Fate::RequestLost && self.server.report(&report) && fate == Fate::Arrives =>
            {
                Event::ReportWritten(report.pod.uid, report.message)
            }
            Effect::Report(report) => Event::ReportFailed(report.pod.uid, report.message),
            other => unreachable!("{other:?} is not queued"),
        };
        self.replies.push_back(reply);
        true
    }

    fn deliver_all(&mut self) {
        while self.deliver_reply() {}
        for source in Source::all() {
            while self.deliver(source) {}
        }
    }

    fn deliver_reply(&mut self) -> bool {
        let Some(reply) = self.replies.pop_front() else { return false };
        self.core.handle(reply, self.now);
        true
    }

    /// Passes on the oldest change that a watch has not shown yet.
    fn deliver(&mut self, source: Source) -> bool {
        let Some(change) = self.server.watches.entry(source).or_default().pop_front() else { return false };
        self.tell(change);
        true
    }

    /// Loses what a watch has not shown yet, and lists its source afresh.
    fn relist(&mut self, source: Source) {
        self.server.watches.remove(&source);
        self.core.handle(Event::Listing(source), self.now);
        let assumed: BTreeMap<_, _> = self.told.assumed.clone();
        for change in self.told.list(source) {
            self.told.apply(change.into_deletion());
        }
        self.told.assumed = assumed;
        self.server.world.list(source).into_iter().for_each(|change| self.tell(change));
        self.told.assumed.retain(|uid, _| self.told.pods.contains_key(uid));
        self.core.handle(Event::Listed(source), self.now);
    }

    fn tell(&mut self, change: Change) {
        self.core.handle(change.event(), self.now);
        self.told.apply(change);
    }
}
