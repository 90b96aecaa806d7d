//! What a CPU hog does to a latency-sensitive loop on a real node, with and without koordlet's suppression.

use std::time::{Duration, Instant};
use std::{fs, hint, thread};

use lockstep_tests::node::{Node, Running, Transport, hog, workload};
use lockstep_tests::*;

use crate::{Options, node_agent::has_node};

/// Each of the loop's threads gets a request this often, which takes [`WORK`] on an idle core.
const PERIOD: Duration = Duration::from_millis(4);
const WORK: Duration = Duration::from_millis(1);
const LENGTH: Duration = Duration::from_secs(10);
/// For the quota to follow the load.
const WARM_UP: Duration = Duration::from_secs(3);
const QOS: &str = "koordinator.sh/qosClass";

pub(crate) fn run(options: &Options) -> Vec<String> {
    if !has_node() {
        return Vec::new();
    }
    let cores = thread::available_parallelism().expect("a count of cores").get();
    let (node, steps) = (Node::start("2.1", Transport::Nri), steps_for(WORK));
    let _agent = node.agent(&[]);
    let requesting = |pod: Pods| pod.container(json!({"resources": {"requests": {"cpu": "500m"}}}));
    let service = node.run_pod(&requesting(workload("service").label(QOS, "LS")));
    let batch =
        |name| hog(name, 2 * cores, "").label(QOS, "BE").request("kubernetes.io/batch-cpu", 1000 * cores);
    let limits = json!({"resourceUsedThresholdWithBE": {"enable": true, "cpuSuppressPolicy": "cfsQuota"}});
    let slo = node.slo_object("NodeSLO", limits);
    let cases = [
        ("alone", None, false),
        ("unmanaged hog: an ordinary pod", Some(requesting(hog("ordinary", 2 * cores, ""))), false),
        ("batch hog, not suppressed", Some(batch("batch")), false),
        ("managed hog: batch, suppressed", Some(batch("suppressed")), true),
    ];

    println!("{cores} threads, each with {WORK:?} of work every {PERIOD:?}; the hog has {}\n", 2 * cores);
    println!(
        "{:<32} {:>9} {:>9} {:>21} {:>11}",
        "the loop runs", "p50", "p99", "p99 of all runs", "hog's cores"
    );
    let mut p99s = Vec::new();
    for (name, neighbour, is_suppressed) in cases {
        if is_suppressed {
            node.cluster().create(&slo);
        }
        let running = neighbour.as_ref().map(|pod| node.run_pod(pod));
        let mut runs: Vec<_> =
            (0..options.runs.get()).map(|_| measure(&service, running.as_ref(), cores, steps)).collect();
        runs.sort_by_key(|(_, p99, _)| *p99);
        let ((p50, p99, hog_cores), range) =
            (runs[runs.len() / 2], format!("{:.2?} to {:.2?}", runs[0].1, runs[runs.len() - 1].1));
        println!("{name:<32} {p50:>9.2?} {p99:>9.2?} {range:>21} {hog_cores:>11.2}");
        p99s.push(p99);
        if let Some((pod, running)) = neighbour.zip(running) {
            let cgroup = running.cgroup_path("cpu.shares");
            node.cluster().delete(&node.own(&pod));
            wait_for("the hog to stop", || require(!cgroup.exists(), &cgroup));
        }
    }
    (p99s[3] >= p99s[1])
        .then(|| "the managed hog is no less harmful than the unmanaged one".to_owned())
        .into_iter()
        .collect()
}

/// The median and the p99 of the time from a request's arrival to its end, and the cores that the hog got meanwhile.
fn measure(
    service: &Running,
    hog: Option<&Running>,
    threads: usize,
    steps: u64,
) -> (Duration, Duration, f64) {
    let tasks = ["cpu.shares", "cpuacct.usage"].map(|file| service.cgroup_path(file).with_file_name("tasks"));
    let start = Instant::now() + PERIOD;
    let serve = |offset: Duration| {
        // In v1, this moves the calling thread alone.
        for file in &tasks {
            fs::write(file, "0").expect("join the service's cgroup");
        }
        let arrivals =
            (0..).map(|request| offset + PERIOD * request).take_while(|time| *time < WARM_UP + LENGTH);
        let latencies = arrivals.map(|time| {
            thread::sleep((start + time).saturating_duration_since(Instant::now()));
            work(steps);
            (time, (start + time).elapsed())
        });
        latencies.filter(|(time, _)| *time >= WARM_UP).map(|(_, latency)| latency).collect::<Vec<_>>()
    };
    let hog_time = || hog.map_or(Duration::ZERO, Running::cpu_time);
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads as u32)
            .map(|index| scope.spawn(move || serve(PERIOD * index / threads as u32)))
            .collect();
        thread::sleep(WARM_UP);
        let before = hog_time();
        let mut all: Vec<_> =
            workers.into_iter().flat_map(|worker| worker.join().expect("a worker")).collect();
        all.sort();
        (all[all.len() / 2], all[all.len() * 99 / 100], (hog_time() - before).div_duration_f64(LENGTH))
    })
}

fn work(steps: u64) {
    (0..steps)
        .fold(1u64, |state, step| hint::black_box(state.wrapping_mul(6_364_136_223_846_793_005) ^ step));
}

/// By the fastest of a few tries.
fn steps_for(time: Duration) -> u64 {
    const TRIAL: u64 = 1_000_000;
    let timed = |_| {
        let start = Instant::now();
        work(TRIAL);
        start.elapsed()
    };
    (TRIAL as f64 * time.div_duration_f64((0..20).map(timed).min().expect("a try"))) as u64
}
