//! Evictions that are decided and that the watch has not shown yet. Their pods already count as leaving, but their
//! grace period begins only when the API server stores the deletion. Until then an eviction can be cancelled.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use foldhash::HashMap;
use jiff::Timestamp;

use crate::{
    base::{FIRST_REPEAT, GroupId, MAX_DELAY, PodId, Timers, after, backoff, earliest},
    cluster::{Changes, Cluster, Context, PodChange, SYSTEM_GRACE},
    gangs::Gangs,
    protocol::{Effect, Evict, EvictOutcome, Outcome},
    reason::{Disruption, JobName},
};

pub(crate) const STALLED: &str = "GangStalled";
/// How long a pod that the API server refused to delete is no victim. Those chosen with it would otherwise be evicted
/// for nothing again and again.
const REFUSAL_BACKOFF: Duration = Duration::from_secs(300);

/// One decision to evict pods.
pub(crate) struct Order {
    pub job: JobName,
    pub disruption: Disruption,
    pub purpose: Purpose,
    pub scheduler_name: Arc<str>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Preemption { by: GroupId, is_system: bool, may_break_gangs: bool },
    Stall,
}

#[derive(Debug, Clone)]
struct Eviction {
    request: Evict,
    purpose: Purpose,
    state: State,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    /// The writer has it, and owes an outcome.
    Sent { failures: u32 },
    /// It has failed, and will be sent again.
    BackingOff { failures: u32 },
    /// It is no longer wanted, but the writer may have sent it. Its outcome will tell.
    Cancelled,
    /// The API server has stored the deletion.
    Deleted,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Evictor {
    evictions: BTreeMap<PodId, Eviction>,
    repeats: Timers<PodId>,
    /// Until when each pod is passed over.
    refused: HashMap<PodId, Timestamp>,
    last_refusal_ends: Option<Timestamp>,
}

impl Evictor {
    pub(crate) fn was_refused(&self, pod: PodId, now: Timestamp) -> bool {
        self.refused.get(&pod).is_some_and(|time| now < *time)
    }

    pub(crate) fn evict(&mut self, pods: &[PodId], order: Order, cx: &mut Context) {
        let Order { job, disruption, purpose, scheduler_name } = order;
        let (reason, event_reason, shortens_grace) = match purpose {
            Purpose::Preemption { is_system, .. } => ("PreemptionByScheduler", "Preempted", is_system),
            Purpose::Stall => (STALLED, STALLED, false),
        };
        for &id in pods {
            let pod = cx.cluster.pod(id);
            let request = Evict {
                pod: pod.object.clone(),
                grace: if shortens_grace { Some(pod.lifecycle.grace.min(SYSTEM_GRACE)) } else { None },
                reason,
                event_reason,
                message: disruption.as_shown_on(&pod.object).to_string().into(),
                scheduler_name: scheduler_name.clone(),
            };
            cx.effects.push(Effect::Evict(request.clone()));
            self.evictions.insert(id, Eviction { request, purpose, state: State::Sent { failures: 0 } });
            cx.cluster.assume_eviction(id, shortens_grace);
        }
        cx.effects.decide(job, Outcome::Evicts(pods.len(), disruption.to_string().into()));
    }

    pub(crate) fn finished(&mut self, uid: &str, outcome: EvictOutcome, cx: &mut Context) {
        let Some(id) = cx.cluster.pods().find(uid) else { return };
        let Some(eviction) = self.evictions.get_mut(&id) else { return };
        match (outcome, eviction.state) {
            (EvictOutcome::Done, _) => {
                eviction.state = State::Deleted;
                self.repeats.cancel(id);
                let grace = eviction.request.grace.unwrap_or(cx.cluster.pod(id).lifecycle.grace);
                cx.cluster.confirm_eviction(id, after(cx.now, grace));
            }
            (EvictOutcome::Unsettled, State::Sent { failures } | State::BackingOff { failures }) => {
                self.back_off(id, failures.saturating_add(1), cx.now);
            }
            (EvictOutcome::Unsettled, State::Cancelled) => self.keep(id, cx.cluster),
            // The outcome before was that of an earlier eviction of this pod, with a longer grace period.
            (EvictOutcome::Unsettled, State::Deleted) => self.back_off(id, 1, cx.now),
            (EvictOutcome::Refused(error), _) => {
                self.keep(id, cx.cluster);
                self.last_refusal_ends = Some(after(cx.now, REFUSAL_BACKOFF));
                self.refused.insert(id, after(cx.now, REFUSAL_BACKOFF));
                cx.effects.decide(JobName::of_pod(&cx.cluster.pod(id).object), Outcome::CannotEvict(error));
            }
        }
    }

