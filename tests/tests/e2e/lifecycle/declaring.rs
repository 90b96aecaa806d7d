//! How a workload makes its pods a gang, and how changes to it take effect.

use super::*;

#[test]
fn the_label_makes_a_gang_that_follows_scaling() {
    let site = Site::new();
    for (kind, size_field) in
        [("Job", "parallelism"), ("StatefulSet", "replicas"), ("Deployment", "replicas")]
    {
        let name = &kind.to_lowercase();
        site.create(&nodes(name, 1).gpus(2).label("pool", name));
        let members = pods(name, 3).gpus(1).requiring("pool", &[name]);
        // The label may be on the workload or on its template.
        let workload = match kind {
            "StatefulSet" => members.label(GANG_LABEL, "true").workload(kind),
            _ => members.gang_workload(kind),
        };
        site.create(&workload);
        site.wait_pods(name, 0, 3, &format!("gang ml/{name} needs 3 pods, 2 fit"));

        site.patch(&workload, json!({"spec": {size_field: 2}}));
        wait_for("the smaller gang to start", || {
            // The controller may choose to delete a pod that is being bound, and then replaces it.
            site.kubelet().sync();
            let pods = site.live(name);
            require(pods.len() == 2 && pods.iter().all(|pod| pod.phase == "Running"), site.pods())
        });

        // A running gang that grows has lost nothing.
        site.patch(&workload, json!({"spec": {size_field: 3}}));
        site.wait_pods(name, 2, 1, "nvidia.com/gpu");
        assert_eq!(site.scheduler.gang_state(name)["degraded"], Value::Null, "{kind}");
    }
}

#[test]
fn volcanos_minimum_works_without_its_controller() {
    let site = Site::new();
    site.create(&nodes("old", 3).gpus(1));
    let annotations = json!({"scheduling.volcano.sh/group-min-member": "4"});
    let serve = pods("serve", 5).gpus(1).workload("Deployment");
    site.create(&serve.with(json!({"metadata": {"annotations": annotations}})));
    site.wait_pods("serve", 0, 5, "gang ml/serve needs 4 pods, 3 fit");
    site.create(&nodes("new", 1).gpus(1));
    site.wait_pods("serve", 4, 1, "no node fits");
}

#[test]
fn a_corrected_minimum_in_a_template_takes_effect() {
    let site = Site::new();
    site.create(&nodes("n", 1).gpus(8));
    let serve = gang("serve", 2).minimum(4).gpus(1).workload("Deployment");
    site.create(&serve);
    site.wait_pods("serve", 0, 2, "needs 4 pods, 2 exist");

    let minimum = format!("{GANG}/min-available");
    site.patch(&serve, json!({"spec": {"template": {"metadata": {"annotations": {&minimum: "2"}}}}}));
    wait_for("the new revision to run", || {
        site.kubelet().sync();
        site.kubelet().pass_probes();
        let pods = site.pods();
        let is_new = |pod: &PodState| pod.annotations[&minimum] == "2" && pod.node.is_some();
        require(pods.len() == 2 && pods.iter().all(is_new), pods)
    });
}

#[test]
fn two_jobs_with_one_gang_name_start_one_after_the_other() {
    let site = Site::new();
    let jobs = ["first", "second"].map(|name| gang("train", 4).named(name).gpus(1).workload("Job"));
    site.create(&jobs);
    site.wait_pods("first", 0, 4, "");
    site.wait_pods("second", 0, 4, "");

    site.create(&nodes("n", 1).gpus(6));
    // Jobs that are created within a second are equally old.
    let bound = wait_for("a Job to start", || {
        site.pods().into_iter().find(|pod| pod.node.is_some()).ok_or("no pod has a node".into())
    });
    let (started, waiting, copy) = if bound.labels["app"] == "first" {
        ("first", "second", &jobs[1])
    } else {
        ("second", "first", &jobs[0])
    };
    let pods = site.wait_whole(started, 4);
    site.catch_up();
    site.wait_pods(waiting, 0, 4, "");
    site.wait_group_event(copy, "SharedGangName", "both name gang ml/train");

    site.kubelet().succeed(&pods.iter().map(object).collect::<Vec<_>>());
    site.wait_whole(waiting, 4);
}
