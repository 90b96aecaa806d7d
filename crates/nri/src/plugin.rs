//! What a plugin implements.

use std::ops::BitOr;

use crate::api::{Adjustment, ConfigureRequest, Container, Pod, Resources, Update};

/// A set of events to subscribe to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Events(pub(crate) i32);

impl Events {
    /// No event.
    pub const NONE: Self = Self(0);
    /// Calls [`Plugin::run_pod_sandbox`].
    pub const RUN_POD_SANDBOX: Self = Self(1 << 0);
    /// Calls [`Plugin::create_container`].
    pub const CREATE_CONTAINER: Self = Self(1 << 3);
    /// Calls [`Plugin::update_container`].
    pub const UPDATE_CONTAINER: Self = Self(1 << 7);
    /// Always subscribed to, and harmless: to the runtime, an empty set means every event.
    pub(crate) const REMOVE_POD_SANDBOX: Self = Self(1 << 2);
}

impl BitOr for Events {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Fails the runtime's operation, with this message.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

/// The state of the connection to the runtime.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Link {
    /// Nothing listens on the socket.
    Absent,
    /// A runtime is there, but does not consult the plugin.
    Down,
    /// The plugin is registered and synchronised.
    Up,
}

/// The handlers of a plugin. They are called one at a time, and must not wait: the runtime holds a lock meanwhile,
/// and after two seconds it drops the plugin and goes on without it.
#[allow(unused_variables, reason = "the defaults ignore their arguments")]
pub trait Plugin {
    /// What the plugin keeps of the runtime's pods and containers until it has seen them all.
    type Inventory: Default;

    /// Chooses the events for a new connection.
    fn configure(&mut self, runtime: &ConfigureRequest) -> Events;

    /// Takes one part of what exists. A container can come in an earlier part than its pod.
    fn take_stock(&mut self, inventory: &mut Self::Inventory, pods: Vec<Pod>, containers: Vec<Container>) {}

    /// Follows the last part, on each connection. Returns the repairs for what happened without the plugin.
    fn synchronize(&mut self, inventory: Self::Inventory) -> Vec<Update> {
        Vec::new()
    }

    /// A pod's sandbox has started.
    fn run_pod_sandbox(&mut self, pod: Pod) -> Result<(), Refusal> {
        Ok(())
    }

    /// A container is about to be created.
    fn create_container(&mut self, pod: Pod, container: Container) -> Result<Adjustment, Refusal> {
        Ok(Adjustment::default())
    }

    /// A container is about to get the `requested` resources. Returns those to lay over them, if any.
    fn update_container(
        &mut self,
        pod: Pod,
        container: Container,
        requested: Resources,
    ) -> Result<Option<Resources>, Refusal> {
        Ok(None)
    }

    /// The connection is in this state now. It may have been before.
    fn link(&mut self, link: Link) {}
}
