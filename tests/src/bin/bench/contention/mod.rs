//! Days of jobs on a full cluster, through the core alone: do large ones starve, and what does preventing it cost?

mod plot;
mod replay;
mod stream;
mod summary;

use lockstep_tests::*;

use crate::Options;
use crate::openb::trace;
use crate::rig::timed;
use plot::Results;
use summary::{Summary, Waits};

const LOADS: [f64; 2] = [0.9, 1.1];
const MOST_POINTS_LOST: f64 = 5.0;
const PLOT: &str = "target/contention.svg";

struct Policy {
    name: &'static str,
    config: String,
    /// Whether the core sees a job only once all earlier ones have started.
    is_fifo: bool,
}

/// The first three are the ones that the verdict needs.
fn policies() -> Vec<Policy> {
    let policy = |name, args| Policy { name, config: coscheduling_config(args), is_fifo: false };
    let scoring = json!({"type": "MostAllocated", "resources": [{"name": GPU, "weight": 1}]});
    let plugins = json!([{"name": "NodeResourcesFit", "args": {"scoringStrategy": scoring}}]);
    let packing =
        scheduler_config(json!({"profiles": [{"schedulerName": SCHEDULER_NAME, "pluginConfig": plugins}]}));
    vec![
        Policy { is_fifo: true, ..policy("first-in-first-out", json!({"starvationTimeout": "0s"})) },
        policy("holds off", json!({"starvationTimeout": "0s"})),
        policy("defaults", json!({})),
        policy("maxHoldTime 24h", json!({"maxHoldTime": "24h"})),
        Policy { name: "MostAllocated", config: packing, is_fifo: false },
    ]
}

pub(crate) fn run(options: &Options) -> Vec<String> {
    let Some(data) = data_or_skip() else { return Vec::new() };
    let mut nodes = trace::nodes(&data.join("openb/openb_node_list_all_node.csv"), options.shrink.into());
    let gpus_of = |node: &Value| node["status"]["allocatable"][GPU].as_str()?.parse::<u64>().ok();
    nodes.retain(|node| gpus_of(node).is_some());
    let gpus = nodes.iter().filter_map(gpus_of).sum();
    let run_times = &trace::run_times(&data.join("openb/openb_pod_list_default.csv"));
    println!("Synthetic jobs (seed {}) on {} nodes with {gpus} GPUs", options.seed, nodes.len());

    let compare = |load: f64| {
        let jobs = stream::generate(run_times, load * gpus as f64, options.shrink.into(), options.seed);
        let (mut results, mut fifo) = (Results::new(), None);
        for policy in policies() {
            let (starts, cpu) = timed(|| replay::replay(&jobs, &nodes, &policy));
            let summary = Summary::of(&jobs, &starts, fifo.get_or_insert_with(|| starts.clone()), gpus);
            let waiting = starts.iter().filter(|start| start.is_none()).count();
            println!(
                "Load {load}, {}: GPU use {:.1}%, {} starved, {waiting} wait at the end; {cpu:.1?} of CPU{}",
                policy.name,
                summary.gpu_use,
                summary.starved,
                table(&summary)
            );
            results.push((policy.name, summary));
        }
        (load, results)
    };
    let loads = std::thread::scope(|scope| {
        LOADS.map(|load| scope.spawn(move || compare(load))).map(|thread| thread.join().expect("a replay"))
    });

    let mut misses = Vec::new();
    for (load, results) in &loads {
        let (off, defaults) = (&results[1].1, &results[2].1);
        if defaults.starved > 0 {
            misses.push(format!("load {load}: {} jobs starve with the defaults", defaults.starved));
        }
        let lost = off.gpu_use - defaults.gpu_use;
        if lost > MOST_POINTS_LOST {
            misses.push(format!("load {load}: the defaults cost {lost:.1} points of GPU use"));
        }
    }
    match plot::draw(&repository().join(PLOT), &loads) {
        Ok(()) => println!("The plot is in {PLOT}."),
        Err(error) => misses.push(format!("cannot write {PLOT}: {error}")),
    }
    misses
}

fn table(summary: &Summary) -> String {
    let row = |title: &str, cell: fn(&u64, &Waits) -> String| {
        let cells: String =
            summary.waits.iter().map(|(gpus, waits)| format!("{:>7}", cell(gpus, waits))).collect();
        format!("\n  {title:<18}{cells}")
    };
    [
        row("GPUs", |gpus, _| gpus.to_string()),
        row("jobs", |_, waits| waits.jobs.to_string()),
        row("mean wait (h)", |_, waits| format!("{:.2}", waits.mean())),
        row("longest wait (h)", |_, waits| format!("{:.1}", waits.longest)),
    ]
    .concat()
}
