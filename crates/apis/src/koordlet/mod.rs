//! What the node agent reads: pods' labels and annotations, its Node's annotations, and its NodeSLO.
//!
//! Anybody who can create a pod writes its annotations. Each is parsed once into a bounded value, or into an
//! [`InvalidAnnotation`] that concerns only the hook that reads it.

pub(crate) mod annotation;
pub(crate) mod cpuset;
mod devices;
mod node;
mod pod;
mod settings;
mod slo;
#[cfg(test)]
mod tests;

pub use annotation::{Annotation, InvalidAnnotation};
pub use cpuset::{CpuSet, CpuSetError};
pub use devices::{Devices, Gpu, GpuUuid, PciAddress};
pub use node::{NodeSettings, SystemCpus};
pub use pod::{Amounts, ContainerSpec, KubeQos, NodePod, PodSpec, Requirements, Role};
pub use settings::{CpuAllocation, CpuQos, PodSettings, Qos};
pub use slo::{BestEffortLimits, CgroupBase, HostApplication, NodeSlo};
