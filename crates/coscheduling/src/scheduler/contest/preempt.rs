//! Making room by evicting pods of lower priority.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use lockstep_apis::rest::HoldPurpose;

use super::{Bid, Scheduler};
use crate::{
    commit::{Setback, Step},
    eviction::Cause,
    gang::GroupId,
    model::{Place, PodId, STUCK_AFTER},
    plan::{self, Demand, Eligibility, Opening, Plan, Preemption},
    reason,
    time::after,
};

impl Scheduler {
    /// Returns how many pods it evicts now, if it holds room for a preemption.
    pub(super) fn preempt(&mut self, bid: &mut Bid) -> Option<usize> {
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
            .filter(|id| bid.demand.can_await(&pods[*id], now))
            .collect();
        let since = contest.preempting_since.filter(|_| !awaited.is_empty()).unwrap_or(now);
        let (cap, nominated) = (after(since, standing.max_hold), contest.nominated.clone());
        let last_exit =
            |this: &Self, pods: &[PodId]| pods.iter().filter_map(|id| this.model.pods[*id].exit_by()).max();
        if let Some(time) = last_exit(self, &awaited) {
            self.contests.of(group).next_try = now;
            self.contests.retries.set(group, next_look(time, now));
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
        if !awaited.is_empty() {
            self.cancel_evictions_outside(group, &opening);
        }
        let evicted = self.remove_victims(group, &aim, victims.clone(), now);
        let all = awaited.into_iter().chain(victims).chain(opening.awaited.iter().copied());
        let awaited: BTreeSet<_> = all.filter(|id| self.model.pods[*id].is_exiting(now)).collect();
        let awaited: Vec<_> = awaited.into_iter().collect();
        let last_exit = last_exit(self, &awaited);
        if last_exit == Some(Timestamp::MAX) {
            self.contests.retries.set(group, next_look(Timestamp::MAX, now));
        }
        let deadline = last_exit.map_or(cap, |time| time.min(cap));
        let contest = self.contests.groups.entry(group).or_default();
        contest.awaited = awaited.iter().map(|id| self.model.pods[*id].object.uid.clone()).collect();
        (contest.preempting_since, contest.failures) = (Some(since), 0);
        self.hold(bid, &aim, &opening.plan, (HoldPurpose::Preemption, deadline), None);
        self.nominate(group, opening.plan, aim.priority);
        Some(evicted)
    }

    /// Evicts the victims that are bound, and returns how many those are. The others lose their nodes and wait again.
    fn remove_victims(&mut self, group: GroupId, aim: &Demand, victims: Vec<PodId>, now: Timestamp) -> usize {
        let (unbound, bound): (Vec<_>, Vec<_>) =
            victims.into_iter().partition(|id| matches!(self.model.pods[*id].place, Place::Binding(_)));
        let subject = self.subject(group);
        let message = reason::preempted(&subject, self.namespace_of(group), aim.priority);
        for id in unbound {
            let cause = message.shown_on(&self.model.pods[id].object);
            self.withdraw(id, Setback { cause, may_recur: false }, now);
        }
        if !bound.is_empty() {
            let may_break_gangs = aim.standing.may_break_gangs;
            let cause = Cause::Preemption { by: group, is_system: aim.is_system(), may_break_gangs };
            let scheduler_name = self.model.profile_of(aim.classes[0].pods[0]).name.clone();
            self.evict(&bound, subject, cause, &message, scheduler_name, now);
        }
        bound.len()
    }

    /// Cancels the evictions that a preemptor's new plan does without. A gang that goes whole is needed whole.
    fn cancel_evictions_outside(&mut self, group: GroupId, opening: &Opening) {
        let group_of = |id: PodId| self.gangs[self.model.pods[id].gang?].group;
        let pods: BTreeSet<_> = opening.awaited.iter().copied().collect();
        let groups: BTreeSet<_> = pods.iter().filter_map(|id| group_of(*id)).collect();
        let is_needed = |id| pods.contains(&id) || group_of(id).is_some_and(|own| groups.contains(&own));
        let own = self.evictions.undelivered().filter(|(_, eviction)| eviction.is_for(group));
        let needless: BTreeSet<_> = own.map(|(id, _)| id).filter(|id| !is_needed(*id)).collect();
        self.cancel_evictions(|id, _| needless.contains(&id));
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
        let Self { model, views, gangs, surroundings, evictions, commits, .. } = self;
        let resists = |id| evictions.was_refused(id, now);
        let is_unsent = |id| {
            commits.get(id).is_some_and(|bind| bind.step == Step::Preparing)
                && commits.setback_of(id).is_none()
        };
        let eligibility = awaited.is_empty().then_some(Eligibility {
            preemptor: group,
            around: surroundings,
            resists: &resists,
            is_unsent: &is_unsent,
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
}

/// When to see whether the victims are stuck. While a deletion has not landed, none is before [`STUCK_AFTER`] from now.
fn next_look(last_exit: Timestamp, now: Timestamp) -> Timestamp {
    if last_exit == Timestamp::MAX { after(now, STUCK_AFTER) } else { last_exit }
}
