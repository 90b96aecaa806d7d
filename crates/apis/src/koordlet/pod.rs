//! A pod on the agent's node, cut down to what hooks read.

use jiff::Timestamp;
use serde::Deserialize;

use super::{PodSettings, Qos};
use crate::{
    annotation::Amount,
    classes::Tier,
    meta::{Metadata, ObjectRef, Unreadable, null_as_default},
};

const MIRROR: &str = "kubernetes.io/config.mirror";

/// Kubernetes' quality of service, which decides where a pod's cgroup is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[allow(missing_docs, reason = "the classes are Kubernetes'")]
pub enum KubeQos {
    Guaranteed,
    Burstable,
    BestEffort,
}

/// Amounts of CPU and memory. Zero counts as absent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Amounts {
    /// Thousandths of a core.
    pub millicores: Option<i64>,
    /// Bytes.
    pub memory: Option<i64>,
}

/// Requests and limits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Requirements {
    /// What is set aside.
    pub requests: Amounts,
    /// What may be used at most.
    pub limits: Amounts,
}

/// When a container runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// To its end, before the next one starts.
    Init,
    /// From its place among the init containers onwards.
    Sidecar,
    /// After all init containers.
    Main,
}

/// One container of a pod's spec.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ContainerSpec {
    /// Its name.
    pub name: Box<str>,
    /// When it runs.
    pub role: Role,
    /// Its `cpu` and `memory`.
    pub native: Requirements,
    /// The request for `cpu` that kubelet has granted, which a resize changes only if it fits. Zero is none.
    pub granted_millicores: i64,
    /// Its `kubernetes.io/batch-cpu` and `kubernetes.io/batch-memory`, if it has any.
    pub batch: Option<Requirements>,
}

/// What a pod's spec says of its resources.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodSpec {
    /// The init containers in order, then the others.
    pub containers: Vec<ContainerSpec>,
    /// What its runtime class adds.
    pub overhead: Amounts,
    /// The limits on the pod as a whole.
    pub limits: Amounts,
    /// The request for `cpu` of the pod as a whole, as far as kubelet has granted it.
    pub granted_millicores: Option<i64>,
    /// Whether the spec asks for other `cpu` or `memory` than kubelet has granted so far.
    pub resizing: bool,
}

impl PodSpec {
    /// The container with this name.
    pub fn container(&self, name: &str) -> Option<&ContainerSpec> {
        self.containers.iter().find(|container| &*container.name == name)
    }
}

/// A pod as the node agent sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodePod {
    /// Which pod.
    pub object: ObjectRef,
    /// Its labels and annotations.
    pub settings: PodSettings,
    /// Its resources.
    pub spec: PodSpec,
    /// `status.qosClass`.
    pub kube_qos: Option<KubeQos>,
    /// `spec.priority`.
    pub priority: i32,
    /// Koordinator's priority class.
    pub tier: Tier,
    /// `metadata.creationTimestamp`.
    pub created: Timestamp,
    /// Whether kubelet has found room for it, and so reports on its containers.
    pub admitted: bool,
    /// When its grace period is over, if it is being deleted.
    pub deleted: Option<Timestamp>,
    /// Whether it has succeeded or failed.
    pub finished: bool,
    /// Whether it claims to stand for a static pod, which runs under another UID.
    pub is_mirror: bool,
    /// Whether its runtime class is `kata`, whose containers are inside a virtual machine.
    pub is_kata: bool,
    /// The name and the runtime's id of each container that has one, ephemeral containers included.
    pub container_ids: Vec<(Box<str>, Box<str>)>,
}

#[derive(Default, Deserialize)]
pub(super) struct WireAmounts {
    cpu: Option<Amount>,
    memory: Option<Amount>,
    #[serde(rename = "kubernetes.io/batch-cpu")]
    batch_cpu: Option<Amount>,
    #[serde(rename = "kubernetes.io/batch-memory")]
    batch_memory: Option<Amount>,
}

impl WireAmounts {
    pub(super) fn has_cpu(&self) -> bool {
        self.native().millicores.or(self.batch().millicores).is_some()
    }

    fn native(&self) -> Amounts {
        positive(self.cpu.map(|cpu| cpu.0.millis()), self.memory)
    }

    /// One unit of batch CPU is a thousandth of a core.
    fn batch(&self) -> Amounts {
        positive(self.batch_cpu.map(|cpu| cpu.0.units()), self.batch_memory)
    }
}

