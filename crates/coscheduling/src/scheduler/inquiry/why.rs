//! Why a job waits.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use fixedbitset::FixedBitSet;
use jiff::Timestamp;
use lockstep_apis::explain::{
    BlockingHold, Cause, Explanation, Job, Kind as JobKind, MemberState, Shortage, ShortageKind,
};

use super::{InquiryError, Patience, Snapshot, Subject, remedies::Patient};
use crate::{
    arena::Id,
    gang::GroupId,
    hold::Owner,
    model::PodId,
    plan::{self, Demand, Gap},
    reason::{self, Kind, counted},
    scheduler::Scheduler,
};

/// The length of each list in an answer.
const MAX_LISTED: usize = 10;

impl Snapshot {
    /// Why a job waits, and what would start it. `name` is a gang's, or else a pod's.
    pub fn why(
        &mut self,
        namespace: &str,
        name: &str,
        patience: Patience,
    ) -> Result<Explanation, InquiryError> {
        let has_moved = self.has_moved(namespace, name)?;
        let core = match &mut self.untried {
            Some(untried) if has_moved => untried,
            _ => &mut self.core,
        };
        let subject = core.find_subject(namespace, name)?;
        Ok(core.explain(subject, self.now, patience))
    }
}

impl Scheduler {
    pub(super) fn explain(&mut self, subject: Subject, now: Timestamp, patience: Patience) -> Explanation {
        let ((cause, text), order) = (self.cause(subject, now), self.queue.in_order());
        let group = self.group_of(subject).filter(|_| cause != Cause::NotWaiting);
        let place = order.iter().position(|own| Some(*own) == group);
        let mut answer = Explanation {
            time: now,
            entry: self.entry(subject, place),
            cause,
            text,
            ..Explanation::default()
        };
        let Some(group) = group else { return answer };
        answer.unresolvable = self.obstacles(group);

        let groups_ahead = order.iter().enumerate().take(place.unwrap_or(0));
        let ahead = groups_ahead.flat_map(|(place, own)| self.subjects_in(*own).map(move |job| (job, place)));
        let ahead: Vec<_> = ahead.collect();
        answer.ahead_count = ahead.len();
        answer.ahead =
            ahead.iter().take(MAX_LISTED).map(|(job, place)| self.entry(*job, Some(*place))).collect();
        if let Some(demand) = self.queue.demand(group).filter(|_| cause == Cause::NoRoom).cloned() {
            self.explain_lack_of_room(&mut answer, group, demand, patience);
        }
        answer
    }

    /// The sentence is the one that its waiting pods show, or are about to.
    pub(super) fn cause(&mut self, subject: Subject, now: Timestamp) -> (Cause, String) {
        let (job, pods) = (self.job(subject), self.pods_of(subject));
        let group = self.group_of(subject);
        let (kind, messages) = group.map(|group| self.verdict(group, now)).unwrap_or_default();
        let has_started = self.gang_of(subject).is_none_or(|gang| self.gangs[gang].satisfied);
        let own = messages.iter().find(|(pod, _)| pods.binary_search(pod).is_ok());
        let this = &*self;
        let with = |state| pods.iter().filter(move |pod| this.member_state(**pod) == state);
        let count = |state| with(state).count();

        if let (Some(kind), Some((_, text))) = (kind, own.or(messages.first().filter(|_| !has_started))) {
            let cause = match kind {
                Kind::Settings => Cause::Settings,
                Kind::Sibling => Cause::Sibling,
                Kind::TooFewPods => Cause::TooFewPods,
                Kind::NoRoom => Cause::NoRoom,
                Kind::Preempting => return (Cause::Preempting, reason::preempting(&job.to_string(), None)),
            };
            return (cause, text.to_string());
        }
        let waiting = group.into_iter().flat_map(|group| self.waiting_members(group));
        let waiting: Vec<_> = waiting.filter(|(pod, _)| pods.binary_search(pod).is_ok()).collect();
        let [gated, elsewhere, bound] =
            [MemberState::Gated, MemberState::Elsewhere, MemberState::Bound].map(count);
        match (with(MemberState::Binding).next(), waiting.iter().map(|(_, unresolvable)| unresolvable).min())
        {
            (Some(_), _) => {
                let shown = with(MemberState::Binding).find_map(|pod| self.message_on(*pod));
                (
                    Cause::Starting,
                    shown.map_or(format!("{job} has its nodes, and is being bound"), Arc::to_string),
                )
            }
            (None, Some(None)) => (Cause::Starting, format!("{job} fits, and is about to be tried")),
            (None, Some(Some(unresolvable))) => {
                (Cause::BlockedPod, reason::fit_for_a_condition(unresolvable))
            }
            _ if gated > 0 => (Cause::BlockedPod, held_by_gates(&job, gated)),
            _ if elsewhere > 0 => {
                let text = format!(
                    "{job} has {} with another scheduler's spec.schedulerName",
                    counted(elsewhere, "unbound pod")
                );
                (Cause::NotWaiting, text)
            }
            _ if bound > 0 => {
                (Cause::NotWaiting, format!("{job} does not wait: it has {} bound", counted(bound, "pod")))
            }
            _ if pods.is_empty() => (Cause::TooFewPods, format!("{job} has a PodGroup, and no pods yet")),
            _ => {
                (Cause::NotWaiting, format!("{job} does not wait: its pods have ended, or are being deleted"))
            }
        }
    }

