//! No label or annotation makes a pod unreadable, and what is read of its gang is within bounds.

use lockstep_apis::{
    duration,
    gang::{Declaration, GangId, GangSpec},
    pod::Pod,
};
use serde_json::{Value, json};

use super::{assert_presentable, fields};

const NAME: &str = "gang.scheduling.koordinator.sh/name";
const COMMIT: &str = "scheduling.lockstep/commit";
const ANNOTATIONS: [&str; 12] = [
    NAME,
    "gang.scheduling.koordinator.sh/min-available",
    "gang.scheduling.koordinator.sh/total-number",
    "gang.scheduling.koordinator.sh/mode",
    "gang.scheduling.koordinator.sh/match-policy",
    "gang.scheduling.koordinator.sh/waiting-time",
    "gang.scheduling.koordinator.sh/groups",
    "gang.scheduling.koordinator.sh/network-topology-spec",
    COMMIT,
    "pod-group.scheduling.sigs.k8s.io/match-policy",
    "scheduling.k8s.io/group-name",
    "volcano.sh/task-spec",
];
const LABELS: [&str; 4] = [
    "pod-group.scheduling.sigs.k8s.io/name",
    "pod-group.scheduling.sigs.k8s.io/min-available",
    "pod-group.scheduling.sigs.k8s.io",
    "scheduling.x-k8s.io/pod-group",
];

/// The input has one line for each of [`ANNOTATIONS`], then for each of [`LABELS`].
pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let mut lines = text.split('\n');
    let (annotations, labels) = (fields(&ANNOTATIONS, &mut lines), fields(&LABELS, &mut lines));
    let [waiting, bound] = ["", "n"].map(|node| read(json!(labels), json!(annotations), node));

    assert_eq!(waiting.membership, bound.membership, "a bind must not change a pod's gang");
    if annotations.contains_key(NAME) {
        assert!(waiting.membership.is_some() || waiting.unresolvable.is_some(), "a member would start alone");
    }
    if let Some(reason) = &waiting.unresolvable {
        assert_presentable(reason);
    }
    for warning in &waiting.warnings {
        assert_presentable(&warning.message);
    }

    if let Some(membership) = &waiting.membership {
        assert_is_id(&membership.gang);
        match &membership.declaration {
            Declaration::Inline(spec) => check_spec(spec),
            Declaration::Illegal(error) => assert_presentable(error),
            Declaration::PodGroup(_) | Declaration::NameOnly => {}
        }
    }
    if let Some(mark) = bound.commit {
        assert_eq!(read(json!({}), json!(mark.annotations("ml/g")), "n").commit, Some(mark));
    }
}

fn read(labels: Value, annotations: Value, node: &str) -> Pod {
    let metadata = json!({"namespace": "ml", "name": "p", "labels": labels, "annotations": annotations});
    Pod::from_json(&json!({"metadata": metadata, "spec": {"nodeName": node}}).to_string()).expect("a pod")
}

fn check_spec(spec: &GangSpec) {
    assert!(spec.min_members <= spec.total_members && i32::try_from(spec.total_members).is_ok());
    assert!(spec.groups.is_sorted_by(|a, b| a < b));
    for id in &spec.groups {
        assert_is_id(id);
    }
    if let Some(time) = spec.waiting_time {
        assert!(!time.is_zero());
        // Fractions pass through floating point.
        let again = duration::parse(&duration::format(time)).expect("a duration that we wrote");
        assert!(again.abs_diff(time).as_micros() == 0, "{time:?} came back as {again:?}");
    }
}

fn assert_is_id(id: &GangId) {
    assert_presentable(id);
    assert!(id.to_string().split('/').map(|half| (1..=253).contains(&half.len())).eq([true; 2]), "{id}");
}
