//! The same kinds of job from four teams, one of which floods: does each get its share, and what does that cost?

mod plot;
mod replay;

use lockstep_tests::*;

use super::stream::{self, Job, Workload};
use crate::Options;
use crate::openb::trace;
use crate::target::{Target, judge_step};
use replay::Outcome;

const PLOT: &str = "target/shares.svg";

struct Team {
    name: &'static str,
    /// Its minimum and its offered load, as parts of the cluster. All have equal weights.
    min: f64,
    load: f64,
}

const TEAMS: [Team; 4] = [
    Team { name: "flood", min: 0.2, load: 1.2 },
    Team { name: "busy", min: 0.3, load: 0.45 },
    Team { name: "steady", min: 0.3, load: 0.25 },
    Team { name: "light", min: 0.2, load: 0.1 },
];

#[derive(Clone, Copy, PartialEq)]
enum Policy {
    NoQueues,
    Queues,
    Reclaim,
}

impl Policy {
    fn name(self) -> &'static str {
        match self {
            Self::NoQueues => "no queues",
            Self::Queues => "queues",
            Self::Reclaim => "queues and reclaim",
        }
    }
}

pub(super) fn run(nodes: &[Value], run_times: &[u64], shrink: u64, options: &Options) -> Vec<String> {
    let (gpus, mut misses) = (nodes.iter().map(trace::gpus_of).sum::<u64>(), Vec::new());
    println!("Four teams on {} nodes with {gpus} GPUs", nodes.len());
    let compare = |workload: Workload, seed: u64| {
        let mut jobs: Vec<(usize, Job)> = Vec::new();
        for (index, team) in TEAMS.iter().enumerate() {
            // A quarter of the cluster each, so that the teams' services add up to those of one stream.
            let load = (team.load * 4.0, gpus / 4);
            let own = stream::generate(workload, run_times, load, shrink, 4 * seed + index as u64);
            jobs.extend(own.into_iter().map(|job| (index, job)));
        }
        fastrand::Rng::with_seed(seed).shuffle(&mut jobs);
        jobs.sort_by_key(|(_, job)| job.arrival);
        [Policy::NoQueues, Policy::Queues, Policy::Reclaim]
            .map(|policy| replay::replay(&jobs, workload.horizon(), nodes, policy))
    };
    for seed in (options.seed..).take(options.runs.get()) {
        let results = std::thread::scope(|scope| {
            let threads = [Workload::Short, Workload::Long]
                .map(|own| (own.name(), scope.spawn(move || compare(own, seed))));
            threads.map(|(name, thread)| (name, thread.join().expect("a replay")))
        });
        for (workload, outcomes) in &results {
            misses.extend(judge(&format!("{workload}, seed {seed}"), outcomes));
        }
        if seed == options.seed {
            match plot::draw(&repository().join(PLOT), &results) {
                Ok(()) => println!("The plot is in {PLOT}."),
                Err(error) => misses.push(format!("cannot write {PLOT}: {error}")),
            }
        }
    }
    misses
}

fn judge(name: &str, outcomes: &[Outcome; 3]) -> Vec<String> {
    let mut misses = Vec::new();
    for own in outcomes {
        let name = format!("{name}, {}", own.policy.name());
        let teams =
            (0..TEAMS.len()).map(|team| format!("{} {:.1}%", TEAMS[team].name, own.percent_of_share(team)));
        println!(
            "{name}: GPU use {:.1}%; of their shares: {}; {} evictions lost {:.2}% of GPU time; the longest step {:.0?}",
            own.gpu_use(),
            teams.collect::<Vec<_>>().join(", "),
            own.evictions,
            own.lost,
            own.longest_step,
        );
        misses.extend(judge_step(&name, own.longest_step).err());
    }
    let [none, _, reclaim] = outcomes;
    let furthest =
        (0..TEAMS.len()).map(|team| (reclaim.percent_of_share(team) - 100.0).abs()).fold(0.0, f64::max);
    misses.extend(
        Target::AtMost(5.0).judge(&format!("{name}: % by which a team is off its share"), Some(furthest)),
    );
    let lost = none.gpu_use() - reclaim.gpu_use();
    misses.extend(Target::AtMost(2.0).judge(&format!("{name}: points of GPU use lost"), Some(lost)));
    misses
}
