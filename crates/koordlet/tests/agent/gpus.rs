//! Which GPUs a container is shown. The driver is its files in `/proc`.

use serde_json::json;

use crate::support::{Node, Pod, eventually};

#[tokio::test]
async fn a_gpu_is_named_by_its_uuid_and_never_by_a_number() {
    const ABSENT: &str = "GPU-00000000-0000-0000-0000-000000000000";
    let node = Node::new().await;
    // To NVIDIA's runtime, "0" is the first of these, which is /dev/nvidia1.
    let (first, second) = (node.add_gpu(0x18, 1), node.add_gpu(0x2a, 0));
    node.write(
        "proc/driver/nvidia/gpus/0000:3a:00.0/information",
        "GPU UUID: \t GPU-????????-????-????-????-????????????\nDevice Minor: \t 2\n",
    );
    node.add_device("nvidia2");
    let (_koordlet, mut runtime) = node.start_with_nri(&["-feature-gates=GPUEnvInject=true"]).await;

    for (gpu, visible, device) in [
        (json!({"minor": 0}), &*second, "/dev/nvidia0"),
        (json!({"minor": 0, "id": "all"}), &second, "/dev/nvidia0"),
        (json!({"minor": 0, "id": "GPU-38ab"}), &second, "/dev/nvidia0"),
        (json!({"minor": 0, "id": first}), &first, "/dev/nvidia1"),
        (json!({"minor": 2, "id": ABSENT}), ABSENT, "/dev/nvidia2"),
        (json!({"minor": 0, "id": ABSENT}), "void", ""),
        (json!({"minor": 2}), "void", ""),
    ] {
        let pod = Pod::sensitive("a", 1)
            .annotated("scheduling.koordinator.sh/device-allocated", json!({"gpu": [gpu]}));
        let adjustment = runtime.create(&pod).await.unwrap();
        let devices: String =
            adjustment.linux.iter().flat_map(|linux| &linux.devices).map(|own| &*own.path).collect();
        assert_eq!((&*adjustment.env[0].value, &*devices), (visible, device), "{gpu}");
    }
    let names_the_gpu = |event: &String| event.contains("the GPU with minor 2 has no UUID");
    eventually(async || node.api.events("RuntimeHookFailed").iter().any(names_the_gpu), true).await;
}
