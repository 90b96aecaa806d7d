//! `kubectl gang` through the API server's proxy, with the chart's Service and Role.
//!
//! The API server refuses to proxy to loopback. So the test runs itself again in a network of its own, where two
//! schedulers have the addresses of pods.

use std::env;

use lockstep_tests::node::asset;
use lockstep_tests::*;

const NAME: &str = "plugin::a_viewer_reaches_the_leader_of_two_replicas_and_nobody_else_does";
const INSIDE: &str = "LOCKSTEP_IN_OWN_NETWORK";
const ADDRESSES: [&str; 2] = ["10.88.0.2", "10.88.0.3"];

#[test]
#[ignore = "needs a real node: run hack/test-node"]
fn a_viewer_reaches_the_leader_of_two_replicas_and_nobody_else_does() {
    if env::var_os(INSIDE).is_some() {
        return ask_through_the_proxy();
    }
    crate::build_programs();
    let [first, second] = ADDRESSES;
    let script = format!(
        r#"$0 ip link set lo up && $0 ip address add {first}/32 dev lo && $0 ip address add {second}/32 dev lo && exec "$@""#
    );
    let mut again = (Launch::new("unshare").args(["--net", "sh", "-c", &script]))
        .args([asset("busybox/bin/busybox"), env::current_exe().unwrap()])
        .args(["--ignored", "--exact", NAME])
        .env("LOCKSTEP_BIN_DIR", workspace_binary("kubectl-gang").parent().unwrap())
        .env(INSIDE, "1");
    if let Some(assets) = env::var_os("KUBEBUILDER_ASSETS") {
        again = again.env("KUBEBUILDER_ASSETS", std::path::absolute(assets).unwrap());
    }
    let output = again.finish().unwrap_or_else(|output| panic!("{output}"));
    assert!(output.contains("1 passed"), "{output}");
}

fn ask_through_the_proxy() {
    let cluster = ControlPlane::start(&Crds::Ours);
    let viewers = json!([{"kind": "ServiceAccount", "name": "viewer", "namespace": "ml"}]);
    cluster.helm("install", &json!({"scheduler": {"viewers": viewers}})).finish().unwrap();
    cluster.create(&nodes("n", 1).gpus(8));
    let train = gang("train", 2).gpus(8);
    cluster.create(&train);
    let leader = replica(&cluster, ADDRESSES[0]);
    cluster.wait_pending(&train, "needs 2 pods, 1 fit");
    let _standby = replica(&cluster, ADDRESSES[1]);
    let direct =
        || kubectl_gang().args(["list"]).flag("scheduler-url", format!("http://{}:10251", ADDRESSES[1]));
    wait_for("the second replica to stand by", || {
        let printed = direct().run(b"");
        require(printed.err.contains("is a standby"), printed)
    });
    publish_endpoints(&cluster);

    let [viewer, stranger] = ["viewer", "stranger"].map(|name| cluster.ordinary_user("ml", name));
    let ask = |user: &str, line: &str, input: &str| {
        kubectl_gang().args(line.split(' ')).file("kubeconfig", user).run(input.as_bytes())
    };
    let wait_answer = || {
        wait_for("an answer", || {
            let printed = ask(&viewer, "list", "");
            require(printed.out.contains("train"), printed)
        })
    };
    wait_answer();
    // The API server picks a replica at random, so some of these begin at the standby.
    for _ in 0..10 {
        assert!(ask(&viewer, "why train", "").success().contains("add 1 node like n-0"));
    }
    let small = pod("small").gpus(1).manifest(0).to_string();
    assert!(ask(&viewer, "fit -f-", &small).success().contains("would start now"));
    ask(&viewer, "why nothing", "").assert_error(&["no gang or pod \"nothing\""]);
    ask(&stranger, "why train", "").assert_error(&["you may not ask the scheduler"]);
    let other_service = "list --scheduler-service lockstep-system/lockstep-controller";
    ask(&viewer, other_service, "").assert_error(&["you may not ask the scheduler"]);

    // Its address stays in the Service, as a dead pod's does for a while.
    leader.signal(Signal::TERM);
    leader.wait_exit();
    wait_answer();
    for _ in 0..5 {
        ask(&viewer, "describe train", "").success();
    }
}

fn replica(cluster: &Cluster, address: &str) -> Daemon {
    (Launch::workspace("koord-scheduler").flag("kubeconfig", cluster.kubeconfig().display()))
        .flag("leader-elect-resource-namespace", CHART_NAMESPACE)
        .flag("address", address)
        .start()
}

/// Does what kubelet and the controllers would. The API server proxies only to the address of a pod.
fn publish_endpoints(cluster: &Cluster) {
    let replicas = pods("replica", 2).namespace(CHART_NAMESPACE).scheduler("nobody");
    cluster.create(&replicas);
    let mut endpoints = Vec::new();
    for (pod, address) in replicas.manifests().iter().zip(ADDRESSES) {
        cluster.patch_status(pod, json!({"podIP": address, "podIPs": [{"ip": address}]}));
        endpoints.push((
            address,
            json!({"kind": "Pod", "namespace": CHART_NAMESPACE, "name": pod["metadata"]["name"]}),
        ));
    }
    let labels = json!({"kubernetes.io/service-name": "lockstep-scheduler"});
    let metadata = json!({"name": "lockstep-scheduler", "namespace": CHART_NAMESPACE, "labels": labels});
    let ports = json!([{"name": "http", "port": 10251}]);
    let old: Vec<_> = endpoints.iter().map(|(ip, pod)| json!({"ip": ip, "targetRef": pod})).collect();
    let new: Vec<_> =
        endpoints.iter().map(|(ip, pod)| json!({"addresses": [ip], "targetRef": pod})).collect();
    // Which of the two it reads depends on its version.
    cluster.create(&[
        json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata, "subsets": [{"addresses": old, "ports": ports}]}),
        json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata,
            "addressType": "IPv4", "endpoints": new, "ports": ports,
        }),
    ]);
}
