//! The API server as a caller. It shows a client certificate, and names in headers the user on whose behalf it asks.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use axum::http::HeaderMap;
use k8s_openapi::api::core::v1::ConfigMap;
use lockstep_daemon::{http::Peer, tls};
use percent_encoding::percent_decode_str;
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};

use super::User;

/// Where the API server publishes how to recognise it.
pub(super) const NAMESPACE: &str = "kube-system";
pub(super) const CONFIG_MAP: &str = "extension-apiserver-authentication";
const COMMON_NAME: [u64; 4] = [2, 5, 4, 3];

pub(super) struct FrontProxy {
    /// Accepts no client certificate, or one from the proxy's authority.
    pub verifier: Arc<dyn ClientCertVerifier>,
    /// The common names that the proxy's certificate may have. Empty means any.
    allowed_names: Vec<String>,
    username_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

impl FrontProxy {
    pub(super) fn read(config_map: &ConfigMap) -> Result<Self> {
        let text = |key: &str| config_map.data.as_ref()?.get(&format!("requestheader-{key}"));
        let list = |key: &str| -> Result<Vec<String>> {
            let list = text(key).filter(|text| !text.is_empty()).map(|text| serde_json::from_str(text));
            Ok(list
                .transpose()
                .with_context(|| format!("requestheader-{key}"))?
                .flatten()
                .unwrap_or_default())
        };
        let authorities = text("client-ca-file").context(
            "it has no requestheader-client-ca-file, so the API server's aggregation layer is off",
        )?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authorities.as_bytes()).flatten());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider())
            .allow_unauthenticated()
            .build();
        Ok(Self {
            verifier: verifier.context("requestheader-client-ca-file")?,
            allowed_names: list("allowed-names")?,
            username_headers: list("username-headers")?,
            uid_headers: list("uid-headers")?,
            group_headers: list("group-headers")?,
            extra_prefixes: list("extra-headers-prefix")?,
        })
    }

    /// The user that the headers name, if the peer is the proxy.
    pub(super) fn user(&self, peer: &Peer, headers: &HeaderMap) -> Option<User> {
        // On some clusters the same authority signs the certificates of users and kubelets.
        let name = common_name(peer.certificate.as_ref()?);
        if !self.allowed_names.is_empty() && !name.is_some_and(|name| self.allowed_names.contains(&name)) {
            return None;
        }
        let values = |names: &[String]| -> Vec<String> {
            let values =
                names.iter().flat_map(|name| headers.get_all(name)).filter(|value| !value.is_empty());
            values.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned()).collect()
        };
        let mut extra = BTreeMap::new();
        for prefix in &self.extra_prefixes {
            for name in headers.keys() {
                if let Some(key) = name.as_str().strip_prefix(&prefix.to_lowercase()) {
                    let key = percent_decode_str(key).decode_utf8_lossy().into_owned();
                    extra.insert(key, values(&[name.to_string()]));
                }
            }
        }
        Some(User {
            username: values(&self.username_headers).into_iter().next()?,
            uid: values(&self.uid_headers).into_iter().next().unwrap_or_default(),
            groups: values(&self.group_headers),
            extra,
        })
    }
}

/// Of several, the last counts, as in Go.
fn common_name(certificate: &CertificateDer) -> Option<String> {
    let certificate = webpki::EndEntityCert::try_from(certificate).ok()?;
    let subject =
        yasna::construct_der(|der| der.write_sequence(|der| der.next().write_der(certificate.subject())));
    let attribute = |der: yasna::BERReader| {
        der.read_sequence(|der| Ok((der.next().read_oid()?, der.next().read_tagged_der()?)))
    };
    let names =
        yasna::parse_ber(&subject, |der| der.collect_sequence_of(|der| der.collect_set_of(attribute)));
    let (_, value) = names.ok()?.into_iter().flatten().rfind(|(oid, _)| *oid.components() == COMMON_NAME)?;
    value.as_str().map(str::to_owned)
}