fn positive(millicores: Option<i64>, memory: Option<Amount>) -> Amounts {
    let memory = memory.map(|memory| memory.0.units());
    Amounts {
        millicores: millicores.filter(|amount| *amount > 0),
        memory: memory.filter(|amount| *amount > 0),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WireRequirements {
    #[serde(deserialize_with = "null_as_default")]
    requests: WireAmounts,
    #[serde(deserialize_with = "null_as_default")]
    limits: WireAmounts,
}

impl WireRequirements {
    pub(super) fn batch(&self) -> Option<Requirements> {
        let batch = Requirements { requests: self.requests.batch(), limits: self.limits.batch() };
        (batch != Requirements::default()).then_some(batch)
    }

    fn native(&self) -> Requirements {
        Requirements { requests: self.requests.native(), limits: self.limits.native() }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WirePod {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    init_containers: Vec<Container>,
    #[serde(deserialize_with = "null_as_default")]
    containers: Vec<Container>,
    overhead: WireAmounts,
    resources: WireRequirements,
    runtime_class_name: String,
    priority: i32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: Box<str>,
    restart_policy: String,
    resources: WireRequirements,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    qos_class: Option<KubeQos>,
    resize: String,
    allocated_resources: WireAmounts,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
    ephemeral_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: Box<str>,
    #[serde(rename = "containerID")]
    container_id: String,
    allocated_resources: Option<WireAmounts>,
}

impl Status {
    fn containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.init_container_statuses
            .iter()
            .chain(&self.container_statuses)
            .chain(&self.ephemeral_container_statuses)
    }

    /// What kubelet has set aside for a container, if it says.
    fn allocated(&self, container: &str) -> Option<Amounts> {
        let status = self.containers().find(|status| &*status.name == container)?;
        Some(status.allocated_resources.as_ref()?.native())
    }

    /// The conditions lag behind the spec, so the allocations are compared too.
    fn resizing(&self, containers: &[ContainerSpec]) -> bool {
        let announced =
            |condition: &Condition| condition.r#type.starts_with("PodResize") && condition.status == "True";
        let differs = |status: &ContainerStatus| {
            let spec = containers.iter().find(|container| container.name == status.name);
            spec.zip(status.allocated_resources.as_ref())
                .is_some_and(|(spec, has)| spec.native.requests != has.native())
        };
        !self.resize.is_empty() || self.conditions.iter().any(announced) || self.containers().any(differs)
    }
}

impl NodePod {
    /// Its class by label, or else by Kubernetes' class.
    pub fn effective_qos(&self) -> Qos {
        match (self.settings.qos, self.kube_qos) {
            (Qos::None, Some(KubeQos::Guaranteed)) => Qos::Lsr,
            (Qos::None, Some(KubeQos::Burstable)) => Qos::Ls,
            (Qos::None, Some(KubeQos::BestEffort)) => Qos::Be,
            (qos, _) => qos,
        }
    }

    /// Reads a Pod as the API server sends it.
    pub fn from_json(json: &str) -> Result<Self, Unreadable> {
        let WirePod { metadata, spec, status } = serde_json::from_str(json)?;
        let init = spec.init_containers.into_iter().map(|container| {
            (if container.restart_policy == "Always" { Role::Sidecar } else { Role::Init }, container)
        });
        let containers: Vec<_> = init
            .chain(spec.containers.into_iter().map(|container| (Role::Main, container)))
            .map(|(role, Container { name, resources, .. })| ContainerSpec {
                granted_millicores: status
                    .allocated(&name)
                    .unwrap_or(resources.requests.native())
                    .millicores
                    .unwrap_or(0),
                name,
                role,
                native: resources.native(),
                batch: resources.batch(),
            })
            .collect();
        let id = |status: &ContainerStatus| {
            let (_runtime, id) = status.container_id.split_once("://").filter(|(_, id)| !id.is_empty())?;
            Some((status.name.clone(), id.into()))
        };
        let allocated = status.allocated_resources.native().millicores.unwrap_or(i64::MAX);
        Ok(Self {
            object: metadata.object_ref(),
            settings: PodSettings::read(&metadata.labels, &metadata.annotations),
            spec: PodSpec {
                resizing: status.resizing(&containers),
                containers,
                overhead: spec.overhead.native(),
                limits: spec.resources.limits.native(),
                granted_millicores: spec.resources.requests.native().millicores.map(|own| own.min(allocated)),
            },
            kube_qos: status.qos_class,
            priority: spec.priority,
            tier: Tier::of_pod(&metadata, spec.priority, status.qos_class == Some(KubeQos::BestEffort)),
            created: metadata.creation_timestamp,
            admitted: !status.container_statuses.is_empty(),
            deleted: metadata.deletion_timestamp,
            finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            is_mirror: metadata.annotations.contains_key(MIRROR),
            is_kata: spec.runtime_class_name == "kata",
            container_ids: status.containers().filter_map(id).collect(),
        })
    }
}
