//! The core's one owner of state, and its loop: take in events, refresh what they changed, try one group.

mod binding;
mod contest;
mod evicting;
mod inquiry;
mod intake;
mod network;
mod pods;
mod preparing;
mod refresh;
mod review;
mod stalls;
mod stats;
mod trying;
mod views;
mod withdrawal;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use contest::Contests;
pub use inquiry::{InquiryError, Patience, Snapshot};
use intake::Sources;
use jiff::Timestamp;
use lockstep_apis::config::SchedulerConfig;
use stalls::Stalls;
pub use stats::{Stats, WaitReason, Waiting};

use crate::{
    commit::Commits,
    decision::{Decision, Decisions},
    effect::Effect,
    eviction::Evictions,
    gang::{Gangs, GroupId, Surroundings},
    hold::Holds,
    model::{Model, NodeChange, NodeId, PodId, Topic},
    plan::{Demand, Views},
    queue::Queue,
};

/// How long after a change every waiting group is looked at again, in case it slept through a wake-up.
const SWEEP_DELAY: Duration = Duration::from_secs(30);

/// Counts of pods that no sleeping group depends on are dropped when there are this many more.
const SPARE_QUERIES: usize = 256;

/// A review looks at every node, and a trial that fails mostly at none. So while trials wait, reviews get one turn for
/// this many pods tried.
const TRIED_PER_REVIEW: usize = 256;

/// The scheduling core.
///
/// Pass it each [`Event`](crate::Event) with [`handle`](Self::handle), call [`step`](Self::step) whenever
/// [`next_deadline`](Self::next_deadline) has come, and carry out [`take_effects`](Self::take_effects).
/// The time must never go back, and should be close to the API server's.
#[derive(Clone)]
pub struct Scheduler {
    pub(crate) model: Model,
    pub(crate) gangs: Gangs,
    pub(crate) holds: Holds,
    pub(crate) queue: Queue,
    pub(crate) views: Views,
    pub(crate) commits: Commits,
    pub(crate) evictions: Evictions,
    stalls: Stalls,
    contests: Contests,
    /// When to compare the ClusterNetworkTopology's status with the nodes.
    network_review: Option<Timestamp>,
    sources: Sources,
    surroundings: Surroundings,
    /// What has happened to nodes since sleepers were last woken.
    gains: BTreeMap<NodeId, NodeChange>,
    /// The nodes on which binds under way may no longer fit.
    suspects: BTreeSet<NodeId>,
    /// The waiting pods that refer to other objects.
    dependents: BTreeSet<PodId>,
    lacks_are_stale: bool,
    queries_kept: usize,
    tried_since_review: usize,
    sweep_at: Option<Timestamp>,
    leading: bool,
    missed_wakeups: u64,
    effects: Vec<Effect>,
    decisions: Decisions,
}

/// One trial of one group.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attempt {
    /// The profile of the group's first waiting pod.
    pub scheduler_name: Arc<str>,
    /// Whether the group is a gang, rather than a plain pod.
    pub is_gang: bool,
    /// How many pods were tried.
    pub pods: usize,
    /// How many of them got a node.
    pub placed: usize,
    /// How many pods it evicts, if it looked for victims.
    pub victims: Option<usize>,
}

impl Scheduler {
    /// A scheduler that knows no objects and does not lead.
    pub fn new(config: &SchedulerConfig) -> Self {
        Self {
            model: Model::new(config),
            gangs: Gangs::default(),
            holds: Holds::default(),
            queue: Queue::default(),
            views: Views::default(),
            commits: Commits::default(),
            evictions: Evictions::default(),
            stalls: Stalls::default(),
            contests: Contests::default(),
            network_review: None,
            sources: Sources::default(),
            surroundings: Surroundings::default(),
            gains: BTreeMap::new(),
            suspects: BTreeSet::new(),
            dependents: BTreeSet::new(),
            lacks_are_stale: false,
            queries_kept: 0,
            tried_since_review: 0,
            sweep_at: None,
            leading: false,
            missed_wakeups: 0,
            effects: Vec::new(),
            decisions: Decisions::default(),
        }
    }

    /// Whether every [`Source`](crate::Source) has been listed once.
    pub fn is_synced(&self) -> bool {
        self.sources.all_listed_once()
    }

    /// How many binds are decided and not yet confirmed.
    pub fn unconfirmed_binds(&self) -> usize {
        self.commits.len()
    }

    /// The writes that have been decided since the last call, in order.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// What has been decided since the last call, for logs and metrics.
    pub fn take_decisions(&mut self) -> Vec<Decision> {
        self.decisions.take()
    }

