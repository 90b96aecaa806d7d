//! What would become of jobs that wait, or that do not exist yet.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use lockstep_apis::{
    explain::{Forecast, Job, JobForecast, Kind, Outcome},
    meta::Uid,
    object::Object,
    pod::Pod,
    text::clip,
};

use super::{InquiryError, Patience, Snapshot, gang_job, rehearsal::Rehearsal};
use crate::{
    gang::{Numbered, needs_no_quorum},
    scheduler::Scheduler,
};

/// How many of the jobs that would wait get a full explanation.
const MAX_EXPLAINED: usize = 3;

/// The pods of one job that are asked about.
#[derive(Default)]
struct Question {
    pods: Vec<Uid>,
    /// Whether its gang runs, so that each pod counts by itself.
    is_surplus: bool,
    /// The scheduler that one of them asks for, if that is not ours.
    stranger: Option<String>,
}

type Questions = BTreeMap<Job, Question>;

impl Snapshot {
    /// What would become of these objects if they were created now. The snapshot stays as it is.
    pub fn fit(
        &mut self,
        objects: Vec<Object>,
        mut notes: Vec<String>,
        patience: Patience,
    ) -> Result<Forecast, InquiryError> {
        let pods = || {
            objects
                .iter()
                .filter_map(|object| if let Object::Pod(pod) = object { Some(&**pod) } else { None })
        };
        self.core.check_names(pods())?;
        let questions = self.core.questions_about(pods());
        for job in questions.keys().filter(|job| job.kind == Kind::Gang) {
            let known = self.core.find_subject(&job.namespace, &job.name).ok();
            if known
                .is_some_and(|known| self.core.entry(known, None).pods > 0 && self.core.job(known) == *job)
            {
                notes.push(format!("{job} has pods already, and the new ones would join them"));
            }
        }

        let mut copy = self.core.clone();
        for mut object in objects {
            // Applying a PodGroup that exists edits it.
            if let Object::PodGroup(new) = &mut object
                && let Some(old) =
                    copy.gangs.find(&new.gang()).and_then(|id| copy.gangs[id].pod_groups.get(&new.dialect))
            {
                (new.object, new.created) = (old.object.clone(), old.created);
            }
            copy.take_object(object, self.now);
        }
        let mut forecast = copy.forecast(questions, MAX_EXPLAINED, self.now, patience)?;
        forecast.notes = notes;
        Ok(forecast)
    }

    /// Schedules all that waits, as far as it goes, and says what became of it. The snapshot then shows the result.
    pub fn run(&mut self, patience: Patience) -> Forecast {
        let (core, now) = (&mut self.core, self.now);
        core.catch_up(now);
        let mut questions = Questions::new();
        for (id, pod) in core.model.pods.iter().filter(|(_, pod)| pod.is_waiting()) {
            let question = questions.entry(core.job(core.subject_of(id))).or_default();
            question.pods.push(pod.object.uid.clone());
            question.is_surplus = pod.gang.is_some_and(|gang| needs_no_quorum(&core.gangs[gang]));
        }
        let forecast = core.forecast(questions, 0, now, patience);
        let groups: Vec<_> = core.queue.groups().collect();
        groups.into_iter().take_while(|_| patience()).for_each(|group| core.review(group, now));
        forecast.unwrap_or_else(|error| Forecast {
            time: now,
            notes: vec![error.to_string()],
            ..Forecast::default()
        })
    }
}

