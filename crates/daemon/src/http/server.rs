//! An HTTP/1.1 server on which no client can hold a resource for long.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use backon::BackoffBuilder;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::{ServerConfig, pki_types::CertificateDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::connections::Connections;
use super::limits::{self, REQUEST_TIMEOUT};
use crate::backoff;

const MAX_BUFFER_BYTES: usize = 64 << 10;
/// For a TLS handshake, and for a request's head to arrive, which also bounds how long a connection may idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(20);
/// After this a connection takes no more requests, which bounds a client that never reads its replies.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(300);
/// For the requests in progress at shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

/// The address could not be bound.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}; choose another with --address and --port, or none with --port=0")]
pub struct BindError {
    address: SocketAddr,
    /// Why not.
    pub source: io::Error,
}

/// The TLS settings for the next connection. While there are none, connections are closed.
pub type Tls = watch::Receiver<Option<Arc<ServerConfig>>>;

/// The other end of a connection, which each request has as an extension.
#[derive(Debug, Clone)]
pub struct Peer {
    /// Its address, which for an IPv4 client is never a mapped one.
    pub address: IpAddr,
    /// Its client certificate, which the [`Tls`] settings have accepted.
    pub certificate: Option<Arc<CertificateDer<'static>>>,
}

/// A bound port that is not being served yet.
#[derive(Debug)]
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    tls: Option<Tls>,
}

impl Server {
    /// Binds `address`, so that a port in use stops the daemon before it starts work.
    pub async fn bind(address: SocketAddr) -> Result<Self, BindError> {
        let failed = |source| BindError { address, source };
        let listener = super::listen(address).and_then(TcpListener::from_std).map_err(failed)?;
        Ok(Self { address: listener.local_addr().map_err(failed)?, listener, tls: None })
    }

    /// Makes it serve HTTPS.
    pub fn with_tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// The address that was bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves `routes` for good on a thread of their own, so that no number of clients takes time from the caller's
    /// tasks. The future that it returns completes if that thread ends.
    ///
    /// Each liveness probe passes through the caller's runtime, and so gets no answer while that is stuck.
    pub fn serve_apart(self, routes: Router) -> io::Result<impl Future<Output = ()> + use<>> {
        let main = Handle::current();
        let routes = routes.layer(from_fn(move |request: Request, next: Next| {
            let main = main.clone();
            async move {
                if matches!(request.uri().path(), "/healthz" | "/livez") {
                    _ = main.spawn(async {}).await;
                }
                next.run(request).await
            }
        }));
        let (address, listener, tls) = (self.address, self.listener.into_std()?, self.tls);
        let (running, ended) = oneshot::channel::<()>();
        std::thread::Builder::new().name("http".to_owned()).spawn(move || {
            let _running = running;
            let served = Builder::new_current_thread().enable_all().build().and_then(|runtime| {
                runtime.block_on(async {
                    let server = Self { listener: TcpListener::from_std(listener)?, address, tls };
                    server.serve(routes, CancellationToken::new()).await;
                    Ok(())
                })
            });
            served.unwrap_or_else(|error| tracing::error!(%error, "cannot serve HTTP"));
        })?;
        Ok(async { _ = ended.await })
    }

    /// Serves `routes` until `stop` is cancelled, then gives requests in progress two seconds to finish.
    pub async fn serve(self, routes: Router, stop: CancellationToken) {
        tracing::info!(address = %self.address, "serving {}", if self.tls.is_some() { "HTTPS" } else { "HTTP" });
        let routes = limits::apply(routes);
        let mut connections = Connections::default();
        let backoff = backoff::exponential(Duration::from_millis(10), Duration::from_secs(2));
        let mut delays = backoff.build();

        while let Some(accepted) = stop.run_until_cancelled(self.listener.accept()).await {
            match accepted {
                Ok((stream, client)) => {
                    delays = backoff.build();
                    let peer = Peer { address: client.ip().to_canonical(), certificate: None };
                    connections.add(
                        peer.address,
                        handshake_and_serve(stream, peer, self.tls.clone(), routes.clone(), stop.clone()),
                    );
                }
                // Usually a lack of file descriptors, which passes.
                Err(error) => {
                    tracing::warn!(%error, "cannot accept an HTTP connection");
                    stop.run_until_cancelled(sleep(delays.next().unwrap_or_default())).await;
                }
            }
        }
        drop(self.listener);
        let _ = timeout(SHUTDOWN_GRACE, connections.all_closed()).await;
    }
}

