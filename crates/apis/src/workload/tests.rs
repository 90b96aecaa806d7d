use serde_json::{Value, json};

use super::*;
use crate::{
    context::{Content, Kind, Object},
    gang::MatchPolicy,
};

fn read(kind: Kind, mut object: Value) -> Arc<Workload> {
    object["metadata"]["namespace"] = "ml".into();
    object["metadata"]["name"] = "train".into();
    match Object::from_json(kind, &object.to_string()).unwrap().content {
        Content::Workload(workload) => workload,
        other => panic!("{other:?}"),
    }
}

/// Each set's name, pods, and when they come.
fn sets(workload: &Workload) -> Vec<(&str, u32, &str)> {
    let when = |set: &PodSet| match set.creation {
        Creation::AtOnce => "at once",
        Creation::Later(_) => "later",
        Creation::NextStage => "next stage",
    };
    workload.sets.iter().flatten().map(|set| (&*set.name, set.pods, when(set))).collect()
}

fn template() -> Value {
    json!({"spec": {"containers": [{"resources": {"limits": {"nvidia.com/gpu": 8}, "requests": {"cpu": 2}}}]}})
}

#[test]
fn a_job_wants_as_many_pods_as_it_has_completions_left() {
    for (spec, status, pods) in [
        (json!({}), json!({}), 1),
        (json!({"parallelism": 8, "completions": 3}), json!({}), 3),
        (json!({"parallelism": 4, "completions": 100}), json!({"succeeded": 50}), 4),
        (json!({"parallelism": 4, "completions": 4}), json!({"succeeded": 3}), 1),
        (json!({"parallelism": 8, "completions": 8}), json!({"succeeded": 1, "failedIndexes": "0,2-4"}), 3),
        (json!({"parallelism": 4}), json!({"succeeded": 1}), 0),
    ] {
        let job = read(Kind::Job, json!({"spec": spec, "status": status}));
        assert_eq!(sets(&job), [("", pods, "at once")], "{spec} {status}");
    }
}

#[test]
fn a_workload_wants_no_pods_once_it_is_suspended_ending_or_deleted() {
    let with = |kind: &str| json!({"status": {"conditions": [{"type": kind, "status": "True"}]}});
    for (object, state) in [
        (json!({"status": {"conditions": [{"type": "Failed", "status": "False"}]}}), State::Active),
        (json!({"spec": {"suspend": true}}), State::Suspended),
        (with("FailureTarget"), State::Failed),
        (with("SuccessCriteriaMet"), State::Succeeded),
        (json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}), State::Deleted),
    ] {
        assert_eq!(read(Kind::Job, object).state, state);
    }
}

#[test]
fn a_job_set_moves_to_its_next_stage_when_the_last_has_finished() {
    let job = |name: &str, pods: u32, after: Value| {
        let job = json!({"spec": {"parallelism": pods, "completions": pods, "template": template()}});
        json!({"name": name, "template": job, "dependsOn": after})
    };
    let spec = json!({"replicatedJobs": [
        job("download", 1, json!([])),
        job("node", 4, json!([{"name": "download", "status": "Complete"}])),
        job("launcher", 1, json!([{"name": "node", "status": "Ready"}])),
    ]});
    let before = read(Kind::JobSet, json!({"spec": spec}));
    assert_eq!(
        sets(&before),
        [("download", 1, "at once"), ("node", 4, "next stage"), ("launcher", 1, "next stage")]
    );
    let status = json!({"replicatedJobsStatus": [{"name": "download", "succeeded": 1}]});
    let after = read(Kind::JobSet, json!({"spec": spec, "status": status}));
    assert_eq!(sets(&after), [("download", 0, "at once"), ("node", 4, "at once"), ("launcher", 1, "later")]);
    assert!(before.runs_in_part && after.runs_in_part);
}

#[test]
fn a_later_pod_requests_its_limits_and_tolerates_the_taint_of_its_gpus() {
    let spec = json!({"startupPolicy": "LeaderReady", "leaderWorkerTemplate": {"size": 3, "workerTemplate": template()}});
    let workload = read(Kind::LeaderWorkerSet, json!({"spec": spec}));
    let Creation::Later(pod) = &workload.sets.as_ref().unwrap()[1].creation else { panic!() };
    assert_eq!(Vec::from_iter(pod.needs.requests.iter()), [("cpu", 2000), ("nvidia.com/gpu", 8)]);
    assert!(pod.needs.tolerations[0].tolerates("nvidia.com/gpu", "yes", crate::taint::Effect::NoSchedule));
    assert_eq!([Some("0"), Some("2")].map(|index| workload.set_of(|_| index)), [0, 1]);
}

#[test]
fn a_ray_cluster_keeps_its_workers_within_their_bounds() {
    let group = |name: &str, replicas: u32| json!({"groupName": name, "replicas": replicas, "minReplicas": 1, "maxReplicas": 4, "numOfHosts": 2});
    let cluster =
        read(Kind::RayCluster, json!({"spec": {"workerGroupSpecs": [group("a", 0), group("b", 9)]}}));
    assert_eq!(sets(&cluster), [("headgroup", 1, "at once"), ("a", 2, "at once"), ("b", 8, "at once")]);
}

#[test]
fn a_volcano_job_replaces_a_failed_pod_only_under_a_policy() {
    for (policies, expected) in [
        (json!([]), false),
        (json!([{"event": "PodEvicted", "action": "RestartJob"}]), false),
        (json!([{"events": ["PodFailed"], "action": "RestartJob"}]), true),
    ] {
        let job = read(Kind::VolcanoJob, json!({"spec": {"policies": policies, "tasks": [{"name": "w"}]}}));
        assert_eq!(job.sets.as_ref().unwrap()[0].replaces_failed, expected, "{policies}");
    }
}

#[test]
fn a_spec_that_makes_no_sense_keeps_the_label() {
    let object = json!({"metadata": {"labels": {GANG_LABEL: "true"}}, "spec": {"replicatedJobs": [{"replicas": "x"}]}});
    let workload = read(Kind::JobSet, object);
    assert_eq!((&workload.sets, workload.declared.as_ref().unwrap().label.as_deref()), (&None, Some("true")));
}

#[test]
fn the_templates_annotations_override_the_workloads() {
    let key = |name: &str| format!("gang.scheduling.koordinator.sh/{name}");
    let own = json!({key("min-available"): "2", key("match-policy"): "only-waiting"});
    let template = json!({"metadata": {"annotations": {key("min-available"): "3"}}});
    let job = read(Kind::Job, json!({"metadata": {"annotations": own}, "spec": {"template": template}}));
    let spec = job.declared.as_ref().unwrap().spec.as_ref().unwrap();
    assert_eq!((spec.min_members, spec.is_sized_by_workload), (3, false));
    assert_eq!(spec.match_policy, Some(MatchPolicy::OnlyWaiting));
}