    fn obstacles(&self, group: GroupId) -> Vec<String> {
        let mut by_text: BTreeMap<String, Vec<PodId>> = BTreeMap::new();
        for (pod, unresolvable) in self.waiting_members(group).filter_map(|(pod, own)| Some((pod, own?))) {
            by_text.entry(unresolvable).or_default().push(pod);
        }
        let sentence = |(unresolvable, pods): (String, Vec<PodId>)| {
            let more = if pods.len() > 1 { format!(" and {} more", pods.len() - 1) } else { String::new() };
            reason::fit_for_a_condition(&format!(
                "pod {}{more}: {unresolvable}",
                self.model.pods[pods[0]].object
            ))
        };
        by_text.into_iter().take(MAX_LISTED).map(sentence).collect()
    }

    fn explain_lack_of_room(
        &mut self,
        answer: &mut Explanation,
        group: GroupId,
        demand: Arc<Demand>,
        patience: Patience,
    ) {
        let now = answer.time;
        let mut diagnosis = self.as_explained(group, &demand, Gap::Unsure, now, |this, _| {
            plan::diagnose(&demand, &mut this.model, &mut this.views, &this.holds)
        });
        (answer.shapes, answer.shortage) = (std::mem::take(&mut diagnosis.shapes), diagnosis.shortage.take());
        answer.holds = self.blockers(group, &demand, now);
        answer.fits_without_holds = !answer.holds.is_empty()
            && self.with_holds_lifted(
                group,
                |_| true,
                |this| plan::plan(&demand, &mut this.model, &mut this.views).is_ok(),
            );

        if answer.fits_without_holds {
            let text = "there is room, but it is held for others".to_owned();
            answer.shortage = Some(Shortage { scarcity: ShortageKind::Held, text, ..Shortage::default() });
        }

        let mut patient = Patient {
            core: self,
            group,
            demand: demand.clone(),
            diagnosis: &diagnosis,
            now,
            patience,
            could_fit: false,
        };
        let [ending, others @ ..] = [
            Patient::jobs_ending,
            Patient::toleration,
            Patient::wider_selector,
            Patient::wider_topology,
            Patient::more_nodes,
        ]
        .map(|seek| if patience() { seek(&mut patient) } else { Err(InquiryError::OutOfTime) });
        answer.never_fits = ending == Ok(None)
            && !patient.could_fit
            && self.with_holds_lifted(
                group,
                |_| true,
                |this| plan::never_fits(&demand, &mut this.model, &mut this.views),
            );
        answer.holds.retain(|_| !answer.never_fits);
        for found in [ending].into_iter().chain(others) {
            answer.is_cut_short |= found.is_err();
            answer.remedies.extend(found.into_iter().flatten());
        }
    }

    /// The holds that the group must respect, on nodes that it could use.
    fn blockers(&mut self, group: GroupId, demand: &Demand, now: Timestamp) -> Vec<BlockingHold> {
        let mut usable = FixedBitSet::new();
        demand
            .classes
            .iter()
            .for_each(|class| usable.union_with(&self.views.of(class.shape, &self.model).admitted));
        let is_open = self.holds_open_to(group, demand, now);
        let is_own = |owner| match owner {
            Owner::Started(gang) => self.gangs[gang].group == Some(group),
            Owner::Members(own) | Owner::Beyond(own) => own == group,
        };
        let mut blockers: BTreeMap<_, BlockingHold> = BTreeMap::new();
        for (owner, hold) in self.holds.iter().filter(|(owner, hold)| !is_own(*owner) && !is_open(&hold.wish))
        {
            let namespace = match owner {
                Owner::Started(gang) => self.job(Subject::Gang(gang)).namespace,
                Owner::Members(group) | Owner::Beyond(group) => self.namespace_of(group).to_string(),
            };
            let (owner, purpose, deadline) = (self.owner_name(owner), hold.wish.purpose, hold.wish.deadline);
            let blocker = blockers.entry((owner.clone(), purpose)).or_insert(BlockingHold {
                owner,
                namespace,
                purpose,
                deadline,
                ..BlockingHold::default()
            });
            blocker.nodes += hold.claims.keys().filter(|node| usable.contains(node.index())).count();
        }
        let mut blockers: Vec<_> = blockers.into_values().filter(|blocker| blocker.nodes > 0).collect();
        blockers.sort_by_key(|blocker| Reverse(blocker.nodes));
        blockers.truncate(MAX_LISTED);
        blockers
    }
}

/// The scheduler may not write to a gated pod, so no pod shows this.
pub(super) fn held_by_gates(job: &Job, gated: usize) -> String {
    let part =
        if job.kind == JobKind::Pod { String::new() } else { format!("{} of ", counted(gated, "pod")) };
    format!("scheduling gates hold {part}{job}; whoever set them removes them")
}
