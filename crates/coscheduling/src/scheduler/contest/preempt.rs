//! Making room by evicting pods of lower priority.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use lockstep_apis::rest::HoldPurpose;

use super::{Bid, Scheduler};
use crate::{
    gang::GroupId,
    model::PodId,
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
}
