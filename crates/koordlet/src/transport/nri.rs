//! The agent as an NRI plugin.
//!
//! A runtime refuses a container if two plugins set one field, even to the same value. So an answer has only the fields
//! that differ from what the runtime would apply without it.

use std::{collections::HashMap, sync::Arc};

use lockstep_apis::koordlet::{CpuSet, PodSettings};
use lockstep_nri::{Events, Link, Plugin, Refusal, api};
use tokio::sync::watch;

use crate::{
    agent::{self, Agent, RuntimePod},
    hooks::{Adjustment, Container, Mount, Stage},
    host::Device,
    resources::{Limit, Quota, Resources},
};

const DEVICE_MODE: u32 = 0o666;

pub(crate) struct NriPlugin {
    pub agent: Arc<Agent>,
    pub link: watch::Sender<Link>,
}

/// What the runtime has, without the annotations and environments, which can come to many megabytes.
#[derive(Default)]
pub(crate) struct Inventory {
    pods: HashMap<String, RuntimePod>,
    containers: Vec<api::Container>,
}

impl NriPlugin {
    /// What to change in a container that exists. The runtime would otherwise apply an earlier shared pool again.
    fn changes(&self, wanted: Adjustment, current: &api::Resources) -> Option<api::Resources> {
        let resources = self.agent.resources_for(&wanted, || current.cpu.as_ref()?.cpus.parse().ok());
        to_nri(lacking(resources, current))
    }
}

impl Plugin for NriPlugin {
    type Inventory = Inventory;

    fn configure(&mut self, runtime: &api::ConfigureRequest) -> Events {
        tracing::info!("the NRI runtime is {} {}", runtime.runtime_name, runtime.runtime_version);
        let stages = [
            (Stage::RunSandbox, Events::RUN_POD_SANDBOX),
            (Stage::CreateContainer, Events::CREATE_CONTAINER),
            (Stage::UpdateContainer, Events::UPDATE_CONTAINER),
        ];
        stages
            .into_iter()
            .filter(|(stage, _)| self.agent.handles(*stage))
            .fold(Events::NONE, |all, (_, event)| all | event)
    }

    fn take_stock(
        &mut self,
        inventory: &mut Inventory,
        pods: Vec<api::Pod>,
        containers: Vec<api::Container>,
    ) {
        inventory.pods.extend(pods.into_iter().map(|pod| (pod.id.clone(), runtime_pod(pod))));
        for container in containers {
            if container.state() != api::ContainerState::Stopped {
                inventory.containers.push(api::Container {
                    env: Vec::new(),
                    mounts: Vec::new(),
                    ..container
                });
            }
        }
    }

    /// Repairs go through the runtime, so that it and systemd remember them. Pods' cgroups are the reconciler's.
    fn synchronize(&mut self, inventory: Inventory) -> Vec<api::Update> {
        let repair = |container: api::Container| {
            let pod = inventory.pods.get(&container.pod_sandbox_id)?;
            let nothing_requested = Container { name: &container.name, ..Container::default() };
            let wanted = self.agent.adjust_container(Stage::Reconcile, pod, nothing_requested).ok()?;
            let resources = self.changes(wanted, &current(&container))?;
            let linux = Some(api::LinuxUpdate { resources: Some(resources) });
            Some(api::Update { container_id: container.id, linux, ignore_failure: true })
        };
        let mut updates = Vec::new();
        if self.agent.handles(Stage::UpdateContainer) {
            updates.extend(inventory.containers.into_iter().filter_map(repair));
        }
        if !updates.is_empty() {
            tracing::info!("repairing {} containers over NRI", updates.len());
        }
        self.agent.state.request_sweep();
        updates
    }

    fn run_pod_sandbox(&mut self, pod: api::Pod) -> Result<(), Refusal> {
        Ok(self.agent.run_sandbox(&runtime_pod(pod)).map(drop)?)
    }

    fn create_container(
        &mut self,
        pod: api::Pod,
        container: api::Container,
    ) -> Result<api::Adjustment, Refusal> {
        let asked = current(&container);
        let requested = requested(&container.name, &asked);
        let adjustment = self.agent.adjust_container(Stage::CreateContainer, &runtime_pod(pod), requested)?;
        let devices = container.linux.map(|linux| linux.devices).unwrap_or_default();
        let has_device = |new: &api::Device| {
            devices.iter().any(|own| (&own.path, own.major, own.minor) == (&new.path, new.major, new.minor))
        };
        let linux = api::LinuxAdjustment {
            devices: adjustment.devices.into_iter().map(device).filter(|new| !has_device(new)).collect(),
            resources: to_nri(lacking(adjustment.resources, &asked)),
        };
        Ok(api::Adjustment {
            env: adjustment
                .env
                .into_iter()
                .filter(|(key, value)| variable(&container.env, key) != Some(value.as_bytes()))
                .map(|(key, value)| api::KeyValue { key: key.into(), value })
                .collect(),
            mounts: adjustment
                .mounts
                .into_iter()
                .map(mount)
                .filter(|new| !container.mounts.contains(new))
                .collect(),
            linux: Some(linux).filter(|linux| *linux != api::LinuxAdjustment::default()),
        })
    }

