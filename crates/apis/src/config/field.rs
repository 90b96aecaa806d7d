//! A position in a document that knows its own path, so that every error can name it.
//!
//! An absent field reads as `null`, and so does everything below it. Readers therefore need no separate
//! branch for a section that was left out.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::Value;

use super::ConfigError;
use crate::duration::{self, DurationError};

/// How much of a user's text a message repeats.
const MAX_QUOTED_CHARS: usize = 80;

pub(crate) struct Field<'a> {
    path: String,
    value: &'a Value,
}

impl<'a> Field<'a> {
    pub(crate) fn root(value: &'a Value) -> Self {
        Self { path: String::new(), value }
    }

    pub(crate) fn path(&self) -> &str {
        if self.path.is_empty() { "top level" } else { &self.path }
    }

    pub(crate) fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    pub(crate) fn value(&self) -> &'a Value {
        self.value
    }

    /// The names of an object's fields.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.value.as_object().into_iter().flat_map(|object| object.keys().map(String::as_str))
    }

    /// A warning for each field but `known`, where upstream would pass over it in silence.
    pub(crate) fn unknown_fields(&self, known: &[&str]) -> Vec<String> {
        let unknown = self.keys().filter(|key| !known.contains(key));
        unknown.map(|key| self.get(key).no_effect("there is no such field")).collect()
    }

    pub(crate) fn get(&self, name: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self { path: format!("{}{dot}{}", self.path, excerpt(name)), value: &self.value[name] }
    }

    pub(crate) fn error(&self, problem: impl Into<String>) -> ConfigError {
        ConfigError::Field { path: self.path().to_owned(), problem: problem.into() }
    }

    /// An error that gives what is allowed here and what was found.
    pub(crate) fn expected(&self, allowed: impl Display) -> ConfigError {
        self.error(format!("expected {allowed}, found {}", self.found()))
    }

    /// The warning for a setting that is accepted and ignored.
    pub(crate) fn no_effect(&self, why: &str) -> String {
        format!("{} has no effect: {why}", self.path())
    }

    pub(crate) fn found(&self) -> String {
        match self.value {
            Value::Null => "nothing".to_owned(),
            Value::String(text) => format!("\"{}\"", excerpt(text)),
            Value::Array(_) => "a list".to_owned(),
            Value::Object(_) => "an object".to_owned(),
            scalar => scalar.to_string(),
        }
    }

    pub(crate) fn expect_object(&self) -> Result<(), ConfigError> {
        match self.value {
            Value::Null | Value::Object(_) => Ok(()),
            _ => Err(self.expected("an object")),
        }
    }

    /// Checks that this is absent, or an object with no fields but `allowed`.
    pub(crate) fn expect_fields(&self, allowed: &[&str]) -> Result<(), ConfigError> {
        let list = || allowed.join(", ");
        let object = match self.value {
            Value::Null => return Ok(()),
            Value::Object(object) => object,
            _ => return Err(self.expected(format_args!("an object (fields: {})", list()))),
        };
        match object.keys().find(|key| !allowed.contains(&key.as_str())) {
            Some(key) => Err(self.get(key).error(format!("unknown field; allowed fields: {}", list()))),
            None => Ok(()),
        }
    }

    /// The entries of a list; none if it is absent.
    pub(crate) fn items(&self) -> Result<Vec<Self>, ConfigError> {
        let item = |(index, value)| Self { path: format!("{}[{index}]", self.path), value };
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => Ok(items.iter().enumerate().map(item).filter(Self::is_set).collect()),
            _ => Err(self.expected("a list")),
        }
    }

    pub(crate) fn boolean(&self) -> Result<Option<bool>, ConfigError> {
        self.scalar("true or false", Value::as_bool)
    }

    pub(crate) fn number(&self) -> Result<Option<f64>, ConfigError> {
        self.scalar("a number", Value::as_f64)
    }

    pub(crate) fn integer<T>(&self, range: RangeInclusive<T>) -> Result<Option<T>, ConfigError>
    where
        T: TryFrom<i64> + PartialOrd + Display,
    {
        self.scalar(format_args!("an integer from {} to {}", range.start(), range.end()), |value| {
            T::try_from(value.as_i64()?).ok().filter(|number| range.contains(number))
        })
    }

    /// A string, which may be empty.
    pub(crate) fn string(&self) -> Result<Option<&'a str>, ConfigError> {
        self.scalar("a string", Value::as_str)
    }

    /// A string, where an empty one counts as absent, as it does in Go.
    pub(crate) fn text(&self) -> Result<Option<&'a str>, ConfigError> {
        Ok(self.string()?.filter(|text| !text.is_empty()))
    }

    pub(crate) fn required_text(&self) -> Result<&'a str, ConfigError> {
        self.text()?.ok_or_else(|| self.expected("a string that is not empty"))
    }

    /// A string that `parse` accepts; `allowed` says which those are.
    pub(crate) fn parsed<T>(
        &self,
        allowed: impl Display,
        parse: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<Option<T>, ConfigError> {
        if self.value.as_str() == Some("") {
            return Ok(None);
        }
        self.scalar(allowed, |value| parse(value.as_str()?))
    }

    pub(crate) fn choice(&self, allowed: &[&str]) -> Result<Option<&'a str>, ConfigError> {
        self.parsed(one_of(allowed), |text| allowed.contains(&text).then_some(text))
    }

    pub(crate) fn required_choice(&self, allowed: &[&str]) -> Result<&'a str, ConfigError> {
        self.choice(allowed)?.ok_or_else(|| self.expected(one_of(allowed)))
    }

    pub(crate) fn duration(&self) -> Result<Option<Duration>, ConfigError> {
        match self.value.as_str().map(duration::parse) {
            Some(Ok(duration)) => Ok(Some(duration)),
            Some(Err(DurationError::Negative)) => Err(self.expected("a duration that is not negative")),
            _ if self.is_set() => Err(self.expected("a duration with a unit, such as \"90s\" or \"1h30m\"")),
            _ => Ok(None),
        }
    }

    fn scalar<T>(
        &self,
        allowed: impl Display,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, ConfigError> {
        if !self.is_set() {
            return Ok(None);
        }
        read(self.value).map(Some).ok_or_else(|| self.expected(allowed))
    }
}

fn one_of(allowed: &[&str]) -> String {
    match allowed {
        [only] => (*only).to_owned(),
        _ => format!("one of {}", allowed.join(", ")),
    }
}

/// A user's text, short and on one line.
fn excerpt(text: &str) -> String {
    let mut chars = text.chars();
    let mut excerpt: String = chars.by_ref().take(MAX_QUOTED_CHARS).flat_map(char::escape_debug).collect();
    if chars.next().is_some() {
        excerpt.push('…');
    }
    excerpt
}
