use std::{fs, os::unix::fs::symlink, sync::Arc};

use lockstep_apis::koordlet::{Amounts, KubeQos, NodePod, NodeSettings, NodeSlo};
use serde_json::{Value, json};

use super::*;
use crate::{
    host::{CpuManager, Topology},
    resources::{Limit, Quota},
    state::{State, Update},
};

const BATCH: &str = "node.koordinator.sh/extended-resource-spec";
const STATUS: &str = "scheduling.koordinator.sh/resource-status";
const DEVICES: &str = "scheduling.koordinator.sh/device-allocated";
const RATIO: &str = "node.koordinator.sh/cpu-normalization-ratio";

/// A node with CPUs 0-3 and 4-7 on two NUMA nodes.
struct Bench {
    state: State,
    settings: Settings,
    stage: Stage,
    knows_spec: bool,
}

impl Bench {
    fn new() -> Self {
        let cpus = |list: &str| list.parse().unwrap();
        let topology =
            Topology { online: cpus("0-7"), numa_nodes: [(0, cpus("0-3")), (1, cpus("4-7"))].into() };
        let state = State::default();
        let updates = [
            Update::Topology(topology),
            Update::CpuManager(Some(CpuManager::default())),
            Update::HasGroupIdentity(true),
        ];
        for update in
            updates.into_iter().chain([Update::PodsListed, Update::NodeListed, Update::NodeSloUnavailable])
        {
            state.update(update);
        }
        Self {
            state,
            settings: Settings { suppresses: true, ..Settings::default() },
            stage: Stage::Reconcile,
            knows_spec: true,
        }
    }

    fn annotate(&self, annotations: Value) {
        let node = json!({"metadata": {"annotations": annotations}});
        self.state.update(Update::Node(NodeSettings::from_json(&node.to_string()).unwrap()));
    }

    fn set_slo(&self, spec: Value) {
        self.state.update(Update::NodeSlo(NodeSlo::from_json(&json!({"spec": spec}).to_string()).unwrap()));
    }

    /// Runs a hook for `container`, or else for the pod.
    fn run(&self, hook: Hook, pod: &NodePod, container: Option<Container>) -> Outcome {
        let NodePod { object, settings, spec, kube_qos, .. } = pod;
        let (spec, kube_qos) =
            (Some(spec).filter(|_| self.knows_spec), kube_qos.unwrap_or(KubeQos::Burstable));
        let pod = Pod {
            object,
            settings,
            kube_qos,
            spec,
            overhead: Amounts::default(),
            newcomer: Some(named("main")),
        };
        let target = container.map_or(Target::Pod(pod), |container| Target::Container(pod, container));
        (hook.run)(&Request { stage: self.stage, target, node: &self.state.view(), settings: &self.settings })
    }

    fn main(&self, hook: Hook, pod: &NodePod) -> Adjustment {
        self.run(hook, pod, Some(named("main"))).unwrap()
    }

    /// Shares, quota and memory.
    fn batch(&self, pod: &NodePod, container: Option<Container>) -> (Option<u64>, Option<i64>, Option<i64>) {
        let values = self.run(batch_resource::HOOK, pod, container).unwrap().resources;
        (
            values.cpu_shares,
            values.cpu_quota.map(|quota| quota.limit().to_number()),
            values.memory.map(Limit::to_number),
        )
    }

    fn cpuset(&self, pod: &NodePod) -> String {
        self.main(cpuset::HOOK, pod).resources.cpuset.map_or("untouched".into(), |cpus| cpus.to_string())
    }
}

fn named(name: &str) -> Container<'_> {
    Container { name, ..Container::default() }
}

/// A pod of class `qos`, with JSON annotations and these other top-level fields.
fn pod(qos: &str, annotations: &[(&str, Value)], mut rest: Value) -> NodePod {
    let annotations: serde_json::Map<_, _> =
        annotations.iter().map(|(key, value)| (key.to_string(), value.to_string().into())).collect();
    let labels = json!({"koordinator.sh/qosClass": qos, "koordinator.sh/gpu-isolation-provider": rest["isolation"].as_str().unwrap_or("")});
    rest["metadata"] = json!({"uid": format!("u-{qos}"), "labels": labels, "annotations": annotations});
    NodePod::from_json(&rest.to_string()).unwrap()
}

