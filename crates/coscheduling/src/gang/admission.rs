//! Whether a group can be tried, and what a trial must then place.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use lockstep_apis::{gang::MatchPolicy, podgroup::Dialect, priority_class::PriorityClass};

use super::{
    Census, Definition, Gang, GangRef, Gangs, Nearness, Numbered, Settings, Standing, Takeover,
    census::count_roles, limits, own_obstacle,
};
use crate::{
    hold::Reserve,
    model::{Model, PodId, Pods},
    plan::{Class, Demand, Quota},
    queue::Rank,
    reason::{self, Reason},
};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Admission {
    /// No member waits for us.
    Idle,
    /// Nothing can be tried: binds are under way, or each waiting member has an obstacle of its own.
    Parked,
    Blocked(Reason),
    Ready(Rank, Arc<Demand>),
}

/// What admission needs to know beyond pods and gangs.
#[derive(Debug, Clone, Default)]
pub(crate) struct Surroundings {
    pub priority_classes: BTreeMap<Arc<str>, PriorityClass>,
    /// Why a dialect's PodGroups cannot be read.
    pub unavailable: BTreeMap<Dialect, String>,
    pub takeover: Takeover,
}

pub(crate) fn admit(
    group: &[GangRef],
    censuses: &[Census],
    gangs: &Gangs,
    model: &Model,
    around: &Surroundings,
) -> Admission {
    if censuses.iter().all(|census| census.ready.is_empty()) {
        let any_waits = censuses.iter().any(|census| !census.held_back.is_empty());
        let any_binds = group.iter().any(|gang| !gangs[*gang].binding.is_empty());
        return if any_waits || any_binds { Admission::Parked } else { Admission::Idle };
    }
    // Until a start is confirmed, later members cannot know whether they still need a quorum.
    if group.iter().any(|gang| !gangs[*gang].binding.is_empty() && !needs_no_quorum(&gangs[*gang])) {
        return Admission::Parked;
    }

    if let Err(reason) = limits::check(group, censuses, model) {
        return Admission::Blocked(reason);
    }
    let mut draft = Draft::default();
    draft.demand.nearness = match Nearness::of(group, censuses, gangs, model) {
        Ok(nearness) => nearness,
        Err(reason) => return Admission::Blocked(reason),
    };
    for (&id, census) in group.iter().zip(censuses) {
        // A sibling that has ended, or lost its PodGroup, does not hold up a group that has started.
        if gangs[id].satisfied && gangs[id].settings().is_none() && census.ready.is_empty() {
            continue;
        }
        if let Err(reason) = draft.add(id, census, gangs, model, around) {
            return Admission::Blocked(reason);
        }
    }
    let Some((created, uid)) =
        group.iter().filter_map(|gang| Some(gangs[*gang].settings()?.origin.clone())).min()
    else {
        return Admission::Parked;
    };
    draft.demand.priority = draft.lowest_required.unwrap_or(draft.highest.unwrap_or(0));
    draft.demand.standing = Standing::of(group, censuses, gangs, model, around, draft.demand.is_system());
    // One trial places all waiting members, so none may owe its place in the queue to a sibling.
    let lowest = draft.demand.classes.iter().map(|class| class.queue_priority).min().unwrap_or(0);
    let mut ready = censuses.iter().flat_map(|census| &census.ready).map(|id| &model.pods[*id]);
    let rank = Rank {
        interrupted: Reverse(draft.interrupted && ready.all(|pod| around.takeover.has_had_its_turn(pod))),
        nominated: Reverse(draft.demand.standing.is_nominated),
        created,
        uid,
        ..Rank::default()
    }
    .at_priority(lowest);
    Admission::Ready(rank, Arc::new(draft.demand))
}

pub(crate) fn needs_no_quorum(gang: &Gang) -> bool {
    gang.satisfied && gang.settings().is_some_and(|settings| settings.policy == MatchPolicy::OnceSatisfied)
}

#[derive(Default)]
struct Draft {
    demand: Demand,
    lowest_required: Option<i32>,
    highest: Option<i32>,
    interrupted: bool,
}

