//! Blocking HTTP requests to one server.

use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use http::{Method, Request, Uri, header};
use http_body_util::{BodyExt, Limited};
use kube::{Client, Config};
use lockstep_apis::text::clip;
use serde_json::Value;
use tokio::runtime::{self, Runtime};

const MAX_REPLY_BYTES: usize = 256 << 20;

pub(super) struct Connection {
    /// The server's host and port, without any password.
    pub address: String,
    client: Client,
    runtime: Runtime,
}

pub(super) struct Reply {
    pub status: u16,
    pub body: Vec<u8>,
    pub is_from_standby: bool,
}

impl Reply {
    pub(super) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// What an error says, be it in JSON or in plain text.
    pub(super) fn message(&self) -> String {
        let text = String::from_utf8_lossy(&self.body);
        clip(self.json()["message"].as_str().or(text.lines().next()).unwrap_or("").trim(), 600)
    }
}

impl Connection {
    pub(super) fn new(mut config: Config) -> Result<Self> {
        #[expect(deprecated, reason = "ring is the provider that kube builds")]
        let provider = rustls::crypto::ring::default_provider();
        // This fails only if a provider is installed already.
        let _ = provider.install_default();
        config.default_retry = false;
        config.read_timeout = None;

        let authority = config.cluster_url.authority().map_or("", |authority| authority.as_str());
        let address = authority.rsplit('@').next().unwrap_or("").to_owned();
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let client = runtime
            .block_on(async { Client::try_from(config) })
            .context("cannot use the kubeconfig's certificates or credentials; see whether kubectl can")?;
        Ok(Self { address, client, runtime })
    }

    pub(super) fn anonymous(url: &Uri) -> Result<Self> {
        let mut config = Config::new(url.clone());
        // Plain HTTP must work on a machine that trusts no authority.
        config.root_cert = (url.scheme_str() == Some("http")).then(Vec::new);
        Self::new(config)
    }

    /// The context's namespace.
    pub(super) fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub(super) fn send(&self, method: Method, path: &str, body: &[u8], deadline: Instant) -> Result<Reply> {
        let request = (Request::builder().method(method).uri(path))
            .header(header::USER_AGENT, concat!("kubectl-gang/", env!("CARGO_PKG_VERSION")))
            .header(header::CONTENT_TYPE, "application/json")
            .body(body.to_vec().into())?;
        let exchange = async {
            let (head, body) = self.client.send(request).await?.into_parts();
            let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(|error| anyhow!(error))?;
            let is_from_standby = head.headers.get("lockstep-leader").is_some_and(|leads| leads == "false");
            Ok(Reply { status: head.status.as_u16(), body: body.to_bytes().into(), is_from_standby })
        };
        let timed = self.runtime.block_on(async { tokio::time::timeout_at(deadline.into(), exchange).await });
        timed.unwrap_or_else(|_| Err(anyhow!("no answer within --request-timeout")))
    }
}