    /// When [`step`](Self::step) next has work, which may be in the past. `None` means only after another event.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let planning = || {
            if self.has_changes() || self.next_trial().is_some() || (self.leading && self.has_new_opponent())
            {
                return Some(Timestamp::MIN);
            }
            let leader_timers = [
                self.queue.reviews.next(),
                self.stalls.deadlines.next(),
                self.contests.next_deadline(),
                self.evictions.repeats.next(),
                self.surroundings.takeover.ends(),
                self.network_review,
                self.sweep_at,
            ];
            leader_timers
                .into_iter()
                .filter(|_| self.leading)
                .chain([self.holds.deadlines.next(), self.model.cluster.loads.next_review()])
                .flatten()
                .min()
        };
        let writing = [self.commits.timers.next(), self.commits.reviews.next()];
        self.sources.are_current().then(planning).into_iter().chain(writing).flatten().min()
    }

    fn has_changes(&self) -> bool {
        self.gangs.has_changes()
            || self.holds.has_changes()
            || self.lacks_are_stale
            || !(self.gains.is_empty() && self.suspects.is_empty() && self.model.changed.is_empty())
    }

    /// Does a bounded piece of work: at most one trial, which it returns, and one review of a group's conditions.
    pub fn step(&mut self, now: Timestamp) -> Option<Attempt> {
        self.catch_up(now)?;
        if (self.tried_since_review >= TRIED_PER_REVIEW || self.next_trial().is_none())
            && let Some(group) = self.queue.reviews.pop_due(now)
        {
            self.tried_since_review = 0;
            self.review(group, now);
        }
        let (group, demand) = self.next_trial()?;
        self.tried_since_review = self.tried_since_review.saturating_add(demand.pod_count());
        Some(self.try_group(group, &demand, now))
    }

    /// Does all that comes before a trial. `None` if this is no time for one.
    fn catch_up(&mut self, now: Timestamp) -> Option<()> {
        self.tend_writes(now);
        if !self.sources.are_current() {
            return None;
        }
        if self.leading {
            self.track_takeover(now);
        }
        self.refresh(now);
        if !self.leading {
            return None;
        }
        // Only now is it known which evictions are still needed.
        self.repeat_evictions(now);
        if self.has_changes() {
            self.refresh(now);
        }
        if let Some(group) = self.stalls.deadlines.pop_due(now) {
            self.stall_deadline_passed(group, now);
            return None;
        }
        self.tend_contests(now);
        if self.network_review.take_if(|time| *time <= now).is_some() {
            self.review_network();
        }
        if self.model.peers.query_count() > self.queries_kept + SPARE_QUERIES {
            self.model.peers.drop_queries(|id, _| !self.queue.is_watched(Topic::Matches(id)));
            self.queries_kept = self.model.peers.query_count();
        }
        if self.sweep_at.take_if(|time| *time <= now).is_some() {
            for group in self.queue.groups().collect::<Vec<_>>() {
                self.queue.request_review(group, now);
            }
        }
        Some(())
    }

    /// Carries on with the commits that are under way.
    fn tend_writes(&mut self, now: Timestamp) {
        for node in std::mem::take(&mut self.suspects) {
            self.recheck_binds_to(node, now);
        }
        if self.model.changed.contains(&Topic::Storage) {
            self.storage_changed(now);
        }
        loop {
            if let Some(pod) = self.commits.timers.pop_due(now) {
                self.bind_timer_fired(pod, now);
            } else if let Some(commit) = self.commits.reviews.pop_due(now) {
                self.review_commit(commit, now);
            } else {
                return;
            }
        }
    }

    fn suspect(&mut self, node: NodeId) {
        if self.commits.len() > 0 {
            self.suspects.insert(node);
        }
    }

    /// `gang ml/train` or `pod ml/web`, for a log.
    fn subject(&self, group: GroupId) -> Arc<str> {
        let gang = self.gangs.in_group(group).first().map(|gang| &self.gangs[*gang]);
        match gang.map(|gang| (&gang.id, gang.members.first())) {
            Some((Some(id), _)) => format!("gang {id}").into(),
            Some((None, Some(pod))) => format!("pod {}", self.model.pods[*pod].object).into(),
            _ => Arc::default(),
        }
    }

    /// The namespace of the job that [`subject`](Self::subject) names.
    fn namespace_of(&self, group: GroupId) -> Arc<str> {
        let gang = self.gangs.in_group(group).first().map(|gang| &self.gangs[*gang]);
        match gang.map(|gang| (&gang.id, gang.members.first())) {
            Some((Some(id), _)) => id.namespace.clone(),
            Some((None, Some(pod))) => self.model.pods[*pod].object.namespace.clone(),
            _ => Arc::default(),
        }
    }

    fn next_trial(&self) -> Option<(GroupId, Arc<Demand>)> {
        self.queue.head().filter(|_| self.leading && self.commits.has_capacity())
    }
}
