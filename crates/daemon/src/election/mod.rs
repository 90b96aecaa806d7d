//! Leader election on a Lease, which replicas built on client-go can share.
//!
//! A Lease does not fence writes, so safety rests on two clocks that only need to run at about the same
//! rate. The leader stops a renewal deadline after *sending* its last successful renewal. A standby takes
//! over a whole lease duration after *receiving* the last change, or at once if the Lease was released.

mod config;
mod guard;
mod leadership;
mod lock;
mod record;
#[cfg(test)]
mod tests;

use std::time::Duration;

use backon::BackoffBuilder;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use prometheus::{IntGauge, Opts, Registry};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

pub use self::config::ElectionConfig;
pub use self::leadership::Leadership;
use self::lock::{Failure, Lock};
pub use self::record::Observer;
use crate::backoff;

/// A standby reads at least this often, so that it takes a released Lease promptly.
const MAX_POLL_PERIOD: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_millis(200);
/// Releasing is a courtesy that must not hold up an exit.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);
const RELEASE_ATTEMPTS: usize = 3;

/// Why an election could not start, or ended.
#[derive(Debug, thiserror::Error)]
pub enum ElectionError {
    /// The settings are illegal or unsafe.
    #[error("invalid leader election settings: {0}")]
    Config(String),
    /// The registry already has this election's metric.
    #[error("cannot register the leader election metric")]
    Metric(#[from] prometheus::Error),
    /// Another replica may be leading. The process must exit.
    #[error("lost the Lease {lease}: {reason}")]
    Lost {
        /// Its `namespace/name`.
        lease: String,
        /// What happened.
        reason: String,
    },
}

/// This process's part in an election. Dropping it ends the leadership without releasing the Lease.
pub struct Election {
    config: ElectionConfig,
    identity: String,
    lock: Lock,
    leadership: Leadership,
    status: IntGauge,
    /// Whether a claim was ever sent. One can land although its reply never came.
    has_written: bool,
    /// The failure that was last logged, so that a lasting one is logged once.
    failure: Option<Failure>,
}

impl Election {
    /// Validates `config` and registers `leader_election_master_status`. Nothing is sent before
    /// [`run`](Self::run).
    pub fn new(
        client: kube::Client,
        config: ElectionConfig,
        registry: &Registry,
    ) -> Result<Self, ElectionError> {
        config.validate()?;
        let help = "1 if this process is the leader for the named Lease, 0 if it is a standby.";
        let status = IntGauge::with_opts(
            Opts::new("leader_election_master_status", help).const_label("name", &config.name),
        )?;
        registry.register(Box::new(status.clone()))?;
        let election = Self {
            identity: identity(),
            lock: Lock::new(client, &config),
            leadership: Leadership::new(config.lease_duration.saturating_sub(config.renew_deadline)),
            config,
            status,
            has_written: false,
            failure: None,
        };
        if !election.config.enabled {
            election.lead_until(None);
        }
        Ok(election)
    }

    /// The handle for writers.
    pub fn leadership(&self) -> Leadership {
        self.leadership.clone()
    }

    /// Waits for the Lease, for as long as that takes, and then keeps renewing it.
    ///
    /// When `release` is cancelled, it gives the Lease up and returns `Ok`. A standby then starts at once,
    /// so cancel it only **after** every write has been answered. If some write's outcome is unknown, drop
    /// this future instead, and the standby outwaits the Lease.
    ///
    /// # Errors
    ///
    /// [`ElectionError::Lost`], once the Lease names another holder. Unless the election
    /// [resumes](ElectionConfig::resumes), also once the renewal deadline passes.
    pub async fn run(mut self, release: CancellationToken) -> Result<(), ElectionError> {
        if !self.config.enabled {
            release.cancelled().await;
            return Ok(());
        }
        let term = release.run_until_cancelled(async {
            let (lease, sent) = self.acquire().await;
            self.hold(lease, sent).await
        });
        if let Some(reason) = term.await {
            return Err(ElectionError::Lost { lease: self.config.lease(), reason });
        }
        self.step_down();
        if self.has_written {
            let outcome = timeout(RELEASE_TIMEOUT, self.release()).await;
            if let Err(failure) = outcome.unwrap_or(Err(Failure::Timeout(RELEASE_TIMEOUT))) {
                tracing::warn!(
                    "cannot release the Lease {}, so it will expire: {failure}",
                    self.config.lease()
                );
            }
        }
        Ok(())
    }

