//! Objects that a daemon cannot read still count, through watch events and lists.

use std::collections::BTreeSet;
use std::time::Instant;

use lockstep_tests::*;

const UNREADABLE: &str = "lockstep_unreadable_objects";
const PODS: &[(&str, &str)] = &[("resource", "pods")];

/// The API server stores this time, which is beyond those that the daemons can hold.
fn too_late() -> Value {
    json!({"startTime": "9999-12-31T23:59:59Z"})
}

/// The lab's own `wait_pending` cannot read that time either.
#[track_caller]
fn wait_reason(lab: &Lab, pods: &Pods, reason: &str) {
    wait_for(&format!("pods to wait for {reason:?}"), || {
        let pods = lab.read(pods);
        let messages: Vec<_> =
            pods.iter().map(|pod| pod["status"]["conditions"][0]["message"].as_str()).collect();
        require(messages.iter().all(|message| message.is_some_and(|text| text.contains(reason))), messages)
    });
}

fn proxy(lab: &Lab) -> Proxy {
    let proxy = lab.proxy();
    proxy.serve_overlays();
    proxy
}

/// Expires the watches of these kinds, and waits until each kind has been listed and is watched again.
fn list_again(proxy: &Proxy, kinds: &[&str]) {
    let (start, mut expired) = (Instant::now(), BTreeSet::new());
    let endings: Vec<_> = kinds.iter().map(|kind| format!("/{kind}")).collect();
    let chosen = endings.clone();
    proxy.inject(move |call| {
        let is_chosen = call.is_watch() && chosen.iter().any(|ending| call.path.ends_with(ending));
        (is_chosen && expired.insert(call.path.clone())).then_some(Fault::Expire)
    });
    proxy.cut();
    for ending in &endings {
        let expiry = &proxy
            .wait_calls(1, |call| call.at > start && call.fault.is_some() && call.path.ends_with(ending))[0];
        proxy.wait_calls(1, |call| call.at > expiry.at && call.is_watch() && call.path == expiry.path);
    }
}

#[test]
fn an_unreadable_pod_keeps_its_room_until_it_ends_or_is_deleted() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1).gpus(2));
    let [never_read, once_read] = ["never-read", "once-read"].map(|name| pod(name).gpus(1).on("n-0"));
    lab.create(&[&never_read, &once_read]);
    lab.patch_status(&never_read, too_late());
    let proxy = lab.proxy();
    let scheduler = Scheduler::start(proxy.daemon("koord-scheduler").flag("leader-elect", false));
    lab.patch_status(&once_read, too_late());
    list_again(&proxy, &["pods"]);
    let train = gang("train", 2).gpus(1);
    lab.create(&train);
    wait_reason(&lab, &train, "needs 2 pods, 0 fit");
    scheduler.wait_metric(UNREADABLE, PODS, 2.0);
    assert_eq!(scheduler.log().matches("cannot read ml/never-read-0 among pods").count(), 1);

    let items = [lab.read(&nodes("n", 1)), lab.read(&[&never_read, &once_read, &train])].concat();
    let dump = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
    let offline = kubectl_gang().args(["simulate", "--cluster=-"]).run(dump.as_bytes());
    assert!(offline.out.contains("0 fit") && offline.err.contains("status.startTime"), "{offline:?}");

    lab.patch_status(&once_read, json!({"phase": "Succeeded"}));
    wait_reason(&lab, &train, "needs 2 pods, 1 fit");
    lab.delete(&[&never_read, &once_read]);
    lab.wait_bound(&train);
    scheduler.wait_metric(UNREADABLE, PODS, 0.0);
}

#[test]
fn a_waiting_pod_says_which_field_is_unreadable() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    let odd = pod("odd");
    lab.create(&odd);
    lab.patch_status(&odd, too_late());
    let scheduler = lab.scheduler();
    wait_reason(&lab, &odd, "the pod's status.startTime is unreadable");
    scheduler.wait_metric(
        "lockstep_scheduler_writes_total",
        &[("kind", "condition"), ("result", "success")],
        1.0,
    );

    lab.patch_status(&odd, json!({"startTime": null}));
    lab.wait_bound(&odd);
    scheduler.wait_metric(UNREADABLE, PODS, 0.0);
}

#[test]
fn a_request_with_an_exponent_that_wraps_around_counts_as_kubernetes_counts_it() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1).gpus(8));
    // The API server accepts a request for GPUs only if it equals the limit.
    let resources = json!({"requests": {GPU: "7e4294967296"}, "limits": {GPU: "7"}});
    lab.create(&pod("odd").container(json!({"resources": resources})).on("n-0"));
    let _scheduler = lab.scheduler();
    let train = gang("train", 2).gpus(1);
    lab.create(&train);
    lab.wait_pending(&train, "needs 2 pods, 1 fit");
}

