//! A queue's resource lists.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{Fault, MAX_RESOURCES};
use crate::{
    quantity::Quantity,
    resources::{self, amount_of},
    text::{clip, quoted},
};

/// Amounts by name, in the units of [`Resources`](crate::resources::Resources). A zero is not the same as no entry.
pub type Amounts = BTreeMap<Arc<str>, i64>;

const MAX_NAME_BYTES: usize = 317;

pub(super) fn read(field: &str, list: &Value) -> Result<Amounts, Fault> {
    let amounts = read_saturating(field, list)?;
    match amounts.iter().find(|(_, amount)| **amount == i64::MAX) {
        Some((name, _)) => Err(illegal(field, name, &list[&**name], "is too large to count")),
        None => Ok(amounts),
    }
}

/// Reads a `max` that stands for no limit by being huge.
pub(crate) fn read_unbounded(field: &str, list: &Value) -> Result<Amounts, Fault> {
    let mut amounts = read_saturating(field, list)?;
    amounts.retain(|_, amount| *amount < i64::MAX);
    Ok(amounts)
}

fn read_saturating(field: &str, list: &Value) -> Result<Amounts, Fault> {
    if !list.is_null() && list.as_object().is_none_or(|map| map.len() > MAX_RESOURCES) {
        return Err(format!("{field} must be a map of at most {MAX_RESOURCES} resources"));
    }
    let mut amounts = Amounts::new();
    for (name, value) in list.as_object().into_iter().flatten() {
        if name.len() > MAX_NAME_BYTES || !name.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(format!("{field} has the key {}, which is not a resource's name", quoted(name)));
        }
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let quantity: Quantity = text.parse().map_err(|error| illegal(field, name, value, error))?;
        amounts.insert(name.as_str().into(), amount_of(name, quantity));
    }
    Ok(amounts)
}

fn illegal(field: &str, name: &str, value: &Value, cause: impl std::fmt::Display) -> Fault {
    format!("{field}[{}] is {}, but {cause}", quoted(name), clip(&value.to_string(), 64))
}

/// As a resource list of Kubernetes.
pub(crate) fn to_json(amounts: &Amounts) -> Value {
    amounts.iter().map(|(name, amount)| (&**name, resources::display(name, *amount).to_string())).collect()
}
