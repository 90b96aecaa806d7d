//! The groups that wait: which one is tried next, which ones sleep, and what wakes them.

mod crowds;
mod interrupted;
mod lines;
mod sleepers;
#[cfg(test)]
mod tests;
mod turns;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;
use jiff::Timestamp;
use lines::{Lines, Request};
use sleepers::{Sleepers, Wakeups};
use turns::Turns;

use crate::{
    base::{GroupId, QueueId, Timers, after, pause_for, tally},
    cluster::{Changes, Cluster, Ledger, Topic},
    gangs::{Admission, Position, ReadyGroup},
    holds::Holds,
    plan::{Deficit, Demand, FitError, Plan, Planner},
    policy::Level,
};

/// This many sleeping groups are *near the front*.
const FRONT: usize = 32;
/// When what a queue has changes, this many of its first sleepers see whether they are entitled to more.
const REVIEWED: usize = 8;

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub admission: Admission,
    /// Present while the group sleeps: what its last trial lacked.
    pub deficit: Option<Deficit>,
    pub attempts: u32,
    /// Since when it has had all that it needs to be tried.
    pub complete_since: Option<Timestamp>,
    /// Its level against holds when it was last tried.
    pub level: Level,
    /// Whether pods were evicted for it, so that its turn does not go by the shares.
    is_owed_room: bool,
    /// No change in the cluster wakes it before this.
    paused_until: Timestamp,
    /// Whether it has left its line for good, since what keeps it from making room need not keep the rest.
    stands_alone: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Queue {
    entries: BTreeMap<GroupId, Entry>,
    active: BTreeSet<Position>,
    turns: Turns,
    /// The queues whose sleepers may have another level.
    to_review: BTreeSet<QueueId>,
    /// How many active groups each namespace has.
    active_namespaces: HashMap<Arc<str>, u32>,
    /// The others that can be tried. Those that are first in their lines, or in none, are among the `sleepers`.
    asleep: BTreeSet<Position>,
    sleepers: Sleepers,
    lines: Lines,
    /// The groups that a change would have woken, but for their pause.
    paused: Timers<GroupId>,
    /// Costly trials pause one after another, and this is when the last pause ends. `None` in a sandbox, which has none.
    pauses_end: Option<Timestamp>,
}

impl Queue {
    pub(crate) fn new() -> Self {
        Self { pauses_end: Some(Timestamp::MIN), ..Self::default() }
    }

    pub(crate) fn get(&self, group: GroupId) -> Option<&Entry> {
        self.entries.get(&group)
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = GroupId> {
        self.entries.keys().copied()
    }

    pub(crate) fn ready(&self, group: GroupId) -> Option<&Arc<ReadyGroup>> {
        self.get(group)?.ready()
    }

    /// The groups that can be tried, whether they sleep or not, in the order of their ids.
    pub(crate) fn all_ready(&self) -> impl Iterator<Item = &Arc<ReadyGroup>> {
        self.entries.values().filter_map(Entry::ready)
    }

    /// The groups that can be tried, in the order in which they are.
    pub(crate) fn in_order(&self, ledger: &Ledger) -> Vec<GroupId> {
        if !ledger.is_empty() {
            return turns::order(&self.all_ready().map(|group| (group.id, group)).collect(), ledger);
        }
        self.active.union(&self.asleep).map(|(_, group)| *group).collect()
    }

    pub(crate) fn interrupted(&self) -> impl Iterator<Item = GroupId> {
        self.all_ready().filter(|ready| ready.rank.is_interrupted()).map(|ready| ready.id)
    }

    /// The next group to try. It stays in the queue.
    pub(crate) fn head(&mut self, ledger: &Ledger) -> Option<&Arc<ReadyGroup>> {
        self.turns.refresh(ledger);
        self.get(self.turns.first()?).filter(|entry| entry.is_active())?.ready()
    }

    pub(crate) fn active_namespaces(&self) -> impl Iterator<Item = &Arc<str>> {
        self.active_namespaces.keys()
    }

    pub(crate) fn sleeping(&self) -> usize {
        self.asleep.len()
    }

    /// That of the last group that can be tried.
    pub(crate) fn lowest_priority(&self) -> Option<i32> {
        self.active.last().into_iter().chain(self.asleep.last()).map(|(rank, _)| rank.priority()).min()
    }

    /// Whether a group sleeps behind an equal one, in a queue that is too long to look at them all.
    pub(crate) fn is_hidden(&self, group: GroupId) -> bool {
        self.asleep.len() > FRONT && self.sleeps(group) && !self.sleepers.contains(group)
    }

    /// Whether few groups sleep ahead of a group. Each line counts as one, and hides the rest.
    pub(crate) fn is_near_front(&self, group: GroupId) -> bool {
        self.asleep.len() <= FRONT
            || !self.sleeps(group)
            || self.sleepers.in_order().take(FRONT).any(|other| other == group)
    }

    pub(crate) fn is_watched(&self, topic: Topic) -> bool {
        self.sleepers.is_watched(topic)
    }

    pub(crate) fn has_changes(&self) -> bool {
        self.sleepers.has_changes()
            || !self.to_review.is_empty()
            || self.turns.is_stale()
            || self.next_if_roused().is_some()
    }

    /// Whether every change has reached the groups that it concerns, and they have had their turns.
    pub(crate) fn is_at_rest(&self) -> bool {
        self.active.is_empty() && self.paused.next().is_none() && !self.has_changes()
    }

    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        self.paused.next()
    }

