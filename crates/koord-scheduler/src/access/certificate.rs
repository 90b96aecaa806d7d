//! The HTTPS port's certificate: an administrator's files, or one that the replicas make and share.
//!
//! Any replica that finds no usable certificate in the Secret writes one, on condition of the Secret's version, so one
//! of them wins. Each serves what the Secret holds, and keeps the APIService's `caBundle` equal to it.

use std::{convert::Infallible, fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    ByteString, api::core::v1::Secret, kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use lockstep_apis::meta::Key;
use lockstep_daemon::{
    request::{self, RequestError, WRITE_DEADLINE},
    tls, watch,
};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use rustls::{
    RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    sign::CertifiedKey,
};
use serde_json::json;
use tokio::{sync::watch::Sender, time::sleep};

const CHAIN: &str = "tls.crt";
const KEY: &str = "tls.key";
const LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);
const RENEW_BEFORE: SignedDuration = SignedDuration::from_hours(90 * 24);
/// For the clocks of the API server and the other replicas.
const BACKDATE: SignedDuration = SignedDuration::from_hours(24);
const RECHECK: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(5);

pub(super) type Serving = Sender<Option<Arc<CertifiedKey>>>;

pub(super) enum Source {
    Files { chain: PathBuf, key: PathBuf },
    Secret { secret: Key, api_service: String },
}

impl Source {
    /// The certificate to start with. A mistake in the files stops the daemon before it starts work.
    pub(super) fn load(&self) -> Result<Option<Arc<CertifiedKey>>> {
        let Self::Files { chain, key } = self else { return Ok(None) };
        let load = || certified_key(&fs::read(chain)?, &fs::read(key)?);
        let context =
            || format!("cannot use --tls-cert-file {} with its key {}", chain.display(), key.display());
        Ok(Some(load().with_context(context)?.into()))
    }

    /// Keeps `serving` current.
    pub(super) async fn follow(self, client: Client, serving: Serving) {
        if let Self::Secret { secret, api_service } = &self {
            match follow_secret(client, secret, api_service, &serving).await {}
        }
        loop {
            sleep(RECHECK).await;
            match self.load() {
                Ok(current) => _ = serving.send_replace(current),
                Err(error) => tracing::warn!("keeping the last certificate: {error:#}"),
            }
        }
    }
}

async fn follow_secret(client: Client, secret: &Key, api_service: &str, serving: &Serving) -> Infallible {
    let (mut secrets, watch_secret) = watch::latest::<Secret>(&client, &secret.namespace, &secret.name);
    let (mut services, watch_service) = watch::latest::<APIService>(&client, "", api_service);
    let reconcile = async {
        let mut logged_error = None;
        loop {
            let seen = (secrets.borrow_and_update().clone(), services.borrow_and_update().clone());
            let outcome = match seen {
                (Some(Some(secret)), Some(Some(service))) => {
                    reconcile(&client, &secret, &service, serving).await
                }
                (Some(None), _) => {
                    Err(anyhow::anyhow!("the Secret {}/{} does not exist", secret.namespace, secret.name))
                }
                (_, Some(None)) => Err(anyhow::anyhow!("the APIService {api_service} does not exist")),
                _ => Ok(()),
            };
            let pause = if outcome.is_ok() { RECHECK } else { RETRY };
            let text = outcome.err().map(|error| format!("{error:#}"));
            if text != logged_error
                && let Some(text) = &text
            {
                tracing::warn!(
                    "cannot set up the certificate of the aggregated API, and will keep trying: {text}"
                );
            }
            logged_error = text;
            tokio::select! {
                Ok(()) = secrets.changed() => {}
                Ok(()) = services.changed() => {}
                () = sleep(pause) => {}
            }
        }
    };
    let (never, (), ()): (Infallible, _, _) = tokio::join!(reconcile, watch_secret, watch_service);
    never
}

