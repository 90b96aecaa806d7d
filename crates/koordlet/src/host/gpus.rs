//! Which GPU has which minor number, according to NVIDIA's driver.

use std::fs;

use lockstep_apis::koordlet::{Gpu, GpuUuid};

use super::{Host, read_small};

/// Below `/proc`. It has a folder for each GPU.
const GPUS: &str = "driver/nvidia/gpus";

#[derive(Debug, thiserror::Error)]
pub(crate) enum UnknownGpu {
    #[error("the GPU with minor {0} has no UUID as its id, and /proc/{GPUS} gives none for it")]
    NoUuid(u16),
    #[error("/proc/{GPUS} does not list {0}, and minor {1} is another GPU")]
    NotHere(GpuUuid, u16),
}

/// The GPUs whose UUID the driver knows, with their minors. It learns a UUID when the GPU is first used.
pub(crate) struct GpuDriver(Vec<(GpuUuid, u16)>);

impl Host {
    pub(crate) fn gpu_driver(&self) -> GpuDriver {
        let folders = fs::read_dir(self.proc.join(GPUS)).into_iter().flatten().map_while(Result::ok);
        let describe = |folder: fs::DirEntry| {
            let text = read_small(&folder.path().join("information")).ok()?;
            let field = |name: &str| text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
            Some((GpuUuid::parse(field("GPU UUID:")?)?, field("Device Minor:")?.parse().ok()?))
        };
        GpuDriver(folders.filter_map(describe).collect())
    }
}

impl GpuDriver {
    /// The UUID and the minor of an allocated GPU. The UUID decides, because a reboot can change minors.
    pub(crate) fn identify(&self, gpu: &Gpu) -> Result<(GpuUuid, u16), UnknownGpu> {
        let by_minor = self.0.iter().find(|(_, minor)| *minor == gpu.minor);
        let Some(uuid) = &gpu.uuid else { return by_minor.cloned().ok_or(UnknownGpu::NoUuid(gpu.minor)) };
        match self.0.iter().find(|(known, _)| known == uuid) {
            Some(found) => Ok(found.clone()),
            None if by_minor.is_some() => Err(UnknownGpu::NotHere(uuid.clone(), gpu.minor)),
            None => Ok((uuid.clone(), gpu.minor)),
        }
    }
}
