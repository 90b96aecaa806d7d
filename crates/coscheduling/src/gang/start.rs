//! Whether a group has started whole. One bound pod never proves that.
//!
//! A start is whole when every pod of its commit is bound, or when bound members meet every minimum. For a commit
//! that we did not witness and of which pods are missing, the pods tell: if more members that are old enough to have
//! been in it still wait than it left out, it was interrupted; otherwise it was whole and has lost pods since. Pods that
//! a predecessor of our name bound without a mark are judged the same way.

use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;

use super::{
    Census, Gang, GangRef, Gangs,
    census::{commit_of, predates_pod_group},
};
use crate::model::{Place, Pod, PodId, Pods, Start};

/// Judges the group's starts, updates each gang's `satisfied`, and counts its members.
pub(crate) fn take_census(group: &[GangRef], gangs: &mut Gangs, pods: &mut Pods) -> Vec<Census> {
    judge_commits(group, gangs, pods);
    let count = |pods: &Pods| group.iter().map(|gang| Census::of(&gangs[*gang], pods)).collect::<Vec<_>>();
    let mut censuses = count(pods);

    let meets_minimum = |(gang, census): (&GangRef, &Census)| {
        gangs[*gang].settings().is_some_and(|settings| census.meets(&settings.spec, pods))
            && gangs.missing_sibling(*gang).is_none()
    };
    if group.iter().zip(&censuses).all(meets_minimum) {
        let counted = group.iter().zip(&censuses).flat_map(|(gang, census)| {
            census.counted.iter().filter(|id| !predates_pod_group(&gangs[*gang], &pods[**id]))
        });
        let newly_whole: Vec<_> =
            counted.copied().filter(|id| start(&pods[*id]) != Some(Start::Whole)).collect();
        if !newly_whole.is_empty() {
            set_start(newly_whole, Start::Whole, pods);
            censuses = count(pods);
        }
    }

    for (gang, census) in group.iter().zip(&censuses) {
        let arrived = || census.arrived.iter().map(|id| &pods[*id]);
        let bound_at = arrived()
            .map(|pod| pod.member.as_ref().and_then(|member| member.bound_at).unwrap_or(pod.created));
        let gang = &mut gangs[*gang];
        gang.first_bound = bound_at.chain(gang.first_bound).min().filter(|_| arrived().any(Pod::is_live));
        gang.satisfied = census.has_whole;
    }
    if censuses.iter().any(|census| census.has_whole) && !censuses.iter().all(|census| census.has_whole) {
        satisfy_siblings(group, &censuses, gangs, pods);
    }
    censuses
}

/// A gang whose own members are all gone stays satisfied through a sibling that lists it. If it has pods to start,
/// the sibling's start must have included it: a list can be edited.
fn satisfy_siblings(group: &[GangRef], censuses: &[Census], gangs: &mut Gangs, pods: &Pods) {
    let digest = group.first().and_then(|gang| gangs.group_digest(gangs[*gang].group?));
    let started_together = |id: &PodId| {
        let member = pods[*id].member.as_ref().filter(|member| member.start == Start::Whole);
        member.and_then(|member| member.commit.as_ref()).is_some_and(|commit| commit.gangs == digest)
    };
    let mut listed = HashMap::default();
    for (gang, census) in group.iter().zip(censuses).filter(|(_, census)| census.has_whole) {
        let together = census.arrived.iter().any(started_together);
        for other in gangs[*gang].listed().iter().filter_map(|id| gangs.find(id)) {
            *listed.entry(other).or_insert(false) |= together;
        }
    }
    for (gang, census) in group.iter().zip(censuses) {
        gangs[*gang].satisfied |= listed.get(gang).is_some_and(|together| *together || !census.has_unbound());
    }
}

/// A PodGroup that is created again under its name starts afresh.
pub(super) fn forget_if_pod_group_replaced(gang: &mut Gang, pods: &mut Pods) {
    let Some(current) = gang.pod_group().map(|pod_group| pod_group.object.uid.clone()) else { return };
    let earlier = gang.defined_by.replace(current.clone());
    if earlier.as_ref() == Some(&current) {
        return;
    }
    // If we never saw the earlier one, the pods' marks tell.
    let is_outdated =
        |pod: &Pod| start(pod) == Some(Start::Whole) && (earlier.is_some() || predates_pod_group(gang, pod));
    let outdated: Vec<_> = gang.members.iter().copied().filter(|id| is_outdated(&pods[*id])).collect();
    set_start(outdated, Start::Incomplete, pods);
    gang.first_bound = None;
}

