//! Reviews: telling every waiting member why it waits, without a write that changes nothing.

use std::sync::Arc;

use jiff::Timestamp;
use lockstep_apis::gang::{GangPriority, GatherRule, Warning};

use super::Scheduler;
use crate::{
    arena::Id,
    decision::Outcome,
    effect::{Effect, Report, Subject, WarningEvent},
    gang::{Admission, GangRef, GroupId, own_obstacle},
    hold::{self, Wish},
    model::{Pod, PodId},
    plan::{self, Demand, Explanation, Gap},
    reason::{self, Kind, Reason},
};

type Messages = Vec<(PodId, Arc<str>)>;

/// Why a condition is written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    News,
    Recount,
    Fence,
}

impl Scheduler {
    /// Why a group waits, and what each of its pods should be told of that.
    pub(super) fn verdict(&mut self, group: GroupId, now: Timestamp) -> (Option<Kind>, Messages) {
        let Some(entry) = self.queue.get(group) else { return (None, Vec::new()) };
        match (entry.admission.clone(), entry.miss.as_ref().map(|miss| miss.gap)) {
            (Admission::Blocked(reason), _) => (Some(reason.kind), self.group_messages(group, &reason)),
            (Admission::Ready(_, demand), Some(_)) if self.is_preempting(group) => {
                (Some(Kind::Preempting), self.preemption_messages(group, &demand))
            }
            (Admission::Ready(_, demand), slept_on) => match self.plan(group, &demand, now) {
                Ok(_) => {
                    self.missed_wakeups += u64::from(matches!(slept_on, Some(Gap::Slots(_))));
                    self.queue.wake(group);
                    (None, Vec::new())
                }
                Err(miss) => {
                    let messages = self.no_room_messages(group, &demand, miss.gap, now);
                    // It may now fail for another reason, and must then wait for other things.
                    if slept_on.is_some() {
                        self.sleep(group, miss);
                    }
                    (Some(Kind::NoRoom), messages)
                }
            },
            (Admission::Idle | Admission::Parked, _) => (None, Vec::new()),
        }
    }

    pub(super) fn review(&mut self, group: GroupId, now: Timestamp) {
        if self.queue.get(group).is_none() {
            return;
        }
        let (kind, messages) = self.verdict(group, now);
        let is_news = self.queue.get(group).is_some_and(|entry| entry.pacer.kind() != kind);
        if let Some((_, message)) = messages.first().filter(|_| is_news) {
            self.decisions.push(self.subject(group), Outcome::Waits(message.clone()));
        }
        let may_rewrite =
            self.queue.get_mut(group).is_some_and(|entry| entry.pacer.review(kind, messages.len(), now));
        for (pod, message) in messages {
            match self.message_on(pod) {
                Some(current) if reason::both_blame_gathering(current, &message) => self.send_warnings(pod),
                Some(current) if !may_rewrite && *current != message => self.queue.request_review(group, now),
                Some(current) if kind != Some(Kind::Preempting) && reason::is_recount(current, &message) => {
                    self.send_warnings(pod);
                    self.write_condition(pod, message, Purpose::Recount);
                }
                _ => self.report(pod, message),
            }
        }
        for (pod, unresolvable) in
            self.waiting_members(group).filter_map(|(pod, own)| Some((pod, own?))).collect::<Vec<_>>()
        {
            let message: Arc<str> = reason::fit_for_a_condition(&unresolvable).into();
            if self.model.pods[pod].member.is_none() && self.message_on(pod) != Some(&message) {
                self.decisions.push(self.subject(group), Outcome::Waits(message.clone()));
            }
            self.report(pod, message);
        }
    }

    /// The group's waiting members, each with its own obstacle if it has one.
    pub(super) fn waiting_members(&self, group: GroupId) -> impl Iterator<Item = (PodId, Option<String>)> {
        self.gangs.in_group(group).iter().map(|gang| &self.gangs[*gang]).flat_map(move |gang| {
            let waiting = gang.members.iter().filter(move |pod| self.model.pods[**pod].is_waiting());
            waiting.map(move |pod| (*pod, own_obstacle(gang, &self.model.pods[*pod])))
        })
    }

    fn group_messages(&self, group: GroupId, reason: &Reason) -> Messages {
        let members = self.gangs.in_group(group).iter().flat_map(|gang| &self.gangs[*gang].members);
        let mut waiting = members.map(|id| &self.model.pods[*id]).filter(|pod| pod.is_waiting());
        let any_backs_off = waiting.any(|pod| pod.refusal().is_some_and(|refusal| refusal.backing_off));
        let mut messages = Messages::new();
        for &id in self.gangs.in_group(group) {
            let gang = &self.gangs[id];
            let message: Arc<str> =
                reason::fit_for_a_condition(&reason.as_seen_from(id, gang, &self.gangs[reason.gang])).into();
            let told = gang.members.iter().filter(|pod| {
                let pod = &self.model.pods[**pod];
                // While refused pods wait for each other's turn, each keeps showing its own refusal.
                let shows_refusal =
                    reason.kind == Kind::TooFewPods && any_backs_off && pod.refusal().is_some();
                pod.is_waiting() && !shows_refusal && own_obstacle(gang, pod).is_none()
            });
            messages.extend(told.map(|pod| (*pod, message.clone())));
        }
        messages
    }

