//! The devices that the scheduler allocated to a pod.

use std::fmt;

use serde::Deserialize;

use crate::{
    annotation::{self, Amount, Annotation},
    meta::{StringMap, null_as_default},
    text::quoted,
};

const DEVICE_ALLOCATED: &str = "scheduling.koordinator.sh/device-allocated";
/// Each one costs a look-up while a container waits.
const MAX_DEVICES: usize = 256;

/// A pod's devices. Each kind is read by itself, so that one hook's bad input does not fail the other.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Devices {
    /// Its GPUs.
    pub gpus: Annotation<Vec<Gpu>>,
    /// Its RDMA functions: the virtual ones of each card, or else the card itself.
    pub rdma: Annotation<Vec<PciAddress>>,
}

/// A GPU, or a share of one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gpu {
    /// The number in `/dev/nvidiaN`.
    pub minor: u16,
    /// Its `id`, if that is a UUID.
    pub uuid: Option<GpuUuid>,
    /// `koordinator.sh/gpu-memory-ratio`, in percent.
    pub memory_ratio: Option<i64>,
    /// `koordinator.sh/gpu-memory`, in bytes.
    pub memory: Option<i64>,
    /// `koordinator.sh/gpu-core`, in percent.
    pub core: Option<i64>,
}

/// A whole UUID such as `GPU-38ab400c-8953-69b1-5460-f70aefd40f8b`. NVIDIA's runtime would also take a prefix, an
/// index, a list or `all`, which can each name another GPU.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GpuUuid(Box<str>);

impl GpuUuid {
    /// `None` for anything else.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.strip_prefix("GPU-")?;
        (shape(digits) == "ffffffff-ffff-ffff-ffff-ffffffffffff")
            .then(|| Self(format!("GPU-{}", digits.to_ascii_lowercase()).into()))
    }
}

impl fmt::Display for GpuUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The text with `f` for each hexadecimal digit.
fn shape(text: &str) -> String {
    text.chars().map(|char| if char.is_ascii_hexdigit() { 'f' } else { char }).collect()
}

/// An address such as `0000:1f:00.2`, and so safe as a file name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PciAddress(Box<str>);

impl PciAddress {
    fn parse(text: &str) -> Result<Self, String> {
        match shape(text).as_str() {
            "ffff:ff:ff.f" | "fffff:ff:ff.f" => Ok(Self(text.to_ascii_lowercase().into())),
            _ => Err(format!("rdma: {} is not a PCI address such as 0000:1f:00.2", quoted(text))),
        }
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Default, Deserialize)]
struct Gpus {
    gpu: Option<Vec<WireGpu>>,
}

#[derive(Deserialize)]
struct WireGpu {
    #[serde(default)]
    minor: u16,
    id: Option<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    resources: GpuResources,
}

#[derive(Default, Deserialize)]
struct GpuResources {
    #[serde(rename = "koordinator.sh/gpu-memory-ratio")]
    memory_ratio: Option<Amount>,
    #[serde(rename = "koordinator.sh/gpu-memory")]
    memory: Option<Amount>,
    #[serde(rename = "koordinator.sh/gpu-core")]
    core: Option<Amount>,
}

#[derive(Default, Deserialize)]
struct Cards {
    rdma: Option<Vec<Card>>,
}

#[derive(Deserialize)]
struct Card {
    id: Option<String>,
    extension: Option<Extension>,
}

#[derive(Deserialize)]
struct Extension {
    vfs: Option<Vec<VirtualFunction>>,
}

#[derive(Deserialize)]
struct VirtualFunction {
    #[serde(default, rename = "busID")]
    bus_id: String,
}

impl Devices {
    pub(super) fn read(annotations: &StringMap) -> Self {
        let gpus = annotation::json(annotations, DEVICE_ALLOCATED, |Gpus { gpu }| {
            let units = |amount: Option<Amount>| amount.map(|amount| amount.0.units());
            let gpus = gpu.into_iter().flatten().map(|WireGpu { minor, id, resources }| Gpu {
                minor,
                uuid: id.as_deref().and_then(GpuUuid::parse),
                memory_ratio: units(resources.memory_ratio),
                memory: units(resources.memory),
                core: units(resources.core),
            });
            bounded("gpu", gpus.collect())
        });
        let rdma = annotation::json(annotations, DEVICE_ALLOCATED, |Cards { rdma }| {
            let mut addresses = Vec::new();
            for Card { id, extension } in rdma.into_iter().flatten() {
                let functions = extension.and_then(|extension| extension.vfs).unwrap_or_default();
                if functions.is_empty() {
                    addresses.push(PciAddress::parse(&id.unwrap_or_default())?);
                }
                for function in functions {
                    addresses.push(PciAddress::parse(&function.bus_id)?);
                }
            }
            bounded("rdma", addresses)
        });
        Self { gpus, rdma }
    }
}

fn bounded<T>(field: &str, devices: Vec<T>) -> Result<Vec<T>, String> {
    match devices.len() {
        0..=MAX_DEVICES => Ok(devices),
        count => Err(format!("{field}: {count} devices are listed, but the limit is {MAX_DEVICES}")),
    }
}
