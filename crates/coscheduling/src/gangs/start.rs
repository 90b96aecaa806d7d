//! Whether a group has started whole. One bound pod never proves that.
//!
//! A start is whole when every pod of its commit is bound, or when bound members meet every minimum. For a commit
//! that we did not witness and of which pods are missing, the pods tell: if more members that are old enough to have
//! been in it still wait than it left out, it was interrupted; otherwise it was whole and has lost pods since. Pods that
//! a predecessor of our name bound without a mark are judged the same way.

use std::cmp::Reverse;

use foldhash::HashMap;
use jiff::Timestamp;

use super::{Gangs, gang::Gang, members::Members};
use crate::{
    base::{GroupId, PodId},
    cluster::{Cluster, Place, Pod, Start},
};

/// Judges the group's starts, updates each gang's `satisfied`, and sorts its members.
pub(super) fn judge(group: GroupId, gangs: &mut Gangs, cluster: &mut Cluster) -> Vec<Members> {
    judge_commits(group, gangs, cluster);
    let sort = |cluster: &Cluster| -> Vec<_> {
        gangs.in_group(group).map(|(id, gang)| Members::of(id, gang, cluster)).collect()
    };
    let mut all = sort(cluster);

    let meets_minimum = |members: &Members| {
        gangs[members.gang].spec().is_some_and(|spec| members.meet(spec, cluster))
            && gangs.missing_sibling(members.gang).is_none()
    };
    if all.iter().all(meets_minimum) {
        let counted = all.iter().flat_map(|members| {
            members.counted.iter().filter(|id| !gangs[members.gang].predates_pod_group(cluster.pod(**id)))
        });
        let newly_whole: Vec<_> =
            counted.copied().filter(|id| start(cluster.pod(*id)) != Some(Start::Whole)).collect();
        if !newly_whole.is_empty() {
            set_start(newly_whole, Start::Whole, cluster);
            all = sort(cluster);
        }
    }

    for members in &all {
        let arrived = || members.arrived.iter().map(|id| cluster.pod(*id));
        let bound_at = arrived()
            .map(|pod| pod.member.as_ref().and_then(|member| member.bound_at).unwrap_or(pod.created));
        let gang = &mut gangs.gangs[members.gang];
        gang.first_bound =
            if arrived().any(Pod::is_live) { bound_at.chain(gang.first_bound).min() } else { None };
        gang.satisfied = members.has_whole;
    }
    if all.iter().any(|members| members.has_whole) && !all.iter().all(|members| members.has_whole) {
        satisfy_siblings(group, &all, gangs, cluster);
    }
    all
}

/// A gang whose own members are all gone stays satisfied through a sibling that lists it. If it has pods to start,
/// the sibling's start must have included it: a list can be edited.
fn satisfy_siblings(group: GroupId, all: &[Members], gangs: &mut Gangs, cluster: &Cluster) {
    let digest = gangs.group_digest(group);
    let started_together = |id: &PodId| {
        let member = cluster.pod(*id).member.as_ref().filter(|member| member.start == Start::Whole);
        member.and_then(|member| member.commit.as_ref()).is_some_and(|commit| commit.gangs == digest)
    };
    let mut listed = HashMap::default();
    for members in all.iter().filter(|members| members.has_whole) {
        let together = members.arrived.iter().any(started_together);
        for other in gangs[members.gang].listed().iter().filter_map(|id| gangs.find(id)) {
            *listed.entry(other).or_insert(false) |= together;
        }
    }
    for members in all {
        if listed.get(&members.gang).is_some_and(|together| *together || !members.has_unbound()) {
            gangs.gangs[members.gang].satisfied = true;
        }
    }
}

/// A PodGroup that is created again under its name starts afresh.
pub(super) fn forget_if_pod_group_replaced(gang: &mut Gang, cluster: &mut Cluster) {
    let Some(current) = gang.pod_group().map(|pod_group| pod_group.object.uid.clone()) else { return };
    let earlier = gang.defined_by.replace(current.clone());
    if earlier.as_ref() == Some(&current) {
        return;
    }
    // If we never saw the earlier one, the pods' marks tell.
    let is_outdated =
        |pod: &Pod| start(pod) == Some(Start::Whole) && (earlier.is_some() || gang.predates_pod_group(pod));
    let outdated = gang.members.iter().copied().filter(|id| is_outdated(cluster.pod(*id))).collect();
    set_start(outdated, Start::Incomplete, cluster);
    gang.first_bound = None;
}

