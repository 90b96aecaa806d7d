//! Groups that are partly bound: noticing them, saying so once their waiting time is over, and evicting on request.

mod degraded;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub(crate) use degraded::DegradedGroups;
use jiff::Timestamp;
use lockstep_apis::gang::Warning;

use crate::{
    base::{GroupId, PodId, Timers, after},
    binder::Binder,
    cluster::{Cluster, Context},
    evictor::{Evictor, Order, Purpose, STALLED},
    gangs::{Gangs, Members},
    protocol::{Effect, Outcome, Subject, WarningEvent},
    reason::Disruption,
};

/// A scheduler that finds a start long interrupted still has this long to finish it.
const GRACE: Duration = Duration::from_secs(30);
const WHILE_BINDING: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default)]
pub(crate) struct Stalls {
    groups: BTreeMap<GroupId, Stall>,
    deadlines: Timers<GroupId>,
}

#[derive(Debug, Clone, Default)]
struct Stall {
    /// Whether its waiting time is over.
    is_declared: bool,
    /// The live members from the start that did not complete. It is empty while they are being evicted.
    bound: Vec<PodId>,
}

impl Stalls {
    pub(crate) fn is_partly_bound(&self, group: GroupId) -> bool {
        self.groups.contains_key(&group)
    }

    pub(crate) fn is_stalled(&self, group: GroupId) -> bool {
        self.groups.get(&group).is_some_and(|stall| stall.is_declared)
    }

    pub(crate) fn partly_bound(&self) -> impl Iterator<Item = GroupId> {
        self.groups.keys().copied()
    }

    /// Takes note of a group whose members or settings have changed. One that is gone has no members.
    pub(crate) fn observe_group(
        &mut self,
        id: GroupId,
        group: &[Members],
        gangs: &Gangs,
        cluster: &Cluster,
        now: Timestamp,
    ) {
        let unsatisfied = group.iter().filter(|members| !gangs[members.gang].needs_no_quorum());
        let bound: Vec<_> = unsatisfied.flat_map(|members| &members.stranded).copied().collect();
        let waiting_time =
            group.iter().filter_map(|members| Some(gangs[members.gang].settings()?.waiting_time)).max();
        if let Some(waiting_time) = waiting_time
            && !bound.is_empty()
        {
            let since =
                bound.iter().filter_map(|id| cluster.pod(*id).member.as_ref()?.bound_at).min().unwrap_or(now);
            let stall = self.groups.entry(id).or_default();
            if std::mem::replace(&mut stall.bound, bound).is_empty() {
                let grace = if stall.is_declared { GRACE } else { waiting_time.min(GRACE) };
                self.deadlines.set(id, after(since, waiting_time).max(after(now, grace)));
            }
            return;
        }
        let Some(stall) = self.groups.get_mut(&id) else { return };
        // An eviction may yet be refused, and the stall is then no news.
        if gangs.in_group(id).flat_map(|(_, gang)| gang.pods(cluster)).any(|pod| pod.is_being_evicted()) {
            stall.bound.clear();
        } else {
            self.groups.remove(&id);
            self.deadlines.cancel(id);
        }
    }

    /// A standby's deadlines have passed without a try, so it starts them again when it takes over.
    pub(crate) fn take_over(&mut self, now: Timestamp) {
        self.deadlines.postpone_to(after(now, GRACE));
    }

    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines.next()
    }

    /// Deals with one group whose deadline has passed, and returns it.
    pub(crate) fn tick(
        &mut self,
        gangs: &Gangs,
        binder: &mut Binder,
        evictor: &mut Evictor,
        cx: &mut Context,
    ) -> Option<GroupId> {
        let group = self.deadlines.pop_due(cx.now)?;
        let Some(stall) = self.groups.get_mut(&group).filter(|stall| !stall.bound.is_empty()) else {
            return Some(group);
        };
        let (job, profile) = (gangs.job_name(group, cx.cluster), cx.cluster.profile_of(stall.bound[0]));
        let (scheduler_name, evicts) = (profile.name.clone(), profile.coscheduling.evict_stalled_gangs);
        let disruption = Disruption::Stalled { job: job.clone(), bound: stall.bound.len(), evicts };
        if !std::mem::replace(&mut stall.is_declared, true) {
            cx.effects.decide(&job, Outcome::Stalled);
            warn(group, &disruption, &scheduler_name, gangs, cx);
        }
        if evicts {
            let binding: Vec<_> =
                gangs.in_group(group).flat_map(|(_, gang)| gang.binding(cx.cluster)).collect();
            if binder.abort_for_stall(&binding, &disruption, cx) {
                // Those whose eviction is refused then count as news, however soon that comes, and get a new deadline.
                let bound = std::mem::take(&mut stall.bound);
                let order = Order {
                    job,
                    disruption,
                    purpose: Purpose::Stall,
                    broken_budgets: Vec::new(),
                    scheduler_name,
                };
                evictor.evict(vec![bound], order, gangs, cx);
            } else {
                self.deadlines.set(group, after(cx.now, WHILE_BINDING));
            }
        }
        Some(group)
    }
}

fn warn(group: GroupId, disruption: &Disruption, scheduler_name: &Arc<str>, gangs: &Gangs, cx: &mut Context) {
    let warning = Warning::new(STALLED, disruption.to_string());
    for (_, gang) in gangs.in_group(group) {
        let pod_group = gang.pod_group().map(|own| (&own.object, Subject::PodGroup(own.dialect)));
        let pods = gang.pods(cx.cluster).filter(|pod| pod.is_live()).map(|pod| (&pod.object, Subject::Pod));
        for (object, subject) in pod_group.into_iter().chain(pods) {
            let (object, warning, scheduler_name) = (object.clone(), warning.clone(), scheduler_name.clone());
            cx.effects.push(Effect::Warning(WarningEvent { object, subject, warning, scheduler_name }));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Bench, NOW, member, on};

    #[test]
    fn a_partly_bound_group_is_stalled_at_its_deadline_and_forgotten_when_it_goes() {
        let (mut bench, mut stalls) = (Bench::new(1), Stalls::default());
        let mut bound = on("n0", member("a", 8, 2));
        let mark = serde_json::json!({"id": "c", "size": 2, "newestMember": NOW});
        bound["metadata"]["annotations"]["scheduling.lockstep/commit"] = mark.to_string().into();
        bench.apply(bound);
        let waiting = bench.apply(member("b", 8, 2));
        let group = bench.ready(waiting).id;
        let (members, _) = bench.update(waiting);
        let gangs = bench.gangs.clone();
        stalls.observe_group(group, &members, &gangs, &bench.cluster, NOW);
        let deadline = stalls.next_deadline().expect("a partly bound group");
        for (now, is_stalled) in [(NOW, false), (deadline, true)] {
            let cx = &mut Context { now, ..bench.context() };
            stalls.tick(&gangs, &mut Binder::default(), &mut Evictor::default(), cx);
            assert_eq!(stalls.is_stalled(group), is_stalled);
        }
        stalls.observe_group(group, &[], &gangs, &bench.cluster, deadline);
        assert_eq!((stalls.is_partly_bound(group), stalls.next_deadline()), (false, None));
    }
}
