//! Where a gang's settings come from: a PodGroup if its pods name one, else its oldest pod.

use lockstep_apis::{
    gang::{Declaration, GangSpec},
    podgroup::Dialect,
};

use super::{
    gang::Gang,
    settings::{Definition, Settings},
    sizing,
};
use crate::{
    base::ProfileId,
    cluster::{Cluster, Pod},
    seats::{Origin, Seats},
    workloads::Workloads,
};

impl Definition {
    pub(super) fn of(gang: &Gang, workloads: &Workloads, seats: &Seats, cluster: &Cluster) -> Self {
        let members = || gang.pods(cluster).filter(|pod| !gang.replaced_controllers.own(pod));
        // Pods left from an earlier run must not define the next one.
        let any_live = members().any(Pod::is_live);
        let current = || members().filter(|pod| pod.is_live() || !any_live);

        let ours = current().filter_map(|pod| Some((pod, pod.profile?)));
        let has_choice = cluster.profiles().names().nth(1).is_some();
        let profile = if has_choice {
            oldest(ours).map(|(_, id)| id).unwrap_or_default()
        } else {
            ProfileId::default()
        };
        let known = |spec: &GangSpec, origin: Origin, pod_group| {
            let defaults = &cluster.profiles()[profile].coscheduling;
            let chosen_policy = spec.match_policy.or(defaults.default_match_policy);
            let mut spec = spec.clone();
            sizing::fit_to_workloads(&mut spec, gang, gang.seats(seats).next().is_some(), workloads, cluster);
            let kept = gang.workloads.iter().filter_map(|id| seats.origin(*id)).min();
            let origin = kept.filter(|kept| **kept < origin).cloned().unwrap_or(origin);
            Self::Known(Box::new(Settings {
                policy: chosen_policy.or(spec.implied_policy).unwrap_or_default(),
                counts_succeeded: chosen_policy.is_none()
                    && spec.implied_policy.is_some()
                    && gang.wants.is_none(),
                waiting_time: spec.waiting_time.unwrap_or(defaults.default_timeout),
                profile,
                origin,
                pod_group,
                spec,
            }))
        };
        let known_from_pod =
            |(pod, spec): (&Pod, &GangSpec)| known(spec, (pod.created, pod.object.uid.clone()), None);

        if gang.id.is_none() {
            let alone = GangSpec::default();
            return members().next().map_or(Self::NoMinimum, |pod| known_from_pod((pod, &alone)));
        }
        let declarations =
            || current().filter_map(|pod| Some((pod, &pod.member.as_ref()?.membership.declaration)));
        if let Some(dialect) = pod_group_dialect(gang, declarations().map(|(_, declaration)| declaration)) {
            let Some(pod_group) = gang.pod_groups.get(&dialect) else { return Self::AwaitsPodGroup(dialect) };
            return match &pod_group.spec {
                Ok(spec) => known(spec, (pod_group.created, pod_group.object.uid.clone()), Some(dialect)),
                Err(error) => Self::Illegal(format!("PodGroup {}: {error}", pod_group.object)),
            };
        }
        let legal = declarations().filter_map(|(pod, declaration)| match declaration {
            Declaration::Inline(spec) if !spec.is_sized_by_workload || gang.wants.is_some() => {
                Some((pod, &**spec))
            }
            _ => None,
        });
        let illegal = declarations().filter_map(|(pod, declaration)| match declaration {
            Declaration::Illegal(error) => Some((pod, error)),
            _ => None,
        });
        if let Some(legal) = oldest(legal) {
            return known_from_pod(legal);
        }
        oldest(illegal)
            .map_or(Self::NoMinimum, |(pod, error)| Self::Illegal(format!("pod {}: {error}", pod.object)))
    }
}

/// The highest dialect that a member names. Koordinator's PodGroup also overrides settings on pods.
fn pod_group_dialect<'a>(
    gang: &Gang,
    declarations: impl Iterator<Item = &'a Declaration>,
) -> Option<Dialect> {
    let named = declarations.filter_map(|declaration| match declaration {
        Declaration::PodGroup(dialect) => Some(*dialect),
        _ => None,
    });
    let highest = gang.pod_groups.keys().next().copied();
    named.min().or(highest.filter(|dialect| gang.members.is_empty() || *dialect == Dialect::Koordinator))
}

fn oldest<'a, T>(pods: impl Iterator<Item = (&'a Pod, T)>) -> Option<(&'a Pod, T)> {
    pods.min_by_key(|(pod, _)| (pod.created, &pod.object.uid))
}
