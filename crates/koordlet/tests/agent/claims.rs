//! Annotations that claim more than the pod's spec pays for, on a node of eight CPUs.

use serde_json::json;

use crate::support::{Node, Pod, eventually};

const BATCH: &str = "node.koordinator.sh/extended-resource-spec";
const QOS: &str = "koordinator.sh/qosClass";

async fn wait_refusal(node: &Node, pod: &str, cause: &str) {
    let is_it = |event: &String| event.starts_with(&format!("{pod}: ")) && event.contains(cause);
    eventually(async || node.api.events("InvalidAnnotation").iter().any(is_it), true).await;
}

#[tokio::test]
async fn a_cpuset_above_the_request_gets_the_shared_pool_and_its_quota_back() {
    let (node, other, genuine) = (Node::new().await, Pod::sensitive("a", 1), Pod::pinned("b", "7"));
    let forged = Pod::sensitive("c", 1).on_cpus("1-6");
    for pod in [&other, &genuine, &forged] {
        node.run(pod);
    }
    // As an agent that believed the annotation left them.
    node.set(&other.container_cgroup(), "cpuset.cpus", "0");
    node.set(&forged.container_cgroup(), "cpuset.cpus", "1-6");
    let (_koordlet, mut runtime) = node.start_with_nri(&[]).await;

    let created = runtime.created(&forged).await.cpu.unwrap();
    assert_eq!((&*created.cpus, created.quota), ("0-6", None));
    for (pod, cpus) in [(&other, "0-6"), (&genuine, "7"), (&forged, "0-6")] {
        node.wait(&pod.container_cgroup(), "cpuset.cpus", cpus).await;
    }
    for cgroup in [forged.cgroup(), forged.container_cgroup()] {
        node.wait(&cgroup, "cpu.max", "100000").await;
    }
    wait_refusal(&node, "c", "names more CPUs (6) than the pod requests (1000m)").await;
}

#[tokio::test]
async fn a_claim_keeps_the_quota_until_the_pod_is_known() {
    let node = Node::new().await;
    let (_koordlet, mut runtime) = node.start_with_nri(&[]).await;
    assert_eq!(runtime.created(&Pod::sensitive("a", 1).on_cpus("1-7")).await.cpu.unwrap().quota, None);
}

#[tokio::test]
async fn a_resize_that_kubelet_has_not_granted_pays_for_nothing() {
    let (node, pod) = (Node::new().await, Pod::pinned("a", "1-6"));
    let mut resizing = pod.json();
    resizing["status"]["containerStatuses"][0]["allocatedResources"] = json!({"cpu": "100m"});
    node.make_cgroups(&pod);
    node.api.put("pods", resizing);
    let _koordlet = node.start(&[]).await;
    wait_refusal(&node, "a", "than the pod requests (100m)").await;
}

#[tokio::test]
async fn the_shared_pool_keeps_what_other_pods_request_and_is_never_empty() {
    let (node, other, pinned) = (Node::new().await, Pod::sensitive("a", 3), Pod::pinned("b", "4-7"));
    node.run(&other);
    node.run(&pinned);
    node.api.annotate_node(json!({"node.koordinator.sh/reservation": r#"{"reservedCPUs":"0"}"#}));
    let _koordlet = node.start(&[]).await;
    node.wait(&other.container_cgroup(), "cpuset.cpus", "1-3").await;

    node.api.annotate_node(json!({"node.koordinator.sh/reservation": r#"{"reservedCPUs":"0-1"}"#}));
    node.wait(&other.container_cgroup(), "cpuset.cpus", "2-7").await;
    node.wait(&pinned.container_cgroup(), "cpu.max", "400000").await;
    wait_refusal(&node, "b", "fewer shared CPUs").await;

    node.api.delete("pods", other.json());
    node.api.delete("pods", pinned.json());
    node.run(&Pod::pinned("c", "2-7"));
    wait_refusal(&node, "c", "fewer shared CPUs").await;
}

#[tokio::test]
async fn the_older_of_two_claims_keeps_its_cpus_until_its_annotation_goes() {
    let (node, newer, older) = (Node::new().await, Pod::pinned("a", "3-4"), Pod::pinned("b", "2-3"));
    for (pod, created) in [(&newer, "2026-01-02T00:00:00Z"), (&older, "2026-01-01T00:00:00Z")] {
        let mut object = pod.json();
        object["metadata"]["creationTimestamp"] = created.into();
        node.make_cgroups(pod);
        node.api.put("pods", object);
    }
    let _koordlet = node.start(&[]).await;
    node.wait(&older.container_cgroup(), "cpuset.cpus", "2-3").await;
    node.wait(&newer.container_cgroup(), "cpuset.cpus", "0-1,4-7").await;
    wait_refusal(&node, "a", "belong to another pod: 3").await;

    let mut without = older.json();
    without["metadata"]["annotations"] = json!({});
    node.api.put("pods", without);
    node.wait(&newer.container_cgroup(), "cpuset.cpus", "3-4").await;
    node.wait(&older.container_cgroup(), "cpu.max", "200000").await;
}

#[tokio::test]
async fn weights_from_a_forged_batch_annotation_go_once_the_spec_is_known() {
    let node = Node::new().await;
    let forged = json!({"containers": {"main": {"requests": {"kubernetes.io/batch-cpu": "256000"}}}});
    let burstable = Pod::sensitive("a", 1).labelled(QOS, "BE").annotated(BATCH, &forged);
    let relabelled = Pod::batch("b", 0, "0").labelled(QOS, "LS").annotated(BATCH, "");
    for pod in [&burstable, &relabelled] {
        node.run(pod);
        node.set(&pod.cgroup(), "cpu.weight", "10000");
    }
    node.set(&burstable.container_cgroup(), "cpu.weight", "10000");
    let (_koordlet, mut runtime) = node.start_with_nri(&[]).await;

    assert_eq!(runtime.created(&burstable).await.cpu.unwrap().shares, Some(1024));
    node.wait(&burstable.cgroup(), "cpu.weight", "39").await;
    node.wait(&burstable.container_cgroup(), "cpu.weight", "39").await;
    node.wait(&relabelled.cgroup(), "cpu.weight", "1").await;
}
