//! Planning the preemption for a gang of 1,000 pods on 5,000 full nodes, through the core alone.

use std::time::Duration;

use lockstep_tests::*;

use crate::Options;
use crate::rig::{Cost, Rig, at, running};
use crate::target::{Target, judge_step};

const NODES: usize = 5_000;
const PREEMPTORS: usize = 1_000;
const GPUS: usize = 8;
const OLDEST_SECONDS: i64 = 86_400;
const VICTIM_APP: &str = "batch";

/// What fills the cluster. Each job has one of three priorities, and an age of up to a day.
struct Victims {
    name: &'static str,
    gpus: usize,
    /// Members lie on random nodes. A job of one is a plain pod.
    job_size: usize,
}

const VICTIMS: [Victims; 3] = [
    Victims { name: "plain pods of 1 GPU", gpus: 1, job_size: 1 },
    Victims { name: "gangs of 8 pods of 1 GPU", gpus: 1, job_size: 8 },
    Victims { name: "gangs of 16 pods of 8 GPUs", gpus: GPUS, job_size: 16 },
];

pub(crate) fn run(options: &Options) -> Vec<String> {
    let [node_count, size] = [NODES, PREEMPTORS].map(|count| options.shrunk(count));
    println!("{size} pods preempt on {node_count} full nodes, as one gang unless it says otherwise.");
    println!("{:<58}{:>14}{:>12}{:>14}{:>14}", "", "longest step", "to evict", "to start", "GPUs evicted");
    let mut misses = Vec::new();
    for (index, victims) in VICTIMS.iter().enumerate() {
        let mut rig = fill(victims, node_count, options.seed);
        let full = rig.core.clone();
        let mut measure = |name: &str, preemptors: &Pods| {
            let once = |_| {
                rig.core = full.clone();
                preempt(&mut rig, preemptors)
            };
            let mut outcomes: Vec<_> = (0..options.runs.get()).map(once).collect();
            outcomes.sort();
            let Outcome { to_evict, to_start, longest_step, evicted, has_started } =
                outcomes[outcomes.len() / 2];
            let (name, gpus) = (format!("{}, for {name}", victims.name), evicted * victims.gpus);
            println!("{name:<58}{longest_step:>14.1?}{to_evict:>12.1?}{to_start:>14.1?}{gpus:>14}");
            if !has_started {
                misses.push(format!("{name}: not all started after one preemption"));
            }
            misses.extend(judge_step(&name, longest_step).err());
            to_evict
        };
        let urgent = |size, gpus| sized(gang("urgent", size), gpus, 1000);
        measure("pods of 1 GPU", &urgent(size, 1));
        let whole_nodes = measure("pods of 8 GPUs", &urgent(size, GPUS));
        if index > 0 {
            continue;
        }
        let apart =
            measure("pods of 8 GPUs that avoid them", &urgent(size, GPUS).avoiding(VICTIM_APP, HOSTNAME));
        let half = measure("half as many pods of 1 GPU", &urgent(size / 2, 1));
        let plain = measure("the same without a gang", &sized(pods("urgent", size / 2), 1, 1000));
        for (what, ratio) in [
            ("anti-affinity", apart.div_duration_f64(whole_nodes)),
            ("plain pods", plain.div_duration_f64(half)),
        ] {
            misses.extend(
                Target::AtMost(3.0)
                    .judge(&format!("  time to evict with {what}, against a plain gang"), Some(ratio)),
            );
        }
    }
    misses
}

fn sized(pods: Pods, gpus: usize, priority: i32) -> Pods {
    pods.gpus(gpus as u64).request("cpu", 2 * gpus).spec(json!({"priority": priority}))
}

fn fill(victims: &Victims, node_count: usize, seed: u64) -> Rig {
    let mut random = fastrand::Rng::with_seed(seed);
    let config = coscheduling_config(json!({"enablePreemption": true}));
    let mut rig = Rig::new(&config, &nodes("node", node_count).gpus(GPUS as u64).manifests());
    let mut slots: Vec<_> = (0..node_count * GPUS / victims.gpus).map(|slot| slot % node_count).collect();
    random.shuffle(&mut slots);
    for (job, slots) in slots.chunks(victims.job_size).enumerate() {
        let kind = if victims.job_size == 1 { pods } else { gang };
        let members = sized(kind(&format!("job-{job}"), slots.len()), victims.gpus, random.i32(0..3));
        let since = at(-random.i64(1..OLDEST_SECONDS));
        for (member, node) in members.label("app", VICTIM_APP).manifests().into_iter().zip(slots) {
            let member = member.with(json!({"metadata": {"creationTimestamp": since}}));
            rig.create(running(member, &format!("node-{node}"), since));
        }
    }
    rig.settle();
    rig
}

/// The times are those of all steps since the preemptors' pods were created.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Outcome {
    to_evict: Duration,
    to_start: Duration,
    longest_step: Duration,
    evicted: usize,
    has_started: bool,
}

/// The victims exit in a hundred batches.
fn preempt(rig: &mut Rig, preemptors: &Pods) -> Outcome {
    let pods = preemptors.manifests();
    let size = pods.len();
    for pod in pods {
        rig.create(pod);
    }
    rig.cost = Cost::default();
    rig.settle();
    let (to_evict, evicted) = (rig.cost.steps, std::mem::take(&mut rig.evicted));
    for batch in evicted.chunks(evicted.len().div_ceil(100).max(1)) {
        for pod in batch {
            rig.delete(pod.clone());
        }
        rig.settle();
    }
    let has_started = rig.binds.drain(..).count() == size && rig.evicted.drain(..).count() == 0;
    Outcome {
        to_evict,
        to_start: rig.cost.steps,
        longest_step: rig.cost.longest_step,
        evicted: evicted.len(),
        has_started,
    }
}
