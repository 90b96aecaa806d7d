//! A production cluster's nodes and pods, in synthetic gangs, judged from what the API server holds afterwards.

mod audit;
pub(crate) mod trace;

use std::path::Path;
use std::time::{Duration, Instant};

use lockstep_tests::*;

use crate::{CREATES_IN_FLIGHT, Options};
use audit::Audit;

const POD_LISTS: [&str; 2] = ["default", "gpuspec33"];
/// A fault that outlasts this much time without a bind or a new condition is not the scheduler being busy.
const DEADLINE: Duration = Duration::from_secs(30);
/// An audit lists every pod, which takes cores from the scheduler.
const AUDIT_INTERVAL: Duration = Duration::from_secs(1);
const FAULTS_SHOWN: usize = 10;

pub(crate) fn run(options: &Options) -> Vec<String> {
    let Some(data) = data_or_skip() else { return Vec::new() };
    POD_LISTS.iter().flat_map(|list| replay(&data.join("openb"), list, options)).collect()
}

fn replay(folder: &Path, list: &str, options: &Options) -> Vec<String> {
    let shrink = usize::from(options.shrink);
    let nodes = trace::nodes(&folder.join("openb_node_list_all_node.csv"), shrink);
    let pods = trace::pods(&folder.join(format!("openb_pod_list_{list}.csv")), shrink, options.seed);
    println!(
        "{list}: {} pods in synthetic gangs (seed {}) on {} nodes",
        pods.len(),
        options.seed,
        nodes.len()
    );

    let cluster = ControlPlane::start(&Crds::Ours);
    cluster.create_concurrently(&nodes, CREATES_IN_FLIGHT);
    let scheduler = cluster.scheduler();
    cluster.create_concurrently(&pods, CREATES_IN_FLIGHT);
    let full = settle(&cluster);
    println!("  all submitted:    {full}");

    // Room that frees must wake the gangs that it can help.
    let finished = full.running.iter().step_by(10).flatten();
    let succeed = |name| {
        (
            format!("/api/v1/namespaces/{NAMESPACE}/pods/{name}/status"),
            json!({"status": {"phase": "Succeeded"}}),
        )
    };
    cluster.client().send_all("PATCH", finished.map(succeed), CREATES_IN_FLIGHT);
    let refilled = settle(&cluster);
    println!("  a tenth finished: {refilled}");
    println!("  scheduler CPU:    {:.2} s", scheduler.usage().cpu.as_secs_f64());

    let mut misses = full.faults;
    misses.extend(refilled.faults);
    misses.truncate(FAULTS_SHOWN);
    if full.waiting_gangs == 0 {
        misses.push("no gang had to wait, so the run proves little".into());
    }
    misses.iter().map(|miss| format!("{list}: {miss}")).collect()
}

/// Audits until nothing is wrong or nothing changes. While pods only bind, a clean audit is final: any further
/// bind would be of a gang that does not fit.
fn settle(cluster: &Cluster) -> Audit {
    cluster.catch_up();
    let (mut progress, mut changed) = (None, Instant::now());
    loop {
        let audit =
            Audit::of(&cluster.client().list("/api/v1/nodes"), &cluster.client().list("/api/v1/pods"));
        let now = Some((audit.bound_pods, audit.unexplained_pods));
        if now != progress {
            progress = now;
            changed = Instant::now();
        }
        if audit.faults.is_empty() || changed.elapsed() > DEADLINE {
            return audit;
        }
        std::thread::sleep(AUDIT_INTERVAL);
    }
}
