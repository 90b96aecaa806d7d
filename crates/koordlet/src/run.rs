//! Wires the parts together. The process ends when any of them does.

use std::{net::SocketAddr, path::Path, sync::Arc, thread, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use axum::routing::get;
use lockstep_daemon::{client, http, logging, metrics, rbac::Permissions, shutdown};
use lockstep_nri::Link;
use lockstep_runtime_hook_api::{FailurePolicy, HookServerConfig};
use prometheus::TextEncoder;
use tokio::{
    runtime::Handle,
    sync::{oneshot, watch},
    task::{JoinSet, spawn_blocking},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    agent::Agent,
    cgroup::Cgroups,
    cli::{self, Cli, Options},
    colocation::Colocation,
    hooks::{self, Settings, Stage},
    host::Host,
    observe::{Events, Metrics},
    rbac,
    reconciler::Reconciler,
    state::{State, watches},
    transport::{announce, grpc, listener::Listener, nri::NriPlugin},
};

const USER_AGENT: &str = concat!("koordlet/", env!("CARGO_PKG_VERSION"), " (lockstep)");
/// How long the first NRI connection waits for the watches, so that its repairs are complete.
const HEAD_START: Duration = Duration::from_millis(500);
const SYNC_POLL: Duration = Duration::from_millis(20);
const SLOW_SYNC_POLL: Duration = Duration::from_millis(250);

pub(crate) async fn run(cli: Cli) -> Result<()> {
    logging::init(&cli.shared)?;
    let stop = shutdown::on_signal()?;
    let options = &cli.options;
    let node_name = node_name()?;
    let nri = if options.enable_nri { Some(options.nri()?) } else { None };
    for warning in &cli.warnings {
        tracing::warn!("{warning}");
    }
    explain_policies(options);

    let registry = metrics::registry("koordlet")?;
    let metrics = Arc::new(Metrics::new(&registry, &node_name)?);
    if options.upstream_metric_names {
        metrics.register_upstream_names(&registry)?;
    }
    let client = client::connect(&cli.shared, None, USER_AGENT)?;
    let (permissions, client) = Permissions::new(client, rbac::rules(), &registry)?;
    let (events, send_events) = Events::new(client.clone(), metrics.clone());
    let agent = Arc::new(agent(&cli, metrics, events)?);
    let (interval, per_cpu_metric) = (options.reconcile_interval, cli.gates.is_on("PerCPUMetric"));
    let reconciler = {
        let (agent, runtime) = (agent.clone(), Handle::current());
        spawn_blocking(move || Reconciler::new(agent, runtime, interval, per_cpu_metric)).await?
    };
    if cli.gates.is_on("GroupIdentity") && !agent.state.view().has_group_identity {
        tracing::info!("hook GroupIdentity is inert: this kernel has no group identity (cpu.bvt_warp_ns)");
    }

    // The port comes first: if another agent holds it, that one's socket must stay.
    let server = bind_http(options.addr).await?;
    let listener = listen(options)?;
    announce(&agent, options)?;

    let mut tasks = JoinSet::new();
    let (link, link_state) = watch::channel(if nri.is_some() { Link::Down } else { Link::Absent });
    let (readiness, progress) = (http::Readiness::default(), reconciler.progress());
    let routes = http::routes(registry.clone(), readiness.clone(), move || progress.check())
        .route(
            "/internal-metrics",
            get(async move || TextEncoder::new().encode_to_string(&registry.gather()).unwrap_or_default()),
        )
        .route("/external-metrics", get(async || ""));
    tasks.spawn(permissions.check(readiness.clone()));
    tasks.spawn(server.serve(routes, CancellationToken::new()));
    tasks.spawn(report_readiness(readiness, agent.state.clone(), link_state.clone()));
    tasks.spawn(send_events);
    watches::spawn(&mut tasks, &client, &node_name, agent.state.clone());

    let colocation = Colocation::new(agent.clone(), cli.intervals(), &client, &mut tasks);

    let services = grpc::routes(agent.clone(), link_state)?;
    let plugin = NriPlugin { agent, link };
    let hooks = spawn_thread("hooks", move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            tokio::select! {
                outcome = listener.serve(services) => outcome.context("cannot serve gRPC"),
                () = serve_nri(nri, plugin) => Ok(()),
            }
        })
    })?;
    let reconciler = spawn_thread("reconciler", move || reconciler.run())?;
    let colocation = spawn_thread("colocation", move || colocation.run())?;

    // Nothing needs draining: every write is one system call, and the next agent repairs what this one missed.
    tokio::select! {
        () = stop.cancelled() => Ok(()),
        error = hooks => Err(error),
        error = reconciler => Err(error),
        error = colocation => Err(error),
        ended = tasks.join_next() => Err(anyhow!("a task ended unexpectedly: {ended:?}")),
    }
}

fn node_name() -> Result<String> {
    let name = std::env::var("NODE_NAME").unwrap_or_default();
    ensure!(!name.is_empty(), "the environment variable NODE_NAME must hold this node's name");
    let valid =
        name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte));
    ensure!(
        valid,
        "NODE_NAME is {name:?}, but a node's name has only lower-case letters, digits, dots and dashes"
    );
    Ok(name)
}

