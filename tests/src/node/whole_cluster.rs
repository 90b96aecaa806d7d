//! A cluster of one real node with all of Kubernetes' own parts, so that Deployments run as they do for users.

use serde_json::{Value, json};

use super::{Node, Transport, relay::Relay};
use crate::{Client, Cluster, ControlPlane, Crds, Daemon, Launch, REGISTRY, build_images, scratch_dir};

/// A node with a control plane of its own, every controller and admission plugin, and the default scheduler.
pub struct WholeCluster {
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
        let images = scratch_dir();
        build_images(images.path()).args([REGISTRY]).finish().expect("build the images");

        let cluster = Cluster::new(Client::clone(plane.client()), plane.kubeconfig().to_owned());
        let node = Node::join(cluster, "2.1", Transport::Nri, json!({}));
        for archive in images.path().read_dir().expect("list the images").flatten() {
            node.ctr(&["images", "import", &archive.path().to_string_lossy()]);
        }
        let api_for_pods = Relay::open_for_pods(&node.machine, plane.kubeconfig());
        Self { _api_for_pods: api_for_pods, node, _components: components, _plane: plane }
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
        .args(["--leader-elect=false", "--secure-port=0"])
        .quiet()
        .start()
}