fn judge_commits(group: GroupId, gangs: &Gangs, cluster: &mut Cluster) {
    let members =
        || gangs.in_group(group).flat_map(|(_, gang)| gang.members.iter().map(move |id| (gang, *id)));
    let is_confirmed = |pod: &Pod| !matches!(pod.place, Place::Unplaced | Place::Binding(_));
    let is_open = |pod: &Pod| is_confirmed(pod) && start(pod).is_some_and(|start| start != Start::Whole);
    if !members().any(|(_, id)| is_open(cluster.pod(id))) {
        return;
    }

    let (mut commits, mut unmarked) = (HashMap::<_, (_, Vec<_>)>::default(), Vec::new());
    let (mut unbound_since, mut any_turned_down, mut last_unmarked_bind) = (Vec::new(), false, None);
    for (gang, id) in members() {
        let pod = cluster.pod(id);
        if !is_confirmed(pod) {
            if pod.profile.is_some() {
                unbound_since.push(pod.created);
                // A predecessor that left pods waiting may have known that their gang had not started.
                any_turned_down |= pod.wait.as_ref().is_some_and(|wait| wait.shown.is_some());
            }
        } else if let Some(commit) = gang.commit_of(pod) {
            commits.entry(commit.id.clone()).or_insert_with(|| (commit.clone(), Vec::new())).1.push(id);
        } else if let Some(time) = bound_by_predecessor(gang, pod) {
            unmarked.push(id);
            last_unmarked_bind = last_unmarked_bind.max(Some(time));
        }
    }
    unbound_since.sort_unstable();
    let was_left_behind = unbound_since.first().is_some_and(|created| Some(*created) <= last_unmarked_bind);
    set_start(
        unmarked,
        if any_turned_down || was_left_behind { Start::Incomplete } else { Start::Whole },
        cluster,
    );

    // The latest comes first. A member that an interrupted commit has bound was still waiting after those before it.
    let mut commits: Vec<_> = commits.into_values().collect();
    commits.sort_by_cached_key(|(commit, present)| {
        let bound_at = present.iter().filter_map(|id| cluster.pod(*id).member.as_ref()?.bound_at).min();
        (Reverse(bound_at), commit.size.saturating_add(commit.left_out.unwrap_or(0)), commit.id.clone())
    });
    for (commit, mut present) in commits {
        let seen_incomplete = present.iter().any(|id| start(cluster.pod(*id)) == Some(Start::Incomplete));
        let as_old = unbound_since.partition_point(|created| *created <= commit.newest_member);
        let looks_interrupted = as_old > commit.left_out.unwrap_or(0) as usize;
        if present.len() >= commit.size as usize || !(seen_incomplete || looks_interrupted) {
            set_start(present, Start::Whole, cluster);
        } else {
            unbound_since.extend(present.iter().map(|id| cluster.pod(*id).created));
            unbound_since.sort();
            present.retain(|id| start(cluster.pod(*id)) == Some(Start::Unjudged));
            set_start(present, Start::Incomplete, cluster);
        }
    }
}

/// When a pod that asks for us, and that we have not judged, was bound without a mark under its gang's settings.
fn bound_by_predecessor(gang: &Gang, pod: &Pod) -> Option<Timestamp> {
    let member =
        pod.member.as_ref().filter(|member| member.start == Start::Unjudged && member.commit.is_none())?;
    let time = member.bound_at.unwrap_or(pod.created);
    let has_run = matches!(pod.place, Place::Bound(_) | Place::Succeeded);
    let is_under_its_settings = gang.pod_group().is_none_or(|pod_group| pod_group.created <= time);
    if has_run && pod.profile.is_some() && is_under_its_settings { Some(time) } else { None }
}

fn start(pod: &Pod) -> Option<Start> {
    Some(pod.member.as_ref()?.start)
}

fn set_start(members: Vec<PodId>, start: Start, cluster: &mut Cluster) {
    for id in members {
        cluster.set_start(id, start);
    }
}