async fn reconcile(
    client: &Client,
    secret: &Secret,
    api_service: &APIService,
    serving: &Serving,
) -> Result<()> {
    let spec = api_service.spec.clone().unwrap_or_default();
    let service = spec.service.context("the APIService names no Service")?;
    let host = format!("{}.{}.svc", service.name.unwrap_or_default(), service.namespace.unwrap_or_default());
    let stored = |key| secret.data.as_ref().and_then(|data| data.get(key)).cloned().unwrap_or_default();
    let (chain, now) = (stored(CHAIN), Timestamp::now());

    let current = certified_key(&chain.0, &stored(KEY).0);
    let Some(current) = current.ok().filter(|current| is_valid(current, &host, now + RENEW_BEFORE)) else {
        let (chain, key) = issue(&host, now)?;
        let patch = json!({
            "metadata": {"resourceVersion": secret.metadata.resource_version},
            "data": {CHAIN: ByteString(chain.into()), KEY: ByteString(key.into())},
        });
        let api =
            Api::<Secret>::namespaced(client.clone(), secret.metadata.namespace.as_deref().unwrap_or(""));
        return write(&api, secret, patch).await;
    };
    serving.send_replace(Some(current.into()));
    if spec.ca_bundle.as_ref() != Some(&chain) {
        let patch = json!({"metadata": {"resourceVersion": api_service.metadata.resource_version}, "spec": {"caBundle": chain}});
        write(&Api::all(client.clone()), api_service, patch).await?;
    }
    Ok(())
}

/// After a conflict, the watch brings what the winner wrote.
async fn write<K>(api: &Api<K>, object: &K, patch: serde_json::Value) -> Result<()>
where
    K: kube::Resource<DynamicType = ()> + Clone + std::fmt::Debug + serde::de::DeserializeOwned,
{
    let (kind, name) = (K::kind(&()), object.meta().name.as_deref().unwrap_or(""));
    match request::within(WRITE_DEADLINE, api.patch(name, &PatchParams::default(), &Patch::Merge(patch)))
        .await
    {
        Ok(_) => tracing::info!("wrote the certificate of the aggregated API to the {kind} {name}"),
        Err(RequestError::Refused(409, _)) => {}
        Err(error) => return Err(error).with_context(|| format!("writing the {kind} {name}")),
    }
    Ok(())
}

fn certified_key(chain: &[u8], key: &[u8]) -> Result<CertifiedKey> {
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?;
    Ok(CertifiedKey::from_der(chain, PrivateKeyDer::from_pem_slice(key)?, &tls::provider())?)
}

/// A self-signed certificate and its key, in PEM. It is its own authority, and can sign nothing else.
fn issue(host: &str, now: Timestamp) -> Result<(String, String)> {
    let mut params = CertificateParams::new([host.to_owned()])?;
    params.distinguished_name.push(DnType::CommonName, "koord-scheduler");
    params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
    params.not_before = std::time::SystemTime::from(now - BACKDATE).into();
    params.not_after = std::time::SystemTime::from(now + LIFETIME).into();
    let key = KeyPair::generate()?;
    Ok((params.self_signed(&key)?.pem(), key.serialize_pem()))
}

/// Whether a client that trusts the chain would accept it from `host` at that time.
fn is_valid(certificate: &CertifiedKey, host: &str, time: Timestamp) -> bool {
    let verify = || -> Result<_> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificate.cert.iter().cloned());
        let time = UnixTime::since_unix_epoch(time.as_duration().unsigned_abs());
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), tls::provider()).build()?;
        Ok(verifier.verify_server_cert(
            certificate.end_entity_cert()?,
            &[],
            &ServerName::try_from(host)?,
            &[],
            time,
        )?)
    };
    verify().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_serves_its_host_with_its_key_until_it_is_due() {
        let now: Timestamp = "2027-01-01T00:00:00Z".parse().unwrap();
        let (chain, key) = issue("a.b.svc", now).unwrap();
        let certificate = certified_key(chain.as_bytes(), key.as_bytes()).unwrap();
        let on_day =
            |host, day: i64| is_valid(&certificate, host, now + SignedDuration::from_hours(24 * day));
        assert_eq!([-2, 0, 364, 366].map(|day| on_day("a.b.svc", day)), [false, true, true, false]);
        assert!(!on_day("a.c.svc", 0));
        assert!(certified_key(chain.as_bytes(), issue("a.b.svc", now).unwrap().1.as_bytes()).is_err());
        assert!(certified_key(b"", b"").is_err());
    }
}
