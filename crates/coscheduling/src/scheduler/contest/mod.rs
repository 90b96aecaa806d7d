//! What a group does when it does not fit: preempt, or hold nodes while they drain.
//!
//! Both pretend that many pods have gone, which costs far more than a trial. So a group that fails at it tries again
//! only after a change, at a slowing pace, and all such groups together get a bounded share of the time.

mod gather;
mod preempt;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use gather::Moves;
use jiff::Timestamp;
use lockstep_apis::{meta::Uid, rest::HoldPurpose};

use super::Scheduler;
use crate::{
    decision::Outcome,
    gang::GroupId,
    hold::{Goal, Owner, Reserve, Rounds, Wish},
    model::{Nominee, Topic},
    plan::{Demand, Plan},
    queue::Rank,
    time::{MAX_DELAY, Timers, after, backoff},
};

const FIRST_RETRY: Duration = Duration::from_secs(1);
/// The pause that one unit of fruitless work earns. Doing it takes a fraction of that.
const PAUSE_PER_WORK: Duration = Duration::from_micros(1);
/// After a round has run out, nobody gathers for this long, so that the room goes to whoever fits it.
const TRUCE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default)]
pub(super) struct Contests {
    groups: BTreeMap<GroupId, Contest>,
    /// When a group's round or rest ends.
    pub turns: Timers<GroupId>,
    /// When a group may try again, if there has been no fruitless try just before.
    retries: Timers<GroupId>,
    /// The groups that try again after the next change.
    hopeful: BTreeSet<GroupId>,
    /// The groups that may preempt and found no pod of lower priority, by their own.
    unopposed: BTreeSet<(i32, GroupId)>,
    /// The starving groups that wait for an earlier one's hold to end.
    behind: BTreeSet<GroupId>,
    /// When a pod that could not be evicted may be chosen again.
    pub reprieve_ends: Option<Timestamp>,
    /// How many the core has been told.
    pub events: u64,
    pause_until: Timestamp,
    truce_until: Timestamp,
}

#[derive(Debug, Clone, Default)]
struct Contest {
    failures: u32,
    next_try: Timestamp,
    has_its_turn: bool,
    rounds: Option<Rounds>,
    unopposed_at: Option<i32>,
    /// The pods that its preemption waits for, and since when. It evicts no more until they have gone.
    awaited: Vec<Uid>,
    preempting_since: Option<Timestamp>,
    nominated: Plan,
    moves: Moves,
}

impl Contests {
    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        let retry = self.retries.next().map(|time| time.max(self.pause_until));
        [self.turns.next(), retry, self.reprieve_ends].into_iter().flatten().min()
    }

    /// Call when pods, nodes or holds have changed in a way that could let a group make room.
    pub(super) fn stir(&mut self) {
        for group in std::mem::take(&mut self.hopeful) {
            self.retry(group);
        }
    }

    pub(super) fn is_turn_of(&self, group: GroupId) -> bool {
        self.groups.get(&group).is_some_and(|contest| contest.has_its_turn)
    }

    /// Lets the next group search at once. For a copy, whose time stands still.
    pub(super) fn end_pause(&mut self) {
        self.pause_until = Timestamp::MIN;
    }

    /// The pods that a group's preemption waits for.
    pub(super) fn awaited_by(&self, group: GroupId) -> &[Uid] {
        self.groups.get(&group).map_or(&[], |contest| &contest.awaited)
    }

    fn retry(&mut self, group: GroupId) {
        if let Some(contest) = self.groups.get(&group).filter(|_| !self.retries.is_set(group)) {
            self.retries.set(group, contest.next_try);
        }
    }

    fn of(&mut self, group: GroupId) -> &mut Contest {
        self.groups.entry(group).or_default()
    }
}

/// One group's trial that has just failed.
struct Bid<'a> {
    group: GroupId,
    rank: &'a Rank,
    demand: &'a Arc<Demand>,
    /// Whether it may start a costly search now.
    may_search: bool,
    wasted: Option<usize>,
    now: Timestamp,
}

impl Scheduler {
    /// Room that is spread thin wakes nobody, and can go to pods that a waiting group could then preempt.
    pub(super) fn has_new_opponent(&self) -> bool {
        self.contests.unopposed.last().is_some_and(|(priority, _)| self.model.has_pod_below(*priority))
    }

    pub(super) fn tend_contests(&mut self, now: Timestamp) {
        if self.contests.reprieve_ends.take_if(|time| *time <= now).is_some() {
            self.contests.stir();
        }
        while self.has_new_opponent()
            && let Some((_, group)) = self.contests.unopposed.pop_last()
        {
            self.queue.wake(group);
        }
        while let Some(group) = self.contests.turns.pop_due(now) {
            self.queue.wake(group);
        }
        if now >= self.contests.pause_until
            && let Some(group) = self.contests.retries.pop_due(now)
        {
            self.contests.of(group).has_its_turn = true;
            self.queue.wake(group);
        }
    }

