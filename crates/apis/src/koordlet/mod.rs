//! What the node agent reads: pods' labels and annotations, its Node's annotations, and its NodeSLO.
//!
//! Anybody who can create a pod writes its annotations. Each is parsed once into a bounded value, or into an
//! [`InvalidAnnotation`] that concerns only the hook that reads it.

mod devices;
mod node;
mod pod;
mod settings;
mod slo;
#[cfg(test)]
mod tests;

pub use devices::{Devices, Gpu, GpuUuid, PciAddress};
pub use node::{NodeSettings, SystemCpus};
pub use pod::{Amounts, ContainerSpec, KubeQos, NodePod, PodSpec, Requirements, Role};
pub use settings::{CpuAllocation, CpuQos, PodSettings};
pub use slo::{BestEffortLimits, CgroupBase, HostApplication, NodeSlo};

pub use crate::{
    annotation::{Annotation, InvalidAnnotation},
    classes::Qos,
    cpuset::{CpuSet, CpuSetError},
};
