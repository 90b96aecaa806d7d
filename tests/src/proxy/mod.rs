//! A proxy in front of the real API server that fails as a test tells it to, and records every request.

mod overlay;
mod relay;

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub use self::overlay::overlay;
use crate::{Cluster, Launch, block_on, require, scratch_dir, wait_for};

/// What the proxy does to a request in place of passing it on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// It gets this status in plain text, and never reaches the API server.
    Status(u16),
    /// Its connection closes, and it never reaches the API server.
    Reset,
    /// It takes effect, but its connection closes before the reply.
    LoseReply,
    /// Nothing happens for as long as the client waits.
    Hang,
    /// It goes on after this time, if the client still waits.
    Delay(Duration),
    /// A watch is told, as the API server would tell it, that its version is too old.
    Expire,
}

/// One request.
#[derive(Clone, Debug)]
pub struct Call {
    /// Its method.
    pub method: String,
    /// Its path.
    pub path: String,
    /// Its query.
    pub query: String,
    /// When it arrived.
    pub at: Instant,
    /// The fault that was injected, if any.
    pub fault: Option<Fault>,
    /// What the API server answered, if it has.
    pub status: Option<u16>,
}

impl Call {
    /// Whether it binds a pod.
    pub fn is_bind(&self) -> bool {
        self.path.ends_with("/binding")
    }

    /// Whether it opens a watch.
    pub fn is_watch(&self) -> bool {
        self.query.contains("watch=true")
    }

    /// Whether it is for a Lease.
    pub fn is_election(&self) -> bool {
        self.path.contains("/leases")
    }

    /// Whether it begins a list of all pods.
    pub fn lists_pods(&self) -> bool {
        self.path == "/api/v1/pods" && !self.is_watch() && !self.query.contains("continue=")
    }
}

type Rule = Box<dyn FnMut(&Call) -> Option<Fault> + Send>;

struct Shared {
    /// Without credentials: each request brings its own.
    upstream: kube::Client,
    rule: Mutex<Rule>,
    calls: Mutex<Vec<Call>>,
    /// The indices of the calls whose watches pass nothing on.
    stalled: watch::Sender<Vec<usize>>,
    cut: watch::Sender<()>,
    serves_overlays: AtomicBool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A plain HTTP port on loopback that leads to the API server, until it is dropped.
pub struct Proxy {
    shared: Arc<Shared>,
    task: JoinHandle<()>,
    home: TempDir,
}

impl Cluster {
    /// A proxy that has no fault yet, and whose daemons act as the administrator.
    pub fn proxy(&self) -> Proxy {
        let text = fs::read(self.kubeconfig()).expect("read the lab's kubeconfig");
        let mut kubeconfig: Value = serde_json::from_slice(&text).expect("a kubeconfig in JSON");
        let text = |field: &Value| field.as_str().expect("a complete kubeconfig").to_owned();
        let cluster = &mut kubeconfig["clusters"][0]["cluster"];
        let mut config = kube::Config::new(text(&cluster["server"]).parse().expect("a valid URL"));
        config.root_cert_file = Some(text(&cluster["certificate-authority"]).into());
        config.disable_compression = true;
        config.default_retry = false;

        let shared = Arc::new(Shared {
            upstream: block_on(async { kube::Client::try_from(config) }).expect("build a client"),
            rule: Mutex::new(Box::new(|_| None)),
            calls: Mutex::default(),
            stalled: watch::Sender::default(),
            cut: watch::Sender::new(()),
            serves_overlays: AtomicBool::new(false),
        });
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("listen on loopback");
        cluster["server"] = format!("http://{}", listener.local_addr().expect("a bound listener")).into();
        let runtime = block_on(async { tokio::runtime::Handle::current() });
        let task = runtime.spawn(relay::serve(listener, shared.clone()));

        let proxy = Proxy { shared, task, home: scratch_dir() };
        let user = &mut kubeconfig["users"][0]["user"];
        proxy.set_token(&text(&user["token"]));
        *user = json!({"tokenFile": proxy.home.path().join("token")});
        fs::write(proxy.kubeconfig(), kubeconfig.to_string()).expect("write a kubeconfig");
        proxy
    }
}

impl Proxy {
    /// A kubeconfig that leads through it.
    pub fn kubeconfig(&self) -> PathBuf {
        self.home.path().join("kubeconfig")
    }

    /// A workspace binary with that kubeconfig and an HTTP port, and no other flag.
    pub fn daemon(&self, name: &str) -> Launch {
        Launch::workspace(name).flag("kubeconfig", self.kubeconfig().display()).serving()
    }

    /// Rewrites the token file of its daemons, as kubelet does in a pod.
    pub fn set_token(&self, token: &str) {
        fs::write(self.home.path().join("token"), token).expect("write a token");
    }

    /// From now on, `rule` chooses the fault for each request.
    pub fn inject(&self, rule: impl FnMut(&Call) -> Option<Fault> + Send + 'static) {
        *lock(&self.shared.rule) = Box::new(rule);
    }

    /// Lets every new request pass, and stalled watches go on.
    pub fn heal(&self) {
        self.inject(|_| None);
        self.shared.stalled.send_replace(Vec::new());
    }

    /// From now on, lists and watches show each object with its [`overlay`].
    pub fn serve_overlays(&self) {
        self.shared.serves_overlays.store(true, Ordering::Relaxed);
    }

    /// Closes every connection.
    pub fn cut(&self) {
        self.shared.cut.send_replace(());
    }

    /// Silences the watches that are open and whose paths start with `prefix`, without closing them.
    pub fn stall_watches(&self, prefix: &str) {
        let calls = lock(&self.shared.calls);
        let chosen = |index: &usize| calls[*index].is_watch() && calls[*index].path.starts_with(prefix);
        self.shared.stalled.send_replace((0..calls.len()).filter(chosen).collect());
    }

    /// The requests so far that `wanted` chooses, in order.
    pub fn calls(&self, wanted: impl Fn(&Call) -> bool) -> Vec<Call> {
        lock(&self.shared.calls).iter().filter(|call| wanted(call)).cloned().collect()
    }

    /// Waits until there have been at least `count` such requests.
    #[track_caller]
    pub fn wait_calls(&self, count: usize, wanted: impl Fn(&Call) -> bool) -> Vec<Call> {
        wait_for(&format!("{count} requests of a kind"), || {
            let calls = self.calls(&wanted);
            require(calls.len() >= count, &calls).map(|()| calls)
        })
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}
