//! Why a pod waits, in words that its owner can act on.
//!
//! A message holds no times or ids, so a restarted scheduler finds its predecessor's conditions current. Only the
//! counts of a mixed gang, or around a hold, can differ with the order in which nodes were seen.

use std::{cmp::Reverse, collections::BTreeMap, fmt::Write, sync::Arc};

use lockstep_apis::{
    explain::HIDDEN_JOB,
    gang::{GangId, MatchPolicy},
    meta::{ObjectRef, Owner},
    podgroup::Dialect,
    resources,
    text::clip,
};

use crate::{
    gang::{Census, Gang, GangRef},
    hold::Shortage,
    plan::{MAX_COUNTERS, Quota},
    plugins::Rejection,
};

/// The most that an event's note can hold.
const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_CAUSES: usize = 6;

pub(crate) const GAVE_UP: &str = "; the search for another placement was cut short";
pub(crate) const GATHERED: &str = "room for a gang that is ahead in the queue";
pub(crate) const GANGS_KEEP_MINIMUM: &str =
    "; running gangs of lower priority keep their minimum, since enablePreemption is off";
pub(crate) const BIND_UNSETTLED: &str = "the scheduler is repeating the bind to";

/// Why a whole group waits.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Reason {
    pub kind: Kind,
    /// The gang that is at fault.
    pub gang: GangRef,
    pub text: String,
}

/// A change of kind is news. A change within one, such as a count, can wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Settings,
    Sibling,
    TooFewPods,
    NoRoom,
    Preempting,
}

impl Reason {
    /// The message for the members of one of the group's gangs.
    pub(crate) fn as_seen_from(&self, viewer: GangRef, gang: &Gang, culprit: &Gang) -> String {
        if viewer == self.gang {
            self.text.clone()
        } else {
            format!("gang {} waits for gang {}: {}", gang.name(), culprit.name(), self.text)
        }
    }
}

/// Whether two messages differ, and only in words that are numbers.
pub(crate) fn is_recount(old: &str, new: &str) -> bool {
    let is_number = |word: &str| word.trim_end_matches([',', ':', ';']).parse::<u64>().is_ok();
    let words = |text| str::split(text, ' ').filter(|word| !is_number(word));
    old != new && words(old).eq(words(new))
}

/// Whether both messages say that the same need waits for room that others gather. Their counts change with every
/// round of those others, for as long as it waits, which is not worth a write.
pub(crate) fn both_blame_gathering(one: &str, other: &str) -> bool {
    let is_same_need = one.split([',', ':']).next() == other.split([',', ':']).next();
    is_same_need && one.contains(GATHERED) && other.contains(GATHERED)
}

pub(crate) fn fit_for_a_condition(message: &str) -> String {
    clip(message, MAX_MESSAGE_BYTES)
}

pub(crate) fn no_pod_group(
    id: GangRef,
    gang: &Gang,
    dialect: Dialect,
    unavailable: Option<&String>,
) -> Reason {
    let cause = unavailable.map_or(", which does not exist".to_owned(), |cause| format!(": {cause}"));
    let name = gang.name();
    Reason {
        kind: Kind::Settings,
        gang: id,
        text: format!("gang {name} waits for PodGroup {name} of {dialect}{cause}{}", unused_pod_group(gang)),
    }
}

pub(crate) fn illegal(id: GangRef, gang: &Gang, fault: &str) -> Reason {
    Reason {
        kind: Kind::Settings,
        gang: id,
        text: format!("gang {} cannot start because of {fault}", gang.name()),
    }
}

pub(crate) fn no_minimum(id: GangRef, gang: &Gang) -> Reason {
    let text = format!(
        "gang {} has no minimum: set the annotation gang.scheduling.koordinator.sh/min-available on its pods{}",
        gang.name(),
        unused_pod_group(gang)
    );
    Reason { kind: Kind::Settings, gang: id, text }
}

/// `is_defined` is `None` if the sibling does not exist.
pub(crate) fn no_sibling(id: GangRef, gang: &Gang, sibling: &GangId, is_defined: Option<bool>) -> Reason {
    let name = gang.name();
    let is_foreign = gang.id.as_ref().is_some_and(|own| own.namespace != sibling.namespace);
    let cause = match is_defined {
        // The same whether it exists or not, or a gang could probe for the names in another namespace.
        _ if is_foreign => {
            format!("is missing or does not list {name} in its groups, as a link across namespaces requires")
        }
        None => "has no pods or PodGroup yet".to_owned(),
        Some(false) => "has no usable settings yet".to_owned(),
        Some(true) => format!("does not list {name} in its groups"),
    };
    Reason {
        kind: Kind::Sibling,
        gang: id,
        text: format!("gang {name} waits for gang {sibling}, which {cause}"),
    }
}