    /// Returns how many pods it evicts, if it looked for victims.
    pub(super) fn contend(&mut self, group: GroupId, demand: &Arc<Demand>, now: Timestamp) -> Option<usize> {
        // A stalled group has had its time, and takes no more than is free.
        let is_stalled = self.stalls.groups.get(&group).is_some_and(|stall| stall.is_declared);
        let rank = self.queue.rank(group).filter(|_| !is_stalled)?.clone();
        // A preemption is only for the members of this priority or higher.
        let preempting_rank = rank.clone().at_priority(demand.priority);
        let is_paused = now < self.contests.pause_until && !demand.is_system();
        let may_search = self.contests.groups.get_mut(&group).map_or(!is_paused, |contest| {
            std::mem::take(&mut contest.has_its_turn) || (!is_paused && now >= contest.next_try)
        });
        let mut bid = Bid { group, rank: &preempting_rank, demand, may_search, wasted: None, now };
        let victims = self.preempt(&mut bid);
        bid.rank = &rank;
        let sought_victims = bid.wasted.is_some();
        let has_cancelled = victims.is_none()
            && self.is_preempting(group)
            && self.cancel_evictions(|_, eviction| eviction.is_for(group));
        if victims.is_none() && !self.gather(&mut bid) {
            self.end_hold(group);
        }
        if let Some(work) = bid.wasted {
            let contest = self.contests.of(group);
            contest.failures = contest.failures.saturating_add(1);
            contest.next_try = after(now, backoff(FIRST_RETRY, MAX_DELAY, contest.failures));
            self.contests.hopeful.insert(group);
            self.contests.pause_until =
                self.contests.pause_until.max(after(now, PAUSE_PER_WORK.saturating_mul(work as u32)));
        }
        if has_cancelled {
            // The pods that it no longer waits for were all that kept it from choosing others.
            self.contests.retry(group);
        }
        victims.filter(|count| *count > 0).or(sought_victims.then_some(0))
    }

    /// Forgets a group that no longer waits, or cannot be tried.
    pub(super) fn end_contest(&mut self, group: GroupId, for_good: bool) {
        self.end_hold(group);
        let Contests { groups, turns, retries, hopeful, unopposed, behind, .. } = &mut self.contests;
        groups
            .get(&group)
            .and_then(|contest| contest.unopposed_at)
            .inspect(|priority| _ = unopposed.remove(&(*priority, group)));
        turns.cancel(group);
        retries.cancel(group);
        _ = (hopeful.remove(&group), behind.remove(&group), for_good.then(|| groups.remove(&group)));
    }

    pub(super) fn hold_lapsed(&mut self, group: GroupId, now: Timestamp) {
        self.end_hold(group);
        self.contests.truce_until = after(now, TRUCE);
        self.queue.wake(group);
    }

    pub(super) fn end_hold(&mut self, group: GroupId) {
        if self.holds.set(Owner::Members(group), None, &mut self.model.cluster) {
            self.holds.set(Owner::Beyond(group), None, &mut self.model.cluster);
            self.nominate(group, Plan::new(), 0);
            self.cancel_evictions(|_, eviction| eviction.is_for(group));
            self.contests.stir();
            std::mem::take(&mut self.contests.behind).into_iter().for_each(|next| self.queue.wake(next));
        }
    }

    fn purpose_of(&self, group: GroupId) -> Option<HoldPurpose> {
        self.holds.get(Owner::Members(group)).map(|hold| hold.wish.purpose)
    }

    pub(super) fn is_preempting(&self, group: GroupId) -> bool {
        self.purpose_of(group) == Some(HoldPurpose::Preemption)
    }

    /// Runs `look` on the cluster as it will be for the group: without the holds that yield to it, and with all that
    /// the others will claim.
    pub(super) fn foreseeing<T>(
        &mut self,
        group: GroupId,
        rank: &Rank,
        look: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.with_holds_lifted(
            group,
            |wish| wish.yields_to(rank),
            |this| {
                this.holds.foresee(true, &mut this.model.cluster);
                let seen = look(this);
                this.holds.foresee(false, &mut this.model.cluster);
                seen
            },
        )
    }

    fn hold(
        &mut self,
        bid: &Bid,
        aim: &Demand,
        plan: &Plan,
        (purpose, deadline): (HoldPurpose, Timestamp),
        lends_until: Option<Timestamp>,
    ) {
        let group = bid.group;
        if self.purpose_of(group) != Some(purpose) {
            self.decisions.push(self.subject(group), Outcome::Holds(purpose, deadline));
            // The starving groups behind it must let go.
            let later = self.holds.iter().filter(|(_, hold)| {
                hold.wish.purpose == HoldPurpose::Starvation && hold.wish.yields_to(bid.rank)
            });
            self.holds.displaced.extend(later.map(|(owner, _)| owner).collect::<Vec<_>>());
        }
        let wish = |goal| Wish { goal, purpose, rank: bid.rank.clone(), deadline, lends_until };
        let beyond = Reserve::beyond(&aim.reserves, plan, &self.model).map(Goal::Amounts).map(wish);
        self.holds.set(
            Owner::Members(group),
            Some(wish(Goal::of_plan(plan, &self.model))),
            &mut self.model.cluster,
        );
        self.holds.set(Owner::Beyond(group), beyond, &mut self.model.cluster);
    }

    fn nominate(&mut self, group: GroupId, plan: Plan, priority: i32) {
        let contest = self.contests.groups.get_mut(&group);
        let Some(contest) = contest.filter(|contest| contest.nominated != plan) else { return };
        self.model.own_nominees.retain(|_, nominee| nominee.group != group);
        self.model.own_nominees.extend(
            plan.iter().map(|placement| (placement.pod, Nominee { node: placement.node, group, priority })),
        );
        contest.nominated = plan;
        self.model.changed.insert(Topic::Layout);
        self.queue.review_at_once(group);
    }
}
