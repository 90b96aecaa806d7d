//! Restarts and lost connections. koordlet has no API server in these, so its reconciler cannot hide a fault.

use lockstep_tests::node::Transport::{Nri, Proxy};
use lockstep_tests::node::{Node, eventually};
use lockstep_tests::{Objects, json, require};

use crate::pods::*;

node_tests! {
    nri_reconnects_and_repairs_on_containerd_2_1 => reconnect_and_repair("2.1");
    nri_reconnects_and_repairs_on_containerd_1_7 => reconnect_and_repair("1.7");
    a_synchronization_over_4_mib_completes => oversized_synchronization();
    a_restarted_proxy_hooks_older_pods_on_containerd_2_1 => restart_the_proxy("2.1");
    a_restarted_proxy_hooks_older_pods_on_containerd_1_6 => restart_the_proxy("1.6");
}

fn reconnect_and_repair(version: &'static str) {
    let node = Node::start(version, Nri);
    node.annotate(json!({RATIO: "2"}));
    let agent = node.agent(&[GATES]);
    agent.cut_off();

    // K#2334: a second registration would conflict with the first over the cpuset.
    for _ in 0..2 {
        node.start_containerd();
        eventually("one NRI connection", || {
            let connections = nri_connections(&node);
            require(connections == 1, connections)
        });
        agent.wait_connected();
    }
    assert_eq!(node.run_pod(&pinned("pinned")).spec()["linux"]["resources"]["cpu"]["cpus"], "0");
    assert_eq!(nri_connections(&node), 1);

    // K#3129: an update that lacks the container's id is lost, which would leave kubelet's 300000.
    let resized = service("resized", 1);
    let running = node.run_pod(&resized);
    assert_eq!(running.cgroup("cpu.cfs_quota_us"), "50000");
    resize(&node, &resized, 3);
    running.wait_cgroups(&[("cpu.cfs_quota_us", "150000")]);

    // containerd/nri#114: one slow reply, and the runtime drops the plugin.
    agent.freeze();
    let missed = node.run_pod(&batch("missed"));
    assert_ne!(missed.first_memory_limit(), BATCH_MEMORY);
    agent.thaw();
    missed.wait_cgroups(&[("memory.limit_in_bytes", BATCH_MEMORY), ("cpu.cfs_quota_us", "75000")]);
    // The repair must not scale again what is scaled already.
    assert_eq!(running.cgroup("cpu.cfs_quota_us"), "150000");
}

/// The runtime's ends of established connections.
fn nri_connections(node: &Node) -> usize {
    let sockets = std::fs::read_to_string(node.path("/proc/1/net/unix")).unwrap();
    sockets
        .lines()
        .filter(|line| line.ends_with("/nri.sock") && line.split_whitespace().nth(5) == Some("03"))
        .count()
}

/// K#2678, with fewer and larger pods: 250 KB is near the most that the API server allows each.
fn oversized_synchronization() {
    let node = Node::start("2.1", Nri);
    let pods = batch("heavy").annotation("lab.invalid/ballast", &"x".repeat(250_000)).numbered(0..18);
    node.create(&pods);
    let each = (0..pods.manifests().len()).map(|index| pods.numbered(index..index + 1));
    let running: Vec<_> = each.map(|pod| node.wait_running(&pod)).collect();
    let _agent = node.agent_without_api();
    // Not the quota, which depends on the Node object.
    let repaired = [("cpu.shares", "512"), ("memory.limit_in_bytes", BATCH_MEMORY)];
    for container in &running {
        container.wait_cgroups(&repaired);
    }
}

fn restart_the_proxy(version: &'static str) {
    let node = Node::start(version, Proxy);
    node.annotate(json!({RATIO: "2"}));
    let agent = node.agent(&[GATES, "--runtime-hooks-failure-policy=Fail"]);
    agent.cut_off();
    let resized = service("resized", 1);
    let restarted = with_gpus(batch("restarted")).spec(json!({"restartPolicy": "Always"}));
    node.create(&resized);
    let first = node.run_pod(&restarted);
    let running = node.wait_running(&resized);
    assert_eq!(running.cgroup("cpu.cfs_quota_us"), "50000");

    node.start_proxy();
    resize(&node, &resized, 3);
    running.wait_cgroups(&[("cpu.cfs_quota_us", "150000")]);
    let second = restart(&node, &restarted, &first);
    assert_eq!(second.first_memory_limit(), BATCH_MEMORY);
    assert_eq!(second.env("NVIDIA_VISIBLE_DEVICES").as_deref(), Some(GPUS));

    let cgroup = running.cgroup_path("cpu.shares");
    node.cluster().delete_gracefully(&node.own(&resized));
    eventually("the older pod to stop", || require(!cgroup.exists(), &cgroup));
}
