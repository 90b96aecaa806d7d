//! Repairs, and changes that reach running pods.

use serde_json::json;

use crate::support::{Node, Pod, Runtime, eventually};

const BVT: &str = "cpu.bvt_warp_ns";

/// koordinator-sh/koordinator#1734
#[tokio::test]
async fn a_quota_that_systemd_or_kubelet_reverts_comes_back() {
    let (node, pod) = (Node::new().await, Pod::batch("a", 500, "64Mi").under_systemd(true));
    node.run(&pod);
    let (koordlet, mut runtime) = node.start_with_nri(&[]).await;
    for cgroup in [pod.cgroup(), pod.container_cgroup()] {
        node.wait(&cgroup, "cpu.max", "50000").await;
        node.set(&cgroup, "cpu.max", "max 100000");
        node.wait(&cgroup, "cpu.max", "50000").await;
    }
    // The runtime, and through it systemd, is told the same at each of kubelet's updates.
    let update = runtime
        .update(&pod, lockstep_nri::api::Cpu { quota: Some(-1), ..Default::default() })
        .await
        .remove(0);
    assert_eq!(update.linux.unwrap().resources.unwrap().cpu.unwrap().quota, Some(50_000));
    koordlet.assert_settled().await;
}

#[tokio::test]
async fn it_works_from_its_cache_while_the_api_server_is_away() {
    let (node, pod) = (Node::new().await, Pod::batch("a", 500, "64Mi"));
    node.run(&pod);
    let koordlet = node.start(&[]).await;
    node.api.set_away(true);
    eventually(async || koordlet.log().contains("cannot read pods"), true).await;
    node.set(&pod.container_cgroup(), "cpu.max", "1000 100000");
    node.wait(&pod.container_cgroup(), "cpu.max", "50000").await;
    assert_eq!(koordlet.fetch("/readyz").await.0, 200);
}

#[tokio::test]
async fn what_is_not_known_yet_is_skipped_counted_and_repaired() {
    let (node, pod) = (Node::new().await, Pod::batch("a", 500, "64Mi"));
    node.run(&pod);
    node.api.set_away(true);
    let koordlet = node.spawn(&[]).await;
    let mut runtime = Runtime::accept(&node.listen()).await;
    runtime.synchronize(&[]).await;

    let resources = runtime.created(&pod).await;
    assert_eq!((resources.memory.unwrap().limit, resources.cpu.unwrap().quota), (Some(64 << 20), None));
    assert_eq!(koordlet.metric("runtime_hook_skips_total", &["BatchResource", "nodeslo"]).await, 1);
    assert_eq!(koordlet.fetch("/readyz").await.0, 503);
    node.api.set_away(false);
    node.wait(&pod.container_cgroup(), "cpu.max", "50000").await;
}

#[tokio::test]
async fn changes_apply_without_waiting_for_the_interval() {
    let (node, shared, pinned, batch) =
        (Node::new().await, Pod::sensitive("a", 1), Pod::pinned("b", "2-3"), Pod::batch("c", 500, "1Gi"));
    let sandbox = format!("{}/sandbox", shared.cgroup());
    node.run(&shared);
    node.set(&sandbox, "cpuset.cpus", "");
    let _koordlet = node.start(&["-runtime-hooks-reconcile-interval=1h"]).await;

    node.run(&pinned);
    node.wait(&pinned.container_cgroup(), "cpuset.cpus", "2-3").await;
    node.wait(&shared.container_cgroup(), "cpuset.cpus", "0-1,4-7").await;
    node.wait(&sandbox, "cpuset.cpus", "0-1,4-7").await;
    node.api.delete("pods", pinned.json());
    node.wait(&shared.container_cgroup(), "cpuset.cpus", "0-7").await;

    node.run(&batch);
    node.wait(&batch.cgroup(), "cpu.max", "50000").await;
    node.api
        .set_slo(json!({"resourceUsedThresholdWithBE": {"enable": true, "cpuSuppressPolicy": "cfsQuota"}}));
    node.wait(&batch.cgroup(), "cpu.max", "max").await;
}

#[tokio::test]
async fn kubelets_pinned_cpus_leave_the_pool() {
    let (node, pod) = (Node::new().await, Pod::sensitive("a", 1));
    node.run(&pod);
    let koordlet = node.start(&["-feature-gates=PerCPUMetric=true"]).await;
    node.write(
        "kubelet/cpu_manager_state",
        r#"{"policyName":"static","entries":{"x":{"a":"1","b":"2"},"0a-a":{"main":"3"}}}"#,
    );
    node.wait(&pod.container_cgroup(), "cpuset.cpus", "0,3-7").await;
    node.write("kubelet/cpu_manager_state", "{");
    koordlet.sweep().await;
    assert_eq!(koordlet.metric("cpuset_share_pool_info", &[]).await, 6);
}

