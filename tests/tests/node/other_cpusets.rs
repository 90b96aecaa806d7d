//! CPUs that another NRI plugin or kubelet has chosen.

use std::fs;
use std::sync::mpsc;
use std::time::Duration;

use lockstep_nri::{Config, Events, Link, Plugin, Refusal, api};
use lockstep_tests::node::{Node, Transport, eventually, workload};
use lockstep_tests::{block_on, json, require};

use crate::pods::*;

const EVERY_SECOND: &str = "--runtime-hooks-reconcile-interval=1s";

node_tests! {
    those_of_a_second_nri_plugin_stay => second_plugin();
    those_of_kubelet_stay_and_leave_the_pool => static_kubelet();
}

/// Puts every container on CPU 1, as a resource policy plugin would.
struct Pinner(mpsc::Sender<Link>);

fn on_cpu_1() -> Option<api::Resources> {
    Some(api::Resources { memory: None, cpu: Some(api::Cpu { cpus: "1".into(), ..Default::default() }) })
}

impl Plugin for Pinner {
    type Inventory = ();

    fn configure(&mut self, _: &api::ConfigureRequest) -> Events {
        Events::CREATE_CONTAINER | Events::UPDATE_CONTAINER
    }

    fn create_container(&mut self, _: api::Pod, _: api::Container) -> Result<api::Adjustment, Refusal> {
        let linux = api::LinuxAdjustment { devices: Vec::new(), resources: on_cpu_1() };
        Ok(api::Adjustment { linux: Some(linux), ..Default::default() })
    }

    fn update_container(
        &mut self,
        _: api::Pod,
        _: api::Container,
        _: api::Resources,
    ) -> Result<Option<api::Resources>, Refusal> {
        Ok(on_cpu_1())
    }

    fn link(&mut self, link: Link) {
        _ = self.0.send(link);
    }
}

fn second_plugin() {
    let node = Node::start("2.1", Transport::Nri);
    let agent = node.agent(&[EVERY_SECOND]);
    let (link, links) = mpsc::channel();
    let config = Config::new(node.path("/run/nri/nri.sock"), "10", "pinner").unwrap();
    let mut tasks = tokio::task::JoinSet::new();
    block_on(async { _ = tasks.spawn(lockstep_nri::run(config, Pinner(link))) });
    while links.recv_timeout(Duration::from_secs(180)).expect("the second plugin to connect") != Link::Up {}

    let (pod, batch_pod) = (service("service", 1), batch("batch"));
    node.create(&pod);
    node.create(&batch_pod);
    let (running, batch_running) = (node.wait_running(&pod), node.wait_running(&batch_pod));
    assert_eq!(batch_running.first_memory_limit(), BATCH_MEMORY);
    resize(&node, &pod, 2);
    running.wait_cgroups(&[("cpu.cfs_quota_us", "200000")]);

    // A new agent also repairs containers through the runtime.
    drop(agent);
    node.agent(&[EVERY_SECOND]).wait_sweep();
    assert_eq!([running.cgroup("cpuset.cpus"), batch_running.cgroup("cpuset.cpus")], ["1"; 2]);
}

fn static_kubelet() {
    let node = Node::start_with(json!({"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}));
    let running = node.run_pod(&workload("guaranteed").request("cpu", 1).request("memory", "64Mi"));
    let own: String = running.cgroup("cpuset.cpus");
    assert!(own.parse::<u32>().is_ok(), "kubelet gave it {own}");

    let agent = node.agent(&[EVERY_SECOND, "--var-lib-kubelet-dir=/host-run/lab/kubelet"]);
    agent.wait_sweep();
    assert_eq!(running.cgroup("cpuset.cpus"), own);

    // As in the chart's pod, it now has kubelet's socket but not its checkpoint.
    fs::create_dir(node.path("/run/lab/kubelet")).unwrap();
    std::os::unix::fs::symlink("/var/lib/kubelet/pod-resources", node.path("/run/lab/kubelet/pod-resources"))
        .unwrap();
    let online = fs::read_to_string("/sys/devices/system/cpu/online").unwrap();
    let all_but_one: f64 =
        online.trim().strip_prefix("0-").expect("at least two CPUs, all online").parse().unwrap();
    eventually("kubelet's CPU to leave the shared pool", || {
        let pool = agent.metric("koordlet_cpuset_share_pool_cpu_cores", &[]);
        require(pool == all_but_one, pool)
    });
    agent.wait_sweep();
    assert_eq!(running.cgroup("cpuset.cpus"), own);
}
