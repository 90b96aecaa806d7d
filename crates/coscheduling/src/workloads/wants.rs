//! What the workloads of one gang's pods want of that gang.

use std::collections::{BTreeMap, BTreeSet};

use lockstep_apis::{
    context::Kind,
    gang::GangId,
    meta::Key,
    workload::{Creation, State},
};

use super::{Record, Workloads, adoption::gang_of_set};
use crate::{
    base::WorkloadId,
    cluster::{Cluster, Pod, SetRef},
    reason::Hindrance,
};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Wants {
    /// How many pods of each set are to run at once in the gang.
    pub sets: BTreeMap<SetRef, u32>,
    /// Active if any of the workloads is.
    pub state: State,
    /// Whether some of their pods are done, or belong to a later stage.
    pub runs_in_part: bool,
    /// Whether one is a RayCluster, whose operator leaves the minimum of a PodGroup as it was at first.
    pub outgrows_pod_group: bool,
    /// A StatefulSet among them that creates its pods one by one.
    pub hindrance: Option<Hindrance>,
}

impl Wants {
    pub(crate) fn pods(&self) -> u32 {
        self.sets.values().copied().fold(0, u32::saturating_add)
    }

    pub(crate) fn pods_of(&self, workload: WorkloadId) -> u32 {
        let own = self.sets.iter().filter(|(set, _)| set.workload == workload);
        own.map(|(_, pods)| *pods).fold(0, u32::saturating_add)
    }
}

impl Workloads {
    /// `None` unless the workload of every live member is known. `absent` are sets that have had members in the gang,
    /// and are about to have others.
    pub(crate) fn wants<'a>(
        &self,
        gang: &GangId,
        members: impl Iterator<Item = &'a Pod>,
        absent: impl Iterator<Item = SetRef>,
        cluster: &Cluster,
    ) -> Option<Wants> {
        let mut present: BTreeMap<WorkloadId, Presence> = BTreeMap::new();
        for set in absent {
            present.entry(set.workload).or_default().sets.entry(set.index).or_default();
        }
        for pod in members {
            let Some(set) = pod.set() else {
                if pod.is_live() {
                    return None;
                }
                continue;
            };
            let presence = present.entry(set.workload).or_default();
            *presence.sets.entry(set.index).or_default() |= pod.is_live();
            presence.controllers.extend(pod.controller().map(|owner| (set.index, &owner.name)));
        }
        // Of workloads that have all ended, the latest speaks for the gang.
        let states = present.keys().map(|id| self.state(*id, cluster));
        let state = if states.clone().any(|state| state == State::Succeeded) {
            states.filter(|state| *state != State::Failed).min()?
        } else {
            states.min()?
        };
        let mut wants = Wants {
            sets: BTreeMap::new(),
            state,
            runs_in_part: false,
            outgrows_pod_group: false,
            hindrance: None,
        };
        for (id, presence) in &present {
            let Some(record) = self.records.get(*id) else { continue };
            if self.state(*id, cluster) == State::Active || presence.sets.values().any(|is_live| *is_live) {
                wants.add(*id, record, presence, gang, cluster);
            }
        }
        Some(wants)
    }
}

/// What a gang has of one workload.
#[derive(Default)]
struct Presence<'a> {
    /// Each set that it has members of, and whether one of those is live.
    sets: BTreeMap<usize, bool>,
    controllers: BTreeSet<(usize, &'a std::sync::Arc<str>)>,
}

impl Wants {
    fn add(
        &mut self,
        workload: WorkloadId,
        record: &Record,
        presence: &Presence,
        gang: &GangId,
        cluster: &Cluster,
    ) {
        let gangs: Vec<_> =
            record.sets().iter().map(|set| gang_of_set(&record.object, set, record.replica)).collect();
        // Sets whose templates say the same end up in one gang, even if an operator names that.
        let own: BTreeSet<_> = presence.sets.keys().filter_map(|index| gangs.get(*index)).collect();
        for (index, set) in record.sets().iter().enumerate() {
            // The watch of pods may be ahead of the workload's status, which opens a stage.
            let is_open = set.creation != Creation::NextStage || presence.sets.get(&index) == Some(&true);
            if is_open && (own.contains(&gangs[index]) || gangs[index].as_ref() == Some(gang)) {
                self.sets.insert(SetRef { workload, index }, set.pods);
            }
        }
        self.runs_in_part |= record.object.runs_in_part;
        self.outgrows_pod_group |= record.kind == Kind::RayCluster;
        if record.object.is_ordered {
            self.hindrance = Some(Hindrance::OrderedReady(record.object.object.name.clone()));
        }
        if record.kind == Kind::JobSet {
            self.subtract_progress_of_jobs(workload, record, presence, cluster);
        }
    }

    /// A JobSet's status counts whole Jobs only.
    fn subtract_progress_of_jobs(
        &mut self,
        workload: WorkloadId,
        record: &Record,
        presence: &Presence,
        cluster: &Cluster,
    ) {
        for (index, name) in &presence.controllers {
            let key = Key { namespace: record.object.object.namespace.clone(), name: (*name).clone() };
            let job = cluster.objects().workload(Kind::Job, &key).filter(|job| job.state == State::Active);
            let done = job.and_then(|job| Some(job.sets.as_ref()?.first()?.done)).unwrap_or(0);
            if let Some(pods) = self.sets.get_mut(&SetRef { workload, index: *index }) {
                *pods = pods.saturating_sub(done);
                self.runs_in_part |= done > 0;
            }
        }
    }
}
