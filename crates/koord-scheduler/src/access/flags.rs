//! The flags that open routes and set up the HTTPS port. Those that kube-scheduler has are spelled as there.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use lockstep_apis::meta::Key;
use lockstep_daemon::rbac::Rule;

use super::{certificate::Source, front_proxy};

const DEFAULT_SECURE_PORT: u16 = 10259;
const ALWAYS_OPEN: [&str; 4] = ["/healthz", "/livez", "/readyz", "/metrics"];

#[derive(Debug, Clone, clap::Args)]
pub(crate) struct AccessFlags {
    /// Paths that anyone may read, beside the probes and /metrics; one that ends in * is a prefix
    #[arg(long, value_name = "PATHS", value_delimiter = ',', value_parser = open_path)]
    authorization_always_allow_paths: Vec<String>,

    /// Address on which to serve HTTPS; a wildcard means IPv4 and IPv6
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    bind_address: IpAddr,

    /// Port on which to serve HTTPS, given --tls-secret or --tls-cert-file; 0 serves nothing [default: 10259]
    #[arg(long, value_name = "PORT")]
    secure_port: Option<u16>,

    /// The HTTPS port's certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file", conflicts_with = "tls_secret")]
    tls_cert_file: Option<PathBuf>,

    /// The key of that certificate, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,

    /// A Secret in which the replicas keep a certificate of their own making, and put it into the APIService
    #[arg(long, value_name = "NAMESPACE/NAME", requires = "api_service", value_parser = key)]
    tls_secret: Option<Key>,

    /// The APIService behind which to serve the aggregated API, such as v1.visibility.scheduling.lockstep
    #[arg(long, value_name = "v1.GROUP", value_parser = api_service)]
    api_service: Option<String>,
}

impl AccessFlags {
    pub(super) fn open_paths(&self) -> OpenPaths {
        let given = self.authorization_always_allow_paths.iter().cloned();
        OpenPaths(ALWAYS_OPEN.map(str::to_owned).into_iter().chain(given).collect())
    }

    /// Where to serve HTTPS and with which certificate, if at all.
    pub(super) fn https(&self) -> Option<(SocketAddr, Source)> {
        let source = match (&self.tls_secret, &self.tls_cert_file) {
            (Some(secret), _) => {
                Source::Secret { secret: secret.clone(), api_service: self.api_service.clone()? }
            }
            (None, Some(chain)) => {
                Source::Files { chain: chain.clone(), key: self.tls_private_key_file.clone()? }
            }
            (None, None) => return None,
        };
        let port = self.secure_port.unwrap_or(DEFAULT_SECURE_PORT);
        (port != 0).then_some((SocketAddr::new(self.bind_address, port), source))
    }

    /// Whether HTTPS was asked for, and there is no certificate to serve it with.
    pub(super) fn lacks_certificate(&self) -> bool {
        let is_wanted = self.secure_port.map_or(self.api_service.is_some(), |port| port != 0);
        is_wanted && self.https().is_none()
    }

    /// The group of the aggregated API, if that is served.
    pub(crate) fn api_group(&self) -> Option<&str> {
        self.api_service.as_deref()?.strip_prefix("v1.")
    }

    /// The RBAC permissions that the HTTPS port needs.
    pub(crate) fn rbac_rules(&self) -> Vec<Rule> {
        let Some((_, source)) = self.https() else { return Vec::new() };
        let mut rules = vec![
            Rule::on("tokenreviews.authentication.k8s.io").and("create"),
            Rule::on("subjectaccessreviews.authorization.k8s.io").and("create"),
        ];
        if self.api_service.is_some() {
            rules.push(Rule::reading("configmaps").only(front_proxy::NAMESPACE, front_proxy::CONFIG_MAP));
        }
        if let Source::Secret { secret, api_service } = &source {
            rules.push(Rule::reading("secrets").and("patch").only(&secret.namespace, &secret.name));
            rules
                .push(Rule::reading("apiservices.apiregistration.k8s.io").and("patch").only("", api_service));
        }
        rules
    }
}

/// The paths that need no authorization.
#[derive(Clone)]
pub(super) struct OpenPaths(Arc<[String]>);

impl OpenPaths {
    pub(super) fn contains(&self, path: &str) -> bool {
        let path = path.strip_prefix('/').unwrap_or(path);
        let mut patterns = self.0.iter().filter(|pattern| !pattern.is_empty());
        patterns.any(|pattern| {
            let pattern = pattern.strip_prefix('/').unwrap_or(pattern);
            pattern.strip_suffix('*').map_or(pattern == path, |prefix| path.starts_with(prefix))
        })
    }
}

fn open_path(text: &str) -> Result<String, &'static str> {
    if text.strip_suffix('*').unwrap_or(text).contains('*') {
        return Err("a * may stand only at the end of a path");
    }
    Ok(text.to_owned())
}

fn key(text: &str) -> Result<Key, &'static str> {
    match text.split_once('/') {
        Some((namespace, name)) if !namespace.is_empty() && !name.is_empty() => {
            Ok(Key { namespace: namespace.into(), name: name.into() })
        }
        _ => Err("expected NAMESPACE/NAME"),
    }
}

fn api_service(text: &str) -> Result<String, &'static str> {
    let is_legal = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
    match text.strip_prefix("v1.") {
        Some(group) if !group.is_empty() && group.bytes().all(is_legal) => Ok(text.to_owned()),
        _ => Err("expected v1. and the name of an API group"),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::Cli;

    fn parse(line: &str) -> Result<AccessFlags, clap::Error> {
        Cli::try_parse_from(["koord-scheduler"].into_iter().chain(line.split_whitespace()))
            .map(|cli| cli.access)
    }

    #[test]
    fn paths_are_opened_exactly_or_by_prefix_and_the_probes_always() {
        let open = |line: &str, path| parse(line).unwrap().open_paths().contains(path);
        let flag = "--authorization-always-allow-paths";
        for line in ["", &format!("{flag}="), &format!("{flag}=/configz,apis/v1/nodes/*")] {
            assert!(["/healthz", "/livez", "/readyz", "/metrics"].into_iter().all(|path| open(line, path)));
            for path in ["/", "/metrics/", "/configz/x", "/apis/v1/nodes", "/apis/lockstep/v1/jobs"] {
                assert!(!open(line, path), "{line}: {path}");
            }
            assert_eq!([open(line, "/configz"), open(line, "/apis/v1/nodes/a")], [line.contains(','); 2]);
        }
        assert!(open(&format!("{flag}=*"), "/ui/"));
        assert!(parse(&format!("{flag}=/apis/*/nodes")).is_err());
    }

    #[test]
    fn https_needs_a_certificate() {
        assert!(parse("--secure-port=10259 --bind-address=::").unwrap().lacks_certificate());
        assert!(!parse("--secure-port=0").unwrap().lacks_certificate());
        let own = parse("--tls-secret=a/b --api-service=v1.c.d").unwrap();
        assert_eq!((own.https().unwrap().0.port(), own.api_group()), (10259, Some("c.d")));
        for line in ["--tls-secret=a/b", "--tls-cert-file=a", "--api-service=c.d", "--api-service=v1.{x}"] {
            assert!(parse(line).is_err(), "{line}");
        }
    }
}
