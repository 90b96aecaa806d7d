//! Questions about the core, answered on a copy of it: why a job waits, what would start it, and whether another fits.
//!
//! Nothing here judges a placement. Every answer is what the scheduler's own trials do on the copy, whose time stands
//! still and whose writes go nowhere.

mod changes;
mod ending;
mod forecast;
mod listing;
mod map;
mod rehearsal;
mod remedies;
mod why;

use jiff::Timestamp;
use lockstep_apis::{
    config::SchedulerConfig,
    explain::{Job, Kind},
    gang::GangId,
    object::Object,
    pod::Scheduled,
    priority_class::PriorityClass,
    text::clip,
};

use super::Scheduler;
use crate::{
    event::{Event, Source},
    gang::{GangRef, GroupId},
    model::{Pod, PodId},
};

/// Says whether there is time left. It is asked between trials.
pub type Patience<'a> = &'a dyn Fn() -> bool;

/// The most nodes that a question adds.
const MAX_NEW_NODES: usize = 50_000;

/// Why a question has no answer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InquiryError {
    /// The scheduler is listing pods or nodes.
    #[error("the scheduler is reading the cluster's pods and nodes; try again in a moment")]
    NotSynced,
    /// There is no such job.
    #[error("cannot find a gang or pod {name:?} in namespace {namespace:?}")]
    UnknownJob {
        /// Where it was looked for.
        namespace: String,
        /// What was looked for.
        name: String,
    },
    /// There is no node of this name.
    #[error("cannot find node {0:?}")]
    UnknownNode(String),
    /// So many nodes are too many.
    #[error("cannot add {0} nodes; the limit is {MAX_NEW_NODES}")]
    TooManyNodes(usize),
    /// This pod or Job exists.
    #[error("{0} exists already; ask why it waits, or give the new one another name")]
    Exists(String),
    /// The caller's patience ran out.
    #[error("the answer took too long; try again, or with fewer pods")]
    OutOfTime,
}

/// A scheduler at one instant, to ask questions of.
pub struct Snapshot {
    core: Scheduler,
    /// A standby's state before it played the leader, in which no pod is bound or evicted that really is not.
    untried: Option<Box<Scheduler>>,
    now: Timestamp,
}

impl Snapshot {
    /// Takes a [clone](Clone) of a scheduler, which is cheap since the two share what neither changes. That of a
    /// standby answers as it would after taking over, and `patience` bounds the trials that this takes.
    pub fn new(mut core: Scheduler, now: Timestamp, patience: Patience) -> Result<Self, InquiryError> {
        if !core.sources.are_current() {
            return Err(InquiryError::NotSynced);
        }
        let mut untried = None;
        if !core.leading {
            core.handle(Event::Leading(true), now);
            core.catch_up(now);
            untried = Some(Box::new(core.clone()));
            core.rehearse(&rehearsal::Wanted::default(), now, patience)?;
        }
        core.catch_up(now);
        Ok(Self { core, untried, now })
    }

    /// A scheduler that knows these objects and has tried nothing. See [`run`](Self::run).
    pub fn load(config: &SchedulerConfig, objects: impl IntoIterator<Item = Object>, now: Timestamp) -> Self {
        let mut core = Scheduler::new(config);
        for mut object in objects {
            // What a pod was told may not hold with this config or these nodes.
            if let Object::Pod(pod) = &mut object
                && pod.node_name.is_none()
            {
                pod.scheduled = Scheduled::Untried;
            }
            core.take_object(object, now);
        }
        Source::all().for_each(|source| core.handle(Event::Listed(source), now));
        core.handle(Event::Leading(true), now);
        core.catch_up(now);
        Self { core, untried: None, now }
    }

    /// Adds nodes like one that exists, with its labels and taints, and the room that its DaemonSets take.
    pub fn add_nodes(&mut self, like: &str, count: usize) -> Result<(), InquiryError> {
        if count > MAX_NEW_NODES {
            return Err(InquiryError::TooManyNodes(count));
        }
        let like = self.core.existing_node(like)?;
        self.core.add_nodes_like(like, count);
        Ok(())
    }

