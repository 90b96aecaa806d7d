//! The agent's own flags.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Parser;
use lockstep_daemon::flags::{go_bool, go_duration};
use lockstep_runtime_hook_api::{FailurePolicy, Stage};

const AFTER_HELP: &str = "\
Shared options:
      --kubeconfig <FILE>        Kubeconfig file [default: $KUBECONFIG, else the pod's service account]
      --master <URL>             URL of the API server, replacing the one in the kubeconfig
      --v <LEVEL>                Log level: up to 4 is quiet, 5 adds debugging
      --logging-format <FORMAT>  text or json

Environment:
  NODE_NAME            This node's name (required)
  agent_mode=hostMode  Makes the host's own paths the defaults of the folders";

/// Sets each container's cgroup values and devices, reports this node's use, and keeps best-effort pods in check.
#[derive(Debug, Parser)]
#[command(name = "koordlet", version, no_binary_name = true, args_override_self = true, after_help = AFTER_HELP)]
pub(crate) struct Options {
    /// What the CRI proxy does when this agent errs or is unreachable: Fail or Ignore
    #[arg(long = "runtime-hooks-failure-policy", value_name = "POLICY", default_value = "Ignore")]
    pub failure_policy: FailurePolicy,

    /// What happens to an operation when one hook fails: Fail or Ignore
    #[arg(long = "runtime-hooks-plugin-failure-policy", value_name = "POLICY", default_value = "Ignore")]
    pub plugin_failure_policy: FailurePolicy,

    /// Hooks to switch on or off, such as GPUEnvInject=true,GroupIdentity=false
    #[arg(long, value_name = "GATES", value_delimiter = ',')]
    pub(super) feature_gates: Vec<String>,

    /// Stages at which no hook runs; repeatable
    #[arg(long = "runtime-hooks-disable-stages", value_name = "STAGE", value_delimiter = ',', value_parser = stage)]
    disabled_stages: Vec<Option<Stage>>,

    /// Time between checks of every cgroup
    #[arg(long = "runtime-hooks-reconcile-interval", value_name = "DURATION", default_value = "10s", value_parser = go_duration)]
    pub reconcile_interval: Duration,

    /// Keep the CPU quota of pods that are pinned to CPUs
    #[arg(long, value_name = "BOOL", value_parser = go_bool, action = clap::ArgAction::Set, default_value = "false")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub disable_unset_cpu_quota: bool,

    /// Time between samples of what the node and its pods use
    #[arg(long = "collect-res-used-interval", value_name = "DURATION", default_value = "1s", value_parser = go_duration)]
    pub(super) sample_interval: Duration,

    /// Report those samples in the node's NodeMetric
    #[arg(long, value_name = "BOOL", value_parser = go_bool, action = clap::ArgAction::Set, default_value = "true")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(super) enable_node_metric_report: bool,

    /// Time between adjustments of best-effort pods' CPU; 0 switches them off
    #[arg(long, value_name = "SECONDS", default_value = "1")]
    pub(super) cpu_suppress_interval_seconds: i32,

    /// Time between checks of the node's memory; 0 switches them off
    #[arg(long, value_name = "SECONDS", default_value = "1")]
    pub(super) memory_evict_interval_seconds: i32,

    /// Time without such checks after an eviction
    #[arg(long, value_name = "SECONDS", default_value = "4")]
    pub(super) memory_evict_cool_time_seconds: i32,

    /// HAMi-core's library on the host
    #[arg(
        long = "hami-core-library-directory-path",
        value_name = "FILE",
        default_value = "/usr/local/vgpu/libvgpu.so"
    )]
    pub hami_library: PathBuf,

    /// Where to serve metrics and probes
    #[arg(long, value_name = "[IP]:PORT", default_value = ":9316", value_parser = socket_address)]
    pub addr: SocketAddr,

    /// Also serve the three histograms whose upstream names say milliseconds
    #[arg(long, value_name = "BOOL", value_parser = go_bool, action = clap::ArgAction::Set, default_value = "true")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub upstream_metric_names: bool,

    /// Kind of socket for the CRI proxy
    #[arg(long = "runtime-hooks-network", value_name = "KIND", default_value = "unix", value_parser = ["unix", "tcp"])]
    pub grpc_network: String,

    /// Where to listen for the CRI proxy
    #[arg(
        long = "runtime-hooks-addr",
        value_name = "ADDRESS",
        default_value = "/host-var-run-koordlet/koordlet.sock", value_parser = endpoint
    )]
    pub grpc_address: String,

    /// That socket as the CRI proxy sees it
    #[arg(
        long = "runtime-hooks-host-endpoint",
        value_name = "PATH",
        default_value = "/var/run/koordlet/koordlet.sock", value_parser = endpoint
    )]
    pub host_endpoint: String,

    /// Folder in which koordlet.json announces this agent to the CRI proxy
    #[arg(long = "runtime-hooks-config-path", value_name = "DIR")]
    #[arg(default_value = by_mode("/host-etc-hookserver/", "/etc/runtime/hookserver.d"))]
    pub config_dir: PathBuf,

    /// Connect to the runtime as an NRI plugin
    #[arg(long = "enable-nri-runtime-hook", value_name = "BOOL", value_parser = go_bool, action = clap::ArgAction::Set)]
    #[arg(default_value = "true", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub enable_nri: bool,

    /// The runtime's NRI socket, below --var-run-root-dir
    #[arg(long = "runtime-hooks-nri-socket-path", value_name = "PATH", default_value = "nri/nri.sock")]
    nri_socket: PathBuf,

    /// Name of the NRI plugin
    #[arg(long = "runtime-hooks-nri-plugin-name", value_name = "NAME", default_value = "koordlet_nri")]
    pub nri_name: String,

    /// Place of the NRI plugin among others, as two digits
    #[arg(long = "runtime-hooks-nri-plugin-index", value_name = "INDEX", default_value = "00")]
    nri_index: String,

    /// How long the runtime may take to accept the plugin
    #[arg(long = "runtime-hooks-nri-connect-timeout", value_name = "DURATION", default_value = "6s", value_parser = go_duration)]
    nri_connect_timeout: Duration,

    /// Wait after the first NRI connection that fails
    #[arg(long = "runtime-hooks-nri-backoff-duration", value_name = "DURATION", default_value = "1s", value_parser = go_duration)]
    nri_backoff: Duration,

    /// What each further failure multiplies that wait by
    #[arg(long = "runtime-hooks-nri-backoff-factor", value_name = "NUMBER", default_value = "2", value_parser = factor)]
    nri_backoff_factor: f64,

    /// The longest such wait, 30s at most
    #[arg(long = "runtime-hooks-nri-backoff-cap", value_name = "DURATION", default_value = "30s", value_parser = go_duration)]
    nri_backoff_cap: Duration,

    /// The host's /sys/fs/cgroup
    #[arg(long, value_name = "DIR", default_value = by_mode("/host-cgroup/", "/sys/fs/cgroup/"))]
    pub cgroup_root_dir: PathBuf,

    /// The host's /sys
    #[arg(long, value_name = "DIR", default_value = by_mode("/host-sys/", "/sys/"))]
    pub sys_root_dir: PathBuf,

    /// The host's /var/run
    #[arg(long, value_name = "DIR", default_value = by_mode("/host-var-run/", "/var/run/"))]
    var_run_root_dir: PathBuf,

    /// The host's /proc
    #[arg(long, value_name = "DIR", default_value = "/proc/")]
    pub proc_root_dir: PathBuf,

    /// The host's /dev
    #[arg(long, value_name = "DIR", default_value = "/dev/")]
    pub dev_root_dir: PathBuf,

    /// kubelet's folder, with cpu_manager_state or pod-resources/kubelet.sock
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet/")]
    pub var_lib_kubelet_dir: PathBuf,
}

