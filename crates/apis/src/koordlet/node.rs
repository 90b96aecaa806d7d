//! What a Node tells its agent.

use serde::Deserialize;

use crate::{
    annotation::{self, Annotation, InvalidAnnotation},
    cpuset::{self, CpuSet},
    load::Load,
    meta::{Parts, Skipped, Unreadable},
    node_reservation::{self, NodeResources},
    text::quoted,
};

const CPU_NORMALIZATION_RATIO: &str = "node.koordinator.sh/cpu-normalization-ratio";
const SYSTEM_QOS_RESOURCE: &str = "node.koordinator.sh/system-qos-resource";

/// The annotations and the size of a Node.
#[derive(Debug, Clone, PartialEq)]
pub struct NodeSettings {
    /// How much faster its CPUs are than the cluster's reference. It is finite and above zero.
    pub cpu_normalization_ratio: Annotation<f64>,
    /// CPUs that are kept from pods.
    pub reserved_cpus: Annotation<CpuSet>,
    /// CPUs for pods of class SYSTEM.
    pub system_cpus: Annotation<SystemCpus>,
    /// `status.capacity`.
    pub capacity: Load,
    /// What kubelet keeps from pods.
    pub kubelet_reservation: Load,
    /// What the reservation annotation keeps from pods.
    pub reservation: Annotation<Load>,
}

/// The CPUs of system daemons.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SystemCpus {
    /// Which ones.
    pub cpuset: CpuSet,
    /// Whether other pods are kept off them.
    pub exclusive: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SystemQosResource {
    cpuset: Option<String>,
    cpuset_exclusive: Option<bool>,
}

impl NodeSettings {
    /// Reads a Node as the API server sends it.
    pub fn from_json(json: &str) -> Result<Self, Unreadable> {
        let Parts::<Skipped, NodeResources> { metadata, status, .. } = serde_json::from_str(json)?;
        let annotations = &metadata.annotations;
        Ok(Self {
            capacity: status.capacity(),
            kubelet_reservation: status.kubelet_reservation(),
            reservation: node_reservation::load(&metadata),
            cpu_normalization_ratio: annotation::text(annotations, CPU_NORMALIZATION_RATIO, |text| {
                let ratio = text.parse().ok().filter(|ratio: &f64| ratio.is_finite() && *ratio > 0.0);
                ratio.ok_or_else(|| format!("{} is not a number above zero", quoted(text)))
            }),
            reserved_cpus: node_reservation::cpus(&metadata),
            system_cpus: annotation::json(annotations, SYSTEM_QOS_RESOURCE, |wire: SystemQosResource| {
                let exclusive = wire.cpuset_exclusive.unwrap_or(true);
                Ok(cpuset::in_field("cpuset", wire.cpuset)?.map(|cpuset| SystemCpus { cpuset, exclusive }))
            })
            .map(Option::flatten),
        })
    }

    /// The annotations that are invalid.
    pub fn faults(&self) -> impl Iterator<Item = &InvalidAnnotation> {
        let ratio = self.cpu_normalization_ratio.as_ref().err();
        [
            ratio,
            self.reserved_cpus.as_ref().err().or(self.reservation.as_ref().err()),
            self.system_cpus.as_ref().err(),
        ]
        .into_iter()
        .flatten()
    }
}
