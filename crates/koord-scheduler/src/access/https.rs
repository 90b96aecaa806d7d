//! The HTTPS port, whose TLS settings follow our certificate and the API server's.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use lockstep_daemon::{http::Server, tls};
use rustls::{
    ServerConfig,
    server::WebPkiClientVerifier,
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio::{sync::watch, task::JoinSet};

use super::{
    AccessFlags, Gate,
    front_proxy::{CONFIG_MAP, FrontProxy, NAMESPACE},
    reviews::Reviews,
};

/// A bound port that is not being served yet.
pub(crate) struct Https {
    server: Server,
    pub gate: Gate,
}

impl Https {
    /// `None` unless the flags ask for the port.
    pub(crate) async fn bind(
        flags: &AccessFlags,
        client: &Client,
        tasks: &mut JoinSet<()>,
    ) -> Result<Option<Self>> {
        if flags.lacks_certificate() {
            tracing::warn!(
                "--secure-port and --api-service have no effect without --tls-secret or --tls-cert-file"
            );
        }
        let Some((address, source)) = flags.https() else { return Ok(None) };
        let server = Server::bind(address).await.map_err(|error| error.source);
        let server = server.with_context(|| {
            format!("cannot listen on {address}; choose another with --bind-address and --secure-port")
        })?;

        let (serving, mut certificate) = watch::channel(source.load()?);
        tasks.spawn(source.follow(client.clone(), serving));
        let (recognised, front_proxy) = watch::channel(None);
        if flags.api_group().is_some() {
            tasks.spawn(follow_front_proxy(client.clone(), recognised));
        }
        let (settings, tls) = watch::channel(None);
        let mut proxy = front_proxy.clone();
        tasks.spawn(async move {
            loop {
                let (own, theirs) =
                    (certificate.borrow_and_update().clone(), proxy.borrow_and_update().clone());
                settings.send_replace(own.and_then(|own| tls_settings(own, theirs.as_deref())));
                tokio::select! {
                    Ok(()) = certificate.changed() => {}
                    Ok(()) = proxy.changed() => {}
                    else => return,
                }
            }
        });
        let gate = Gate { front_proxy, reviews: Arc::new(Reviews::new(client)), open: flags.open_paths() };
        Ok(Some(Self { server: server.with_tls(tls), gate }))
    }

    /// The routes must have passed through the [`Gate`].
    pub(crate) fn serve(self, routes: Router, tasks: &mut JoinSet<()>) -> Result<()> {
        tasks.spawn(self.server.serve_apart(routes)?);
        Ok(())
    }
}

/// Without a proxy to recognise, no client certificate is asked for.
fn tls_settings(certificate: Arc<CertifiedKey>, proxy: Option<&FrontProxy>) -> Option<Arc<ServerConfig>> {
    let verifier = proxy.map_or_else(WebPkiClientVerifier::no_client_auth, |proxy| proxy.verifier.clone());
    let settings =
        ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions().ok()?;
    let certificate = Arc::new(SingleCertAndKey::from(certificate));
    Some(Arc::new(settings.with_client_cert_verifier(verifier).with_cert_resolver(certificate)))
}

async fn follow_front_proxy(client: Client, recognised: watch::Sender<Option<Arc<FrontProxy>>>) {
    let (mut latest, watch) = lockstep_daemon::watch::latest::<ConfigMap>(&client, NAMESPACE, CONFIG_MAP);
    let read = async {
        while latest.changed().await.is_ok() {
            let config_map = latest.borrow_and_update().clone().flatten();
            let proxy = config_map.context("it does not exist").and_then(|found| FrontProxy::read(&found));
            if let Err(error) = &proxy {
                tracing::warn!(
                    "the aggregated API cannot recognise the API server by the ConfigMap {NAMESPACE}/{CONFIG_MAP}: {error:#}"
                );
            }
            recognised.send_replace(proxy.ok().map(Arc::new));
        }
    };
    tokio::join!(watch, read);
}
