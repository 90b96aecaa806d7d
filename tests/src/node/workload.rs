//! Pods that really run, and what the kernel and the runtime hold for them.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Node, config::IMAGE, eventually};
use crate::{Objects, Pods, pod, require};

/// A pod for a real node. Its container prints the memory limit that it starts under and its environment, then
/// sleeps.
pub fn workload(name: &str) -> Pods {
    let script = "cat /sys/fs/cgroup/memory/memory.limit_in_bytes; env; echo started; exec sleep 86400";
    pod(name)
        .container(json!({"image": IMAGE, "imagePullPolicy": "Never", "command": ["sh", "-c", script]}))
        .spec(
            json!({"terminationGracePeriodSeconds": 1, "enableServiceLinks": false, "dnsPolicy": "Default"}),
        )
}

/// A pod that runs the command `first`, and then keeps this many threads busy.
pub fn hog(name: &str, threads: usize, first: &str) -> Pods {
    let script = format!("{first}\n{} wait", "while :; do :; done & ".repeat(threads));
    workload(name).container(json!({"command": ["sh", "-c", script]}))
}

impl Node {
    /// Creates pods that are bound to this node.
    pub fn create(&self, pods: &Pods) {
        self.cluster.create(&self.own(pods));
    }

    /// Creates a pod and waits until it runs.
    #[track_caller]
    pub fn run_pod(&self, pod: &Pods) -> Running<'_> {
        self.create(pod);
        self.wait_running(pod)
    }

    /// These pods as [`Node::create`] creates them.
    pub fn own(&self, pods: &Pods) -> Pods {
        pods.clone().namespace(self.name()).on(self.name())
    }

    /// The pod as the API server has it now.
    pub fn read(&self, pod: &Pods) -> Value {
        self.cluster.read(&self.own(pod)).remove(0)
    }

    /// Waits until the pod's container runs.
    #[track_caller]
    pub fn wait_running(&self, pod: &Pods) -> Running<'_> {
        eventually(&format!("{} to run", name(pod)), || {
            let object = self.read(pod);
            self.running(&object).ok_or_else(|| format!("{}\n{:#?}", object["status"], self.warnings(pod)))
        })
    }

    /// The first container of a pod as it was read from the API server, if that runs.
    pub fn running(&self, object: &Value) -> Option<Running<'_>> {
        let status = &object["status"]["containerStatuses"][0];
        let id = status["containerID"].as_str()?.strip_prefix("containerd://")?.to_owned();
        status["state"]["running"].is_object().then(|| Running { node: self, id, object: object.clone() })
    }

    /// The lines that the latest run of a pod's first container has printed.
    pub fn log(&self, object: &Value) -> Vec<String> {
        let [namespace, name, uid] = ["namespace", "name", "uid"].map(|key| text(&object["metadata"][key]));
        let status = &object["status"]["containerStatuses"][0];
        let (container, attempt) = (text(&status["name"]), &status["restartCount"]);
        let path = self.path(&format!("/var/log/pods/{namespace}_{name}_{uid}/{container}/{attempt}.log"));
        let log = fs::read_to_string(path).unwrap_or_default();
        // Each line starts with a time, a stream and a tag.
        log.lines().filter_map(|line| line.splitn(4, ' ').nth(3)).map(str::to_owned).collect()
    }

    /// The pod's Warning events, each as `reason: message`.
    pub fn warnings(&self, pod: &Pods) -> Vec<String> {
        let selector = format!("type=Warning,involvedObject.name={}", name(pod));
        let path = format!("/api/v1/namespaces/{}/events?fieldSelector={selector}", self.name());
        let events = self.cluster.client().list::<Value>(&path);
        events
            .iter()
            .map(|event| format!("{}: {}", text(&event["reason"]), text(&event["message"])))
            .collect()
    }

    /// Waits for a Warning event that has all of these words.
    #[track_caller]
    pub fn wait_warning(&self, pod: &Pods, words: &[&str]) {
        eventually(&format!("a warning with {words:?} on {}", name(pod)), || {
            let warnings = self.warnings(pod);
            require(warnings.iter().any(|warning| words.iter().all(|word| warning.contains(word))), warnings)
        });
    }

    /// Makes kubelet look at the pod again without waiting for its next retry.
    pub fn nudge(&self, pod: &Pods) {
        let annotations = json!({"lab.invalid/nudge": fastrand::u64(..).to_string()});
        self.cluster.patch(&self.own(pod), json!({"metadata": {"annotations": annotations}}));
    }
}

/// A pod's running container.
pub struct Running<'a> {
    node: &'a Node,
    object: Value,
    id: String,
}

impl Running<'_> {
    /// The runtime's id for it.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The OCI spec from which runc created it. Nothing that happened later shows here.
    pub fn spec(&self) -> Value {
        serde_json::from_str(&read(self.bundle("config.json"))).expect("an OCI spec")
    }

    /// The memory limit that its first command saw.
    pub fn first_memory_limit(&self) -> String {
        self.output().swap_remove(0)
    }

    /// A variable of its environment, as it printed it.
    pub fn env(&self, name: &str) -> Option<String> {
        self.output().iter().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
    }

    /// A file in `/proc/PID` of its process.
    pub fn proc_path(&self, file: &str) -> PathBuf {
        self.node.path(&format!("/proc/{}/{file}", read(self.bundle("init.pid"))))
    }

    /// The path of a file of its cgroup, such as `cpu.shares`, or of its pod's, such as `../cpu.shares`.
    pub fn cgroup_path(&self, file: &str) -> PathBuf {
        let controller = file.trim_start_matches("../").split('.').next().unwrap_or_default();
        let cgroup = text(&self.spec()["linux"]["cgroupsPath"]).to_owned();
        self.node.path(&format!("/sys/fs/cgroup/{controller}{cgroup}/{file}"))
    }

    /// The contents of [`Running::cgroup_path`].
    pub fn cgroup(&self, file: &str) -> String {
        read(self.cgroup_path(file))
    }

    /// The CPU time of its pod so far.
    pub fn cpu_time(&self) -> std::time::Duration {
        std::time::Duration::from_nanos(self.cgroup("../cpuacct.usage").parse().expect("nanoseconds"))
    }

    /// Waits until cgroup files have these values, all at once.
    #[track_caller]
    pub fn wait_cgroups(&self, expected: &[(&str, &str)]) {
        eventually(&format!("{} to have {expected:?}", self.object["metadata"]["name"]), || {
            let seen: Vec<_> = expected.iter().map(|(file, _)| self.cgroup(file)).collect();
            require(seen.iter().eq(expected.iter().map(|(_, value)| value)), seen)
        });
    }

    fn bundle(&self, file: &str) -> PathBuf {
        self.node.path(&format!("/run/containerd/io.containerd.runtime.v2.task/k8s.io/{}/{file}", self.id))
    }

    fn output(&self) -> Vec<String> {
        eventually("the container's output", || {
            let lines = self.node.log(&self.object);
            require(lines.iter().any(|line| line == "started"), &lines).map(|()| lines)
        })
    }
}

fn name(pod: &Pods) -> String {
    text(&pod.manifests()[0]["metadata"]["name"]).to_owned()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn read(path: PathBuf) -> String {
    let contents = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    contents.trim_end().to_owned()
}
