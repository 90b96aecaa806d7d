//! The machine's CPUs, and those that kubelet has given away.

use std::{
    collections::BTreeMap,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use lockstep_apis::koordlet::CpuSet;
use serde::Deserialize;

use super::{Host, read_small};

#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {problem}", path.display())]
pub(crate) struct UnreadableFact {
    path: PathBuf,
    problem: String,
}

pub(super) fn unreadable(path: &Path, problem: impl ToString) -> UnreadableFact {
    UnreadableFact { path: path.into(), problem: problem.to_string() }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Topology {
    pub online: CpuSet,
    pub numa_nodes: BTreeMap<u32, CpuSet>,
}

/// The state of kubelet's CPU manager.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct CpuManager {
    pub is_static: bool,
    /// The CPUs of each pod that it has pinned, by UID.
    pub pinned: BTreeMap<String, CpuSet>,
}

impl Host {
    pub(crate) fn topology(&self) -> Result<Topology, UnreadableFact> {
        let online = cpu_list(&self.sys.join("devices/system/cpu/online"))?;
        let mut numa_nodes = BTreeMap::new();
        for entry in
            fs::read_dir(self.sys.join("devices/system/node")).into_iter().flatten().map_while(Result::ok)
        {
            if let Some(node) =
                entry.file_name().to_str().and_then(|name| name.strip_prefix("node")?.parse().ok())
            {
                numa_nodes.insert(node, cpu_list(&entry.path().join("cpulist"))?);
            }
        }
        // A kernel without NUMA has no such folder.
        if numa_nodes.is_empty() {
            numa_nodes.insert(0, online.clone());
        }
        Ok(Topology { online, numa_nodes })
    }

    /// The threads of each core. A CPU of which the kernel says nothing is a core by itself.
    pub(crate) fn cores(&self, online: &CpuSet) -> Vec<CpuSet> {
        let (mut left, mut cores) = (online.clone(), Vec::new());
        while let Some(cpu) = { left.iter().next() } {
            let siblings = cpu_list(
                &self.sys.join(format!("devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")),
            );
            let core = siblings.unwrap_or_default().intersection(&left).union(&CpuSet::from_iter([cpu]));
            left = left.without(&core);
            cores.push(core);
        }
        cores
    }

    /// `None` if there is no checkpoint.
    pub(crate) fn cpu_manager(&self) -> Result<Option<CpuManager>, UnreadableFact> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Checkpoint {
            policy_name: String,
            entries: Option<BTreeMap<String, BTreeMap<String, String>>>,
        }

        let path = self.kubelet.join("cpu_manager_state");
        let text = match read_small(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other.map_err(|error| unreadable(&path, error))?,
        };
        let checkpoint: Checkpoint = serde_json::from_str(&text).map_err(|error| unreadable(&path, error))?;
        let mut pinned = BTreeMap::new();
        for (uid, containers) in checkpoint.entries.into_iter().flatten() {
            let mut cpus = CpuSet::default();
            for list in containers.values() {
                cpus = cpus.union(&list.parse().map_err(|error| unreadable(&path, error))?);
            }
            pinned.insert(uid, cpus);
        }
        Ok(Some(CpuManager { is_static: checkpoint.policy_name == "static", pinned }))
    }
}

fn cpu_list(path: &Path) -> Result<CpuSet, UnreadableFact> {
    read_small(path)
        .map_err(|error| unreadable(path, error))?
        .parse()
        .map_err(|error| unreadable(path, error))
}
