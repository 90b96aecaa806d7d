//! One pod with one container, as each party describes it.

use std::collections::BTreeMap;

use lockstep_apis::koordlet::CpuSet;
use lockstep_nri::api as nri;
use lockstep_runtime_hook_api::v1alpha1 as grpc;
use serde_json::{Value, json};

#[derive(Clone)]
pub(crate) struct Pod {
    name: String,
    class: &'static str,
    systemd: bool,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    limits: Value,
    /// What kubelet asks of the runtime.
    quota: i64,
}

impl Pod {
    fn new(name: &str, qos: &str, class: &'static str, limits: Value, quota: i64) -> Self {
        let labels = [("koordinator.sh/qosClass".into(), qos.into())].into();
        Self { name: name.into(), class, systemd: false, labels, annotations: BTreeMap::new(), limits, quota }
    }

    pub(crate) fn batch(name: &str, millicores: u32, memory: &str) -> Self {
        let limits =
            json!({"kubernetes.io/batch-cpu": millicores.to_string(), "kubernetes.io/batch-memory": memory});
        let spec = json!({"containers": {"main": {"requests": limits, "limits": limits}}});
        Self::new(name, "BE", "BestEffort", limits, 0)
            .annotated("node.koordinator.sh/extended-resource-spec", spec)
    }

    pub(crate) fn sensitive(name: &str, cores: i64) -> Self {
        Self::new(name, "LS", "Burstable", json!({"cpu": cores.to_string()}), cores * 100_000)
    }

    pub(crate) fn pinned(name: &str, cpuset: &str) -> Self {
        let cores = cpuset.parse::<CpuSet>().unwrap().len() as i64;
        Self::new(name, "LSR", "Guaranteed", json!({"cpu": cores.to_string()}), cores * 100_000)
            .on_cpus(cpuset)
    }

    pub(crate) fn on_cpus(self, cpuset: &str) -> Self {
        self.annotated("scheduling.koordinator.sh/resource-status", json!({"cpuset": cpuset}))
    }

    pub(crate) fn annotated(mut self, key: &str, value: impl ToString) -> Self {
        self.annotations.insert(key.into(), value.to_string());
        self
    }

    pub(crate) fn labelled(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    pub(crate) fn under_systemd(self, systemd: bool) -> Self {
        Self { systemd, ..self }
    }

    pub(crate) fn uid(&self) -> String {
        format!("0a-{}", self.name)
    }

    pub(crate) fn container_id(&self) -> String {
        format!("c0{}", self.name)
    }

    pub(crate) fn cgroup(&self) -> String {
        let (class, uid) = (self.class.to_lowercase(), self.uid());
        match (self.systemd, self.class) {
            (false, "Guaranteed") => format!("kubepods/pod{uid}"),
            (false, _) => format!("kubepods/{class}/pod{uid}"),
            (true, "Guaranteed") => format!("kubepods.slice/kubepods-pod{}.slice", uid.replace('-', "_")),
            (true, _) => format!(
                "kubepods.slice/kubepods-{class}.slice/kubepods-{class}-pod{}.slice",
                uid.replace('-', "_")
            ),
        }
    }

    pub(crate) fn container_cgroup(&self) -> String {
        let (pod, id) = (self.cgroup(), self.container_id());
        if self.systemd { format!("{pod}/cri-containerd-{id}.scope") } else { format!("{pod}/{id}") }
    }

    pub(crate) fn json(&self) -> Value {
        json!({
            "metadata": {"name": self.name, "namespace": "ml", "uid": self.uid(), "labels": self.labels, "annotations": self.annotations},
            "spec": {"containers": [{"name": "main", "resources": {"requests": self.limits, "limits": self.limits}}]},
            "status": {
                "phase": "Running",
                "qosClass": self.class,
                "containerStatuses": [{"name": "main", "containerID": format!("containerd://{}", self.container_id())}],
            },
        })
    }

    pub(crate) fn nri(&self) -> nri::Pod {
        nri::Pod {
            id: format!("sandbox-{}", self.name),
            name: self.name.clone(),
            uid: self.uid(),
            namespace: "ml".into(),
            labels: self.labels.clone(),
            annotations: self.annotations.clone(),
            linux: Some(nri::LinuxPod { pod_overhead: None, cgroup_parent: format!("/{}", self.cgroup()) }),
        }
    }

    pub(crate) fn nri_container(&self) -> nri::Container {
        let cpu = nri::Cpu { shares: Some(2), quota: Some(self.quota), cpus: String::new() };
        nri::Container {
            id: self.container_id(),
            pod_sandbox_id: self.nri().id,
            name: "main".into(),
            state: nri::ContainerState::Running.into(),
            linux: Some(nri::LinuxContainer {
                resources: Some(nri::Resources { memory: None, cpu: Some(cpu) }),
                devices: Vec::new(),
            }),
            ..Default::default()
        }
    }

    pub(crate) fn grpc_sandbox(&self) -> grpc::PodSandboxHookRequest {
        let pod_meta = grpc::PodSandboxMetadata {
            name: self.name.clone(),
            uid: self.uid(),
            namespace: "ml".into(),
            attempt: 0,
        };
        grpc::PodSandboxHookRequest {
            pod_meta: Some(pod_meta),
            labels: self.labels.clone(),
            annotations: self.annotations.clone(),
            cgroup_parent: format!("/{}", self.cgroup()),
            ..Default::default()
        }
    }

    pub(crate) fn grpc_container(&self) -> grpc::ContainerResourceHookRequest {
        let sandbox = self.grpc_sandbox();
        let resources = grpc::LinuxContainerResources {
            cpu_shares: 2,
            cpu_quota: self.quota,
            oom_score_adj: 999,
            ..Default::default()
        };
        grpc::ContainerResourceHookRequest {
            pod_meta: sandbox.pod_meta,
            container_meta: Some(grpc::ContainerMetadata { name: "main".into(), ..Default::default() }),
            container_resources: Some(resources),
            pod_annotations: sandbox.annotations,
            pod_labels: sandbox.labels,
            pod_cgroup_parent: sandbox.cgroup_parent,
            container_envs: [("OPTIONS".into(), "a=b=c".into())].into(),
            ..Default::default()
        }
    }
}
