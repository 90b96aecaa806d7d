//! The books of the binder: each commit, and the state of each of its binds.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{Index, IndexMut},
    sync::Arc,
};

use foldhash::HashMap;
use jiff::Timestamp;

use crate::{
    base::{GangRef, PodId},
    cluster::Cluster,
    protocol::Bind,
    reason::{BindFailure, JobName},
};

/// Never reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CommitId(u64);

#[derive(Debug, Clone, Default)]
pub(super) struct Commit {
    pub job: JobName,
    /// How many trials its group needed.
    pub attempts: u32,
    /// Since when its group was complete, if this is its start and nothing has gone wrong.
    pub starts_since: Option<Timestamp>,
    /// Until when it waits for the allocators.
    pub deadline: Timestamp,
    /// Why all that is left of it is to be planned again.
    pub abort: Option<Abort>,
    /// One member of each gang that has had binds confirmed, and has not been looked at since.
    pub newly_bound: BTreeMap<GangRef, PodId>,
    /// Those that are not confirmed.
    pods: BTreeSet<PodId>,
    in_flight: usize,
    required: Vec<PodId>,
}

impl Commit {
    pub(super) fn pods(&self) -> &BTreeSet<PodId> {
        &self.pods
    }

    /// Whether a request may yet bind one of its pods.
    pub(super) fn has_any_in_flight(&self) -> bool {
        self.in_flight > 0
    }
}

/// Why binds are given up.
#[derive(Debug, Clone)]
pub(super) struct Abort {
    pub failure: Arc<BindFailure>,
    /// Whether the same plan may fail again, so that the pods show the failure and back off.
    pub may_recur: bool,
    /// The pod on whose node the failure was met.
    pub culprit: Option<PodId>,
}

#[derive(Debug, Clone)]
pub(crate) struct PendingBind {
    pub request: Bind,
    pub commit: CommitId,
    /// Its place in the plan.
    pub position: usize,
    pub is_required: bool,
    pub failures: u32,
    /// Why this one is given up, whatever becomes of the others.
    pub(super) abort: Option<Abort>,
    state: State,
}

impl PendingBind {
    pub(super) fn state(&self) -> &State {
        &self.state
    }
}

/// `unanswered` is the pod's version in the last request that got no clear answer. That request can land for as long
/// as the pod has that version.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum State {
    /// It waits for the allocators, its own or a required sibling's.
    Preparing,
    /// The writer has a request, and owes an outcome.
    Sent { unanswered: Option<Arc<str>> },
    /// Between two requests, or before it is given up.
    Resting { unanswered: Option<Arc<str>> },
    /// Its commit is aborted, and no request can bind it. It keeps its node until that is true of all its siblings.
    Void,
}

impl State {
    pub(super) fn is_in_flight(&self) -> bool {
        matches!(self, Self::Sent { .. } | Self::Resting { .. })
    }

    pub(super) fn unanswered(&self) -> Option<Arc<str>> {
        match self {
            Self::Sent { unanswered } | Self::Resting { unanswered } => unanswered.clone(),
            Self::Preparing | Self::Void => None,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Commits {
    commits: BTreeMap<CommitId, Commit>,
    binds: HashMap<PodId, PendingBind>,
    /// The commit that requires each pod, even if that is confirmed, for as long as the commit lasts.
    required_by: HashMap<PodId, CommitId>,
    serial: u64,
}

impl Commits {
    pub(super) fn len(&self) -> usize {
        self.binds.len()
    }

    pub(super) fn get(&self, pod: PodId) -> Option<&PendingBind> {
        self.binds.get(&pod)
    }

    pub(super) fn binds(&self) -> impl Iterator<Item = (PodId, &PendingBind)> {
        self.binds.iter().map(|(pod, bind)| (*pod, bind))
    }

    /// The pod's own, or else its commit's.
    pub(super) fn abort_of(&self, pod: PodId) -> Option<&Abort> {
        let bind = self.get(pod)?;
        bind.abort.as_ref().or(self[bind.commit].abort.as_ref())
    }

    /// Whether a request that got no clear answer could have bound the pod, or could yet.
    pub(super) fn may_still_land(&self, pod: PodId, cluster: &Cluster) -> bool {
        self[pod].state.unanswered().is_some_and(|version| version == cluster.pod(pod).resource_version)
    }

    /// Whether a pod waits for the allocators, and is still meant to be bound.
    pub(super) fn is_preparing(&self, pod: PodId) -> bool {
        self.get(pod).is_some_and(|bind| bind.state == State::Preparing) && self.abort_of(pod).is_none()
    }

    /// A commit's pods of which that is true, in the order of the plan.
    pub(super) fn preparing(&self, id: CommitId) -> Vec<PodId> {
        let mut pods: Vec<_> = self[id].pods.iter().copied().filter(|pod| self.is_preparing(*pod)).collect();
        pods.sort_by_cached_key(|pod| self[*pod].position);
        pods
    }

    pub(super) fn open(&mut self, job: JobName, pods: usize) -> CommitId {
        self.binds.reserve(pods);
        self.required_by.reserve(pods);
        self.serial += 1;
        self.commits.insert(CommitId(self.serial), Commit { job, ..Commit::default() });
        CommitId(self.serial)
    }

    pub(super) fn add(&mut self, commit: CommitId, pod: PodId, request: Bind, is_required: bool) {
        let own = &mut self[commit];
        own.pods.insert(pod);
        let position = own.pods.len();
        if is_required {
            own.required.push(pod);
            self.required_by.insert(pod, commit);
        }
        let state = State::Preparing;
        self.binds.insert(
            pod,
            PendingBind { request, commit, position, is_required, failures: 0, abort: None, state },
        );
    }

    pub(super) fn set_state(&mut self, pod: PodId, state: State) {
        let is_in_flight = state.is_in_flight();
        let bind = &mut self[pod];
        let (commit, old) = (bind.commit, std::mem::replace(&mut bind.state, state));
        let commit = &mut self[commit];
        commit.in_flight = commit.in_flight + usize::from(is_in_flight) - usize::from(old.is_in_flight());
    }

    pub(super) fn remove(&mut self, pod: PodId) -> Option<PendingBind> {
        let bind = self.binds.remove(&pod)?;
        let commit = &mut self[bind.commit];
        commit.pods.remove(&pod);
        commit.in_flight -= usize::from(bind.state.is_in_flight());
        Some(bind)
    }

    /// The commit that requires a pod, which from now on does not.
    pub(super) fn take_requirement(&mut self, pod: PodId) -> Option<CommitId> {
        self.required_by.remove(&pod)
    }

    pub(super) fn close(&mut self, id: CommitId) -> Option<Commit> {
        let commit = self.commits.remove(&id)?;
        for pod in &commit.required {
            if self.required_by.get(pod) == Some(&id) {
                self.required_by.remove(pod);
            }
        }
        Some(commit)
    }
}

impl Index<PodId> for Commits {
    type Output = PendingBind;

    fn index(&self, pod: PodId) -> &PendingBind {
        &self.binds[&pod]
    }
}

impl IndexMut<PodId> for Commits {
    fn index_mut(&mut self, pod: PodId) -> &mut PendingBind {
        self.binds.get_mut(&pod).expect("a pod that is being bound has a record")
    }
}

impl Index<CommitId> for Commits {
    type Output = Commit;

    fn index(&self, id: CommitId) -> &Commit {
        &self.commits[&id]
    }
}

impl IndexMut<CommitId> for Commits {
    fn index_mut(&mut self, id: CommitId) -> &mut Commit {
        self.commits.get_mut(&id).expect("a commit lasts as long as its pods")
    }
}