/// The lab's API server stores nothing that makes these unreadable, so the proxy spoils them.
#[test]
fn the_scheduler_keeps_the_last_state_but_not_for_a_successor_of_the_same_name() {
    let lab = Lab::new();
    let node = nodes("n", 1).gpus(3);
    let running = pod("running").gpus(1).on("n-0");
    let annotations = json!({"pv.kubernetes.io/bind-completed": "yes"});
    let data = claim("data", "")
        .with(json!({"metadata": {"annotations": annotations}, "spec": {"volumeName": "disk"}}));
    let train = gang("train", 3).gpus(1).claim("data").dialect(Dialect::SchedulerPlugins);
    lab.create(&[
        node.manifests(),
        running.manifests(),
        vec![volume("disk", ""), data.clone()],
        train.pod_group(),
    ]);
    let proxy = proxy(&lab);
    let scheduler = Scheduler::start(proxy.daemon("koord-scheduler").flag("leader-elect", false));

    let spoilt = overlay(json!({"spec": {"containers": 7, "accessModes": 7}}));
    lab.patch(&[running.manifests(), vec![data.clone()]], spoilt.clone());
    lab.patch(&train.pod_group(), overlay(json!({"metadata": {"ownerReferences": 7}})));
    list_again(&proxy, &["pods", "persistentvolumeclaims", "scheduling.x-k8s.io/v1alpha1/podgroups"]);
    lab.create(&train);
    lab.wait_pending(&train, "needs 3 pods, 2 fit");
    for resource in ["pods", "persistentvolumeclaims", "podgroups.scheduling.x-k8s.io"] {
        scheduler.wait_metric(UNREADABLE, &[("resource", resource)], 1.0);
    }

    lab.patch(&node, overlay(json!({"spec": {"taints": 7}})));
    lab.wait_pending(&train, "1 node takes no pods while its spec.taints is unreadable");
    lab.patch(&node, overlay(json!({})));

    // With no last state, a pod whose requests are unknown may be using anything.
    let stranger = pod("stranger").on("n-0").manifest(0).with(spoilt.clone());
    lab.create(&stranger);
    lab.wait_pending(&train, "0 fit: 1 node lacks a free pod slot");
    lab.delete(&stranger);
    lab.wait_pending(&train, "needs 3 pods, 2 fit");

    proxy.stall_watches("/api/v1/persistentvolumeclaims");
    lab.delete(&data);
    lab.create(&data.with(spoilt));
    list_again(&proxy, &["persistentvolumeclaims"]);
    lab.wait_pending(&train, "persistentVolumeClaim \"data\"");
}

#[test]
fn the_pod_group_controller_goes_on_counting() {
    let lab = Lab::new();
    let train = gang("train", 2).dialect(Dialect::SchedulerPlugins).on("n-0");
    lab.submit(&train);
    lab.kubelet().run(&train);
    let proxy = proxy(&lab);
    let controller = proxy.daemon("podgroup-controller").flag("leader-elect", false).start();
    lab.wait_group_status(&train.pod_group(), json!({"running": 2}));

    lab.patch_status(&train, too_late());
    list_again(&proxy, &["pods"]);
    lab.patch_status(&train.numbered(0..1), json!({"phase": "Succeeded"}));
    lab.wait_group_status(&train.pod_group(), json!({"running": 1, "succeeded": 1}));
    controller.wait_metric(UNREADABLE, PODS, 2.0);

    lab.patch(&train.pod_group(), overlay(json!({"metadata": {"ownerReferences": 7}})));
    list_again(&proxy, &["scheduling.x-k8s.io/v1alpha1/podgroups"]);
    // The watch shows this group after the list, so the count is no longer the one from before it.
    let other = gang("other", 1).dialect(Dialect::SchedulerPlugins).pod_group();
    lab.create(&other);
    lab.wait_group_status(&other, json!({"phase": "Pending"}));
    controller.wait_metric(
        "lockstep_podgroup_groups",
        &[("api_version", "scheduling.x-k8s.io/v1alpha1")],
        2.0,
    );
}

#[test]
fn koordlet_goes_on_repairing_the_cgroup_of_an_unreadable_pod() {
    const LIMIT: &str = "67108864";
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    let (proxy, host) = (proxy(&lab), Host::new());
    let koordlet = host.koordlet("n-0", &proxy.kubeconfig());
    let batch =
        |name| pod(name).label("koordinator.sh/qosClass", "BE").request("kubernetes.io/batch-memory", LIMIT);
    let assert_repaired = |pod: &Pods| {
        let state = &lab.states(pod)[0];
        host.admit(state);
        wait_for("koordlet to limit a pod", || require(host.read(state, "memory.max") == LIMIT, "no limit"));
    };
    let [odd, later] = ["odd", "later"].map(|name| batch(name).on("n-0"));
    lab.create(&odd);
    assert_repaired(&odd);

    lab.patch(&odd, overlay(json!({"spec": {"containers": 7}})));
    list_again(&proxy, &["pods"]);
    lab.create(&later);
    assert_repaired(&later);
    assert_repaired(&odd);
    koordlet.wait_metric(UNREADABLE, PODS, 1.0);
}
