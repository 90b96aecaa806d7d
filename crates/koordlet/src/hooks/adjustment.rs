//! What a hook answers.

use std::path::PathBuf;

use lockstep_apis::koordlet::CpuSet;

use crate::{host::Device, resources::Resources};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Adjustment {
    pub resources: Resources,
    /// Every CPU, in place of a cpuset, while the shared pool is the whole node. Only a cgroup that still has an
    /// earlier pool gets it, since any other cpuset is somebody else's.
    pub whole_pool: Option<CpuSet>,
    pub oom_score_adj: Option<i16>,
    /// Variables to set. The others stay.
    pub env: Vec<(&'static str, String)>,
    pub mounts: Vec<Mount>,
    pub devices: Vec<Device>,
    /// A folder on the host that has to be made afresh for one of the mounts.
    pub scratch_dir: Option<PathBuf>,
    /// What would have had to be known for a complete answer.
    pub waiting_for: Option<Unknown>,
    /// Bad input that the pod's owner should hear of, but that is no failure.
    pub ignored: Option<String>,
}

/// A recursive bind mount.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Mount {
    pub source: PathBuf,
    pub destination: PathBuf,
}

/// Something that the agent learns shortly after it starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unknown {
    Node,
    NodeSlo,
    SharedPools,
    Pod,
}

impl Unknown {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::NodeSlo => "nodeslo",
            Self::SharedPools => "shared_pools",
            Self::Pod => "pod",
        }
    }
}

impl Adjustment {
    pub(super) fn waiting_for(unknown: Unknown) -> Self {
        Self { waiting_for: Some(unknown), ..Self::default() }
    }

    /// Lays the effects of a later hook over these.
    pub(crate) fn merge(&mut self, later: Self) {
        self.resources.merge(later.resources);
        self.whole_pool = later.whole_pool.or(self.whole_pool.take());
        self.oom_score_adj = later.oom_score_adj.or(self.oom_score_adj);
        self.env.extend(later.env);
        self.mounts.extend(later.mounts);
        self.devices.extend(later.devices);
    }

    /// Runtimes refuse a plugin that adds one device twice.
    pub(super) fn add_device(&mut self, device: Device) {
        if !self.devices.contains(&device) {
            self.devices.push(device);
        }
    }
}

impl From<Resources> for Adjustment {
    fn from(resources: Resources) -> Self {
        Self { resources, ..Self::default() }
    }
}