    pub(crate) fn observe(&mut self, changes: &Changes) {
        self.sleepers.observe(changes);
        self.turns.observe(changes);
        let changed = changes.queues.iter().chain(&changes.shares);
        self.to_review.extend(changed.filter(|queue| self.sleepers.in_queue(**queue).next().is_some()));
    }

    /// For a sandbox, whose time stands still.
    pub(crate) fn end_pauses(&mut self) {
        self.pauses_end = None;
        while let Some(group) = self.paused.pop_due(Timestamp::MAX) {
            self.wake(group);
        }
    }

    /// Takes note of a group whose members or settings changed.
    pub(crate) fn admit(&mut self, group: GroupId, admission: Admission, now: Timestamp) {
        self.unlist(group);
        self.leave_line(group);
        if matches!(admission, Admission::Idle) {
            self.entries.remove(&group);
            return;
        }
        let entry = self.entries.entry(group).or_insert_with(Entry::new);
        match &admission {
            Admission::Ready(_) => _ = entry.complete_since.get_or_insert(now),
            Admission::Blocked(_) => entry.complete_since = None,
            Admission::Idle | Admission::Parked => {}
        }
        entry.admission = admission;
        entry.stands_alone = false;
        entry.is_owed_room &= entry.ready().is_some();
        self.activate(group);
    }

    /// One trial for the group at the head, or for a part of its demand.
    pub(crate) fn attempt(
        &mut self,
        group: &ReadyGroup,
        demand: &Arc<Demand>,
        (holds, planner): (&Holds, &mut Planner),
        cluster: &mut Cluster,
        now: Timestamp,
    ) -> Result<Plan, FitError> {
        if let Some(entry) = self.entries.get_mut(&group.id) {
            entry.attempts = entry.attempts.saturating_add(1);
            entry.level = holds.level_of(group, cluster);
        }
        if let Some(plan) = self.plan_interrupted(group, demand, (holds, planner), cluster) {
            return Ok(plan);
        }
        holds.plan(group, demand, cluster, planner, now)
    }

    pub(crate) fn wake(&mut self, group: GroupId) {
        self.unlist(group);
        self.activate(group);
    }

    /// Puts a group whose trial has failed in its line, if it has one. Returns whether another is ahead of it there.
    pub(crate) fn line_up(&mut self, group: &ReadyGroup, error: &FitError, holds: &Holds) -> bool {
        let stands_alone = self.get(group.id).is_none_or(|entry| entry.stands_alone);
        let request = if stands_alone || error.is_particular || holds.has_any_of(group) {
            None
        } else {
            Request::of(group)
        };
        let Some(request) = request else {
            self.leave_line(group.id);
            return false;
        };
        let was_first = self.lines.join(group.position(), request);
        let is_behind = self.lines.first_of(group.id) != Some(group.id);
        if !is_behind && let Some(overtaken) = was_first {
            self.remove_sleeper(overtaken);
        }
        is_behind
    }

    pub(crate) fn is_in_line(&self, group: GroupId) -> bool {
        self.lines.first_of(group).is_some()
    }

    /// Keeps a group out of any line until its members change.
    pub(crate) fn set_apart(&mut self, group: GroupId) {
        if let Some(entry) = self.entries.get_mut(&group) {
            entry.stands_alone = true;
        }
    }

    pub(crate) fn sleep(&mut self, group: &Arc<ReadyGroup>, error: FitError, holds: &Holds, now: Timestamp) {
        self.unlist(group.id);
        let is_behind = self.line_up(group, &error, holds);
        let Some(entry) = self.entries.get_mut(&group.id) else { return };
        entry.deficit = Some(error.deficit);
        entry.is_owed_room = entry.level == Level::default()
            && !group.rank.is_exempt_from_shares()
            && holds.is_owed_room(group);
        self.asleep.insert(group.position());
        if is_behind {
            return;
        }
        if error.is_costly()
            && let Some(end) = &mut self.pauses_end
        {
            *end = after(now.max(*end), pause_for(error.work));
            entry.paused_until = *end;
        }
        self.sleepers.insert(group.clone(), error, holds);
    }

    /// Gives a sleeping group the outcome of a trial outside its turn, unless a change is about to give it a turn.
    pub(crate) fn sleep_on(
        &mut self,
        group: &Arc<ReadyGroup>,
        error: FitError,
        holds: &Holds,
        now: Timestamp,
    ) {
        if self.sleepers.is_roused(group.id) || self.paused.is_set(group.id) {
            return;
        }
        let was_behind = !self.sleepers.contains(group.id);
        self.sleep(group, error, holds, now);
        // Only in its turn can it search for room.
        if was_behind && self.sleepers.contains(group.id) {
            self.wake(group.id);
        }
    }

