//! Reconciles one PodGroup: derives its status, writes it if it differs, and records events for what is new.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use kube::runtime::controller::{self, Action};
use lockstep_apis::podgroup::Dialect;
use tokio::sync::Semaphore;

use crate::{
    cache::{Cache, Key, Step},
    group::Group,
    metrics::Metrics,
    status,
    writer::{WriteError, Writer},
};

const MAX_RETRY: Duration = Duration::from_secs(30);
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(MAX_RETRY)
    .without_max_times();

pub(crate) struct Reconciler {
    cache: Arc<Cache>,
    writer: Arc<Writer>,
    workers: u16,
    /// Shares the workers between the dialects.
    permits: Semaphore,
    metrics: Arc<Metrics>,
}

impl Reconciler {
    pub(crate) fn new(cache: Arc<Cache>, writer: Arc<Writer>, workers: usize, metrics: Arc<Metrics>) -> Self {
        let workers = u16::try_from(workers).unwrap_or(u16::MAX);
        Self { cache, writer, workers, permits: Semaphore::new(workers.into()), metrics }
    }

    pub(crate) async fn run(self: Arc<Self>, dialect: Dialect) {
        let Some((store, requests)) = self.cache.subscribe(dialect) else { return };
        let config = controller::Config::default().concurrency(self.workers);
        let reconcile = |group: Arc<Group>, this: Arc<Self>| {
            this.reconcile((group.pod_group.dialect, group.pod_group.gang())).boxed()
        };
        let retry = |group: Arc<Group>, error: &WriteError, this: Arc<Self>| this.retry(&group, error);
        let requests = requests.map(Ok::<_, Infallible>);
        let mut outcomes = pin!(controller::applier(reconcile, retry, self, store, requests, config));
        // Failures are logged where they are retried, and a group that is gone needs nothing.
        while outcomes.next().await.is_some() {}
    }

    async fn reconcile(self: Arc<Self>, key: Key) -> Result<Action, WriteError> {
        let _permit = self.permits.acquire().await;
        let (group, members, mut history) = match self.cache.begin_reconcile(&key) {
            Step::Skip => return Ok(Action::await_change()),
            Step::Wait(time) => return Ok(Action::requeue(time)),
            Step::Reconcile(group, members, history) => (group, members, history),
        };
        let pod_group = &group.pod_group;
        if history.replaced_version.as_ref() == Some(&pod_group.resource_version) {
            return Ok(Action::await_change());
        }
        self.metrics.reconciled(pod_group.dialect);

        let obstacle =
            if key.0 == Dialect::Volcano { self.cache.queues().borrow().obstacle(pod_group) } else { None };
        let derived =
            status::derive((pod_group, obstacle), &group.status, history.stage, &members, Timestamp::now());
        if let Some(patch) = &derived.patch {
            if !self.writer.patch_status(pod_group, patch).await? {
                return Ok(Action::await_change());
            }
            history.replaced_version = Some(pod_group.resource_version.clone());
        }
        let message = derived.warning.as_ref().map(|warning| warning.message.clone());
        // A status that is current at the first reconcile is a predecessor's work, and so were the events.
        if history.stage.is_some() || derived.patch.is_some() {
            if let Some(milestone) = derived.milestone {
                self.writer.record_event(pod_group, milestone).await;
            }
            if let Some(warning) = derived.warning
                && history.reported != message
            {
                self.writer.record_event(pod_group, warning).await;
            }
        }
        history.stage = derived.stage;
        history.reported = message;
        self.cache.update(&group, |record| {
            record.history = history;
            record.retries = None;
        });
        Ok(derived.requeue_after.map_or_else(Action::await_change, Action::requeue))
    }

    fn retry(&self, group: &Group, error: &WriteError) -> Action {
        let retry = self.cache.update(group, |record| {
            let first = || Box::new((0, RETRIES.build()));
            let (failures, delays) = &mut **record.retries.get_or_insert_with(first);
            *failures = failures.saturating_add(1);
            (*failures, delays.next().unwrap_or(MAX_RETRY))
        });
        let Some((failures, delay)) = retry else { return Action::await_change() };
        if failures.is_power_of_two() {
            let (object, dialect) = (&group.pod_group.object, group.pod_group.dialect);
            tracing::warn!(failures, "cannot write the status of PodGroup {object} of {dialect}: {error}");
        }
        Action::requeue(delay)
    }
}
