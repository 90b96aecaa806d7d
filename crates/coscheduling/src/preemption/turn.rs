//! One group's attempt to make room, from its failed trial to its next state.

use jiff::Timestamp;

use super::{
    budget::SearchBudget,
    context::Context,
    states::{History, State},
};
use crate::{
    base::{FIRST_RETRY, MAX_DELAY, PodId, after, backoff, earliest},
    gangs::ReadyGroup,
    holds::HoldSpec,
    plan::{Demand, Plan},
    protocol::Outcome,
    reason::Disruption,
};

pub(super) struct Turn<'a> {
    pub group: &'a ReadyGroup,
    pub history: &'a mut History,
    pub budget: &'a mut SearchBudget,
    /// Whether a group that holds nothing may search now.
    pub may_search: bool,
    pub made: RoomMade,
    /// Whether it has searched in vain, or rests after a round that was.
    pub has_failed: bool,
    pub lets_its_line_pass: bool,
    /// Whether it would preempt if a pod of lower priority were placed, and drain nodes if one waited.
    pub awaits_candidates: bool,
    pub awaits_lower_waiter: bool,
    state: State,
    deadline: Option<Timestamp>,
    /// What its failed searches have cost.
    wasted: Option<usize>,
}

/// What came of a turn, beside holds and evictions.
#[derive(Default)]
pub(crate) struct RoomMade {
    /// How many pods it evicts, if it looked for victims.
    pub victims: Option<usize>,
    /// The victims that are not bound yet. The binder must give up their binds.
    pub unbound_victims: Vec<(PodId, Disruption)>,
}

impl<'a> Turn<'a> {
    pub(super) fn new(
        group: &'a ReadyGroup,
        history: &'a mut History,
        budget: &'a mut SearchBudget,
        may_search: bool,
    ) -> Self {
        let made = RoomMade::default();
        Self {
            group,
            history,
            budget,
            may_search,
            made,
            has_failed: false,
            lets_its_line_pass: false,
            awaits_candidates: false,
            awaits_lower_waiter: false,
            state: State::Idle,
            deadline: None,
            wasted: None,
        }
    }

    /// Has the group search again no later than in this state.
    pub(super) fn wait_in(&mut self, state: State) {
        self.state = self.state.max(state);
    }

    pub(super) fn look_again_by(&mut self, time: Timestamp) {
        self.deadline = earliest([self.deadline, Some(time)]);
    }

    pub(super) fn may_look_for_nodes(&self, now: Timestamp) -> bool {
        self.may_search || (!self.history.has_failed_to_drain && self.budget.allows_overdraft(now))
    }

    pub(super) fn search_failed(&mut self, work: usize) {
        self.has_failed = true;
        *self.wasted.get_or_insert(0) += work;
        self.wait_in(State::AwaitingChange);
    }

    /// Holds the nodes of a plan for this part of the group's demand.
    pub(super) fn hold(&self, spec: HoldSpec, demand: &Demand, plan: &Plan, cx: &mut Context) {
        self.announce(&spec, cx);
        cx.holds.hold_plan(self.group.id, spec, demand, plan, cx.cluster);
    }

    /// Call before the group gets a hold.
    pub(super) fn announce(&self, spec: &HoldSpec, cx: &mut Context) {
        let group = self.group.id;
        if cx.holds.of_group(group).is_none_or(|old| old.spec.purpose != spec.purpose) {
            cx.effects
                .decide(cx.gangs.job_name(group, cx.cluster), Outcome::Holds(spec.purpose, spec.deadline));
        }
    }

    /// Charges the failed searches, and returns the group's next state and deadline.
    pub(super) fn end(self, now: Timestamp) -> (State, Option<Timestamp>, RoomMade) {
        if let Some(work) = self.wasted {
            self.budget.charge_failure(work, now);
            self.history.failures = self.history.failures.saturating_add(1);
            self.history.not_before = after(now, backoff(FIRST_RETRY, MAX_DELAY, self.history.failures));
        }
        (self.state, self.deadline, self.made)
    }
}
