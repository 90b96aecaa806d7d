//! The connection to the runtime, and what travels over it.

use lockstep_nri::{
    api::{self, Cpu, Memory, Resources},
    wire::{Status, WireError},
};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{Node, Pod, Runtime, eventually};

fn batch_values(shares: u64, quota: i64, memory: i64) -> Resources {
    let cpu = Cpu { shares: Some(shares), quota: Some(quota), cpus: String::new() };
    Resources { memory: Some(Memory { limit: Some(memory) }), cpu: Some(cpu) }
}

fn resources(update: &api::Update) -> Resources {
    update.linux.clone().unwrap().resources.unwrap()
}

/// koordinator-sh/koordinator#954
#[tokio::test]
async fn a_batch_pods_limits_are_set_before_its_container_starts() {
    let (node, pod) = (Node::new().await, Pod::batch("a", 500, "64Mi"));
    node.make_cgroups(&pod);
    let (_koordlet, mut runtime) = node.start_with_nri(&[]).await;
    assert_eq!(runtime.events, 0x8d);

    runtime.run_sandbox(&pod).await.unwrap();
    assert_eq!(
        ["cpu.weight", "cpu.max", "memory.max"].map(|file| node.get(&pod.cgroup(), file)),
        ["20", "50000", "67108864"]
    );
    assert_eq!(runtime.created(&pod).await, batch_values(512, 50_000, 64 << 20));
}

#[tokio::test]
async fn newer_runtimes_have_their_own_methods_and_may_try_others() {
    let (node, pod) = (Node::new().await, Pod::batch("a", 500, "64Mi").under_systemd(true));
    node.make_cgroups(&pod);
    let (_koordlet, mut runtime) = node.start_with_nri(&[]).await;

    // CRI-O names only the slice.
    let mut described = pod.nri();
    described.linux.as_mut().unwrap().cgroup_parent = "kubepods-besteffort-pod0a_a.slice".into();
    let request = api::PodRequest { pod: Some(described) };
    assert_eq!(runtime.call("RunPodSandbox", &request).await, Ok(()));
    assert_eq!(node.get(&pod.cgroup(), "memory.max"), "67108864");
    assert_eq!(
        runtime.call::<()>("PostCreateContainer", &request).await.unwrap_err().code,
        Status::UNIMPLEMENTED
    );
    for method in
        ["RunPodSandbox", "RemovePodSandbox", "StateChange", "CreateContainer", "UpdateContainer", "Shutdown"]
    {
        assert_eq!(runtime.call(method, &()).await, Ok(()), "{method} without a pod");
    }
}

#[tokio::test]
async fn no_memory_limit_is_left_out_because_cri_o_refuses_it() {
    let node = Node::new().await;
    let (_koordlet, mut runtime) = node.start_with_nri(&[]).await;
    assert_eq!(runtime.created(&Pod::batch("a", 500, "0")).await.memory, None);
}

