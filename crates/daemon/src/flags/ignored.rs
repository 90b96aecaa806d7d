//! Flags of kube-scheduler and klog that existing manifests pass, and that change nothing here.

use clap::{Arg, ArgAction, ArgMatches, Command};

use super::go_bool;

const FEATURE_GATES: &str = "feature-gates";

/// Switches whose `true` describes what happens anyway, so that only `false` deserves a warning.
const ALWAYS_TRUE: &[(&str, &str)] =
    &[("logtostderr", LOGS), ("alsologtostderr", LOGS), ("authentication-skip-lookup", HTTPS)];

const LOGS: &str = "logs go to standard error, set by --v and --logging-format";
const HTTPS: &str = "only the scheduler serves HTTPS, and its --help lists the flags for that";

struct Group {
    why: &'static str,
    switches: &'static [&'static str],
    with_value: &'static [&'static str],
}

const GROUPS: &[Group] = &[
    Group {
        why: LOGS,
        switches: &[
            "add-dir-header",
            "add_dir_header",
            "one-output",
            "one_output",
            "skip-headers",
            "skip_headers",
            "skip-log-headers",
            "skip_log_headers",
            "log-json-split-stream",
            "log-text-split-stream",
        ],
        with_value: &[
            "log-backtrace-at",
            "log_backtrace_at",
            "log-dir",
            "log_dir",
            "log-file",
            "log_file",
            "log-file-max-size",
            "log_file_max_size",
            "log-flush-frequency",
            "log-json-info-buffer-size",
            "log-text-info-buffer-size",
            "stderrthreshold",
            "vmodule",
        ],
    },
    Group {
        why: HTTPS,
        switches: &[
            "authentication-tolerate-lookup-failure",
            "disable-http2-serving",
            "permit-address-sharing",
            "permit-port-sharing",
        ],
        with_value: &[
            "authentication-kubeconfig",
            "authentication-token-webhook-cache-ttl",
            "authorization-always-allow-paths",
            "authorization-kubeconfig",
            "authorization-webhook-cache-authorized-ttl",
            "authorization-webhook-cache-unauthorized-ttl",
            "bind-address",
            "cert-dir",
            "client-ca-file",
            "http2-max-streams-per-connection",
            "requestheader-allowed-names",
            "requestheader-client-ca-file",
            "requestheader-extra-headers-prefix",
            "requestheader-group-headers",
            "requestheader-uid-headers",
            "requestheader-username-headers",
            "secure-port",
            "tls-cert-file",
            "tls-cipher-suites",
            "tls-min-version",
            "tls-private-key-file",
            "tls-sni-cert-key",
        ],
    },
    Group {
        why: "there is no profiling endpoint",
        switches: &["profiling", "contention-profiling"],
        with_value: &[],
    },
    Group {
        why: "the set of metrics is fixed",
        switches: &[],
        with_value: &[
            "allow-metric-labels",
            "allow-metric-labels-manifest",
            "disabled-metrics",
            "show-hidden-metrics-for-version",
        ],
    },
    Group {
        why: "the API client is not set by flags",
        switches: &[],
        with_value: &["kube-api-burst", "kube-api-content-type", "kube-api-qps"],
    },
];

/// A flag with a value that is accepted, and left out of `--help`.
pub fn hidden_option(name: &'static str) -> Arg {
    Arg::new(name).long(name).hide(true)
}

/// Likewise a boolean, which as in Go stands alone or takes its value after `=`.
pub fn hidden_switch(name: &'static str) -> Arg {
    hidden_option(name)
        .value_parser(go_bool)
        .num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
}

#[derive(Debug, Clone)]
pub(super) struct IgnoredFlags {
    /// One line for each flag that asked for something.
    pub(super) warnings: Vec<String>,
}

impl clap::Args for IgnoredFlags {
    /// A binary that gives one of these flags an effect declares it first, under an id of its own.
    fn augment_args(command: Command) -> Command {
        let mut with_value: Vec<_> = GROUPS.iter().flat_map(|group| group.with_value).copied().collect();
        with_value.retain(|name| command.get_arguments().all(|own| own.get_long() != Some(name)));
        command
            .arg(hidden_option(FEATURE_GATES).action(ArgAction::Append).value_delimiter(','))
            .args(ALWAYS_TRUE.iter().map(|(name, _)| hidden_switch(name)))
            .args(GROUPS.iter().flat_map(|group| group.switches).copied().map(hidden_switch))
            .args(with_value.into_iter().map(hidden_option))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for IgnoredFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut warnings = Vec::new();
        let mut warn = |flag: &str, why: &str| warnings.push(format!("--{flag} has no effect: {why}"));

        let gates = matches.get_many::<String>(FEATURE_GATES).into_iter().flatten();
        let gates: Vec<_> = gates.map(|gate| gate.trim()).filter(|gate| !gate.is_empty()).collect();
        if !gates.is_empty() {
            warn(&format!("{FEATURE_GATES}={}", gates.join(",")), "there are no feature gates");
        }
        for (name, why) in ALWAYS_TRUE.iter().filter(|(name, _)| matches.get_one(name) == Some(&false)) {
            warn(&format!("{name}=false"), why);
        }
        for group in GROUPS {
            let switches = group.switches.iter().filter(|name| matches.get_one(name) == Some(&true));
            let options =
                group.with_value.iter().filter(|name| matches.try_contains_id(name).unwrap_or(false));
            for name in switches.chain(options) {
                warn(name, group.why);
            }
        }
        Ok(Self { warnings })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
