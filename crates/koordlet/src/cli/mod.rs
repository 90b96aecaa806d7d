//! Upstream's command line, in Go's syntax: one dash or two, and the last of a repeated flag wins.

mod gates;
mod options;
#[cfg(test)]
mod tests;
mod unimplemented;

use std::{ffi::OsString, time::Duration};

use clap::{Command, CommandFactory, Parser, error::ErrorKind};
use lockstep_daemon::flags::Flags;

pub(crate) use self::{
    gates::Gates,
    options::{Options, socket_address},
};
use crate::colocation::Intervals;

/// Flags of the scheduler that mean nothing on a node.
const NOT_SHARED: [&str; 4] = ["config", "address", "port", "leader-elect"];

#[derive(Debug, Parser)]
#[command(name = "koordlet", no_binary_name = true)]
struct Shared {
    #[command(flatten)]
    flags: Flags,
}

/// The whole command line.
#[derive(Debug)]
pub(crate) struct Cli {
    pub options: Options,
    /// The flags for logs and the API server.
    pub shared: Flags,
    pub gates: Gates,
    /// One line for each flag or gate that asks for something that does not happen.
    pub warnings: Vec<String>,
}

impl Cli {
    pub(crate) fn parse(args: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        let (mut command, mut shared_command) = (Options::command(), Shared::command());
        command.build();
        shared_command.build();
        let (mut own, mut shared, mut warnings) = (Vec::new(), Vec::new(), Vec::new());

        let mut args = args.into_iter().peekable();
        while let Some(arg) = args.next() {
            let Some(flag) = arg.to_str().and_then(|arg| arg.strip_prefix("--").or(arg.strip_prefix('-')))
            else {
                own.push(arg);
                continue;
            };
            let name = flag.split_once('=').map_or(flag, |(name, _)| name);
            let is_shared = !NOT_SHARED.iter().any(|prefix| name.starts_with(prefix));
            let (destination, takes_value) = if let Some(takes_value) = takes_value(&command, name) {
                (Some(&mut own), takes_value)
            } else if is_shared && let Some(takes_value) = takes_value(&shared_command, name) {
                (Some(&mut shared), takes_value)
            } else if let Some((why, takes_value)) = unimplemented::flag(name) {
                warnings.push(format!("--{name} has no effect: {why}"));
                (None, takes_value)
            } else {
                (Some(&mut own), false)
            };
            let mut joined = OsString::from(if flag == "h" { "-h".into() } else { format!("--{flag}") });
            if takes_value
                && name == flag
                // We may be wrong that a flag of upstream's takes a value, and must not swallow one of ours.
                && let Some(value) = args.next_if(|value| destination.is_some() || !is_own_flag(&command, value))
            {
                joined.extend(["=".into(), value]);
            }
            if let Some(destination) = destination {
                destination.push(joined);
            }
        }

        let options = Options::try_parse_from(own)?;
        let gates = Gates::parse(&options.feature_gates)
            .map_err(|error| command.error(ErrorKind::InvalidValue, error))?;
        if options.grpc_network == "tcp" {
            warnings.push(
                "--runtime-hooks-network=tcp: koord-runtime-proxy can call only a Unix socket".to_owned(),
            );
        }
        warnings.sort();
        warnings.dedup();
        warnings.extend(gates.warnings());
        Ok(Self { options, shared: Shared::try_parse_from(shared)?.flags, gates, warnings })
    }

    pub(crate) fn intervals(&self) -> Intervals {
        let (options, gates) = (&self.options, &self.gates);
        let seconds =
            |seconds: i32| u64::try_from(seconds).ok().filter(|own| *own > 0).map(Duration::from_secs);
        let suppresses = gates.is_on("BECPUSuppress") && !gates.is_on("BECPUManager");
        let evicts = gates.is_on("BEMemoryEvict");
        Intervals {
            sample: options.sample_interval.clamp(Duration::from_millis(100), Duration::from_secs(60)),
            suppress: if suppresses { seconds(options.cpu_suppress_interval_seconds) } else { None },
            evict: if evicts { seconds(options.memory_evict_interval_seconds) } else { None },
            cool: seconds(options.memory_evict_cool_time_seconds).unwrap_or_default(),
            reports: options.enable_node_metric_report,
        }
    }
}

fn is_own_flag(command: &Command, arg: &OsString) -> bool {
    let flag = arg.to_str().filter(|arg| arg.starts_with('-')).map(|arg| arg.trim_start_matches('-'));
    flag.and_then(|flag| takes_value(command, flag.split('=').next()?)).is_some()
}

/// Whether the flag's value may be the next argument, or `None` if there is no such flag.
fn takes_value(command: &Command, name: &str) -> Option<bool> {
    let arg = command.get_arguments().find(|arg| arg.get_long() == Some(name))?;
    Some(arg.get_num_args().is_some_and(|count| count.min_values() > 0))
}
