//! Making room by evicting pods of lower priority.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use lockstep_apis::rest::HoldPurpose;

use super::{
    candidates::Lister,
    context::Context,
    states::{State, Victims},
    turn::Turn,
};
use crate::{
    base::{PodId, after},
    cluster::{Cluster, STUCK_AFTER},
    evictor::{Order, Purpose},
    gangs::ReadyGroup,
    holds::HoldSpec,
    plan::{self, Demand, FuturePlan, Placement, VictimRules},
    policy::Rank,
    reason::Disruption,
};

/// Returns whether the group holds nodes for a preemption.
pub(super) fn preempt(turn: &mut Turn, is_preparing: &dyn Fn(PodId) -> bool, cx: &mut Context) -> bool {
    let was_preempting = cx.holds.is_preempting(turn.group.id);
    if let Some(awaited) = begin(turn, was_preempting, cx) {
        match find_victims(turn.group, &awaited.pods, is_preparing, cx) {
            Ok((demand, found)) => {
                carry_out(turn, &demand, found, awaited, cx);
                return true;
            }
            Err(work) => {
                turn.search_failed(work);
                turn.made.victims = Some(0);
            }
        }
    }
    // The pods that it no longer waits for may have been all that kept it from choosing others.
    if was_preempting && cx.cancel_evictions(turn.group.id, |_| false) {
        turn.wait_in(State::Queued);
    }
    false
}

/// If the group may search now: the pods that it still waits for, which may be none.
fn begin(turn: &mut Turn, was_preempting: bool, cx: &Context) -> Option<Victims> {
    let (policy, preemptor, now) =
        (&turn.group.preemption, cx.policy.preemptor(turn.group.demand.priority), cx.now);
    if !policy.may_preempt {
        return None;
    }
    if !preemptor.has_candidates(cx.cluster) && !was_preempting {
        turn.awaits_candidates = true;
        return None;
    }
    if let Some(time) = policy.not_before.filter(|time| now < *time) {
        turn.look_again_by(time);
        return None;
    }

    let mut awaited = turn.history.victims.clone().unwrap_or(Victims { pods: Vec::new(), since: now });
    awaited.pods.retain(|id| cx.cluster.pods().get(*id).is_some_and(|pod| preemptor.can_await(pod, now)));
    match last_stuck_at(&awaited.pods, cx.cluster) {
        Some(time) => {
            turn.history.not_before = now;
            look_when_stuck(turn, time, now);
        }
        None => awaited.since = now,
    }
    if now >= after(awaited.since, policy.max_hold) {
        turn.wait_in(State::AwaitingChange);
        return None;
    }
    if !turn.may_search && !was_preempting {
        turn.wait_in(State::Queued);
        return None;
    }
    Some(awaited)
}

/// Evicts the new victims, holds the plan's nodes, and nominates its pods.
fn carry_out(turn: &mut Turn, demand: &Demand, found: plan::Preemption, earlier: Victims, cx: &mut Context) {
    let (group, plan::Preemption { future, victims }) = (turn.group, found);
    if !earlier.pods.is_empty() {
        cancel_evictions_outside(group, &future, cx);
    }
    remove_victims(turn, demand, &victims, cx);

    let all = earlier.pods.iter().chain(&victims).chain(&future.awaited);
    let exiting: BTreeSet<_> = all.copied().filter(|id| cx.cluster.pod(*id).is_exiting(cx.now)).collect();
    let awaited = Victims { pods: exiting.into_iter().collect(), since: earlier.since };
    let mut deadline = after(awaited.since, group.preemption.max_hold);
    if let Some(time) = last_stuck_at(&awaited.pods, cx.cluster) {
        deadline = deadline.min(time);
        look_when_stuck(turn, time, cx.now);
    }
    turn.history.victims = Some(awaited);
    turn.history.failures = 0;

    let spec = HoldSpec {
        purpose: HoldPurpose::Preemption,
        namespace: group.namespace.clone(),
        has_victims: true,
        rank: preempting_rank(group),
        deadline,
        lends_until: None,
    };
    turn.hold(spec, demand, &future.plan, cx);
    let nominees: Vec<_> = future.plan.iter().map(|placement| (placement.pod, placement.node)).collect();
    cx.cluster.nominate(group.id, &nominees, demand.priority);
}

/// A preemption is only for the members of the demand's priority or higher.
fn preempting_rank(group: &ReadyGroup) -> Rank {
    group.rank.clone().at_priority(group.demand.priority)
}

