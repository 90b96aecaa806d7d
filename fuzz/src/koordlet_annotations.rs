//! No annotation makes a pod or node unreadable to koordlet, and what its hooks get is safe to pass to the kernel.

use lockstep_apis::koordlet::{Annotation, CpuSet, NodePod, NodeSettings, PodSettings};
use serde_json::json;

use super::{assert_presentable, fields};

const ANNOTATIONS: [&str; 9] = [
    "node.koordinator.sh/extended-resource-spec",
    "scheduling.koordinator.sh/resource-status",
    "koordinator.sh/cpuQOS",
    "scheduling.koordinator.sh/device-allocated",
    "koordinator.sh/oom-score-adj",
    "koordinator.sh/oom-score-adj-spec",
    "node.koordinator.sh/cpu-normalization-ratio",
    "node.koordinator.sh/reservation",
    "node.koordinator.sh/system-qos-resource",
];

/// The input has one line for each of [`ANNOTATIONS`].
pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let annotations = fields(&ANNOTATIONS, &mut text.split('\n'));
    let object = json!({"metadata": {"annotations": annotations}}).to_string();

    let pod = NodePod::from_json(&object).expect("a pod").settings;
    assert_eq!(pod, PodSettings::read(&Default::default(), &annotations), "the watch and the runtime differ");
    check_pod(&pod);

    let node = NodeSettings::from_json(&object).expect("a node");
    assert!(valid(&node.cpu_normalization_ratio).is_none_or(|ratio| ratio.is_finite() && *ratio > 0.0));
    if let Some(cpus) = valid(&node.reserved_cpus) {
        check_cpus(cpus);
    }
    if let Some(system) = valid(&node.system_cpus) {
        check_cpus(&system.cpuset);
    }
}

fn check_pod(pod: &PodSettings) {
    for container in valid(&pod.batch).into_iter().flat_map(|containers| containers.values()) {
        let amounts = [container.requests, container.limits].map(|each| [each.millicores, each.memory]);
        assert!(amounts.iter().flatten().flatten().min().is_some_and(|least| *least > 0));
    }
    if let Some(allocation) = valid(&pod.cpus) {
        if let Some(cpus) = &allocation.cpuset {
            check_cpus(cpus);
        }
        assert!(allocation.numa_nodes.is_sorted_by(|a, b| a < b));
    }
    assert!(valid(&pod.cpu_qos).and_then(|qos| qos.group_identity).is_none_or(|it| (-1..=2).contains(&it)));
    assert!(valid(&pod.oom_score_adj("main")).is_none_or(|score| score.abs() <= 1000));

    if let Some(gpus) = valid(&pod.devices.gpus) {
        assert!(gpus.len() <= 256);
        assert!(
            gpus.iter().flat_map(|gpu| [gpu.core, gpu.memory, gpu.memory_ratio]).flatten().all(|n| n >= 0)
        );
    }
    if let Some(addresses) = valid(&pod.devices.rdma) {
        assert!(addresses.len() <= 256);
        for name in addresses.iter().map(ToString::to_string) {
            let is_plain = name.bytes().all(|byte| b"0123456789abcdef:.".contains(&byte));
            assert!(is_plain && !name.contains(".."), "{name:?} is not safe as a file name");
        }
    }
}

fn check_cpus(set: &CpuSet) {
    assert!(!set.is_empty(), "an empty cpuset would stop a container");
}

fn valid<T>(annotation: &Annotation<T>) -> Option<&T> {
    annotation.as_ref().inspect_err(assert_presentable).ok()?.as_ref()
}