pub(crate) fn too_few_pods(
    gang: &Gang,
    quota: &Quota,
    ready: u32,
    census: &Census,
    example: Option<(&ObjectRef, String)>,
) -> Reason {
    let usable = quota.bound + ready;
    let mut text =
        format!("{}, {usable} {}", needs(gang, quota), if usable == 1 { "exists" } else { "exist" });
    if census.gated + census.elsewhere > 0 || example.is_some() {
        text.push_str(" and can be scheduled");
    }
    if census.gated > 0 {
        _ = write!(text, "; scheduling gates hold {} more", census.gated);
    }
    if census.elsewhere > 0 {
        _ = write!(text, "; another scheduler has yet to bind {} more", census.elsewhere);
    }
    if gang.settings().is_some_and(|own| own.policy == MatchPolicy::OnlyWaiting)
        && census.arrived.len() > census.counted.len()
    {
        text.push_str("; bound pods do not count under match policy only-waiting");
    }
    match example {
        Some((pod, unresolvable)) => {
            _ = write!(text, "; {} cannot, such as {pod}: {unresolvable}", census.held_back.len())
        }
        None if census.gated + census.elsewhere == 0 => {
            text.push_str("; create the rest, or lower the minimum")
        }
        None => {}
    }
    Reason { kind: Kind::TooFewPods, gang: quota.gang, text }
}

pub(crate) fn too_little_room(gang: &Gang, quota: &Quota, fit: u32, causes: &str) -> Reason {
    let text = match quota.bound {
        0 => format!("{}, {fit} fit: {causes}", needs(gang, quota)),
        bound => format!("{}, {bound} bound and {fit} more fit: {causes}", needs(gang, quota)),
    };
    Reason { kind: Kind::NoRoom, gang: quota.gang, text }
}

pub(crate) fn too_little_for_min_resources(gang: &Gang, shortage: &Shortage) -> Reason {
    let Shortage { gang: id, ref resource, needed, free } = *shortage;
    let (needed, free) = (resources::display(resource, needed), resources::display(resource, free));
    let text = format!("gang {} needs {needed} {resource} for its minResources, {free} free", gang.name());
    Reason { kind: Kind::NoRoom, gang: id, text }
}

pub(crate) fn no_topology(id: GangRef, gang: &Gang, fault: &str) -> Reason {
    let text = format!("gang {} cannot be placed by network topology: {fault}", gang.name());
    Reason { kind: Kind::Settings, gang: id, text }
}

pub(crate) fn domain(layer: &str, name: &str, has_siblings: bool) -> String {
    let why = if has_siblings {
        "which has the gang's bound pods"
    } else {
        "the roomiest of which the gang must have one"
    };
    format!("{} {name:?} ({why})", clip(layer, 100))
}

pub(crate) fn preempting(subject: &str, node: Option<&str>) -> String {
    let node = node.map(|node| format!("; this pod is nominated to node {node}")).unwrap_or_default();
    format!("{subject} waits for the pods that it preempts, or that are leaving, to exit{node}")
}

/// Why pods are evicted.
pub(crate) struct EvictionMessage {
    /// For the log, and for the pods that may read it.
    pub text: Arc<str>,
    /// The namespace of the preemptor that the text names, if it names one.
    pub preemptor_namespace: Option<Arc<str>>,
}

impl EvictionMessage {
    /// A victim's events and conditions must not name another team's job.
    pub(crate) fn shown_on(&self, victim: &ObjectRef) -> Arc<str> {
        match &self.preemptor_namespace {
            Some(namespace) if *namespace != victim.namespace => format!("Preempted by {HIDDEN_JOB}").into(),
            _ => self.text.clone(),
        }
    }
}

pub(crate) fn preempted(subject: &str, namespace: Arc<str>, priority: i32) -> EvictionMessage {
    let text = format!("Preempted by {subject}, which has priority {priority}").into();
    EvictionMessage { text, preemptor_namespace: Some(namespace) }
}

pub(crate) fn over_limit(gang: GangRef, count: usize, limit: usize, what: &str) -> Reason {
    let text = format!("the group has {count} {what}, and Lockstep plans at most {limit} together; split it");
    Reason { kind: Kind::Settings, gang, text }
}