impl Draft {
    fn add(
        &mut self,
        id: GangRef,
        census: &Census,
        gangs: &Gangs,
        model: &Model,
        around: &Surroundings,
    ) -> Result<(), Reason> {
        let (gang, pods) = (&gangs[id], &model.pods);
        let settings = match &gang.definition {
            Definition::Known(settings) => settings,
            Definition::AwaitsPodGroup(dialect) => {
                return Err(reason::no_pod_group(id, gang, *dialect, around.unavailable.get(dialect)));
            }
            Definition::Illegal(fault) => return Err(reason::illegal(id, gang, fault)),
            Definition::NoMinimum => return Err(reason::no_minimum(id, gang)),
        };
        let needs_quorum = !needs_no_quorum(gang);
        if needs_quorum && let Some(sibling) = gangs.missing_sibling(id) {
            let is_defined = gangs.find(sibling).map(|other| gangs[other].settings().is_some());
            return Err(reason::no_sibling(id, gang, sibling, is_defined));
        }

        let quotas = quotas(id, settings, census, needs_quorum, pods);
        check_supply(&quotas, gang, census, pods)?;
        let first_quota = self.demand.quotas.len();
        let mut unmet: Vec<_> = quotas.iter().map(|quota| quota.missing).collect();
        let mut classes = BTreeMap::new();
        for member in in_order_of_preference(&census.ready, self.demand.nearness.is_some(), pods) {
            let pod = &pods[member];
            let role_quota = pod
                .role()
                .and_then(|role| quotas.binary_search_by(|quota| quota.role.as_ref().cmp(&Some(role))).ok());
            let priority = around.priority(settings, pod);
            self.highest = self.highest.max(Some(priority));
            if let Some(quota) = role_quota.into_iter().chain([0]).find(|quota| unmet[*quota] > 0) {
                unmet[quota] -= 1;
                self.lowest_required =
                    Some(self.lowest_required.map_or(priority, |lowest| lowest.min(priority)));
            }
            let class = *classes.entry((pod.shape, role_quota, pod.priority)).or_insert_with(|| {
                self.demand.classes.push(Class {
                    gang: id,
                    shape: pod.shape,
                    priority: pod.priority,
                    queue_priority: priority,
                    quota: first_quota,
                    role_quota: role_quota.map(|quota| first_quota + quota),
                    pods: Vec::new(),
                });
                self.demand.classes.len() - 1
            });
            self.demand.classes[class].pods.push(member);
        }

        self.interrupted |= census.has_interrupted && quotas.iter().any(|quota| quota.missing > 0);
        self.demand.quotas.extend(quotas);
        if !gang.satisfied && !census.arrived.iter().any(|member| pods[*member].profile.is_some()) {
            self.demand.reserves.extend(Reserve::of(id, settings, census, model));
        }
        Ok(())
    }
}

/// The gang's quota, which any member can fill, and then each role's in the order of their names.
fn quotas(
    gang: GangRef,
    settings: &Settings,
    census: &Census,
    needs_quorum: bool,
    pods: &Pods,
) -> Vec<Quota> {
    let quota = |role, minimum: u32, bound| Quota {
        gang,
        role,
        minimum,
        bound,
        missing: if needs_quorum { minimum.saturating_sub(bound) } else { 0 },
    };
    let by_role = count_roles(&census.counted, pods);
    let mut quotas = vec![quota(None, settings.spec.min_members, census.counted.len() as u32)];
    for (role, minimum) in &settings.spec.role_minimums {
        let of_role = quota(Some(role.clone()), *minimum, by_role.get(role).copied().unwrap_or(0));
        quotas[0].missing = quotas[0].missing.saturating_sub(of_role.missing);
        quotas.push(of_role);
    }
    quotas
}

/// Checks that enough members exist to fill the quotas.
fn check_supply(quotas: &[Quota], gang: &Gang, census: &Census, pods: &Pods) -> Result<(), Reason> {
    let by_role = count_roles(&census.ready, pods);
    let supply = |quota: &Quota| match &quota.role {
        Some(role) => by_role.get(role).copied().unwrap_or(0),
        None => census.ready.len() as u32,
    };
    let is_short_overall = supply(&quotas[0]) < quotas.iter().map(|quota| quota.missing).sum();
    let short_role = quotas[1..].iter().find(|quota| supply(quota) < quota.missing);
    let Some(short) = short_role.or(is_short_overall.then_some(&quotas[0])) else { return Ok(()) };
    let example = census.held_back.iter().map(|id| &pods[*id]).min_by_key(|pod| &pod.object.name);
    let example = example.and_then(|pod| Some((&pod.object, own_obstacle(gang, pod)?)));
    Err(reason::too_few_pods(gang, short, supply(short), census, example))
}

/// Highest priority first, then the oldest, then by name: `w-2` comes before `w-10`. Along the network, a pod's
/// index replaces its age.
fn in_order_of_preference(members: &[PodId], is_ranked: bool, pods: &Pods) -> Vec<PodId> {
    let turn = |id: &PodId| {
        let pod = &pods[*id];
        let index = pod.wait.as_ref().and_then(|wait| wait.topology_index).filter(|_| is_ranked);
        let turn = (index.is_none(), index, (!is_ranked).then_some(pod.created));
        ((Reverse(pod.priority), turn, Numbered(&pod.object.name), &pod.object.uid), *id)
    };
    let mut turns: Vec<_> = members.iter().map(turn).collect();
    turns.sort_unstable();
    turns.into_iter().map(|(_, id)| id).collect()
}