fn container(name: &str, limits: Value) -> Value {
    json!({"name": name, "resources": {"requests": limits, "limits": limits}})
}

/// It requests one CPU.
fn pinned(qos: &str, cpus: &str) -> NodePod {
    let spec = json!({"containers": [container("main", json!({"cpu": "1"}))]});
    pod(qos, &[(STATUS, json!({"cpuset": cpus}))], json!({"spec": spec}))
}

fn batch(cpu: u32, memory: u32) -> Value {
    json!({"kubernetes.io/batch-cpu": cpu, "kubernetes.io/batch-memory": memory})
}

#[test]
fn a_batch_pod_counts_init_containers_sidecars_and_overhead() {
    let mut sidecar = container("proxy", json!({"cpu": "100m", "memory": "10"}));
    sidecar["restartPolicy"] = "Always".into();
    let spec = json!({
        "initContainers": [sidecar, container("fetch", batch(2000, 100))],
        "containers": [container("main", batch(500, 300)), container("other", batch(500, 300))],
        "overhead": {"cpu": "50m", "memory": "5"},
    });
    let (bench, be) = (Bench::new(), pod("BE", &[], json!({"spec": spec})));
    assert_eq!(bench.batch(&be, None), (Some(2201), Some(215_000), Some(615)));
    assert_eq!(bench.batch(&be, Some(named("fetch"))), (Some(2048), Some(200_000), Some(100)));
    assert_eq!(bench.batch(&be, Some(named("proxy"))), (None, None, None));
    assert_eq!(bench.batch(&pod("LS", &[], json!({"spec": spec})), None), (None, None, None));
}

#[test]
fn one_unlimited_or_unlisted_container_makes_the_pod_unlimited() {
    let listed = [(BATCH, json!({"containers": {"other": container("", batch(500, 300))["resources"]}}))];
    let spec = json!({"containers": [{"name": "main"}, container("other", batch(500, 300))]});
    for knows_spec in [true, false] {
        let bench = Bench { knows_spec, ..Bench::new() };
        bench.annotate(json!({RATIO: "2"}));
        assert_eq!(
            bench.batch(
                &pod("BE", &listed, json!({"spec": spec, "status": {"qosClass": "BestEffort"}})),
                None
            ),
            (Some(512), Some(-1), Some(-1))
        );
    }
}

#[test]
fn the_spec_beats_the_annotation_and_kubelets_limits_are_not_lifted() {
    let mut bench = Bench::new();
    let claimed = [(BATCH, json!({"containers": {"main": {"requests": batch(9000, 9000)}}}))];
    let with = |limits| pod("BE", &claimed, json!({"spec": {"containers": [container("main", limits)]}}));
    assert_eq!(
        bench.batch(&with(batch(500, 300)), Some(named("main"))),
        (Some(512), Some(50_000), Some(300))
    );
    assert_eq!(
        bench.batch(&with(json!({"memory": "1Gi"})), Some(named("main"))),
        (Some(2), Some(-1), Some(1 << 30))
    );

    (bench.knows_spec, bench.stage) = (false, Stage::CreateContainer);
    let limited = Container { requested_quota: Some(1000), ..named("main") };
    assert_eq!(bench.batch(&with(json!({})), Some(limited)), (Some(9216), None, Some(-1)));
}

