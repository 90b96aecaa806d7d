//! kubelet reports the shares of a batch pod as a request for `cpu`. The scheduler must count what kubelet then does.

use lockstep_tests::node::{Node, Transport, eventually, workload};
use lockstep_tests::{json, require};

use crate::pods::*;

node_tests! {
    the_scheduler_counts_a_batch_pods_cpu_as_kubelet_does => fill_the_node();
}

fn fill_the_node() {
    let node = Node::start("2.1", Transport::Proxy);
    let (cluster, _agent) = (node.cluster(), node.agent(&[]));
    let batch_pod = batch("batch");
    node.run_pod(&batch_pod);
    eventually("kubelet to report the shares", || {
        let reported = node.read(&batch_pod)["status"]["containerStatuses"][0]["resources"].take();
        require(reported["requests"]["cpu"] == "500m", reported)
    });
    let object = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node.name()}});
    let allocatable = cluster.read(&object)[0]["status"]["allocatable"]["cpu"].take();
    let left = allocatable.as_str().unwrap().parse::<u32>().unwrap() * 1000 - 500;
    let asking = |name, millicores: u32| workload(name).request("cpu", format!("{millicores}m"));

    let rejected = asking("rejected", left + 1);
    node.create(&rejected);
    let status = eventually("kubelet to decide", || {
        let status = node.read(&rejected)["status"].take();
        require(status["phase"] != "Pending", &status).map(|()| status)
    });
    assert_eq!(status["reason"], "OutOfcpu", "{status}");

    let _scheduler = cluster.scheduler();
    let scheduled = |pod: lockstep_tests::Pods| {
        pod.namespace(node.name()).requiring("kubernetes.io/hostname", &[node.name()])
    };
    let (waiting, fitting) = (scheduled(asking("waiting", left + 1)), scheduled(asking("fitting", left)));
    cluster.create(&waiting);
    cluster.wait_pending(&waiting, "cpu");
    cluster.create(&fitting);
    node.wait_running(&fitting);
}
