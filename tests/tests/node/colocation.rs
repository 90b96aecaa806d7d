//! The whole colocation loop, as the chart installs it. The chart's test calls this.

use std::fs;
use std::time::{Duration, Instant};

use lockstep_tests::node::{Node, Running, eventually, hog, workload};
use lockstep_tests::*;

use crate::machine_lock;
use crate::pods::{BATCH_MEMORY, BATCH_POD_VALUES, BATCH_VALUES, QOS};

/// The node sees the whole machine, which other tests keep busy. Hence there is batch capacity whatever the load, and
/// no threshold on it.
pub(crate) fn values() -> Value {
    let capacity = json!({
        "cpuReclaimThresholdPercent": 190,
        "memoryReclaimThresholdPercent": 110,
        "metricReportIntervalSeconds": 30,
        "metricAggregatePolicy": {"durations": ["20s"]},
    });
    let limits = json!({"clusterStrategy": {"memoryEvictThresholdPercent": 100}});
    json!({
        "colocation": {"enabled": true, "replicas": 1, "config": {"colocation-config": capacity, "resource-threshold-config": limits}},
        "koordlet": {"featureGates": {"BEMemoryEvict": true}},
        "scheduler": {"loadAware": {"enabled": true, "args": {"usageThresholds": {"cpu": 0}}}},
    })
}

/// A pod whose use does not change, since its limit holds it back.
pub(crate) struct Steady<'a> {
    pod: Pods,
    running: Running<'a>,
    since: (Instant, Duration),
}

impl<'a> Steady<'a> {
    pub(crate) fn start(node: &'a Node) -> Self {
        let pod = hog("steady", 1, &hold_memory(32 << 20)).label(QOS, "LS").request("cpu", "200m");
        let running = node.run_pod(&pod);
        Self { since: (Instant::now(), running.cpu_time()), pod, running }
    }

    fn assert_reported(self, node: &Node) {
        let metric = node.slo_object("NodeMetric", json!({}));
        eventually("a report that agrees with the pod's cgroup", || {
            let status = node.cluster().read(&metric)[0]["status"].take();
            let own =
                status["podsMetric"].as_array().into_iter().flatten().find(|pod| pod["name"] == "steady-0");
            let amount = |name: &str| {
                own?["podUsage"]["resources"][name].as_str()?.trim_end_matches('m').parse::<f64>().ok()
            };
            let millicores =
                1000.0 * (self.running.cpu_time() - self.since.1).div_duration_f64(self.since.0.elapsed());
            let stat = self.running.cgroup("../memory.stat");
            let bytes: f64 =
                stat.lines().find_map(|line| line.strip_prefix("total_rss ")?.parse().ok()).unwrap();
            let agrees = |name, counted: f64| {
                amount(name).is_some_and(|reported| (reported / counted - 1.0).abs() <= 0.1)
            };
            let has_percentiles = status["nodeMetric"]["aggregatedNodeUsages"][0]["usage"]["p99"].is_object();
            println!("reported {:?}; counted {millicores:.0}m and {bytes}", ["cpu", "memory"].map(amount));
            require(
                agrees("cpu", millicores) && agrees("memory", bytes) && has_percentiles,
                (millicores, bytes, &status),
            )
        });
        node.cluster().delete(&node.own(&self.pod));
    }
}

fn hold_memory(bytes: u64) -> String {
    format!("dd if=/dev/zero bs={}k count=1 | sleep 86400 &", bytes >> 10)
}

pub(crate) fn check(node: &Node, steady: Steady) {
    let cluster = node.cluster();
    eventually("batch capacity within the node's own", || {
        let status =
            cluster.client().get::<Value>(&format!("/api/v1/nodes/{}", node.name()))["status"].take();
        let number = |name: &str| {
            status["allocatable"][name].as_str().and_then(|text| text.replace('k', "000").parse::<u64>().ok())
        };
        let is_real = number("kubernetes.io/batch-cpu")
            .zip(number("cpu"))
            .is_some_and(|(batch, cores)| (1..=1000 * cores).contains(&batch));
        require(is_real, &status["allocatable"])
    });

    // With neither a class nor the annotation that upstream's webhook would add.
    let amounts = |cpu| json!({"kubernetes.io/batch-cpu": cpu, "kubernetes.io/batch-memory": "64Mi"});
    let member = workload("trainer")
        .container(json!({"resources": {"requests": amounts("500"), "limits": amounts("1500")}}));
    let gang = member
        .namespace(node.name())
        .annotation(&format!("{GANG}/name"), "trainer")
        .annotation(&format!("{GANG}/min-available"), "2");
    cluster.create(&gang.numbered(0..2));
    let members = [0, 1].map(|index| node.wait_running(&gang.numbered(index..index + 1)));
    for member in &members {
        assert_eq!(member.first_memory_limit(), BATCH_MEMORY);
        member.wait_cgroups(&[BATCH_VALUES, BATCH_POD_VALUES].concat());
    }
    steady.assert_reported(node);

    machine_lock::exclusive(|| {
        assert_cut_and_restored(node, &members[0]);
        assert_evicted_alone(node, &gang.numbered(0..2));
    });
}