/// The part of the group's demand for which room can be made, and how. While it has victims that are `awaited`, it
/// evicts no others. Fails with the work that it has cost.
fn find_victims(
    group: &ReadyGroup,
    awaited: &[PodId],
    is_preparing: &dyn Fn(PodId) -> bool,
    cx: &mut Context,
) -> Result<(Arc<Demand>, plan::Preemption), usize> {
    let (gangs, evictor, now) = (cx.gangs, &*cx.evictor, cx.now);
    let preemptor = cx.policy.preemptor(group.demand.priority);
    let cluster = &mut cx.holds.ahead(group, &preempting_rank(group), cx.cluster);
    let nominated = cluster.nominations().plan_of(group.id).into_iter();
    let plan = nominated.map(|(pod, node)| Placement { pod, node, is_required: true }).collect();
    let current = FuturePlan { plan, awaited: awaited.to_vec() };

    let mut wasted = 0;
    for demand in group.demand.targets() {
        let can_await = |cluster: &Cluster, id| preemptor.can_await(cluster.pod(id), now);
        if !current.plan.is_empty() && plan::still_stands(&current, &demand, cluster, cx.planner, can_await) {
            return Ok((demand, plan::Preemption { future: current, victims: Vec::new() }));
        }
        // A successor knows its predecessor's victims only by the nodes to which members were nominated.
        let shown_nodes: BTreeSet<_> = demand
            .pods()
            .filter_map(|id| cluster.nodes().find(cluster.pod(id).nominated_node_name()?))
            .collect();
        let is_awaited = |cluster: &Cluster, id| {
            let pod = cluster.pod(id);
            let exits_at = || pod.deleted_at().unwrap_or(after(now, pod.lifecycle.grace));
            preemptor.can_await(pod, now)
                && (exits_at() <= after(now, group.preemption.max_hold)
                    || awaited.binary_search(&id).is_ok()
                    || pod.place.node().is_some_and(|node| shown_nodes.contains(&node)))
        };
        let list = |cluster: &Cluster, pods: &[PodId], anchors: &BTreeSet<PodId>| {
            Lister { group, demand: &demand, preemptor, cluster, gangs, evictor, is_preparing, anchors, now }
                .among(pods)
        };
        let rules = VictimRules {
            is_awaited: &is_awaited,
            candidates: if awaited.is_empty() { Some(&list) } else { None },
        };
        match plan::find_victims(&demand, cluster, cx.planner, &rules) {
            Ok(preemption) => return Ok((demand.clone(), preemption)),
            Err(work) => wasted += work,
        }
    }
    Err(wasted)
}

/// Evicts the victims that are bound. The others lose their nodes, and wait again.
fn remove_victims(turn: &mut Turn, demand: &Demand, victims: &[PodId], cx: &mut Context) {
    let group = turn.group;
    let (unbound, bound): (Vec<_>, Vec<_>) = victims.iter().partition(|id| cx.cluster.pod(**id).is_binding());
    let job = cx.gangs.job_name(group.id, cx.cluster);
    let disruption = Disruption::Preempted { by: job.clone(), priority: demand.priority };
    for id in unbound {
        turn.made.unbound_victims.push((id, disruption.as_shown_on(&cx.cluster.pod(id).object)));
    }
    if !bound.is_empty() {
        turn.made.victims = Some(bound.len());
        let is_system = cx.policy.preemptor(demand.priority).is_system();
        let purpose = Purpose::Preemption {
            by: group.id,
            is_system,
            may_break_gangs: group.preemption.may_break_gangs,
        };
        let scheduler_name = cx.cluster.profile_of(demand.classes[0].pods[0]).name.clone();
        let (evictor, mut cx) = cx.evictor();
        evictor.evict(&bound, Order { job, disruption, purpose, scheduler_name }, &mut cx);
    }
}

/// Cancels the evictions that a preemptor's new plan does without. A gang that goes whole is needed whole.
fn cancel_evictions_outside(group: &ReadyGroup, future: &FuturePlan, cx: &mut Context) {
    let groups: BTreeSet<_> =
        future.awaited.iter().filter_map(|id| cx.gangs.group_of(cx.cluster.pod(*id))).collect();
    let members =
        groups.into_iter().flat_map(|group| cx.gangs.in_group(group)).flat_map(|(_, gang)| &gang.members);
    let needed: BTreeSet<_> = members.chain(&future.awaited).copied().collect();
    cx.cancel_evictions(group.id, |id| needed.contains(&id));
}

fn last_stuck_at(pods: &[PodId], cluster: &Cluster) -> Option<Timestamp> {
    pods.iter().filter_map(|id| cluster.pod(*id).stuck_at()).max()
}

/// While a deletion is not stored that time is not known, but it is no sooner than [`STUCK_AFTER`] from now.
fn look_when_stuck(turn: &mut Turn, stuck_at: Timestamp, now: Timestamp) {
    turn.look_again_by(if stuck_at == Timestamp::MAX { after(now, STUCK_AFTER) } else { stuck_at });
}
