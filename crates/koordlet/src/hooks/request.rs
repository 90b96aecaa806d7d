//! What a hook is asked, in terms that are the same for every transport.

use std::path::PathBuf;

use lockstep_apis::{
    koordlet::{Amounts, ContainerSpec, KubeQos, NodePod, PodSettings, PodSpec, Qos},
    meta::ObjectRef,
};
use lockstep_runtime_hook_api as api;

use crate::{host::Host, state::NodeView};

/// When hooks run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    RunSandbox,
    CreateContainer,
    UpdateContainer,
    /// At any later time, to repair what exists.
    Reconcile,
}

impl Stage {
    /// The stage in the runtime's terms, if it is one of the runtime's.
    pub(crate) fn of_runtime(self) -> Option<api::Stage> {
        match self {
            Self::RunSandbox => Some(api::Stage::PreRunPodSandbox),
            Self::CreateContainer => Some(api::Stage::PreCreateContainer),
            Self::UpdateContainer => Some(api::Stage::PreUpdateContainerResources),
            Self::Reconcile => None,
        }
    }

    pub(crate) fn label(self) -> &'static str {
        self.of_runtime().map_or("Reconcile", api::Stage::as_str)
    }
}

/// What the administrator's flags tell hooks.
#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    pub host: Host,
    pub keep_quota_when_pinned: bool,
    pub best_effort_pools: bool,
    /// Whether `BECPUSuppress` runs.
    pub suppresses: bool,
    pub hami_library: PathBuf,
    pub hami_monitor: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub stage: Stage,
    pub target: Target<'a>,
    pub node: &'a NodeView,
    pub settings: &'a Settings,
}

/// Whose values are wanted.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Pod(Pod<'a>),
    Container(Pod<'a>, Container<'a>),
    /// A cgroup in a pod that is no known container's. Usually it is the sandbox's.
    Sandbox(Pod<'a>),
    /// The cgroup that holds the pods of a class.
    Class(KubeQos),
    /// The cgroup of a pod that the API server does not have.
    Orphan(KubeQos),
    HostApplication(Qos),
}

impl<'a> Target<'a> {
    pub(crate) fn pod(self) -> Option<Pod<'a>> {
        match self {
            Self::Pod(pod) | Self::Container(pod, _) | Self::Sandbox(pod) => Some(pod),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Pod<'a> {
    pub object: &'a ObjectRef,
    pub settings: &'a PodSettings,
    pub kube_qos: KubeQos,
    /// Absent until the watch has shown the pod, which can be after the runtime has.
    pub spec: Option<&'a PodSpec>,
    /// The overhead according to the runtime, for when there is no spec.
    pub overhead: Amounts,
    /// A container that the runtime is creating, which exists even if nothing else lists it.
    pub newcomer: Option<Container<'a>>,
}

impl<'a> Pod<'a> {
    /// As the API server alone describes it.
    pub(crate) fn known(NodePod { object, settings, spec, .. }: &'a NodePod, kube_qos: KubeQos) -> Self {
        Self { object, settings, kube_qos, spec: Some(spec), overhead: spec.overhead, newcomer: None }
    }

    pub(super) fn container_spec(&self, name: &str) -> Option<&'a ContainerSpec> {
        self.spec?.container(name)
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Container<'a> {
    pub name: &'a str,
    /// The finite quota that this very call asks for. It is never one that was read back from the container.
    pub requested_quota: Option<i64>,
    /// Likewise the memory limit.
    pub requested_memory: Option<i64>,
}
