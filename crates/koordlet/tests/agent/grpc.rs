//! The service that a CRI proxy calls.

use lockstep_runtime_hook_api::v1alpha1::{ContainerResourceHookRequest, PodSandboxHookRequest};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};

use crate::support::{Node, Pod, eventually};

#[tokio::test]
async fn all_three_transports_give_equal_values() {
    let node = Node::new().await;
    node.api.annotate_node(json!({"node.koordinator.sh/cpu-normalization-ratio": "1.5"}));
    let pods = [
        Pod::batch("a", 700, "1Gi"),
        Pod::sensitive("b", 2),
        Pod::pinned("c", "6-7"),
        Pod::batch("d", 5, "1Mi"),
    ];
    for pod in &pods {
        node.run(pod);
        node.set(&pod.container_cgroup(), "cpu.max", "999999 100000");
    }
    let (koordlet, mut runtime) = node.start_with_nri(&["-feature-gates=CPUNormalization=true"]).await;
    let mut client = koordlet.grpc().await;
    koordlet.sweep().await;

    let expected = [(46_667, 1 << 30, ""), (133_334, 0, "0-5"), (-1, 0, "6-7"), (1000, 1 << 20, "")];
    for (pod, expected) in pods.iter().zip(expected) {
        let nri = runtime.created(pod).await;
        let (cpu, memory) = (nri.cpu.unwrap(), nri.memory.and_then(|memory| memory.limit));
        assert_eq!((cpu.quota.unwrap(), memory.unwrap_or(0), &*cpu.cpus), expected);

        let grpc = client
            .pre_create_container_hook(pod.grpc_container())
            .await
            .unwrap()
            .into_inner()
            .container_resources
            .unwrap();
        assert_eq!((grpc.cpu_quota, grpc.memory_limit_in_bytes, &*grpc.cpuset_cpus), expected);

        let file = |name| node.get(&pod.container_cgroup(), name);
        assert_eq!(
            (
                file("cpu.max").parse().unwrap_or(-1),
                file("memory.max").parse().unwrap_or(0),
                &*file("cpuset.cpus")
            ),
            expected
        );
    }
}

#[tokio::test]
async fn every_stage_repeats_what_the_hooks_left_alone() {
    let node = Node::new().await;
    let uuid = node.add_gpu(1, 1);
    let pod = Pod::batch("a", 500, "64Mi")
        .annotated("scheduling.koordinator.sh/device-allocated", json!({"gpu": [{"minor": 1}]}));
    node.make_cgroups(&pod);
    let koordlet = node.start(&["-feature-gates=GPUEnvInject=true"]).await;
    let (mut client, sandbox, container) = (koordlet.grpc().await, pod.grpc_sandbox(), pod.grpc_container());

    let run = client.pre_run_pod_sandbox_hook(sandbox.clone()).await.unwrap().into_inner();
    assert_eq!(
        (&run.labels, &run.cgroup_parent, run.resources.unwrap().cpu_quota),
        (&sandbox.labels, &sandbox.cgroup_parent, 50_000)
    );
    assert_eq!(node.get(&pod.cgroup(), "cpu.max"), "50000");
    assert_eq!(
        client.post_stop_pod_sandbox_hook(sandbox.clone()).await.unwrap().into_inner().annotations,
        sandbox.annotations
    );

    let create = client.pre_create_container_hook(container.clone()).await.unwrap().into_inner();
    assert_eq!(json!(create.container_envs), json!({"OPTIONS": "a=b=c", "NVIDIA_VISIBLE_DEVICES": uuid}));
    let update = client.pre_update_container_resources_hook(container.clone()).await.unwrap().into_inner();
    for resources in [create.container_resources.unwrap(), update.container_resources.unwrap()] {
        assert_eq!((resources.cpu_shares, resources.oom_score_adj), (512, 999));
    }
    for echo in [
        client.pre_start_container_hook(container.clone()).await,
        client.post_start_container_hook(container.clone()).await,
        client.post_stop_container_hook(container.clone()).await,
    ] {
        let echo = echo.unwrap().into_inner();
        assert_eq!(
            (&echo.container_resources, &echo.container_envs),
            (&container.container_resources, &container.container_envs)
        );
    }
    eventually(async || node.api.events("RuntimeHookIncomplete").len(), 1).await;
}

#[tokio::test]
async fn a_cgroup_parent_that_is_not_the_pods_is_left_alone() {
    let (node, pod, other) = (Node::new().await, Pod::batch("a", 500, "64Mi"), Pod::batch("b", 500, "64Mi"));
    node.make_cgroups(&other);
    node.write("pod0a-a/memory.max", "max");
    let koordlet = node.start(&[]).await;
    for cgroup_parent in [other.cgroup(), "../pod0a-a".into(), String::new()] {
        let request = PodSandboxHookRequest { cgroup_parent, ..pod.grpc_sandbox() };
        koordlet.grpc().await.pre_run_pod_sandbox_hook(request).await.unwrap();
    }
    assert_eq!([node.get(&other.cgroup(), "memory.max"), node.read("pod0a-a/memory.max")], ["max"; 2]);
}

#[tokio::test]
async fn bad_requests_leave_the_service_running() {
    let node = Node::new().await;
    let koordlet = node.start(&[]).await;
    let mut socket = UnixStream::connect(node.path("koordlet.sock")).await.unwrap();
    socket.write_all(&[0xff; 64]).await.unwrap();
    _ = socket.read_to_end(&mut Vec::new()).await;

    let mut client = koordlet.grpc().await;
    let huge = Pod::sensitive("a", 1).annotated("filler", "x".repeat(5 << 20));
    assert!(client.pre_create_container_hook(huge.grpc_container()).await.is_err());
    assert!(client.pre_create_container_hook(ContainerResourceHookRequest::default()).await.is_ok());
}

#[tokio::test]
async fn an_unlisted_container_lifts_its_pods_limit_when_created_but_not_when_updated() {
    let (node, pod) = (Node::new().await, Pod::batch("a", 500, "64Mi"));
    node.make_cgroups(&pod);
    let koordlet = node.start(&[]).await;
    let (mut client, mut unlisted) = (koordlet.grpc().await, pod.grpc_container());
    unlisted.container_meta.as_mut().unwrap().name = "sidecar".into();

    client.pre_run_pod_sandbox_hook(pod.grpc_sandbox()).await.unwrap();
    client.pre_update_container_resources_hook(unlisted.clone()).await.unwrap();
    assert_eq!(node.get(&pod.cgroup(), "memory.max"), "67108864");
    client.pre_create_container_hook(unlisted).await.unwrap();
    assert_eq!(node.get(&pod.cgroup(), "memory.max"), "max");
}