#[tokio::test]
async fn group_identity_reaches_every_level_and_leaves_it_again() {
    let node = Node::new().await;
    let (batch, orphan) = (Pod::batch("a", 500, "1Gi"), Pod::sensitive("gone", 1));
    let own = Pod::sensitive("b", 1)
        .annotated("koordinator.sh/cpuQOS", json!({"enable": true, "groupIdentity": 1}));
    let expected = [
        ("kubepods".into(), "0"),
        ("kubepods/burstable".into(), "2"),
        ("kubepods/besteffort".into(), "-1"),
        ("host-best-effort/yarn".into(), "-1"),
        (batch.cgroup(), "-1"),
        (batch.container_cgroup(), "-1"),
        (own.cgroup(), "1"),
        (own.container_cgroup(), "1"),
    ];
    expected.iter().for_each(|(cgroup, _)| node.set(cgroup, BVT, "0"));
    node.write("proc/sys/kernel/sched_core", "1");
    node.write("proc/sys/kernel/sched_group_identity_enabled", "0");
    node.run(&batch);
    node.run(&own);
    let koordlet = node.start(&[]).await;
    koordlet.sweep().await;
    assert_eq!(node.read("proc/sys/kernel/sched_core"), "1");

    let (on, applications) = (json!({"cpuQOS": {"enable": true}}), json!([{"name": "yarn", "qos": "BE"}]));
    node.api.set_slo(
        json!({"resourceQOSStrategy": {"lsClass": on, "beClass": on}, "hostApplications": applications}),
    );
    for (cgroup, identity) in &expected {
        node.wait(cgroup, BVT, identity).await;
    }
    assert_eq!(
        ["sched_core", "sched_group_identity_enabled"]
            .map(|name| node.read(&format!("proc/sys/kernel/{name}"))),
        ["0", "1"]
    );

    let orphans = [orphan.cgroup(), orphan.container_cgroup()];
    orphans.iter().for_each(|cgroup| node.set(cgroup, BVT, "2"));
    node.api.set_slo(json!({"hostApplications": applications}));
    for cgroup in expected.iter().map(|(cgroup, _)| cgroup).chain(&orphans) {
        node.wait(cgroup, BVT, "0").await;
    }
}

#[tokio::test]
async fn oom_scores_reach_a_containers_processes_and_no_others() {
    let (node, pod) =
        (Node::new().await, Pod::sensitive("a", 1).annotated("koordinator.sh/oom-score-adj", -500));
    node.run(&pod);
    node.set(&pod.container_cgroup(), "cgroup.procs", "11\n0\n99\n");
    node.set(&format!("{}/container", pod.container_cgroup()), "cgroup.procs", "12\n");
    node.set(&format!("{}/sandbox", pod.cgroup()), "cgroup.procs", "10\n");
    let files = [10, 11, 12].map(|pid| format!("proc/{pid}/oom_score_adj"));
    files.iter().for_each(|file| node.write(file, "0\n"));
    let koordlet = node.start(&["-feature-gates=OOMScoreAdj=true"]).await;

    eventually(
        async || koordlet.metric("container_oom_score_adj", &[r#"container_name="main""#]).await,
        -500,
    )
    .await;
    assert_eq!(files.map(|file| node.read(&file)), ["0", "-500", "-500"]);
    node.api.delete("pods", pod.json());
    eventually(async || koordlet.metric("container_oom_score_adj", &[]).await, 0).await;
}

#[tokio::test]
async fn a_mirror_pod_leads_only_to_the_static_pod_of_its_name() {
    let node = Node::new().await;
    let (real, victim) =
        (Pod::sensitive("a", 1).annotated("kubernetes.io/config.source", "file"), Pod::batch("b", 0, "0"));
    let mut mirror = real.clone().annotated("kubernetes.io/config.mirror", real.uid()).json();
    mirror["metadata"]["uid"] = "another".into();
    node.api.annotate_node(json!({"node.koordinator.sh/reservation": r#"{"reservedCPUs":"0"}"#}));
    node.make_cgroups(&real);
    node.make_cgroups(&victim);
    node.api.put("pods", mirror);
    node.api
        .put("pods", Pod::batch("c", 1, "1Mi").annotated("kubernetes.io/config.mirror", victim.uid()).json());

    let (koordlet, mut runtime) = node.start_with_nri(&[]).await;
    runtime.run_sandbox(&real).await.unwrap();
    node.wait(&real.container_cgroup(), "cpuset.cpus", "1-7").await;
    koordlet.sweep().await;
    assert_eq!(node.get(&victim.cgroup(), "memory.max"), "max");
}
