//! Kubernetes binds one pod at a time, so a gang's start can be refused or interrupted half-way.

use lockstep_tests::*;

const COMMIT: &str = "scheduling.lockstep/commit";

/// The creation time of the newest of these pods.
fn newest(lab: &Lab, pods: &Pods) -> String {
    let created = |pod: &Value| pod["metadata"]["creationTimestamp"].as_str().unwrap().to_owned();
    lab.read(pods).iter().map(created).max().unwrap()
}

/// Leaves a gang of four as a scheduler would that died after two binds, to `n-0` and `n-1`.
fn interrupted_gang(lab: &Lab) -> Pods {
    let train = gang("train", 4).gpus(1);
    lab.create(&train);
    let commit = json!({"id": "interrupted", "size": 4, "newestMember": newest(lab, &train)}).to_string();
    for index in 0..2 {
        let binding = json!({
            "metadata": {"name": format!("train-{index}"), "annotations": {COMMIT: commit}},
            "target": {"name": format!("n-{index}")},
        });
        lab.client().send("POST", &format!("/api/v1/namespaces/ml/pods/train-{index}/binding"), &binding);
    }
    train
}

#[test]
fn members_record_the_commit_that_bound_them() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    let _scheduler = lab.scheduler();
    let train = gang("train", 4);
    lab.create(&train);
    lab.wait_bound(&train);

    let members = lab.states(&train);
    let commit: Value = serde_json::from_str(&members[0].annotations[COMMIT]).unwrap();
    assert!(commit["id"].is_string(), "{commit}");
    assert_eq!((&commit["size"], &commit["newestMember"]), (&json!(4), &json!(newest(&lab, &train))));
    for member in &members {
        assert_eq!(member.annotations[COMMIT], members[0].annotations[COMMIT]);
        for prefix in ["internal.scheduling.koordinator.sh", "scheduling.koordinator.sh"] {
            assert_eq!(member.annotations[&format!("{prefix}/bind-gang-group-id")], "ml/train");
            assert_eq!(member.annotations[&format!("{prefix}/bind-gang-member-count")], "4");
        }
    }
}

#[test]
fn the_rest_of_an_interrupted_start_is_all_or_nothing() {
    let lab = Lab::new();
    lab.create(&nodes("n", 3).gpus(1));
    let train = interrupted_gang(&lab);
    let _scheduler = lab.scheduler();
    lab.wait_pending(&train.numbered(2..4), "ml/train");

    lab.create(&nodes("added", 1).gpus(1));
    lab.wait_bound(&train);
}

#[test]
fn an_interrupted_start_goes_before_higher_priorities() {
    let lab = Lab::new();
    lab.create(&nodes("n", 4).gpus(1));
    let rival = gang("rival", 2).gpus(1).priority(Priority::High);
    lab.create(&rival);
    let train = interrupted_gang(&lab);
    let _scheduler = lab.scheduler();

    lab.wait_pending(&rival, "lack nvidia.com/gpu");
    lab.wait_bound(&train);
}

#[test]
fn members_that_another_scheduler_bound_count_towards_the_minimum() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    let train = gang("train", 4);
    // The waiting pod comes first. One that is younger than the binds would be a replacement in a started gang.
    lab.create(&[train.numbered(2..3), train.numbered(0..2).on("n-0")]);
    let _scheduler = lab.scheduler();
    lab.wait_pending(&train.numbered(2..3), "needs 4 pods, 3 exist");

    lab.create(&train.numbered(3..4));
    lab.wait_bound(&train);
}

#[test]
fn a_gang_that_another_scheduler_started_whole_is_taken_over() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    let train = gang("train", 3);
    lab.create(&train.clone().on("n-0"));
    let _scheduler = lab.scheduler();

    lab.delete(&train.numbered(1..3));
    lab.create(&train.numbered(3..4));
    lab.wait_bound(&train.numbered(3..4));
}

#[test]
fn a_refused_bind_shows_on_the_pod_and_completes_once_allowed() {
    let lab = Lab::new();
    lab.create(&nodes("n", 3).gpus(1));
    let refusal = lab.refuse_binds("train-1", "frozen for maintenance");
    let _scheduler = lab.scheduler();
    let train = gang("train", 3).gpus(1);
    lab.create(&train);
    lab.wait_pending(&train.numbered(1..2), "refused");
    lab.wait_pending(&train.numbered(1..2), "frozen for maintenance");

    drop(refusal);
    let mut nodes = lab.wait_bound(&train);
    nodes.sort();
    assert_eq!(nodes, ["n-0", "n-1", "n-2"]);
}

#[test]
fn a_successor_finishes_the_start_that_a_crash_cut_short() {
    let lab = Lab::new();
    lab.create(&nodes("n", 3).gpus(1));
    let refusal = lab.refuse_binds("train-2", "not yet");
    let scheduler = lab.scheduler();
    let train = gang("train", 3).gpus(1).setting("match-policy", "only-waiting");
    lab.create(&train);
    lab.wait_split(&train, 2, "not yet");
    scheduler.stop(Signal::KILL);
    drop(refusal);

    // One pod is no quorum under this policy, so only the recorded commit can admit it.
    let _successor = lab.scheduler();
    lab.wait_bound(&train);
}

#[test]
fn a_pod_whose_annotations_are_nearly_full_can_be_updated_after_its_bind() {
    let lab = Lab::new();
    let _scheduler = lab.scheduler();
    lab.create(&nodes("n", 1));
    // The API server allows 256 KiB, of which this leaves fewer bytes than a commit mark takes.
    let train = gang("train", 2).annotation("notes", &"x".repeat(256 * 1024 - 120));
    lab.create(&train);
    lab.wait_bound(&train);
    lab.kubelet().run(&train);
    lab.patch(&train, json!({"metadata": {"labels": {"updated": "true"}}}));
    assert!(
        lab.states(&train).iter().all(|pod| pod.phase == "Running" && pod.labels.contains_key("updated"))
    );
}