impl Scheduler {
    /// Only a gang's pods show whether their Job exists.
    fn check_names<'a>(&self, pods: impl Iterator<Item = &'a Pod>) -> Result<(), InquiryError> {
        let (mut names, mut controllers) = (BTreeSet::new(), BTreeMap::new());
        for Pod { object, owners, .. } in pods {
            names.insert((&object.name, &object.namespace));
            let own = owners.iter().filter(|owner| owner.controller);
            controllers.extend(own.map(|owner| ((&owner.name, &owner.kind, &object.namespace), &owner.uid)));
        }
        for (_, pod) in self.model.pods.iter() {
            let namespace = &pod.object.namespace;
            if names.contains(&(&pod.object.name, namespace)) {
                return Err(InquiryError::Exists(format!("pod {}", pod.object)));
            }
            if let Some(owner) = pod.controller().filter(|_| !pod.terminating)
                && controllers
                    .get(&(&owner.name, &owner.kind, namespace))
                    .is_some_and(|uid| **uid != owner.uid)
            {
                return Err(InquiryError::Exists(format!("{} {namespace}/{}", owner.kind, owner.name)));
            }
        }
        Ok(())
    }

    fn questions_about<'a>(&self, pods: impl Iterator<Item = &'a Pod>) -> Questions {
        let mut questions = Questions::new();
        for pod in pods {
            let (gang, object) = (pod.membership.as_ref().map(|own| &own.gang), &pod.object);
            let alone = || Job {
                namespace: object.namespace.to_string(),
                name: object.name.to_string(),
                kind: Kind::Pod,
            };
            let question = questions.entry(gang.map_or_else(alone, gang_job)).or_default();
            question.pods.push(object.uid.clone());
            question.is_surplus =
                gang.and_then(|id| self.gangs.find(id)).is_some_and(|id| needs_no_quorum(&self.gangs[id]));
            if pod.node_name.is_none() && self.model.profiles.find(&pod.scheduler_name).is_none() {
                question.stranger = Some(clip(&pod.scheduler_name, 253));
            }
        }
        questions
    }

    fn forecast(
        &mut self,
        questions: Questions,
        explanations: usize,
        now: Timestamp,
        patience: Patience,
    ) -> Result<Forecast, InquiryError> {
        let wanted = questions.values().flat_map(|question| question.pods.iter().cloned()).collect();
        let mut rehearsal = self.rehearse(&wanted, now, patience)?;
        let mut jobs: Vec<_> =
            questions.iter().map(|(job, own)| self.fate(job, own, &mut rehearsal)).collect();
        let mut explained = Vec::new();
        for (index, question) in questions.into_values().enumerate() {
            if jobs[index].outcome != Outcome::Waits {
                continue;
            }
            let subject = question
                .pods
                .iter()
                .find_map(|uid| self.model.pods.find(uid))
                .map(|pod| self.subject_of(pod));
            jobs[index].reason = match (question.stranger, subject) {
                (Some(name), _) => Some(self.not_ours(&name)),
                (None, Some(subject)) if patience() => {
                    explained.push((index, subject));
                    Some(self.cause(subject, now).1)
                }
                _ => None,
            };
        }
        // These come last, since they are what may be cut short.
        for (index, subject) in explained.into_iter().take(explanations) {
            jobs[index].explanation = Some(self.explain(subject, now, patience));
        }
        Ok(Forecast {
            time: now,
            starts: jobs.iter().all(|fate| fate.outcome != Outcome::Waits),
            jobs,
            ..Forecast::default()
        })
    }

    fn fate(&self, job: &Job, question: &Question, rehearsal: &mut Rehearsal) -> JobForecast {
        let pods = question.pods.iter().filter_map(|uid| self.model.pods.find(uid));
        let mut placed: Vec<_> = pods.filter_map(|pod| self.seat_of(pod)).collect();
        placed.sort_by(|one, other| Numbered(&one.name).cmp(&Numbered(&other.name)));
        let needed = if question.is_surplus { question.pods.len() } else { 1 };
        let prompt = question.pods.iter().filter(|uid| !rehearsal.delayed.contains(*uid)).count();
        let outcome = match (placed.len() >= needed, prompt >= needed) {
            (false, _) => Outcome::Waits,
            (true, false) => Outcome::StartsAfterExits,
            (true, true) => Outcome::Starts,
        };
        let victims = rehearsal.victims.remove(&*job.to_string()).unwrap_or_default();
        JobForecast {
            job: job.clone(),
            outcome,
            pods: question.pods.len(),
            placed,
            victims,
            ..JobForecast::default()
        }
    }

    fn not_ours(&self, name: &str) -> String {
        let ours = self.model.profiles.names().collect::<Vec<_>>().join(" or ");
        format!("it asks for the scheduler {name:?}, which is not Lockstep; set spec.schedulerName to {ours}")
    }
}