    /// Cancels the chosen evictions whose deletions are not stored yet. Returns whether there were any.
    pub(crate) fn cancel(&mut self, is_chosen: impl Fn(PodId, Purpose) -> bool, cx: &mut Context) -> bool {
        let is_open =
            |eviction: &Eviction| matches!(eviction.state, State::Sent { .. } | State::BackingOff { .. });
        let chosen = self.evictions.iter().filter(|(id, own)| is_open(own) && is_chosen(**id, own.purpose));
        let pods: Vec<_> = chosen.map(|(id, _)| *id).collect();
        for &id in &pods {
            self.cancel_one(id, cx);
        }
        !pods.is_empty()
    }

    /// Ends the evictions that the watch has shown to be done, or to be needless.
    pub(crate) fn observe(&mut self, changes: &Changes, cx: &mut Context) {
        if self.evictions.is_empty() && self.refused.is_empty() {
            return;
        }
        for (id, change) in &changes.pods {
            // An update that ends a pod without a gang also removes it.
            let (pod, is_removed) = match (change, cx.cluster.pods().get(*id)) {
                (PodChange::Updated(_), Some(pod)) => (pod, false),
                (PodChange::Removed(pod), _) => (&**pod, true),
                _ => continue,
            };
            if is_removed || (self.evictions.contains_key(id) && !pod.is_being_evicted()) {
                let state = self.end(*id);
                // A pod that has ended by itself keeps its logs.
                if matches!(state, Some(State::Sent { .. })) && pod.place.has_ended() && !pod.is_terminating()
                {
                    cx.effects.push(Effect::CancelEviction(pod.object.uid.clone()));
                }
            }
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        earliest([self.repeats.next(), self.last_refusal_ends])
    }

    /// Sends failed evictions again. Call it on refreshed gangs, since only then is it known which are still wanted.
    pub(crate) fn tick(&mut self, gangs: &Gangs, cx: &mut Context) {
        if self.last_refusal_ends.take_if(|time| *time <= cx.now).is_some() {
            cx.cluster.touch_victims();
        }
        while let Some(id) = self.repeats.pop_due(cx.now) {
            let Some(eviction) = self.evictions.get_mut(&id) else { continue };
            let State::BackingOff { failures } = eviction.state else { continue };
            let keeps_minimums = matches!(
                eviction.purpose,
                Purpose::Preemption { is_system: false, may_break_gangs: false, .. }
            );
            // It was above its gang's minimum when it was chosen, but a sibling may have ended since.
            if keeps_minimums && is_needed_by_its_gang(id, gangs, cx.cluster) {
                self.cancel_one(id, cx);
            } else {
                eviction.state = State::Sent { failures };
                cx.effects.push(Effect::Evict(eviction.request.clone()));
            }
        }
    }

    fn back_off(&mut self, id: PodId, failures: u32, now: Timestamp) {
        if let Some(eviction) = self.evictions.get_mut(&id) {
            eviction.state = State::BackingOff { failures };
            self.repeats.set(id, after(now, backoff(FIRST_REPEAT, MAX_DELAY, failures)));
        }
    }

    fn cancel_one(&mut self, id: PodId, cx: &mut Context) {
        let Some(eviction) = self.evictions.get_mut(&id) else { return };
        cx.effects.push(Effect::CancelEviction(eviction.request.pod.uid.clone()));
        match eviction.state {
            State::Sent { .. } => eviction.state = State::Cancelled,
            State::BackingOff { .. } => self.keep(id, cx.cluster),
            State::Cancelled | State::Deleted => {}
        }
    }

    /// The pod stays after all.
    fn keep(&mut self, id: PodId, cluster: &mut Cluster) {
        self.end(id);
        cluster.forget_eviction(id);
    }

    fn end(&mut self, id: PodId) -> Option<State> {
        self.repeats.cancel(id);
        self.refused.remove(&id);
        self.evictions.remove(&id).map(|eviction| eviction.state)
    }
}

/// Whether the other running members fall short of the minimum of the pod's gang or role.
fn is_needed_by_its_gang(id: PodId, gangs: &Gangs, cluster: &Cluster) -> bool {
    let pod = cluster.pod(id);
    let Some(gang) = gangs.of_pod(pod) else { return false };
    let Some(spec) = gang.spec() else { return true };
    let running = gang.pods(cluster).filter(|other| other.runs());
    let in_role = running.clone().filter(|other| other.role() == pod.role());
    let role_minimum = pod.role().and_then(|role| spec.role_minimums.get(role));
    running.count() < spec.min_members as usize
        || role_minimum.is_some_and(|minimum| in_role.count() < *minimum as usize)
}
