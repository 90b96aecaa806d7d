//! Scalars that check their own range or syntax while they are decoded.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;

use super::unexpected;
use crate::duration::{self, DurationError};

/// Decodes a value that `read` accepts. `allowed` tells the user which values those are.
pub(crate) fn checked<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    allowed: &str,
    read: impl FnOnce(&Value) -> Option<T>,
) -> Result<T, D::Error> {
    let value = Value::deserialize(deserializer)?;
    read(&value).ok_or_else(|| D::Error::invalid_value(unexpected(&value), &allowed))
}

/// Decodes an integer from `MIN` to `MAX`, for `deserialize_with`.
pub(crate) fn int<'de, const MIN: i64, const MAX: i64, D: Deserializer<'de>, T: TryFrom<i64>>(
    deserializer: D,
) -> Result<T, D::Error> {
    checked(deserializer, &format!("an integer from {MIN} to {MAX}"), |value| {
        value.as_i64().filter(|number| (MIN..=MAX).contains(number))?.try_into().ok()
    })
}

/// An integer from `MIN` to `MAX`.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Int<const MIN: i64, const MAX: i64, T = u32>(pub T);

pub(crate) type Percent = Int<0, 100>;
pub(crate) type Natural = Int<0, { u32::MAX as i64 }>;
pub(crate) type Positive = Int<1, { u32::MAX as i64 }>;

impl<'de, const MIN: i64, const MAX: i64, T: TryFrom<i64>> Deserialize<'de> for Int<MIN, MAX, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        int::<MIN, MAX, D, T>(deserializer).map(Self)
    }
}

/// A string that is not empty.
pub(crate) struct NonEmpty(pub String);

impl<'de> Deserialize<'de> for NonEmpty {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        checked(deserializer, "a string that is not empty", |value| {
            value.as_str().filter(|text| !text.is_empty()).map(|text| Self(text.to_owned()))
        })
    }
}

/// A duration in Go's syntax that is not negative.
#[derive(Clone, Copy, Default)]
pub(crate) struct GoDuration(pub Duration);

impl<'de> Deserialize<'de> for GoDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let allowed = match duration::parse(value.as_str().unwrap_or_default()) {
            Ok(duration) => return Ok(Self(duration)),
            Err(DurationError::Negative) => "a duration that is not negative",
            Err(DurationError::Malformed) => "a duration with a unit, such as \"90s\" or \"1h30m\"",
        };
        Err(D::Error::invalid_value(unexpected(&value), &allowed))
    }
}

impl Serialize for GoDuration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&duration::format(self.0))
    }
}
