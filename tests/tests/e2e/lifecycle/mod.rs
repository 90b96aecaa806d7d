//! The gangs of Kubernetes' own workloads, from start to end, under the real kube-controller-manager.

mod declaring;
mod heartbeats;
mod losses;
mod waits;

use lockstep_tests::*;

/// A cluster with the scheduler and the controllers. Its fields drop in this order.
struct Site {
    scheduler: Scheduler,
    controllers: Daemon,
    lab: Lab,
}

impl Site {
    /// Nodes need no heartbeats here.
    fn new() -> Self {
        Self::with_node_grace("1h")
    }

    /// A node counts as unreachable after this long without a heartbeat.
    fn with_node_grace(grace: &str) -> Self {
        let lab = Lab::new();
        let controllers = lab.workload_controllers().flag("node-monitor-grace-period", grace);
        let controllers =
            controllers.args(["--node-monitor-period=500ms", "--node-eviction-rate=100"]).start();
        Self { scheduler: lab.scheduler(), controllers, lab }
    }

    /// The pods of a workload that have not ended and are not being deleted.
    fn live(&self, workload: &str) -> Vec<PodState> {
        let mut pods = self.pods();
        pods.retain(|pod| pod.labels.get("app").is_some_and(|app| app == workload));
        pods.retain(|pod| !pod.terminating && pod.phase != "Failed");
        pods
    }

    /// Waits until a workload has so many live pods with nodes, and so many that wait for this reason. Returns them.
    #[track_caller]
    fn wait_pods(&self, workload: &str, bound: usize, waiting: usize, reason: &str) -> Vec<PodState> {
        wait_for(&format!("{workload} to have {bound} pods bound and {waiting} saying {reason:?}"), || {
            let pods = self.live(workload);
            let placed = pods.iter().filter(|pod| pod.node.is_some()).count();
            let explained = pods
                .iter()
                .filter(|pod| pod.waiting_reason().is_some_and(|text| text.contains(reason)))
                .count();
            require((placed, explained, pods.len()) == (bound, waiting, bound + waiting), self.pods())
                .map(|()| pods)
        })
    }

    #[track_caller]
    fn wait_whole(&self, workload: &str, size: usize) -> Vec<PodState> {
        self.wait_pods(workload, size, 0, "")
    }
}

impl std::ops::Deref for Site {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

/// Removes what the controllers have left, so that another test can have the cluster.
impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        self.controllers.signal(Signal::KILL);
        self.controllers.wait_exit();
        for pod in self.pods() {
            self.patch(&object(&pod), json!({"metadata": {"finalizers": null}}));
        }
        for (root, plural) in
            [("api/v1", "pods"), ("apis/apps/v1", "replicasets"), ("apis/apps/v1", "controllerrevisions")]
        {
            let path = format!("/{root}/namespaces/{NAMESPACE}/{plural}?gracePeriodSeconds=0");
            self.client().send("DELETE", &path, &Value::Null);
        }
    }
}

/// Stands for a pod that a controller has created.
fn object(pod: &PodState) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod.name, "namespace": pod.namespace}})
}

/// The `reason` of a pod's condition `PodScheduled`.
fn reason(pod: &PodState) -> &str {
    pod.scheduled.as_ref().and_then(|condition| condition.reason.as_deref()).unwrap_or_default()
}
