//! The files of each cgroup version, and how their values are spelled.

use std::path::Path;

use crate::resources::Limit;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    V1,
    V2,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum File {
    Shares,
    Quota,
    Burst,
    Memory,
    /// v1's limit on memory and swap together.
    MemoryAndSwap,
    CpuSet,
    GroupIdentity,
    Processes,
    CpuTime,
    MemoryStat,
}

impl File {
    /// The controller's folder, and the file's name.
    pub(super) fn location(self, version: Version) -> (&'static str, &'static str) {
        let (controller, v1, v2) = match self {
            Self::Shares => ("cpu", "cpu.shares", "cpu.weight"),
            Self::Quota => ("cpu", "cpu.cfs_quota_us", "cpu.max"),
            Self::Burst => ("cpu", "cpu.cfs_burst_us", "cpu.max.burst"),
            Self::Memory => ("memory", "memory.limit_in_bytes", "memory.max"),
            Self::MemoryAndSwap => ("memory", "memory.memsw.limit_in_bytes", "memory.memsw.limit_in_bytes"),
            Self::CpuSet => ("cpuset", "cpuset.cpus", "cpuset.cpus"),
            Self::GroupIdentity => ("cpu", "cpu.bvt_warp_ns", "cpu.bvt_warp_ns"),
            Self::Processes => ("cpu", "cgroup.procs", "cgroup.procs"),
            Self::CpuTime => ("cpuacct", "cpuacct.usage", "cpu.stat"),
            Self::MemoryStat => ("memory", "memory.stat", "memory.stat"),
        };
        match version {
            Version::V1 => (controller, v1),
            Version::V2 => ("", v2),
        }
    }

    /// Metrics use v1's names on both versions.
    pub(super) fn label(self) -> &'static str {
        self.location(Version::V1).1
    }
}

impl Version {
    /// A hybrid host has `cgroup.controllers` only in a subfolder, and its controllers in v1.
    pub(super) fn detect(root: &Path) -> Option<Self> {
        if root.join("cgroup.controllers").is_file() {
            Some(Self::V2)
        } else {
            root.join("cpu").is_dir().then_some(Self::V1)
        }
    }

    pub(super) fn format_limit(self, limit: Limit) -> String {
        match (self, limit) {
            (Self::V2, Limit::Unlimited) => "max".into(),
            _ => limit.to_number().to_string(),
        }
    }

    /// What to write over `current` to get these shares, if anything.
    pub(super) fn shares_over(self, current: &str, shares: u64) -> Option<String> {
        let current = current.trim().parse::<u64>().ok();
        let (value, also_right) = match self {
            Self::V1 => (shares, shares),
            Self::V2 => (1 + shares.saturating_sub(2) * 9999 / 262_142, curved_weight(shares)),
        };
        (current != Some(value) && current != Some(also_right)).then(|| value.to_string())
    }
}

/// The weight that runc 1.3.2 and crun 1.23 derive from shares. Undoing it would put a container's weight on
/// another scale than its neighbours'.
fn curved_weight(shares: u64) -> u64 {
    let log = (shares as f64).log2();
    (10f64.powf((log * log + 125.0 * log) / 612.0 - 7.0 / 34.0).ceil() as u64).clamp(1, 10_000)
}

/// Reads a limit. `cpu.max` has the period after it.
pub(super) fn parse_limit(text: &str) -> Option<Limit> {
    match text.split_whitespace().next()? {
        "max" | "-1" => Some(Limit::Unlimited),
        number => number.parse().ok().map(Limit::Finite),
    }
}

/// A memory limit as the kernel keeps it: in whole pages, the most of which mean no limit.
pub(super) fn in_pages(limit: Limit) -> Limit {
    let page = rustix::param::page_size() as i64;
    match limit {
        Limit::Finite(bytes) if bytes / page < i64::MAX / page => Limit::Finite(bytes / page * page),
        _ => Limit::Unlimited,
    }
}
