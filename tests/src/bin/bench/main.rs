//! Benchmarks, on a real control plane or on the core alone. Run them through `hack/bench`.
//!
//! A case is a function, and one line in [`CASES`].

#[cfg(target_os = "linux")]
mod colocation;
mod contention;
mod controller;
mod handover;
mod limits;
#[cfg(target_os = "linux")]
mod node_agent;
mod openb;
mod pace;
mod planning;
mod preemption;
mod race;
mod realistic;
mod rig;
mod scale;
mod target;
mod why;

use std::num::NonZero;
use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;

/// The scheduler's, for the cases that drive its core.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Prints its figures, and returns the targets that it missed.
type Case = fn(&Options) -> Vec<String>;

const CASES: &[(&str, Case)] = &[
    ("openb", openb::run),
    ("throughput", race::workloads::plain),
    ("distant", race::workloads::distant),
    ("realistic", race::workloads::realistic),
    ("anti-affinity", race::workloads::anti_affinity),
    ("spread", race::workloads::spread),
    ("latency", race::latency::run),
    ("startup", race::startup::run),
    ("planning", planning::run),
    ("scale", scale::run),
    ("controller", controller::run),
    ("handover", handover::run),
    ("limits", limits::run),
    ("preemption", preemption::run),
    ("contention", contention::run),
    ("why", why::run),
    #[cfg(target_os = "linux")]
    ("node-agent", node_agent::run),
    #[cfg(target_os = "linux")]
    ("colocation", colocation::run),
];

/// Enough to keep the API server busy while objects are created.
const CREATES_IN_FLIGHT: usize = 16;

/// Runs benchmarks, and exits with 1 if one misses its target.
#[derive(Parser)]
#[command(name = "hack/bench", bin_name = "hack/bench")]
struct Options {
    /// The cases to run; all by default. docs/performance.md describes them.
    #[arg(value_parser = PossibleValuesParser::new(CASES.iter().map(|(name, _)| *name)))]
    cases: Vec<String>,
    /// How often to repeat timed cases; the report gives medians.
    #[arg(long, default_value = "3", value_parser = at_least_one)]
    runs: NonZero<usize>,
    /// Divide the numbers of nodes and pods by this, for a quick trial.
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u8).range(1..=100))]
    shrink: u8,
    /// Seeds the synthetic gangs and their order of arrival.
    #[arg(long, default_value = "1")]
    seed: u64,
    /// In the cases beside kube-scheduler, run only this contender, such as to profile it.
    #[arg(long)]
    only: Option<race::Contender>,
    /// How `scale` runs one size in a process of its own.
    #[arg(long, hide = true)]
    load_nodes: Option<usize>,
}

fn at_least_one(text: &str) -> Result<NonZero<usize>, &'static str> {
    text.parse().map_err(|_| "must be a whole number, at least 1")
}

impl Options {
    fn shrunk(&self, count: usize) -> usize {
        count / usize::from(self.shrink)
    }
}

/// NaN where the system does not report it.
fn peak_mib(usage: &lockstep_tests::Usage) -> f64 {
    usage.peak_memory.map_or(f64::NAN, |bytes| bytes as f64 / f64::from(1 << 20))
}

fn main() -> ExitCode {
    let options = Options::parse();
    if let Some(nodes) = options.load_nodes {
        scale::load_and_print(nodes);
        return ExitCode::SUCCESS;
    }
    // Any build happens now, not inside a measurement.
    lockstep_tests::workspace_binary("koord-scheduler");
    if options.shrink > 1 {
        println!("The targets for speed and memory are for the full size, and say little of this trial.\n");
    }
    let mut outcome = ExitCode::SUCCESS;
    for &(name, run) in CASES {
        if options.cases.is_empty() || options.cases.iter().any(|case| case == name) {
            println!("== {name}");
            for miss in run(&options) {
                println!("MISSED: {miss}");
                outcome = ExitCode::FAILURE;
            }
            println!();
        }
    }
    outcome
}
