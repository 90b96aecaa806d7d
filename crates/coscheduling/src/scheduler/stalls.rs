//! Groups that are partly bound: noticing them, saying so once their waiting time is over, and evicting on request.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use lockstep_apis::gang::Warning;

use super::Scheduler;
use crate::{
    commit::{Setback, Step},
    decision::Outcome,
    effect::{Effect, Subject, WarningEvent},
    eviction::{Cause, STALLED},
    gang::{Census, GangRef, GroupId, Takeover, needs_no_quorum},
    model::PodId,
    reason,
    time::{Timers, after},
};

/// A scheduler that finds a start long interrupted still has this long to finish it.
const GRACE: Duration = Duration::from_secs(30);
const WHILE_BINDING: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default)]
pub(super) struct Stalls {
    pub groups: BTreeMap<GroupId, Stall>,
    pub deadlines: Timers<GroupId>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Stall {
    pub is_declared: bool,
    /// The live members from the start that did not complete.
    bound: Vec<PodId>,
}

impl Stalls {
    pub(super) fn end(&mut self, group: GroupId) {
        self.groups.remove(&group);
        self.deadlines.cancel(group);
    }
}

impl Scheduler {
    pub(super) fn track_stall(
        &mut self,
        group: GroupId,
        gangs: &[GangRef],
        censuses: &[Census],
        now: Timestamp,
    ) {
        let unsatisfied =
            gangs.iter().zip(censuses).filter(|(gang, _)| !needs_no_quorum(&self.gangs[**gang]));
        let bound: Vec<_> = unsatisfied.flat_map(|(_, census)| &census.stranded).copied().collect();
        let members = bound.iter().filter_map(|id| self.model.pods[*id].member.as_ref());
        let waiting_time =
            gangs.iter().filter_map(|gang| Some(self.gangs[*gang].settings()?.waiting_time)).max();
        let Some(waiting_time) = waiting_time.filter(|_| !bound.is_empty()) else {
            // An eviction may yet be refused, and the stall is then no news.
            let members = gangs.iter().flat_map(|gang| &self.gangs[*gang].members);
            match self.stalls.groups.get_mut(&group) {
                Some(stall) if members.into_iter().any(|id| self.evictions.get(*id).is_some()) => {
                    stall.bound.clear()
                }
                _ => self.stalls.end(group),
            }
            return;
        };
        let since = members.filter_map(|member| member.bound_at).min().unwrap_or(now);
        let stall = self.stalls.groups.entry(group).or_default();
        if std::mem::replace(&mut stall.bound, bound).is_empty() {
            let grace = if stall.is_declared { GRACE } else { waiting_time.min(GRACE) };
            self.stalls.deadlines.set(group, after(since, waiting_time).max(after(now, grace)));
        }
    }

    /// A standby's deadlines have passed without a try, so it starts them again when it takes over.
    pub(super) fn allow_for_takeover(&mut self, now: Timestamp) {
        let end = after(now, GRACE);
        let due: Vec<_> = std::iter::from_fn(|| self.stalls.deadlines.pop_due(end)).collect();
        due.into_iter().for_each(|group| self.stalls.deadlines.set(group, end));
    }

    /// Notes when this scheduler first plans. Once that is long ago, the starts that it found interrupted and could not
    /// finish go back to their own places in the queue.
    pub(super) fn track_takeover(&mut self, now: Timestamp) {
        if self.surroundings.takeover == Takeover::NotYet {
            self.surroundings.takeover = Takeover::At(now);
        } else if self.surroundings.takeover.ends().is_some_and(|end| now >= end) {
            self.surroundings.takeover = Takeover::LongAgo;
            for group in self.queue.groups() {
                if self.queue.rank(group).is_some_and(|rank| rank.interrupted.0) {
                    self.gangs.touch(self.gangs.in_group(group)[0]);
                }
            }
        }
    }

    pub(super) fn stall_deadline_passed(&mut self, group: GroupId, now: Timestamp) {
        let Some(stall) = self.stalls.groups.get_mut(&group).filter(|stall| !stall.bound.is_empty()) else {
            return;
        };
        let (is_news, bound) = (!std::mem::replace(&mut stall.is_declared, true), stall.bound.clone());
        let (subject, profile) = (self.subject(group), self.model.profile_of(bound[0]));
        let (scheduler_name, evicts) = (profile.name.clone(), profile.coscheduling.evict_stalled_gangs);
        let message: Arc<str> = reason::stalled(&subject, bound.len(), evicts).into();
        if is_news {
            self.end_contest(group, false);
            self.decisions.push(subject.clone(), Outcome::Stalled);
            self.warn_of_stall(group, &message, &scheduler_name);
        }
        if !evicts {
            return;
        }
        let binding = self.gangs.in_group(group).iter().flat_map(|gang| &self.gangs[*gang].binding);
        let binding: Vec<_> = binding.copied().collect();
        // A bind that is under way, or whose outcome is unknown, may have completed the gang.
        let is_open = |id: &PodId| self.commits[*id].step == Step::Sent || self.may_still_land(*id);
        let must_wait = binding.iter().any(is_open);
        for id in binding {
            if !must_wait || self.may_still_land(id) {
                self.withdraw_commit(
                    self.commits[id].commit,
                    Setback { cause: message.clone(), may_recur: must_wait },
                    now,
                );
            }
        }
        if must_wait {
            return self.stalls.deadlines.set(group, after(now, WHILE_BINDING));
        }
        // Those whose eviction is refused then count as news, however soon that comes, and get a new deadline.
        self.stalls.groups.entry(group).or_default().bound.clear();
        let message = reason::EvictionMessage { text: message, preemptor_namespace: None };
        self.evict(&bound, subject, Cause::Stall, &message, scheduler_name, now);
    }

    fn warn_of_stall(&mut self, group: GroupId, message: &str, scheduler_name: &Arc<str>) {
        for gang in self.gangs.in_group(group).iter().map(|gang| &self.gangs[*gang]) {
            let pods = gang.members.iter().map(|id| &self.model.pods[*id]).filter(|pod| pod.is_live());
            let pod_group = gang.pod_group().map(|own| (&own.object, Subject::PodGroup(own.dialect)));
            for (object, subject) in pod_group.into_iter().chain(pods.map(|pod| (&pod.object, Subject::Pod)))
            {
                let (object, warning) = (object.clone(), Warning::new(STALLED, message.to_owned()));
                let scheduler_name = scheduler_name.clone();
                self.effects.push(Effect::Warning(WarningEvent { object, subject, warning, scheduler_name }));
            }
        }
    }
}
