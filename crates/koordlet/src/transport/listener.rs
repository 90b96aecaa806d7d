//! The socket of the gRPC service, with bounds on what its clients can hold.

use std::{
    collections::VecDeque,
    fs::{self, Permissions},
    io,
    net::{SocketAddr, TcpListener},
    os::unix::{
        fs::{FileTypeExt, PermissionsExt},
        net::UnixListener,
    },
    path::Path,
    time::Duration,
};

use hyper::server::conn::http2;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::JoinHandle,
    time::sleep,
};
use tonic::service::Routes;

/// The proxy needs one. When there are more, the oldest gives way, so that idle clients cannot lock it out.
const MAX_CONNECTIONS: usize = 32;
const MAX_CALLS_PER_CONNECTION: u32 = 128;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A bound socket that belongs to no runtime yet.
pub(crate) enum Listener {
    Unix(UnixListener),
    Tcp(TcpListener),
}

impl Listener {
    /// Replaces the socket of an earlier run, but no other kind of file.
    pub(crate) fn unix(path: &Path) -> io::Result<Self> {
        path.parent().map(fs::create_dir_all).transpose()?;
        if fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket()) {
            fs::remove_file(path)?;
        }
        let listener = UnixListener::bind(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        listener.set_nonblocking(true)?;
        Ok(Self::Unix(listener))
    }

    pub(crate) fn tcp(address: SocketAddr) -> io::Result<Self> {
        lockstep_daemon::http::listen(address).map(Self::Tcp)
    }

    /// Returns only if the socket cannot be registered with the runtime.
    pub(crate) async fn serve(self, routes: Routes) -> io::Result<()> {
        match self {
            Self::Unix(listener) => {
                let listener = tokio::net::UnixListener::from_std(listener)?;
                accept(routes, async || Ok(listener.accept().await?.0)).await
            }
            Self::Tcp(listener) => {
                let listener = tokio::net::TcpListener::from_std(listener)?;
                let next = async || {
                    listener.accept().await.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream))
                };
                accept(routes, next).await
            }
        }
    }
}

async fn accept<S: AsyncRead + AsyncWrite + Send + Unpin + 'static>(
    routes: Routes,
    next: impl AsyncFn() -> io::Result<S>,
) -> io::Result<()> {
    let service = TowerToHyperService::new(routes.prepare());
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.max_concurrent_streams(MAX_CALLS_PER_CONNECTION);
    let mut oldest_first: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let stream = match next().await {
            Ok(stream) => stream,
            // Usually a lack of file descriptors, which passes.
            Err(error) => {
                tracing::warn!("cannot accept a gRPC connection: {error}");
                sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        oldest_first.retain(|task| !task.is_finished());
        if oldest_first.len() >= MAX_CONNECTIONS
            && let Some(oldest) = oldest_first.pop_front()
        {
            oldest.abort();
        }
        let connection = builder.serve_connection(TokioIo::new(stream), service.clone());
        oldest_first.push_back(tokio::spawn(async {
            if let Err(error) = connection.await {
                tracing::debug!("a gRPC connection ended: {error}");
            }
        }));
    }
}
