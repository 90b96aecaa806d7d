//! `slo-controller`.

use super::*;

const CONFIG: &str = "slo-controller-config";

fn config_map(data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "koordinator-system", "name": CONFIG}, "data": data})
}

fn start(lab: &Lab) -> Daemon {
    let controller = lab.daemon("slo-controller").flag("leader-elect", false).start();
    controller.wait_status("/readyz", 200);
    controller
}

/// Waits until part of one of a node's objects is as expected, and `null` for one that does not exist.
#[track_caller]
fn wait_field(lab: &Lab, path: &str, pointer: &str, expected: Value) {
    wait_for(&format!("{pointer} of {path} to be {expected}"), || {
        let object = lab
            .client()
            .try_send("GET", &format!("/apis/slo.koordinator.sh/v1alpha1/{path}"), &Value::Null)?
            .json();
        require(*object.pointer(pointer).unwrap_or(&Value::Null) == expected, object)
    });
}

#[track_caller]
fn wait_offer(lab: &Lab, node: &str, expected: Value) {
    wait_for(&format!("{node} to offer {expected}"), || {
        let status = lab.client().get::<Value>(&format!("/api/v1/nodes/{node}"))["status"].take();
        let offer = |list: &str| json!([status[list][BATCH_CPU], status[list][BATCH_MEMORY]]);
        require(offer("capacity") == expected && offer("allocatable") == expected, status.clone())
    });
}

/// Before the controller stops, so that it removes the objects that it made.
fn remove_nodes(lab: &Lab, nodes: &Nodes) {
    lab.delete(nodes);
    for kind in ["nodemetrics", "nodeslos"] {
        wait_field(lab, kind, "/items", json!([]));
    }
}

#[test]
fn idle_resources_are_offered_until_the_report_cannot_be_trusted() {
    let Some(data) = data_or_skip() else { return };
    let lab = lab();
    let node = nodes("big", 1).offer("cpu", 100).offer("memory", "100G");
    lab.apply(&data.join("config/slo-controller-config-v1.8.0.yaml"));
    lab.create(&node);
    lab.create(&pod("web").request("cpu", 40).on("big-0"));
    let controller = start(&lab);
    wait_field(&lab, "nodemetrics/big-0", "/spec/metricCollectPolicy/reportIntervalSeconds", json!(60));
    wait_field(&lab, "nodeslos/big-0", "/spec/resourceUsedThresholdWithBE/enable", json!(true));

    let status = |system| {
        json!({
            "nodeMetric": {"nodeUsage": usage("32", "15G"), "systemUsage": usage(system, "5G")},
            "podsMetric": [{"namespace": NAMESPACE, "name": "web-0", "priority": "koord-prod", "podUsage": usage("25", "10G")}],
        })
    };
    let (offer, none) = (json!(["28k", "50G"]), json!([null, null]));
    report(&lab, "big-0", 0, status("7"));
    wait_offer(&lab, "big-0", offer.clone());
    assert_eq!(controller.metric("lockstep_slo_writes_total", &[("result", "error")]), Some(0.0));
    controller.wait_metric("lockstep_slo_batch_cpu_cores", &[], 28.0);

    report(&lab, "big-0", 0, status("-900"));
    wait_offer(&lab, "big-0", none.clone());
    wait_event(&lab, "big-0", "BatchResourcesWithdrawn", "status.nodeMetric.systemUsage.resources.cpu");

    report(&lab, "big-0", 0, status("7"));
    wait_offer(&lab, "big-0", offer);
    // Nothing but the time changes after this.
    report(&lab, "big-0", 15 * 60 - 2, status("7"));
    wait_offer(&lab, "big-0", none);
    controller.wait_metric("lockstep_slo_nodes", &[("state", "stale_report")], 1.0);
    remove_nodes(&lab, &node);
}

