//! koordlet against the kernel's own rules, on whichever cgroup version it has. These tests need root, so they run only
//! with `--ignored`. Each makes a cgroup of its own and gives the agent that one as the root.
//!
//! On v2, `LOCKSTEP_CGROUP_ROOT` names a cgroup whose children get the cpu, cpuset and memory controllers. On v1 the
//! new cgroups are children of the test's own.

mod support;

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::json;
use support::{Node, Pod, eventually};

#[derive(Clone, Copy)]
enum File {
    Shares,
    Quota,
    Burst,
    Memory,
    CpuSet,
}

struct Kernel {
    node: Node,
    v2: bool,
    /// The test's cgroup in each hierarchy.
    roots: Vec<PathBuf>,
}

impl Kernel {
    async fn new() -> Self {
        let node = Node::new().await;
        let name = format!("lockstep-test{}", node.path("").file_name().unwrap().display());
        node.write("sys/devices/system/cpu/online", "0-1");
        fs::remove_dir_all(node.path("cgroup")).unwrap();
        let v2 = Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
        let mut roots = Vec::new();
        if v2 {
            roots.push(
                Path::new(&std::env::var_os("LOCKSTEP_CGROUP_ROOT").expect("LOCKSTEP_CGROUP_ROOT"))
                    .join(&name),
            );
            symlink(&roots[0], node.path("cgroup")).unwrap();
        } else {
            fs::create_dir(node.path("cgroup")).unwrap();
            let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
            for controller in ["cpu", "cpuacct", "cpuset", "memory"] {
                let mut entries =
                    memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
                let (_, own) =
                    entries.find(|(names, _)| names.split(',').any(|name| name == controller)).unwrap();
                roots.push(format!("/sys/fs/cgroup/{controller}{own}/{name}").into());
                symlink(roots.last().unwrap(), node.path("cgroup").join(controller)).unwrap();
            }
        }
        Self { node, v2, roots }
    }

    /// Makes a pod's cgroups as kubelet and runc would.
    fn make(&self, pod: &Pod) {
        for root in &self.roots {
            let leaf = root.join(pod.container_cgroup());
            let missing: Vec<_> =
                leaf.ancestors().take_while(|path| path.starts_with(root) && !path.exists()).collect();
            for path in missing.into_iter().rev() {
                fs::create_dir(path).unwrap();
                if self.v2 {
                    fs::write(path.join("cgroup.subtree_control"), "+cpu +cpuset +memory").unwrap();
                } else if path.join("cpuset.cpus").exists() {
                    for file in ["cpuset.cpus", "cpuset.mems"] {
                        fs::write(path.join(file), fs::read(path.with_file_name(file)).unwrap()).unwrap();
                    }
                }
            }
        }
    }

    fn run(&self, pod: &Pod) {
        self.make(pod);
        self.node.api.put("pods", pod.json());
    }

    fn path(&self, cgroup: &str, file: File) -> PathBuf {
        let (v1, v2) = match file {
            File::Shares => ("cpu.shares", "cpu.weight"),
            File::Quota => ("cpu.cfs_quota_us", "cpu.max"),
            File::Burst => ("cpu.cfs_burst_us", "cpu.max.burst"),
            File::Memory => ("memory.limit_in_bytes", "memory.max"),
            File::CpuSet => ("cpuset.cpus", "cpuset.cpus"),
        };
        let (controller, name) = if self.v2 { ("", v2) } else { (v1.split('.').next().unwrap(), v1) };
        self.node.path("cgroup").join(controller).join(cgroup).join(name)
    }

    fn set(&self, cgroup: &str, file: File, value: &str) {
        fs::write(self.path(cgroup, file), value).unwrap();
    }

    /// The file's first word, with every spelling of no limit as `max`.
    fn get(&self, cgroup: &str, file: File) -> String {
        let text = fs::read_to_string(self.path(cgroup, file)).unwrap();
        let word = text.split_whitespace().next().unwrap_or_default();
        if word == "-1" || word.starts_with("92233720368") { "max".into() } else { word.into() }
    }

