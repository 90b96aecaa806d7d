//! Each unbound pod's `PodScheduled=False` condition: what it shows, and what is on its way there.

use std::sync::Arc;

use lockstep_apis::explain::Cause;

use super::warnings::Warnings;
use crate::{
    base::{PodId, SideTable},
    binder::BindNews,
    cluster::{Changes, Cluster, Context, Pod, PodChange},
    gangs::Gangs,
    policy::Policy,
    protocol::{Condition, Effect},
    reason::Reason,
};

/// A reason with its words, which the pods of a gang share.
#[derive(Debug)]
pub(crate) struct Message {
    pub reason: Reason,
    pub text: Arc<str>,
}

impl Message {
    pub(super) fn new(reason: Reason) -> Arc<Self> {
        Arc::new(Self { text: reason.message(), reason })
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Conditions {
    pods: SideTable<PodId, PodStatus>,
    warnings: Warnings,
}

#[derive(Debug, Clone, Default)]
struct PodStatus {
    /// A message that the writer has, and owes an outcome for.
    sent: Option<Arc<Message>>,
    /// The last one that was written, or found to be shown already.
    known: Option<Arc<Message>>,
    /// Whether the warnings about the pod still have to become events.
    are_warnings_due: bool,
}

/// Which pods that already show a message may get another.
#[derive(Clone, Copy)]
pub(super) struct Rewrites {
    /// Whether their group's pace allows any.
    pub is_due: bool,
    /// Whether new counts are reason enough.
    pub with_counts: bool,
}

/// Why a condition is written.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    News,
    CountOnly,
    Fence,
}

impl Conditions {
    pub(super) fn message_on<'a>(&'a self, id: PodId, cluster: &'a Cluster) -> Option<&'a Arc<str>> {
        let sent = self.pods.get(id)?.sent.as_ref();
        sent.map(|sent| &sent.text).or(cluster.pod(id).wait.as_ref()?.shown.as_ref())
    }

    pub(super) fn observe(&mut self, changes: &Changes, gangs: &Gangs, policy: &Policy, cx: &mut Context) {
        self.warnings.observe(changes);
        for &(id, ref change) in &changes.pods {
            let (pod, old) = match (change, cx.cluster.pods().get(id)) {
                (PodChange::Removed(pod), _) => (&**pod, None),
                (PodChange::Updated(old), Some(pod)) => (pod, old.wait.as_ref()),
                (PodChange::Added | PodChange::Confirmed { .. }, Some(pod)) => (pod, None),
                (PodChange::Assumed, Some(_)) => {
                    self.send_warnings(id, gangs, policy, cx);
                    self.cancel(id, cx);
                    continue;
                }
                _ => continue,
            };
            let wait = if matches!(change, PodChange::Removed(_)) { None } else { pod.wait.as_ref() };
            if (wait.is_none() || pod.is_terminating()) && self.take_sent(id) {
                cx.effects.push(Effect::CancelCondition(pod.object.uid.clone()));
            }
            let notice = |pod: &Pod| pod.adoption().and_then(|adoption| adoption.notice.clone());
            let has_new_notice = matches!(change, PodChange::Updated(old) if notice(old) != notice(pod));
            match (wait, old) {
                (None, _) => _ = self.pods.remove(id),
                // A pod that already shows a condition got its warnings from an earlier scheduler.
                (Some(wait), None) => {
                    self.pods.insert(
                        id,
                        PodStatus { are_warnings_due: wait.shown.is_none(), ..PodStatus::default() },
                    );
                }
                (Some(wait), Some(old)) => {
                    if (wait.warnings != old.warnings || has_new_notice)
                        && let Some(status) = self.pods.get_mut(id)
                    {
                        status.are_warnings_due = true;
                    }
                }
            }
        }
    }

    pub(super) fn observe_bind(
        &mut self,
        id: PodId,
        news: BindNews,
        gangs: &Gangs,
        policy: &Policy,
        cx: &mut Context,
    ) {
        match news {
            BindNews::Sending => self.cancel(id, cx),
            // The error may differ with every failure, and one is enough.
            BindNews::Waits(Reason::RepeatingBind { .. })
                if matches!(self.reason_on(id, cx.cluster), Some(Reason::RepeatingBind { .. })) => {}
            BindNews::Waits(reason) => self.say(id, Message::new(reason), gangs, policy, cx),
            BindNews::Fence { node, failure } => {
                let fence = |again| {
                    Message::new(Reason::GivingUpBind { node: node.clone(), failure: failure.clone(), again })
                };
                let shown = cx.cluster.pod(id).wait.as_ref().and_then(|wait| wait.shown.as_ref());
                let message = fence(shown == Some(&fence(false).text));
                self.write(id, message, Purpose::Fence, cx);
            }
        }
    }

    /// Gives a pod its group's reason. Returns `false` if that has to wait until a rewrite is due.
    pub(super) fn update(
        &mut self,
        id: PodId,
        message: Arc<Message>,
        rewrites: Rewrites,
        gangs: &Gangs,
        policy: &Policy,
        cx: &mut Context,
    ) -> bool {
        if self.message_on(id, cx.cluster).is_none_or(|current| *current == message.text) {
            self.say(id, message, gangs, policy, cx);
            return true;
        }
        let (old, new) = (self.reason_on(id, cx.cluster), &message.reason);
        let is_count_only = match old {
            Some(old) => old.differs_only_in_counts(new),
            // After a failover the counts of most pods are out of date, and all of those writes can wait.
            None => {
                matches!(new.cause(), Cause::NoRoom | Cause::TooFewPods)
                    && cx.cluster.pod(id).nominated_node_name().is_none()
            }
        };
        let is_worth_a_write =
            !old.is_some_and(|old| old.both_blame_draining(new) || (is_count_only && !rewrites.with_counts));
        // Evictions wait for a nomination to be stored.
        if is_worth_a_write && !rewrites.is_due && new.nominated_node().is_none() {
            return false;
        }
        self.send_warnings(id, gangs, policy, cx);
        if is_worth_a_write {
            self.write(id, message, if is_count_only { Purpose::CountOnly } else { Purpose::News }, cx);
        }
        true
    }