/// Errors are the client's to see: logging them would let anyone fill the log.
async fn handshake_and_serve(
    stream: TcpStream,
    mut peer: Peer,
    tls: Option<Tls>,
    routes: Router,
    stop: CancellationToken,
) {
    // Only latency depends on this.
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else { return serve_connection(stream, peer, routes, stop).await };
    let Some(settings) = tls.borrow().clone() else { return };
    let Ok(Ok(stream)) = timeout(HEAD_TIMEOUT, TlsAcceptor::from(settings).accept(stream)).await else {
        return;
    };
    peer.certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned().map(Arc::new);
    serve_connection(stream, peer, routes, stop).await;
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: Peer,
    routes: Router,
    stop: CancellationToken,
) {
    let routes = routes.map_request(move |mut request: Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(peer.clone());
        request
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_BUFFER_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
    );
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = timeout(MAX_CONNECTION_AGE, stop.cancelled()) => connection.as_mut().graceful_shutdown(),
    }
    let _ = timeout(REQUEST_TIMEOUT, connection).await;
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
    use tokio::time::Instant;

    use super::*;
    use crate::http::connections::MAX_CONNECTIONS;

    fn routes() -> Router {
        Router::new()
            .route("/", get(async || "ok"))
            .route("/big", get(async || "x".repeat(1 << 20)))
            .route("/stuck", get(std::future::pending::<()>))
    }

    async fn loopback() -> Server {
        Server::bind(([127, 0, 0, 1], 0).into()).await.unwrap()
    }

    #[tokio::test]
    async fn a_port_in_use_is_an_error() {
        let taken = loopback().await;
        let error = Server::bind(taken.address()).await.unwrap_err();
        assert!(error.to_string().contains(&taken.address().to_string()));
    }

    #[tokio::test]
    async fn a_wildcard_of_either_family_serves_both() {
        if std::net::TcpListener::bind("[::1]:0").is_err() {
            // The test harness would swallow `eprintln!`.
            let line = b"SKIPPED wildcard addresses: this host has no IPv6 loopback\n";
            return std::io::Write::write_all(&mut std::io::stderr(), line).unwrap();
        }
        for wildcard in ["0.0.0.0:0", "[::]:0"] {
            let server = Server::bind(wildcard.parse().unwrap()).await.unwrap();
            let port = server.address().port();
            let echo = get(async |axum::Extension(peer): axum::Extension<Peer>| peer.address.to_string());
            tokio::spawn(server.serve(Router::new().route("/", echo), CancellationToken::new()));
            for host in ["127.0.0.1", "::1"] {
                let (mut stream, mut reply) =
                    (TcpStream::connect((host, port)).await.unwrap(), String::new());
                stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
                stream.read_to_string(&mut reply).await.unwrap();
                assert!(reply.ends_with(&format!("\r\n\r\n{host}")), "{wildcard}: {reply}");
            }
        }
    }

    #[tokio::test]
    async fn idle_clients_block_neither_a_probe_nor_shutdown() {
        let (server, stop) = (loopback().await, CancellationToken::new());
        let address = server.address();
        let serving = tokio::spawn(server.serve(routes(), stop.clone()));
        let scenario = async {
            let mut idle = Vec::new();
            for _ in 0..MAX_CONNECTIONS {
                idle.push(TcpStream::connect(address).await.unwrap());
                tokio::task::yield_now().await;
            }
            let mut probe = TcpStream::connect(address).await.unwrap();
            probe.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
            let mut reply = String::new();
            probe.read_to_string(&mut reply).await.unwrap();
            assert!(reply.ends_with("\r\n\r\nok"), "{reply}");
            assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0, "the oldest connection is closed");
            stop.cancel();
            serving.await.unwrap();
        };
        timeout(HEAD_TIMEOUT / 2, scenario).await.unwrap();
    }

    #[tokio::test]
    async fn apart_from_a_stuck_runtime_everything_but_liveness_is_served() {
        use std::io::{Read, Write};

        let server = loopback().await;
        let address = server.address();
        let _serving = server.serve_apart(routes().route("/healthz", get("ok"))).unwrap();
        let ask = |path: &str| {
            let mut stream = std::net::TcpStream::connect(address).unwrap();
            write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
            stream
        };
        // Until the next await, this test's runtime is stuck.
        let (mut probe, mut reply) = (ask("/healthz"), String::new());
        ask("/").read_to_string(&mut reply).unwrap();
        assert!(reply.ends_with("ok"), "{reply}");
        probe.set_nonblocking(true).unwrap();
        assert_eq!(probe.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);

        reply.clear();
        TcpStream::from_std(probe).unwrap().read_to_string(&mut reply).await.unwrap();
        assert!(reply.ends_with("ok"), "{reply}");
    }

    #[tokio::test(start_paused = true)]
    async fn every_kind_of_stall_ends() {
        for (request, lasts, reply) in [
            ("", HEAD_TIMEOUT, ""),
            ("GET / HT", HEAD_TIMEOUT, ""),
            ("GET / HTTP/1.1\r\n\r\n", HEAD_TIMEOUT, "HTTP/1.1 200"),
            ("GET /stuck HTTP/1.0\r\n\r\n", REQUEST_TIMEOUT, "HTTP/1.0 504"),
            ("GET /big HTTP/1.0\r\n\r\n", MAX_CONNECTION_AGE + REQUEST_TIMEOUT, "HTTP/1.0 200"),
        ] {
            let (mut client, server) = duplex(1024);
            client.write_all(request.as_bytes()).await.unwrap();
            let start = Instant::now();
            let peer = Peer { address: [127, 0, 0, 1].into(), certificate: None };
            serve_connection(server, peer, limits::apply(routes()), CancellationToken::new()).await;
            assert_eq!(start.elapsed().as_secs(), lasts.as_secs(), "{request:?}");
            let mut received = String::new();
            client.read_to_string(&mut received).await.unwrap();
            assert!(received.starts_with(reply), "{request:?}: {received}");
        }
    }
}
