//! Constraints of Koordinator, Volcano and later Kubernetes. The lab's API server drops the newer fields, so the proxy
//! adds them to what it serves.

use lockstep_tests::*;

const RESERVATION: &str = "node.koordinator.sh/reservation";

fn reserving(text: impl ToString) -> Value {
    json!({"metadata": {"annotations": {RESERVATION: text.to_string()}}})
}

fn overlaid(objects: &impl Objects, fields: Value) -> Vec<Value> {
    objects.manifests().into_iter().map(|object| object.with(overlay(fields.clone()))).collect()
}

fn scheduler_with_overlays(lab: &Lab) -> (Proxy, Scheduler) {
    let proxy = lab.proxy();
    proxy.serve_overlays();
    let scheduler = Scheduler::start(proxy.daemon("koord-scheduler").flag("leader-elect", false));
    (proxy, scheduler)
}

fn list(items: Vec<Value>) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}

#[test]
fn a_nodes_reservation_is_kept_from_pods_and_an_invalid_one_closes_the_node() {
    let lab = Lab::new();
    let node = nodes("n", 1).offer("cpu", 8);
    lab.create(&node);
    lab.patch(&node, reserving(json!({"resources": {"cpu": "3", "memory": "28Gi"}})));
    let scheduler = lab.scheduler();
    let train = gang("train", 4).request("cpu", 2).spec(json!({"tolerations": [{"operator": "Exists"}]}));
    lab.create(&train);
    let assert_waits = |reason: &str| {
        lab.wait_pending(&train, reason);
        let dump = list([lab.read(&node), lab.read(&train)].concat());
        let why = ["simulate", "--cluster=-", "why", "train", "-o=json"];
        let why = kubectl_gang().args(why).run(dump.as_bytes());
        assert!(why.out.contains(reason), "{why:?}");
    };
    assert_waits("needs 4 pods, 2 fit");
    let allocatable = scheduler.get("/apis/v1/nodes/n-0").json()["allocatable"].take();
    assert_eq!([&allocatable["MilliCPU"], &allocatable["Memory"]], [5000, 100_i64 << 30]);

    lab.patch(&node, reserving(json!({"resources": {"cpu": "1"}, "reservedCPUs": "0-4"})));
    assert_waits("needs 4 pods, 1 fit");

    lab.patch(&node, reserving(json!({"resources": {"cpu": "-1"}})));
    assert_waits(&format!(
        "1 node takes no pods while its annotation {RESERVATION} is invalid: resources.cpu"
    ));
    scheduler.wait_metric("lockstep_unreadable_objects", &[("resource", "nodes")], 1.0);
    assert!(scheduler.log().contains("cannot read n-0 among nodes"), "{}", scheduler.log());

    lab.patch(&node, reserving(json!({"reservedCPUs": "0-4", "applyPolicy": "ReservedCPUsOnly"})));
    lab.wait_bound(&train);
    scheduler.wait_metric("lockstep_unreadable_objects", &[("resource", "nodes")], 0.0);
}

#[test]
fn a_pod_that_needs_volcano_to_pick_its_device_waits() {
    let lab = Lab::new();
    let shared = ["volcano.sh/vgpu-number", "volcano.sh/vgpu-memory", "volcano.sh/gpu-memory"];
    lab.create(&shared.iter().fold(nodes("n", 1), |node, resource| node.offer(resource, 8)));
    let _scheduler = lab.scheduler();
    for (index, resource) in shared.into_iter().enumerate() {
        let sharer = pod(&format!("sharer{index}")).request(resource, 1);
        lab.create(&sharer);
        lab.wait_pending(&sharer, &format!("Volcano's device sharing (resource {resource})"));
    }
}