    /// Returns the Lease as we wrote it, and when that write was sent.
    async fn acquire(&mut self) -> (Lease, Instant) {
        tracing::info!(identity = %self.identity, "competing for the Lease {}", self.config.lease());
        let mut observer = Observer::default();
        let mut last_holder = String::new();
        let backoff = backoff::exponential(FIRST_RETRY, self.config.retry_period);
        let mut delays = backoff.build();
        let mut read_due = Instant::now();
        loop {
            let delay = match self.try_acquire(&mut observer, read_due).await {
                Ok(Attempt::Won(lease, sent)) => {
                    self.failure = None;
                    return (*lease, sent);
                }
                Ok(Attempt::HeldBy(holder)) => {
                    if self.failure.take().is_some() || holder != last_holder {
                        tracing::info!(%holder, "standing by: the Lease {} is held", self.config.lease());
                        last_holder = holder;
                    }
                    delays = backoff.build();
                    let period = self.config.retry_period.min(MAX_POLL_PERIOD);
                    read_due = Instant::now() + period;
                    period
                }
                Err(failure) => {
                    self.log_failure("acquire", failure);
                    delays.next().unwrap_or_default()
                }
            };
            sleep(delay).await;
        }
    }

    async fn try_acquire(&mut self, observer: &mut Observer, read_due: Instant) -> Result<Attempt, Failure> {
        let mut current = self.lock.read().await?;
        let spec = current.as_ref().and_then(|lease| lease.spec.as_ref());
        let now = Instant::now();
        // An outage that delayed this read may also have delayed the leader's renewals and its last writes.
        if now > read_due + self.config.lease_duration / 2 {
            observer.restart_wait(now);
        }
        if let Some(holder) = observer.observe(spec, &self.identity, self.config.lease_duration, now) {
            return Ok(Attempt::HeldBy(holder.to_owned()));
        }
        let note = current.as_mut().and_then(record::take_note);
        let lease = self.claim(current).await?;
        if let Some(note) = note {
            self.leadership.inherit(note);
        }
        Ok(Attempt::Won(Box::new(lease), now))
    }

    /// Leads for as long as renewals succeed, and returns why they no longer do.
    async fn hold(&mut self, mut lease: Lease, mut sent: Instant) -> String {
        self.lead_until(Some(sent + self.config.renew_deadline));
        tracing::info!("acquired the Lease {}, now leading", self.config.lease());
        loop {
            let deadline = sent + self.config.renew_deadline;
            sleep_until(sent + self.config.retry_period).await;
            let renewal = match timeout_at(deadline, self.renew(Some(lease))).await {
                // A timeout prefers a ready reply to its deadline, so a term can have lapsed either way.
                Ok(outcome) if self.leadership.is_valid() => outcome,
                _ if self.config.resumes => self.resume().await,
                _ => Err(self.why_lapsed()),
            };
            (lease, sent) = match renewal {
                Ok(renewed) => renewed,
                Err(reason) => return reason,
            };
            self.lead_until(Some(sent + self.config.renew_deadline));
            if self.failure.take().is_some() {
                tracing::info!("renewed the Lease {} again", self.config.lease());
            }
        }
    }

    /// Our identity is unique, so a Lease that still names it proves that nobody else has led.
    async fn resume(&mut self) -> Result<(Lease, Instant), String> {
        self.status.set(0);
        tracing::warn!(
            "writing nothing until the Lease {} is ours again: {}",
            self.config.lease(),
            self.why_lapsed()
        );
        let renewed = self.renew(None).await?;
        tracing::info!("nobody took the Lease {}, so leading again", self.config.lease());
        Ok(renewed)
    }

