//! What koordlet writes to the API server, from a node that is made of folders and has 1,000 MiB.

use std::fs;

use super::*;

const QOS: &str = "koordinator.sh/qosClass";

struct Folders(tempfile::TempDir);

impl Folders {
    fn new(lab: &Lab) -> Self {
        let folders = Self(scratch_dir());
        folders.write("cgroup.controllers", "cpuset cpu memory\n");
        folders.write("devices/system/cpu/online", "0-3\n");
        folders.write("stat", "cpu  0 0 0 0 0 0 0 0\n");
        folders.use_memory(100);
        lab.create(&nodes("n", 1).offer("memory", "1000Mi"));
        folders
    }

    /// At once, since the agent may be reading.
    fn write(&self, file: &str, text: &str) {
        let (path, draft) = (self.0.path().join(file), self.0.path().join("draft"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, text).unwrap();
        fs::rename(draft, path).unwrap();
    }

    fn use_memory(&self, mebibytes: u64) {
        let left = (1000 - mebibytes) << 10;
        self.write(
            "meminfo",
            &format!("MemTotal: 1024000 kB\nMemFree: 0 kB\nMemAvailable: {left} kB\nInactive(file): 0 kB\n"),
        );
    }

    fn run(&self, lab: &Lab, pod: Pods, mebibytes: u64) {
        let pod = pod.on("n-0");
        lab.create(&pod);
        let container = json!({"name": "main", "containerID": "containerd://a", "image": "a", "imageID": "a", "ready": true, "restartCount": 0});
        let ready = json!({"type": "Ready", "status": "True"});
        lab.patch_status(
            &pod,
            json!({"phase": "Running", "conditions": [ready], "containerStatuses": [container]}),
        );
        let cgroup =
            format!("kubepods/besteffort/pod{}", lab.read(&pod)[0]["metadata"]["uid"].as_str().unwrap());
        self.write(&format!("{cgroup}/cpu.stat"), "usage_usec 5\n");
        let stat =
            format!("inactive_anon {}\nactive_anon 0\nunevictable 0\nactive_file 999\n", mebibytes << 20);
        self.write(&format!("{cgroup}/memory.stat"), &stat);
    }

    fn start(&self, lab: &Lab) -> Daemon {
        let roots = [
            "cgroup-root-dir",
            "proc-root-dir",
            "sys-root-dir",
            "var-run-root-dir",
            "var-lib-kubelet-dir",
            "runtime-hooks-config-path",
        ];
        let agent = (Launch::workspace("koordlet")
            .env("NODE_NAME", "n-0")
            .flag("kubeconfig", lab.kubeconfig().display()))
        .args(roots.map(|flag| format!("--{flag}={}", self.0.path().display())))
        .args([
            "--runtime-hooks-addr=koordlet.sock",
            "--feature-gates=BEMemoryEvict=true",
            "--memory-evict-cool-time-seconds=0",
        ])
        .serving_at("addr")
        .start();
        agent.wait_status("/readyz", 200);
        agent
    }
}

#[test]
fn a_report_is_stored_whole_and_replaces_what_an_earlier_agent_left() {
    let lab = lab();
    let node = Folders::new(&lab);
    node.run(&lab, pod("job").label(QOS, "BE"), 30);
    let policy = json!({"metricCollectPolicy": {"nodeAggregatePolicy": {"durations": ["8s", "1h"]}}});
    lab.create(&slo_object("NodeMetric", "n-0", policy));
    lab.patch_status(&metric("n-0"), json!({"prodReclaimableMetric": {"resource": usage("1", "1")}}));
    let _agent = node.start(&lab);

    let mut status = wait_for("a report", || {
        let status = lab.read(&metric("n-0"))[0]["status"].take();
        require(status["updateTime"].is_string(), &status).map(|()| status)
    });
    status.as_object_mut().unwrap().remove("updateTime");
    let used = |mebibytes: u64| usage("0m", &(mebibytes << 20).to_string());
    let window = |mebibytes| {
        let statistics: Value =
            ["avg", "p50", "p90", "p95", "p99"].into_iter().map(|name| (name, used(mebibytes))).collect();
        json!([{"duration": "8s", "usage": statistics}])
    };
    let expected = json!({
        "nodeMetric": {"nodeUsage": used(100), "systemUsage": used(70), "aggregatedNodeUsages": window(100), "aggregatedSystemUsages": window(70)},
        "podsMetric": [{"namespace": NAMESPACE, "name": "job-0", "priority": "koord-batch", "qos": "BE", "podUsage": used(30)}],
        "hostApplicationMetric": [],
    });
    assert_eq!(status, expected);
}

#[test]
fn only_as_many_best_effort_pods_are_evicted_as_must_be_and_may_be() {
    let lab = lab();
    let node = Folders::new(&lab);
    let best_effort = |name| pod(name).label(QOS, "BE").label("app", name);
    let policy = |pod: Pods, text| pod.annotation("koordinator.sh/eviction-policy", text);
    for (pod, mebibytes) in [
        (pod("service").label(QOS, "LS"), 200),
        (pod("network-proxy"), 190),
        (policy(best_effort("exempt"), r#"["BECPUEvict"]"#), 90),
        (policy(best_effort("malformed"), "BEMemoryEvict"), 80),
        (best_effort("guarded"), 70),
        (pod("unlabelled").request(BATCH_MEMORY, "1Gi"), 40),
        (policy(best_effort("medium"), r#"["BEMemoryEvict"]"#), 30),
        (best_effort("small"), 20),
        (best_effort("tiny"), 10),
    ] {
        node.run(&lab, pod, mebibytes);
    }
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"namespace": NAMESPACE, "name": "guard"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}},
    });
    lab.create(&budget);
    lab.patch_status(&budget, json!({"observedGeneration": 1, "disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1}));
    lab.create(&slo_object("NodeSLO", "n-0", json!({"resourceUsedThresholdWithBE": {"enable": true}})));
    let agent = node.start(&lab);

    // 60 MiB must go.
    node.use_memory(740);
    lab.wait_terminating(&[pod("unlabelled"), pod("medium")]);
    wait_event(&lab, "guarded-0", "EvictionFailed", "disruption budget");
    wait_event(&lab, "malformed-0", "InvalidAnnotation", "eviction-policy");
    wait_event(&lab, "medium-0", "EvictedForMemory", "the node uses 74% of its memory");

    // Now 80, of which 70 are on their way. A successor knows that from the pods alone.
    drop(agent);
    node.use_memory(760);
    let successor = node.start(&lab);
    successor.wait_metric("koordlet_memory_evictions_total", &[("result", "success")], 1.0);
    lab.wait_terminating(&[pod("unlabelled"), pod("medium"), pod("small")]);
}
