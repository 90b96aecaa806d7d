//! One trial of one group: a plan and its commit, or else a contest for room and sleep.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Attempt, Scheduler};
use crate::{
    gang::GroupId,
    hold::{Owner, Wish},
    plan::{self, Demand, Gap, Miss, Plan},
    time::after,
};

const MAX_PLANNED_TOGETHER: usize = 64;

impl Scheduler {
    pub(super) fn try_group(&mut self, group: GroupId, demand: &Arc<Demand>, now: Timestamp) -> Attempt {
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
        let leaves_some_out = demand.has_lower_members() && self.is_preempting(group);
        let tried = if leaves_some_out { &Arc::new(demand.without_lower_members()) } else { demand };
        match self.plan_with_the_interrupted(group, tried).map_or_else(|| self.plan(group, tried, now), Ok) {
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
                if leaves_some_out && !self.is_preempting(group) {
                    self.queue.wake(group);
                } else {
                    self.sleep(group, miss);
                }
            }
        }
        attempt
    }

    /// A group that gathers nodes wakes for any new slot, which may be nearer to free than one that it waits for.
    pub(super) fn sleep(&mut self, group: GroupId, mut miss: Miss) {
        let gathers = self.holds.get(Owner::Members(group)).is_some_and(|hold| hold.wish.is_gathering());
        if let (Gap::Slots(missing), true) = (&mut miss.gap, gathers) {
            *missing = 1;
        }
        self.queue.sleep(group, miss);
    }

    /// After a crash several starts can be interrupted, and the rest of one must not take the room of another's.
    pub(super) fn plan_with_the_interrupted(&mut self, group: GroupId, demand: &Arc<Demand>) -> Option<Plan> {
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

    pub(super) fn holds_open_to(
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
    pub(super) fn with_holds_lifted<T>(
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
