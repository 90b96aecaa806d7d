//! What the chart's koordlet has of the host, seen from inside its pod.

use std::fs;

use serde_json::Value;

use super::{Node, eventually};
use crate::require;

/// Checks that koordlet's pod has what the default hooks need, and no more.
pub fn check_host_access(node: &Node, pod: &Value) {
    let running = node.running(pod).expect("a running koordlet");
    let mounts = fs::read_to_string(running.proc_path("mountinfo")).unwrap();
    let mut points: Vec<_> = mounts.lines().filter_map(|line| line.split(' ').nth(4)).collect();
    points.retain(|point| point.starts_with("/host-") && !point.starts_with("/host-cgroup/"));
    points.sort_unstable();
    let expected = [
        "/host-cgroup",
        "/host-etc-hookserver",
        "/host-kubelet/pod-resources",
        "/host-var-run-koordlet",
        "/host-var-run/nri",
    ];
    assert_eq!(points, expected);

    let names = |folder: &str| -> Vec<_> {
        let entries = running.proc_path(&format!("root{folder}")).read_dir().unwrap();
        entries.map(|entry| entry.unwrap().file_name()).collect()
    };
    assert_eq!(names("/host-kubelet"), ["pod-resources"]);
    assert_eq!(names("/host-kubelet/pod-resources"), ["kubelet.sock"]);
    // The announcement for the proxy went to a folder of the pod's own.
    assert_eq!(names("/host-etc-hookserver"), ["koordlet.json"]);
    assert!(!node.path("/etc/runtime").exists() && !node.path("/run/koordlet").exists());

    // The pool is known only once kubelet has answered on that socket.
    let metrics = format!("http://{}:9316/metrics", pod["status"]["podIP"].as_str().unwrap());
    eventually("koordlet to know the shared pool", || {
        let text = node.fetch(&metrics)?;
        let is_known =
            |line: &str| line.starts_with("koordlet_cpuset_share_pool_cpu_cores{") && !line.ends_with(" 0");
        require(text.lines().any(is_known), text)
    });
}
