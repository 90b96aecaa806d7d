//! Keeps exactly one connection to the runtime: a second would make the plugin conflict with itself.

use std::{convert::Infallible, io::ErrorKind, path::PathBuf, time::Duration};

use tokio::{
    net::UnixStream,
    time::{Instant, sleep},
};

use crate::{Link, Plugin, session::Session, wire::Connection};

/// Containers start unadjusted while the plugin is away, so a missing socket is polled rather than backed off from.
const ABSENT_POLL: Duration = Duration::from_millis(200);
const SHORTEST_DELAY: Duration = Duration::from_millis(10);
const LONGEST_DELAY: Duration = Duration::from_secs(30);

/// Where and as whom to connect.
#[derive(Debug, Clone)]
pub struct Config {
    pub(crate) socket: PathBuf,
    pub(crate) index: String,
    pub(crate) name: String,
    /// How long the runtime may take to configure the plugin. A connection that lasts this long is redialled at once.
    pub register_timeout: Duration,
    /// The wait after the first connection that fails.
    pub first_delay: Duration,
    /// What each further failure multiplies the wait by.
    pub delay_factor: f64,
    /// The longest wait. More than 30 seconds counts as 30.
    pub delay_cap: Duration,
}

/// An index or a name that runtimes refuse.
#[derive(Debug, thiserror::Error)]
pub enum InvalidIdentity {
    /// The index.
    #[error("the NRI plugin index {0:?} must be two digits")]
    Index(String),
    /// The name.
    #[error("the NRI plugin name {0:?} must consist of letters, digits and _.+-")]
    Name(String),
}

impl Config {
    /// A plugin called `name`. Runtimes consult plugins in the order of their `index`.
    pub fn new(socket: impl Into<PathBuf>, index: &str, name: &str) -> Result<Self, InvalidIdentity> {
        if index.len() != 2 || !index.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(InvalidIdentity::Index(index.into()));
        }
        if name.is_empty()
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.+-".contains(&byte))
        {
            return Err(InvalidIdentity::Name(name.into()));
        }
        Ok(Self {
            socket: socket.into(),
            index: index.into(),
            name: name.into(),
            register_timeout: Duration::from_secs(6),
            first_delay: Duration::from_secs(1),
            delay_factor: 2.0,
            delay_cap: LONGEST_DELAY,
        })
    }

    /// The wait after `failures` earlier failures in a row, before jitter.
    fn delay(&self, failures: u16) -> Duration {
        let seconds = self.first_delay.as_secs_f64() * self.delay_factor.max(1.0).powi(failures.into());
        let delay = Duration::try_from_secs_f64(seconds).unwrap_or(LONGEST_DELAY);
        delay.min(self.delay_cap).clamp(SHORTEST_DELAY, LONGEST_DELAY)
    }
}

/// Serves `plugin` for ever. It connects whenever the socket appears, and again whenever the connection ends.
pub async fn run(config: Config, mut plugin: impl Plugin) -> Infallible {
    let socket = config.socket.display();
    let mut failures = 0u16;
    let mut complaint = None;
    loop {
        let cause = match UnixStream::connect(&config.socket).await {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                plugin.link(Link::Absent);
                if complaint.replace(String::new()).is_none_or(|earlier| !earlier.is_empty()) {
                    tracing::info!(
                        "nothing listens on the NRI socket {socket}; connecting when something does"
                    );
                }
                failures = 0;
                sleep(ABSENT_POLL).await;
                continue;
            }
            Err(error) => error.to_string(),
            Ok(stream) => {
                plugin.link(Link::Down);
                let started = Instant::now();
                let mut session = Session::new(&mut plugin);
                let Err(ended) = session.serve(Connection::new(stream), &config).await;
                if session.synchronized {
                    (failures, complaint) = (0, None);
                    if started.elapsed() >= config.register_timeout {
                        tracing::warn!("lost the NRI connection on {socket}, and reconnecting: {ended}");
                        plugin.link(Link::Down);
                        continue;
                    }
                }
                ended.to_string()
            }
        };
        plugin.link(Link::Down);
        if complaint.as_ref() != Some(&cause) {
            tracing::warn!("no NRI connection on {socket}, and will keep trying: {cause}");
            complaint = Some(cause);
        }
        sleep(config.delay(failures).mul_f64(1.0 + fastrand::f64() / 10.0)).await;
        failures = failures.saturating_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_and_stay_within_bounds() {
        let mut config = Config::new("", "00", "a").unwrap();
        assert_eq!(
            [0, 1, 2, 5, u16::MAX].map(|failures| config.delay(failures).as_secs()),
            [1, 2, 4, 30, 30]
        );
        (config.first_delay, config.delay_factor) = (Duration::ZERO, f64::NAN);
        assert_eq!(config.delay(3), SHORTEST_DELAY);
    }

    #[test]
    fn identities_that_runtimes_refuse_are_refused_first() {
        for (index, name) in [("0", "a"), ("x0", "a"), ("000", "a"), ("00", ""), ("00", "nri/nri.sock")] {
            assert!(Config::new("", index, name).is_err(), "{index} {name}");
        }
    }
}
