//! Shows a container its GPUs, and has HAMi-core hold it to its share of one.

use std::path::{Path, PathBuf};

use lockstep_apis::{koordlet::Gpu, text::clip};

use super::{Adjustment, Hook, HookError, Mount, Outcome, Request, Settings, Stage, Target};

pub(super) const HOOK: Hook =
    Hook { name: "GPUEnvInject", label: "gpu env inject", stages: &[Stage::CreateContainer], run };

/// What every CUDA program opens besides its GPU.
const CONTROL_DEVICES: [&str; 3] = ["nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"];
const VISIBLE_DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";
const HAMI_LOCK: &str = "/tmp/vgpulock";

fn run(request: &Request) -> Outcome {
    let mut adjustment = Adjustment::default();
    let Target::Container(pod, container) = request.target else { return Ok(adjustment) };
    let gpus = pod.settings.devices.gpus.as_ref()?.as_deref().unwrap_or_default();
    let Some(first) = gpus.first() else { return Ok(adjustment) };

    // NVIDIA's runtime takes a number for a place in the order of the PCI bus, which need not be the minor.
    let driver = request.settings.host.gpu_driver();
    let (mut uuids, mut devices) = (Vec::new(), Vec::new());
    for gpu in gpus {
        let (uuid, minor) = driver.identify(gpu)?;
        uuids.push(uuid.to_string());
        devices.push(format!("nvidia{minor}"));
    }
    adjustment.env.push((VISIBLE_DEVICES, uuids.join(",")));
    // NVIDIA's runtime grants these behind the back of systemd, which revokes them when it reloads.
    for name in devices.into_iter().chain(CONTROL_DEVICES.map(String::from)) {
        match request.settings.host.device(&name) {
            Ok(device) => adjustment.add_device(device),
            Err(error) if error.is_absence() => {}
            Err(error) => return Err(error.into()),
        }
    }
    if pod.settings.uses_hami {
        share(first, &format!("{}_{}", pod.object.uid, container.name), request.settings, &mut adjustment)?;
    }
    Ok(adjustment)
}

/// CUDA's images ask for every GPU unless told otherwise.
pub(super) fn none_visible() -> Adjustment {
    Adjustment { env: vec![(VISIBLE_DEVICES, "void".into())], ..Adjustment::default() }
}

fn share(gpu: &Gpu, owner: &str, settings: &Settings, adjustment: &mut Adjustment) -> Result<(), HookError> {
    if gpu.memory_ratio.ok_or(HookError::MissingGpuResource("koordinator.sh/gpu-memory-ratio"))? >= 100 {
        return Ok(());
    }
    let memory = gpu.memory.ok_or(HookError::MissingGpuResource("koordinator.sh/gpu-memory"))?;
    let library = &settings.hami_library;
    adjustment.env.push(("CUDA_DEVICE_MEMORY_LIMIT", memory.to_string()));
    adjustment.env.extend(gpu.core.map(|core| ("CUDA_DEVICE_SM_LIMIT", core.to_string())));
    adjustment.env.push(("LD_PRELOAD", library.display().to_string()));

    if settings.hami_monitor {
        if !owner.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
            return Err(HookError::UnsafeName(clip(owner, 128)));
        }
        let folder = library.parent().unwrap_or(Path::new("/"));
        let source = folder.join("containers").join(owner);
        adjustment
            .env
            .push(("CUDA_DEVICE_MEMORY_SHARED_CACHE", format!("{}/{owner}.cache", folder.display())));
        // Before the library, which it would hide.
        adjustment.mounts.push(Mount { source: source.clone(), destination: folder.into() });
        adjustment.scratch_dir = Some(source);
    }
    let in_place = |path: PathBuf| Mount { source: path.clone(), destination: path };
    adjustment.mounts.extend([library.clone(), HAMI_LOCK.into()].map(in_place));
    Ok(())
}
