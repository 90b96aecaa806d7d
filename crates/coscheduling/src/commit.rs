//! Plans that are decided and not yet confirmed. Their room stays taken throughout.
//!
//! A commit first waits for its required members' volumes, and then sends its binds. One that is *withdrawn* sends
//! no more. A pod of it gives its room back only once no request can bind it: each Binding carries the pod's version,
//! so that is when the watch shows the pod unbound at another.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{Index, IndexMut},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use jiff::Timestamp;
use lockstep_apis::meta::Key;

use crate::{
    effect::Bind,
    model::PodId,
    time::{FIRST_REPEAT, MAX_DELAY, Timers, after, backoff},
};

/// No trial starts while this many binds await an outcome, so a late group of high priority waits behind few.
const MAX_OUTSTANDING: usize = 1024;
const FIRST_RETRY: Duration = Duration::from_secs(1);

/// Never reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CommitId(u64);

#[derive(Debug, Clone, Default)]
pub(crate) struct Commit {
    pub subject: Arc<str>,
    /// How many trials its group needed.
    pub attempts: u32,
    /// Since when its group was complete, if this is its start and nothing has gone wrong.
    pub starts_since: Option<Timestamp>,
    pub volume_deadline: Timestamp,
    /// Those that are not confirmed.
    pub pods: BTreeSet<PodId>,
    /// Those of them that a request may yet bind.
    pub exposed: BTreeSet<PodId>,
    /// Why all that is left of it is to be planned again.
    pub withdrawn: Option<Setback>,
    required: Vec<PodId>,
}

