//! Filters and scores, and the changes that must wake a pod which they rejected.

use lockstep_tests::*;

const NO_FIT: &str = "no node fits";

fn container(name: &str, cpu: &str) -> Value {
    json!({"name": name, "image": "job", "resources": {"requests": {"cpu": cpu}}})
}

/// Shows that a pod is counted as exactly `millis` of CPU: it waits on nodes with one less, until one grows.
#[track_caller]
fn assert_needs_cpu(lab: &Lab, pod: &Pods, millis: u32) {
    let nodes = nodes("n", 2).offer("cpu", format!("{}m", millis - 1));
    lab.create(&nodes);
    let _scheduler = lab.scheduler();
    lab.create(pod);
    lab.wait_pending(pod, "2 nodes lack cpu");

    lab.patch_status(&nodes.manifests()[1], json!({"allocatable": {"cpu": format!("{millis}m")}}));
    assert_eq!(lab.wait_bound(pod), ["n-1"]);
}

#[test]
fn containers_add_up() {
    let pod = pod("p").spec(json!({"containers": [container("a", "1"), container("b", "0.5")]}));
    assert_needs_cpu(&Lab::new(), &pod, 1500);
}

#[test]
fn the_largest_init_container_counts() {
    let pod = pod("p")
        .request("cpu", 1)
        .spec(json!({"initContainers": [container("a", "3"), container("b", "2")]}));
    assert_needs_cpu(&Lab::new(), &pod, 3000);
}

#[test]
fn a_sidecar_runs_beside_later_init_containers() {
    let mut sidecar = container("sidecar", "1");
    sidecar["restartPolicy"] = json!("Always");
    let pod = pod("p").request("cpu", 1).spec(json!({"initContainers": [sidecar, container("init", "2")]}));
    assert_needs_cpu(&Lab::new(), &pod, 3000);
}

#[test]
fn pod_level_requests_count() {
    let pod = pod("p").request("cpu", 1).spec(json!({"resources": {"requests": {"cpu": "4"}}}));
    assert_needs_cpu(&Lab::new(), &pod, 4000);
}

#[test]
fn runtime_overhead_counts() {
    let lab = Lab::new();
    lab.create(&json!({
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": "sandboxed"},
        "handler": "sandboxed",
        "overhead": {"podFixed": {"cpu": "250m"}},
    }));
    assert_needs_cpu(&lab, &pod("p").request("cpu", 1).spec(json!({"runtimeClassName": "sandboxed"})), 1250);
}

#[test]
fn every_kind_of_resource_runs_out() {
    let lab = Lab::new();
    let limits = [("memory", "1Gi"), ("ephemeral-storage", "10G"), ("example.com/fpga", "1")];
    lab.create(&limits.iter().fold(nodes("n", 2), |nodes, (resource, amount)| nodes.offer(resource, amount)));
    let _scheduler = lab.scheduler();
    for (index, (resource, amount)) in limits.into_iter().enumerate() {
        let three = pods(&format!("p{index}"), 3).request(resource, amount);
        lab.create(&three);
        lab.wait_split(&three, 2, &format!("2 nodes lack {resource}"));
    }
}

#[test]
fn a_node_holds_only_so_many_pods() {
    let lab = Lab::new();
    lab.create(&nodes("n", 2).offer("pods", 2));
    let _scheduler = lab.scheduler();
    let five = gang("five", 5);
    lab.create(&five);
    lab.wait_pending(&five, "needs 5 pods, 4 fit");
}

#[test]
fn a_deleted_node_offers_no_room() {
    let lab = Lab::new();
    let gone = nodes("gone", 1).gpus(1);
    lab.create(&[&gone, &nodes("n", 2).gpus(1)]);
    let scheduler = lab.scheduler();
    lab.delete(&gone);
    scheduler.wait_status("/apis/v1/nodes/gone-0", 404);

    let train = gang("train", 3).gpus(1);
    lab.create(&train);
    lab.wait_pending(&train, "needs 3 pods, 2 fit");
}

/// Runs a small pod beside a half-full and an empty node, and returns the one that it went to.
fn node_chosen_by(strategy: &str) -> String {
    let lab = Lab::new();
    lab.create(&[nodes("busy", 1), nodes("empty", 1)]);
    lab.create(&pod("running").request("cpu", 16).request("memory", "64Gi").on("busy-0"));
    let profile = crate::config::profile(
        SCHEDULER_NAME,
        "NodeResourcesFit",
        json!({"scoringStrategy": {"type": strategy}}),
    );
    let _scheduler = lab.scheduler_with(&scheduler_config(json!({"profiles": [profile]})));
    let pod = pod("p").request("cpu", 1).request("memory", "4Gi");
    lab.create(&pod);
    lab.wait_bound(&pod).remove(0)
}

#[test]
fn least_allocated_spreads() {
    assert_eq!(node_chosen_by("LeastAllocated"), "empty-0");
}

#[test]
fn most_allocated_packs() {
    assert_eq!(node_chosen_by("MostAllocated"), "busy-0");
}

#[test]
fn a_nominated_pod_does_not_count_in_scores() {
    let lab = Lab::new();
    lab.create(&nodes("n", 2).gpus(8));
    let nominee = pod("nominee").gpus(4).scheduler("other");
    lab.create(&[&nominee, &pod("running").gpus(1).on("n-1")]);
    lab.patch_status(&nominee, json!({"nominatedNodeName": "n-0"}));
    let packing = json!({"scoringStrategy": {"type": "MostAllocated", "resources": [{"name": GPU}]}});
    let profile = crate::config::profile(SCHEDULER_NAME, "NodeResourcesFit", packing);
    let _scheduler = lab.scheduler_with(&scheduler_config(json!({"profiles": [profile]})));
    let pod = pod("p").gpus(1);
    lab.create(&pod);
    assert_eq!(lab.wait_bound(&pod), ["n-1"]);
}

