//! Lockstep's PodGroup controller, the only writer of PodGroup status. The scheduler does not depend on it.
//!
//! ```text
//! watches ─► cache ─► reconcile (kube-runtime) ─► status: a pure function ─► patch and events
//! ```

mod cache;
mod group;
mod metrics;
mod queues;
mod rbac;
mod reconcile;
mod run;
mod status;
mod watches;
mod writer;

use std::process::ExitCode;

use clap::Parser;
use lockstep_apis::podgroup::Dialect;
use lockstep_daemon::flags::{Flags, go_bool};

/// Keeps the status of PodGroups true to their pods.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(flatten)]
    flags: Flags,

    /// Manage PodGroups of scheduling.sigs.k8s.io [default: true]
    #[arg(long, value_name = "BOOL", value_parser = go_bool)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    enable_koordinator: Option<bool>,

    /// Manage PodGroups of scheduling.x-k8s.io [default: true]
    #[arg(long, value_name = "BOOL", value_parser = go_bool)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    enable_scheduler_plugins: Option<bool>,

    /// Manage PodGroups of scheduling.volcano.sh; leave it off beside a real Volcano [default: false]
    #[arg(long, value_name = "BOOL", value_parser = go_bool)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    enable_volcano: Option<bool>,

    /// Manage PodGroups of scheduling.k8s.io whose pods ask for one of the configured profiles [default: true]
    #[arg(long, value_name = "BOOL", value_parser = go_bool)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    enable_native: Option<bool>,
}

impl Cli {
    fn dialects(&self) -> Vec<Dialect> {
        let switches = [
            (Dialect::Koordinator, self.enable_koordinator.unwrap_or(true)),
            (Dialect::SchedulerPlugins, self.enable_scheduler_plugins.unwrap_or(true)),
            (Dialect::Volcano, self.enable_volcano.unwrap_or(false)),
            (Dialect::Native, self.enable_native.unwrap_or(true)),
        ];
        switches.into_iter().filter(|(_, enabled)| *enabled).map(|(dialect, _)| dialect).collect()
    }
}

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    match run::run(&cli.flags, &cli.dialects()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("podgroup-controller: {error:#}");
            ExitCode::FAILURE
        }
    }
}
