//! What containers start with. koordlet is cut off from the API server before the pods exist, so every value here
//! comes from a hook and none from the reconciler.

use std::os::unix::fs::{FileTypeExt, MetadataExt};

use lockstep_tests::json;
use lockstep_tests::node::Transport::{self, Both, Nri, Proxy};
use lockstep_tests::node::{Node, Running, eventually, workload};

use crate::pods::*;

node_tests! {
    over_nri_on_containerd_2_1 => containers_start_with_their_values("2.1", Nri);
    over_nri_on_containerd_1_7 => containers_start_with_their_values("1.7", Nri);
    through_the_proxy_on_containerd_2_1 => containers_start_with_their_values("2.1", Proxy);
    through_the_proxy_on_containerd_1_7 => containers_start_with_their_values("1.7", Proxy);
    through_the_proxy_on_containerd_1_6 => containers_start_with_their_values("1.6", Proxy);
    over_both_transports_at_once => containers_start_with_their_values("2.1", Both);
}

fn containers_start_with_their_values(version: &'static str, transport: Transport) {
    let node = Node::start(version, transport);
    let agent = node.agent(&[GATES]);
    agent.cut_off();

    let (batch_pod, pinned_pod) = (batch("batch"), pinned("pinned"));
    let gpu_pod = with_gpus(workload("gpu")).container(json!({"env": [{"name": "OWN", "value": "a=b"}]}));
    let rdma_pod = workload("rdma").annotation(DEVICES, r#"{"rdma":[{"id":"0000:1f:00.0"}]}"#);
    // K#954: it takes twice its limit as its first act, and would then end with success.
    let allocate = ["dd", "if=/dev/zero", "of=/dev/null", "bs=128M", "count=1"];
    let greedy = batch("greedy").container(json!({"command": allocate}));
    for pod in [&batch_pod, &pinned_pod, &gpu_pod, &rdma_pod, &greedy] {
        node.create(pod);
    }

    let running = node.wait_running(&batch_pod);
    assert_eq!(running.spec()["linux"]["resources"]["memory"]["limit"].to_string(), BATCH_MEMORY);
    assert_eq!(running.first_memory_limit(), BATCH_MEMORY);
    for (file, value) in BATCH_VALUES.into_iter().chain(BATCH_POD_VALUES) {
        assert_eq!(running.cgroup(file), value, "{file}");
    }

    let running = node.wait_running(&pinned_pod);
    // The pod's own quota stays until koordlet has seen that its request pays for the CPU.
    for (file, value) in [("cpuset.cpus", "0"), ("cpu.cfs_quota_us", "-1"), ("../cpu.cfs_quota_us", "100000")]
    {
        assert_eq!(running.cgroup(file), value, "{file}");
    }

    let running = node.wait_running(&gpu_pod);
    assert_eq!(running.env("NVIDIA_VISIBLE_DEVICES").as_deref(), Some(GPUS));
    assert_eq!(running.env("OWN").as_deref(), Some("a=b"));
    assert_eq!(running.env("PATH").as_deref(), Some("/bin"));

    let running = node.wait_running(&rdma_pod);
    assert_eq!(running.env("NVIDIA_VISIBLE_DEVICES"), None);
    // The proxy's protocol has no devices.
    if transport != Proxy {
        assert_has_device(&running, "/dev/infiniband/uverbs0", 231, 192);
        assert_has_device(&running, "/dev/infiniband/rdma_cm", 10, 58);
    }

    let exit_code = eventually("the greedy pod to end", || {
        let status = node.read(&greedy)["status"].take();
        status["containerStatuses"][0]["state"]["terminated"]["exitCode"].as_i64().ok_or(status.to_string())
    });
    assert_eq!(exit_code, 137, "the kernel should have killed it");
}

/// K#2809: a device that is in the OCI spec survives whatever rebuilds the cgroup's rules from that.
fn assert_has_device(running: &Running, path: &str, major: u64, minor: u64) {
    let spec = running.spec();
    assert!(
        spec["linux"]["devices"].as_array().unwrap().iter().any(|device| device["path"] == path),
        "{spec}"
    );
    let file = running.proc_path(&format!("root{path}")).metadata().unwrap();
    assert!(file.file_type().is_char_device());
    assert_eq!((file.rdev(), file.mode() & 0o777), (major << 8 | minor, 0o666));
    let rules = running.cgroup("devices.list");
    assert!(rules.contains(&format!("c {major}:{minor} rw")), "{rules}");
}
