//! koordlet on a node, as Koordinator's chart runs it.

use std::ops::Deref;
use std::path::Path;

use serde_json::{Value, json};

use super::{Node, Process, Transport, eventually, relay::Relay};
use crate::{Cluster, repository, require, workspace_binary};

const CHART_ARGS: [&str; 6] = [
    "-addr=:9316",
    "-cgroup-root-dir=/host-cgroup/",
    "-feature-gates=BECPUEvict=true,BEMemoryEvict=true,CgroupReconcile=true,Accelerators=true",
    "-runtime-hooks-host-endpoint=/var/run/koordlet/koordlet.sock",
    "--logtostderr=true",
    "--v=4",
];
const CHART_PORT: u16 = 9316;

/// A running koordlet.
pub struct Agent<'a> {
    node: &'a Node,
    process: Process,
    api: Relay,
}

impl Node {
    /// Starts koordlet with the chart's command line and then `args`, and waits until it gets hook calls.
    pub fn agent(&self, args: &[&str]) -> Agent<'_> {
        let agent = self.start_agent(args, true);
        self.machine.in_network(|| agent.wait_status("/readyz", 200));
        agent.wait_connected();
        agent
    }

    /// Starts a koordlet that never reaches the API server, and so knows only what the runtime tells it.
    pub fn agent_without_api(&self) -> Agent<'_> {
        let agent = self.start_agent(&[], false);
        self.machine.in_network(|| agent.wait_status("/healthz", 200));
        agent.wait_connected();
        agent
    }

    fn start_agent(&self, args: &[&str], with_api: bool) -> Agent<'_> {
        let request = json!({"spec": {"expirationSeconds": 86_400}});
        let path = "/api/v1/namespaces/default/serviceaccounts/koordlet/token";
        let token = self.cluster.client().send("POST", path, &request).json();
        let api = Relay::open(&self.machine, self.cluster.kubeconfig(), token["status"]["token"].as_str());
        if !with_api {
            api.cut();
        }
        let kubeconfig = api.kubeconfig();
        let scratch = kubeconfig.ancestors().nth(2).expect("the folder of all scratch folders");
        let launch = (self.machine.launch(Path::new("unshare")).args(["--mount", "bash"]))
            .args([
                &repository().join("tests/src/node/agent-root.sh"),
                &workspace_binary("koordlet"),
                scratch,
            ])
            .args(CHART_ARGS)
            .flag("kubeconfig", kubeconfig.display())
            .args(args)
            .env("NODE_NAME", self.name())
            .serving_on(CHART_PORT);
        Agent { node: self, process: Process::start(launch), api }
    }
}

impl Agent<'_> {
    /// On a node that uses NRI, waits until it is registered with the runtime.
    pub fn wait_connected(&self) {
        if self.node.transport != Transport::Proxy {
            eventually("koordlet to connect over NRI", || {
                let connected = self.metric("koordlet_nri_connected", &[]);
                require(connected == 1.0, connected)
            });
        }
    }

    /// The sum of a metric's series that have all these labels.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.node.machine.in_network(|| self.process.metric(name, labels)).unwrap_or_default()
    }

    /// Waits for a whole pass of its reconciler that begins after now.
    pub fn wait_sweep(&self) {
        let sweeps = || self.metric("koordlet_reconciler_sweeps_total", &[]);
        let before = sweeps();
        eventually("a sweep of the reconciler", || require(sweeps() >= before + 2.0, "none yet"));
    }

    /// Takes the API server away from it for good, so that its reconciler learns of no further pod.
    pub fn cut_off(&self) {
        self.api.cut();
    }
}

impl Deref for Agent<'_> {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

/// Makes an account with no more rights than koordlet is documented to need.
pub(super) fn prepare_cluster(cluster: &Cluster) {
    let rbac = |kind: &str, mut object: Value| {
        object["apiVersion"] = "rbac.authorization.k8s.io/v1".into();
        object["kind"] = kind.into();
        object["metadata"] = json!({"name": "koordlet"});
        object
    };
    let read = ["list", "watch"];
    cluster.create(&[
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "koordlet", "namespace": "default"}}),
        rbac(
            "ClusterRole",
            json!({"rules": [
                {"apiGroups": [""], "resources": ["pods", "nodes"], "verbs": read},
                {"apiGroups": ["slo.koordinator.sh"], "resources": ["nodeslos", "nodemetrics"], "verbs": read},
                {"apiGroups": ["slo.koordinator.sh"], "resources": ["nodemetrics/status"], "verbs": ["patch"]},
                {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]},
                {"apiGroups": ["events.k8s.io"], "resources": ["events"], "verbs": ["create"]},
            ]}),
        ),
        rbac(
            "ClusterRoleBinding",
            json!({
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "koordlet"},
                "subjects": [{"kind": "ServiceAccount", "name": "koordlet", "namespace": "default"}],
            }),
        ),
    ]);
}
