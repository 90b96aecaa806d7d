//! What an exit costs the core while thousands of jobs wait on a full cluster.

use lockstep_tests::*;

use crate::churn::{Churn, WARM_UP};
use crate::rig::{Rig, at, running};
use crate::target::{LONGEST_STEP, Target, milliseconds, short};
use crate::{Options, tree::Tree};

const NODES: usize = 500;
const GPUS: usize = 8;
const JOBS: usize = 20_000;
const EXITS_PER_SECOND: u32 = 5;
const SECONDS: u32 = 120;

/// Makes the job with this name and index.
type Job = fn(&str, usize) -> Pods;

/// Each with whether the targets apply to it.
const QUEUES: [(&str, Job, bool); 4] = [
    (
        "plain pods of 20 kinds",
        |name, index| pod(name).gpus(1).request("cpu", format!("{}m", 100 + index % 20)),
        true,
    ),
    (
        "NonStrict gangs of 2 to 5",
        |name, index| gang(name, 2 + index % 4).gpus(1).request("cpu", "100m").setting("mode", "NonStrict"),
        true,
    ),
    (
        "gangs of 2 to 5, of 3 priorities",
        |name, index| gang(name, 2 + index % 4).gpus(1).spec(json!({"priority": index % 3})),
        true,
    ),
    ("plain pods, no two alike", |name, index| pod(name).gpus(1).request("memory", 1_000_000 + index), false),
];

pub(crate) fn run(options: &Options) -> Vec<String> {
    let (nodes, jobs) = (options.shrunk(NODES), options.shrunk(JOBS));
    println!("{nodes} full nodes, with {EXITS_PER_SECOND} exits a second.");
    let mut misses = Vec::new();
    for (name, job, has_targets) in QUEUES {
        let [few, many] = [jobs / 10, jobs].map(|jobs| {
            let churn = measure(nodes, jobs, job, options);
            let rewrites = churn.cost.conditions as f64 / f64::from(SECONDS);
            let per_exit = short(churn.milliseconds_per_exit());
            println!("{jobs} {name}: {per_exit} ms for each exit, {} conditions a second", short(rewrites));
            churn
        });
        let ratio = many.milliseconds_per_exit() / few.milliseconds_per_exit();
        for (target, what, figure) in [
            (Target::AtMost(5.0), "% of a CPU", many.percent_of_a_cpu()),
            (
                Target::AtMost(100.0),
                "ms until a pod that fits is bound, at p99",
                milliseconds(many.p99_wait()),
            ),
            (Target::AtMost(2.0), "cost of ten times the queue", ratio),
            (LONGEST_STEP, "ms for the longest step", milliseconds(many.cost.longest_step)),
        ] {
            if has_targets {
                misses.extend(
                    target.judge(&format!("  {what}"), Some(figure)).map(|miss| format!("{name}:{miss}")),
                );
            } else {
                println!("  {what}: {}", short(figure));
            }
        }
    }
    misses
}

/// Each job that starts is replaced by a new one at the back.
fn measure(node_count: usize, jobs: usize, job: Job, options: &Options) -> Churn {
    let mut rig =
        Rig::new(&scheduler_config(json!({})), &nodes("node", node_count).gpus(GPUS as u64).manifests())
            .sharing(Tree::new(options.queues.into(), node_count * GPUS));
    let fillers = pods("filler", node_count * GPUS).gpus(1).manifests();
    let mut alive: Vec<_> = (0..fillers.len()).map(|index| format!("filler-{index}")).collect();
    for (index, pod) in fillers.into_iter().enumerate() {
        rig.create(running(pod, &format!("node-{}", index / GPUS), at(0)));
    }
    let mut created = 0;
    let mut submit = |rig: &mut Rig| {
        for pod in job(&format!("job-{created:06}"), created).manifests() {
            rig.create(pod);
        }
        created += 1;
    };
    for _ in 0..jobs {
        submit(&mut rig);
    }
    rig.run_until(at(0) + WARM_UP);

    let mut random = fastrand::Rng::with_seed(options.seed);
    Churn::measure(&mut rig, EXITS_PER_SECOND, SECONDS, |rig| {
        for bind in std::mem::take(&mut rig.binds) {
            if bind.pod.name.ends_with("-0") {
                submit(rig);
            }
            alive.push(bind.pod.name.to_string());
        }
        rig.delete(alive.swap_remove(random.usize(..alive.len())).into());
    })
}
