//! Koordinator's scheduler on a Lease that is not ours. Two leaders for one scheduler name can each bind half a gang.
//!
//! Only Koordinator's default Lease is looked at: whoever may edit a namespace can create a Lease there, and must not
//! be able to stop the scheduler with it.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::Client;
use lockstep_apis::config::SchedulerConfig;
use lockstep_daemon::{election::ElectionConfig, http::Readiness, rights::Need, watch};
use tokio::{
    sync::watch::{Receiver, Sender},
    task::JoinSet,
    time::timeout,
};

const NAMESPACE: &str = "koordinator-system";
/// Of the Lease, and of the scheduler.
const NAME: &str = "koord-scheduler";
/// A Lease that was last renewed this long ago is dead on sight, however the clocks differ.
const LONG_AGO: SignedDuration = SignedDuration::from_mins(10);
const TOPIC: &str = "another leader";

pub(crate) const REFUSAL: &str = "another scheduler leads for the name koord-scheduler, on the Lease \
    koordinator-system/koord-scheduler. Stop it; or share its Lease, with the chart's \
    scheduler.lease.namespace=koordinator-system and scheduler.lease.name=koord-scheduler; or choose another \
    scheduler.name. See docs/migration.md";

/// Whether the rival leads, once that is known.
pub(crate) struct Rival(Receiver<Option<bool>>);

impl Rival {
    /// The right to look, unless there can be no rival.
    pub(crate) fn need(config: &SchedulerConfig, election: &ElectionConfig) -> Option<Need> {
        is_possible(config, election)
            .then(|| Need::reading("leases.coordination.k8s.io").only(NAMESPACE, NAME))
    }

    pub(crate) fn watch(
        config: &SchedulerConfig,
        election: &ElectionConfig,
        client: &Client,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        if !is_possible(config, election) {
            return Self(Sender::new(Some(false)).subscribe());
        }
        let (leases, watch) = watch::latest(client, NAMESPACE, NAME);
        let leads = Sender::new(None);
        let rival = Self(leads.subscribe());
        tasks.spawn(watch);
        tasks.spawn(judge(leases, leads));
        rival
    }

    /// Completes once no rival leads. Until then the daemon is not ready, and says why.
    pub(crate) async fn gone(&mut self, readiness: &Readiness) {
        readiness.obstruct(TOPIC, Some("the API server has not shown who else leads yet".to_owned()));
        if self.0.wait_for(Option::is_some).await.is_ok_and(|leads| *leads == Some(true)) {
            tracing::error!("not scheduling: {REFUSAL}");
            readiness.obstruct(TOPIC, Some(REFUSAL.to_owned()));
            _ = self.0.wait_for(|leads| *leads == Some(false)).await;
            tracing::info!("the Lease {NAMESPACE}/{NAME} is no longer held");
        }
        readiness.obstruct(TOPIC, None);
    }

    /// Completes if a rival starts to lead.
    pub(crate) async fn appears(&mut self) {
        if self.0.wait_for(|leads| *leads == Some(true)).await.is_err() {
            std::future::pending().await
        }
    }
}

fn is_possible(config: &SchedulerConfig, election: &ElectionConfig) -> bool {
    let shares_lease = election.namespace == NAMESPACE && election.name == NAME;
    election.enabled && !shares_lease && config.profiles.iter().any(|own| &*own.scheduler_name == NAME)
}

/// As in an election, a holder leads until its Lease has not changed for its duration, on our own clock.
async fn judge(mut leases: watch::Latest<Lease>, leads: Sender<Option<bool>>) {
    let (mut last, mut term) = (None, Duration::MAX);
    loop {
        match timeout(term, leases.changed()).await {
            Ok(Ok(())) => {}
            Ok(Err(_)) => return,
            Err(_) => {
                term = Duration::MAX;
                leads.send_replace(Some(false));
                continue;
            }
        }
        let spec = leases.borrow_and_update().clone().flatten().and_then(|lease| lease.spec.clone());
        let spec = spec.unwrap_or_default();
        // A fresh list shows a dead Lease again.
        if last.as_ref() != Some(&spec) {
            let held = held_for(&spec, Timestamp::now());
            (last, term) = (Some(spec), held.unwrap_or(Duration::MAX));
            leads.send_replace(Some(held.is_some()));
        }
    }
}

fn held_for(lease: &LeaseSpec, now: Timestamp) -> Option<Duration> {
    let has_holder = lease.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty());
    let duration = SignedDuration::from_secs(lease.lease_duration_seconds?.into());
    let is_recent = now.duration_since(lease.renew_time.as_ref()?.0) < duration + LONG_AGO;
    (has_holder && is_recent).then(|| duration.unsigned_abs())
}
