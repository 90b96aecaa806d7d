//! Jobs as users name them: a gang, or a pod that is in none.

use std::sync::Arc;

use lockstep_apis::{explain::MemberState, gang::GangId};

use super::Overview;
use crate::{
    base::{GangRef, GroupId, PodId},
    cluster::{Cluster, Place},
    gangs::Gangs,
    holds::Owner,
    reason::JobName,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum JobRef {
    /// One that has a name.
    Gang(GangRef),
    Pod(PodId),
}

impl JobRef {
    pub(crate) fn of_pod(id: PodId, cluster: &Cluster) -> Self {
        match (cluster.pod(id).gang, &cluster.pod(id).member) {
            (Some(gang), Some(_)) => Self::Gang(gang),
            _ => Self::Pod(id),
        }
    }

    /// In the order of their ids.
    pub(crate) fn pods(self, gangs: &Gangs) -> Vec<PodId> {
        match self {
            Self::Gang(gang) => gangs[gang].members.iter().copied().collect(),
            Self::Pod(pod) => vec![pod],
        }
    }
}

impl<'a> Overview<'a> {
    /// The gang of that name, or else the job of the pod of that name.
    pub(crate) fn find_job(self, namespace: &str, name: &str) -> Option<JobRef> {
        if let Some(gang) = self.gangs.find(&GangId { namespace: namespace.into(), name: name.into() }) {
            return Some(JobRef::Gang(gang));
        }
        let mut pods = self.cluster.pods().iter();
        let (id, _) =
            pods.find(|(_, pod)| &*pod.object.name == name && &*pod.object.namespace == namespace)?;
        Some(JobRef::of_pod(id, self.cluster))
    }

    pub(crate) fn name_of(self, job: JobRef) -> JobName {
        match job {
            JobRef::Gang(gang) => self.gangs[gang].id.as_ref().map(JobName::of_gang).unwrap_or_default(),
            JobRef::Pod(pod) => JobName::of_pod(&self.cluster.pod(pod).object),
        }
    }

    pub(crate) fn name_of_owner(self, owner: Owner) -> JobName {
        match owner {
            Owner::Gang(gang) => self.name_of(JobRef::Gang(gang)),
            Owner::Workload(workload) => {
                self.seats.row(workload).map(|row| row.job.clone()).unwrap_or_default()
            }
            Owner::Group(group) => self.gangs.job_name(group, self.cluster),
        }
    }

    /// A plain pod has a gang only until it is bound.
    pub(crate) fn gang_of(self, job: JobRef) -> Option<GangRef> {
        match job {
            JobRef::Gang(gang) => Some(gang),
            JobRef::Pod(pod) => self.cluster.pod(pod).gang,
        }
    }

    pub(crate) fn group_of(self, job: JobRef) -> Option<GroupId> {
        self.gangs[self.gang_of(job)?].group
    }

    pub(crate) fn jobs_in(self, group: GroupId) -> impl Iterator<Item = JobRef> {
        self.gangs.in_group(group).filter_map(|(id, gang)| match gang.id {
            Some(_) => Some(JobRef::Gang(id)),
            None => gang.members.first().copied().map(JobRef::Pod),
        })
    }

    /// The message that a pod shows, or is about to.
    pub(crate) fn message_on(self, pod: PodId) -> Option<&'a Arc<str>> {
        self.status.message_on(pod, self.cluster)
    }

    /// That of the first of these pods, by name, that has one.
    pub(crate) fn first_message(self, pods: impl Iterator<Item = PodId>) -> Option<String> {
        let messages = pods.filter_map(|id| Some((&self.cluster.pod(id).object.name, self.message_on(id)?)));
        messages.min().map(|(_, message)| message.to_string())
    }

    pub(crate) fn member_state(self, id: PodId) -> MemberState {
        let pod = self.cluster.pod(id);
        match pod.place {
            Place::Succeeded => MemberState::Succeeded,
            Place::Failed => MemberState::Failed,
            _ if pod.is_leaving() => MemberState::Terminating,
            Place::Bound(_) if self.cluster.is_cut_off(pod) => MemberState::Unreachable,
            Place::Bound(_) => MemberState::Bound,
            Place::Binding(_) => MemberState::Binding,
            Place::Unplaced if pod.gated => MemberState::Gated,
            Place::Unplaced if pod.profile.is_none() => MemberState::Elsewhere,
            Place::Unplaced if self.cluster.nominations().own(id).is_some() => MemberState::Nominated,
            Place::Unplaced => MemberState::Waiting,
        }
    }
}
