//! Decodes settings that a person wrote into serde types, with errors that name the field.

mod deserializer;
mod scalars;

use std::fmt;

use serde::{Deserialize, de::Error as _};
use serde_json::Value;
use serde_path_to_error::Segment;

use self::deserializer::{GoJson, Mode, Problem, excerpt, one_of, unexpected};
pub(crate) use self::scalars::{GoDuration, Int, Natural, NonEmpty, Percent, Positive, checked, int};

/// A field is unknown, missing, or has an illegal value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct FieldError {
    /// Such as `profiles[0].pluginConfig[1].args.defaultTimeout`.
    pub path: String,
    /// What is allowed, and what was found.
    pub problem: String,
}

/// Decodes the value at `path`, and refuses a field that `T` does not have.
pub(crate) fn strict<'a, T: Deserialize<'a>>(value: &'a Value, path: &FieldPath) -> Result<T, FieldError> {
    serde_path_to_error::deserialize(GoJson { value, mode: Mode::Strict }).map_err(|error| path.locate(error))
}

/// Decodes the value at `path` as Go's `encoding/json` does, but warns of each field that `T` does not have.
pub(crate) fn lenient<'a, T: Deserialize<'a>>(
    value: &'a Value,
    path: &FieldPath,
    warnings: &mut Vec<String>,
) -> Result<T, FieldError> {
    let mut warn = |ignored: serde_ignored::Path| {
        warnings.push(path.join(&ignored).no_effect("there is no such field"));
    };
    let deserializer = serde_ignored::Deserializer::new(GoJson { value, mode: Mode::Lenient }, &mut warn);
    serde_path_to_error::deserialize(deserializer).map_err(|error| path.locate(error))
}

/// Where a value is in its document. The default is the top level.
#[derive(Clone, Default)]
pub(crate) struct FieldPath(String);

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_empty() { "top level" } else { &self.0 })
    }
}

impl FieldPath {
    pub(crate) fn child(&self, name: &str) -> Self {
        let dot = if self.0.is_empty() { "" } else { "." };
        Self(format!("{}{dot}{}", self.0, excerpt(name)))
    }

    pub(crate) fn index(&self, index: usize) -> Self {
        Self(format!("{}[{index}]", self.0))
    }

    pub(crate) fn error(&self, problem: impl Into<String>) -> FieldError {
        FieldError { path: self.to_string(), problem: problem.into() }
    }

    /// An error that gives what is allowed here and what was found.
    pub(crate) fn expected(&self, allowed: &str, found: impl Into<Value>) -> FieldError {
        self.error(Problem::invalid_value(unexpected(&found.into()), &allowed).text)
    }

    /// Checks that the value here is one of some strings.
    pub(crate) fn check_one_of(&self, allowed: &[&str], value: &Value) -> Result<(), FieldError> {
        if allowed.iter().any(|text| value == text) {
            return Ok(());
        }
        Err(self.expected(&one_of(allowed), value.clone()))
    }

    /// The warning for a setting that is accepted and ignored.
    pub(crate) fn no_effect(&self, why: &str) -> String {
        format!("{self} has no effect: {why}")
    }

    fn locate(&self, error: serde_path_to_error::Error<Problem>) -> FieldError {
        let mut path = self.clone();
        for segment in error.path() {
            match segment {
                Segment::Seq { index } => path = path.index(*index),
                Segment::Map { key } => path = path.child(key),
                Segment::Enum { .. } | Segment::Unknown => {}
            }
        }
        let Problem { field, text } = error.into_inner();
        if let Some(field) = field {
            path = path.child(&field);
        }
        path.error(text)
    }

    fn join(&self, relative: &serde_ignored::Path) -> Self {
        use serde_ignored::Path;
        match relative {
            Path::Root => self.clone(),
            Path::Seq { parent, index } => self.join(parent).index(*index),
            Path::Map { parent, key } => self.join(parent).child(key),
            Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => {
                self.join(parent)
            }
        }
    }
}
