//! The only module that knows cgroup paths and files, in v1 and v2, under cgroupfs and systemd.
//!
//! A value is read first and written only if it differs. A missing file is no error: cgroups come and go. A failed
//! write is logged and counted, and fails nothing else.

mod files;
mod layout;
mod path;
#[cfg(test)]
mod tests;
mod usage;
mod write;

use std::{
    fs, io,
    path::PathBuf,
    sync::{Arc, PoisonError, RwLock},
};

use self::files::{File, Version};
pub(crate) use self::{
    layout::{Layout, is_container},
    path::CgroupPath,
    write::Level,
};
use crate::observe::{Deduplicator, Metrics};

/// More children than any pod or class has.
const MAX_CHILDREN: usize = 4096;
/// How many cgroups at and below a container's are searched for its processes.
const MAX_NESTED: usize = 32;

#[derive(Debug, thiserror::Error)]
#[error("there are no cgroups at {0}: mount the host's /sys/fs/cgroup there, or set --cgroup-root-dir")]
pub(crate) struct NoCgroups(String);

pub(crate) struct Cgroups {
    root: PathBuf,
    version: Version,
    /// Where the runtime last put a pod. That beats guessing, on a node with leftovers or a custom cgroup root.
    observed: RwLock<Option<Layout>>,
    metrics: Arc<Metrics>,
    failures: Deduplicator,
}

impl Cgroups {
    pub(crate) fn open(root: PathBuf, metrics: Arc<Metrics>) -> Result<Self, NoCgroups> {
        let version = Version::detect(&root).ok_or_else(|| NoCgroups(root.display().to_string()))?;
        tracing::info!("using cgroup {version:?} at {}", root.display());
        Ok(Self { root, version, observed: RwLock::default(), metrics, failures: Deduplicator::default() })
    }

    /// Where kubelet keeps pods, unless it has made no cgroup yet.
    pub(crate) fn layout(&self) -> Option<Layout> {
        let observed = self.observed.read().unwrap_or_else(PoisonError::into_inner).clone();
        observed.into_iter().chain(Layout::usual()).find(|layout| self.directory(layout.root()).is_dir())
    }

    /// Learns the layout from the cgroup of a pod that the runtime has.
    pub(crate) fn observe(&self, pod: &CgroupPath) {
        let layout = Layout::around(pod);
        if *self.observed.read().unwrap_or_else(PoisonError::into_inner) != layout
            && self.directory(pod).is_dir()
        {
            *self.observed.write().unwrap_or_else(PoisonError::into_inner) = layout;
        }
    }

    /// The cgroups directly below `parent`, or `None` if it does not exist.
    pub(crate) fn children(&self, parent: &CgroupPath) -> Option<Vec<CgroupPath>> {
        let entries = fs::read_dir(self.directory(parent)).ok()?.map_while(Result::ok);
        let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        Some(
            directories
                .filter_map(|entry| parent.join(entry.file_name().to_str()?))
                .take(MAX_CHILDREN)
                .collect(),
        )
    }

    /// The processes of a container. crun, and containers that run systemd, keep them in cgroups below its own.
    pub(crate) fn processes(&self, container: &CgroupPath) -> Vec<u32> {
        let (mut pending, mut processes) = (vec![container.clone()], Vec::new());
        for _ in 0..MAX_NESTED {
            let Some(cgroup) = pending.pop() else { break };
            let list = self.read(&cgroup, File::Processes).unwrap_or_default();
            // A process outside our PID namespace shows as 0.
            processes
                .extend(list.lines().filter_map(|line| line.parse::<u32>().ok()).filter(|pid| *pid != 0));
            pending.extend(self.children(&cgroup).unwrap_or_default());
        }
        processes
    }

    /// Whether the kernel has Anolis' group identity.
    pub(crate) fn has_group_identity(&self) -> bool {
        let root = self.layout().map_or_else(CgroupPath::default, |layout| layout.root().clone());
        self.file(&root, File::GroupIdentity).exists()
    }

    /// kubelet and runtimes make the same directories in every controller, so one stands for all.
    fn directory(&self, cgroup: &CgroupPath) -> PathBuf {
        self.root.join(File::Processes.location(self.version).0).join(cgroup.as_str())
    }

    fn file(&self, cgroup: &CgroupPath, file: File) -> PathBuf {
        let (controller, name) = file.location(self.version);
        let mut path = PathBuf::with_capacity(256);
        path.push(&self.root);
        path.extend([controller, cgroup.as_str(), name]);
        path
    }

    fn read(&self, cgroup: &CgroupPath, file: File) -> io::Result<String> {
        crate::host::read_small(&self.file(cgroup, file))
    }
}
