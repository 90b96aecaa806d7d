//! What a group does when it does not fit: preempt, or hold nodes while they drain.
//!
//! Both pretend that many pods have gone, which costs far more than a trial. So a group that fails at it tries again
//! only after a change, at a slowing pace, and all such groups together get a bounded share of the time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use lockstep_apis::{meta::Uid, rest::HoldPurpose};

use super::Scheduler;
use crate::{
    arena::Id,
    decision::Outcome,
    gang::GroupId,
    hold::{Goal, Owner, Reserve, Rounds, Wish},
    model::{Nominee, PodId, Topic},
    plan::{self, Demand, Eligibility, Opening, Plan, Preemption},
    queue::Rank,
    reason,
    time::{MAX_DELAY, Timers, after, backoff},
};

const FIRST_RETRY: Duration = Duration::from_secs(1);
/// The pause that one unit of fruitless work earns. Doing it takes a fraction of that.
const PAUSE_PER_WORK: Duration = Duration::from_micros(1);
/// After a round has run out, nobody gathers for this long, so that the room goes to whoever fits it.
const TRUCE: Duration = Duration::from_secs(1);

/// Moving a hold wakes its owner and others, who may move theirs. With no event between, each does so only this often
/// in quick succession.
const MAX_MOVES: u32 = 16;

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

/// How often a group has chosen its nodes anew since the last event.
#[derive(Debug, Clone, Default)]
struct Moves {
    count: u32,
    events: u64,
    last: Timestamp,
}

impl Moves {
    fn allow_another(&mut self, events: u64, now: Timestamp) -> bool {
        let is_fresh = self.events != events || now >= after(self.last, FIRST_RETRY);
        *self = Self { count: if is_fresh { 1 } else { self.count.saturating_add(1) }, events, last: now };
        self.count <= MAX_MOVES
    }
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
        let is_paused = now < self.contests.pause_until;
        let may_search = self.contests.groups.get_mut(&group).map_or(!is_paused, |contest| {
            std::mem::take(&mut contest.has_its_turn) || (!is_paused && now >= contest.next_try)
        });
        let mut bid = Bid { group, rank: &rank, demand, may_search, wasted: None, now };
        let victims = self.preempt(&mut bid);
        let sought_victims = bid.wasted.is_some();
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

    /// Returns how many pods it evicts now, if it holds room for a preemption.
    fn preempt(&mut self, bid: &mut Bid) -> Option<usize> {
        let (group, now, standing) = (bid.group, bid.now, &bid.demand.standing);
        if !standing.may_preempt {
            return None;
        }
        if !(self.model.has_pod_below(bid.demand.priority) || self.is_preempting(group)) {
            let old = self.contests.of(group).unopposed_at.replace(bid.demand.priority);
            old.inspect(|priority| _ = self.contests.unopposed.remove(&(*priority, group)));
            self.contests.unopposed.insert((bid.demand.priority, group));
            return None;
        }
        if let Some(time) = standing.preempts_from.filter(|time| now < *time) {
            self.contests.of(group);
            self.contests.retries.set(group, time);
            return None;
        }
        let (was_preempting, pods) = (self.is_preempting(group), &self.model.pods);
        let contest = self.contests.groups.entry(group).or_default();
        let awaited: Vec<_> = contest
            .awaited
            .iter()
            .filter_map(|uid| pods.find(uid))
            .filter(|id| pods[*id].is_exiting(now))
            .collect();
        let since = contest.preempting_since.filter(|_| !awaited.is_empty()).unwrap_or(now);
        let (cap, nominated) = (after(since, standing.max_hold), contest.nominated.clone());
        let last_exit =
            |this: &Self, pods: &[PodId]| pods.iter().filter_map(|id| this.model.pods[*id].exit_by()).max();
        if let Some(time) = last_exit(self, &awaited) {
            self.contests.of(group).next_try = now;
            self.contests.retries.set(group, time);
        }
        if now >= cap {
            self.contests.hopeful.insert(group);
            return None;
        }
        if !(bid.may_search || was_preempting) {
            self.contests.retry(group);
            return None;
        }

        let found = self.foreseeing(group, bid.rank, |this| {
            this.find_victims(bid.demand, group, &nominated, &awaited, now)
        });
        let (aim, Preemption { opening, victims }) = found.map_err(|work| bid.wasted = Some(work)).ok()?;
        if !victims.is_empty() {
            let (subject, first) = (self.subject(group), aim.classes[0].pods[0]);
            let (message, name) =
                (reason::preempted(&subject, aim.priority).into(), self.model.profile_of(first).name.clone());
            self.evict(&victims, subject, ("PreemptionByScheduler", "Preempted"), message, name, now);
        }
        let awaited: BTreeSet<_> = awaited
            .into_iter()
            .chain(victims.iter().copied())
            .chain(opening.awaited.iter().copied())
            .collect();
        let awaited: Vec<_> = awaited.into_iter().collect();
        let deadline = last_exit(self, &awaited).map_or(cap, |time| time.min(cap));
        let contest = self.contests.groups.entry(group).or_default();
        contest.awaited = awaited.iter().map(|id| self.model.pods[*id].object.uid.clone()).collect();
        (contest.preempting_since, contest.failures) = (Some(since), 0);
        self.hold(bid, &aim, &opening.plan, (HoldPurpose::Preemption, deadline), None);
        self.nominate(group, opening.plan, aim.priority);
        Some(victims.len())
    }

