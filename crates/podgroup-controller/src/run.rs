//! Wires the parts together, supervises them, and stops them in order.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use futures::future::join_all;
use lockstep_apis::podgroup::Dialect;
use lockstep_daemon::{
    config, election::Election, flags::Flags, http, logging, metrics, rights::Rights, shutdown,
};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::{cache::Cache, metrics::Metrics, reconcile::Reconciler, rights, watches, writer::Writer};

const DEFAULT_PORT: u16 = 10252;
pub(crate) const NAME: &str = "podgroup-controller";
const USER_AGENT: &str = concat!("podgroup-controller/", env!("CARGO_PKG_VERSION"), " (lockstep)");

pub(crate) async fn run(flags: &Flags, dialects: &[Dialect]) -> Result<()> {
    logging::init(flags)?;
    let stop = shutdown::on_signal()?;
    let mut config = config::load(flags)?;
    // The file is the scheduler's too, and the Lease that it names is the scheduler's own.
    NAME.clone_into(&mut config.leader_election.resource_name);

    let registry = metrics::registry(NAME)?;
    let metrics = Arc::new(Metrics::new(&registry, dialects)?);
    let client = config::connect(flags, &config, USER_AGENT)?;
    let election = config::election(flags, &mut config.leader_election);
    let (rights, client) = Rights::new(client, rights::needs(dialects, &election), &registry)?;
    let election = Election::new(client.clone(), election, &registry)?;
    let leadership = election.leadership();

    let readiness = http::Readiness::default();
    let mut tasks = JoinSet::new();
    tasks.spawn(rights.guard(readiness.clone()));
    if let Some(address) = flags.listen_address(DEFAULT_PORT) {
        let routes = http::routes(registry, readiness.clone(), || Ok(()));
        tasks.spawn(http::Server::bind(address).await?.serve_apart(routes)?);
    }
    let cache = Arc::new(Cache::new(dialects, metrics.clone()));
    let profiles = config.profiles.iter().map(|profile| profile.scheduler_name.clone()).collect();
    watches::spawn(&mut tasks, &client, dialects, profiles, cache.clone(), readiness);

    let workers =
        config.profiles.iter().map(|profile| profile.coscheduling.controller_workers).max().unwrap_or(1);
    let writer = Writer::new(client, leadership.clone(), &config.client_connection, metrics.clone());
    let reconciler = Arc::new(Reconciler::new(cache, writer, workers, metrics));
    let release = CancellationToken::new();
    let control = async {
        // A write that is cut off does no harm: it is conditional on the version that it was derived from.
        stop.run_until_cancelled(async {
            leadership.acquired().await;
            join_all(dialects.iter().map(|dialect| reconciler.clone().run(*dialect))).await;
            std::future::pending::<()>().await;
        })
        .await;
        release.cancel();
        Ok(())
    };
    tokio::select! {
        outcome = async { tokio::try_join!(election.run(release.clone()), control) } => Ok(outcome.map(drop)?),
        ended = tasks.join_next() => Err(anyhow!("a task ended unexpectedly: {ended:?}")),
    }
}
