//! The core's one owner of state, and its loop: take in events, refresh what they changed, try one group.

mod binding;
mod contest;
mod evicting;
mod inquiry;
mod intake;
mod network;
mod pods;
mod preparing;
mod review;
mod stalls;
mod stats;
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
    gang::{GangRef, Gangs, GroupId, Surroundings, admit, take_census},
    hold::{Holds, Owner, Wish},
    model::{Model, NodeChange, NodeId, PodId, Topic},
    plan::{self, Demand, Gap, Miss, Plan, Views},
    queue::Queue,
    time::after,
};

/// How long after a change every waiting group is looked at again, in case it slept through a wake-up.
const SWEEP_DELAY: Duration = Duration::from_secs(30);

/// Counts of pods that no sleeping group depends on are dropped when there are this many more.
const SPARE_QUERIES: usize = 256;

const MAX_PLANNED_TOGETHER: usize = 64;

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
    sweep_at: Option<Timestamp>,
    leading: bool,
    missed_wakeups: u64,
    effects: Vec<Effect>,
    decisions: Decisions,
}

/// One trial of one group.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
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
                self.network_review,
                self.sweep_at,
            ];
            leader_timers
                .into_iter()
                .filter(|_| self.leading)
                .chain([self.holds.deadlines.next()])
                .flatten()
                .min()
        };
        let writing =
            [self.commits.timers.next(), self.commits.reviews.next(), self.evictions.repeats.next()];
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
        if let Some(group) = self.queue.reviews.pop_due(now) {
            self.review(group, now);
        }
        let (group, demand) = self.next_trial()?;
        Some(self.try_group(group, &demand, now))
    }

    /// Does all that comes before a trial. `None` if this is no time for one.
    fn catch_up(&mut self, now: Timestamp) -> Option<()> {
        self.tend_writes(now);
        if !self.sources.are_current() {
            return None;
        }
        self.refresh(now);
        if !self.leading {
            return None;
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
            self.queue
                .groups()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|group| self.queue.request_review(group, now));
        }
        Some(())
    }

    /// Carries on with the commits and evictions that are under way.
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
            } else if let Some(pod) = self.evictions.repeats.pop_due(now) {
                self.effects.extend(self.evictions.get(pod).cloned().map(Effect::Evict));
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

    fn next_trial(&self) -> Option<(GroupId, Arc<Demand>)> {
        self.queue.head().filter(|_| self.leading && self.commits.has_capacity())
    }

    /// Derives gangs, holds and the queue from the objects. Nothing is planned on a state that is half refreshed.
    pub(crate) fn refresh(&mut self, now: Timestamp) {
        while let Some(owner) = self.holds.deadlines.pop_due(now) {
            // Messages name such a hold, and its room may be too little to wake those who show them.
            if self.holds.get(owner).is_some_and(|hold| !hold.wish.is_gathering()) {
                self.sweep_at.get_or_insert(after(now, SWEEP_DELAY));
            }
            match owner {
                Owner::Started(gang) => self.gangs.touch(gang),
                Owner::Members(group) | Owner::Beyond(group) => self.hold_lapsed(group, now),
            }
        }
        if std::mem::take(&mut self.lacks_are_stale) {
            self.dependents.clone().into_iter().for_each(|pod| self.update_lack(pod));
        }
        let refreshed = self.gangs.refresh(&mut self.model);
        for gang in refreshed.removed_gangs {
            self.hold_for_later_pods(gang, None);
        }
        for group in refreshed.removed_groups {
            self.queue.remove(group);
            self.stalls.end(group);
            self.end_contest(group, true);
        }
        refreshed.changed_groups.into_iter().for_each(|group| self.refresh_group(group, now));

        if !self.gains.is_empty()
            || self.model.changed.contains(&Topic::Layout)
            || self.model.changed.contains(&Topic::Storage)
        {
            self.contests.stir();
        }
        if self.model.changed.contains(&Topic::Layout) {
            self.request_network_review(now);
        }
        for owner in std::mem::take(&mut self.holds.displaced) {
            if let Owner::Members(group) = owner {
                self.queue.wake(group);
            }
        }
        if self.holds.has_changes() || !self.gains.is_empty() {
            for node in self.holds.top_up(&mut self.model, &mut self.views) {
                self.note_gain(node, NodeChange::ROOM_FREED);
            }
        }
        if !self.gains.is_empty() {
            self.wake_sleepers(now);
        }
        std::mem::take(&mut self.model.changed)
            .into_iter()
            .for_each(|topic| self.queue.wake_for_topic(topic));
    }

    fn refresh_group(&mut self, group: GroupId, now: Timestamp) {
        let gangs = self.gangs.in_group(group).to_vec();
        let censuses = take_census(&gangs, &mut self.gangs, &mut self.model.pods);
        for (&gang, census) in gangs.iter().zip(&censuses) {
            let wish = Wish::of_started(gang, &self.gangs[gang], census, &self.surroundings, &self.model);
            self.hold_for_later_pods(gang, wish.filter(|wish| wish.deadline > now));
        }
        self.track_stall(group, &gangs, &censuses, now);
        self.queue.admit(group, admit(&gangs, &censuses, &self.gangs, &self.model, &self.surroundings), now);
        if self.queue.rank(group).is_none() {
            self.end_contest(group, self.queue.get(group).is_none());
        } else {
            // The hold is renewed by the next trial, but this part of it refers to shapes that may be gone.
            self.holds.set(Owner::Beyond(group), None, &mut self.model.cluster);
        }
    }

    /// Room that such a hold gives back may be too little to wake a group, and enough for it to preempt.
    fn hold_for_later_pods(&mut self, gang: GangRef, wish: Option<Wish>) {
        if self.holds.set(Owner::Started(gang), wish, &mut self.model.cluster) {
            self.contests.stir();
        }
    }

    fn note_gain(&mut self, node: NodeId, change: NodeChange) {
        self.gains.entry(node).and_modify(|known| *known = *known | change).or_insert(change);
    }

    fn wake_sleepers(&mut self, now: Timestamp) {
        let gains = std::mem::take(&mut self.gains);
        // A hold hides room that its owner, or a group that it yields to, could use.
        gains.keys().for_each(|node| self.holds.lift_on(*node, true, &mut self.model.cluster));
        let Model { cluster, shapes, profiles, .. } = &self.model;
        let gained = |shape| {
            let (shape, profile) = (&shapes[shape], &profiles[shapes[shape].profile]);
            let relevant =
                gains.iter().filter(|(_, change)| change.intersects(profile.wakes_on)).map(|(node, _)| *node);
            let admitted = relevant.filter(|node| {
                cluster.spec(*node).is_some_and(|spec| profile.admits(&shape.needs, spec).is_ok())
            });
            admitted.map(|node| u64::from(profile.slots(shape, cluster, node))).sum()
        };
        self.queue.wake_for_gain(gained, now);
        gains.keys().for_each(|node| self.holds.lift_on(*node, false, &mut self.model.cluster));
    }

    fn try_group(&mut self, group: GroupId, demand: &Arc<Demand>, now: Timestamp) -> Attempt {
        self.queue
            .get_mut(group)
            .into_iter()
            .for_each(|entry| entry.attempts = entry.attempts.saturating_add(1));
        let first = &demand.classes[0];
        let mut attempt = Attempt {
            scheduler_name: self.model.profile_of(first.pods[0]).name.clone(),
            is_gang: self.gangs[first.gang].id.is_some(),
            pods: demand.pod_count(),
            placed: 0,
            victims: None,
        };
        match self.plan_with_the_interrupted(group, demand).map_or_else(|| self.plan(group, demand, now), Ok)
        {
            Ok(plan) => {
                attempt.placed = plan.len();
                self.commit(group, &plan, now);
            }
            Err(miss) => {
                // A mere retry at making room is no reason to think that the message is out of date.
                if !self.contests.is_turn_of(group) {
                    self.queue.request_review(group, now);
                }
                attempt.victims = self.contend(group, demand, now);
                self.sleep(group, miss);
            }
        }
        attempt
    }

    /// A group that gathers nodes wakes for any new slot, which may be nearer to free than one that it waits for.
    fn sleep(&mut self, group: GroupId, mut miss: Miss) {
        let gathers = self.holds.get(Owner::Members(group)).is_some_and(|hold| hold.wish.is_gathering());
        if let (Gap::Slots(missing), true) = (&mut miss.gap, gathers) {
            *missing = 1;
        }
        self.queue.sleep(group, miss);
    }

    /// After a crash several starts can be interrupted, and the rest of one must not take the room of another's.
    fn plan_with_the_interrupted(&mut self, group: GroupId, demand: &Arc<Demand>) -> Option<Plan> {
        let all: Vec<_> = self.queue.interrupted().take(MAX_PLANNED_TOGETHER).collect();
        if all.len() < 2 {
            return None;
        }
        self.with_holds_lifted(
            group,
            |_| false,
            |this| plan::plan_beside(demand, &all[1..], &mut this.model, &mut this.views),
        )
    }

    /// Plans on free room and the group's own holds. Only if that fails does it take the holds that yield or lend.
    pub(crate) fn plan(
        &mut self,
        group: GroupId,
        demand: &Arc<Demand>,
        now: Timestamp,
    ) -> Result<Plan, Miss> {
        let plan = |this: &mut Self| plan::plan(demand, &mut this.model, &mut this.views);
        let is_open = self.holds_open_to(group, demand, now);
        match self.with_holds_lifted(group, |_| false, plan) {
            Err(_) if self.holds.iter().any(|(_, hold)| is_open(&hold.wish)) => {
                self.with_holds_lifted(group, is_open, plan)
            }
            outcome => outcome,
        }
    }

    fn holds_open_to(
        &self,
        group: GroupId,
        demand: &Demand,
        now: Timestamp,
    ) -> impl Fn(&Wish) -> bool + use<> {
        let rank = self.queue.rank(group).cloned();
        let ends = demand.standing.run_time.map(|length| after(now, length));
        move |wish| {
            rank.as_ref().is_some_and(|rank| wish.yields_to(rank))
                || ends.is_some_and(|ends| Some(ends) <= wish.lends_until)
        }
    }

    /// Lifts the group's own holds, and those that `also` picks.
    fn with_holds_lifted<T>(
        &mut self,
        group: GroupId,
        also: impl Fn(&Wish) -> bool,
        look: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let lifted = self.holds.owners(|owner, wish| match owner {
            Owner::Started(gang) => self.gangs[gang].group == Some(group) || also(wish),
            Owner::Members(own) | Owner::Beyond(own) => own == group || also(wish),
        });
        self.holds.lift(&lifted, true, &mut self.model.cluster);
        let seen = look(self);
        self.holds.lift(&lifted, false, &mut self.model.cluster);
        seen
    }
}