#[test]
fn an_annotation_cannot_raise_an_ordinary_limit() {
    let mut bench = Bench::new();
    let claimed =
        [(BATCH, json!({"containers": {"main": container("", batch(256_000, 1 << 30))["resources"]}}))];
    let limits = json!({"cpu": "100m", "memory": "64"});
    let limited = pod("BE", &claimed, json!({"spec": {"containers": [container("main", limits.clone())]}}));
    let limited_as_a_whole = pod(
        "BE",
        &claimed,
        json!({"spec": {"containers": [{"name": "main"}], "resources": {"limits": limits}}}),
    );
    for target in [None, Some(named("main"))] {
        assert_eq!(bench.batch(&limited, target), (Some(102), Some(10_000), Some(64)));
        let (_, quota, memory) = bench.batch(&limited_as_a_whole, target);
        assert_eq!((quota, memory), (Some(10_000), Some(64)));
    }

    (bench.knows_spec, bench.stage) = (false, Stage::CreateContainer);
    assert_eq!(bench.batch(&limited, None), (None, None, None));
    let asked = Container { requested_quota: Some(10_000), requested_memory: Some(64), name: "main" };
    let (_, quota, memory) = bench.batch(&limited, Some(asked));
    assert_eq!((quota, memory), (Some(10_000), Some(64)));
}

#[test]
fn a_numa_node_that_does_not_exist_fails_the_hook() {
    let status = json!({"numaNodeResources": [{"node": 7, "resources": {"cpu": "2"}}]});
    let outcome =
        Bench::new().run(cpuset::HOOK, &pod("LS", &[(STATUS, status)], json!({})), Some(named("main")));
    assert!(matches!(outcome, Err(HookError::UnknownNumaNode(7))));
}

#[test]
fn normalization_follows_the_last_valid_and_noticeable_ratio() {
    let (bench, spec) =
        (Bench::new(), json!({"spec": {"containers": [container("main", json!({"cpu": "4"}))]}}));
    let ls = pod("LS", &[], spec.clone());
    for (ratio, quota) in [
        ("2", 200_000),
        ("2.005", 200_000),
        ("NaN", 200_000),
        ("-1", 200_000),
        ("2.01", 199_005),
        ("1e9", 1000),
        ("0.5", 400_000),
        ("", 400_000),
    ] {
        bench.annotate(json!({RATIO: ratio}));
        for target in [None, Some(named("main"))] {
            assert_eq!(
                bench.run(cpu_normalization::HOOK, &ls, target).unwrap().resources.cpu_quota,
                Some(Quota::Rescale(quota)),
                "{ratio}"
            );
        }
    }
    let mut resizing = spec.clone();
    resizing["status"] = json!({"containerStatuses": [{"name": "main", "allocatedResources": {"cpu": "1"}}]});
    for exempt in [
        pod("LSR", &[], spec.clone()),
        pod("", &[(STATUS, json!({"cpuset": "1"}))], spec),
        pod("LS", &[], resizing),
    ] {
        assert_eq!(bench.main(cpu_normalization::HOOK, &exempt), Adjustment::default());
    }
}

/// koordinator-sh/koordinator#2047
#[test]
fn a_new_containers_quota_is_scaled_once_even_by_two_transports() {
    let bench = Bench { stage: Stage::CreateContainer, ..Bench::new() };
    bench.annotate(json!({RATIO: "2"}));
    let ls = pod("LS", &[], json!({"spec": {"containers": [container("main", json!({"cpu": "4"}))]}}));
    for requested in [400_000, 200_000] {
        let asked = Container { requested_quota: Some(requested), ..named("main") };
        assert_eq!(
            bench.run(cpu_normalization::HOOK, &ls, Some(asked)).unwrap().resources.cpu_quota,
            Some(Quota::Rescale(200_000))
        );
    }
}

