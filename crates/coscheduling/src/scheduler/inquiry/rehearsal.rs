//! Playing the queue forward on a copy, in which every write succeeds at once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use lockstep_apis::{explain::PodPlacement, meta::Uid};

use super::{InquiryError, Patience};
use crate::{
    decision::Outcome,
    effect::Effect,
    event::{BindOutcome, EvictOutcome},
    gang::GroupId,
    model::PodId,
    plan::Demand,
    scheduler::Scheduler,
};

/// How often victims exit. Each round can let further groups preempt.
const MAX_ROUNDS: usize = 64;

/// The waiting pods that a rehearsal is about. Their groups search for victims at once, and those exit.
pub(super) type Wanted = BTreeSet<Uid>;

#[derive(Default)]
pub(super) struct Rehearsal {
    /// By the subject of the decision.
    pub victims: BTreeMap<Arc<str>, Vec<PodPlacement>>,
    /// The wanted pods that had no node until others exited.
    pub delayed: BTreeSet<Uid>,
}

impl Scheduler {
    /// Tries groups until none is left to try.
    pub(super) fn rehearse(
        &mut self,
        wanted: &Wanted,
        now: Timestamp,
        patience: Patience,
    ) -> Result<Rehearsal, InquiryError> {
        let mut rehearsal = Rehearsal::default();
        for _ in 0..MAX_ROUNDS {
            while let Some((group, demand)) = self.next_turn(now, patience)? {
                if self.has_any(&demand, wanted) {
                    self.contests.end_pause();
                }
                self.try_group(group, &demand, now);
                self.note_victims(&mut rehearsal);
            }
            let is_wanted = |group: &GroupId| {
                self.is_preempting(*group)
                    && self.queue.demand(*group).is_some_and(|own| self.has_any(own, wanted))
            };
            let awaited =
                self.queue.groups().filter(is_wanted).flat_map(|group| self.contests.awaited_by(group));
            let exits: BTreeSet<_> = awaited.filter_map(|uid| self.model.pods.find(uid)).collect();
            if exits.is_empty() {
                break;
            }
            let waits =
                |uid: &&Uid| self.model.pods.find(uid).is_some_and(|pod| self.model.pods.seat(pod).is_none());
            rehearsal.delayed.extend(wanted.iter().filter(waits).cloned());
            exits.into_iter().for_each(|pod| self.remove_pod(pod, now));
        }
        Ok(rehearsal)
    }

    /// Tries the groups whose turn comes first, and says whether this one then fits. Also returns the pods that
    /// those have placed.
    pub(super) fn fits_in_its_turn(
        &mut self,
        group: GroupId,
        now: Timestamp,
        patience: Patience,
    ) -> Result<(bool, Vec<PodId>), InquiryError> {
        let mut placed = Vec::new();
        while let Some((next, demand)) = self.next_turn(now, patience)? {
            if next == group {
                return Ok((self.plan(group, &demand, now).is_ok(), placed));
            }
            if self.queue.rank(next) > self.queue.rank(group) {
                break;
            }
            self.try_group(next, &demand, now);
            let members = demand.classes.iter().flat_map(|class| &class.pods);
            placed.extend(members.filter(|pod| self.model.pods.seat(**pod).is_some()));
        }
        Ok((false, placed))
    }

    fn next_turn(
        &mut self,
        now: Timestamp,
        patience: Patience,
    ) -> Result<Option<(GroupId, Arc<Demand>)>, InquiryError> {
        loop {
            if !patience() {
                return Err(InquiryError::OutOfTime);
            }
            for pod in self.commits.sent() {
                self.bind_finished(&self.model.pods[pod].object.uid.clone(), BindOutcome::Bound, now);
            }
            for effect in self.take_effects() {
                if let Effect::Evict(evict) = effect {
                    self.evict_finished(&evict.pod.uid, EvictOutcome::Done, now);
                }
            }
            let may_try = self.catch_up(now).is_some();
            // Pods are told nothing, and what the last step decided is of no interest to the next.
            while self.queue.reviews.pop_due(now).is_some() {}
            _ = (self.take_effects(), self.take_decisions());
            match self.queue.head() {
                Some(head) if may_try => return Ok(Some(head)),
                None if self.commits.sent().is_empty()
                    && self.next_deadline().is_none_or(|time| time > now) =>
                {
                    return Ok(None);
                }
                _ => {}
            }
        }
    }

    fn has_any(&self, demand: &Demand, wanted: &Wanted) -> bool {
        let mut members = demand.classes.iter().flat_map(|class| &class.pods);
        members.any(|pod| wanted.contains(&self.model.pods[*pod].object.uid))
    }

    fn note_victims(&mut self, rehearsal: &mut Rehearsal) {
        let decisions = self.take_decisions().into_iter();
        for decision in decisions.filter(|decision| matches!(decision.outcome, Outcome::Evicts(..))) {
            let evicted = self.effects.iter().filter_map(|effect| match effect {
                Effect::Evict(evict) => self.seat_of(self.model.pods.find(&evict.pod.uid)?),
                _ => None,
            });
            rehearsal.victims.entry(decision.subject).or_default().extend(evicted);
        }
    }

    pub(super) fn seat_of(&self, pod: PodId) -> Option<PodPlacement> {
        let pod = &self.model.pods[pod];
        Some(PodPlacement {
            namespace: pod.object.namespace.to_string(),
            name: pod.object.name.to_string(),
            node: self.model.cluster.name(pod.place.node()?).to_string(),
        })
    }
}
