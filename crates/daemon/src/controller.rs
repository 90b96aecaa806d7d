//! The start-up and supervision of a controller: a daemon whose writes may be cut off at any time.

use kube::Client;
use lockstep_apis::config::SchedulerConfig;
use prometheus::Registry;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::{
    config,
    election::{Election, ElectionConfig, Leadership},
    flags::Flags,
    http, logging, metrics,
    rbac::{Permissions, Rule},
    shutdown,
};

/// Why a controller cannot start or go on.
pub type ControllerError = Box<dyn std::error::Error + Send + Sync>;

/// What a controller's own parts are built from.
pub struct Parts {
    /// The config file, which is the scheduler's too.
    pub config: SchedulerConfig,
    /// Served at `/metrics`.
    pub registry: Registry,
    /// A request that is forbidden makes the RBAC permissions be checked again.
    pub client: Client,
    /// Whether this replica holds the Lease that has the controller's name.
    pub leadership: Leadership,
    /// Served at `/readyz`.
    pub readiness: http::Readiness,
}

/// Runs a controller until a signal. `build` adds its background tasks, none of which may end, and returns its work.
pub async fn run<Work: Future>(
    (name, default_port): (&str, u16),
    flags: &Flags,
    rules: impl FnOnce(&ElectionConfig) -> Vec<Rule>,
    build: impl FnOnce(Parts, &mut JoinSet<()>) -> Result<Work, ControllerError>,
) -> Result<(), ControllerError> {
    logging::init(flags)?;
    let stop = shutdown::on_signal()?;
    let mut config = config::load(flags)?;
    // The Lease that the file names is the scheduler's own.
    name.clone_into(&mut config.leader_election.resource_name);

    let registry = metrics::registry(name)?;
    let client =
        config::connect(flags, &config, &format!("{name}/{} (lockstep)", env!("CARGO_PKG_VERSION")))?;
    let election = config::election(flags, &mut config.leader_election);
    let (permissions, client) = Permissions::new(client, rules(&election), &registry)?;
    let election = Election::new(client.clone(), election, &registry)?;

    let (mut tasks, readiness) = (JoinSet::new(), http::Readiness::default());
    tasks.spawn(permissions.check(readiness.clone()));
    let routes = http::routes(registry.clone(), readiness.clone(), || Ok(()));
    let work =
        build(Parts { config, registry, client, leadership: election.leadership(), readiness }, &mut tasks)?;
    if let Some(address) = flags.listen_address(default_port) {
        tasks.spawn(http::Server::bind(address).await?.serve_apart(routes)?);
    }

    let release = CancellationToken::new();
    let control = async {
        stop.run_until_cancelled(work).await;
        release.cancel();
        Ok(())
    };
    tokio::select! {
        outcome = async { tokio::try_join!(election.run(release.clone()), control) } => Ok(outcome.map(drop)?),
        ended = tasks.join_next() => Err(format!("a task ended unexpectedly: {ended:?}").into()),
    }
}
