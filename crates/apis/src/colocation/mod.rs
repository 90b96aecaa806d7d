//! The colocation loop's objects: what nodes report of their use, and the settings that turn it into batch capacity.

mod appetite;
#[cfg(test)]
pub(crate) mod crd;
mod load;
mod metric;
pub(crate) mod node;
mod passed_on;
mod policy;
mod report;
mod sections;
mod strategy;
#[cfg(test)]
mod tests;
mod thresholds;

pub use appetite::{Appetite, Arrival, Tier};
pub use load::{BATCH_CPU, BATCH_MEMORY, Load, Usage};
pub use metric::NodeMetric;
pub use node::{NodeBudget, Offer};
pub use policy::{CollectPolicy, MemoryPolicy};
pub use report::{Aggregate, Consumer, Report, Statistic};
pub use sections::{Layered, Section};
pub use strategy::{CapacityPolicy, Reclaim, Strategy};
pub use thresholds::{Aggregation, NodeLoadSettings, Percentages, Thresholds};
