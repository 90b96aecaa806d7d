//! Whether enough members exist to fill a gang's minimums, or will once the others have nodes, and if not, why.

use lockstep_apis::{gang::MatchPolicy, workload::State};

use super::{
    gang::Gang,
    members::{Members, count_roles},
};
use crate::{
    cluster::{Cluster, QuotaSubject, Requested},
    plan::Minimum,
    reason::{Hindrance, Need, Reason, Supply},
    workloads::{LaterPods, Workloads},
};

/// Each gets a seat.
const MAX_LATER_PODS: usize = 10_000;

/// Returns the later pods that the minimums need, each with the index of its role's minimum.
pub(super) fn check(
    minimums: &[Minimum],
    (gang, members): (&Gang, &Members),
    workloads: &Workloads,
    cluster: &Cluster,
) -> Result<Vec<(LaterPods, Option<usize>)>, Reason> {
    let by_role = count_roles(&members.ready, cluster);
    let ready = |minimum: &Minimum| match &minimum.role {
        Some(role) => by_role.get(role).copied().unwrap_or(0),
        None => members.ready.len() as u32,
    };
    // What each role lacks, and what the gang lacks with them.
    let mut lacking: Vec<_> =
        minimums.iter().map(|minimum| minimum.missing.saturating_sub(ready(minimum))).collect();
    lacking[0] =
        minimums.iter().map(|minimum| minimum.missing).sum::<u32>().saturating_sub(ready(&minimums[0]));
    let first_short = |lacking: &[u32]| (1..lacking.len()).chain([0]).find(|index| lacking[*index] > 0);
    let Some(short) = first_short(&lacking) else { return Ok(Vec::new()) };

    let later = choose_later_pods(&gang.later, minimums, &mut lacking, workloads);
    let mut hindrance = None;
    if first_short(&lacking).is_none() {
        let count = later.iter().map(|(own, _)| own.count as usize).sum();
        if count > MAX_LATER_PODS {
            return Err(Reason::OverLimit {
                count,
                limit: MAX_LATER_PODS,
                what: "pods that are created later",
            });
        }
        let mut requested = Requested::default();
        for (own, _) in &later {
            requested.add(&cluster.shape_of(own.stand_in).needs.requests, own.count);
        }
        hindrance = cluster
            .objects()
            .quotas()
            .refusal(&QuotaSubject::of(cluster.pod(later[0].0.stand_in)), &requested);
        if hindrance.is_none() {
            return Ok(later);
        }
    }

    let short = &minimums[short];
    let example = members.blocked.iter().map(|id| cluster.pod(*id)).min_by_key(|pod| &pod.object.name);
    let only_waiting = gang.settings().is_some_and(|own| own.policy == MatchPolicy::OnlyWaiting);
    let supply = Supply {
        usable: short.bound + ready(short),
        gated: members.gated,
        of_other_schedulers: members.of_other_schedulers,
        disregards_bound: only_waiting && members.arrived.len() > members.counted.len(),
        blocked: example
            .and_then(|pod| Some((members.blocked.len(), pod.object.clone(), gang.own_reason(pod)?))),
        hindrance: hindrance.or_else(|| hindrance_of(gang, members, workloads, cluster)),
        is_expected: gang
            .wants
            .as_ref()
            .is_some_and(|wants| wants.state == State::Active && wants.pods() >= minimums[0].pods),
    };
    Err(Reason::TooFewPods(
        Need { gang: gang.name(), role: short.role.clone(), pods: short.pods },
        Box::new(supply),
    ))
}

/// First for the roles, and then for the gang. It takes them off what is `lacking`.
fn choose_later_pods(
    all: &[LaterPods],
    minimums: &[Minimum],
    lacking: &mut [u32],
    workloads: &Workloads,
) -> Vec<(LaterPods, Option<usize>)> {
    let mut chosen = Vec::new();
    for later in all {
        // A Volcano Job's tasks are its roles.
        let name = workloads.set(later.set).map(|set| &set.name);
        let role =
            minimums.iter().position(|minimum| minimum.role.is_some() && minimum.role.as_ref() == name);
        let count = role.map_or(0, |role| later.count.min(lacking[role]));
        for index in role.into_iter().chain([0]) {
            lacking[index] = lacking[index].saturating_sub(count);
        }
        chosen.push((LaterPods { count, ..*later }, role));
    }
    for ((own, _), later) in chosen.iter_mut().zip(all) {
        let more = (later.count - own.count).min(lacking[0]);
        own.count += more;
        lacking[0] -= more;
    }
    chosen.retain(|(own, _)| own.count > 0);
    chosen
}

fn hindrance_of(
    gang: &Gang,
    members: &Members,
    workloads: &Workloads,
    cluster: &Cluster,
) -> Option<Hindrance> {
    // The pods that are missing are likely to be like the newest.
    let by_quota = || {
        let like = members.ready.iter().copied().max_by_key(|id| cluster.pod(*id).created)?;
        let mut requested = Requested::default();
        requested.add(&cluster.shape_of(like).needs.requests, 1);
        cluster.objects().quotas().refusal(&QuotaSubject::of(cluster.pod(like)), &requested)
    };
    let in_order = || gang.wants.as_ref()?.hindrance.clone();
    workloads.suspended(gang.id.as_ref()?).or_else(in_order).or_else(by_quota)
}