/// koordinator-sh/koordinator#2334
#[tokio::test]
async fn one_connection_remains_after_two_were_dropped() {
    let node = Node::new().await;
    let (listener, koordlet) = (node.listen(), node.spawn(&[]).await);
    for _ in 0..2 {
        Runtime::accept(&listener).await.synchronize(&[]).await;
    }
    let mut runtime = Runtime::accept(&listener).await;
    assert_eq!(koordlet.fetch("/readyz").await.0, 503);
    runtime.synchronize(&[]).await;
    assert_eq!(runtime.created(&Pod::pinned("a", "2-3")).await.cpu.unwrap().cpus, "2-3");

    eventually(async || koordlet.fetch("/readyz").await.0, 200).await;
    assert_eq!(koordlet.metric("nri_connections_total", &[]).await, 3);
    let another = listener.into_std().unwrap().accept();
    assert_eq!(another.unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

/// koordinator-sh/koordinator#2678, containerd/nri#102
#[tokio::test]
async fn a_synchronization_of_more_than_four_mebibytes_arrives_in_parts() {
    let node = Node::new().await;
    let pods: Vec<_> = (0..150)
        .map(|n| Pod::batch(&format!("p{n}"), 500, "64Mi").annotated("filler", "x".repeat(32 << 10)))
        .collect();
    let _koordlet = node.start(&[]).await;
    let mut runtime = Runtime::accept(&node.listen()).await;

    // The first part has the containers of the second part's pods.
    let part = |pods: &[Pod], containers: &[Pod], more| api::SynchronizeRequest {
        pods: pods.iter().map(Pod::nri).collect(),
        containers: containers.iter().map(Pod::nri_container).collect(),
        more,
    };
    let (some, others) = pods.split_at(100);
    let first: api::SynchronizeResponse =
        runtime.call("Synchronize", &part(some, others, true)).await.unwrap();
    assert_eq!((first.more, first.update.len()), (true, 0));
    let last: api::SynchronizeResponse =
        runtime.call("Synchronize", &part(others, some, false)).await.unwrap();
    assert_eq!((last.more, last.update.len()), (false, 150));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_synchronization_of_millions_of_pods_is_refused_in_little_memory() {
    let node = Node::new().await;
    let koordlet = node.start(&[]).await;
    let cap = rustix::process::Rlimit { current: Some(128 << 20), maximum: Some(128 << 20) };
    let pid = rustix::process::Pid::from_child(&koordlet.child);
    rustix::process::prlimit(Some(pid), rustix::process::Resource::Data, cap).unwrap();

    #[derive(prost::Message)]
    struct EmptyPods(#[prost(message, repeated, tag = "1")] Vec<()>);
    let listener = node.listen();
    let mut runtime = Runtime::accept(&listener).await;
    runtime.send("Synchronize", &EmptyPods(vec![(); 2_000_000])).await;
    assert!(matches!(runtime.connection.receive().await, Err(WireError::Closed)));
    assert_eq!(Runtime::accept(&listener).await.synchronize(&[]).await, []);
    assert!(koordlet.log().contains("more than 50000 pods and containers"));
}

/// containerd/nri#114
#[tokio::test]
async fn a_container_that_started_after_a_late_reply_is_repaired() {
    let (node, missed) = (Node::new().await, Pod::batch("a", 500, "64Mi"));
    let (koordlet, mut runtime) = node.start_with_nri(&[]).await;
    let listener = node.listen();

    // The runtime gives up on a frozen plugin, and hangs up.
    let pid = rustix::process::Pid::from_child(&koordlet.child);
    rustix::process::kill_process(pid, rustix::process::Signal::STOP).unwrap();
    runtime
        .send("CreateContainer", &api::ContainerRequest { pod: Some(missed.nri()), ..Default::default() })
        .await;
    drop(runtime);
    rustix::process::kill_process(pid, rustix::process::Signal::CONT).unwrap();

    let untouched = Pod::batch("b", 0, "0");
    let updates = Runtime::accept(&listener).await.synchronize(&[&missed, &untouched]).await;
    assert_eq!(updates.len(), 1);
    assert_eq!(
        (&updates[0].container_id, resources(&updates[0])),
        (&missed.container_id(), batch_values(512, 50_000, 64 << 20))
    );
}

/// koordinator-sh/koordinator#3129
#[tokio::test]
async fn an_update_names_its_container_and_is_never_empty() {
    let (node, pod) = (Node::new().await, Pod::pinned("a", "2-3"));
    let (_koordlet, mut runtime) = node.start_with_nri(&[]).await;
    let asked = Cpu { cpus: "0-7".into(), ..Cpu::default() };

    let updates = runtime.update(&pod, asked.clone()).await;
    assert_eq!((updates.len(), &updates[0].container_id), (1, &pod.container_id()));
    assert_eq!(resources(&updates[0]).cpu.unwrap().cpus, "2-3");
    assert_eq!(runtime.update(&Pod::batch("b", 0, "0"), asked).await, []);
}

#[tokio::test]
async fn an_update_scales_the_requested_quota_and_not_the_current_one() {
    let (node, pod) = (Node::new().await, Pod::sensitive("a", 4));
    node.api.annotate_node(json!({"node.koordinator.sh/cpu-normalization-ratio": "2"}));
    let (_koordlet, mut runtime) = node.start_with_nri(&["-feature-gates=CPUNormalization=true"]).await;
    for (asked, answered) in [(Some(600_000), Some(300_000)), (None, None)] {
        let updates = runtime.update(&pod, Cpu { quota: asked, ..Cpu::default() }).await;
        assert_eq!(updates.first().map(|update| resources(update).cpu.unwrap().quota.unwrap()), answered);
    }
}

/// koordinator-sh/koordinator#2809
#[tokio::test]
async fn gpus_are_devices_in_the_spec_as_well_as_a_variable() {
    let node = Node::new().await;
    let [first, _, third] = [0, 1, 2].map(|minor| node.add_gpu(minor, minor));
    node.add_device("nvidiactl");
    let (_koordlet, mut runtime) = node.start_with_nri(&["-feature-gates=GPUEnvInject=true"]).await;
    let allocated = json!({"gpu": [{"minor": 0}, {"minor": 2}]});
    let pod = Pod::sensitive("a", 1).annotated("scheduling.koordinator.sh/device-allocated", allocated);

    let adjustment = runtime.create(&pod).await.unwrap();
    assert_eq!(
        adjustment.env,
        [api::KeyValue { key: "NVIDIA_VISIBLE_DEVICES".into(), value: format!("{first},{third}") }]
    );
    let device = |path: &str| api::Device {
        path: path.into(),
        r#type: "c".into(),
        major: 1,
        minor: 3,
        file_mode: Some(0o666),
    };
    assert_eq!(
        adjustment.linux.unwrap().devices,
        ["/dev/nvidia0", "/dev/nvidia2", "/dev/nvidiactl"].map(device)
    );
}

#[tokio::test]
async fn hamis_monitor_gets_a_fresh_folder() {
    let node = Node::new().await;
    node.add_gpu(1, 0);
    node.write("vgpu/containers/0a-a_main/stale", "");
    let library = format!("-hami-core-library-directory-path={}", node.path("vgpu/libvgpu.so").display());
    let (_koordlet, mut runtime) =
        node.start_with_nri(&["-feature-gates=GPUEnvInject=true,HamiCoreVGPUMonitor=true", &library]).await;
    let share = json!({"gpu": [{"resources": {"koordinator.sh/gpu-memory-ratio": "50", "koordinator.sh/gpu-memory": "1Gi"}}]});
    let pod = Pod::sensitive("a", 1)
        .labelled("koordinator.sh/gpu-isolation-provider", "HAMi-core")
        .annotated("scheduling.koordinator.sh/device-allocated", share);

    let mounts = runtime.create(&pod).await.unwrap().mounts;
    let folder = node.path("vgpu/containers/0a-a_main");
    assert_eq!(
        (mounts.len(), mounts[0].source.as_ref(), mounts[0].destination.as_ref()),
        (3, &*folder, &*node.path("vgpu"))
    );
    assert_eq!(folder.read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn disabled_stages_are_neither_subscribed_to_nor_served() {
    let node = Node::new().await;
    let stages =
        "-runtime-hooks-disable-stages=PreRunPodSandbox,PreCreateContainer,PreUpdateContainerResources";
    let (_koordlet, mut runtime) = node.start_with_nri(&[stages]).await;
    assert_eq!(runtime.events, 0x04, "zero would mean every event");
    assert_eq!(runtime.create(&Pod::batch("a", 500, "64Mi")).await, Ok(api::Adjustment::default()));
    assert!(node.read("hookserver/koordlet.json").contains(r#""runtime-hooks":[]"#));
}

#[tokio::test]
async fn a_bad_frame_ends_one_connection() {
    let node = Node::new().await;
    let (listener, koordlet) = (node.listen(), node.spawn(&[]).await);
    let frames: [&[u8]; 3] = [
        &[0, 0, 0, 1, 0xff, 0xff, 0xff, 0xff],
        &[0, 0, 0, 1, 0, 0, 0, 10, 0x7f, 0, 0, 0, 0, 0, 0, 1, 1, 0],
        b"HTTP/1.1 400",
    ];
    for frame in frames {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.write_all(frame).await.unwrap();
        socket.read_to_end(&mut Vec::new()).await.unwrap();
    }
    // Field 1 of the request should be a pod, and is a number.
    let mut runtime = Runtime::accept(&listener).await;
    runtime.send("CreateContainer", &7u32).await;
    assert!(matches!(runtime.connection.receive().await, Err(WireError::Closed)));

    assert_eq!(Runtime::accept(&listener).await.synchronize(&[&Pod::pinned("a", "1")]).await.len(), 1);
    assert!(koordlet.log().contains("the limit is 4 MiB"));
}

#[tokio::test]
async fn a_runtime_that_stays_silent_is_dialled_again() {
    let node = Node::new().await;
    let (listener, koordlet) =
        (node.listen(), node.spawn(&["-runtime-hooks-nri-connect-timeout=50ms"]).await);
    for _ in 0..2 {
        listener.accept().await.unwrap().0.read_to_end(&mut Vec::new()).await.unwrap();
    }
    assert!(koordlet.log().contains("the runtime did not configure the plugin in time"));
}
