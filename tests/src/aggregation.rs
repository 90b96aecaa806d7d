//! What the API server needs to reach an aggregated API: a client certificate, and a way to the pods.
//!
//! The way is a Unix socket, as on clusters with Konnectivity. So the API server itself never sends a packet to the
//! address of a pod or a Service, and while no [`Tunnel`] is open it reaches none.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, JoinSet};

use crate::{ControlPlane, Launch, block_on};

/// The common name of the certificate with which the API server asks on its users' behalf.
pub const FRONT_PROXY: &str = "front-proxy-client";
const SOCKET: &str = "tunnel.sock";

/// A certificate authority.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// A new one.
    #[expect(clippy::new_without_default, reason = "making a key is no default value")]
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = KeyPair::generate().expect("make a key");
        Self(CertifiedIssuer::self_signed(params, key).expect("make an authority"))
    }

    /// Its own certificate, in PEM.
    pub fn certificate(&self) -> String {
        self.0.pem()
    }

    /// A certificate for this common name, which is also its host name, and the key. Both are in PEM.
    pub fn issue(&self, name: &str) -> (String, String) {
        let mut params = CertificateParams::new([name.to_owned()]).expect("a host's name");
        params.distinguished_name.push(DnType::CommonName, name);
        let key = KeyPair::generate().expect("make a key");
        (params.signed_by(&key, &self.0).expect("sign a certificate").pem(), key.serialize_pem())
    }
}

/// Adds the flags of the aggregation layer to kube-apiserver's.
pub(crate) fn enable(api_server: Launch, authority: &Authority) -> Launch {
    let (certificate, key) = authority.issue(FRONT_PROXY);
    let connection = json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": SOCKET}}});
    let egress = json!({
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}],
    });
    api_server
        .file("egress-selector-config-file", egress.to_string())
        .file("requestheader-client-ca-file", authority.certificate())
        .file("proxy-client-cert-file", certificate)
        .file("proxy-client-key-file", key)
        .flag("requestheader-allowed-names", FRONT_PROXY)
        .args([
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--requestheader-extra-headers-prefix=X-Remote-Extra-",
            // There is no kube-proxy to serve a Service's address.
            "--enable-aggregator-routing",
            "--kubelet-preferred-address-types=InternalIP",
        ])
}

/// The API server's way to pods and nodes. It closes on drop.
pub struct Tunnel {
    task: JoinHandle<()>,
    socket: PathBuf,
}

type Dial = Arc<dyn Fn(SocketAddr) -> io::Result<std::net::TcpStream> + Send + Sync>;

impl Tunnel {
    /// `dial` connects to whatever stands for an address. It may block, and has a thread to itself.
    pub fn open(
        plane: &ControlPlane,
        dial: impl Fn(SocketAddr) -> io::Result<std::net::TcpStream> + Send + Sync + 'static,
    ) -> Self {
        let socket = plane.api_server().home().join(SOCKET);
        let (listener, runtime) = block_on(async { (UnixListener::bind(&socket), Handle::current()) });
        let task = runtime.spawn(accept(listener.expect("listen for the API server"), Arc::new(dial)));
        Self { task, socket }
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.task.abort();
        let _ = fs::remove_file(&self.socket);
    }
}

async fn accept(listener: UnixListener, dial: Dial) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        connections.spawn(connect(BufReader::new(stream), dial.clone()));
    }
}

/// Serves one HTTP CONNECT.
async fn connect(mut api_server: BufReader<UnixStream>, dial: Dial) -> io::Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && api_server.read_line(&mut head).await? > 0 {}
    let address = head.split(' ').nth(1).unwrap_or("").parse().map_err(io::Error::other)?;
    let (send, dialled) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || send.send(dial(address)));
    let pod = dialled.await.map_err(io::Error::other)??;
    pod.set_nonblocking(true).and(pod.set_nodelay(true))?;
    api_server.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    tokio::io::copy_bidirectional(&mut api_server, &mut TcpStream::from_std(pod)?).await.map(drop)
}
