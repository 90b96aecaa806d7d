//! What a group does when it does not fit: preempt, or hold nodes while they drain.
//!
//! Both begin with a *search*, which supposes that many pods have gone and costs far more than a trial. So a group
//! whose search fails tries again only after a change, and all searches share one [`SearchBudget`].

mod budget;
mod candidates;
mod context;
mod drain;
mod preempt;
mod states;
mod turn;

use std::time::Duration;

use budget::SearchBudget;
pub(crate) use context::Context;
use jiff::Timestamp;
use states::{State, States};
pub(crate) use turn::RoomMade;
use turn::Turn;

use crate::{
    base::{GroupId, PodId, after, earliest},
    cluster::{Changes, Cluster, NodeChange, Topic},
    gangs::ReadyGroup,
    holds::Owner,
    policy::Policy,
    queue::Queue,
};

/// After a hold has lapsed, nobody begins to drain nodes for this long, so that they go to whoever fits them.
const COOL_DOWN: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default)]
pub(crate) struct Preemption {
    states: States,
    budget: SearchBudget,
    cool_down_until: Timestamp,
    /// That of any placed pod, at the last tick.
    lowest_priority: Option<i32>,
}

impl Preemption {
    /// Whether a group was woken only to search again.
    pub(crate) fn is_retry(&self, group: GroupId) -> bool {
        self.states.of(group) == State::Granted
    }

    /// The pods that a group's preemption waits for. Some may be gone.
    pub(crate) fn awaited_by(&self, group: GroupId) -> &[PodId] {
        self.states
            .history(group)
            .and_then(|history| history.victims.as_ref())
            .map_or(&[], |victims| &victims.pods)
    }

    /// Call for each event.
    pub(crate) fn note_event(&mut self) {
        self.budget.allow_moves();
    }

    /// Lets the next group search at once. For a sandbox, whose time stands still.
    pub(crate) fn end_pause(&mut self) {
        self.budget.end_pause();
    }

    pub(crate) fn observe(&mut self, changes: &Changes) {
        if changes.victims
            || changes.nodes_with(NodeChange::GAIN).next().is_some()
            || changes.topics.contains(&Topic::Layout)
            || changes.topics.contains(&Topic::Allocations)
        {
            self.states.queue_those_awaiting_change();
        }
    }

    pub(crate) fn next_deadline(&self, cluster: &Cluster) -> Option<Timestamp> {
        if cluster.placements().lowest_priority() != self.lowest_priority {
            return Some(Timestamp::MIN);
        }
        let next_search = self.states.next_queued().map(|time| time.max(self.budget.paused_until()));
        earliest([self.states.next_deadline(), next_search])
    }

    /// Wakes the groups that have reason to look again.
    pub(crate) fn tick(&mut self, cluster: &Cluster, policy: &Policy, queue: &mut Queue, now: Timestamp) {
        // Resources that are spread thin wake nobody, and can go to pods that a waiting group could then preempt.
        let before = std::mem::replace(&mut self.lowest_priority, cluster.placements().lowest_priority());
        if self.lowest_priority.is_some_and(|lowest| before.is_none_or(|before| lowest < before)) {
            let has_first_candidates = |group: &ReadyGroup| {
                let preemptor = policy.preemptor(group.demand.priority);
                group.preemption.may_preempt
                    && preemptor.has_candidates(cluster)
                    && !preemptor.is_above(before)
            };
            for group in queue
                .all_ready()
                .filter(|group| has_first_candidates(group))
                .map(|group| group.id)
                .collect::<Vec<_>>()
            {
                queue.wake(group);
            }
        }
        while let Some(group) = self.states.pop_deadline(now) {
            queue.wake(group);
        }
        if now >= self.budget.paused_until()
            && let Some(group) = self.states.grant_next(now)
        {
            queue.wake(group);
        }
    }

    /// Call when a group's trial has failed. `is_preparing` says whether a pod has a node in a commit that waits for
    /// the allocators.
    pub(crate) fn make_room(
        &mut self,
        group: &ReadyGroup,
        is_preparing: &dyn Fn(PodId) -> bool,
        cx: &mut Context,
    ) -> RoomMade {
        let is_granted = self.is_retry(group.id);
        let is_paused =
            cx.now < self.budget.paused_until() && !cx.policy.preemptor(group.demand.priority).is_system();
        let history = self.states.history_mut(group.id);
        let may_search = is_granted || (!is_paused && cx.now >= history.not_before);
        let mut turn = Turn::new(group, history, &mut self.budget, may_search);

        let is_holding = preempt::preempt(&mut turn, is_preparing, cx)
            || drain::drain(&mut turn, self.cool_down_until, cx);
        let (state, deadline, made) = turn.end(cx.now);
        if !is_holding {
            self.release(group.id, cx);
        }
        self.states.set(group.id, state, deadline);
        made
    }

    /// Ends a group's hold, with its nominations and the evictions that are not stored yet.
    pub(crate) fn release(&mut self, group: GroupId, cx: &mut Context) {
        if cx.holds.remove(Owner::Group(group), cx.cluster) {
            cx.cluster.nominate(group, &[], 0);
            cx.cancel_evictions(group, |_| false);
            for next in self.states.take_those_behind() {
                cx.queue.wake(next);
            }
        }
    }

    pub(crate) fn hold_lapsed(&mut self, group: GroupId, cx: &mut Context) {
        self.release(group, cx);
        self.cool_down_until = after(cx.now, COOL_DOWN);
        cx.queue.wake(group);
    }

    /// Call for a group that cannot be tried for now, or no longer waits.
    pub(crate) fn stop(&mut self, group: GroupId, cx: &mut Context) {
        self.release(group, cx);
        self.states.set(group, State::Idle, None);
        if cx.queue.get(group).is_none() {
            self.states.remove(group);
        }
    }
}