impl Options {
    pub(crate) fn disabled_stages(&self) -> Vec<Stage> {
        self.disabled_stages.iter().copied().flatten().collect()
    }

    pub(crate) fn nri(&self) -> Result<lockstep_nri::Config, lockstep_nri::InvalidIdentity> {
        // Go's path.Join puts an absolute path below the folder too.
        let socket = self.nri_socket.strip_prefix(Path::new("/")).unwrap_or(&self.nri_socket);
        let mut config =
            lockstep_nri::Config::new(self.var_run_root_dir.join(socket), &self.nri_index, &self.nri_name)?;
        config.register_timeout = self.nri_connect_timeout;
        config.first_delay = self.nri_backoff;
        config.delay_factor = self.nri_backoff_factor;
        config.delay_cap = self.nri_backoff_cap;
        Ok(config)
    }
}

fn by_mode(in_pod: &'static str, on_host: &'static str) -> &'static str {
    if std::env::var_os("agent_mode").is_some_and(|mode| mode == "hostMode") { on_host } else { in_pod }
}

fn endpoint(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains("://") {
        Err("expected a socket's path, or IP:PORT for tcp")
    } else {
        Ok(text.to_owned())
    }
}

fn factor(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|factor: &f64| factor.is_finite() && *factor >= 0.0)
        .ok_or("expected a number from 0")
}

fn stage(text: &str) -> Result<Option<Stage>, lockstep_runtime_hook_api::UnknownValue> {
    match text.trim() {
        // Upstream has this further stage, at which none of our hooks runs.
        "" | "PreRemoveRunPodSandbox" => Ok(None),
        name => name.parse().map(Some),
    }
}

/// Reads `host:port` as Go does, but without DNS. No host means every address.
pub(crate) fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    let on = |ip: IpAddr, port: &str| port.parse().ok().map(|port| SocketAddr::new(ip, port));
    let address = match text.rsplit_once(':') {
        Some(("", port)) => on(Ipv6Addr::UNSPECIFIED.into(), port),
        Some(("localhost", port)) => on(Ipv4Addr::LOCALHOST.into(), port),
        _ => text.parse().ok(),
    };
    address.ok_or("expected :PORT or IP:PORT")
}