#[test]
fn cpusets_follow_the_first_rule_that_matches() {
    let mut bench = Bench::new();
    bench.annotate(json!({
        "node.koordinator.sh/reservation": r#"{"reservedCPUs":"0"}"#,
        "node.koordinator.sh/system-qos-resource": r#"{"cpuset":"1"}"#,
    }));
    for pod in [pinned("LSE", "4"), pinned("LSR", "5"), pinned("", "2-99")] {
        bench.state.update(Update::Pod(Arc::new(pod)));
    }
    let plain = |qos, class: &str| pod(qos, &[], json!({"status": {"qosClass": class}}));
    let numa = |qos, resource: &str| {
        let status = json!({"numaNodeResources": [{"node": 1, "resources": {resource: "2"}}]});
        pod(qos, &[(STATUS, status)], json!({"status": {"qosClass": "BestEffort"}}))
    };
    let cases = [
        (pinned("LSR", "5"), "5"),
        (numa("LS", "cpu"), "6-7"),
        (numa("LS", "kubernetes.io/batch-cpu"), "6-7"),
        (numa("LS", "hugepages-2Mi"), "2-3,6-7"),
        (numa("BE", "kubernetes.io/batch-cpu"), "untouched"),
        (plain("SYSTEM", "Burstable"), "1"),
        (plain("", "BestEffort"), "untouched"),
        (plain("", "Guaranteed"), "2-3,6-7"),
    ];
    cases.iter().for_each(|(pod, expected)| assert_eq!(bench.cpuset(pod), *expected, "{pod:?}"));

    bench.settings.best_effort_pools = true;
    assert_eq!(bench.cpuset(&numa("BE", "kubernetes.io/batch-cpu")), "5-7");
    bench.state.update(Update::CpuManager(Some(CpuManager { is_static: true, ..CpuManager::default() })));
    assert_eq!(
        [plain("", "Guaranteed"), plain("LS", "Guaranteed")].map(|pod| bench.cpuset(&pod)),
        ["untouched", "2-3,6-7"]
    );
    bench.annotate(json!({"node.koordinator.sh/reservation": r#"{"reservedCPUs":"0-7"}"#}));
    assert_eq!(bench.cpuset(&plain("LS", "Burstable")), "untouched");
}

#[test]
fn pinning_lifts_the_quota_unless_told_not_to_and_needs_online_cpus() {
    let (mut bench, pinned) = (Bench::new(), |cpus| pinned("LSR", cpus));
    bench.state.update(Update::Pod(Arc::new(pinned("1"))));
    assert_eq!(
        bench.run(cpuset::HOOK, &pinned("1"), None).unwrap().resources.cpu_quota,
        Some(Quota::UNLIMITED)
    );
    bench.settings.keep_quota_when_pinned = true;
    assert_eq!(bench.main(cpuset::HOOK, &pinned("1")).resources.cpu_quota, None);
    assert!(
        bench
            .run(cpuset::HOOK, &pinned("6-9"), None)
            .unwrap_err()
            .to_string()
            .ends_with("not online here: 8-9")
    );
}

#[test]
fn group_identity_goes_by_class_then_by_kubernetes_class() {
    let bench = Bench::new();
    let identity =
        |pod: &NodePod| bench.run(group_identity::HOOK, pod, None).map(|it| it.resources.group_identity).ok();
    let classes = json!({"lsClass": {"cpuQOS": {"enable": true, "groupIdentity": 1}}, "beClass": {"cpuQOS": {"enable": true}}});
    bench.set_slo(json!({"resourceQOSStrategy": classes}));
    for (qos, class, expected) in [
        ("LSE", "Guaranteed", 0),
        ("LS", "BestEffort", 1),
        ("BE", "Burstable", -1),
        ("", "Guaranteed", 1),
        ("SYSTEM", "BestEffort", -1),
    ] {
        assert_eq!(
            identity(&pod(qos, &[], json!({"status": {"qosClass": class}}))),
            Some(Some(expected)),
            "{qos}"
        );
    }
    let own = |qos, value| pod(qos, &[("koordinator.sh/cpuQOS", value)], json!({}));
    assert_eq!(identity(&own("LS", json!({"groupIdentity": 2}))), Some(Some(0)));
    assert_eq!(identity(&own("BE", json!({"enable": true, "groupIdentity": 2}))), Some(Some(-1)));
    assert_eq!(identity(&own("BE", json!({"groupIdentity": 3}))), None);

    bench.set_slo(json!({"resourceQOSStrategy": {"policies": {"cpuPolicy": "coreSched"}, "lsClass": classes["lsClass"]}}));
    assert_eq!(identity(&own("LS", json!({"enable": true, "groupIdentity": 2}))), Some(Some(0)));
    bench.state.update(Update::HasGroupIdentity(false));
    assert_eq!(identity(&own("LS", json!({"groupIdentity": 3}))), Some(None));
}

#[test]
fn hami_limits_only_a_share_of_a_gpu() {
    let (mut bench, folder) = (Bench::new(), tempfile::tempdir().unwrap());
    (bench.settings.host.dev, bench.settings.hami_library) = (folder.path().into(), "/vgpu/lib.so".into());
    let with = |ratio: u32| {
        let resources = json!({"koordinator.sh/gpu-memory-ratio": ratio, "koordinator.sh/gpu-memory": "1Ki", "koordinator.sh/gpu-core": "30"});
        pod(
            "LS",
            &[(
                DEVICES,
                json!({"gpu": [{"minor": 3, "id": "GPU-38ab400c-8953-69b1-5460-f70aefd40f8b", "resources": resources}]}),
            )],
            json!({"isolation": "HAMi-core"}),
        )
    };
    let shared = bench.main(gpu::HOOK, &with(50));
    let env: Vec<_> = shared.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(
        env,
        [
            "NVIDIA_VISIBLE_DEVICES=GPU-38ab400c-8953-69b1-5460-f70aefd40f8b",
            "CUDA_DEVICE_MEMORY_LIMIT=1024",
            "CUDA_DEVICE_SM_LIMIT=30",
            "LD_PRELOAD=/vgpu/lib.so"
        ]
    );
    assert_eq!(
        shared.mounts.iter().map(|mount| mount.source.to_str().unwrap()).collect::<Vec<_>>(),
        ["/vgpu/lib.so", "/tmp/vgpulock"]
    );
    assert_eq!(bench.main(gpu::HOOK, &with(100)).env.len(), 1);

    bench.settings.hami_monitor = true;
    assert!(matches!(bench.run(gpu::HOOK, &with(50), Some(named("a/../.."))), Err(HookError::UnsafeName(_))));
}

#[test]
fn rdma_devices_are_looked_up_and_an_empty_folder_is_an_error() {
    let (mut bench, host) = (Bench::new(), tempfile::tempdir().unwrap());
    (bench.settings.host.sys, bench.settings.host.dev) = (host.path().into(), host.path().into());
    for folder in [
        "infiniband",
        "bus/pci/devices/0000:1f:00.2/infiniband_verbs/uverbs2",
        "bus/pci/devices/0000:1f:00.0/infiniband_verbs",
    ] {
        fs::create_dir_all(host.path().join(folder)).unwrap();
    }
    for name in ["rdma_cm", "uverbs2"] {
        symlink("/dev/null", host.path().join("infiniband").join(name)).unwrap();
    }
    let run = |card| {
        bench.run(
            rdma::HOOK,
            &pod("LS", &[(DEVICES, json!({"rdma": [card, card]}))], json!({})),
            Some(named("main")),
        )
    };
    let devices = run(json!({"id": "0000:1f:00.0", "extension": {"vfs": [{"busID": "0000:1f:00.2"}]}}))
        .unwrap()
        .devices;
    assert_eq!(
        devices.iter().map(|device| &*device.path).collect::<Vec<_>>(),
        ["/dev/infiniband/rdma_cm", "/dev/infiniband/uverbs2"]
    );
    for (id, cause) in [
        ("0000:1f:00.0", "is empty"),
        ("0000:1f:00.7", "No such file"),
        ("../../../etc", "not a PCI address"),
    ] {
        let error = run(json!({"id": id})).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_list_removes_the_pods_and_the_node_slo_that_it_lacks() {
    let bench = Bench::new();
    bench.set_slo(json!({"resourceQOSStrategy": {"beClass": {"cpuQOS": {"enable": true}}}}));
    bench.state.update(Update::Pod(Arc::new(pod("LS", &[], json!({})))));
    for update in [Update::PodsListing, Update::NodeSloUnavailable, Update::NodeSloListing] {
        bench.state.update(update);
        assert!(
            bench.state.pod("u-LS").is_some()
                && bench.state.view().slo.as_ref().unwrap().uses_group_identity()
        );
    }
    bench.state.update(Update::PodsListed);
    bench.state.update(Update::NodeSloListed);
    assert_eq!((bench.state.pods(), &bench.state.view().slo), (vec![], &Some(Arc::default())));
}
