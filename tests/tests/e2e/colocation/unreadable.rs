//! `slo-controller` offers nothing of what an unreadable pod has asked for.

use super::*;

#[test]
fn an_unreadable_pod_still_counts_against_the_offer() {
    let lab = lab();
    let node = nodes("n", 1).offer("cpu", 100).offer("memory", "100G");
    let web = pod("web").request("cpu", 40).on("n-0");
    let config = json!({"enable": true, "cpuReclaimThresholdPercent": 100}).to_string();
    lab.create(&json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": "koordinator-system", "name": "slo-controller-config"},
        "data": {"colocation-config": config},
    }));
    lab.create(&[
        node.manifests(),
        web.manifests(),
        vec![metric("n-0"), slo_object("NodeSLO", "n-0", json!({}))],
    ]);
    lab.patch_status(&web, json!({"startTime": "9999-12-31T23:59:59Z"}));
    report(
        &lab,
        "n-0",
        0,
        json!({"nodeMetric": {"nodeUsage": usage("5", "5G"), "systemUsage": usage("5", "5G")}}),
    );

    let controller = lab.daemon("slo-controller").flag("leader-elect", false).start();
    wait_for("an offer of what neither the system nor the pod needs", || {
        let offer = lab.read(&node)[0]["status"]["allocatable"][BATCH_CPU].take();
        require(offer == "55k", offer)
    });
    controller.wait_metric("lockstep_unreadable_objects", &[("resource", "pods")], 1.0);
}
