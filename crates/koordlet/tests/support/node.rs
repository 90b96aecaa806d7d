//! A node in a temporary folder, and the agent on it.

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
    path::PathBuf,
    process::{Child, Command},
};

use lockstep_runtime_hook_api::v1alpha1::runtime_hook_service_client::RuntimeHookServiceClient;
use serde_json::json;
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UnixListener},
};

use super::{Pod, Runtime, api::Api, eventually};

/// What kubelet and runc leave in a cgroup without limits.
const V2_FILES: [(&str, &str); 5] = [
    ("cpu.weight", "1"),
    ("cpu.max", "max 100000"),
    ("memory.max", "max"),
    ("cpuset.cpus", ""),
    ("cgroup.procs", ""),
];

/// It has eight CPUs, and plain files for cgroup v2 until a test replaces them.
pub(crate) struct Node {
    pub api: Api,
    root: TempDir,
}

impl Node {
    pub(crate) async fn new() -> Self {
        let node = Self { api: Api::start().await, root: tempfile::tempdir().unwrap() };
        node.api.annotate_node(json!({}));
        // Without an authority of its own, the client wants the system's, which a bare machine lacks.
        node.write("ca.pem", "");
        let server = format!("http://{}", node.api.address);
        let kubeconfig = json!({
            "clusters": [{"name": "a", "cluster": {"server": server, "certificate-authority": node.path("ca.pem")}}],
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "current-context": "a",
        });
        node.write("kubeconfig", &kubeconfig.to_string());
        node.write("sys/devices/system/cpu/online", "0-7\n");
        node.write("kubelet/cpu_manager_state", r#"{"policyName":"none"}"#);
        node.write("proc/stat", "cpu  0 0 0 0 0 0 0 0\n");
        node.write(
            "proc/meminfo",
            "MemTotal: 9 kB\nMemFree: 9 kB\nMemAvailable: 9 kB\nInactive(file): 0 kB\n",
        );
        node.write("cgroup/cgroup.controllers", "cpuset cpu memory\n");
        node
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.root.path().join(file)
    }

    pub(crate) fn write(&self, file: &str, text: &str) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), text).unwrap();
    }

    pub(crate) fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap().trim().to_owned()
    }

    pub(crate) fn set(&self, cgroup: &str, file: &str, text: &str) {
        self.write(&format!("cgroup/{cgroup}/{file}"), text);
    }

    pub(crate) fn get(&self, cgroup: &str, file: &str) -> String {
        self.read(&format!("cgroup/{cgroup}/{file}"))
    }

    pub(crate) async fn wait(&self, cgroup: &str, file: &str, expected: &str) {
        eventually(async || self.get(cgroup, file), expected).await;
    }

    /// Makes the cgroups of a pod and its container.
    pub(crate) fn make_cgroups(&self, pod: &Pod) {
        for cgroup in [pod.cgroup(), pod.container_cgroup()] {
            V2_FILES.iter().for_each(|(file, text)| self.set(&cgroup, file, text));
        }
    }

    /// Also tells the API server of the pod.
    pub(crate) fn run(&self, pod: &Pod) {
        self.make_cgroups(pod);
        self.api.put("pods", pod.json());
    }

    /// A character device 1:3.
    pub(crate) fn add_device(&self, name: &str) {
        let path = self.path("dev").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        symlink("/dev/null", path).unwrap();
    }

    /// A GPU as NVIDIA's driver shows it. Returns its UUID.
    pub(crate) fn add_gpu(&self, bus: u8, minor: u8) -> String {
        let uuid = format!("GPU-38ab400c-8953-69b1-5460-f70aefd40f{bus:02x}");
        let text = format!(
            "Model: \t\t Tesla T4\nGPU UUID: \t {uuid}\nBus Type: \t PCIe\nDevice Minor: \t {minor}\n"
        );
        self.write(&format!("proc/driver/nvidia/gpus/0000:{bus:02x}:00.0/information"), &text);
        self.add_device(&format!("nvidia{minor}"));
        uuid
    }

    pub(crate) fn listen(&self) -> UnixListener {
        fs::create_dir_all(self.path("run/nri")).unwrap();
        _ = fs::remove_file(self.path("run/nri/nri.sock"));
        UnixListener::bind(self.path("run/nri/nri.sock")).unwrap()
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_koordlet"));
        command.env_clear().env("NODE_NAME", "n1").current_dir(&self.root).arg("-kubeconfig=kubeconfig");
        command.args([
            "-addr=127.0.0.1:0",
            "-runtime-hooks-addr=koordlet.sock",
            "-runtime-hooks-config-path=hookserver",
        ]);
        command.args([
            "-cgroup-root-dir=cgroup",
            "-sys-root-dir=sys",
            "-proc-root-dir=proc",
            "-dev-root-dir=dev",
        ]);
        command.args(["-var-run-root-dir=run", "-var-lib-kubelet-dir=kubelet"]);
        command
            .args([
                "-collect-res-used-interval=100ms",
                "-runtime-hooks-reconcile-interval=50ms",
                "-runtime-hooks-nri-backoff-duration=10ms",
            ])
            .args(args);
        command
    }

    /// Starts the agent, and waits only until it serves.
    pub(crate) async fn spawn(&self, args: &[&str]) -> Koordlet {
        self.spawn_command(self.command(args)).await
    }

    pub(crate) async fn spawn_command(&self, mut command: Command) -> Koordlet {
        let log = self.path("log");
        let child = command.stderr(File::create(&log).unwrap()).spawn().unwrap();
        let mut koordlet =
            Koordlet { child, log, address: String::new(), socket: self.path("koordlet.sock") };
        let address =
            |log: String| Some(log.split_once("serving HTTP address=")?.1.split_once('\n')?.0.to_owned());
        eventually(
            async || address(koordlet.log()).is_some() || koordlet.child.try_wait().unwrap().is_some(),
            true,
        )
        .await;
        koordlet.address = address(koordlet.log()).expect("koordlet to start");
        koordlet
    }

    /// Starts the agent, and waits until it knows the node.
    pub(crate) async fn start(&self, args: &[&str]) -> Koordlet {
        let koordlet = self.spawn(args).await;
        eventually(async || koordlet.fetch("/readyz").await.0, 200).await;
        koordlet
    }

    /// Also starts a runtime, once the agent has found that there is none.
    pub(crate) async fn start_with_nri(&self, args: &[&str]) -> (Koordlet, Runtime) {
        let koordlet = self.start(args).await;
        let mut runtime = Runtime::accept(&self.listen()).await;
        assert_eq!(runtime.synchronize(&[]).await, []);
        (koordlet, runtime)
    }
}

