//! Turns each way of getting no answer into one line that says what to do.

use std::time::Duration;

use anyhow::{Error, anyhow};

use super::{Route, connection::Reply};

/// With five replicas, all of these miss the leader once in 600,000 times.
const TRIES_FOR_A_LEADER: u32 = 60;
const TRIES_WHILE_BUSY: u32 = 5;

pub(super) struct Refusal {
    pub error: Error,
    /// How long to wait before another try, if one may help.
    pub pause: Option<Duration>,
}

impl Refusal {
    /// `None` if the scheduler does not know the job. `tries` counts the earlier ones.
    pub(super) fn read(reply: &Reply, route: &Route, tries: u32) -> Option<Self> {
        let (json, message) = (reply.json(), reply.message());
        let is_from_api_server = json["kind"] == "Status";
        let (mut pause, place) = (None, place(route));
        let mut try_another_replica = || {
            pause = (tries < TRIES_FOR_A_LEADER).then(|| Duration::from_millis(2) * tries);
        };
        let error = match (reply.status, route) {
            (401, Route::Proxy { .. }) => {
                anyhow!("the API server does not accept your credentials; log in again")
            }
            (403, Route::Proxy { service, .. }) if is_from_api_server => anyhow!(
                "you may not ask the scheduler: that takes get and create on services/proxy for {}:{} in namespace {}; \
                 ask an administrator to add you to the chart's scheduler.viewers",
                service.name,
                service.port,
                service.namespace,
            ),
            (404, Route::Proxy { .. }) if is_from_api_server => {
                anyhow!("there is no {place}; name the scheduler's with --scheduler-service NAMESPACE/NAME")
            }
            (404, _) if json["message"].is_string() && !is_from_api_server => return None,
            (404, _) => stranger(route),
            (400, _) if !is_from_api_server => anyhow!(message),
            (429, _) => {
                pause = (tries < TRIES_WHILE_BUSY).then(|| Duration::from_secs(1));
                anyhow!("{place} is busy with other questions; try again in a moment")
            }
            (503, Route::Proxy { service, .. }) if message.contains("no endpoints") => anyhow!(
                "no scheduler is ready behind {place}; see kubectl get pods --namespace {}",
                service.namespace
            ),
            (502 | 503, Route::Proxy { .. }) if message.contains("error trying to reach service") => {
                try_another_replica();
                anyhow!(
                    "the API server cannot reach {place} ({message}); let it through any NetworkPolicy or firewall, \
                     or use kubectl port-forward and --scheduler-url"
                )
            }
            (503, Route::Proxy { service, .. }) if message.contains("not leader") => {
                try_another_replica();
                anyhow!(
                    "no replica behind {place} leads; try again, or see kubectl get leases --namespace {}",
                    service.namespace
                )
            }
            (503, Route::Direct { .. }) if message.contains("not leader") => {
                anyhow!(
                    "{place} is a standby; give --scheduler-url the address of the replica that holds the Lease"
                )
            }
            (503, _) => {
                try_another_replica();
                anyhow!("{place} cannot answer yet: {message}")
            }
            (status, _) => anyhow!("{place} failed with status {status}: {message}"),
        };
        Some(Self { error, pause })
    }
}

pub(super) fn unreachable(route: &Route, error: &Error) -> Error {
    let cause = error.root_cause();
    match route {
        Route::Proxy { cluster, .. } => anyhow!(
            "cannot reach {} through the API server at {}: {cause}; see whether kubectl can, and whether a \
             NetworkPolicy keeps the API server from the scheduler",
            place(route),
            cluster.address,
        ),
        Route::Direct { .. } => anyhow!(
            "cannot reach {}: {cause}; check --scheduler-url, and that the scheduler or the port-forward runs",
            place(route)
        ),
    }
}

pub(super) fn stranger(route: &Route) -> Error {
    anyhow!(
        "{} does not answer these questions; check the address, and upgrade Lockstep if it is older",
        place(route)
    )
}

fn place(route: &Route) -> String {
    match route {
        Route::Proxy { service, .. } => format!("Service {}/{}", service.namespace, service.name),
        Route::Direct { scheduler, .. } => format!("the scheduler at {}", scheduler.address),
    }
}