#[test]
fn a_malformed_config_map_changes_nothing_even_across_a_restart() {
    let lab = lab();
    let (old, new) =
        (nodes("old", 1).offer("cpu", 10).offer("memory", "10G"), nodes("new", 1).label("pool", "web"));
    let entry = json!({"nodeSelector": {"matchLabels": {"pool": "web"}}, "cpuSuppressPolicy": "cfsQuota"});
    let limits = json!({"clusterStrategy": {"enable": true}, "nodeStrategies": [entry]}).to_string();
    let config =
        config_map(json!({"colocation-config": r#"{"enable": true}"#, "resource-threshold-config": limits}));
    lab.create(&config);
    lab.create(&old);
    let controller = start(&lab);
    wait_field(&lab, "nodemetrics/old-0", "/metadata/name", json!("old-0"));
    report(&lab, "old-0", 0, json!({"nodeMetric": {"nodeUsage": usage("1", "1G")}}));
    wait_offer(&lab, "old-0", json!(["5k", "5500M"]));

    let broken = json!({"colocation-config": r#"{"enable": false, "cpuReclaimThresholdPercent": "70"}"#, "resource-threshold-config": "{"});
    lab.patch(&config, json!({"data": broken}));
    wait_event(
        &lab,
        CONFIG,
        "InvalidConfig",
        "colocation-config: cpuReclaimThresholdPercent: expected an integer",
    );
    controller.wait_metric("lockstep_slo_config_invalid", &[("field", "cpuReclaimThresholdPercent")], 1.0);
    lab.create(&new);
    wait_field(
        &lab,
        "nodeslos/new-0",
        "/spec/resourceUsedThresholdWithBE/cpuSuppressPolicy",
        json!("cfsQuota"),
    );
    report(&lab, "old-0", 0, json!({"nodeMetric": {"nodeUsage": usage("2", "1G")}}));
    wait_offer(&lab, "old-0", json!(["4k", "5500M"]));

    drop(controller);
    let successor = start(&lab);
    successor.wait_metric("lockstep_slo_nodes", &[], 2.0);
    assert_eq!(successor.metric("lockstep_slo_nodes", &[("state", "frozen")]), Some(1.0));
    wait_offer(&lab, "old-0", json!(["4k", "5500M"]));
    wait_field(&lab, "nodeslos/old-0", "/spec/resourceUsedThresholdWithBE/enable", json!(true));

    lab.delete(&config);
    wait_offer(&lab, "old-0", json!([null, null]));
    wait_field(&lab, "nodeslos/old-0", "/spec/resourceUsedThresholdWithBE/enable", json!(false));
    successor.wait_metric("lockstep_slo_config_invalid", &[], 0.0);
    lab.delete(&new);
    remove_nodes(&lab, &old);
}

#[test]
fn a_batch_pod_whose_status_requests_cpu_takes_nothing_from_the_offer() {
    let lab = lab();
    let node = nodes("small", 1).offer("cpu", 10).offer("memory", "10G");
    let batch = pod("batch").request(BATCH_CPU, 4000).on("small-0");
    lab.create(&config_map(json!({"colocation-config": r#"{"enable": true}"#})));
    lab.create(&node);
    lab.create(&batch);
    // What kubelet makes of the shares that koordlet has set.
    let resources = json!({"requests": {"cpu": "4", BATCH_CPU: "4000"}});
    let container = json!({"name": "main", "image": "job", "imageID": "", "ready": true, "restartCount": 0, "resources": resources});
    lab.patch_status(&batch, json!({"phase": "Running", "containerStatuses": [container]}));
    let _controller = start(&lab);
    wait_field(&lab, "nodemetrics/small-0", "/metadata/name", json!("small-0"));
    let reported = json!({"namespace": NAMESPACE, "name": "batch-0", "priority": "koord-batch", "podUsage": usage("4", "0")});
    let of_node = json!({"nodeUsage": usage("5", "1G"), "systemUsage": usage("1", "1G")});
    report(&lab, "small-0", 0, json!({"nodeMetric": of_node, "podsMetric": [reported]}));
    wait_offer(&lab, "small-0", json!(["5k", "5500M"]));
    remove_nodes(&lab, &node);
}

#[test]
fn a_node_costs_few_writes_and_failing_ones_back_off() {
    let lab = lab();
    let (healthy, failing) = (nodes("healthy", 20), nodes("failing", 1));
    lab.create(&[&healthy, &failing]);
    lab.create(&metric("orphan"));
    let proxy = lab.proxy();
    let is_refused = |call: &Call| call.method == "PATCH" && call.path.ends_with("/nodeslos/failing-0");
    proxy.inject(move |call| is_refused(call).then_some(Fault::Status(500)));
    lab.create(&slo_object("NodeSLO", "failing-0", json!({})));
    let controller = proxy.daemon("slo-controller").flag("leader-elect", false).start();
    wait_field(&lab, "nodemetrics/orphan", "/metadata/name", Value::Null);

    // Each new pod asks for a reconcile, and none may cut the delays of at least 0.5 s, 1 s and 2 s short.
    let mut pods = 0;
    let refused = wait_for("four refused writes", || {
        pods += 1;
        lab.create(&pod(&format!("web-{pods}")).on("failing-0"));
        let refused = proxy.calls(is_refused);
        require(refused.len() >= 4, refused.len()).map(|()| refused)
    });
    assert!((refused[3].at - refused[0].at).as_millis() >= 3500, "{refused:?}");
    proxy.heal();
    wait_field(&lab, "nodeslos/failing-0", "/spec/resourceUsedThresholdWithBE/enable", json!(false));

    // A NodeMetric and a NodeSLO for each node, the orphan's deletion, and the patch in place of one creation.
    controller.wait_metric("lockstep_slo_writes_total", &[("result", "success")], 43.0);
    lab.delete(&failing);
    remove_nodes(&lab, &healthy);
}
