//! A cluster of one real node with all of Kubernetes' own parts, so that Deployments run as they do for users.

use std::path::Path;

use serde_json::{Value, json};

use super::{Node, Transport, eventually, relay::Relay};
use crate::{
    CHART_NAMESPACE, Client, Cluster, ControlPlane, Crds, Daemon, Launch, REGISTRY, Tunnel, build_images,
    require, scratch_dir,
};

/// A node with a control plane of its own, every controller and admission plugin, and the default scheduler.
pub struct WholeCluster {
    _tunnel: Tunnel,
    _api_for_pods: Relay,
    /// The node, which has Lockstep's images.
    pub node: Node,
    _components: [Daemon; 2],
    _plane: ControlPlane,
}

impl WholeCluster {
    /// Starts it without CRDs, on containerd 2.1 with NRI.
    pub fn start() -> Self {
        let plane = ControlPlane::start_without(&Crds::None, "");
        let components = [controller_manager(&plane), plane.kube_scheduler("default-scheduler")];
        let cluster = Cluster::new(Client::clone(plane.client()), plane.kubeconfig().to_owned());
        // For port-forwards. Only this node's own network reaches it.
        let kubelet_api = json!({
            "enableServer": true,
            "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"},
        });
        let node = Node::join(cluster, "2.1", Transport::Nri, kubelet_api);
        let whole = Self {
            _tunnel: Tunnel::open(&plane, node.machine.dialler()),
            _api_for_pods: Relay::open_for_pods(&node.machine, plane.kubeconfig()),
            node,
            _components: components,
            _plane: plane,
        };
        whole.load_images(|output| build_images(output).args([REGISTRY]));
        whole
    }

    /// Gives the node the images that a script writes to a folder.
    pub fn load_images(&self, script: impl FnOnce(&Path) -> Launch) {
        let images = scratch_dir();
        script(images.path()).finish().expect("build the images");
        for archive in images.path().read_dir().expect("list the images").flatten() {
            self.node.ctr(&["images", "import", &archive.path().to_string_lossy()]);
        }
    }

    /// The pods of the release.
    pub fn daemons(&self) -> Vec<Value> {
        self.node.cluster().client().list(&format!("/api/v1/namespaces/{CHART_NAMESPACE}/pods"))
    }

    /// Runs Helm. Returns the daemons' pods, once exactly one for each of `components` is left and ready.
    pub fn roll_out(&self, helm: Launch, components: &[&str]) -> Vec<Value> {
        if let Err(output) = helm.args(["--wait"]).finish() {
            for pod in self.daemons() {
                eprintln!("{}\n{:#?}", pod["status"], self.node.log(&pod));
            }
            panic!("helm: {output}");
        }
        eventually("each daemon to run under its own account", || {
            let pods = self.daemons();
            let accounts: Vec<_> = pods.iter().map(|pod| pod["spec"]["serviceAccountName"].clone()).collect();
            let expected = components.iter().map(|component| json!(format!("lockstep-{component}")));
            require(accounts.iter().cloned().eq(expected), accounts)?;
            let is_ready = |pod: &Value| pod["status"]["containerStatuses"][0]["ready"] == true;
            require(pods.iter().all(is_ready), &pods).map(|()| pods)
        })
    }
}

fn controller_manager(plane: &ControlPlane) -> Daemon {
    let kubeconfig = std::fs::read(plane.kubeconfig()).expect("read the lab's kubeconfig");
    let kubeconfig: Value = serde_json::from_slice(&kubeconfig).expect("a kubeconfig in JSON");
    let authority = kubeconfig["clusters"][0]["cluster"]["certificate-authority"].as_str().expect("a path");
    Launch::kubernetes("kube-controller-manager")
        .flag("kubeconfig", plane.kubeconfig().display())
        .flag("root-ca-file", authority)
        // It would create the default folder on the host.
        .flag("flex-volume-plugin-dir", "volume-plugins")
        // A busy machine must not look like a lost node.
        .flag("node-monitor-grace-period", "10m")
        // As an administrator, a controller would pass the admission policy.
        .flag("use-service-account-credentials", true)
        .args(["--leader-elect=false", "--secure-port=0"])
        .quiet()
        .start()
}