    /// Tries until a renewal succeeds or the Lease is no longer ours. Within a term, the caller passes our copy of it
    /// and sets the deadline.
    async fn renew(&mut self, copy: Option<Lease>) -> Result<(Lease, Instant), String> {
        let has_lapsed = copy.is_none();
        let mut delays = backoff::exponential(FIRST_RETRY, self.config.retry_period).build();
        // Usually nobody else has written, and our copy saves a read.
        let mut reading = if copy.is_some() { Ok(copy) } else { self.lock.read().await };
        loop {
            if !has_lapsed && !self.leadership.is_valid() {
                return Err(self.why_lapsed());
            }
            let sent = Instant::now();
            let outcome = match reading {
                Ok(Some(lease)) if holder(&lease) != Some(&self.identity) => {
                    return Err(format!("it is now held by {}", holder(&lease).unwrap_or("nobody")));
                }
                Ok(None) if has_lapsed => return Err("it was deleted after our term had lapsed".to_owned()),
                Ok(current) => self.claim(current).await,
                Err(failure) => Err(failure),
            };
            match outcome {
                Ok(lease) => return Ok((lease, sent)),
                Err(failure) => self.log_failure("renew", failure),
            }
            sleep(delays.next().unwrap_or_default()).await;
            reading = self.lock.read().await;
        }
    }

    fn why_lapsed(&self) -> String {
        let cause = self.failure.as_ref().map(Failure::to_string);
        let cause =
            cause.as_deref().unwrap_or("this process was paused or starved, or others kept writing it");
        format!("it was not renewed within {:?}: {cause}", self.config.renew_deadline)
    }

    async fn claim(&mut self, current: Option<Lease>) -> Result<Lease, Failure> {
        let previous = current.as_ref().and_then(|lease| lease.spec.as_ref());
        let spec = record::claimed(previous, &self.identity, self.config.lease_duration, Timestamp::now());
        self.has_written = true;
        self.lock.write(current, spec).await
    }

    async fn release(&self) -> Result<(), Failure> {
        // A renewal that was abandoned in flight can land between the read and the write.
        for _ in 0..RELEASE_ATTEMPTS {
            let mut ours = self.lock.read().await?.filter(|lease| holder(lease) == Some(&self.identity));
            let Some(spec) = ours.as_ref().and_then(|lease| lease.spec.as_ref()) else { return Ok(()) };
            let spec = record::released(spec, Timestamp::now());
            if let Some(lease) = &mut ours
                && let Some(note) = self.leadership.parting_note()
            {
                record::put_note(lease, note);
            }
            match self.lock.write(ours, spec).await {
                Err(Failure::Conflict) => {}
                outcome => {
                    return outcome.map(|_| tracing::info!("released the Lease {}", self.config.lease()));
                }
            }
        }
        Err(Failure::Conflict)
    }

    fn log_failure(&mut self, action: &str, failure: Failure) {
        // Losing a race is how elections work.
        if failure != Failure::Conflict && self.failure.as_ref() != Some(&failure) {
            tracing::warn!(
                "cannot {action} the Lease {}, and will keep trying: {failure}",
                self.config.lease()
            );
            self.failure = Some(failure);
        }
    }

    fn lead_until(&self, deadline: Option<Instant>) {
        self.status.set(1);
        self.leadership.grant(deadline);
    }

    fn step_down(&self) {
        self.leadership.revoke();
        self.status.set(0);
    }
}

impl Drop for Election {
    fn drop(&mut self) {
        self.step_down();
    }
}

enum Attempt {
    Won(Box<Lease>, Instant),
    HeldBy(String),
}

fn holder(lease: &Lease) -> Option<&str> {
    record::holder(lease.spec.as_ref()?)
}

/// The host's name tells people which pod leads. The random part keeps a restarted process, whose
/// predecessor's writes may be in flight, from taking that predecessor's Lease for its own.
fn identity() -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").or_else(|_| std::env::var("HOSTNAME"));
    // Seeded by the operating system, unlike the generator used for jitter.
    let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id());
    format!("{}_{random:016x}", host.as_deref().map_or("lockstep", str::trim))
}
