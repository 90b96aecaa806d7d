//! The only way out of a node's network: a port on its loopback that leads to the API server.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use super::machine::Machine;
use crate::{block_on, scratch_dir};

pub(super) struct Relay {
    task: JoinHandle<()>,
    home: TempDir,
}

impl Relay {
    /// Leads to the server of `kubeconfig`. A `token` replaces that file's.
    pub(super) fn open(machine: &Machine, kubeconfig: &Path, token: Option<&str>) -> Self {
        Self::open_at((Ipv4Addr::LOCALHOST, 0).into(), machine, kubeconfig, token)
    }

    /// Listens where pods look for the API server.
    pub(super) fn open_for_pods(machine: &Machine, kubeconfig: &Path) -> Self {
        Self::open_at(([10, 0, 0, 1], 443).into(), machine, kubeconfig, None)
    }

    fn open_at(address: SocketAddr, machine: &Machine, kubeconfig: &Path, token: Option<&str>) -> Self {
        let listener = machine.in_network(|| std::net::TcpListener::bind(address));
        let listener = listener.expect("listen inside the node");
        listener.set_nonblocking(true).expect("configure a listener");
        let url = format!("https://{}", listener.local_addr().expect("a bound listener"));

        let text = fs::read(kubeconfig).expect("read the lab's kubeconfig");
        let mut config: Value = serde_json::from_slice(&text).expect("a kubeconfig in JSON");
        let server = std::mem::replace(&mut config["clusters"][0]["cluster"]["server"], url.into());
        let target = server.as_str().and_then(|url| url.strip_prefix("https://")).expect("a URL").to_owned();
        if let Some(token) = token {
            config["users"][0]["user"]["token"] = token.into();
        }
        let home = scratch_dir();
        fs::write(home.path().join("kubeconfig"), config.to_string()).expect("write a kubeconfig");

        let runtime = block_on(async { tokio::runtime::Handle::current() });
        Self { task: runtime.spawn(forward(listener, target)), home }
    }

    /// A kubeconfig for programs on the node.
    pub(super) fn kubeconfig(&self) -> PathBuf {
        self.home.path().join("kubeconfig")
    }

    /// Closes the port and every connection, for good.
    pub(super) fn cut(&self) {
        self.task.abort();
        super::eventually("the relay to close", || crate::require(self.task.is_finished(), "it is open"));
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn forward(listener: std::net::TcpListener, target: String) {
    let listener = TcpListener::from_std(listener).expect("register a listener");
    let mut connections = JoinSet::new();
    while let Ok((mut inside, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let target = target.clone();
        connections.spawn(async move {
            let mut outside = TcpStream::connect(target).await?;
            inside.set_nodelay(true).and(outside.set_nodelay(true))?;
            tokio::io::copy_bidirectional(&mut inside, &mut outside).await
        });
    }
}