#[test]
fn selectors_and_required_affinity_wait_for_a_label() {
    let lab = Lab::new();
    let chosen = nodes("chosen", 1);
    lab.create(&[&nodes("a", 2).label("model", "T4"), &chosen]);
    let _scheduler = lab.scheduler();
    let picky = [
        pod("selector").spec(json!({"nodeSelector": {"model": "A100"}})),
        pod("affinity").requiring("model", &["H100", "A100"]),
    ];
    lab.create(&picky);
    lab.wait_pending(&picky, NO_FIT);

    lab.patch(&chosen, json!({"metadata": {"labels": {"model": "A100"}}}));
    assert_eq!(lab.wait_bound(&picky), ["chosen-0"; 2]);
}

#[test]
fn preferred_affinity_breaks_ties() {
    let lab = Lab::new();
    lab.create(&[nodes("a", 2), nodes("m", 1).label("fast", "yes"), nodes("z", 2)]);
    let _scheduler = lab.scheduler();
    let preference =
        json!([{"weight": 1, "preference": {"matchExpressions": [{"key": "fast", "operator": "Exists"}]}}]);
    let pod = pod("p").spec(json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preference}}}));
    lab.create(&pod);
    assert_eq!(lab.wait_bound(&pod), ["m-0"]);
}

#[test]
fn a_taint_repels_until_it_is_tolerated_or_removed() {
    let lab = Lab::new();
    let tainted = [nodes("a", 1).taint("reserved", "NoSchedule"), nodes("b", 1).taint("broken", "NoExecute")];
    lab.create(&tainted);
    let _scheduler = lab.scheduler();
    let (tolerant, patient) = (pod("tolerant"), pod("patient"));
    lab.create(&[&tolerant, &patient]);
    lab.wait_pending(&[&tolerant, &patient], NO_FIT);

    // Tolerations can only be added to, and admission gave the pod some.
    let mut tolerations =
        lab.read(&tolerant)[0]["spec"]["tolerations"].as_array().cloned().unwrap_or_default();
    tolerations.push(json!({"key": "reserved", "operator": "Exists"}));
    lab.patch(&tolerant, json!({"spec": {"tolerations": tolerations}}));
    assert_eq!(lab.wait_bound(&tolerant), ["a-0"]);

    lab.patch(&tainted[1], json!({"spec": {"taints": null}}));
    assert_eq!(lab.wait_bound(&patient), ["b-0"]);
}

#[test]
fn a_soft_taint_is_a_last_resort() {
    let lab = Lab::new();
    let avoided = |prefix| nodes(prefix, 1).gpus(1).taint("spot", "PreferNoSchedule");
    lab.create(&[avoided("a"), nodes("m", 1).gpus(1), avoided("z")]);
    let _scheduler = lab.scheduler();
    let three = pods("p", 3).gpus(1);
    lab.create(&three.numbered(0..1));
    assert_eq!(lab.wait_bound(&three.numbered(0..1)), ["m-0"]);
    lab.create(&three.numbered(1..3));
    lab.wait_bound(&three);
}

#[test]
fn a_cordoned_node_takes_only_pods_that_tolerate_it() {
    let lab = Lab::new();
    let cordoned = nodes("n", 1).spec(json!({"unschedulable": true}));
    lab.create(&cordoned);
    let _scheduler = lab.scheduler();
    let ordinary = pod("ordinary");
    let agent = pod("agent")
        .spec(json!({"tolerations": [{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]}));
    lab.create(&[&ordinary, &agent]);
    lab.wait_bound(&agent);
    lab.wait_pending(&ordinary, NO_FIT);

    lab.patch(&cordoned, json!({"spec": {"unschedulable": false}}));
    lab.wait_bound(&ordinary);
}

#[test]
fn a_host_port_has_one_user_per_node_and_protocol() {
    let lab = Lab::new();
    lab.create(&nodes("n", 3));
    let port = |protocol| json!({"ports": [{"containerPort": 80, "hostPort": 8080, "protocol": protocol}]});
    let running = pod("running").container(port("TCP")).on("n-0");
    lab.create(&running);
    let _scheduler = lab.scheduler();
    let [tcp, udp] =
        [("tcp", "TCP"), ("udp", "UDP")].map(|(name, protocol)| gang(name, 3).container(port(protocol)));
    lab.create(&[&tcp, &udp]);
    lab.wait_bound(&udp);
    lab.wait_pending(&tcp, "needs 3 pods, 2 fit");

    lab.delete(&running);
    let mut nodes = lab.wait_bound(&tcp);
    nodes.sort();
    assert_eq!(nodes, ["n-0", "n-1", "n-2"]);
}

#[test]
fn a_gated_member_holds_its_gang_back() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    let _scheduler = lab.scheduler();
    let train = gang("train", 3);
    let gated = train.numbered(0..1).spec(json!({"schedulingGates": [{"name": "example.com/quota"}]}));
    lab.create(&[&gated, &train.numbered(1..3)]);
    lab.wait_pending(&train.numbered(1..3), "needs 3 pods, 2 exist");
    let condition = lab.states(&gated).remove(0).scheduled.unwrap();
    assert_eq!(condition.reason.as_deref(), Some("SchedulingGated"));

    lab.patch(&gated, json!({"spec": {"schedulingGates": null}}));
    lab.wait_bound(&train);
}