    /// Fails with the work that it has cost.
    fn find_victims(
        &mut self,
        demand: &Arc<Demand>,
        group: GroupId,
        nominated: &Plan,
        awaited: &[PodId],
        now: Timestamp,
    ) -> Result<(Arc<Demand>, Preemption), usize> {
        let Self { model, views, gangs, surroundings, evictions, .. } = self;
        let resists = |id| evictions.was_refused(id, now);
        let eligibility = awaited.is_empty().then_some(Eligibility {
            preemptor: group,
            around: surroundings,
            resists: &resists,
        });
        let mut wasted = 0;
        for aim in demand.aims() {
            if !nominated.is_empty() && plan::still_stands(nominated, awaited, &aim, model, views, now) {
                let opening = Opening { plan: nominated.clone(), awaited: awaited.to_vec() };
                return Ok((aim, Preemption { opening, victims: Vec::new() }));
            }
            match plan::preempt(&aim, model, views, gangs, eligibility, awaited, now) {
                (Some(preemption), _) => return Ok((aim, preemption)),
                (None, work) => wasted += work,
            }
        }
        Err(wasted)
    }

    /// Returns whether it holds nodes to drain.
    fn gather(&mut self, bid: &mut Bid) -> bool {
        let (group, now) = (bid.group, bid.now);
        let Some(rounds) = bid.demand.standing.rounds else { return false };
        let contest = self.contests.of(group);
        let round = contest.rounds.insert(rounds.continuing(contest.rounds)).at(now);
        self.contests.turns.set(group, round.ends);
        let Some(purpose) = round.purpose else { return false };
        let held =
            self.holds.get(Owner::Members(group)).map(|hold| &hold.wish).filter(|wish| wish.is_gathering());
        let is_holding = held.is_some();
        let lent = held.and_then(|wish| match &wish.goal {
            Goal::Nodes(nodes) => Some((wish.lends_until?, nodes.keys().copied().collect())),
            Goal::Amounts(_) => None,
        });
        if now < self.contests.truce_until {
            self.contests.turns.set(group, round.ends.min(self.contests.truce_until));
            return is_holding;
        }
        if !rounds.is_non_strict() && self.is_behind_a_starving_group(bid) {
            self.contests.behind.insert(group);
            return false;
        }
        if !(bid.may_search || is_holding) {
            self.contests.retry(group);
            return false;
        }

        let events = self.contests.events;
        if !self.contests.of(group).moves.allow_another(events, now) && is_holding {
            return true;
        }
        let aim = bid.demand.aims().swap_remove(0);
        let (opening, work) = self.foreseeing(group, bid.rank, |this| {
            plan::drain(&aim, &mut this.model, &mut this.views, lent.as_ref())
        });
        let Some(Opening { plan, awaited }) = opening else {
            *bid.wasted.get_or_insert(0) += work;
            return false;
        };
        let lends_until = awaited.iter().filter_map(|id| self.model.pods[*id].ends_by()).max();
        self.hold(bid, &aim, &plan, (purpose, round.ends), lends_until);
        self.nominate(group, Plan::new(), 0);
        true
    }

    /// Of the starving groups that compete for the same nodes, only the first holds any. Were it all of them, a long
    /// queue would keep the whole cluster draining.
    fn is_behind_a_starving_group(&mut self, bid: &Bid) -> bool {
        let ahead = self
            .holds
            .iter()
            .filter(|(_, hold)| hold.wish.purpose == HoldPurpose::Starvation && hold.wish.rank < *bid.rank);
        ahead.map(|(_, hold)| &hold.claims).any(|claims| {
            bid.demand.classes.iter().any(|class| {
                let admitted = &self.views.of(class.shape, &self.model).admitted;
                claims.keys().any(|node| admitted.contains(node.index()))
            })
        })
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