/// Edits the ConfigMap, and waits for the NodeSLO to follow.
fn set_limits(node: &Node, limits: Value) {
    let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": CHART_NAMESPACE, "name": "slo-controller-config"}});
    let limits = json!({"enable": true, "memoryEvictThresholdPercent": 100}).with(limits);
    let text = serde_json::to_string_pretty(&json!({"clusterStrategy": limits})).unwrap() + "\n";
    node.cluster().patch(&config_map, json!({"data": {"resource-threshold-config": text}}));
    eventually("the NodeSLO to follow", || {
        let spec = node.cluster().read(&node.slo_object("NodeSLO", json!({})))[0]["spec"]["resourceUsedThresholdWithBE"].take();
        require(spec.clone().with(limits.clone()) == spec, spec)
    });
}

fn assert_cut_and_restored(node: &Node, member: &Running) {
    let cores = std::thread::available_parallelism().unwrap().get();
    let wait_percent = |what: &str, range: std::ops::RangeInclusive<i64>| {
        eventually(what, || {
            let percent =
                member.cgroup("../../cpu.cfs_quota_us").parse::<i64>().unwrap() / (1000 * cores as i64);
            require(range.contains(&percent), percent)
        });
    };
    set_limits(
        node,
        json!({"cpuSuppressPolicy": "cfsQuota", "cpuSuppressThresholdPercent": 90, "cpuSuppressMinPercent": 5}),
    );
    wait_percent("most of an idle node to be left to batch pods", 50..=90);
    let service = hog("service", cores, "")
        .label(QOS, "LS")
        .container(json!({"resources": {"requests": {"cpu": "100m"}}}));
    node.run_pod(&service);
    wait_percent("their CPU to be cut to the minimum", 5..=5);
    node.cluster().delete(&node.own(&service));
    wait_percent("it to be restored", 50..=90);

    set_limits(node, json!({}));
    member.wait_cgroups(&[&BATCH_VALUES[..], &[("../../cpu.cfs_quota_us", "-1")]].concat());
}

fn assert_evicted_alone(node: &Node, gang: &Pods) {
    let cluster = node.cluster();
    let names = || -> Vec<_> {
        let pods = cluster.client().list::<Value>("/api/v1/pods");
        let live = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        live.map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned())
            .filter(|name| name != "cache-0")
            .collect()
    };
    let meminfo = fs::read_to_string("/proc/meminfo").unwrap();
    let bytes = |name| -> u64 {
        1024 * meminfo
            .lines()
            .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<u64>().ok())
            .unwrap()
    };
    let (total, mut others) = (bytes("MemTotal:"), names());
    let used = total - bytes("MemAvailable:");
    let threshold = 100 * used / total + 2;
    set_limits(
        node,
        json!({"memoryEvictThresholdPercent": threshold, "memoryEvictLowerPercent": threshold - 1}),
    );
    assert_eq!(names(), others);

    let script = hold_memory(total * (threshold + 1) / 100 - used) + " wait";
    let cache = workload("cache")
        .label(QOS, "LS")
        .container(json!({"command": ["sh", "-c", script], "resources": {"requests": {"cpu": "10m"}}}));
    let running = node.run_pod(&cache);
    others.retain(|name| !name.starts_with("trainer-"));
    eventually("the gang, and nothing else, to be evicted", || require(names() == others, names()));
    node.wait_warning(&gang.numbered(0..1), &["EvictedForMemory", &format!("must go from {threshold}%")]);
    assert_eq!(node.wait_running(&cache).id(), running.id());

    set_limits(node, json!({}));
    cluster.delete(&node.own(&cache));
}
