//! Renews the Leases of simulated nodes, as their kubelets would.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use lockstep_tests::*;

const INTERVAL: Duration = Duration::from_millis(500);

/// One node's heartbeat, which ends on drop.
pub(super) struct Heartbeat {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Heartbeat {
    pub(super) fn start(lab: &Lab, node: &str) -> Self {
        let metadata = json!({"name": node, "namespace": "kube-node-lease"});
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata});
        // The controller never notices the renewal of a Lease that it first saw without a time.
        lab.create(&lease.clone().with(renewal()));
        let (client, path) = (lab.client().clone(), lab.path(&lease));
        let (stop, stopped) = channel();
        let thread = std::thread::spawn(move || {
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                client.send("PATCH", &path, &renewal());
            }
        });
        Self { stop, thread: Some(thread) }
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn renewal() -> Value {
    json!({"spec": {"renewTime": format!("{:.6}", jiff::Timestamp::now())}})
}
