//! The plugin failure policy.

use lockstep_nri::wire::Status;
use serde_json::json;

use crate::support::{Node, Pod, eventually};

const CAUSE: &str = "annotation scheduling.koordinator.sh/resource-status is invalid: cpuset: \"0-4000000000\" goes beyond CPU 8191";

fn faulty() -> Pod {
    Pod::batch("a", 500, "64Mi").on_cpus("0-4000000000")
}

#[tokio::test]
async fn ignore_drops_only_the_failed_hook_and_tells_of_it_once() {
    let node = Node::new().await;
    let (koordlet, mut runtime) = node.start_with_nri(&[]).await;
    for _ in 0..3 {
        let resources = runtime.created(&faulty()).await;
        assert_eq!((resources.memory.unwrap().limit, &*resources.cpu.unwrap().cpus), (Some(64 << 20), ""));
    }
    let labels = ["CPUSetAllocator", "PreCreateContainer", "Ignore"];
    assert_eq!(koordlet.metric("runtime_hook_failures_total", &labels).await, 3);
    assert_eq!(koordlet.metric("runtime_hook_invoked_duration_milliseconds_count", &["failed"]).await, 3);

    // Events are sent in order, so any repeat would come before this one.
    runtime.run_sandbox(&faulty()).await.unwrap();
    let note = |stage| {
        format!("a: koordlet hook CPUSetAllocator failed at {stage}: {CAUSE}; going on without this hook")
    };
    eventually(
        async || node.api.events("RuntimeHookFailed"),
        ["PreCreateContainer", "PreRunPodSandbox"].map(note),
    )
    .await;
}

#[tokio::test]
async fn fail_refuses_the_operation_and_writes_nothing() {
    let (node, pod) = (Node::new().await, faulty());
    node.make_cgroups(&pod);
    let (koordlet, mut runtime) = node.start_with_nri(&["-runtime-hooks-plugin-failure-policy=Fail"]).await;

    let message = format!("koordlet hook CPUSetAllocator failed at PreRunPodSandbox: {CAUSE}");
    assert_eq!(runtime.run_sandbox(&pod).await, Err(Status { code: 2, message: message.clone() }));
    let status = koordlet.grpc().await.pre_run_pod_sandbox_hook(pod.grpc_sandbox()).await.unwrap_err();
    assert_eq!((status.code(), status.message()), (tonic::Code::Unknown, &*message));
    assert_eq!(node.get(&pod.cgroup(), "memory.max"), "max");
    assert_eq!(koordlet.metric("runtime_hook_failures_total", &["Fail"]).await, 2);
    eventually(
        async || node.api.events("RuntimeHookFailed"),
        [format!("a: {message}; refusing the operation")],
    )
    .await;

    assert!(runtime.create(&pod).await.is_err());
    assert!(runtime.create(&Pod::batch("b", 500, "64Mi")).await.is_ok());
}

#[tokio::test]
async fn repairs_go_on_without_the_failed_hook_even_under_fail() {
    let (node, pod) = (Node::new().await, faulty());
    node.run(&pod);
    let (_koordlet, mut runtime) = node.start_with_nri(&["-runtime-hooks-plugin-failure-policy=Fail"]).await;
    node.wait(&pod.container_cgroup(), "memory.max", "67108864").await;
    assert_eq!(runtime.synchronize(&[&pod]).await.len(), 1);
}

#[tokio::test]
async fn a_hook_that_fails_halfway_leaves_no_gpu_visible() {
    let node = Node::new().await;
    node.add_gpu(1, 0);
    let (_koordlet, mut runtime) = node.start_with_nri(&["-feature-gates=GPUEnvInject=true"]).await;
    let pod = Pod::sensitive("a", 1)
        .labelled("koordinator.sh/gpu-isolation-provider", "HAMi-core")
        .annotated("scheduling.koordinator.sh/device-allocated", json!({"gpu": [{"minor": 0}]}));
    let adjustment = runtime.create(&pod).await.unwrap();
    let env: Vec<_> = adjustment.env.iter().map(|own| (&*own.key, &*own.value)).collect();
    assert_eq!((env, adjustment.linux), (vec![("NVIDIA_VISIBLE_DEVICES", "void")], None));
}

#[tokio::test]
async fn malformed_batch_resources_are_reported_but_refuse_nothing() {
    let node = Node::new().await;
    let (_koordlet, mut runtime) = node.start_with_nri(&["-runtime-hooks-plugin-failure-policy=Fail"]).await;
    let pod = Pod::batch("a", 500, "64Mi").annotated("node.koordinator.sh/extended-resource-spec", "{");
    assert_eq!(runtime.create(&pod).await.unwrap().linux, None);
    eventually(async || node.api.events("InvalidAnnotation").len(), 1).await;
}