/// Why a bind is given up.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Setback {
    pub cause: Arc<str>,
    /// Whether the same plan may fail again, so that the pods show the cause and back off.
    pub may_recur: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Unconfirmed {
    pub bind: Bind,
    pub commit: CommitId,
    /// Its place in the plan.
    pub turn: usize,
    pub is_required: bool,
    pub step: Step,
    /// Its claims that wait for volumes.
    pub promised: Vec<Key>,
    /// The pod's version in the last request that got no clear answer.
    pub unanswered: Option<Arc<str>>,
    /// Why this one is given up, whatever becomes of the others.
    pub withdrawn: Option<Setback>,
    /// Whether the setback was met on its node.
    pub is_at_fault: bool,
    failures: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    Preparing,
    Sent,
    /// Between two requests, or before giving up.
    Resting,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Commits {
    commits: BTreeMap<CommitId, Commit>,
    unconfirmed: HashMap<PodId, Unconfirmed>,
    /// The commit that needs each pod, even if that is confirmed, for as long as the commit lasts.
    needed_by: HashMap<PodId, CommitId>,
    outstanding: usize,
    serial: u64,
    /// The commits with a pod that waits for volumes.
    pub preparing: BTreeSet<CommitId>,
    /// When to look at a resting bind, or to plan a pod again after a setback.
    pub timers: Timers<PodId>,
    /// When to look at a commit as a whole.
    pub reviews: Timers<CommitId>,
}

impl Commits {
    pub(crate) fn has_capacity(&self) -> bool {
        self.outstanding < MAX_OUTSTANDING
    }

    pub(crate) fn len(&self) -> usize {
        self.unconfirmed.len()
    }

    pub(crate) fn get(&self, pod: PodId) -> Option<&Unconfirmed> {
        self.unconfirmed.get(&pod)
    }

    /// The pods whose bind awaits its outcome.
    pub(crate) fn sent(&self) -> BTreeSet<PodId> {
        self.unconfirmed.iter().filter(|(_, bind)| bind.step == Step::Sent).map(|(pod, _)| *pod).collect()
    }

    pub(crate) fn needing(&self, pod: PodId) -> Option<CommitId> {
        self.needed_by.get(&pod).copied()
    }

    pub(crate) fn setback_of(&self, pod: PodId) -> Option<&Setback> {
        let bind = self.unconfirmed.get(&pod)?;
        bind.withdrawn.as_ref().or(self[bind.commit].withdrawn.as_ref())
    }

    pub(crate) fn open(&mut self) -> CommitId {
        self.serial += 1;
        self.commits.insert(CommitId(self.serial), Commit::default());
        CommitId(self.serial)
    }

    /// Makes room for so many more binds at once.
    pub(crate) fn reserve(&mut self, pods: usize) {
        self.unconfirmed.reserve(pods);
        self.needed_by.reserve(pods);
    }

    pub(crate) fn add(
        &mut self,
        commit: CommitId,
        pod: PodId,
        bind: Bind,
        is_required: bool,
        promised: Vec<Key>,
    ) {
        self[commit].pods.insert(pod);
        if is_required {
            self[commit].required.push(pod);
            self.needed_by.insert(pod, commit);
        }
        let (step, turn) = (Step::Preparing, self[commit].pods.len());
        let bind = Unconfirmed {
            bind,
            commit,
            turn,
            is_required,
            step,
            promised,
            unanswered: None,
            withdrawn: None,
            is_at_fault: false,
            failures: 0,
        };
        self.unconfirmed.insert(pod, bind);
    }

    /// The bind to send for a pod at this version.
    pub(crate) fn send(&mut self, pod: PodId, version: Arc<str>) -> Bind {
        self.outstanding += 1;
        self.timers.cancel(pod);
        let commit = self[pod].commit;
        self[commit].exposed.insert(pod);
        let own = &mut self[pod];
        (own.step, own.bind.resource_version) = (Step::Sent, version);
        own.bind.clone()
    }

    pub(crate) fn answered(&mut self) {
        self.outstanding = self.outstanding.saturating_sub(1);
    }

    /// Arranges another look at a bind, and returns how often it has failed.
    pub(crate) fn rest(&mut self, pod: PodId, now: Timestamp) -> u32 {
        let failures = self[pod].failures.saturating_add(1);
        self[pod].failures = failures;
        self.timers.set(pod, after(now, backoff(FIRST_REPEAT, MAX_DELAY, failures)));
        failures
    }

    pub(crate) fn retry_later(&mut self, pod: PodId, setbacks: u32, now: Timestamp) {
        self.timers.set(pod, after(now, backoff(FIRST_RETRY, MAX_DELAY, setbacks)));
    }

    /// Forgets a pod's bind and its timer.
    pub(crate) fn end(&mut self, pod: PodId) -> Option<Unconfirmed> {
        self.timers.cancel(pod);
        let bind = self.unconfirmed.remove(&pod)?;
        self[bind.commit].pods.remove(&pod);
        self[bind.commit].exposed.remove(&pod);
        Some(bind)
    }

    /// Call when a pod has gone or lost its place, since its id or its role may change.
    pub(crate) fn no_longer_needs(&mut self, pod: PodId) {
        self.needed_by.remove(&pod);
    }

    pub(crate) fn close(&mut self, id: CommitId) -> Option<Commit> {
        self.preparing.remove(&id);
        self.reviews.cancel(id);
        let commit = self.commits.remove(&id)?;
        for pod in &commit.required {
            if self.needing(*pod) == Some(id) {
                self.needed_by.remove(pod);
            }
        }
        Some(commit)
    }
}

impl Index<PodId> for Commits {
    type Output = Unconfirmed;

    fn index(&self, pod: PodId) -> &Unconfirmed {
        &self.unconfirmed[&pod]
    }
}

impl IndexMut<PodId> for Commits {
    fn index_mut(&mut self, pod: PodId) -> &mut Unconfirmed {
        self.unconfirmed.get_mut(&pod).expect("a pod that is being bound has a record")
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

/// 64-bit FNV-1a. It names a commit after its pods, so that no clock or random number is needed.
pub(crate) fn digest<'a>(texts: impl Iterator<Item = &'a str>) -> Arc<str> {
    let bytes = texts.flat_map(|text| text.bytes().chain([0]));
    let hash = bytes
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    format!("{hash:016x}").into()
}
