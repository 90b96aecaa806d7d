//! Koordinator's scheduler on a Lease that is not ours. Two leaders for one scheduler name can each bind half a gang.
//!
//! Only Koordinator's default Lease is looked at: whoever may edit a namespace can create a Lease there, and must not
//! be able to stop the scheduler with it.
//!
//! A replica that yields stays ready. Otherwise its APIService would be dead, and an upgrade would never replace an
//! older scheduler that does not yield.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::Client;
use lockstep_apis::{config::SchedulerConfig, meta::ObjectRef};
use lockstep_daemon::{
    election::ElectionConfig,
    events::{Event, Severity},
    request,
    rights::Need,
    watch,
};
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

pub(crate) const REFUSAL: &str = "another scheduler leads for the name koord-scheduler, on the Lease \
    koordinator-system/koord-scheduler. Stop it; or share its Lease, with the chart's \
    scheduler.lease.namespace=koordinator-system and scheduler.lease.name=koord-scheduler; or choose another \
    scheduler.name. See docs/migration.md";

/// Whether the rival leads, once that is known.
#[derive(Clone)]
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

    pub(crate) fn leads(&self) -> bool {
        *self.0.borrow() == Some(true)
    }

    /// Completes once no rival leads. If one does, the log and an event in our `namespace` say what to do.
    pub(crate) async fn gone(&mut self, client: &Client, namespace: &str) {
        _ = self.0.wait_for(Option::is_some).await;
        if !self.leads() {
            return;
        }
        tracing::error!("not scheduling: {REFUSAL}");
        let home = ObjectRef { namespace: namespace.into(), name: namespace.into(), uid: Default::default() };
        let event = Event::on_core_object(
            ("Namespace", home),
            NAME.into(),
            Severity::Warning,
            "AnotherLeader",
            REFUSAL.into(),
        );
        if let Err(error) =
            request::within(request::WRITE_DEADLINE, event.during("Electing").send(client)).await
        {
            tracing::warn!("cannot say so in an event: {error}");
        }
        _ = self.0.wait_for(|leads| *leads == Some(false)).await;
        tracing::info!("the Lease {NAMESPACE}/{NAME} is no longer held");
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
