//! The `leaderElection` and `clientConnection` sections.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use super::ConfigError;
use super::field::Field;
use crate::duration;

/// How replicas choose the one that schedules.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LeaderElection {
    /// Whether to hold a Lease before scheduling.
    pub leader_elect: bool,
    /// How long a standby waits after the last renewal that it saw.
    pub lease_duration: Duration,
    /// How long the leader goes on without a successful renewal.
    pub renew_deadline: Duration,
    /// The time between renewals.
    pub retry_period: Duration,
    /// The Lease's name.
    pub resource_name: String,
    /// The Lease's namespace.
    pub resource_namespace: String,
}

impl Default for LeaderElection {
    fn default() -> Self {
        Self {
            leader_elect: true,
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
            resource_name: "koord-scheduler".to_owned(),
            resource_namespace: "koordinator-system".to_owned(),
        }
    }
}

impl LeaderElection {
    pub(super) fn read(section: &Field, warnings: &mut Vec<String>) -> Result<Self, ConfigError> {
        section.expect_fields(&[
            "leaderElect",
            "leaseDuration",
            "renewDeadline",
            "retryPeriod",
            "resourceLock",
            "resourceName",
            "resourceNamespace",
        ])?;
        // The two migration locks of older versions include a Lease, so they exclude us and we them.
        let lock = section.get("resourceLock");
        if lock.choice(&["leases", "endpointsleases", "configmapsleases"])?.is_some_and(|it| it != "leases") {
            warnings.push(lock.no_effect("only the Lease is taken"));
        }

        let default = Self::default();
        // Go cannot tell a zero duration from an absent one.
        let period = |name, default| {
            section.get(name).duration().map(|given| given.filter(|it| !it.is_zero()).unwrap_or(default))
        };
        let name = section.get("resourceName").parsed(
            "a name of at most 253 lower-case letters, digits, '-' and '.'",
            |name| {
                (name.len() <= 253 && name.split('.').all(crate::text::is_dns_label)).then(|| name.to_owned())
            },
        )?;
        let namespace = section
            .get("resourceNamespace")
            .parsed("a name of at most 63 lower-case letters, digits and '-'", |name| {
                (name.len() <= 63 && crate::text::is_dns_label(name)).then(|| name.to_owned())
            })?;
        let election = Self {
            leader_elect: section.get("leaderElect").boolean()?.unwrap_or(default.leader_elect),
            lease_duration: period("leaseDuration", default.lease_duration)?,
            renew_deadline: period("renewDeadline", default.renew_deadline)?,
            retry_period: period("retryPeriod", default.retry_period)?,
            resource_name: name.unwrap_or(default.resource_name),
            resource_namespace: namespace.unwrap_or(default.resource_namespace),
        };
        if election.leader_elect {
            election.check_order(section)?;
        }
        Ok(election)
    }

    fn check_order(&self, section: &Field) -> Result<(), ConfigError> {
        for (name, value, shorter_name, shorter) in [
            ("leaseDuration", self.lease_duration, "renewDeadline", self.renew_deadline),
            ("renewDeadline", self.renew_deadline, "retryPeriod", self.retry_period),
        ] {
            if value <= shorter {
                let (value, shorter) = (duration::format(value), duration::format(shorter));
                let problem = format!("{value} must be longer than {shorter_name}, which is {shorter}");
                return Err(section.get(name).error(problem));
            }
        }
        Ok(())
    }

    pub(super) fn to_json(&self) -> Value {
        json!({
            "leaderElect": self.leader_elect,
            "leaseDuration": duration::format(self.lease_duration),
            "renewDeadline": duration::format(self.renew_deadline),
            "retryPeriod": duration::format(self.retry_period),
            "resourceLock": "leases",
            "resourceName": self.resource_name,
            "resourceNamespace": self.resource_namespace,
        })
    }
}

/// How to reach the API server.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct ClientConnection {
    /// The path of a kubeconfig file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubeconfig: Option<String>,
    /// Requests per second, above zero. `None` if the file sets no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qps: Option<f64>,
    /// How many requests may go at once beyond that rate, above zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub burst: Option<u32>,
}

impl ClientConnection {
    pub(super) fn read(section: &Field, warnings: &mut Vec<String>) -> Result<Self, ConfigError> {
        section.expect_fields(&["kubeconfig", "qps", "burst", "contentType", "acceptContentTypes"])?;
        for name in ["contentType", "acceptContentTypes"] {
            let field = section.get(name);
            if field.text()?.is_some_and(|encoding| encoding != "application/json") {
                warnings.push(field.no_effect("requests and replies are always JSON"));
            }
        }
        Ok(Self {
            kubeconfig: section.get("kubeconfig").text()?.map(str::to_owned),
            // To client-go, zero is unset and a negative rate is no limit.
            qps: section.get("qps").number()?.filter(|qps| *qps > 0.0),
            burst: section.get("burst").integer(0..=u32::MAX)?.filter(|burst| *burst > 0),
        })
    }
}
