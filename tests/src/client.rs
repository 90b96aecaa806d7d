//! Plain HTTP requests to the lab's API server.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use futures::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::runtime::Runtime;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

/// Runs a future on the lab's runtime, which outlives every test because pooled connections do.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .expect("start a runtime")
    });
    RUNTIME.block_on(future)
}

/// An HTTP response.
#[derive(Debug)]
pub struct Response {
    /// The status code.
    pub status: u16,
    /// The body.
    pub body: String,
}

impl Response {
    /// Whether the status is 2xx.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The body, which must be JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// A connection pool to one API server, as its administrator.
#[derive(Clone)]
pub struct Client(kube::Client);

impl Client {
    /// Built by hand, because kube's loaders consult the user's kubeconfig and proxy variables.
    pub(crate) fn new(url: &str, certificate: &Path, token: &str) -> Result<Self, String> {
        let mut config = kube::Config::new(url.parse().expect("a valid URL"));
        config.root_cert_file = Some(certificate.to_owned());
        config.auth_info.token = Some(token.into());
        config.disable_compression = true;
        block_on(async { kube::Client::try_from(config) }).map(Self).map_err(|error| error.to_string())
    }

    /// For a server that has neither TLS nor accounts.
    pub fn plain(url: &str) -> Self {
        let config = kube::Config::new(url.parse().expect("a valid URL"));
        Self(block_on(async { kube::Client::try_from(config) }).expect("make a client"))
    }

    /// For an HTTPS port on loopback whose certificate is for `host`, from an `authority` in PEM.
    pub fn secure(
        port: u16,
        host: &str,
        authority: &str,
        credentials: impl FnOnce(&mut kube::Config),
    ) -> Self {
        let file = tempfile::NamedTempFile::new().expect("make a file");
        std::fs::write(&file, authority).expect("write a certificate");
        let mut config = kube::Config::new(format!("https://127.0.0.1:{port}").parse().expect("a valid URL"));
        config.root_cert_file = Some(file.path().to_owned());
        config.tls_server_name = Some(host.to_owned());
        config.default_retry = false;
        credentials(&mut config);
        Self(block_on(async { kube::Client::try_from(config) }).expect("make a client"))
    }

    /// The underlying client, for watches. Use it inside [`block_on`].
    pub fn kube(&self) -> &kube::Client {
        &self.0
    }

    /// Sends a request, with no body for `Null`. A PATCH is a merge patch. Only transport errors are errors.
    pub fn try_send(&self, method: &str, path: &str, body: &Value) -> Result<Response, String> {
        block_on(self.exchange(method, path, body))
    }

    /// Sends a request that must succeed.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: &Value) -> Response {
        expect_success(method, path, self.try_send(method, path, body))
    }

    /// Reads an object or a list.
    #[track_caller]
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> T {
        let response = self.send("GET", path, &Value::Null);
        serde_json::from_str(&response.body).unwrap_or_else(|error| panic!("GET {path}: {error}"))
    }

    /// Reads the items of a list.
    #[track_caller]
    pub fn list<T: DeserializeOwned>(&self, path: &str) -> Vec<T> {
        #[derive(serde::Deserialize)]
        struct List<T> {
            items: Vec<T>,
        }
        self.get::<List<T>>(path).items
    }

    /// Sends requests that must succeed, in order but with up to `in_flight` at a time.
    pub fn send_all(
        &self,
        method: &str,
        requests: impl IntoIterator<Item = (String, Value)>,
        in_flight: usize,
    ) {
        block_on(futures::stream::iter(requests).for_each_concurrent(in_flight, |(path, body)| async move {
            expect_success(method, &path, self.exchange(method, &path, &body).await);
        }));
    }

    async fn exchange(&self, method: &str, path: &str, body: &Value) -> Result<Response, String> {
        let content_type =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        let request = request.body(body.into()).map_err(|error| error.to_string())?;
        let exchange = async {
            let response = self.0.send(request).await?;
            let status = response.status().as_u16();
            let body = response.into_body().collect_bytes().await?;
            Ok::<_, kube::Error>(Response { status, body: String::from_utf8_lossy(&body).into_owned() })
        };
        let outcome =
            tokio::time::timeout(REQUEST_TIMEOUT, exchange).await.map_err(|error| error.to_string())?;
        outcome.map_err(|error| format!("{error:?}"))
    }
}

#[track_caller]
fn expect_success(method: &str, path: &str, outcome: Result<Response, String>) -> Response {
    match outcome {
        Ok(response) if response.is_success() => response,
        Ok(Response { status, body }) => panic!("{method} {path}: {status} {body}"),
        Err(error) => panic!("{method} {path}: {error}"),
    }
}
