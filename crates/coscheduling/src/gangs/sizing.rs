//! How a gang's workloads bear on its minimum, and on which of its members may start together.

use std::collections::BTreeMap;

use lockstep_apis::{gang::GangSpec, resources::Resources};

use super::gang::Gang;
use crate::{
    base::WorkloadId,
    cluster::{Cluster, Pod, Start},
    reason::Rivalry,
    workloads::{Wants, Workloads},
};

/// Lowers a minimum that counts pods which its workloads will not create: they are done, belong to a later stage, or were
/// scaled away after the start. A gang that has not started otherwise keeps it, since another workload may yet join.
pub(super) fn fit_to_workloads(
    spec: &mut GangSpec,
    gang: &Gang,
    has_seats: bool,
    workloads: &Workloads,
    cluster: &Cluster,
) {
    let Some(wants) = &gang.wants else { return };
    let live = gang.pods(cluster).filter(|pod| pod.is_live()).count() as u32;
    if spec.is_sized_by_workload {
        // The watch of pods may be ahead of a workload that is scaled up from nothing.
        let is_outdated = wants.pods() == 0 && !wants.runs_in_part && gang.life.is_none() && live > 0;
        spec.min_members = if is_outdated { live + 1 } else { wants.pods() };
        spec.total_members = spec.total_members.max(spec.min_members);
        return;
    }
    let is_of_a_start = |pod: &Pod| {
        pod.runs() && pod.member.as_ref().is_some_and(|own| own.commit.is_some() || own.start == Start::Whole)
    };
    let has_started = has_seats || gang.pods(cluster).any(is_of_a_start);
    let is_outgrown = wants.outgrows_pod_group && !gang.pod_groups.is_empty();
    let most = wants.pods().max(live);
    if most < spec.min_members && (has_started || wants.runs_in_part || is_outgrown) {
        spec.min_members = most;
        spec.min_resources = Resources::default();
        cap_roles(spec, wants, workloads);
    }
}

fn cap_roles(spec: &mut GangSpec, wants: &Wants, workloads: &Workloads) {
    for (set, pods) in &wants.sets {
        if let Some(minimum) = workloads.set(*set).and_then(|set| spec.role_minimums.get_mut(&set.name)) {
            *minimum = (*minimum).min(*pods);
        }
    }
    if spec.role_minimums.values().sum::<u32>() > spec.min_members {
        spec.role_minimums.clear();
    }
}

/// Workloads that name one gang although each can meet its minimum alone, as when a Job was copied. Mixing their pods
/// would start each in part, so they start one after the other.
#[derive(Debug, Clone)]
pub(crate) struct Copies {
    /// The one whose pods alone count for now. `None` once all have started.
    pub(super) first: Option<WorkloadId>,
    pub rivalry: Rivalry,
}

impl Copies {
    pub(super) fn among(gang: &Gang, workloads: &Workloads, cluster: &Cluster) -> Option<Self> {
        let (wants, minimum) = (gang.wants.as_ref()?, gang.spec()?.min_members);
        if gang.workloads.len() < 2 || minimum < 2 {
            return None;
        }
        // For each: how many of its members have nodes, whether any waits, and the age of the oldest.
        let mut each = BTreeMap::new();
        for pod in gang.pods(cluster).filter(|pod| pod.is_live()) {
            let age = (pod.created, &pod.object.uid);
            let (placed, waits, oldest) = each.entry(pod.workload()?).or_insert((0, false, age));
            *placed += u32::from(pod.place.node().is_some());
            *waits |= pod.place.node().is_none() || pod.is_binding();
            *oldest = age.min(*oldest);
        }
        if each.len() < 2 || each.keys().any(|id| wants.pods_of(*id) < minimum) {
            return None;
        }
        let unstarted = each.iter().filter(|(_, (placed, waits, _))| *waits && *placed < minimum);
        let first =
            unstarted.min_by_key(|(_, (placed, _, oldest))| (*placed == 0, *oldest)).map(|(id, _)| *id);
        let name = |id: &WorkloadId| {
            workloads.object(*id).map(|(kind, object)| format!("{} {}", kind.name(), object.name))
        };
        let mut names = first.iter().chain(each.keys().filter(|id| Some(**id) != first)).filter_map(name);
        Some(Self {
            first,
            rivalry: Rivalry { gang: gang.name(), first: names.next()?, second: names.next()? },
        })
    }

    /// Whether a member is of a workload whose turn it is not.
    pub(super) fn excludes(&self, pod: &Pod) -> bool {
        self.first.is_some() && pod.workload() != self.first
    }
}
