//! The configuration files of containerd, CNI and kubelet.

use serde_json::{Value, json};

use super::{HOOK_TIMEOUT, Transport, asset};

/// The image that `keeper.sh` builds. No registry can have this name.
pub(super) const IMAGE: &str = "lab.invalid/busybox:1";

/// Version 2 of the format, which containerd 1.6 to 2.1 all read.
pub(super) fn containerd(transport: Transport) -> String {
    let (runc, cni) = (asset("node-tools/bin/runc"), asset("node-tools/lib/cni"));
    let without_nri = transport == Transport::Proxy;
    format!(
        r#"version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/run/lab/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = {cni:?}
conf_dir = "/run/lab/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ BinaryName = {runc:?} }}
[plugins."io.containerd.nri.v1.nri"]
disable = {without_nri}
plugin_path = "/run/lab/nri"
plugin_registration_timeout = "{HOOK_TIMEOUT:?}"
plugin_request_timeout = "{HOOK_TIMEOUT:?}"
"#
    )
}

/// A bridge that leads no further than the node.
pub(super) fn network() -> Value {
    let ipam = json!({"type": "host-local", "subnet": "10.88.0.0/16", "routes": [{"dst": "0.0.0.0/0"}]});
    json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "ipam": ipam}]})
}

pub(super) fn kubelet(runtime_socket: &str) -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{runtime_socket}"),
        "cgroupDriver": "cgroupfs",
        "failSwapOn": false,
        "oomScoreAdj": 0,
        "makeIPTablesUtilChains": false,
        "resolvConf": "",
        "volumePluginDir": "/run/lab/volume-plugins",
        "maxPods": 300,
        // The host's disk and memory are no business of this node's.
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": false,
        // Nothing calls kubelet, and koordlet must not need to.
        "enableServer": false,
        "nodeStatusUpdateFrequency": "1s",
        "nodeStatusReportFrequency": "5m",
        "kubeAPIQPS": 500,
        "kubeAPIBurst": 500,
    })
}
