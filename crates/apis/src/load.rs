//! Amounts of CPU and memory that are in use, reserved or on offer.

use std::{
    collections::BTreeMap,
    iter::Sum,
    ops::{Add, Sub},
};

use serde_json::Value;

use crate::{
    quantity::Quantity,
    resources::{CPU, MEMORY, Resources},
    text::{clip, quoted},
};

/// Reclaimed CPU. One unit is a thousandth of a core.
pub const BATCH_CPU: &str = "kubernetes.io/batch-cpu";
/// Reclaimed memory.
pub const BATCH_MEMORY: &str = "kubernetes.io/batch-memory";
/// The annotation that copies a pod's batch resources for runtime hooks, which see no spec.
pub const EXTENDED_RESOURCE_SPEC: &str = "node.koordinator.sh/extended-resource-spec";

/// Quantities by resource, each a JSON string or number.
pub(crate) type WireResources = BTreeMap<String, Value>;

/// CPU and memory. Sums saturate, and differences stop at zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Load {
    /// Thousandths of a core.
    pub cpu: i64,
    /// Bytes.
    pub memory: i64,
}

impl Load {
    /// The `cpu` and `memory` among some resources.
    pub fn of(resources: &Resources) -> Self {
        Self { cpu: resources.get(CPU), memory: resources.get(MEMORY) }
    }

    /// The larger of each amount.
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        self.zip(other, i64::max)
    }

    fn zip(self, other: Self, combine: fn(i64, i64) -> i64) -> Self {
        Self { cpu: combine(self.cpu, other.cpu), memory: combine(self.memory, other.memory) }
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, i64::saturating_add)
    }
}

impl Sub for Load {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, |own, other| own.saturating_sub(other).max(0))
    }
}

impl Sum for Load {
    fn sum<I: Iterator<Item = Self>>(loads: I) -> Self {
        loads.fold(Self::default(), Add::add)
    }
}

/// What something uses.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Usage {
    /// Its CPU and memory.
    pub load: Load,
    others: Resources,
}

impl From<Load> for Usage {
    fn from(load: Load) -> Self {
        Self { load, others: Resources::default() }
    }
}

impl Usage {
    /// The amount of one resource, which is 0 if it is absent.
    pub fn get(&self, name: &str) -> i64 {
        match name {
            CPU => self.load.cpu,
            MEMORY => self.load.memory,
            _ => self.others.get(name),
        }
    }

    /// An error starts with the resource's name.
    pub(crate) fn read(wire: &WireResources) -> Result<Self, String> {
        let (mut load, mut others) = (Load::default(), Vec::new());
        for (name, value) in wire {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let amount: Quantity = text.trim().parse().map_err(|error| {
                format!("{} is {}, but {error}", clip(name, 64).escape_debug(), quoted(&text))
            })?;
            match name.as_str() {
                CPU => load.cpu = amount.millis(),
                MEMORY => load.memory = amount.units(),
                _ => others.push((name.as_str(), amount)),
            }
        }
        Ok(Self { load, others: Resources::from_quantities(others) })
    }
}
