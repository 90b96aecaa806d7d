//! Planning the preemption for a gang of 1,000 pods on 5,000 full nodes, through the core alone.

use std::time::Duration;

use lockstep_tests::*;

use crate::Options;
use crate::rig::{Rig, at, running, timed};

const NODES: usize = 5_000;
const PREEMPTORS: usize = 1_000;
const GPUS: usize = 8;
const OLDEST_SECONDS: i64 = 86_400;
const TARGET: Duration = Duration::from_millis(100);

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
    println!("A gang of {size} pods preempts on {node_count} full nodes.");
    println!("{:<28}{:>18}{:>10}{:>15}", "victims", "GPUs a preemptor", "step", "GPUs evicted");
    let mut misses = Vec::new();
    for victims in &VICTIMS {
        let mut rig = fill(victims, node_count, options.seed);
        let full = rig.core.clone();
        for gpus in [1, GPUS] {
            let mut outcomes: Vec<_> = (0..options.runs.get())
                .map(|_| {
                    rig.core = full.clone();
                    preempt(&mut rig, size, gpus)
                })
                .collect();
            outcomes.sort();
            let (time, evicted, started) = outcomes[outcomes.len() / 2];
            println!("{:<28}{gpus:>18}{time:>10.1?}{:>15}", victims.name, evicted * victims.gpus);
            let variant = format!("{}, for pods of {gpus}", victims.name);
            misses.extend(
                (!started).then(|| format!("{variant}: the gang did not start after one preemption")),
            );
            misses.extend((time >= TARGET).then(|| format!("{variant}: {time:.0?} is not under {TARGET:?}")));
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
        for (member, node) in members.manifests().into_iter().zip(slots) {
            let member = member.with(json!({"metadata": {"creationTimestamp": since}}));
            rig.create(running(member, &format!("node-{node}"), since));
        }
    }
    rig.settle();
    rig
}

/// The time of all steps from the gang's last pod to its evictions, their number, and whether it then started.
fn preempt(rig: &mut Rig, size: usize, gpus: usize) -> (Duration, usize, bool) {
    for pod in sized(gang("urgent", size), gpus, 1000).manifests() {
        rig.create(pod);
    }
    let mut time = Duration::ZERO;
    while rig.evicted.is_empty() && rig.has_work() {
        time += timed(|| rig.core.step(rig.now)).1;
        rig.write();
    }
    let evicted = std::mem::take(&mut rig.evicted);
    for pod in &evicted {
        rig.delete(pod.clone());
    }
    rig.settle();
    let (bound, further) = (rig.binds.drain(..).count(), rig.evicted.drain(..).count());
    (time, evicted.len(), bound == size && further == 0)
}
