//! Benchmarks, on a real control plane or on the core alone. Run them through `hack/bench`.
//!
//! A case is a function, and one line in [`CASES`].

mod constraints;
mod contention;
mod controller;
mod handover;
mod limits;
#[cfg(target_os = "linux")]
mod node_agent;
mod openb;
mod preemption;
mod rig;
mod throughput;
mod timeline;
mod why;

use std::num::NonZero;
use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;

/// Prints its figures, and returns the targets that it missed.
type Case = fn(&Options) -> Vec<String>;

const CASES: &[(&str, Case)] = &[
    ("openb", openb::run),
    ("throughput", throughput::run),
    ("anti-affinity", constraints::anti_affinity),
    ("spread", constraints::spread),
    ("controller", controller::run),
    ("handover", handover::run),
    ("limits", limits::run),
    ("preemption", preemption::run),
    ("contention", contention::run),
    ("why", why::run),
    #[cfg(target_os = "linux")]
    ("node-agent", node_agent::run),
];

/// Enough to keep the API server busy while objects are created.
const CREATES_IN_FLIGHT: usize = 16;

/// Runs benchmarks, and exits with 1 if one misses its target.
#[derive(Parser)]
#[command(name = "hack/bench", bin_name = "hack/bench")]
struct Options {
    /// The cases to run; all by default.
    #[arg(value_parser = PossibleValuesParser::new(CASES.iter().map(|(name, _)| *name)))]
    cases: Vec<String>,
    /// How often to repeat timed cases; the report gives medians.
    #[arg(long, default_value = "1")]
    runs: NonZero<usize>,
    /// Divide the numbers of nodes and pods by this, for a quick trial.
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u8).range(1..=100))]
    shrink: u8,
    /// Seeds the synthetic gangs and their order of arrival.
    #[arg(long, default_value = "1")]
    seed: u64,
}

fn main() -> ExitCode {
    let options = Options::parse();
    // Any build happens now, not inside a measurement.
    lockstep_tests::workspace_binary("koord-scheduler");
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