    fn update_container(
        &mut self,
        pod: api::Pod,
        container: api::Container,
        asked: api::Resources,
    ) -> Result<Option<api::Resources>, Refusal> {
        let requested = requested(&container.name, &asked);
        let wanted = self.agent.adjust_container(Stage::UpdateContainer, &runtime_pod(pod), requested)?;
        Ok(self.changes(wanted, &updated(current(&container), asked)))
    }

    fn link(&mut self, link: Link) {
        if self.link.send_if_modified(|known| std::mem::replace(known, link) != link) {
            self.agent.metrics.set_nri_connected(link == Link::Up);
        }
    }
}

impl From<agent::Refusal> for Refusal {
    fn from(refusal: agent::Refusal) -> Self {
        Self(refusal.to_string())
    }
}

fn runtime_pod(pod: api::Pod) -> RuntimePod {
    let linux = pod.linux.unwrap_or_default();
    let (quota, memory) = limits(&linux.pod_overhead.unwrap_or_default());
    let object = super::object(&pod.namespace, &pod.name, &pod.uid);
    RuntimePod::new(object, PodSettings::read(&pod.labels, &pod.annotations), &linux.cgroup_parent)
        .with_overhead(quota, memory)
}

fn current(container: &api::Container) -> api::Resources {
    container.linux.as_ref().and_then(|linux| linux.resources.clone()).unwrap_or_default()
}

/// What a container has after an update that no plugin changes. In an update, zero and empty mean unchanged.
fn updated(current: api::Resources, asked: api::Resources) -> api::Resources {
    let (old, new) = (current.cpu.unwrap_or_default(), asked.cpu.unwrap_or_default());
    let cpu = api::Cpu {
        shares: new.shares.filter(|shares| *shares != 0).or(old.shares),
        quota: new.quota.filter(|quota| *quota != 0).or(old.quota),
        cpus: if new.cpus.is_empty() { old.cpus } else { new.cpus },
    };
    let memory = asked.memory.filter(|memory| memory.limit.unwrap_or(0) != 0).or(current.memory);
    api::Resources { cpu: Some(cpu), memory }
}

/// A variable's value, unless entries of that name disagree. Which of those counts is up to the program.
fn variable<'a>(env: &'a [Vec<u8>], name: &str) -> Option<&'a [u8]> {
    let mut values = env.iter().filter_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
    let first = values.next()?;
    values.all(|value| value == first).then_some(first)
}

/// The quota and the memory limit, or zero.
fn limits(resources: &api::Resources) -> (i64, i64) {
    let quota = resources.cpu.as_ref().and_then(|cpu| cpu.quota);
    (quota.unwrap_or(0), resources.memory.as_ref().and_then(|memory| memory.limit).unwrap_or(0))
}

fn requested<'a>(name: &'a str, resources: &api::Resources) -> Container<'a> {
    let (quota, memory) = limits(resources);
    super::requested(name, quota, memory)
}

/// The part of `wanted` that a container with `current` does not have.
fn lacking(wanted: Resources, current: &api::Resources) -> Resources {
    let (cpu, (quota, memory)) = (current.cpu.clone().unwrap_or_default(), limits(current));
    Resources {
        cpu_shares: wanted.cpu_shares.filter(|shares| cpu.shares != Some(*shares)),
        cpu_quota: wanted.cpu_quota.and_then(|wanted| wanted.over(Limit::from_number(quota))).map(Quota::Set),
        memory: wanted.memory.filter(|wanted| *wanted != Limit::from_number(memory)),
        cpuset: wanted.cpuset.filter(|wanted| cpu.cpus.parse::<CpuSet>().as_ref() != Ok(wanted)),
        group_identity: None,
    }
}

/// `None` if there is nothing to change.
fn to_nri(values: Resources) -> Option<api::Resources> {
    let cpu = api::Cpu {
        shares: values.cpu_shares,
        quota: values.cpu_quota.map(|quota| quota.limit().to_number()),
        cpus: values.cpuset.map(|cpuset| cpuset.to_string()).unwrap_or_default(),
    };
    // CRI-O refuses -1 as too low. Hooks choose it only where kubelet set no limit, so nothing is lost.
    let memory = values.memory.filter(|limit| *limit != Limit::Unlimited);
    let resources = api::Resources {
        memory: memory.map(|limit| api::Memory { limit: Some(limit.to_number()) }),
        cpu: Some(cpu).filter(|cpu| *cpu != api::Cpu::default()),
    };
    Some(resources).filter(|resources| *resources != api::Resources::default())
}

fn device(Device { path, major, minor }: Device) -> api::Device {
    api::Device {
        path,
        r#type: "c".into(),
        major: major.into(),
        minor: minor.into(),
        file_mode: Some(DEVICE_MODE),
    }
}

fn mount(Mount { source, destination }: Mount) -> api::Mount {
    api::Mount {
        destination: destination.display().to_string(),
        r#type: "bind".into(),
        source: source.display().to_string(),
        options: vec!["rbind".into()],
    }
}
