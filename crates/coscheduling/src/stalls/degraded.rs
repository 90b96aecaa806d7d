//! Groups that have started and are below their minimum: saying so, and releasing their survivors on request.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use lockstep_apis::gang::Warning;

use super::{GRACE, WHILE_BINDING};
use crate::{
    base::{GroupId, PodId, Timers, after, earliest},
    cluster::{Cluster, Context, Pod},
    evictor::{Evictor, Order, Purpose},
    gangs::{Gang, Gangs},
    protocol::{Effect, Outcome, Subject, WarningEvent},
    reason::{Disruption, fit_for_a_condition},
    workloads::Workloads,
};

/// The watches of pods and of workloads are not in step, so a gang that ends or shrinks may look degraded for a moment.
const QUIET: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Default)]
pub(crate) struct DegradedGroups {
    /// Each with the time at which it is released, if it is.
    groups: BTreeMap<GroupId, Option<Timestamp>>,
    warnings: Timers<GroupId>,
    releases: Timers<GroupId>,
}

impl DegradedGroups {
    pub(crate) fn groups(&self) -> impl Iterator<Item = GroupId> {
        self.groups.keys().copied()
    }

    pub(crate) fn contains(&self, group: GroupId) -> bool {
        self.groups.contains_key(&group)
    }

    /// Takes note of a group whose members or settings have changed, or that is gone.
    pub(crate) fn observe_group(&mut self, id: GroupId, gangs: &Gangs, cluster: &Cluster, now: Timestamp) {
        let degraded = || gangs.in_group(id).filter_map(|(_, gang)| Some((gang, gang.degraded()?.1)));
        if degraded().next().is_none() {
            if self.groups.remove(&id).is_some() {
                self.warnings.cancel(id);
                self.releases.cancel(id);
            }
            return;
        }
        let release =
            degraded().filter_map(|(gang, since)| Some(after(since, patience(gang, cluster)?))).min();
        let earlier = self.groups.insert(id, release);
        if earlier.is_none() {
            self.warnings.set(id, after(now, QUIET));
        }
        match release {
            Some(time) if earlier != Some(release) => self.releases.set(id, time),
            Some(_) => {}
            None => self.releases.cancel(id),
        }
    }

    /// A new leader first tries the replacements that wait.
    pub(crate) fn take_over(&mut self, now: Timestamp) {
        self.releases.postpone_to(after(now, GRACE));
    }

    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        earliest([self.warnings.next(), self.releases.next()])
    }

    /// Sends the warnings that are due, and releases one group. Returns whether it did that.
    pub(crate) fn tick(
        &mut self,
        gangs: &Gangs,
        workloads: &Workloads,
        evictor: &mut Evictor,
        cx: &mut Context,
    ) -> bool {
        while let Some(group) = self.warnings.pop_due(cx.now) {
            for (_, gang) in gangs.in_group(group) {
                warn(gang, group, gangs, workloads, cx);
            }
        }
        let Some(group) = self.releases.pop_due(cx.now) else { return false };
        let members = || gangs.in_group(group).flat_map(|(_, gang)| gang.members.iter().copied());
        // A bind that is under way may make the group whole.
        if members().any(|id| cx.cluster.pod(id).is_binding()) {
            self.releases.set(group, after(cx.now, WHILE_BINDING));
            return false;
        }
        let survivors: Vec<_> = members()
            .filter(|id| cx.cluster.pod(*id).runs() && cx.cluster.pod(*id).profile.is_some())
            .collect();
        // A group's gangs may have different profiles.
        let may_go = |id: &PodId| cx.cluster.profile_of(*id).coscheduling.evict_stalled_gangs;
        let Some(first) = survivors.first().filter(|_| survivors.iter().all(may_go)) else { return false };
        let job = gangs.job_name(group, cx.cluster);
        let order = Order {
            disruption: Disruption::Degraded(job.clone()),
            job,
            purpose: Purpose::Stall,
            broken_budgets: Vec::new(),
            scheduler_name: cx.cluster.profile_of(*first).name.clone(),
        };
        evictor.evict(vec![survivors], order, gangs, cx);
        true
    }
}

/// How long a gang may stay degraded. `None` is for ever: its profile does not evict, or it has a controller that we
/// cannot read, which may have scaled it down.
fn patience(gang: &Gang, cluster: &Cluster) -> Option<Duration> {
    let settings = gang.settings()?;
    let is_understood = gang.wants.is_some() || gang.pods(cluster).all(|pod| pod.controller().is_none());
    let evicts = cluster.profiles()[settings.profile].coscheduling.evict_stalled_gangs;
    (evicts && is_understood).then(|| settings.waiting_time.max(QUIET))
}

/// The event goes to the gang's workloads, or else to its PodGroup or a pod.
fn warn(gang: &Gang, group: GroupId, gangs: &Gangs, workloads: &Workloads, cx: &mut Context) {
    let (Some((degradation, _)), Some(settings)) = (gang.degraded(), gang.settings()) else { return };
    let message = fit_for_a_condition(&format!("gang {} is degraded: it {degradation}", gang.name()));
    cx.effects.decide(gangs.job_name(group, cx.cluster), Outcome::Degraded(degradation.to_string().into()));
    let owners = gang.workloads.iter().filter_map(|id| workloads.object(*id));
    let mut subjects: Vec<_> = owners.map(|(kind, object)| (object, Subject::Object(kind))).collect();
    if subjects.is_empty() {
        let pod_group = gang.pod_group().map(|own| (&own.object, Subject::PodGroup(own.dialect)));
        let pod = gang.pods(cx.cluster).find(|pod| Pod::is_live(pod)).map(|pod| (&pod.object, Subject::Pod));
        subjects.extend(pod_group.or(pod));
    }
    for (object, subject) in subjects {
        cx.effects.push(Effect::Warning(WarningEvent {
            object: object.clone(),
            subject,
            warning: Warning::new("GangDegraded", message.clone()),
            scheduler_name: cx.cluster.profiles()[settings.profile].name.clone(),
        }));
    }
}