    fn preemption_messages(&self, group: GroupId, demand: &Demand) -> Messages {
        let subject = self.subject(group);
        let message =
            |pod: &PodId| (*pod, reason::preempting(&subject, self.nomination(*pod).as_deref()).into());
        demand.classes.iter().flat_map(|class| &class.pods).map(message).collect()
    }

    pub(super) fn nomination(&self, pod: PodId) -> Option<Arc<str>> {
        self.model.cluster.spec(self.model.own_nominees.get(&pod)?.node).map(|spec| spec.name.clone())
    }

    /// Runs `look` on the cluster as an explanation shows it. Holds that gather come and go in rounds, so they count
    /// only if they alone keep the group waiting, and a message does not change with every round.
    pub(super) fn as_explained<T>(
        &mut self,
        group: GroupId,
        demand: &Arc<Demand>,
        mut gap: Gap,
        now: Timestamp,
        look: impl FnOnce(&mut Self, Gap) -> T,
    ) -> T {
        let is_open = self.holds_open_to(group, demand, now);
        let mut overlooks_gathering = false;
        if self.holds.iter().any(|(_, hold)| hold.wish.is_gathering() && !is_open(&hold.wish)) {
            let plan = |this: &mut Self| plan::plan(demand, &mut this.model, &mut this.views);
            if let Err(miss) =
                self.with_holds_lifted(group, |wish| is_open(wish) || wish.is_gathering(), plan)
            {
                (overlooks_gathering, gap) = (true, miss.gap);
            }
        }
        let is_lifted = |wish: &Wish| is_open(wish) || (overlooks_gathering && wish.is_gathering());
        self.with_holds_lifted(group, is_lifted, |this| look(this, gap))
    }

    fn no_room_messages(
        &mut self,
        group: GroupId,
        demand: &Arc<Demand>,
        gap: Gap,
        now: Timestamp,
    ) -> Messages {
        let explain = |this: &mut Self, gap| {
            plan::explain(demand, gap, &mut this.model, &mut this.views, &this.gangs, &this.holds)
        };
        let kinds = match self.as_explained(group, demand, gap, now, explain) {
            Explanation::Group(reason) => return self.group_messages(group, &reason),
            Explanation::Members(kinds) => kinds,
        };
        let kept_gangs = if self.outranks_a_kept_gang(demand) { reason::GANGS_KEEP_MINIMUM } else { "" };
        let mut messages = Messages::new();
        for kinds in kinds.chunk_by(|(one, _), (other, _)| one.gang == other.gang) {
            let gang = &self.gangs[kinds[0].0.gang];
            let outgrown = hold::outgrown(gang, &self.model)
                .map(|(name, wanted, declared)| reason::outgrown(name, wanted, declared));
            for (class, causes) in kinds {
                let text =
                    reason::no_node_fits(gang, causes) + outgrown.as_deref().unwrap_or_default() + kept_gangs;
                let message: Arc<str> = reason::fit_for_a_condition(&text).into();
                messages.extend(class.pods.iter().map(|pod| (*pod, message.clone())));
            }
        }
        messages
    }

    /// Whether a pod that may preempt, but not break a gang, outranks a gang that runs on a node that it could use.
    fn outranks_a_kept_gang(&mut self, demand: &Demand) -> bool {
        let Self { model, views, gangs, surroundings, .. } = self;
        let may_break_gangs = demand.standing.may_break_gangs || demand.is_system();
        if !demand.standing.may_preempt || may_break_gangs || !model.has_pod_below(demand.priority) {
            return false;
        }
        let admitted = &views.of(demand.classes[0].shape, model).admitted;
        gangs.named_after(None).any(|(_, gang)| {
            let gang = &gangs[gang];
            let is_outranked = |pod: &Pod| {
                let priority = gang.settings().map_or(pod.priority, |own| surroundings.priority(own, pod));
                priority.max(pod.priority) < demand.priority
            };
            let is_in_the_way =
                |pod: &Pod| pod.place.node().is_some_and(|node| admitted.contains(node.index()));
            let running = || gang.members.iter().map(|id| &model.pods[*id]).filter(|pod| pod.runs());
            // One member stands for its gang's priority, so that a review does not read every pod of the cluster.
            gang.settings().is_none_or(|own| own.spec.min_members > 0)
                && running().next().is_some_and(is_outranked)
                && running().any(is_in_the_way)
        })
    }

    /// The message that a pod shows, or is about to.
    pub(super) fn message_on(&self, pod: PodId) -> Option<&Arc<str>> {
        let wait = self.model.pods[pod].wait.as_ref()?;
        wait.sent.as_ref().or(wait.shown.as_ref())
    }

