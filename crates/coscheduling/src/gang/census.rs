//! What each member of a gang counts for.

use std::{collections::BTreeMap, sync::Arc};

use lockstep_apis::gang::{CommitMark, Declaration, GangSpec, MatchPolicy};

use super::{Gang, runs::Leftovers};
use crate::{
    model::{Place, Pod, PodId, Pods, Start},
    reason,
};

#[derive(Debug, Default)]
pub(crate) struct Census {
    /// Waiting members that can be tried.
    pub ready: Vec<PodId>,
    /// Waiting members that have an obstacle of their own.
    pub held_back: Vec<PodId>,
    /// Unbound members that have scheduling gates.
    pub gated: u32,
    /// Unbound members of other schedulers.
    pub elsewhere: u32,
    /// Members of this run that have or had a node.
    pub arrived: Vec<PodId>,
    /// Those of them that count toward the minimum under the match policy.
    pub counted: Vec<PodId>,
    /// Whether one of them is from a whole start.
    pub has_whole: bool,
    /// Whether one of them is from a start of ours that did not complete.
    pub has_interrupted: bool,
    /// Those from such a start that still take room.
    pub stranded: Vec<PodId>,
}

impl Census {
    pub(super) fn of(gang: &Gang, pods: &Pods) -> Self {
        let only_waiting =
            gang.settings().is_some_and(|settings| settings.policy == MatchPolicy::OnlyWaiting);
        let leftovers = Leftovers::of(gang, pods);
        let mut census = Self::default();
        for (id, pod) in gang.members.iter().map(|id| (*id, &pods[*id])).filter(|(_, pod)| !pod.terminating) {
            let is_whole = pod.member.as_ref().is_some_and(|member| member.start == Start::Whole);
            match pod.place {
                Place::Unplaced if pod.gated => census.gated += 1,
                Place::Unplaced if pod.profile.is_none() => census.elsewhere += 1,
                Place::Unplaced if is_held_back(gang, pod) => census.held_back.push(id),
                Place::Unplaced => census.ready.push(id),
                Place::Binding(_) => census.arrived.push(id),
                Place::Failed => {}
                _ if gang.is_replaced(pod) => {}
                Place::Succeeded if leftovers.has_succeeded(is_whole) => {}
                Place::Bound(_) if predates_pod_group(gang, pod) && leftovers.has_outlived_pod_group(pod) => {
                }
                Place::Bound(_) | Place::Succeeded => {
                    // Under every policy, the rest of a start that is under way needs no quorum of its own.
                    let is_starting = !is_whole && commit_of(gang, pod).is_some();
                    let is_running = pod.place != Place::Succeeded;
                    let counts_as_running = !only_waiting || (!is_whole && pod.profile.is_none());
                    if is_starting || (is_running && counts_as_running) {
                        census.counted.push(id);
                    }
                    if is_running || is_whole || is_starting {
                        census.arrived.push(id);
                    }
                    census.has_whole |= is_whole;
                    census.has_interrupted |= is_starting;
                    census.stranded.extend((is_starting && is_running).then_some(id));
                }
            }
        }
        census
    }

    pub(super) fn has_unbound(&self) -> bool {
        !self.ready.is_empty() || !self.held_back.is_empty() || self.gated + self.elsewhere > 0
    }

    /// Whether the counted members meet the gang's minimum and every role's.
    pub(super) fn meets(&self, spec: &GangSpec, pods: &Pods) -> bool {
        let by_role = count_roles(&self.counted, pods);
        self.counted.len() >= spec.min_members as usize
            && spec
                .role_minimums
                .iter()
                .all(|(role, minimum)| by_role.get(role).copied().unwrap_or(0) >= *minimum)
    }
}

pub(super) fn count_roles<'a>(members: &[PodId], pods: &'a Pods) -> BTreeMap<&'a Arc<str>, u32> {
    let mut counts = BTreeMap::new();
    members.iter().filter_map(|id| pods[*id].role()).for_each(|role| *counts.entry(role).or_default() += 1);
    counts
}

/// A member's commit, unless that was made under an earlier PodGroup of the same name.
pub(super) fn commit_of<'a>(gang: &Gang, pod: &'a Pod) -> Option<&'a CommitMark> {
    let commit = pod.member.as_ref()?.commit.as_deref()?;
    commit
        .pod_group
        .as_ref()
        .zip(gang.pod_group().map(|pod_group| &pod_group.object.uid))
        .is_none_or(|(then, now)| then == now)
        .then_some(commit)
}

pub(super) fn predates_pod_group(gang: &Gang, pod: &Pod) -> bool {
    pod.member.as_ref().is_some_and(|member| member.commit.is_some()) && commit_of(gang, pod).is_none()
}

/// Why a waiting pod cannot be tried, whatever its siblings do.
pub(crate) fn own_obstacle(gang: &Gang, pod: &Pod) -> Option<String> {
    let illegal = || match &pod.member.as_ref()?.membership.declaration {
        Declaration::Illegal(error) if gang.pod_group().is_none() => Some(error.to_string()),
        _ => None,
    };
    let refused =
        || pod.refusal().filter(|refusal| refusal.backing_off).map(|refusal| refusal.message.clone());
    let replaced = || pod.controller().filter(|_| gang.is_replaced(pod)).map(reason::controller_replaced);
    let wait = pod.wait.as_ref()?;
    wait.unresolvable
        .clone()
        .or_else(replaced)
        .or_else(illegal)
        .or_else(|| wait.lack.clone())
        .or_else(refused)
}

fn is_held_back(gang: &Gang, pod: &Pod) -> bool {
    own_obstacle(gang, pod).is_some()
}