pub(crate) fn too_many_rules(gang: GangRef) -> Reason {
    let text = format!(
        "pod affinity and topology spread would need more than {MAX_COUNTERS} different counts of pods; use fewer \
         terms, or selectors that the pods share"
    );
    Reason { kind: Kind::Settings, gang, text }
}

/// For a pod that needs no quorum.
pub(crate) fn no_node_fits(gang: &Gang, causes: &str) -> String {
    match &gang.id {
        Some(id) => format!("gang {id} needs no more pods to run, and for this one no node fits: {causes}"),
        None => format!("no node fits: {causes}"),
    }
}

/// Appended where a gang's pods have outgrown the room that was kept for them.
pub(crate) fn outgrown(resource: &str, requested: i64, declared: i64) -> String {
    let (requested, declared) =
        (resources::display(resource, requested), resources::display(resource, declared));
    format!("; the gang's pods request {requested} {resource}, more than the {declared} in its minResources")
}

pub(crate) fn controller_replaced(owner: &Owner) -> String {
    format!(
        "the pod is left over: its {} {} has been created again",
        clip(&owner.kind, 64),
        clip(&owner.name, 253)
    )
}

pub(crate) fn bind_refused(node: &str, cause: &str) -> String {
    format!(
        "the API server refused to bind the pod to node {node}, and it will be tried again: {}",
        clip(cause, 500)
    )
}

pub(crate) fn bind_unsettled(node: &str, cause: &str) -> String {
    format!("{BIND_UNSETTLED} node {node}, as it has not gone through: {}", clip(cause, 500))
}

/// It differs from what is `shown`, since a write that changes nothing fences nothing.
pub(crate) fn fence(node: &str, cause: &str, shown: Option<&str>) -> String {
    let text = |again| {
        fit_for_a_condition(&format!("the scheduler is {again}giving up the bind to node {node}: {cause}"))
    };
    Some(text("")).filter(|text| Some(&**text) != shown).unwrap_or_else(|| text("again "))
}

pub(crate) fn member_lost(pod: &ObjectRef) -> String {
    format!("pod {pod} was lost before its siblings were bound")
}

pub(crate) fn node_changed(node: &str, trouble: &str) -> String {
    format!("after the plan, node {node} {trouble}")
}

pub(crate) fn awaits_volume(cause: &str) -> String {
    format!("nodes are chosen, and wait for volumes: {cause}")
}

pub(crate) fn volume_failed(cause: &str) -> String {
    format!("a volume failed, and will be tried again: {cause}")
}

pub(crate) fn volume_timed_out(cause: &str) -> String {
    format!("a volume timed out, and will be tried again: {cause}")
}

pub(crate) fn unreadable(what: &str, cause: &str) -> String {
    format!("{what} cannot be evaluated: {cause}")
}

pub(crate) fn stalled(subject: &str, bound: usize, evicts: bool) -> String {
    let next = if evicts {
        "the bound ones are deleted, so that it can start again"
    } else {
        "see why its other pods wait, or delete the job"
    };
    format!(
        "{subject} is stalled: {bound} of its pods have been bound without the rest for over its waiting time; {next}"
    )
}

/// "12 nodes lack nvidia.com/gpu, 1 node is cordoned", the commonest first.
pub(crate) fn causes(counts: BTreeMap<Rejection, u32>) -> String {
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    let mut parts: Vec<_> =
        counts.iter().take(MAX_CAUSES).map(|(cause, nodes)| cause.sentence(*nodes)).collect();
    if counts.len() > MAX_CAUSES {
        parts.push("and more".to_owned());
    }
    if parts.is_empty() { "the cluster has no nodes".to_owned() } else { parts.join(", ") }
}

/// "1 node", "2 nodes".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A PodGroup that has the gang's name and does not define it is probably what its owner meant.
fn unused_pod_group(gang: &Gang) -> String {
    let hint = |dialect| {
        format!("; a PodGroup of that name exists in {dialect}, but the pods do not join that kind")
    };
    gang.pod_groups.keys().next().map(hint).unwrap_or_default()
}

fn needs(gang: &Gang, quota: &Quota) -> String {
    let role = quota.role.as_ref().map(|role| format!(" of role {:?}", clip(role, 64))).unwrap_or_default();
    format!(
        "gang {} needs {} {}{role}",
        gang.name(),
        quota.minimum,
        if quota.minimum == 1 { "pod" } else { "pods" }
    )
}
