//! The messages of `nri.pkg.api.v1alpha1`, with only the fields that we use. Decoding skips the others, so a
//! container's environment and arguments are never copied, and need not be UTF-8.

#![allow(missing_docs, reason = "the fields are NRI's")]

use std::collections::BTreeMap;

use prost::Message;

/// The service that a plugin serves.
pub const PLUGIN_SERVICE: &str = "nri.pkg.api.v1alpha1.Plugin";
/// The service that the runtime serves.
pub const RUNTIME_SERVICE: &str = "nri.pkg.api.v1alpha1.Runtime";

#[derive(Clone, PartialEq, Message)]
pub struct RegisterPluginRequest {
    #[prost(string, tag = "1")]
    pub plugin_name: String,
    #[prost(string, tag = "2")]
    pub plugin_idx: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ConfigureRequest {
    #[prost(string, tag = "2")]
    pub runtime_name: String,
    #[prost(string, tag = "3")]
    pub runtime_version: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ConfigureResponse {
    #[prost(int32, tag = "2")]
    pub events: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct SynchronizeRequest {
    #[prost(message, repeated, tag = "1")]
    pub pods: Vec<Pod>,
    #[prost(message, repeated, tag = "2")]
    pub containers: Vec<Container>,
    #[prost(bool, tag = "3")]
    pub more: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct SynchronizeResponse {
    #[prost(message, repeated, tag = "1")]
    pub update: Vec<Update>,
    #[prost(bool, tag = "2")]
    pub more: bool,
}

/// How runtimes before NRI 0.12 announce every event that takes no answer.
#[derive(Clone, PartialEq, Message)]
pub struct StateChangeEvent {
    #[prost(int32, tag = "1")]
    pub event: i32,
    #[prost(message, optional, tag = "2")]
    pub pod: Option<Pod>,
}

/// The request of `RunPodSandbox` and `RemovePodSandbox`.
#[derive(Clone, PartialEq, Message)]
pub struct PodRequest {
    #[prost(message, optional, tag = "1")]
    pub pod: Option<Pod>,
}

/// The request of `CreateContainer` and `UpdateContainer`.
#[derive(Clone, PartialEq, Message)]
pub struct ContainerRequest {
    #[prost(message, optional, tag = "1")]
    pub pod: Option<Pod>,
    #[prost(message, optional, tag = "2")]
    pub container: Option<Container>,
    /// What an update asks for. The container's own resources are those from before it.
    #[prost(message, optional, tag = "3")]
    pub linux_resources: Option<Resources>,
}

#[derive(Clone, PartialEq, Message)]
pub struct CreateContainerResponse {
    #[prost(message, optional, tag = "1")]
    pub adjust: Option<Adjustment>,
}

#[derive(Clone, PartialEq, Message)]
pub struct UpdateContainerResponse {
    #[prost(message, repeated, tag = "1")]
    pub update: Vec<Update>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Pod {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub uid: String,
    #[prost(string, tag = "4")]
    pub namespace: String,
    #[prost(btree_map = "string, string", tag = "5")]
    pub labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "6")]
    pub annotations: BTreeMap<String, String>,
    #[prost(message, optional, tag = "8")]
    pub linux: Option<LinuxPod>,
}

#[derive(Clone, PartialEq, Message)]
pub struct LinuxPod {
    #[prost(message, optional, tag = "1")]
    pub pod_overhead: Option<Resources>,
    #[prost(string, tag = "3")]
    pub cgroup_parent: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub pod_sandbox_id: String,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(enumeration = "ContainerState", tag = "4")]
    pub state: i32,
    /// Each is `KEY=VALUE`. A value from a Secret need not be UTF-8.
    #[prost(bytes, repeated, tag = "8")]
    pub env: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = "9")]
    pub mounts: Vec<Mount>,
    #[prost(message, optional, tag = "11")]
    pub linux: Option<LinuxContainer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum ContainerState {
    Unknown = 0,
    Created = 1,
    Paused = 2,
    Running = 3,
    Stopped = 4,
}

#[derive(Clone, PartialEq, Message)]
pub struct LinuxContainer {
    #[prost(message, repeated, tag = "2")]
    pub devices: Vec<Device>,
    #[prost(message, optional, tag = "3")]
    pub resources: Option<Resources>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Resources {
    #[prost(message, optional, tag = "1")]
    pub memory: Option<Memory>,
    #[prost(message, optional, tag = "2")]
    pub cpu: Option<Cpu>,
}

// prost encodes a plain integer marked `message` as a wrapper with the value in field 1, as NRI's optionals are.
#[derive(Clone, PartialEq, Message)]
pub struct Memory {
    #[prost(message, optional, tag = "1")]
    pub limit: Option<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Cpu {
    #[prost(message, optional, tag = "1")]
    pub shares: Option<u64>,
    #[prost(message, optional, tag = "2")]
    pub quota: Option<i64>,
    /// Empty means unchanged.
    #[prost(string, tag = "6")]
    pub cpus: String,
}

/// Changes to a container that is being created.
#[derive(Clone, PartialEq, Message)]
pub struct Adjustment {
    #[prost(message, repeated, tag = "3")]
    pub mounts: Vec<Mount>,
    #[prost(message, repeated, tag = "4")]
    pub env: Vec<KeyValue>,
    #[prost(message, optional, tag = "6")]
    pub linux: Option<LinuxAdjustment>,
}

#[derive(Clone, PartialEq, Message)]
pub struct LinuxAdjustment {
    #[prost(message, repeated, tag = "1")]
    pub devices: Vec<Device>,
    #[prost(message, optional, tag = "2")]
    pub resources: Option<Resources>,
}

/// Changes to a container that exists.
#[derive(Clone, PartialEq, Message)]
pub struct Update {
    #[prost(string, tag = "1")]
    pub container_id: String,
    #[prost(message, optional, tag = "2")]
    pub linux: Option<LinuxUpdate>,
    #[prost(bool, tag = "3")]
    pub ignore_failure: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct LinuxUpdate {
    #[prost(message, optional, tag = "1")]
    pub resources: Option<Resources>,
}

#[derive(Clone, PartialEq, Message)]
pub struct KeyValue {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Mount {
    #[prost(string, tag = "1")]
    pub destination: String,
    #[prost(string, tag = "2")]
    pub r#type: String,
    #[prost(string, tag = "3")]
    pub source: String,
    #[prost(string, repeated, tag = "4")]
    pub options: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Device {
    #[prost(string, tag = "1")]
    pub path: String,
    #[prost(string, tag = "2")]
    pub r#type: String,
    #[prost(int64, tag = "3")]
    pub major: i64,
    #[prost(int64, tag = "4")]
    pub minor: i64,
    #[prost(message, optional, tag = "5")]
    pub file_mode: Option<u32>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn optional_numbers_are_wrappers_and_an_empty_wrapper_is_zero() {
        let cpu = Cpu { shares: Some(2), quota: Some(0), cpus: "1".into() };
        let bytes = [0x0a, 2, 0x08, 2, 0x12, 0, 0x32, 1, b'1'];
        assert_eq!(cpu.encode_to_vec(), bytes);
        assert_eq!(Cpu::decode(&bytes[..]).unwrap(), cpu);
    }

    #[test]
    fn an_environment_need_not_be_utf8() {
        let bytes = [0x1a, 1, b'c', 0x42, 3, b'A', b'=', 0xff];
        assert_eq!(Container::decode(&bytes[..]).unwrap().name, "c");
    }
}
