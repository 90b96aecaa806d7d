//! Builds the client for the API server.
//!
//! The client never retries and puts no deadline on a reply, since watches share it: each caller sets its
//! own timeout and decides what is safe to repeat. Every request in flight takes one connection.

mod perishable;
mod renewal;
mod source;
mod token;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use http::header::{HeaderValue, USER_AGENT};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ClientBuilder, ConfigExt};
use kube::config::InClusterError;
use kube::{Client, Config};
use tower::util::MapRequestLayer;
use tower::{BoxError, ServiceBuilder};

use self::perishable::Perishable;
pub(crate) use self::perishable::SendBy;
use self::source::Source;
use self::token::TokenFile;
use crate::flags::Flags;

/// With these, a watch on a server that vanished fails within a minute.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(30);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
const KEEPALIVE_PROBES: u32 = 3;
/// The kernel drops what the server has not acknowledged after this long, even if we are frozen or dead. Otherwise a
/// bind that was sent into a partition would arrive when that heals, minutes into a successor's term.
#[cfg(target_os = "linux")]
const RETRANSMIT_FOR: Duration = Duration::from_secs(5);

/// Why there is no client.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// Nothing says which cluster to use.
    #[error(
        "no cluster to connect to: pass --kubeconfig FILE or set KUBECONFIG \
         (~/.kube/config is used only when it is named)"
    )]
    NoCluster,
    /// The process runs in a pod that has no usable service account.
    #[error("cannot use the pod's service account: mount its token, or pass --kubeconfig FILE")]
    InCluster(#[source] InClusterError),
    /// A kubeconfig is missing or invalid.
    #[error("cannot load the kubeconfig {origin}: {problem}")]
    Kubeconfig {
        /// The file, or the variable that named it.
        origin: String,
        /// What is wrong, without the file's contents.
        problem: String,
    },
    /// The server's address is not an HTTP URL.
    #[error(
        "the API server's address {0:?} is not a URL such as https://HOST:6443; check --master and the kubeconfig"
    )]
    Server(String),
    /// The user agent is not a valid header value.
    #[error("invalid user agent")]
    UserAgent(#[from] http::header::InvalidHeaderValue),
    /// Certificates, credentials or the proxy are unusable.
    #[error("cannot use the kubeconfig's certificates, credentials or proxy")]
    Build(#[from] kube::Error),
}

/// Builds a client, without contacting the server. Call it inside the Tokio runtime.
///
/// The cluster is the first of `--kubeconfig`, `from_file` (the configuration file's kubeconfig),
/// `KUBECONFIG` and the pod's service account. `--master` replaces a kubeconfig's server; without any
/// kubeconfig it is used with no credentials.
pub fn connect(flags: &Flags, from_file: Option<&Path>, user_agent: &str) -> Result<Client, ClientError> {
    crate::tls::provider();

    let is_set = |variable| std::env::var_os(variable).is_some_and(|value| !value.is_empty());
    let source = Source::choose(flags, from_file, is_set("KUBECONFIG"), is_set("KUBERNETES_SERVICE_HOST"))?;
    let mut config = source.load(flags.master())?;
    config.default_retry = false;
    config.headers.push((USER_AGENT, HeaderValue::from_str(user_agent)?));
    tracing::info!(server = %without_credentials(&config.cluster_url), "using the API server");

    let token = Arc::new(TokenFile::take_from(&mut config.auth_info));
    let first = build(config.clone(), token.clone())?;
    if !renewal::applies_to(&config.auth_info) {
        return Ok(first);
    }
    Ok(renewal::renewing(first, move || build(config.clone(), token.clone())))
}

/// Runs any exec plugin, and reads any certificate's files.
fn build(config: Config, token: Arc<Option<TokenFile>>) -> Result<Client, kube::Error> {
    let authorize = MapRequestLayer::new(move |mut request: http::Request<Body>| {
        if let Some(token) = &*token {
            token.authorize(&mut request);
        }
        request
    });
    // kube's tunnels come only with its own stack, which leaves the socket options at their defaults.
    Ok(match config.proxy_url {
        Some(_) => ClientBuilder::try_from(config)?.with_layer(&authorize).build(),
        None => direct(config, authorize)?,
    })
}

fn without_credentials(url: &Uri) -> &str {
    url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default()
}

/// kube's layers for TLS, credentials and their refresh, over tuned sockets and without a span per request.
fn direct(
    config: Config,
    authorize: MapRequestLayer<
        impl FnMut(http::Request<Body>) -> http::Request<Body> + Clone + Send + 'static,
    >,
) -> Result<Client, kube::Error> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE_IDLE));
    tcp.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
    tcp.set_keepalive_retries(Some(KEEPALIVE_PROBES));
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(RETRANSMIT_FOR));

    let auth = config.auth_layer()?;
    // Only kube's own builder tells when a plugin's certificate expires. It is asked first, so that the certificate
    // which the connector then gets is no older.
    let mut expiry = None;
    if auth.is_none() && config.auth_info.exec.is_some() {
        expiry = *Client::try_from(config.clone())?.valid_until();
    }

    // Outside TLS, so that the connect timeout covers the handshake.
    let mut connector = TimeoutConnector::new(config.rustls_https_connector_with_connector(tcp)?);
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_write_timeout(config.write_timeout);
    let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build::<_, Perishable>(connector);

    let service = ServiceBuilder::new()
        .layer(authorize)
        .layer(config.base_uri_layer())
        .option_layer(auth)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .map_request(Perishable::wrap)
        .service(pool);
    Ok(Client::new(service, config.default_namespace).with_valid_until(expiry))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use http::{HeaderMap, StatusCode};
    use tokio::io::AsyncReadExt;
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::flags::tests::parse;
    use crate::http::Server;

    pub(super) fn kubeconfig(text: &str) -> tempfile::NamedTempFile {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        file
    }

    #[tokio::test]
    async fn a_write_that_is_held_up_past_its_time_is_never_sent() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let flags = parse(&format!("--master=http://{}", listener.local_addr().unwrap())).unwrap();
        let request = http::Request::post("/").extension(SendBy(tokio::time::Instant::now()));
        let client = connect(&flags, None, "daemon/1").unwrap();
        let error = client.request_text(request.body(b"binding".into()).unwrap()).await.unwrap_err();
        assert!(crate::error_chain(&error).contains("held up"), "{error}");

        let mut received = String::new();
        listener.accept().await.unwrap().0.read_to_string(&mut received).await.unwrap();
        assert!(!received.contains("binding"), "{received}");
    }

    #[tokio::test]
    async fn a_request_carries_our_name_and_an_exec_plugins_token_and_is_sent_once() {
        let requests = Arc::new(AtomicUsize::new(0));
        let counter = requests.clone();
        let routes = axum::Router::new().fallback(move |headers: HeaderMap| async move {
            counter.fetch_add(1, Ordering::Relaxed);
            (
                StatusCode::TOO_MANY_REQUESTS,
                format!("{:?} {:?}", headers["user-agent"], headers["authorization"]),
            )
        });
        let server = Server::bind(([127, 0, 0, 1], 0).into()).await.unwrap();
        let flags = parse(&format!("--master=http://{}", server.address())).unwrap();
        tokio::spawn(server.serve(routes, CancellationToken::new()));

        let file = kubeconfig(
            r#"
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1", insecure-skip-tls-verify: true}}]
users:
- name: u
  user:
    exec:
      apiVersion: client.authentication.k8s.io/v1
      interactiveMode: Never
      command: echo
      args: ['{"status": {"token": "fresh", "expirationTimestamp": "2999-01-01T00:00:00Z"}}']
"#,
        );
        let client = connect(&flags, Some(file.path()), "daemon/1").unwrap();
        let Err(kube::Error::Api(status)) = client.apiserver_version().await else { panic!("expected 429") };
        assert_eq!(status.message, r#""daemon/1" "Bearer fresh""#);
        assert_eq!(requests.load(Ordering::Relaxed), 1);
    }
}
