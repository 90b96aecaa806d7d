//! The cluster as the history of pods shows it. A gang's members are equal and ask only for GPUs, so what fits is exact.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

/// GPUs by node.
pub(crate) type Gpus = BTreeMap<String, i64>;

/// One pod as of one version.
#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub version: String,
    pub seen: Instant,
    pub pod: String,
    pub gang: String,
    pub spec: Spec,
    pub node: Option<String>,
    /// The id of the commit that bound the pod.
    pub commit: Option<String>,
    pub stage: Stage,
}

/// What all members of a gang have in common.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spec {
    pub size: i64,
    pub gpus: i64,
    pub priority: i64,
    pub may_preempt: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Stage {
    Live,
    /// The scheduler has deleted the pod for the gang of this name, and the pod has yet to exit.
    Evicted(String),
    /// Its owner is deleting it.
    Terminating,
    /// It has succeeded or is deleted, and takes no GPUs any more.
    Gone,
}

#[derive(Default)]
pub(crate) struct Gang {
    pub spec: Spec,
    pub created: BTreeSet<String>,
    pub bound: BTreeSet<String>,
    /// The node of each pod that takes GPUs now.
    pub running: BTreeMap<String, String>,
    pub evicted: BTreeSet<String>,
    /// A gang with several was interrupted while it started.
    pub commits: BTreeSet<String>,
    pub first_bind: Option<Instant>,
    /// When the gang stopped waiting: its last pod was bound, or its first was deleted.
    pub waited_until: Option<Instant>,
    /// One of its pods has ended or is being deleted, so the others will follow.
    pub is_ending: bool,
}

impl Gang {
    pub(crate) fn missing(&self) -> i64 {
        self.spec.size - self.bound.len() as i64
    }

    pub(crate) fn waits(&self) -> bool {
        self.waited_until.is_none()
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.created.len() as i64 == self.spec.size
    }

    pub(crate) fn rest_fits(&self, free: &Gpus) -> bool {
        free.values().map(|gpus| gpus.max(&0) / self.spec.gpus).sum::<i64>() >= self.missing()
    }
}

pub(crate) struct Model {
    pub capacity: Gpus,
    pub gangs: BTreeMap<String, Gang>,
}

impl Model {
    pub(crate) fn apply(&mut self, change: &Change) {
        let gang = self.gangs.entry(change.gang.clone()).or_default();
        gang.spec = change.spec;
        gang.created.insert(change.pod.clone());
        gang.is_ending |= change.stage != Stage::Live;
        if let Some(node) = &change.node {
            gang.bound.insert(change.pod.clone());
            gang.running.insert(change.pod.clone(), node.clone());
            gang.commits.extend(change.commit.clone());
            gang.first_bind.get_or_insert(change.seen);
        }
        match change.stage {
            Stage::Evicted(_) => _ = gang.evicted.insert(change.pod.clone()),
            Stage::Gone => _ = gang.running.remove(&change.pod),
            Stage::Live | Stage::Terminating => {}
        }
        if gang.is_ending || gang.missing() == 0 {
            gang.waited_until.get_or_insert(change.seen);
        }
    }

    pub(crate) fn free(&self) -> Gpus {
        self.free_without(|_| false)
    }

    /// What `preemptor` could have by evicting every gang of lower priority, once the gangs that are ending have gone.
    pub(crate) fn free_for(&self, preemptor: &Gang) -> Gpus {
        self.free_without(|gang| gang.is_ending || gang.spec.priority < preemptor.spec.priority)
    }

    /// What would be free if some gangs were gone.
    pub(crate) fn free_without(&self, is_gone: impl Fn(&Gang) -> bool) -> Gpus {
        let mut free = self.capacity.clone();
        for gang in self.gangs.values().filter(|gang| !is_gone(gang)) {
            for node in gang.running.values() {
                *free.entry(node.clone()).or_default() -= gang.spec.gpus;
            }
        }
        free
    }
}