    /// Removes a node with its pods.
    pub fn remove_node(&mut self, name: &str) -> Result<(), InquiryError> {
        let pods: Vec<_> = self.core.model.residents(self.core.existing_node(name)?).collect();
        pods.into_iter().for_each(|pod| self.core.remove_pod(pod, self.now));
        self.core.remove_node(name);
        Ok(())
    }

    /// The cluster's PriorityClasses.
    pub fn priority_classes(&self) -> Vec<PriorityClass> {
        self.core.surroundings.priority_classes.values().cloned().collect()
    }

    /// The instant that it shows.
    pub fn time(&self) -> Timestamp {
        self.now
    }

    /// The core whose pods are where the API server has them.
    fn actual(&self) -> &Scheduler {
        self.untried.as_deref().unwrap_or(&self.core)
    }

    /// Whether playing the leader has bound or evicted one of this job's pods.
    fn has_moved(&self, namespace: &str, name: &str) -> Result<bool, InquiryError> {
        let Some(untried) = &self.untried else { return Ok(false) };
        let pods = untried.pods_of(untried.find_subject(namespace, name)?);
        Ok(pods.into_iter().any(|id| {
            let (before, after) = (&untried.model.pods[id], &self.core.model.pods[id]);
            before.place.node() != after.place.node() || before.terminating != after.terminating
        }))
    }
}

/// A job as the core has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    /// One that has a name.
    Gang(GangRef),
    Pod(PodId),
}

impl Scheduler {
    fn take_object(&mut self, object: Object, now: Timestamp) {
        let event = match object {
            Object::Node(node) => Event::Node(node),
            Object::Pod(pod) => Event::Pod(pod),
            Object::PodGroup(pod_group) => Event::PodGroup(pod_group),
            Object::PriorityClass(class) => Event::PriorityClass(class),
            Object::Context(object) => Event::Object(object),
        };
        self.handle(event, now);
    }

    /// The gang of that name, or else the job of the pod of that name.
    fn find_subject(&self, namespace: &str, name: &str) -> Result<Subject, InquiryError> {
        let gang = self.gangs.find(&GangId { namespace: namespace.into(), name: name.into() });
        let is_named = |pod: &Pod| &*pod.object.name == name && &*pod.object.namespace == namespace;
        let pod = || self.model.pods.iter().find(|(_, pod)| is_named(pod)).map(|(id, _)| self.subject_of(id));
        let unknown = || InquiryError::UnknownJob { namespace: clip(namespace, 253), name: clip(name, 253) };
        gang.map(Subject::Gang).or_else(pod).ok_or_else(unknown)
    }

    fn subject_of(&self, id: PodId) -> Subject {
        let pod = &self.model.pods[id];
        pod.gang.filter(|_| pod.member.is_some()).map_or(Subject::Pod(id), Subject::Gang)
    }

    fn gang_of(&self, subject: Subject) -> Option<GangRef> {
        match subject {
            Subject::Gang(gang) => Some(gang),
            Subject::Pod(pod) => self.model.pods[pod].gang,
        }
    }

    fn group_of(&self, subject: Subject) -> Option<GroupId> {
        self.gangs[self.gang_of(subject)?].group
    }

    fn subjects_in(&self, group: GroupId) -> impl Iterator<Item = Subject> {
        self.gangs.in_group(group).iter().filter_map(|id| match &self.gangs[*id] {
            gang if gang.id.is_some() => Some(Subject::Gang(*id)),
            gang => gang.members.first().copied().map(Subject::Pod),
        })
    }

    fn pods_of(&self, subject: Subject) -> Vec<PodId> {
        match subject {
            Subject::Gang(gang) => self.gangs[gang].members.iter().copied().collect(),
            Subject::Pod(pod) => vec![pod],
        }
    }

    fn job(&self, subject: Subject) -> Job {
        match subject {
            Subject::Gang(gang) => self.gangs[gang].id.as_ref().map(gang_job).unwrap_or_default(),
            Subject::Pod(pod) => {
                let object = &self.model.pods[pod].object;
                Job {
                    namespace: object.namespace.to_string(),
                    name: object.name.to_string(),
                    kind: Kind::Pod,
                }
            }
        }
    }
}

fn gang_job(id: &GangId) -> Job {
    Job { namespace: id.namespace.to_string(), name: id.name.to_string(), kind: Kind::Gang }
}
