//! How the agent tells people what it does: metrics, events and logs.

mod colocation;
mod dedup;
mod events;
mod metrics;

pub(crate) use self::{dedup::Deduplicator, events::Events, metrics::Metrics};
