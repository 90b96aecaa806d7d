//! Which cluster to connect to, and with whose credentials.

use std::path::{Path, PathBuf};

use http::Uri;
use kube::Config;
use kube::config::{Kubeconfig, KubeconfigError};

use super::ClientError;
use crate::flags::Flags;

#[derive(Debug, PartialEq)]
pub(super) enum Source {
    File(PathBuf),
    Environment,
    Anonymous(Uri),
    InCluster,
}

impl Source {
    pub(super) fn choose(
        flags: &Flags,
        from_file: Option<&Path>,
        in_env: bool,
        in_pod: bool,
    ) -> Result<Self, ClientError> {
        let master = flags.master().map(server_url).transpose()?;
        match (flags.kubeconfig().or(from_file), master) {
            (Some(path), _) => Ok(Self::File(path.to_owned())),
            _ if in_env => Ok(Self::Environment),
            (_, Some(url)) => Ok(Self::Anonymous(url)),
            _ if in_pod => Ok(Self::InCluster),
            _ => Err(ClientError::NoCluster),
        }
    }

    pub(super) fn load(self, master: Option<&str>) -> Result<Config, ClientError> {
        let (origin, kubeconfig) = match self {
            Self::Anonymous(url) => return Ok(Config::new(url)),
            Self::InCluster => return Config::incluster().map_err(ClientError::InCluster),
            Self::File(path) => (path.display().to_string(), Kubeconfig::read_from(&path)),
            Self::Environment => {
                ("named by KUBECONFIG".to_owned(), Kubeconfig::from_env().map(Option::unwrap_or_default))
            }
        };
        let config = kubeconfig.and_then(|mut kubeconfig| {
            // Replaced before loading, so that NO_PROXY is matched against the server that is really used.
            for cluster in kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
                cluster.server = master.map(str::to_owned).or(cluster.server.take());
            }
            Config::try_from(kubeconfig)
        });
        let mut config =
            config.map_err(|error| ClientError::Kubeconfig { origin, problem: problem(&error) })?;
        server_url(&config.cluster_url.to_string())?;
        // A public OIDC client has no secret, and kube refreshes no token without the field.
        if let Some(provider) = &mut config.auth_info.auth_provider {
            provider.config.entry("client-secret".to_owned()).or_default();
        }
        Ok(config)
    }
}

fn problem(error: &KubeconfigError) -> String {
    match error {
        KubeconfigError::ReadConfig(cause, path) => format!("reading {}: {cause}", path.display()),
        // The full message quotes the lines around the mistake, which may hold a token or a key.
        KubeconfigError::Parse(cause) => cause.without_snippet().to_string(),
        other => other.to_string(),
    }
}

fn server_url(text: &str) -> Result<Uri, ClientError> {
    let url = text.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("https" | "http")));
    url.ok_or_else(|| ClientError::Server(text.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::tests::kubeconfig;
    use crate::flags::tests::parse;

    #[test]
    fn the_first_source_given_wins() {
        let choose = |line, file: Option<&str>, in_env, in_pod| {
            Source::choose(&parse(line).unwrap(), file.map(Path::new), in_env, in_pod)
        };
        assert_eq!(choose("--kubeconfig=a", Some("b"), true, true).unwrap(), Source::File("a".into()));
        assert_eq!(choose("", Some("b"), true, true).unwrap(), Source::File("b".into()));
        assert_eq!(choose("", None, true, true).unwrap(), Source::Environment);
        assert!(matches!(choose("--master=http://127.0.0.1:1", None, false, true), Ok(Source::Anonymous(_))));
        assert_eq!(choose("", None, false, true).unwrap(), Source::InCluster);
        assert!(matches!(choose("", None, false, false), Err(ClientError::NoCluster)));
        assert!(matches!(choose("--master=127.0.0.1:1", None, true, true), Err(ClientError::Server(_))));
    }

    #[test]
    fn a_broken_kubeconfig_is_named_but_not_quoted() {
        let file = kubeconfig("users:\n- name: u\n  user:\n    token: hunter2\n   oops: [\n");
        let message = Source::File(file.path().to_owned()).load(None).unwrap_err().to_string();
        assert!(message.contains(file.path().to_str().unwrap()) && !message.contains("hunter2"), "{message}");
    }
}
