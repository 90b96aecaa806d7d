//! A host made of folders, on which koordlet runs against the real API server without root.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::{Daemon, Launch, PodState, scratch_dir};

/// What kubelet leaves in a cgroup without limits.
const CGROUP_FILES: [(&str, &str); 5] = [
    ("cpu.weight", "1"),
    ("cpu.max", "max 100000"),
    ("memory.max", "max"),
    ("cpuset.cpus", ""),
    ("cgroup.procs", ""),
];

/// A host with eight CPUs, and plain files for cgroup v2.
pub struct Host(TempDir);

impl Host {
    /// A host without pods.
    #[expect(clippy::new_without_default, reason = "making folders is no default value")]
    pub fn new() -> Self {
        let host = Self(scratch_dir());
        host.write("sys/devices/system/cpu/online", "0-7\n");
        host.write("kubelet/cpu_manager_state", r#"{"policyName":"none"}"#);
        host.write("cgroup/cgroup.controllers", "cpuset cpu memory\n");
        host
    }

    /// A path on the host. koordlet has `koordlet.sock` and `hookserver` there, and dials `run/nri/nri.sock`.
    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    /// Starts koordlet as the agent of `node`, and waits until it is ready.
    #[track_caller]
    pub fn koordlet(&self, node: &str, kubeconfig: &Path) -> Daemon {
        let paths = [
            ("runtime-hooks-addr", "koordlet.sock"),
            ("runtime-hooks-host-endpoint", "koordlet.sock"),
            ("runtime-hooks-config-path", "hookserver"),
            ("cgroup-root-dir", "cgroup"),
            ("sys-root-dir", "sys"),
            ("proc-root-dir", "proc"),
            ("dev-root-dir", "dev"),
            ("var-run-root-dir", "run"),
            ("var-lib-kubelet-dir", "kubelet"),
        ];
        let launch =
            Launch::workspace("koordlet").env("NODE_NAME", node).flag("kubeconfig", kubeconfig.display());
        let launch =
            paths.iter().fold(launch, |launch, (flag, file)| launch.flag(flag, self.path(file).display()));
        // A test plays the runtime only when it gets round to it.
        let launch = launch.flag("runtime-hooks-nri-connect-timeout", "2m");
        let koordlet = launch.flag("runtime-hooks-reconcile-interval", "1s").serving_at("addr").start();
        koordlet.wait_status("/readyz", 200);
        koordlet
    }

    /// The cgroup of a best-effort pod, from the hierarchy's root.
    pub fn cgroup(pod: &PodState) -> String {
        format!("/kubepods/besteffort/pod{}", pod.uid)
    }

    /// Creates the pod's cgroup, as kubelet would.
    pub fn admit(&self, pod: &PodState) {
        for (file, text) in CGROUP_FILES {
            self.write(&format!("cgroup{}/{file}", Self::cgroup(pod)), text);
        }
    }

    /// Removes the pod's cgroup.
    pub fn release(&self, pod: &PodState) {
        fs::remove_dir_all(self.path(&format!("cgroup{}", Self::cgroup(pod)))).expect("remove a cgroup");
    }

    /// Reads a file of the pod's cgroup.
    pub fn read(&self, pod: &PodState, file: &str) -> String {
        let text = fs::read_to_string(self.path(&format!("cgroup{}/{file}", Self::cgroup(pod))));
        text.expect("read a cgroup's file").trim().to_owned()
    }

    fn write(&self, file: &str, text: &str) {
        let path = self.path(file);
        fs::create_dir_all(path.parent().expect("a file in a folder")).expect("create a folder");
        fs::write(path, text).expect("write a host's file");
    }
}
