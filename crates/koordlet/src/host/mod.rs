//! What the agent reads from the machine, and writes to it outside cgroups.

mod cpus;
mod devices;
mod gpus;
mod pod_resources;
mod processes;
mod usage;

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

pub(crate) use self::{
    cpus::{CpuManager, Topology, UnreadableFact},
    devices::{Device, DeviceError, make_scratch_dir},
    gpus::UnknownGpu,
    pod_resources::PodResources,
    usage::figure,
};

const MAX_FILE_BYTES: u64 = 1 << 20;
const GROUP_IDENTITY_SWITCH: &str = "sys/kernel/sched_group_identity_enabled";
const CORE_SCHEDULING_SWITCH: &str = "sys/kernel/sched_core";

/// Where the host's folders are mounted.
#[derive(Debug, Clone, Default)]
pub(crate) struct Host {
    pub sys: PathBuf,
    pub proc: PathBuf,
    pub dev: PathBuf,
    pub kubelet: PathBuf,
}

impl Host {
    pub(crate) fn has_group_identity_switch(&self) -> bool {
        self.proc.join(GROUP_IDENTITY_SWITCH).exists()
    }

    /// The kernel allows group identity or core scheduling, not both. Some have neither switch.
    pub(crate) fn switch_group_identity_on(&self) -> io::Result<()> {
        for (switch, value) in [(CORE_SCHEDULING_SWITCH, "0"), (GROUP_IDENTITY_SWITCH, "1")] {
            let path = self.proc.join(switch);
            if read_small(&path).is_ok_and(|current| current.trim() != value) {
                fs::write(&path, value)
                    .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
            }
        }
        Ok(())
    }
}

/// Reads at most 1 MiB, without the system calls that ask for a size: kernel files have none.
pub(crate) fn read_small(path: &Path) -> io::Result<String> {
    let (mut file, mut bytes, mut page) = (File::open(path)?.take(MAX_FILE_BYTES), Vec::new(), [0; 4096]);
    while let length @ 1.. = file.read(&mut page)? {
        bytes.extend_from_slice(&page[..length]);
    }
    String::from_utf8(bytes).map_err(io::Error::other)
}