pub(crate) struct Koordlet {
    pub child: Child,
    log: PathBuf,
    address: String,
    socket: PathBuf,
}

impl Koordlet {
    pub(crate) fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub(crate) async fn fetch(&self, path: &str) -> (u16, String) {
        let (mut stream, mut text) = (TcpStream::connect(&self.address).await.unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        stream.read_to_string(&mut text).await.unwrap();
        (text[9..12].parse().unwrap(), text)
    }

    /// The sum of the series of `koordlet_NAME` that contain each of `labels`.
    pub(crate) async fn metric(&self, name: &str, labels: &[&str]) -> i64 {
        let (text, prefix) = (self.fetch("/metrics").await.1, format!("koordlet_{name}{{"));
        let series = text
            .lines()
            .filter(|line| line.starts_with(&prefix) && labels.iter().all(|label| line.contains(label)));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<i64>().unwrap()).sum()
    }

    /// Waits for a whole sweep that begins after now.
    pub(crate) async fn sweep(&self) {
        let before = self.metric("reconciler_sweeps_total", &[]).await;
        eventually(async || self.metric("reconciler_sweeps_total", &[]).await >= before + 2, true).await;
    }

    /// Asserts that the kernel refused no write, and that another sweep finds nothing to do.
    pub(crate) async fn assert_settled(&self) {
        let writes = async |labels| self.metric("resource_update_duration_milliseconds_count", labels).await;
        self.sweep().await;
        let before = writes(&[]).await;
        self.sweep().await;
        assert_eq!((writes(&[]).await, writes(&["failed"]).await), (before, 0));
    }

    pub(crate) async fn grpc(&self) -> RuntimeHookServiceClient<tonic::transport::Channel> {
        RuntimeHookServiceClient::connect(format!("unix://{}", self.socket.display())).await.unwrap()
    }
}

impl Drop for Koordlet {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("koordlet's log:\n{}", self.log());
        }
    }
}
