//! What koordlet leaves to kubelet and to other NRI plugins.

use lockstep_nri::api::{self, Cpu, Memory, Resources};
use serde_json::json;

use crate::support::{Node, Pod};

#[tokio::test]
async fn no_field_is_claimed_that_has_its_value_already() {
    let node = Node::new().await;
    let uuid = node.add_gpu(1, 0);
    let pod = Pod::batch("a", 500, "64Mi")
        .annotated("scheduling.koordinator.sh/device-allocated", json!({"gpu": [{"minor": 0}]}));
    let (_koordlet, mut runtime) = node.start_with_nri(&["-feature-gates=GPUEnvInject=true"]).await;
    assert_eq!(runtime.create(&Pod::sensitive("b", 1)).await, Ok(api::Adjustment::default()));

    let cpu = Cpu { shares: Some(512), quota: Some(50_000), cpus: String::new() };
    let resources = Resources { memory: Some(Memory { limit: Some(64 << 20) }), cpu: Some(cpu) };
    let gpu =
        api::Device { path: "/dev/nvidia0".into(), r#type: "c".into(), major: 1, minor: 3, file_mode: None };
    let container = api::Container {
        env: vec![format!("NVIDIA_VISIBLE_DEVICES={uuid}").into()],
        linux: Some(api::LinuxContainer { devices: vec![gpu], resources: Some(resources) }),
        ..pod.nri_container()
    };
    let mut request =
        api::ContainerRequest { pod: Some(pod.nri()), container: Some(container), linux_resources: None };
    let created: api::CreateContainerResponse = runtime.call("CreateContainer", &request).await.unwrap();
    assert_eq!(created.adjust, Some(api::Adjustment::default()));

    let only_shares =
        |shares| Some(Resources { memory: None, cpu: Some(Cpu { shares: Some(shares), ..Cpu::default() }) });
    for (asked, answer) in [(512, None), (2, only_shares(512))] {
        request.linux_resources = only_shares(asked);
        let mut updated: api::UpdateContainerResponse =
            runtime.call("UpdateContainer", &request).await.unwrap();
        assert_eq!(updated.update.pop().and_then(|update| update.linux?.resources), answer);
    }
}

#[tokio::test]
async fn a_successor_undoes_a_shared_pool_but_not_another_plugins_cpuset() {
    let (node, ours, theirs) = (Node::new().await, Pod::sensitive("a", 1), Pod::sensitive("b", 1));
    node.run(&ours);
    node.run(&theirs);
    node.set(&ours.container_cgroup(), "cpuset.cpus", "0-3");
    node.set(&format!("{}/sandbox", ours.cgroup()), "cpuset.cpus", "0-3");
    node.set(&theirs.container_cgroup(), "cpuset.cpus", "5");
    let (koordlet, mut runtime) = node.start_with_nri(&[]).await;
    node.wait(&ours.container_cgroup(), "cpuset.cpus", "0-7").await;
    koordlet.assert_settled().await;
    assert_eq!(node.get(&theirs.container_cgroup(), "cpuset.cpus"), "5");

    for (recorded, answer) in [("0-3", Some("0-7".to_owned())), ("5", None)] {
        let update = runtime.update(&ours, Cpu { cpus: recorded.into(), ..Cpu::default() }).await.pop();
        assert_eq!(update.and_then(|update| Some(update.linux?.resources?.cpu?.cpus)), answer);
    }
}

#[tokio::test]
async fn without_kubelets_state_cpusets_stay_and_quotas_still_suppress() {
    let (node, shared, pinned) = (Node::new().await, Pod::sensitive("a", 1), Pod::pinned("b", "2-3"));
    std::fs::remove_file(node.path("kubelet/cpu_manager_state")).unwrap();
    for pod in [&shared, &pinned] {
        node.run(pod);
        node.set(&pod.container_cgroup(), "cpuset.cpus", "5");
    }
    node.set("kubepods/besteffort", "cpu.max", "max 100000");
    node.api.suppress("cfsQuota", 50);
    let (koordlet, mut runtime) = node.start_with_nri(&[]).await;
    node.wait("kubepods/besteffort", "cpu.max", "400000").await;
    koordlet.sweep().await;
    for pod in [&shared, &pinned] {
        assert_eq!(runtime.create(pod).await, Ok(api::Adjustment::default()));
        assert_eq!(node.get(&pod.container_cgroup(), "cpuset.cpus"), "5");
    }
    assert!(koordlet.log().contains("leaving cpusets alone"));
}