    /// Waits for a value in both the pod's cgroup and its container's.
    async fn wait(&self, pod: &Pod, file: File, expected: &str) {
        eventually(
            async || [pod.cgroup(), pod.container_cgroup()].map(|cgroup| self.get(&cgroup, file)),
            [expected; 2],
        )
        .await;
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        fn remove(cgroup: &Path) {
            let children = fs::read_dir(cgroup).into_iter().flatten().flatten().map(|entry| entry.path());
            children.filter(|path| path.is_dir()).for_each(|child| remove(&child));
            _ = fs::remove_dir(cgroup);
        }
        self.roots.iter().for_each(|root| remove(root));
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn values_are_accepted_and_read_back_as_equal_under_both_drivers() {
    for systemd in [false, true] {
        let kernel = Kernel::new().await;
        // The kernel rounds this limit down to whole pages.
        let [batch, pinned, shared] =
            [Pod::batch("a", 500, "67109000"), Pod::pinned("b", "1"), Pod::sensitive("c", 1)]
                .map(|pod| pod.under_systemd(systemd));
        [&batch, &pinned, &shared].into_iter().for_each(|pod| kernel.run(pod));
        kernel.set(&pinned.cgroup(), File::Quota, "100000");
        kernel.set(&pinned.container_cgroup(), File::Quota, "100000");
        let koordlet = kernel.node.start(&[]).await;

        kernel.wait(&batch, File::Shares, if kernel.v2 { "20" } else { "512" }).await;
        kernel.wait(&batch, File::Quota, "50000").await;
        kernel.wait(&batch, File::Memory, "67108864").await;
        kernel.wait(&pinned, File::Quota, "max").await;
        koordlet.assert_settled().await;
        assert_eq!(
            [&pinned, &shared].map(|pod| kernel.get(&pod.container_cgroup(), File::CpuSet)),
            ["1", "0"]
        );
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn limits_move_up_down_and_away_without_a_refused_write() {
    let (kernel, pod) = (Kernel::new().await, Pod::batch("a", 500, "64Mi"));
    kernel.run(&pod);
    let koordlet = kernel.node.start(&[]).await;
    kernel.wait(&pod, File::Memory, "67108864").await;
    // runc sets this on v1, and the memory limit cannot pass it.
    let with_swap =
        kernel.path(&pod.container_cgroup(), File::Memory).with_file_name("memory.memsw.limit_in_bytes");
    if with_swap.exists() {
        fs::write(with_swap, "67108864").unwrap();
    }
    for (millicores, memory, quota, bytes) in
        [(2000, "128Mi", "200000", "134217728"), (1, "0", "1000", "max"), (0, "32Mi", "max", "33554432")]
    {
        kernel.run(&Pod::batch("a", millicores, memory));
        kernel.wait(&pod, File::Quota, quota).await;
        kernel.wait(&pod, File::Memory, bytes).await;
    }
    koordlet.assert_settled().await;
}

/// As in the chart's pod. With `nsdelegate`, v2 keeps it from writing to its own container's cgroup.
#[tokio::test]
#[ignore = "needs root"]
async fn an_agent_in_a_cgroup_namespace_sets_other_pods_and_settles() {
    // With the pinned pod, they request the node's two CPUs.
    let (kernel, own, other) = (Kernel::new().await, Pod::sensitive("a", 0), Pod::sensitive("b", 1));
    [&own, &other, &Pod::pinned("c", "1")].into_iter().for_each(|pod| kernel.run(pod));
    let beside = |name| kernel.path(&own.container_cgroup(), File::CpuSet).with_file_name(name);
    if kernel.v2 {
        fs::write(beside("cgroup.subtree_control"), "-cpu -cpuset -memory").unwrap();
    }
    let (plain, mut confined) = (kernel.node.command(&[]), Command::new("sh"));
    confined.args(["-c", r#"echo $$ >"$0" && exec /usr/bin/unshare --cgroup "$@""#]);
    confined.arg(beside("cgroup.procs")).arg(plain.get_program()).args(plain.get_args());
    confined.env("NODE_NAME", "n1").current_dir(kernel.node.path(""));
    let koordlet = kernel.node.spawn_command(confined).await;

    eventually(async || kernel.get(&other.container_cgroup(), File::CpuSet), "0").await;
    koordlet.assert_settled().await;
}

/// koordinator-sh/koordinator#2778
#[tokio::test]
#[ignore = "needs root"]
async fn a_quota_falls_below_the_burst() {
    let (kernel, pod) = (Kernel::new().await, Pod::batch("a", 500, "64Mi"));
    kernel.run(&pod);
    kernel.set(&pod.container_cgroup(), File::Quota, "400000");
    kernel.set(&pod.container_cgroup(), File::Burst, "300000");
    let koordlet = kernel.node.start(&[]).await;
    kernel.wait(&pod, File::Quota, "50000").await;
    assert_eq!(kernel.get(&pod.container_cgroup(), File::Burst), "50000");
    koordlet.assert_settled().await;
}

/// koordinator-sh/koordinator#2047
#[tokio::test]
#[ignore = "needs root"]
async fn a_normalized_pod_starts_containers_and_gets_its_quota_back() {
    let (kernel, pod) = (Kernel::new().await, Pod::sensitive("a", 4));
    kernel.node.api.annotate_node(json!({"node.koordinator.sh/cpu-normalization-ratio": "2"}));
    kernel.run(&pod);
    kernel.set(&pod.cgroup(), File::Quota, "400000");
    kernel.set(&pod.container_cgroup(), File::Quota, "400000");
    let (koordlet, mut runtime) = kernel.node.start_with_nri(&["-feature-gates=CPUNormalization=true"]).await;
    kernel.wait(&pod, File::Quota, "200000").await;
    assert_eq!(runtime.created(&pod).await.cpu.unwrap().quota, Some(200_000));
    koordlet.assert_settled().await;

    kernel.node.api.annotate_node(json!({}));
    kernel.wait(&pod, File::Quota, "400000").await;
    koordlet.assert_settled().await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_agent_that_does_not_know_the_ratio_makes_room_for_an_unscaled_container() {
    let (kernel, pod) = (Kernel::new().await, Pod::sensitive("a", 4));
    kernel.make(&pod);
    kernel.set(&pod.cgroup(), File::Quota, "200000");
    kernel.node.api.set_away(true);
    let koordlet = kernel.node.spawn(&["-feature-gates=CPUNormalization=true"]).await;
    let answer =
        koordlet.grpc().await.pre_create_container_hook(pod.grpc_container()).await.unwrap().into_inner();
    kernel.set(
        &pod.container_cgroup(),
        File::Quota,
        &answer.container_resources.unwrap().cpu_quota.to_string(),
    );
    assert_eq!(kernel.get(&pod.cgroup(), File::Quota), "400000");
}

#[tokio::test]
#[ignore = "needs root"]
async fn suppression_is_accepted_under_both_policies_and_undone() {
    const CLASS: &str = "kubepods/besteffort";
    let (kernel, pod) = (Kernel::new().await, Pod::batch("a", 1500, "64Mi"));
    kernel.run(&pod);
    kernel.node.api.annotate_node(json!({"node.koordinator.sh/reservation": r#"{"reservedCPUs": "0"}"#}));
    let koordlet = kernel.node.start(&[]).await;
    let effective = if kernel.v2 { "cpuset.cpus.effective" } else { "cpuset.effective_cpus" };
    let effective = kernel.path(&pod.container_cgroup(), File::CpuSet).with_file_name(effective);
    let state = async || {
        let cpus = fs::read_to_string(&effective).unwrap().trim().to_owned();
        [cpus, kernel.get(CLASS, File::Quota), kernel.get(&pod.container_cgroup(), File::Quota)]
    };

    kernel.node.api.suppress("cpuset", 75);
    eventually(state, ["1", "max", "150000"]).await;
    kernel.node.api.suppress("cfsQuota", 75);
    eventually(state, ["0-1", "50000", "max"]).await;
    kernel.node.api.set_slo(json!({}));
    eventually(state, ["0-1", "max", "150000"]).await;
    koordlet.assert_settled().await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_pods_use_is_read_from_the_kernels_counters() {
    let (kernel, pod) = (Kernel::new().await, Pod::sensitive("a", 1));
    kernel.run(&pod);
    let pod_cgroups = kernel.roots.iter().map(|root| root.join(pod.container_cgroup()).join("leaf"));
    // Only the kernel's own counters move, so whatever is taken from this machine's use is the pod's.
    kernel.node.write(
        "proc/meminfo",
        "MemTotal: 999999 kB\nMemFree: 0 kB\nMemAvailable: 0 kB\nInactive(file): 0 kB\n",
    );
    // It holds 1 MiB, and spins for as long as this test runs.
    let script = format!(
        "read -r _; a=x; for _ in 1 2 3 4 5 6 7 8 9 10; do a=$a$a$a$a; done; while [ -e /proc/{} ]; do :; done",
        std::process::id()
    );
    let mut spinner =
        Command::new("sh").args(["-c", &script]).stdin(std::process::Stdio::piped()).spawn().unwrap();
    for leaf in pod_cgroups.filter(|leaf| kernel.v2 || !leaf.with_file_name("cpuset.cpus").exists()) {
        fs::create_dir_all(&leaf).unwrap();
        fs::write(leaf.join("cgroup.procs"), spinner.id().to_string()).unwrap();
    }
    drop(spinner.stdin.take());
    kernel.node.api.suppress("cfsQuota", 100);
    kernel.run(&Pod::batch("b", 500, "64Mi"));
    let koordlet = kernel.node.start(&[]).await;

    let is_cut = async || {
        kernel.get("kubepods/besteffort", File::Quota).parse().is_ok_and(|quota: u32| quota < 198_000)
    };
    let has_memory = async || {
        let [node, system] = [
            koordlet.metric("usage_memory_bytes", &["by=\"node"]).await,
            koordlet.metric("usage_memory_bytes", &["by=\"system"]).await,
        ];
        node - system >= 1 << 20
    };
    eventually(async || is_cut().await && has_memory().await, true).await;
    spinner.kill().unwrap();
    spinner.wait().unwrap();
}
