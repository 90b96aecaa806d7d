//! Which gang a pod's workload puts it in: by the gang label, by Volcano's annotation, or by a corrected template.

use std::sync::Arc;

use lockstep_apis::{
    context::Kind,
    gang::{Declaration, GangId, Membership, Warning},
    podgroup::Dialect,
    workload::{Declared, GANG_LABEL, PodSet, Workload, check_gang_label, unsupported_kind},
};

use super::lineage::{Gap, LABELLED_KINDS, Lineage, Root};
use crate::cluster::{Adoption, Cluster, Notice, Pod};

/// All but its set, which takes an id.
pub(super) fn of(pod: &Pod, lineage: &Lineage, cluster: &Cluster) -> Adoption {
    let on_owners = lineage.chain.iter().filter_map(|(_, own)| own.declared.as_ref()?.label.as_deref());
    let labels: Vec<_> = pod.labels.get(GANG_LABEL).into_iter().chain(on_owners).collect();
    let declared = pod.declared().filter(|declared| !is_volcanos_own(declared, pod));
    if let Some(Gap::Unseen(kind, name)) = &lineage.gap {
        // A pod outlives its owner for a while, and stays in its gang.
        let earlier = pod.adoption().cloned().unwrap_or_default();
        let must_wait = declared.is_none() || !labels.is_empty();
        let text =
            format!("the pod's {} {name} has not been seen, and may make it part of a gang", kind.name());
        return Adoption { obstacle: must_wait.then(|| text.into()), is_provisional: true, ..earlier };
    }
    let root = lineage.root.as_ref();
    let set =
        root.and_then(|root| root.object.sets.as_ref()?.get(root.object.set_of(|key| pod.labels.get(key))));
    let is_labelled = !labels.is_empty() || set.is_some_and(|set| set.is_labelled);
    if is_labelled && let Err(fault) = check_label(&labels, pod, lineage) {
        let notice = notice(lineage, vec![Warning::invalid(fault.clone())]);
        return Adoption { obstacle: Some(fault.into()), notice, ..Adoption::default() };
    }
    let Some(root) = root else {
        return Adoption { is_provisional: lineage.gap.is_some(), ..Adoption::default() };
    };
    let settings = root.object.declared.as_deref();
    let names_a_pod_group = declared.is_some_and(|own| matches!(own.declaration, Declaration::PodGroup(_)));
    if !names_a_pod_group && (is_labelled || settings.is_some_and(|own| own.has_volcano_minimum)) {
        let declaration = match settings.map(|own| own.spec.clone()) {
            None => Declaration::Inline(Box::new(Declared::default_spec())),
            Some(Ok(spec)) => Declaration::Inline(Box::new(spec)),
            Some(Err(error)) => Declaration::Illegal(error),
        };
        let gang = declared.map_or_else(|| own_gang_of(root, cluster), |own| own.gang.clone());
        let role = pod.declared().and_then(|own| own.role.clone());
        return Adoption {
            membership: Some(Arc::new(Membership { gang, declaration, role })),
            notice: notice(lineage, settings.map(|own| own.warnings.clone()).unwrap_or_default()),
            ..Adoption::default()
        };
    }
    // The template has the settings that the user wants now, and a controller may never replace a pod that waits.
    let template = set.and_then(|set| set.membership.as_ref());
    let is_correction = |template: &&Arc<Membership>| {
        matches!(template.declaration, Declaration::Inline(_))
            && !names_a_pod_group
            && declared.is_some_and(|own| own.gang == template.gang && own != *template)
    };
    Adoption { membership: template.filter(is_correction).cloned(), ..Adoption::default() }
}

