//! The reconciler on running pods.

use std::fs;

use lockstep_tests::node::Transport::{Both, Nri};
use lockstep_tests::node::{Node, eventually, workload};
use lockstep_tests::{json, require};

use crate::pods::*;

const EVERY_SECOND: [&str; 2] = [GATES, "--runtime-hooks-reconcile-interval=1s"];

node_tests! {
    drift_and_node_slo_changes_are_applied => drift_and_node_slo();
    a_normalized_quota_is_stable_and_reversible => normalization();
    both_transports_scale_a_known_pod_only_once => both_transports();
    shared_pools_and_oom_scores_follow_the_pods => pools_and_oom_scores();
}

fn drift_and_node_slo() {
    let node = Node::start("2.1", Nri);
    let agent = node.agent(&EVERY_SECOND);
    let running = node.run_pod(&batch("batch"));

    let slo = node.slo_object(
        "NodeSLO",
        json!({"resourceUsedThresholdWithBE": {"enable": true, "cpuSuppressPolicy": "cfsQuota"}}),
    );
    node.cluster().create(&slo);
    running.wait_cgroups(&[("cpu.cfs_quota_us", "-1"), ("../cpu.cfs_quota_us", "-1")]);
    node.cluster().delete(&slo);
    running.wait_cgroups(&[BATCH_VALUES, BATCH_POD_VALUES].concat());

    // From its cache. Under cgroup v1 the container's quota cannot be put back before its pod's.
    agent.cut_off();
    let drift = [
        ("cpu.shares", "7"),
        ("memory.limit_in_bytes", "33554432"),
        ("cpu.cfs_quota_us", "9000"),
        ("../cpu.cfs_quota_us", "9000"),
    ];
    eventually("the drift to be written between two repairs", || {
        drift
            .iter()
            .try_for_each(|(file, value)| fs::write(running.cgroup_path(file), value))
            .map_err(|error| error.to_string())
    });
    running.wait_cgroups(&[BATCH_VALUES, BATCH_POD_VALUES].concat());
    assert_eq!(agent.log().matches("GroupIdentity is inert").count(), 1, "{}", agent.log());
}

/// K#2047.
fn normalization() {
    let node = Node::start("2.1", Nri);
    node.annotate(json!({RATIO: "2"}));
    let _agent = node.agent(&EVERY_SECOND);
    let quota = |value| [("cpu.cfs_quota_us", value), ("../cpu.cfs_quota_us", value)];
    let running = node.run_pod(&service("four", 4));
    assert_eq!(running.spec()["linux"]["resources"]["cpu"]["quota"], 200_000);
    running.wait_cgroups(&quota("200000"));

    // Each repair of another pod shows that a pass has gone by.
    let witness = node.run_pod(&batch("witness"));
    for _ in 0..3 {
        fs::write(witness.cgroup_path("cpu.shares"), "7").unwrap();
        witness.wait_cgroups(&[("cpu.shares", "512")]);
        assert_eq!(
            [running.cgroup("cpu.cfs_quota_us"), running.cgroup("../cpu.cfs_quota_us")],
            ["200000"; 2]
        );
    }

    node.annotate(json!({RATIO: "4"}));
    running.wait_cgroups(&quota("100000"));
    node.annotate(json!({RATIO: null}));
    running.wait_cgroups(&quota("400000"));
}

fn both_transports() {
    let node = Node::start("2.1", Both);
    node.annotate(json!({RATIO: "2"}));
    let _agent = node.agent(&EVERY_SECOND);
    let pod = service("four", 4).spec(json!({"restartPolicy": "Always"}));
    let first = node.run_pod(&pod);
    // Only the reconciler lowers the pod's quota, so by then koordlet has seen the pod.
    first.wait_cgroups(&[("cpu.cfs_quota_us", "200000"), ("../cpu.cfs_quota_us", "200000")]);
    assert_eq!(restart(&node, &pod, &first).spec()["linux"]["resources"]["cpu"]["quota"], 200_000);
}

fn pools_and_oom_scores() {
    let node = Node::start("2.1", Nri);
    let _agent = node.agent(&EVERY_SECOND);
    let all = fs::read_to_string("/sys/devices/system/cpu/online").unwrap().trim().to_owned();
    let last = all.strip_prefix("0-").expect("at least two CPUs, all online");
    let all_but_0 = if last == "1" { "1".to_owned() } else { format!("1-{last}") };

    let shared = node.run_pod(&service("shared", 1));
    shared.wait_cgroups(&[("cpuset.cpus", &all)]);
    let own = node.run_pod(&pinned("pinned"));
    own.wait_cgroups(&[("cpuset.cpus", "0"), ("cpu.cfs_quota_us", "-1"), ("../cpu.cfs_quota_us", "-1")]);
    shared.wait_cgroups(&[("cpuset.cpus", &all_but_0)]);
    node.cluster().delete(&node.own(&pinned("pinned")));
    shared.wait_cgroups(&[("cpuset.cpus", &all)]);

    let adjusted = node.run_pod(&workload("adjusted").annotation("koordinator.sh/oom-score-adj", "640"));
    eventually("the OOM score to be adjusted", || {
        let score = fs::read_to_string(adjusted.proc_path("oom_score_adj")).unwrap();
        require(score == "640\n", score)
    });
}
