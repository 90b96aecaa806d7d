//! The features that a node lists in `status.declaredFeatures`, and without which its kubelet refuses some pods.

/// A declared feature that a pod can need in order to start. Kubernetes' others matter only to updates and claims.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Feature {
    /// For a restart rule with the action `RestartAllContainers`.
    RestartAllContainers,
    /// For `hostNetwork` with `hostUsers: false`.
    UserNamespacesHostNetwork,
    /// For a volume mount with `bindMountOptions`.
    BindMountOptions,
}

impl Feature {
    pub(crate) const ALL: [Self; 3] =
        [Self::RestartAllContainers, Self::UserNamespacesHostNetwork, Self::BindMountOptions];

    /// The name that a node declares.
    pub fn name(self) -> &'static str {
        match self {
            Self::RestartAllContainers => "RestartAllContainersOnContainerExits",
            Self::UserNamespacesHostNetwork => "UserNamespacesHostNetworkSupport",
            Self::BindMountOptions => "VolumeBindMountOptions",
        }
    }
}
