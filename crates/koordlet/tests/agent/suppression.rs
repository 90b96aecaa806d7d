//! BECPUSuppress on a node of eight idle CPUs.

use serde_json::json;

use crate::support::{Node, Pod};

const CLASS: &str = "kubepods/besteffort";

async fn node_with(batch: &Pod) -> Node {
    let node = Node::new().await;
    node.run(batch);
    node.set(CLASS, "cpu.max", "max 100000");
    node.set(CLASS, "cpuset.cpus", "");
    node
}

#[tokio::test]
async fn cpus_are_whole_cores_and_never_those_of_an_exclusive_pod() {
    let node = node_with(&Pod::batch("a", 500, "64Mi")).await;
    for cpu in 0..8 {
        node.write(
            &format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"),
            &format!("{},{}", cpu % 4, cpu % 4 + 4),
        );
    }
    node.api.suppress("cpuset", 50);
    let koordlet = node.start(&[]).await;
    node.wait(CLASS, "cpuset.cpus", "0-1,4-5").await;
    assert_eq!(koordlet.metric("be_suppress_cpu_cores", &["cpuset"]).await, 4);

    node.run(&Pod::pinned("b", "0,4").labelled("koordinator.sh/qosClass", "LSE"));
    node.wait(CLASS, "cpuset.cpus", "1-2,5-6").await;
    node.api.suppress("cpuset", 0);
    node.wait(CLASS, "cpuset.cpus", "1,5").await;
    node.api.set_slo(json!({}));
    node.wait(CLASS, "cpuset.cpus", "0-7").await;
}

#[tokio::test]
async fn a_cut_outlasts_the_agent_and_a_successor_with_the_gate_off_undoes_it() {
    let batch = Pod::batch("a", 500, "64Mi");
    let node = node_with(&batch).await;
    node.set(&batch.cgroup(), "cpu.max", "50000");
    node.api.suppress("cfsQuota", 50);
    for gates in ["BECPUSuppress=false", "BECPUManager=true"] {
        let koordlet = node.start(&[]).await;
        node.wait(CLASS, "cpu.max", "400000").await;
        node.wait(&batch.cgroup(), "cpu.max", "max").await;
        drop(koordlet);
        assert_eq!(node.get(CLASS, "cpu.max"), "400000");

        let _successor = node.start(&["-feature-gates", gates]).await;
        node.wait(CLASS, "cpu.max", "max").await;
        node.wait(&batch.cgroup(), "cpu.max", "50000").await;
    }
}