impl Gangs {
    /// A gang that this one lists and that is not in its group.
    pub(super) fn missing_sibling(&self, gang: GangRef) -> Option<&lockstep_apis::gang::GangId> {
        let group = self[gang].group;
        self[gang].listed().iter().find(|id| self.find(id).is_none_or(|other| self[other].group != group))
    }
}

fn judge_commits(group: &[GangRef], gangs: &Gangs, pods: &mut Pods) {
    let members = || {
        group.iter().map(|gang| &gangs[*gang]).flat_map(|gang| gang.members.iter().map(move |id| (gang, *id)))
    };
    let is_confirmed = |pod: &Pod| !matches!(pod.place, Place::Unplaced | Place::Binding(_));
    let is_open = |pod: &Pod| is_confirmed(pod) && start(pod).is_some_and(|start| start != Start::Whole);
    if !members().any(|(_, id)| is_open(&pods[id])) {
        return;
    }

    let mut commits: HashMap<Arc<str>, Vec<PodId>> = HashMap::default();
    for (gang, id) in members().filter(|(_, id)| is_confirmed(&pods[*id])) {
        if let Some(commit) = commit_of(gang, &pods[id]) {
            commits.entry(commit.id.clone()).or_default().push(id);
        }
    }
    let unbound =
        members().map(|(_, id)| &pods[id]).filter(|pod| !is_confirmed(pod) && pod.profile.is_some());
    let mut unbound_since: Vec<_> = unbound.clone().map(|pod| pod.created).collect();
    unbound_since.sort_unstable();
    let oldest_unbound = unbound_since.first().copied();
    // A predecessor that left pods waiting may have known that their gang had not started.
    let any_turned_down =
        unbound.clone().any(|pod| pod.wait.as_ref().is_some_and(|wait| wait.shown.is_some()));
    let inherited: Vec<_> =
        members().filter_map(|(gang, id)| Some((id, bound_by_predecessor(gang, &pods[id])?))).collect();
    let last_bind = inherited.iter().map(|(_, time)| *time).max();
    let verdict = if any_turned_down || oldest_unbound.is_some_and(|created| Some(created) <= last_bind) {
        Start::Incomplete
    } else {
        Start::Whole
    };
    set_start(inherited.into_iter().map(|(id, _)| id).collect(), verdict, pods);

    // Commits share no pods, so their order does not matter.
    for present in commits.into_values() {
        let Some(commit) = pods[present[0]].member.as_ref().and_then(|member| member.commit.as_ref()) else {
            continue;
        };
        let seen_incomplete = present.iter().any(|id| start(&pods[*id]) == Some(Start::Incomplete));
        let as_old = unbound_since.partition_point(|created| *created <= commit.newest_member);
        let looks_interrupted = as_old > commit.left_out.unwrap_or(0) as usize;
        if present.len() >= commit.size as usize || !(seen_incomplete || looks_interrupted) {
            set_start(present, Start::Whole, pods);
        } else {
            let unjudged: Vec<_> =
                present.into_iter().filter(|id| start(&pods[*id]) == Some(Start::Unjudged)).collect();
            set_start(unjudged, Start::Incomplete, pods);
        }
    }
}

/// When a pod that asks for us, and that we have not judged, was bound without a mark under its gang's settings.
fn bound_by_predecessor(gang: &Gang, pod: &Pod) -> Option<Timestamp> {
    let member =
        pod.member.as_ref().filter(|member| member.start == Start::Unjudged && member.commit.is_none())?;
    let time = member.bound_at.unwrap_or(pod.created);
    let has_run = matches!(pod.place, Place::Bound(_) | Place::Succeeded);
    (has_run && pod.profile.is_some() && gang.pod_group().is_none_or(|group| group.created <= time))
        .then_some(time)
}

fn start(pod: &Pod) -> Option<Start> {
    Some(pod.member.as_ref()?.start)
}

fn set_start(members: Vec<PodId>, start: Start, pods: &mut Pods) {
    for id in members {
        pods[id].member.iter_mut().for_each(|member| member.start = start);
    }
}
