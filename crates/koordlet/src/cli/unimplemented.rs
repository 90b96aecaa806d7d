//! Upstream's flags and gates that existing manifests pass, and that change nothing here.

pub(super) const GATES: &[&str] = &[
    "Accelerators",
    "AuditEvents",
    "AuditEventsHTTPHandler",
    "BECPUEvict",
    "BECgroupReconcile",
    "BlkIOReconcile",
    "CPICollector",
    "CPUAllocatableEvict",
    "CPUBurst",
    "CPUEvict",
    "CgroupReconcile",
    "ColdPageCollector",
    "CoreSched",
    "HugePageReport",
    "Libpfm4",
    "MemoryAllocatableEvict",
    "MemoryEvict",
    "NodeTopologyReport",
    "PSICollector",
    "PodResourcesProxy",
    "RDMADevices",
    "RdtResctrl",
    "Resctrl",
    "SystemConfig",
    "TCNetworkQoS",
    "TerwayQoS",
];

struct Group {
    why: &'static str,
    switches: &'static [&'static str],
    /// A name that ends in a dash stands for all that start with it.
    with_value: &'static [&'static str],
}

const GROUPS: &[Group] = &[
    Group {
        why: "pods come from the API server, and kubelet is never called",
        switches: &["kubelet-insecure-tls", "disable-query-kubelet-config"],
        with_value: &[
            "kubelet-sync-interval",
            "kubelet-sync-timeout",
            "kubelet-preferred-address-type",
            "kubelet-read-only-port",
        ],
    },
    Group {
        why: "cgroups are found by listing them, whatever the runtime",
        switches: &[],
        with_value: &[
            "default-runtime-type",
            "cgroup-kube-dir",
            "containerd-endpoint",
            "docker-endpoint",
            "pouch-endpoint",
        ],
    },
    Group {
        why: "nothing in that folder is used",
        switches: &[],
        with_value: &["sys-fs-root-dir", "run-root-dir"],
    },
    Group {
        why: "NRI is redialled for ever",
        switches: &[],
        with_value: &["runtime-hooks-nri-backoff-steps"],
    },
    Group {
        why: "every cgroup is checked at each --runtime-hooks-reconcile-interval",
        switches: &[],
        with_value: &["resource-force-update-seconds", "reconcile-interval-seconds"],
    },
    Group {
        why: "pods are always evicted through the API server",
        switches: &["only-evict-by-api"],
        with_value: &[],
    },
    Group {
        why: "that part of upstream's QoS manager is missing",
        switches: &[],
        with_value: &["cpu-suppress-", "cpu-evict-", "memory-evict-", "cpu-burst-", "qos-extension-plugins"],
    },
    Group {
        why: "only the use of CPU and memory is collected, and it is kept in memory",
        switches: &[
            "enable-pagecache-collector",
            "enable-resctrl-collector",
            "enable-pod-taskids",
            "tsdb-enable-prometheus-metric",
        ],
        with_value: &[
            "collect-",
            "tsdb-",
            "prediction-",
            "metric-gc-interval-seconds",
            "metric-expire-seconds",
            "cpi-collector-interval",
            "psi-collector-interval",
            "coldpage-collector-interval",
            "resctrl-collector-interval",
            "node-topology-sync-interval",
            "report-interval",
        ],
    },
    Group {
        why: "devices are neither collected nor reported",
        switches: &["xpu-enforce-collect-from-device-infos"],
        with_value: &["pod-resources-proxy-path"],
    },
    Group { why: "there is no audit log", switches: &[], with_value: &["audit-"] },
    Group { why: "there is no profiling endpoint", switches: &["enable-pprof"], with_value: &["pprof-addr"] },
    Group {
        why: "no ConfigMap is read",
        switches: &[],
        with_value: &["configmap-name", "configmap-namespace"],
    },
];

/// Why a known flag has no effect, and whether it takes a value.
pub(super) fn flag(name: &str) -> Option<(&'static str, bool)> {
    GROUPS.iter().find_map(|group| {
        let matches = |known: &&str| name == *known || known.ends_with('-') && name.starts_with(known);
        let is_switch = group.switches.contains(&name);
        (is_switch || group.with_value.iter().any(matches)).then_some((group.why, !is_switch))
    })
}
