//! The controller as a daemon: what it writes, its switches, and leadership.

use super::*;

#[test]
fn a_large_start_costs_few_writes_and_a_restart_none() {
    let lab = Lab::new();
    // A reset would take longer than a new control plane.
    lab.mark_spent();
    lab.create(&nodes("n", 10));
    let (large, stuck) = (in_x_k8s("large", 1000), in_x_k8s("stuck", 1).gpus(1));
    let _scheduler = lab.scheduler();
    let controller = lab.pod_group_controller(&[]);
    lab.create(&large.pod_group());
    lab.create_concurrently(&large, 8);
    lab.wait_group_event(&large.pod_group(), "Scheduled", "1000 bound");
    let running = |index| {
        (format!("/api/v1/namespaces/ml/pods/large-{index}/status"), json!({"status": {"phase": "Running"}}))
    };
    lab.client().send_all("PATCH", (0..1000).map(running), 8);
    lab.wait_group_status(&large.pod_group(), json!({"phase": "Running", "running": 1000}));
    let writes = controller.metric(WRITES, &[("kind", "status")]).unwrap();
    // The controller writes once every three seconds while pods change, so the number depends on the machine.
    println!("{writes} status writes");
    assert!(writes <= 50.0, "{writes} status writes");

    lab.submit(&stuck);
    lab.wait_group_event(&stuck.pod_group(), "Unschedulable", "0 fit");
    controller.signal(Signal::TERM);
    assert!(controller.wait_exit().success());
    let controller = lab.pod_group_controller(&[]);
    controller.wait_metric("lockstep_podgroup_reconciles_total", &[], 2.0);
    assert_eq!(controller.metric(WRITES, &[]), Some(0.0));
}

#[test]
fn a_dialect_that_is_switched_off_is_left_alone() {
    let Some(crds) = Crds::upstream() else { return };
    let lab = Lab::with(crds);
    let koordinator = gang("k", 1).dialect(Dialect::Koordinator).pod_group().remove(0);
    let volcano = json!({"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "metadata": {"name": "v"}, "spec": {}});
    lab.create(&[&koordinator, &volcano]);
    let controller = lab.pod_group_controller(&["--enable-koordinator=false"]);
    catch_up(&lab, "sentinel");
    assert!(lab.read(&[&koordinator, &volcano]).iter().all(|group| group["status"].is_null()));

    drop(controller);
    let _controller = lab.pod_group_controller(&["--enable-volcano"]);
    lab.wait_group_status(&koordinator, json!({"phase": "Pending"}));
    lab.wait_group_status(&volcano, json!({"phase": "Inqueue"}));
}

#[test]
fn a_crd_may_come_late_and_gain_a_status_subresource() {
    let lab = Lab::with(Crds::None);
    let _controller = lab.pod_group_controller(&[]);
    lab.install_crds(&Crds::Ours);
    let job = gang("job", 1).dialect(Dialect::Koordinator).on("n");
    lab.submit(&job);
    lab.wait_group_status(&job.pod_group(), json!({"phase": "Scheduled"}));

    let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/podgroups.scheduling.sigs.k8s.io";
    let mut crd: Value = lab.client().get(path);
    crd["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    lab.client().send("PATCH", path, &json!({"spec": crd["spec"]}));
    wait_for("the subresource", || {
        let path = "/apis/scheduling.sigs.k8s.io/v1alpha1/namespaces/ml/podgroups/job/status";
        let response = lab.client().try_send("GET", path, &Value::Null)?;
        require(response.is_success(), response)
    });
    lab.kubelet().run(&job);
    lab.wait_group_status(&job.pod_group(), json!({"phase": "Running"}));
}

#[test]
fn it_shares_the_schedulers_config_but_not_its_lease_and_a_standby_takes_over() {
    let lab = Lab::new();
    lab.ensure_namespace("system");
    let config = scheduler_config(json!({
        "leaderElection": {"resourceNamespace": "system", "resourceName": "shared"},
        "profiles": [{"pluginConfig": [{"name": "Coscheduling", "args": {"controllerWorkers": 4}}]}],
    }));
    let start = |name, leads| {
        let daemon = lab.daemon(name).file("config", &config).start();
        daemon.wait_status("/readyz", 200);
        daemon.wait_metric("leader_election_master_status", &[], leads);
        daemon
    };
    let _scheduler = start("koord-scheduler", 1.0);
    let (leader, standby) = (start("podgroup-controller", 1.0), start("podgroup-controller", 0.0));
    catch_up(&lab, "first");
    assert_eq!(standby.metric(WRITES, &[]), Some(0.0));

    leader.signal(Signal::TERM);
    assert!(leader.wait_exit().success());
    catch_up(&lab, "second");
    assert_eq!(standby.get("/healthz").status, 200);
}