    pub(super) fn report(&mut self, id: PodId, message: Arc<str>) {
        self.send_warnings(id);
        if self.message_on(id) != Some(&message) {
            self.write_condition(id, message, Purpose::News);
        }
    }

    pub(super) fn write_condition(&mut self, id: PodId, message: Arc<str>, purpose: Purpose) {
        let scheduler_name = self.model.profile_of(id).name.clone();
        let nominated_node = self.nomination(id);
        let pod = &mut self.model.pods[id];
        let Some(wait) = &mut pod.wait else { return };
        wait.sent = Some(message.clone());
        self.effects.push(Effect::Report(Report {
            pod: pod.object.clone(),
            resource_version: pod.resource_version.clone(),
            message,
            is_transition: wait.shown.is_none(),
            nominated_node,
            is_fence: purpose == Purpose::Fence,
            is_recount: purpose == Purpose::Recount,
            scheduler_name,
        }));
    }

    pub(super) fn withdraw_report(&mut self, id: PodId) {
        // It only reads a pod that has none, since a copy of the core clones each pod that it writes to.
        if self.model.pods[id].wait.as_ref().is_some_and(|wait| wait.sent.is_some()) {
            let pod = &mut self.model.pods[id];
            pod.wait.iter_mut().for_each(|wait| wait.sent = None);
            self.effects.push(Effect::Withdraw(pod.object.uid.clone()));
        }
    }

    pub(super) fn report_finished(&mut self, uid: &str, message: Arc<str>, written: bool, now: Timestamp) {
        let Some(pod) = self.model.pods.find(uid).map(|id| &mut self.model.pods[id]) else { return };
        let Some(wait) = &mut pod.wait else { return };
        wait.sent.take_if(|sent| *sent == message);
        if written {
            wait.shown = Some(message);
        } else if let Some(group) = pod.gang.and_then(|gang| self.gangs[gang].group) {
            self.queue.request_review(group, now);
        }
    }

    /// Turns the notices of a pod and of its PodGroup into events, the first time that the pod gets a verdict.
    pub(super) fn send_warnings(&mut self, id: PodId) {
        let pod = &mut self.model.pods[id];
        if let (Some(wait), Some(gang)) = (&mut pod.wait, pod.gang)
            && std::mem::take(&mut wait.warnings_due)
            && (!wait.warnings.is_empty() || self.gangs[gang].may_have_warnings())
        {
            self.warn_of_warnings(id, gang);
        }
    }

    fn warn_of_warnings(&mut self, id: PodId, gang: GangRef) {
        let scheduler_name = self.model.profile_of(id).name.clone();
        let pod = &self.model.pods[id];
        let gang = &mut self.gangs[gang];
        let pod_group_is_due = std::mem::take(&mut gang.warnings_due);

        let mut of_pod = pod.wait.as_ref().map(|wait| wait.warnings.clone()).unwrap_or_default();
        let mut of_pod_group =
            gang.pod_group().map(|pod_group| pod_group.warnings.clone()).unwrap_or_default();
        if let Some(settings) = gang.settings()
            && let (Some(GangPriority::Class(name)), None) =
                (&settings.spec.priority, self.surroundings.asked_priority(settings))
        {
            let message = format!(
                "spec.priorityClassName {name:?} names no PriorityClass; the pods' own priority applies"
            );
            of_pod_group.push(Warning::invalid(reason::fit_for_a_condition(&message)));
        }
        if pod_group_is_due {
            of_pod_group.extend(self.surroundings.priority_warning(gang, &self.model.pods));
        }
        let is_wish = |rule: &GatherRule| !rule.is_required && rule.multiple == 1;
        let disregarded = gang
            .settings()
            .filter(|own| !self.model.profiles[own.profile].coscheduling.aware_network_topology);
        if disregarded.is_some_and(|own| !own.spec.gather.is_empty() && own.spec.gather.iter().all(is_wish)) {
            let message = "the network topology has no effect, since the scheduler's profile does not set awareNetworkTopology";
            let warnings = if gang.pod_group().is_some() { &mut of_pod_group } else { &mut of_pod };
            warnings.push(Warning::unenforced(message.to_owned()));
        }
        let mut warn = |object: &_, subject, warning: &Warning| {
            let (object, scheduler_name) = (Clone::clone(object), scheduler_name.clone());
            self.effects.push(Effect::Warning(WarningEvent {
                object,
                subject,
                warning: warning.clone(),
                scheduler_name,
            }));
        };
        for warning in of_pod.iter().chain(of_pod_group.iter().filter(|warning| warning.is_invalid())) {
            warn(&pod.object, Subject::Pod, warning);
        }
        if let Some(pod_group) = gang.pod_group().filter(|_| pod_group_is_due) {
            of_pod_group
                .iter()
                .for_each(|warning| warn(&pod_group.object, Subject::PodGroup(pod_group.dialect), warning));
        } else {
            gang.warnings_due = pod_group_is_due;
        }
    }
}
