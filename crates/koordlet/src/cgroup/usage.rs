//! What a cgroup has used, and the two ways to hold a whole class back.

use std::time::Duration;

use lockstep_apis::{colocation::MemoryPolicy, koordlet::CpuSet};

use super::{
    CgroupPath, Cgroups,
    files::{File, Version, parse_limit},
};
use crate::{
    host::figure,
    resources::{Limit, Resources},
};

/// How far below a container's cgroup its CPUs are set.
const MAX_DEPTH: usize = 4;

impl Cgroups {
    /// The processor time of everything in a cgroup, since it was made.
    pub(crate) fn cpu_time(&self, cgroup: &CgroupPath) -> Option<Duration> {
        let text = self.read(cgroup, File::CpuTime).ok()?;
        match self.version {
            Version::V1 => text.trim().parse().ok().map(Duration::from_nanos),
            Version::V2 => figure(&text, "usage_usec").map(Duration::from_micros),
        }
    }

    /// The bytes that everything in a cgroup uses.
    pub(crate) fn memory_use(&self, cgroup: &CgroupPath, policy: MemoryPolicy) -> Option<i64> {
        let lists = match self.version {
            Version::V1 => [
                "total_active_anon",
                "total_inactive_anon",
                "total_unevictable",
                "total_active_file",
                "total_inactive_file",
            ],
            Version::V2 => ["active_anon", "inactive_anon", "unevictable", "active_file", "inactive_file"],
        };
        let counted = match policy {
            MemoryPolicy::WithoutPageCache => &lists[..3],
            MemoryPolicy::WithHotPageCache => &lists[..4],
            MemoryPolicy::WithPageCache => &lists,
        };
        let text = self.read(cgroup, File::MemoryStat).ok()?;
        counted.iter().try_fold(0i64, |sum, list| sum.checked_add_unsigned(figure(&text, list)?))
    }

    pub(crate) fn quota(&self, cgroup: &CgroupPath) -> Option<Limit> {
        parse_limit(&self.read(cgroup, File::Quota).ok()?)
    }

    /// Keeps the containers of a class on these CPUs, or for `None` gives them back all that kubelet would.
    ///
    /// In v2 the class's own cgroup does that. v1 refuses a child a CPU that its parent lacks, so there a narrow class
    /// would stop kubelet and the runtime from starting containers: each is set by itself, unless its pod `is_exempt`.
    pub(crate) fn confine(
        &self,
        class: &CgroupPath,
        cpus: Option<&CpuSet>,
        [online, unpinned]: [&CpuSet; 2],
        is_exempt: impl Fn(&CgroupPath) -> bool,
    ) {
        if self.version == Version::V2 {
            // The kernel does not let a cgroup with processes go back to an empty list.
            let is_narrowed = self.cpus(class).is_some_and(|own| !own.is_empty());
            if let Some(cpus) = cpus {
                self.set_cpus(class, cpus);
            } else if is_narrowed {
                self.set_cpus(class, online);
            }
            return;
        }
        let Some(all) = class.parent().and_then(|parent| self.cpus(&parent)) else { return };
        let cpus = cpus.unwrap_or(unpinned).intersection(&all);
        // Upstream's agent may have left these narrow.
        self.set_cpus(class, &all);
        for pod in self.children(class).into_iter().flatten().filter(|child| child.pod_uid().is_some()) {
            self.set_cpus(&pod, &all);
            if !is_exempt(&pod) {
                for container in self.children(&pod).unwrap_or_default() {
                    self.set_cpus_below(&container, &cpus, MAX_DEPTH);
                }
            }
        }
    }

    /// A parent must have its children's CPUs at every moment.
    fn set_cpus_below(&self, cgroup: &CgroupPath, cpus: &CpuSet, depth: usize) {
        let Some(current) = self.cpus(cgroup).filter(|current| current != cpus) else { return };
        let children = self.children(cgroup).unwrap_or_default();
        if depth > 0 && !children.is_empty() {
            self.set_cpus(cgroup, &current.union(cpus));
            for child in &children {
                self.set_cpus_below(child, cpus, depth - 1);
            }
        }
        self.set_cpus(cgroup, cpus);
    }

    pub(crate) fn cpus(&self, cgroup: &CgroupPath) -> Option<CpuSet> {
        self.read(cgroup, File::CpuSet).ok()?.parse().ok()
    }

    fn set_cpus(&self, cgroup: &CgroupPath, cpus: &CpuSet) {
        self.apply(cgroup, &Resources { cpuset: Some(cpus.clone()), ..Resources::default() }, None);
    }
}
