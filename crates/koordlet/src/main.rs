//! Lockstep's node agent.
//!
//! ```text
//! NRI ────────┐                        state ◄── watches, host
//! proxy gRPC ─┼─► agent ─► hooks ◄───────┘
//! reconciler ─┘     └────► a reply, or cgroup files
//!
//! colocation ─► NodeMetric, the besteffort cgroup, evictions
//! ```

mod agent;
mod cgroup;
mod cli;
mod colocation;
mod hooks;
mod host;
mod observe;
mod rbac;
mod reconciler;
mod resources;
mod run;
mod state;
mod totals;
mod transport;

use std::process::ExitCode;

// This thread talks to the API server and serves HTTP. Hooks, the reconciler and colocation get one each.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = cli::Cli::parse(std::env::args_os().skip(1)).unwrap_or_else(|error| error.exit());
    match run::run(cli).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("koordlet: {error:#}");
            ExitCode::FAILURE
        }
    }
}
