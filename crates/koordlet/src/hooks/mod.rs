//! The hooks. Each is a function from a [`Request`] to an [`Adjustment`] or an error, and changes nothing itself.
//!
//! Values are absolute and derive from what the pod asked for, so applying them twice is harmless. What a hook does
//! not know yet it leaves out and names, and the reconciler fills it in. A new hook is one file and one line in [`ALL`].

mod adjustment;
mod batch_resource;
mod cpu_normalization;
mod cpuset;
mod gpu;
mod group_identity;
mod oom_score_adj;
mod rdma;
mod request;
#[cfg(test)]
mod tests;

use lockstep_apis::koordlet::{CpuSet, InvalidAnnotation};

pub(crate) use self::{
    adjustment::{Adjustment, Mount, Unknown},
    request::{Container, Pod, Request, Settings, Stage, Target},
};
use crate::host::{DeviceError, UnknownGpu};

/// In the order in which they run. A later hook's value replaces an earlier one's.
pub(crate) const ALL: [Hook; 7] = [
    batch_resource::HOOK,
    cpu_normalization::HOOK,
    cpuset::HOOK,
    group_identity::HOOK,
    oom_score_adj::HOOK,
    gpu::HOOK,
    rdma::HOOK,
];

#[derive(Clone, Copy)]
pub(crate) struct Hook {
    /// Its feature gate, and its name in messages.
    pub name: &'static str,
    /// Its name in metrics, which is upstream's.
    pub label: &'static str,
    pub stages: &'static [Stage],
    pub run: fn(&Request) -> Outcome,
}

pub(crate) type Outcome = Result<Adjustment, HookError>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum HookError {
    #[error(transparent)]
    Annotation(#[from] InvalidAnnotation),
    #[error(transparent)]
    Device(#[from] DeviceError),
    #[error("annotation scheduling.koordinator.sh/device-allocated: {0}")]
    Gpu(#[from] UnknownGpu),
    #[error(
        "the cpuset in annotation scheduling.koordinator.sh/resource-status has CPUs that are not online here: {0}"
    )]
    OfflineCpus(CpuSet),
    #[error(
        "annotation scheduling.koordinator.sh/resource-status names NUMA node {0}, which has no CPUs here"
    )]
    UnknownNumaNode(u32),
    #[error("HAMi-core needs {0} on the first GPU in annotation scheduling.koordinator.sh/device-allocated")]
    MissingGpuResource(&'static str),
    #[error("the pod's UID and the container's name do not make a file name: {0:?}")]
    UnsafeName(String),
}

impl HookError {
    /// What a container that starts in spite of this failure must get.
    pub(crate) fn precaution(&self) -> Adjustment {
        match self {
            Self::Gpu(_) | Self::MissingGpuResource(_) | Self::UnsafeName(_) => gpu::none_visible(),
            _ => Adjustment::default(),
        }
    }
}

impl From<&InvalidAnnotation> for HookError {
    fn from(error: &InvalidAnnotation) -> Self {
        Self::Annotation(error.clone())
    }
}