fn explain_policies(options: &Options) {
    tracing::info!(
        "failure policies: {} when a hook fails, {} when this agent does",
        options.plugin_failure_policy,
        options.failure_policy
    );
    match (options.failure_policy, options.plugin_failure_policy) {
        (FailurePolicy::Fail, _) if options.enable_nri => tracing::warn!(
            "--runtime-hooks-failure-policy=Fail is enforced by koord-runtime-proxy. With NRI alone, containers start \
             while this agent is away, unless containerd 2.2 or later lists {} in its NRI validator's required_plugins",
            options.nri_name
        ),
        (FailurePolicy::Ignore, FailurePolicy::Fail) => tracing::info!(
            "through koord-runtime-proxy, a failed hook stops a pod only with --runtime-hooks-failure-policy=Fail too"
        ),
        _ => {}
    }
}

fn agent(cli @ Cli { options, gates, .. }: &Cli, metrics: Arc<Metrics>, events: Events) -> Result<Agent> {
    let host = Host {
        sys: options.sys_root_dir.clone(),
        proc: options.proc_root_dir.clone(),
        dev: options.dev_root_dir.clone(),
        kubelet: options.var_lib_kubelet_dir.clone(),
    };
    let agent = Agent {
        hooks: hooks::ALL.into_iter().filter(|hook| gates.is_on(hook.name)).collect(),
        policy: options.plugin_failure_policy,
        disabled_stages: options.disabled_stages(),
        settings: Settings {
            host,
            keep_quota_when_pinned: options.disable_unset_cpu_quota,
            best_effort_pools: gates.is_on("BECPUManager"),
            suppresses: cli.intervals().suppress.is_some(),
            hami_library: options.hami_library.clone(),
            hami_monitor: gates.is_on("HamiCoreVGPUMonitor"),
        },
        state: Arc::default(),
        cgroups: Cgroups::open(options.cgroup_root_dir.clone(), metrics.clone())?,
        metrics,
        events,
    };
    agent.declare_counters();
    tracing::info!(
        "running hooks: {}",
        agent.hooks.iter().map(|hook| hook.name).collect::<Vec<_>>().join(", ")
    );
    Ok(agent)
}

async fn bind_http(address: SocketAddr) -> Result<http::Server> {
    let bound = http::Server::bind(address).await;
    bound.map_err(|error| anyhow!("cannot listen on --addr={address}: {}", error.source))
}

fn listen(options: &Options) -> Result<Listener> {
    let address = &options.grpc_address;
    let context = || format!("cannot listen on --runtime-hooks-addr={address}");
    match options.grpc_network.as_str() {
        "tcp" => {
            Listener::tcp(cli::socket_address(address).map_err(anyhow::Error::msg).with_context(context)?)
        }
        _ => Listener::unix(Path::new(address)),
    }
    .with_context(context)
}

fn announce(agent: &Agent, options: &Options) -> Result<()> {
    let stages = [Stage::RunSandbox, Stage::CreateContainer, Stage::UpdateContainer];
    let config = HookServerConfig {
        remote_endpoint: options.host_endpoint.clone(),
        failure_policy: options.failure_policy,
        runtime_hooks: stages
            .into_iter()
            .filter(|stage| agent.handles(*stage))
            .filter_map(Stage::of_runtime)
            .collect(),
    };
    announce::write(&options.config_dir, &config).with_context(|| {
        format!("cannot write koordlet.json in --runtime-hooks-config-path={}", options.config_dir.display())
    })
}

async fn serve_nri(config: Option<lockstep_nri::Config>, plugin: NriPlugin) {
    let Some(config) = config else { return std::future::pending().await };
    _ = timeout(HEAD_START, synced(&plugin.agent.state, SYNC_POLL)).await;
    match lockstep_nri::run(config, plugin).await {}
}

async fn synced(state: &State, poll: Duration) {
    while !state.is_synced() {
        sleep(poll).await;
    }
}

/// Ready means that hooks know all they need, and that a runtime which offers NRI consults them.
async fn report_readiness(readiness: http::Readiness, state: Arc<State>, mut nri: watch::Receiver<Link>) {
    if timeout(HEAD_START, synced(&state, SYNC_POLL)).await.is_err() {
        synced(&state, SLOW_SYNC_POLL).await;
    }
    loop {
        readiness.set(*nri.borrow_and_update() != Link::Down);
        if nri.changed().await.is_err() {
            return;
        }
    }
}

/// Returns a future for why the thread ended.
fn spawn_thread(
    name: &'static str,
    body: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<impl Future<Output = anyhow::Error>> {
    let (done, outcome) = oneshot::channel();
    thread::Builder::new()
        .name(name.into())
        .spawn(move || _ = done.send(body()))
        .context("cannot start a thread")?;
    Ok(async move {
        match outcome.await {
            Ok(Err(error)) => error,
            _ => anyhow!("the {name} thread ended unexpectedly"),
        }
    })
}
