//! Replaces the client when its certificate is about to expire, or the API server refuses its credentials.
//!
//! kube fixes the certificate when it builds a client, and the API server checks it again at every request on a
//! connection. So a new certificate needs a new client, with connections of its own. Requests in flight finish on the old.

use std::{sync::Arc, time::Duration};

use backon::Retryable;
use http::{Request, StatusCode};
use jiff::Timestamp;
use kube::{Client, client::Body, config::AuthInfo};
use tokio::{
    sync::{Notify, watch},
    task::spawn_blocking,
    time::{sleep, timeout},
};

use crate::{
    backoff, error_chain,
    request::{RequestError, within},
};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// Short, since the leader stops writing after 10 s without a renewal of its Lease.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const PLUGIN_DEADLINE: Duration = Duration::from_secs(60);
const CHECK_DEADLINE: Duration = Duration::from_secs(5);

/// Whether a new client could get other credentials. Not with an `auth-provider`, whose newest refresh token only the
/// old client has.
pub(super) fn applies_to(auth: &AuthInfo) -> bool {
    (auth.exec.is_some() || auth.client_certificate.is_some()) && auth.auth_provider.is_none()
}

/// A client that sends through `first`, and later through what `build` returns. `build` may block.
pub(super) fn renewing(
    first: Client,
    build: impl Fn() -> kube::Result<Client> + Send + Sync + 'static,
) -> Client {
    let namespace = first.default_namespace().to_owned();
    let (clients, current) = watch::channel(first);
    let refused = Arc::new(Notify::new());
    tokio::spawn(renew(clients, refused.clone(), Arc::new(build)));
    let send = move |request: Request<Body>| {
        let (client, refused) = (current.borrow().clone(), refused.clone());
        async move {
            let response = client.send(request).await?;
            if response.status() == StatusCode::UNAUTHORIZED {
                refused.notify_one();
            }
            Ok::<_, kube::Error>(response)
        }
    };
    Client::new(tower::service_fn(send), namespace)
}

type Build = Arc<dyn Fn() -> kube::Result<Client> + Send + Sync>;

async fn renew(clients: watch::Sender<Client>, refused: Arc<Notify>, build: Build) {
    loop {
        let expiry = *clients.borrow().valid_until();
        tokio::select! {
            () = half_way_to(expiry) => {}
            () = refused.notified() => {}
            () = clients.closed() => return,
        }
        let mut logged_error = None;
        let renewal = (|| fresh_client(build.clone()))
            .retry(backoff::exponential(SHORTEST_PAUSE, LONGEST_PAUSE))
            .notify(|cause, _| {
                if logged_error.as_ref() != Some(cause) {
                    tracing::warn!(
                        "cannot renew the kubeconfig's credentials, and will keep trying: {cause}"
                    );
                    logged_error = Some(cause.clone());
                }
            });
        let Ok(client) = renewal.await else { continue };
        if logged_error.is_some() || expiry.is_none() || *client.valid_until() != expiry {
            tracing::info!("renewed the kubeconfig's credentials");
        }
        clients.send_replace(client);
        sleep(SHORTEST_PAUSE).await;
    }
}

/// A plugin may hand out one certificate until shortly before its end, so it is asked again at each half of what is left.
async fn half_way_to(expiry: Option<Timestamp>) {
    match expiry.and_then(|time| Duration::try_from(Timestamp::now().duration_until(time)).ok()) {
        Some(left) => sleep(left / 2).await,
        None => std::future::pending().await,
    }
}

async fn fresh_client(build: Build) -> Result<Client, String> {
    let client = timeout(PLUGIN_DEADLINE, spawn_blocking(move || build()))
        .await
        .map_err(|_| format!("the exec plugin has not answered in {} s", PLUGIN_DEADLINE.as_secs()))?
        .map_err(|panic| panic.to_string())?
        .map_err(|error| error_chain(&error))?;
    // If the plugin fails at the wrong moment, kube silently builds a client without a certificate. Every user but the
    // anonymous one may read this path.
    match within(CHECK_DEADLINE, client.list_core_api_versions()).await {
        Err(refusal @ RequestError::Refused(401 | 403, _)) => {
            Err(format!("the new ones are refused: {refusal}"))
        }
        _ => Ok(client),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use http::Response;
    use jiff::SignedDuration;

    use super::*;

    /// It answers every request with this status, and its own name.
    fn client(name: &'static str, status: u16, seconds: Option<i64>) -> Client {
        let serve = move |_: Request<Body>| {
            std::future::ready(Response::builder().status(status).body(Body::from(name.as_bytes().to_vec())))
        };
        let expiry = seconds.map(|seconds| Timestamp::now() + SignedDuration::from_secs(seconds));
        Client::new(tower::service_fn(serve), "default").with_valid_until(expiry)
    }

    async fn answer(client: &Client) -> Option<String> {
        client.request_text(Request::get("/").body(Vec::new()).unwrap()).await.ok()
    }

    #[tokio::test(start_paused = true)]
    async fn the_old_certificate_stays_in_use_until_the_plugin_gives_one_that_works() {
        let runs = AtomicUsize::new(0);
        let renewing =
            renewing(client("old", 200, Some(1000)), move || match runs.fetch_add(1, Ordering::Relaxed) {
                0 => Err(kube::Error::TlsRequired),
                1 => Ok(client("anonymous", 403, None)),
                _ => Ok(client("new", 200, None)),
            });
        let mut answers = Vec::new();
        for _ in 0..5100 {
            answers.push(answer(&renewing).await.unwrap());
            sleep(Duration::from_millis(100)).await;
        }
        assert_eq!([&answers[4990], &answers[5099]], ["old", "new"]);
    }

    #[tokio::test(start_paused = true)]
    async fn refusals_lead_to_new_credentials_but_not_to_a_storm() {
        let runs = Arc::new(AtomicUsize::new(0));
        let counter = runs.clone();
        let renewing = renewing(client("revoked", 401, None), move || {
            let status = if counter.fetch_add(1, Ordering::Relaxed) < 10 { 401 } else { 200 };
            Ok(client("new", status, None))
        });
        let start = tokio::time::Instant::now();
        while answer(&renewing).await.is_none() {
            assert!(start.elapsed() < Duration::from_secs(60));
            sleep(Duration::from_millis(100)).await;
        }
        assert!(start.elapsed() > Duration::from_secs(20), "{runs:?} runs in {:?}", start.elapsed());
    }
}
