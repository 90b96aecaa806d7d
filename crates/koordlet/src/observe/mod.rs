//! How the agent tells people what it does: metrics, events and logs.

mod colocation;
mod events;
mod metrics;
mod repeats;

pub(crate) use self::{events::Events, metrics::Metrics, repeats::Repeats};