    /// Wakes the groups that the changes so far may let fit, as far as the next to be tried. Returns those that have
    /// gained slots, but too few.
    pub(crate) fn wake_sleepers(
        &mut self,
        cluster: &mut Cluster,
        holds: &Holds,
        planner: &mut Planner,
        now: Timestamp,
    ) -> Vec<GroupId> {
        while let Some(group) = self.paused.pop_due(now) {
            self.wake(group);
        }
        self.review_levels(cluster, holds);
        let mut wakeups = Wakeups::default();
        for group in self.sleepers.rouse(cluster, holds, planner, &mut wakeups) {
            self.give_turn(group.id);
        }
        self.sleepers.crowds.count(&mut self.turns, holds, cluster, planner);
        loop {
            for group in wakeups.woken.drain(..) {
                let paused_until = self.entries[&group].paused_until;
                if now < paused_until && self.pauses_end.is_some() {
                    self.paused.set(group, paused_until);
                } else {
                    self.wake(group);
                }
            }
            self.sleepers.crowds.advance(&mut self.turns);
            self.turns.refresh(cluster.ledger());
            let Some(group) = self.next_if_roused().cloned() else { return wakeups.nearer };
            self.turns.remove(&group);
            let claimant = holds.claimant(&group, cluster, now);
            if !self.sleepers.crowds.is_roused(&group) {
                self.sleepers.recount(&claimant, (holds, planner), cluster, &mut wakeups);
            } else if self.sleepers.crowds.recount(&claimant, holds, cluster, planner) {
                wakeups.woken.push(group.id);
            }
        }
    }

    /// Wakes the groups that may now use more holds, and those whose own holds have the wrong rank.
    fn review_levels(&mut self, cluster: &Cluster, holds: &Holds) {
        for queue in std::mem::take(&mut self.to_review) {
            let holders = holds.of_groups_in(Some(queue)).filter_map(|hold| hold.owner.group());
            for id in self.sleepers.in_queue(queue).take(REVIEWED).chain(holders).collect::<Vec<_>>() {
                let Some(entry) = self.entries.get_mut(&id) else { continue };
                let Some(new) = entry.ready().map(|group| holds.level_of(group, cluster).entitlement) else {
                    continue;
                };
                let old = std::mem::replace(&mut entry.level.entitlement, new);
                if new < old || (new > old && holds.of_group(id).is_some()) {
                    self.wake(id);
                }
            }
        }
    }

    fn next_if_roused(&self) -> Option<&Arc<ReadyGroup>> {
        self.get(self.turns.first()?).filter(|entry| !entry.is_active())?.ready()
    }

    fn remove_sleeper(&mut self, group: GroupId) {
        if self.sleepers.is_roused(group)
            && let Some(ready) = self.entries.get(&group).and_then(Entry::ready)
        {
            self.turns.remove(ready);
        }
        self.sleepers.remove(group);
    }

    fn sleeps(&self, group: GroupId) -> bool {
        self.get(group).is_some_and(|entry| entry.deficit.is_some())
    }

    fn activate(&mut self, group: GroupId) {
        if let Some(ready) = self.entries.get(&group).and_then(Entry::ready) {
            self.active.insert(ready.position());
            tally(&mut self.active_namespaces, ready.namespace.clone(), true);
            self.give_turn(group);
        }
    }

    fn give_turn(&mut self, group: GroupId) {
        match self.entries.get(&group).and_then(|entry| Some((entry.ready()?, entry.is_owed_room))) {
            Some((ready, true)) => self.turns.insert_owed(ready),
            Some((ready, false)) => self.turns.insert(ready),
            None => {}
        }
    }

    /// Takes a group out of the active queue, or from among those that are asleep. It keeps its place in its line.
    fn unlist(&mut self, group: GroupId) {
        let Some(entry) = self.entries.get_mut(&group) else { return };
        let was_asleep = entry.deficit.take().is_some();
        let Some(ready) = entry.ready() else { return };
        self.turns.remove(ready);
        if was_asleep {
            self.asleep.remove(&ready.position());
            self.sleepers.remove(group);
            self.paused.cancel(group);
        } else if self.active.remove(&ready.position()) {
            tally(&mut self.active_namespaces, ready.namespace.clone(), false);
        }
    }

    fn leave_line(&mut self, group: GroupId) {
        if self.is_in_line(group)
            && let Some(position) = self.ready(group).map(|ready| ready.position())
            && let Some(next) = self.lines.leave(&position)
        {
            self.wake(next);
        }
    }
}

impl Entry {
    fn new() -> Self {
        Self {
            admission: Admission::Parked,
            deficit: None,
            attempts: 0,
            complete_since: None,
            level: Level::default(),
            is_owed_room: false,
            paused_until: Timestamp::MIN,
            stands_alone: false,
        }
    }

    /// Whether it waits only for its turn.
    pub(crate) fn is_active(&self) -> bool {
        self.ready().is_some() && self.deficit.is_none()
    }

    fn ready(&self) -> Option<&Arc<ReadyGroup>> {
        if let Admission::Ready(ready) = &self.admission { Some(ready) } else { None }
    }
}