#[test]
fn a_pod_goes_only_where_the_features_that_it_needs_are_declared() {
    let lab = Lab::new();
    let (old, new) = (nodes("old", 1), nodes("new", 1).offer("cpu", 1));
    lab.create(&[&old, &new]);
    let _scheduler = scheduler_with_overlays(&lab);
    let (ordinary, isolated) = (pod("ordinary"), gang("isolated", 2));
    lab.create(&overlaid(&isolated, json!({"spec": {"hostNetwork": true, "hostUsers": false}})));
    lab.create(&ordinary);
    lab.wait_pending(&isolated, "2 nodes do not declare the feature UserNamespacesHostNetworkSupport");
    assert_eq!(lab.wait_bound(&ordinary), ["old-0"]);

    lab.patch(
        &new,
        overlay(json!({"status": {"declaredFeatures": ["Other", "UserNamespacesHostNetworkSupport"]}})),
    );
    assert_eq!(lab.wait_bound(&isolated), ["new-0", "new-0"]);
}

#[test]
fn fit_knows_that_mount_options_need_a_feature() {
    let mount = json!({"name": "data", "mountPath": "/data", "bindMountOptions": ["noexec"]});
    let manifest = pod("strict").container(json!({"volumeMounts": [mount]})).manifest(0).to_string();
    for (declared, code) in [("Other", 1), ("VolumeBindMountOptions", 0)] {
        let node =
            nodes("n", 1).manifests().remove(0).with(json!({"status": {"declaredFeatures": [declared]}}));
        let simulate = kubectl_gang().args(["simulate"]).file("cluster", node.to_string());
        let answer = simulate.args(["fit", "-f-"]).run(manifest.as_bytes());
        assert_eq!(answer.code, Some(code), "{answer:?}");
    }
}

#[test]
fn a_driver_that_says_so_keeps_its_pods_off_nodes_that_lack_it() {
    let lab = Lab::new();
    lab.create(&[nodes("roomy", 1), nodes("small", 1).offer("cpu", 1)]);
    let driver = csi_driver(DRIVER);
    lab.create(&overlaid(&driver, json!({"spec": {"preventPodSchedulingIfMissing": true}})));
    let bound = |name: &str, driver: &str| {
        let annotations = json!({"pv.kubernetes.io/bind-completed": "yes"});
        lab.create(&volume(name, "").with(json!({"spec": {"csi": {"driver": driver}}})));
        lab.create(
            &claim(name, "")
                .with(json!({"metadata": {"annotations": annotations}, "spec": {"volumeName": name}})),
        );
    };
    bound("strict", DRIVER);
    bound("lax", "other.example.com");
    lab.create(&csi_node("roomy-0", 8).with(json!({"spec": {"drivers": []}})));
    let _scheduler = scheduler_with_overlays(&lab);

    let train = gang("train", 2);
    let members = [train.numbered(0..1).claim("lax"), train.numbered(1..2).claim("strict")];
    lab.create(&members);
    lab.wait_pending(&members, "2 nodes lack the CSI driver of the pod's volume");

    // A driver without a limit of volumes is installed all the same.
    lab.create(&csi_node("small-0", 8).with(json!({"spec": {"drivers": [{"name": DRIVER, "nodeID": "a"}]}})));
    assert_eq!(lab.wait_bound(&members), ["roomy-0", "small-0"]);
}

#[test]
fn a_pod_that_shrinks_at_pod_level_keeps_its_room_until_kubelet_has_resized_it() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1).offer("cpu", 8));
    let having = |cpu| json!({"status": {"allocatedResources": {"cpu": "2"}, "resources": {"requests": {"cpu": cpu}}}});
    let shrinking = pod("shrinking").spec(json!({"resources": {"requests": {"cpu": "2"}}})).on("n-0");
    lab.create(&overlaid(&shrinking, having("6")));
    let _scheduler = scheduler_with_overlays(&lab);
    let train = gang("train", 3).request("cpu", 2);
    lab.create(&train);
    lab.wait_pending(&train, "needs 3 pods, 1 fit");

    lab.patch(&shrinking, overlay(having("2")));
    lab.wait_bound(&train);
}
