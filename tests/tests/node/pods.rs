//! Pods as Koordinator's webhook and scheduler leave them.

use lockstep_tests::node::{Node, Running, eventually, workload};
use lockstep_tests::{Pods, json, require};

pub(crate) const QOS: &str = "koordinator.sh/qosClass";
pub(crate) const RESOURCE_STATUS: &str = "scheduling.koordinator.sh/resource-status";
pub(crate) const DEVICES: &str = "scheduling.koordinator.sh/device-allocated";
pub(crate) const RATIO: &str = "node.koordinator.sh/cpu-normalization-ratio";
pub(crate) const GATES: &str =
    "--feature-gates=GPUEnvInject=true,RDMADeviceInject=true,CPUNormalization=true,OOMScoreAdj=true";

/// What a pod [`with_gpus`] is shown.
pub(crate) const GPUS: &str =
    "GPU-38ab400c-8953-69b1-5460-f70aefd40f8b,GPU-a3a8e501-1bf2-8a8b-995c-82d75b7f5aea";

pub(crate) const BATCH_MEMORY: &str = "67108864";
/// What a [`batch`] pod's container gets.
pub(crate) const BATCH_VALUES: [(&str, &str); 3] =
    [("cpu.shares", "512"), ("cpu.cfs_quota_us", "150000"), ("memory.limit_in_bytes", BATCH_MEMORY)];
/// The cgroup values of a [`batch`] pod itself.
pub(crate) const BATCH_POD_VALUES: [(&str, &str); 3] =
    [("../cpu.shares", "512"), ("../cpu.cfs_quota_us", "150000"), ("../memory.limit_in_bytes", BATCH_MEMORY)];

/// kubelet sees a BestEffort pod, so any limit on it comes from koordlet.
pub(crate) fn batch(name: &str) -> Pods {
    let amounts = |cpu| json!({"kubernetes.io/batch-cpu": cpu, "kubernetes.io/batch-memory": "64Mi"});
    let resources = json!({"requests": amounts("500"), "limits": amounts("1500")});
    let spec = json!({"containers": {"main": resources}}).to_string();
    workload(name)
        .label(QOS, "BE")
        .annotation("node.koordinator.sh/extended-resource-spec", &spec)
        .container(json!({"resources": resources}))
}

/// Has CPU 0 to itself.
pub(crate) fn pinned(name: &str) -> Pods {
    let pod = workload(name).label(QOS, "LSR").annotation(RESOURCE_STATUS, r#"{"cpuset":"0"}"#);
    pod.request("cpu", "1").request("memory", "64Mi")
}

/// A latency-sensitive pod with a limit of `cpus`.
pub(crate) fn service(name: &str, cpus: u32) -> Pods {
    let resources = json!({"requests": {"cpu": "100m"}, "limits": {"cpu": cpus.to_string()}});
    workload(name).label(QOS, "LS").container(json!({"resources": resources}))
}

pub(crate) fn with_gpus(pod: Pods) -> Pods {
    let (first, second) = GPUS.split_once(',').unwrap();
    pod.annotation(
        DEVICES,
        &json!({"gpu": [{"minor": 1, "id": first}, {"minor": 3, "id": second}]}).to_string(),
    )
}

/// Changes the CPU limit in place, which kubelet does with `UpdateContainerResources`.
pub(crate) fn resize(node: &Node, pod: &Pods, cpus: u32) {
    eventually("the resize to be accepted", || {
        let mut object = node.read(pod);
        object["spec"]["containers"][0]["resources"]["limits"]["cpu"] = cpus.to_string().into();
        let name = object["metadata"]["name"].as_str().unwrap();
        let path = format!("/api/v1/namespaces/{}/pods/{name}/resize", node.name());
        let response = node.cluster().client().try_send("PUT", &path, &object)?;
        require(response.is_success(), response)
    });
}

/// Kills the pod's container, and returns the one that kubelet starts in its place.
pub(crate) fn restart<'a>(node: &'a Node, pod: &Pods, first: &Running) -> Running<'a> {
    node.ctr(&["tasks", "kill", "--signal=KILL", first.id()]);
    eventually("a second container", || {
        Some(node.wait_running(pod)).filter(|now| now.id() != first.id()).ok_or("the first".to_owned())
    })
}
