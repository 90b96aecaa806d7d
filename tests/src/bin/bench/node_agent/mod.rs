//! koordlet on a real node with 250 running pods: its memory, its CPU when idle and when sampling, and how fast hooks
//! answer.

mod replies;

use std::time::Duration;

use lockstep_tests::node::{Agent, Node, Transport, workload};
use lockstep_tests::*;

use crate::Options;

const PODS: usize = 250;
/// Seven of the reconciler's passes.
const IDLE: Duration = Duration::from_secs(70);
/// Of each kind.
const CALLS: usize = 5_000;

const MOST_MIB: f64 = 20.0;
const MOST_IDLE_PERCENT: f64 = 0.5;
const MOST_MIB_SAMPLING: f64 = 25.0;
const MOST_PERCENT_SAMPLING: f64 = 2.0;
const MOST_P99: Duration = Duration::from_millis(1);

/// Whether a real node can run. If not, says that the case is skipped.
pub(crate) fn has_node() -> bool {
    let has_node = std::env::var_os("LOCKSTEP_NODE_ASSETS").is_some();
    if !has_node {
        skip("no real node can run here; hack/test-node says why");
    }
    has_node
}

pub(crate) fn run(options: &Options) -> Vec<String> {
    if !has_node() {
        return Vec::new();
    }
    let shrink = usize::from(options.shrink);
    let node = Node::start("2.1", Transport::Nri);
    node.annotate(json!({"node.koordinator.sh/cpu-normalization-ratio": "1.2"}));
    let agent = node.agent(&["--feature-gates=GPUEnvInject=true,CPUNormalization=true,OOMScoreAdj=true"]);
    let pods = start_pods(&node, PODS / shrink);
    println!("{} running pods on containerd 2.1, half batch and half latency-sensitive\n", pods.len());

    let idle = IDLE / u32::from(options.shrink);
    let idle_percent = cpu_percent(&agent, idle);

    // From here on we are the runtime, so that the times are koordlet's alone.
    node.stop_runtime();
    let series = block_on(replies::measure(&node, &pods, CALLS / shrink * options.runs.get()));
    let mib = peak_mib(&agent);

    let mut misses = Vec::new();
    println!("{:<28} {:>9} {:>9} {:>9}", "reply at the socket", "p50", "p99", "slowest");
    for (name, mut times) in series {
        times.sort();
        let [p50, p99, slowest] =
            [50, 99, 100].map(|percent| times[(times.len() * percent).div_ceil(100) - 1]);
        println!("{name:<28} {p50:>9.1?} {p99:>9.1?} {slowest:>9.1?}");
        if p99 > MOST_P99 {
            misses.push(format!("{name}: p99 is {p99:.1?}, above {MOST_P99:?}"));
        }
    }
    println!("\npeak resident memory: {mib:.1} MiB\nidle CPU over {idle:?}: {idle_percent:.2}% of a core");
    if mib > MOST_MIB {
        misses.push(format!("{mib:.1} MiB resident, above {MOST_MIB}"));
    }
    if idle_percent >= MOST_IDLE_PERCENT {
        misses.push(format!("{idle_percent:.2}% of a core when idle, not under {MOST_IDLE_PERCENT}"));
    }
    misses.extend(measure_sampling(&node, &agent, pods.len(), idle));
    misses
}

/// With reports, suppression and the check of memory all on.
fn measure_sampling(node: &Node, agent: &Agent, pods: usize, time: Duration) -> Vec<String> {
    let metric = node.slo_object("NodeMetric", json!({}));
    let limits = json!({"resourceUsedThresholdWithBE": {"enable": true, "memoryEvictThresholdPercent": 99}});
    node.cluster().create(&[&metric, &node.slo_object("NodeSLO", limits)]);
    wait_for("a report of every pod", || {
        let reported = node.cluster().read(&metric)[0]["status"]["podsMetric"].as_array().map(Vec::len);
        require(reported == Some(pods), reported)
    });
    let (percent, mib) = (cpu_percent(agent, time), peak_mib(agent));
    println!("sampling: {percent:.2}% of a core, and a peak of {mib:.1} MiB");
    let checks = [(mib, MOST_MIB_SAMPLING, "MiB"), (percent, MOST_PERCENT_SAMPLING, "% of a core")];
    let missed = checks.into_iter().filter(|(found, most, _)| found > most);
    missed.map(|(found, most, unit)| format!("{found:.2} {unit} when sampling, above {most}")).collect()
}

fn cpu_percent(agent: &Agent, time: Duration) -> f64 {
    let before = agent.usage().cpu;
    std::thread::sleep(time);
    100.0 * (agent.usage().cpu - before).as_secs_f64() / time.as_secs_f64()
}

fn peak_mib(agent: &Agent) -> f64 {
    agent.usage().peak_memory.expect("Linux reports it") as f64 / f64::from(1 << 20)
}

/// Returns the pods as the API server has them once all run.
fn start_pods(node: &Node, count: usize) -> Vec<Value> {
    let amounts = json!({"kubernetes.io/batch-cpu": "500", "kubernetes.io/batch-memory": "64Mi"});
    let resources = json!({"requests": amounts, "limits": amounts});
    let spec = json!({"containers": {"main": resources}}).to_string();
    let batch = workload("batch")
        .label("koordinator.sh/qosClass", "BE")
        .annotation("node.koordinator.sh/extended-resource-spec", &spec)
        .container(json!({"resources": resources}));
    let service = workload("service")
        .label("koordinator.sh/qosClass", "LS")
        .annotation("scheduling.koordinator.sh/device-allocated", r#"{"gpu":[{"minor":0}]}"#)
        .container(json!({"resources": {"requests": {"cpu": "5m"}, "limits": {"cpu": "1"}}}));
    // A few at a time, or the runtime's own deadlines pass on a small machine.
    let all: Vec<_> =
        (0..count).map(|index| [&batch, &service][index % 2].numbered(index..index + 1)).collect();
    for wave in all.chunks(25) {
        for pod in wave {
            node.create(pod);
        }
        for pod in wave {
            node.wait_running(pod);
        }
    }
    all.iter().map(|pod| node.read(pod)).collect()
}