fn check_label(values: &[&str], pod: &Pod, lineage: &Lineage) -> Result<(), String> {
    for value in values {
        check_gang_label(value).map_err(|error| error.to_string())?;
    }
    let is_labelled = |own: &Workload| own.declared.as_ref().is_some_and(|own| own.label.is_some());
    if lineage.chain.iter().any(|(kind, own)| *kind == Kind::CronJob && is_labelled(own)) {
        return Err(unsupported_kind(Some(Kind::CronJob.name())).to_string());
    }
    match (&lineage.root, &lineage.gap) {
        (Some(Root { kind, object, .. }), _) if LABELLED_KINDS.contains(kind) => match object.sets {
            Some(_) => Ok(()),
            None => Err(format!(
                "label {GANG_LABEL} needs the spec of {} {}, which cannot be read",
                kind.name(),
                object.object.name
            )),
        },
        (Some(Root { kind: Kind::VolcanoJob, .. }), _) => {
            Err(unsupported_kind(Some("Volcano Job")).to_string())
        }
        (Some(root), _) => Err(unsupported_kind(Some(root.kind.name())).to_string()),
        (None, Some(Gap::Unwatched(kind, cause))) => {
            let cause = cause.map_or("it is not among the objects", String::as_str);
            Err(format!("label {GANG_LABEL} needs the pod's {}, which cannot be read: {cause}", kind.name()))
        }
        (None, _) => {
            let controller = pod.owned.as_ref().and_then(|owned| owned.controller.as_deref());
            Err(unsupported_kind(controller.map(|owner| &*owner.kind)).to_string())
        }
    }
}

fn notice(lineage: &Lineage, warnings: Vec<Warning>) -> Option<Box<Notice>> {
    let workload = lineage.chain.last().map(|(kind, own)| (*kind, own.object.clone()));
    if warnings.is_empty() { None } else { Some(Box::new(Notice { workload, warnings })) }
}

/// Volcano's controller makes a PodGroup for each controller of pods that name none, and marks them one by one.
fn is_volcanos_own(membership: &Membership, pod: &Pod) -> bool {
    let controller = pod.owned.as_ref().and_then(|owned| owned.controller.as_ref());
    membership.declaration == Declaration::PodGroup(Dialect::Volcano)
        && controller.is_some_and(|owner| membership.gang.name.strip_prefix("podgroup-") == Some(&owner.uid))
}

/// The gang that a workload makes of its pods.
fn gang_of(workload: &Workload, replica: Option<u32>) -> GangId {
    let own = &workload.object;
    let name = match (workload.declared.as_ref().and_then(|declared| declared.name.clone()), replica) {
        (Some(name), _) => name,
        (None, Some(replica)) => format!("{}-{replica}", own.name).into(),
        (None, None) => own.name.clone(),
    };
    GangId { namespace: own.namespace.clone(), name }
}

/// A Job and a Deployment may have one name, and yet have nothing to do with each other. The younger adds its kind.
fn own_gang_of(root: &Root, cluster: &Cluster) -> GangId {
    let (mut gang, key) = (gang_of(root.object, root.replica), root.object.object.key());
    let is_taken_by = |kind: Kind| {
        cluster.objects().workload(kind, &key).is_some_and(|other| {
            (other.created, kind) < (root.object.created, root.kind)
                && other.controller.is_none()
                && gangs_named_by(other).any(|own| own == gang)
        })
    };
    let is_chosen = root.object.declared.as_ref().is_some_and(|own| own.name.is_some());
    if !is_chosen && root.replica.is_none() && LABELLED_KINDS.into_iter().any(is_taken_by) {
        gang.name = format!("{}-{}", gang.name, root.kind.name().to_lowercase()).into();
    }
    gang
}

/// The gang that a set's pods will be in, unless an operator gives them one.
pub(super) fn gang_of_set(workload: &Workload, set: &PodSet, replica: Option<u32>) -> Option<GangId> {
    let makes_a_gang =
        workload.declared.as_ref().is_some_and(|own| own.label.is_some() || own.has_volcano_minimum);
    let named = set.membership.as_ref().map(|own| own.gang.clone());
    named.or_else(|| (makes_a_gang || set.is_labelled).then(|| gang_of(workload, replica)))
}

pub(crate) fn gangs_named_by(workload: &Workload) -> impl Iterator<Item = GangId> {
    workload.sets.iter().flatten().filter_map(|set| gang_of_set(workload, set, None))
}