    /// Makes a pod show a message at once, unless it does.
    pub(super) fn say(
        &mut self,
        id: PodId,
        message: Arc<Message>,
        gangs: &Gangs,
        policy: &Policy,
        cx: &mut Context,
    ) {
        self.send_warnings(id, gangs, policy, cx);
        if self.message_on(id, cx.cluster) != Some(&message.text)
            || self.shows_another_reason(id, &message, cx.cluster)
        {
            self.write(id, message, Purpose::News, cx);
        } else if self.reason_on(id, cx.cluster).is_none()
            && let Some(status) = self.pods.get_mut(id)
        {
            status.known = Some(message);
        }
    }

    pub(super) fn finished(&mut self, id: PodId, text: Arc<str>, is_written: bool, cluster: &mut Cluster) {
        let Some(status) = self.pods.get_mut(id) else { return };
        let sent = status.sent.take_if(|sent| sent.text == text);
        if is_written {
            if let Some(sent) = &sent {
                cluster.set_nominated_node_name(id, sent.reason.nominated_node().cloned());
            }
            cluster.set_condition(id, sent.as_ref().map(|sent| sent.reason.wait_reason()), text);
            status.known = sent;
        }
    }

    /// Another scheduler may have written the same message with the reason `Unschedulable`.
    fn shows_another_reason(&self, id: PodId, message: &Message, cluster: &Cluster) -> bool {
        self.pods.get(id).is_some_and(|status| status.sent.is_none())
            && cluster
                .pod(id)
                .wait
                .as_ref()
                .is_some_and(|wait| wait.shown_reason != message.reason.wait_reason())
    }

    /// The reason behind [`message_on`](Self::message_on). `None` also for a message that a predecessor wrote.
    fn reason_on(&self, id: PodId, cluster: &Cluster) -> Option<&Reason> {
        let status = self.pods.get(id)?;
        let message = status.sent.as_ref().or(status.known.as_ref())?;
        if self.message_on(id, cluster) == Some(&message.text) { Some(&message.reason) } else { None }
    }

    fn write(&mut self, id: PodId, message: Arc<Message>, purpose: Purpose, cx: &mut Context) {
        let pod = cx.cluster.pod(id);
        let (Some(status), Some(wait)) = (self.pods.get_mut(id), &pod.wait) else { return };
        cx.effects.push(Effect::Condition(Condition {
            pod: pod.object.clone(),
            resource_version: pod.resource_version.clone(),
            reason: message.reason.wait_reason(),
            message: message.text.clone(),
            is_transition: wait.shown.is_none(),
            nominated_node: message.reason.nominated_node().cloned(),
            is_fence: purpose == Purpose::Fence,
            is_count_only: purpose == Purpose::CountOnly,
            scheduler_name: cx.cluster.profile_of(id).name.clone(),
        }));
        status.sent = Some(message);
    }

    /// Takes back a condition that may not be written yet.
    fn cancel(&mut self, id: PodId, cx: &mut Context) {
        if self.take_sent(id) {
            cx.effects.push(Effect::CancelCondition(cx.cluster.pod(id).object.uid.clone()));
        }
    }

    fn take_sent(&mut self, id: PodId) -> bool {
        // Reading first spares a sandbox the copy of a chunk that it would not change.
        self.pods.get(id).is_some_and(|status| status.sent.is_some())
            && self.pods.get_mut(id).is_some_and(|status| status.sent.take().is_some())
    }

    /// Turns the warnings about a pod and its PodGroup into events, the first time that the pod gets a verdict.
    fn send_warnings(&mut self, id: PodId, gangs: &Gangs, policy: &Policy, cx: &mut Context) {
        if let Some(status) = self.pods.get_mut(id)
            && std::mem::take(&mut status.are_warnings_due)
        {
            self.warnings.send(id, gangs, policy, cx);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Bench, pod};

    #[test]
    fn a_new_amount_waits_for_its_turn_and_is_marked_as_only_a_count() {
        let (mut bench, mut conditions, policy) = (Bench::new(1), Conditions::default(), Policy::default());
        let id = bench.apply(pod("a", 1));
        let (changes, gangs) = (bench.changes(), bench.gangs.clone());
        conditions.observe(&changes, &gangs, &policy, &mut bench.context());
        let mut is_count_only = |resource: &str, free, is_due| {
            let reason = Reason::NoRoomForMinResources {
                gang: "ml/g".into(),
                resource: resource.into(),
                needed: 16_000,
                free,
            };
            let rewrites = Rewrites { is_due, with_counts: true };
            conditions.update(id, Message::new(reason), rewrites, &gangs, &policy, &mut bench.context());
            let [Effect::Condition(condition)] = &bench.effects.take_writes()[..] else { return None };
            Some(condition.is_count_only)
        };
        assert_eq!(is_count_only("cpu", 9000, false), Some(false));
        assert_eq!(is_count_only("cpu", 9000, true), None);
        assert_eq!(is_count_only("cpu", 9500, false), None);
        assert_eq!(is_count_only("cpu", 9500, true), Some(true));
        assert_eq!(is_count_only("memory", 9500, true), Some(false));
    }
}
