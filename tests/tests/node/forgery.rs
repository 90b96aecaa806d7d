//! Pods whose annotations claim more than their spec pays for.

use std::fs;

use lockstep_tests::node::{Node, Transport};

use crate::pods::*;

node_tests! {
    gains_neither_cpus_nor_weight => forge();
}

fn forge() {
    let node = Node::start("2.1", Transport::Nri);
    let agent = node.agent(&["--runtime-hooks-reconcile-interval=1s"]);
    let all = fs::read_to_string("/sys/devices/system/cpu/online").unwrap().trim().to_owned();
    let last = all.strip_prefix("0-").expect("at least two CPUs, all online");
    let pinned = service("pinned", 1).annotation(RESOURCE_STATUS, &format!(r#"{{"cpuset":"1-{last}"}}"#));
    let heavy = service("heavy", 1).label(QOS, "BE").annotation(
        "node.koordinator.sh/extended-resource-spec",
        r#"{"containers":{"main":{"requests":{"kubernetes.io/batch-cpu":"256000"}}}}"#,
    );
    // With a request for memory alone, no ordinary request for CPU bounds the forged one.
    let heavy =
        heavy.container(lockstep_tests::json!({"resources": {"requests": {"cpu": "0", "memory": "16Mi"}}}));
    let other = service("other", 1);
    for pod in [&other, &pinned, &heavy] {
        node.create(pod);
    }
    let [other, running, heavy] = [&other, &pinned, &heavy].map(|pod| node.wait_running(pod));
    agent.wait_sweep();

    let quota = [("cpu.cfs_quota_us", "100000"), ("../cpu.cfs_quota_us", "100000")];
    let seen = [
        other.cgroup("cpuset.cpus"),
        running.cgroup("cpuset.cpus"),
        running.cgroup("cpu.cfs_quota_us"),
        heavy.cgroup("cpu.shares"),
        heavy.cgroup("../cpu.shares"),
    ];
    assert_eq!(seen, [&all, &all, "100000", "2", "2"]);
    node.wait_warning(&pinned, &["InvalidAnnotation", RESOURCE_STATUS, "than the pod requests (100m)"]);

    // What an agent that believed the annotations has left behind.
    for (file, _) in quota {
        fs::write(running.cgroup_path(file), "-1").unwrap();
    }
    fs::write(heavy.cgroup_path("../cpu.shares"), "262144").unwrap();
    running.wait_cgroups(&quota);
    heavy.wait_cgroups(&[("../cpu.shares", "2")]);
}
