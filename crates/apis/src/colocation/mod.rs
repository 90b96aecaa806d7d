//! The colocation loop's objects: what nodes report of their use, and the settings that turn it into batch capacity.

#[cfg(test)]
pub(crate) mod crd;
mod metric;
mod node;
mod pass_through;
mod policy;
mod report;
mod sections;
mod strategy;
#[cfg(test)]
mod tests;
mod thresholds;
mod usage_estimate;

pub use metric::NodeMetric;
pub use node::{BatchOffer, ColocationNode};
pub use policy::{CollectPolicy, MemoryPolicy};
pub use report::{Aggregate, Consumer, Report, Statistic};
pub use sections::{Layered, Section};
pub use strategy::{CapacityPolicy, Reclaim, Strategy};
pub use thresholds::{Aggregation, NodeLoadSettings, Percentages, Thresholds};
pub use usage_estimate::{ConditionTimes, UsageEstimate};

pub use crate::{
    classes::Tier,
    load::{BATCH_CPU, BATCH_MEMORY, Load, Usage},
};
