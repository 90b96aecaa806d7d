//! Reading one annotation, with an error that says where to look. Unlike in Go, keys are case-sensitive.

use serde::{Deserialize, Deserializer, de::DeserializeOwned};

use crate::{
    meta::StringMap,
    quantity::Quantity,
    text::{clip, quoted},
};

/// All that the API server lets an object's annotations hold. A Binding or a runtime can bring more.
const MAX_BYTES: usize = 256 << 10;

/// An annotation's meaning, or `None` if it is absent or empty.
pub type Annotation<T> = Result<Option<T>, InvalidAnnotation>;

/// An annotation that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("annotation {key} is invalid: {problem}")]
pub struct InvalidAnnotation {
    key: &'static str,
    problem: Box<str>,
}

pub(crate) fn text<T>(
    annotations: &StringMap,
    key: &'static str,
    read: impl FnOnce(&str) -> Result<T, String>,
) -> Annotation<T> {
    let value = annotations.get(key).filter(|value| !value.is_empty());
    let invalid = |problem: String| InvalidAnnotation { key, problem: clip(&problem, 256).into() };
    let read_bounded = |value: &String| match value.len() {
        0..=MAX_BYTES => read(value),
        length => Err(format!("it has {length} bytes, but the limit is {MAX_BYTES}")),
    };
    value.map(read_bounded).transpose().map_err(invalid)
}

/// Reads a JSON object as `Wire`, then checks it.
pub(crate) fn json<Wire: DeserializeOwned + Default, T>(
    annotations: &StringMap,
    key: &'static str,
    check: impl FnOnce(Wire) -> Result<T, String>,
) -> Annotation<T> {
    text(annotations, key, |value| match value.trim() {
        "null" => check(Wire::default()),
        // serde would also fill a struct from an array.
        object if object.starts_with('{') => {
            check(serde_json::from_str(object).map_err(|error| error.to_string())?)
        }
        other => Err(format!("{} is not a JSON object", quoted(other))),
    })
}

/// A quantity, as a JSON string or number.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Amount(pub Quantity);

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text,
            other => other.to_string(),
        };
        let invalid = |error| serde::de::Error::custom(format!("the amount {} {error}", quoted(&text)));
        text.trim().parse().map(Self).map_err(invalid)
    }
}
