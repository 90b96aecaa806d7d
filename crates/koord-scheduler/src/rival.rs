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
    election::{ElectionConfig, Observer},
    events::{Event, EventType, Regarding},
    rbac::Rule,
    request, watch,
};
use tokio::{
    sync::watch::{Receiver, Sender},
    task::JoinSet,
    time::{Instant, timeout_at},
};

const NAMESPACE: &str = "koordinator-system";
/// The name of both the Lease and the scheduler.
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
    /// The RBAC rule for watching the Lease, unless there can be no rival.
    pub(crate) fn rbac_rule(config: &SchedulerConfig, election: &ElectionConfig) -> Option<Rule> {
        if !is_possible(config, election) {
            return None;
        }
        Some(Rule::reading("leases.coordination.k8s.io").only(NAMESPACE, NAME))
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
        tasks.spawn(observe(leases, leads));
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
        let object =
            ObjectRef { namespace: namespace.into(), name: namespace.into(), uid: Default::default() };
        let regarding = Regarding::core("Namespace", object);
        let event = Event::new(regarding, NAME.into(), EventType::Warning, "AnotherLeader", REFUSAL.into());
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
    election.enabled
        && !shares_lease
        && config.profiles.iter().any(|profile| &*profile.scheduler_name == NAME)
}

/// As in an election, a holder leads until its Lease has not changed for its duration, on our own clock.
async fn observe(mut leases: watch::Latest<Lease>, leads: Sender<Option<bool>>) {
    let mut observer = Observer::default();
    let mut outcome = leases.changed().await;
    while outcome.is_ok() {
        let spec = leases.borrow_and_update().clone().flatten().and_then(|lease| lease.spec.clone());
        // A Lease that is deleted or long dead counts as released.
        let spec = spec.filter(is_recent).unwrap_or_default();
        let is_held = observer.observe(Some(&spec), "", Duration::ZERO, Instant::now()).is_some();
        leads.send_replace(Some(is_held));
        outcome = match observer.expiry() {
            Some(expiry) if is_held => timeout_at(expiry, leases.changed()).await.unwrap_or(Ok(())),
            _ => leases.changed().await,
        };
    }
}

fn is_recent(lease: &LeaseSpec) -> bool {
    let duration = SignedDuration::from_secs(lease.lease_duration_seconds.unwrap_or(0).into());
    lease
        .renew_time
        .as_ref()
        .is_some_and(|time| Timestamp::now().duration_since(time.0) < duration + LONG_AGO)
}
