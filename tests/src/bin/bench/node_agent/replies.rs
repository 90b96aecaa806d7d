//! Calls koordlet's hooks about its real pods, one call at a time over an open connection, by NRI and by gRPC.

use std::time::{Duration, Instant};

use lockstep_nri::api;
use lockstep_runtime_hook_api::v1alpha1::{
    self as hook, runtime_hook_service_client::RuntimeHookServiceClient,
};
use lockstep_tests::{NriPlugin, Value, node::Node};
use tokio::net::UnixListener;

type Series = (&'static str, Vec<Duration>);

pub(super) async fn measure(node: &Node, pods: &[Value], calls: usize) -> Vec<Series> {
    let pods: Vec<_> = pods.iter().map(describe).collect();
    let (nri, grpc) = (node.path("/run/nri/nri.sock"), node.path("/run/koordlet/koordlet.sock"));
    // On the thread that polls the sockets, or each reply would also wait for a wake-up of ours.
    let series = tokio::spawn(async move {
        let mut series = over_nri(&nri, &pods, calls).await.to_vec();
        series.extend(over_grpc(&grpc, &pods, calls).await);
        series
    });
    series.await.expect("measure the replies")
}

fn describe(pod: &Value) -> (api::Pod, api::Container) {
    let text = |value: &Value| value.as_str().expect("a running pod's field").to_owned();
    let map = |key: &str| serde_json::from_value(pod["metadata"][key].clone()).expect("a map of strings");
    let (uid, class) = (text(&pod["metadata"]["uid"]), text(&pod["status"]["qosClass"]).to_lowercase());
    let quota = (class == "burstable").then_some(100_000);
    let cpu = Some(api::Cpu { shares: Some(2), quota, ..Default::default() });
    let container = api::Container {
        id: text(&pod["status"]["containerStatuses"][0]["containerID"]).replace("containerd://", ""),
        pod_sandbox_id: uid.clone(),
        name: "main".into(),
        state: api::ContainerState::Running.into(),
        linux: Some(api::LinuxContainer {
            resources: Some(api::Resources { cpu, memory: None }),
            devices: Vec::new(),
        }),
        ..Default::default()
    };
    let pod = api::Pod {
        id: uid.clone(),
        name: text(&pod["metadata"]["name"]),
        namespace: text(&pod["metadata"]["namespace"]),
        labels: map("labels"),
        annotations: map("annotations"),
        linux: Some(api::LinuxPod {
            cgroup_parent: format!("/kubepods/{class}/pod{uid}"),
            pod_overhead: None,
        }),
        uid,
    };
    (pod, container)
}

async fn over_nri(
    socket: &std::path::Path,
    pods: &[(api::Pod, api::Container)],
    calls: usize,
) -> [Series; 2] {
    std::fs::remove_file(socket).expect("remove the socket that containerd left");
    let listener = UnixListener::bind(socket).expect("listen as the runtime");
    let (all_pods, containers) = pods.iter().cloned().unzip();
    let existing = api::SynchronizeRequest { pods: all_pods, containers, more: false };
    let mut runtime = NriPlugin::accept(&listener, existing).await;

    let (mut sandboxes, mut containers) = (Vec::new(), Vec::new());
    for (pod, container) in pods.iter().cycle().take(calls).cloned() {
        let run_pod_sandbox = api::StateChangeEvent { event: 1, pod: Some(pod.clone()) };
        sandboxes.push(runtime.call::<()>("StateChange", &run_pod_sandbox).await.1);
        let request =
            api::ContainerRequest { pod: Some(pod), container: Some(container), linux_resources: None };
        let (response, time) =
            runtime.call::<api::CreateContainerResponse>("CreateContainer", &request).await;
        assert!(
            response.adjust.and_then(|adjust| adjust.linux?.resources).is_some(),
            "no hook acted on {request:?}"
        );
        containers.push(time);
    }
    [("NRI RunPodSandbox", sandboxes), ("NRI CreateContainer", containers)]
}

async fn over_grpc(
    socket: &std::path::Path,
    pods: &[(api::Pod, api::Container)],
    calls: usize,
) -> [Series; 2] {
    let client = RuntimeHookServiceClient::connect(format!("unix://{}", socket.display())).await;
    let mut client = client.expect("connect to the hook service");
    let (mut sandboxes, mut containers) = (Vec::new(), Vec::new());
    for (pod, container) in pods.iter().cycle().take(calls).cloned() {
        let api::Pod { name, uid, namespace, labels, annotations, linux, .. } = pod;
        let sandbox = hook::PodSandboxHookRequest {
            pod_meta: Some(hook::PodSandboxMetadata { name, uid, namespace, attempt: 0 }),
            labels,
            annotations,
            cgroup_parent: linux.unwrap_or_default().cgroup_parent,
            ..Default::default()
        };
        let quota = container.linux.and_then(|linux| linux.resources?.cpu?.quota);
        let kubelets =
            hook::LinuxContainerResources { cpu_quota: quota.unwrap_or_default(), ..Default::default() };
        let request = hook::ContainerResourceHookRequest {
            pod_meta: sandbox.pod_meta.clone(),
            container_meta: Some(hook::ContainerMetadata { name: container.name, ..Default::default() }),
            container_resources: Some(kubelets.clone()),
            pod_labels: sandbox.labels.clone(),
            pod_annotations: sandbox.annotations.clone(),
            pod_cgroup_parent: sandbox.cgroup_parent.clone(),
            ..Default::default()
        };
        let start = Instant::now();
        client.pre_run_pod_sandbox_hook(sandbox).await.expect("a successful call");
        sandboxes.push(start.elapsed());
        let start = Instant::now();
        let response = client.pre_create_container_hook(request).await.expect("a successful call");
        containers.push(start.elapsed());
        assert_ne!(response.into_inner().container_resources, Some(kubelets), "no hook acted");
    }
    [("gRPC PreRunPodSandbox", sandboxes), ("gRPC PreCreateContainer", containers)]
}
