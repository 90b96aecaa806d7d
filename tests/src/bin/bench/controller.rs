//! The PodGroup controller on a large cluster: how long status takes to settle, and in how much memory.

use std::time::{Duration, Instant};

use lockstep_tests::*;

use crate::{CREATES_IN_FLIGHT, Options};

const GROUPS: usize = 2000;
const PODS_PER_GROUP: usize = 10;
const MAX_MEMORY_MIB: f64 = 60.0;
const DEADLINE: Duration = Duration::from_secs(600);
const POD_GROUPS: &str = "/apis/scheduling.x-k8s.io/v1alpha1/podgroups";

pub(crate) fn run(options: &Options) -> Vec<String> {
    let groups = options.shrunk(GROUPS);
    let member = |index| {
        gang(&format!("job-{index}"), PODS_PER_GROUP).dialect(Dialect::SchedulerPlugins).gpus(1).on("n-0")
    };
    let jobs: Vec<_> = (0..groups).map(member).collect();
    println!("{groups} PodGroups and {} bound pods", groups * PODS_PER_GROUP);
    let cluster = ControlPlane::start(&Crds::Ours);
    cluster.create_concurrently(&jobs.iter().map(Pods::pod_group).collect::<Vec<_>>(), CREATES_IN_FLIGHT);
    cluster.create_concurrently(&jobs, CREATES_IN_FLIGHT);

    let started = Instant::now();
    let controller = cluster.sole_controller().start();
    wait_within(DEADLINE, "the controller to answer", || {
        require(controller.log().contains("synced"), controller.log())
    });
    let writes = || controller.metric("lockstep_podgroup_writes_total", &[("kind", "status")]).unwrap_or(0.0);
    let settle = |what: &str, since: Instant, running: Value, phase: &str| {
        wait_within(DEADLINE, "status to settle", || {
            // Listing the groups takes cores from the controller, so only once it can be done.
            require(writes() >= groups as f64, writes())?;
            let all: Vec<Value> = cluster.client().list(POD_GROUPS);
            let behind = all
                .iter()
                .filter(|group| group["status"]["phase"] != phase || group["status"]["running"] != running);
            require(behind.clone().next().is_none(), behind.count())
        });
        println!(
            "  {what}: settled after {:.1} s, with {} status writes so far",
            since.elapsed().as_secs_f64(),
            writes()
        );
    };
    settle("from start", started, Value::Null, "Scheduling");

    let path = |pod: Value| {
        format!(
            "/api/v1/namespaces/{NAMESPACE}/pods/{}/status",
            pod["metadata"]["name"].as_str().unwrap_or_default()
        )
    };
    let patches =
        jobs.manifests().into_iter().map(|pod| (path(pod), json!({"status": {"phase": "Running"}})));
    cluster.client().send_all("PATCH", patches, CREATES_IN_FLIGHT);
    settle("from the last pod running", Instant::now(), PODS_PER_GROUP.into(), "Running");

    let usage = controller.usage();
    let memory = usage.peak_memory.map(|bytes| bytes as f64 / f64::from(1 << 20));
    println!(
        "  CPU: {:.1} s; peak memory: {}",
        usage.cpu.as_secs_f64(),
        memory.map_or("unknown".into(), |mib| format!("{mib:.1} MiB"))
    );
    memory
        .filter(|mib| *mib >= MAX_MEMORY_MIB)
        .map(|_| format!("the controller took {MAX_MEMORY_MIB} MiB or more"))
        .into_iter()
        .collect()
}
