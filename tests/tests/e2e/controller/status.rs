//! What the status and events say.

use super::*;

fn follows_a_job_to_its_end(crds: Crds) {
    let lab = Lab::with(crds);
    let _daemons = (lab.scheduler(), lab.pod_group_controller(&[]));
    for (dialect, name, when_bound) in
        [(Dialect::Koordinator, "k", "Scheduled"), (Dialect::SchedulerPlugins, "x", "Scheduling")]
    {
        let owner = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "owner", "uid": "u", "controller": true}]);
        let job = gang(name, 4).dialect(dialect).requiring("job", &[name]);
        let group = job.pod_group();
        lab.create(&group);
        lab.wait_group_status(&group, json!({"phase": "Pending", "scheduleStartTime": null}));

        lab.create(&job);
        lab.patch(&job, json!({"metadata": {"ownerReferences": owner}}));
        let status = lab.wait_group_status(&group, json!({"phase": "Scheduling", "occupiedBy": "ml/owner"}));
        assert!(status["scheduleStartTime"].is_string(), "{status}");
        lab.wait_group_event(&group, "Unschedulable", "needs 4 pods, 0 fit");

        lab.create(&nodes(name, 1).label("job", name));
        lab.wait_bound(&job);
        let scheduled = (dialect == Dialect::Koordinator).then_some(4);
        lab.wait_group_status(&group, json!({"phase": when_bound, "scheduled": scheduled}));
        // koordinator-sh/koordinator#2030: members that start together must all be counted.
        lab.kubelet().run(&job);
        lab.wait_group_status(&group, json!({"phase": "Running", "running": 4, "scheduled": scheduled}));
        lab.wait_group_event(&group, "Scheduled", "4 bound");

        lab.kubelet().succeed(&job);
        let finished = json!({"phase": "Finished", "running": null, "succeeded": 4, "scheduleStartTime": status["scheduleStartTime"]});
        lab.wait_group_status(&group, finished);
        lab.delete(&job);
        lab.wait_group_status(
            &group,
            json!({"phase": "Finished", "succeeded": null, "occupiedBy": "ml/owner"}),
        );
    }
}

#[test]
fn status_follows_a_job_to_its_end_with_our_crds() {
    follows_a_job_to_its_end(Crds::Ours);
}

#[test]
fn status_follows_a_job_to_its_end_with_upstreams_crds() {
    let Some(crds) = Crds::upstream() else { return };
    follows_a_job_to_its_end(crds);
}

#[test]
fn a_group_fails_recovers_with_a_replacement_and_starts_afresh_when_created_again() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    let _daemons = (lab.scheduler(), lab.pod_group_controller(&[]));
    let job = in_x_k8s("job", 2);
    let group = job.pod_group();
    lab.submit(&job);
    lab.wait_bound(&job);
    lab.kubelet().run(&job);
    lab.kubelet().fail(&job.numbered(0..1));
    lab.wait_group_status(&group, json!({"phase": "Failed", "running": 1, "failed": 1}));

    let replacement = job.numbered(2..3);
    lab.create(&replacement);
    lab.wait_bound(&replacement);
    lab.kubelet().run(&replacement);
    lab.wait_group_status(&group, json!({"phase": "Running", "running": 2, "failed": 1}));
    lab.kubelet().succeed(&job.numbered(1..3));
    lab.wait_group_status(&group, json!({"phase": "Finished"}));

    lab.delete(&group);
    lab.create(&group);
    lab.wait_group_status(&group, json!({"phase": "Pending", "succeeded": null, "failed": null}));
}

#[test]
fn pods_of_the_same_label_in_another_namespace_do_not_count() {
    let lab = Lab::new();
    let _controller = lab.pod_group_controller(&[]);
    let (job, stranger) = (in_x_k8s("job", 1).on("n"), in_x_k8s("job", 3).namespace("other").on("n"));
    lab.create(&stranger);
    lab.kubelet().run(&stranger);
    lab.submit(&job);
    lab.kubelet().run(&job);
    lab.wait_group_status(&job.pod_group(), json!({"phase": "Running", "running": 1}));
}

#[test]
fn bad_groups_get_an_event_and_affect_no_other() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    let _daemons = (lab.scheduler(), lab.pod_group_controller(&[]));
    for (name, spec, reason, text) in [
        ("negative", json!({"minMember": -1}), "InvalidGangSetting", "spec.minMember is -1"),
        (
            "quantity",
            json!({"minResources": {"cpu": "1e1.5"}}),
            "InvalidGangSetting",
            r#"spec.minResources["cpu"]"#,
        ),
        ("absurd", json!({"minMember": i32::MAX}), "Unschedulable", "needs 2147483647 pods, 1 exists"),
        ("vast", json!({"minResources": {"memory": "1e30"}}), "Unschedulable", "memory for its minResources"),
    ] {
        let job = gang(name, 1).dialect(Dialect::Koordinator);
        let mut group = job.pod_group().remove(0);
        group["spec"] = spec;
        lab.create(&group);
        lab.create(&job);
        lab.wait_pending(&job, text);
        lab.wait_group_event(&group, reason, text);
    }

    let both =
        gang("both", 1).dialect(Dialect::Koordinator).label("scheduling.x-k8s.io/pod-group", "missing");
    lab.submit(&both);
    lab.wait_event(&both, "InvalidGangSetting", "two dialects");
    lab.wait_group_status(&both.pod_group(), json!({"phase": "Scheduled"}));
}

#[test]
fn an_indexed_job_runs_as_a_gang_to_completion() {
    let lab = Lab::new();
    lab.create(&nodes("old", 3).gpus(4));
    let _daemons = (lab.controllers(), lab.scheduler(), lab.pod_group_controller(&[]));
    let [group, job] = &lab.apply(&repository().join("examples/finetune.yaml"))[..] else {
        panic!("a PodGroup and a Job")
    };
    lab.wait_group_event(group, "Unschedulable", "needs 4 pods, 3 fit");
    assert!(lab.pods().iter().all(|pod| pod.node.is_none()));

    lab.create(&nodes("new", 1).gpus(4));
    let pods: Vec<Value> = lab.client().list("/api/v1/pods");
    lab.wait_bound(&pods);
    lab.kubelet().run(&pods);
    lab.wait_group_status(group, json!({"phase": "Running", "running": 4, "occupiedBy": "default/finetune"}));

    // The Job replaces a failed index, and the group must not fail meanwhile.
    lab.kubelet().fail(&pods[0]);
    lab.wait_group_status(group, json!({"running": 3, "failed": 1}));
    wait_for("the replacement to run", || {
        lab.kubelet().sync();
        let status = lab.read(group)[0]["status"].take();
        require(status["running"] == 4, status)
    });
    let mut pods: Vec<Value> = lab.client().list("/api/v1/pods");
    pods.retain(|pod| pod["status"]["phase"] == "Running");
    lab.kubelet().succeed(&pods);
    lab.wait_group_status(group, json!({"phase": "Finished", "succeeded": 4, "failed": 1}));
    lab.wait_group_status(job, json!({"succeeded": 4, "completedIndexes": "0-3"}));
    assert!(lab.group_events(group).iter().all(|(reason, _)| reason != "Failed"));

    let kubectl = Launch::kubernetes("kubectl")
        .flag("kubeconfig", lab.kubeconfig().display())
        .args(["get", "pg"])
        .start();
    assert!(kubectl.wait_exit().success());
    let table = kubectl.log().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        table.starts_with("NAME PHASE MINMEMBER RUNNING SUCCEEDED FAILED AGE finetune Finished 4 4 1"),
        "{table}"
    );
}
