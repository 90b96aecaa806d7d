//! Hands a JSON value to serde with the meaning that it has in Go, and words serde's errors for users.
//!
//! serde_json's own deserializer differs in ways that users would notice: it refuses `null` where Go sees an absent
//! field, fills a struct from a list, and names Rust types in its errors.

use std::{collections::BTreeMap, fmt::Display};

use serde::{
    Deserializer,
    de::{
        Error, Expected, IntoDeserializer, Unexpected, Visitor,
        value::{MapDeserializer, SeqDeserializer},
    },
};
use serde_json::Value;

/// How much of a user's text a message repeats.
const MAX_QUOTED_CHARS: usize = 80;

#[derive(Clone, Copy)]
pub(super) enum Mode {
    /// An unknown field is an error.
    Strict,
    /// A key matches a field whatever its case, and an unknown field is skipped.
    Lenient,
}

#[derive(Clone, Copy)]
pub(super) struct GoJson<'a> {
    pub value: &'a Value,
    pub mode: Mode,
}

impl<'de> GoJson<'de> {
    fn visit_seq<V: Visitor<'de>>(
        self,
        items: impl Iterator<Item = &'de Value>,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        visitor.visit_seq(SeqDeserializer::new(items.map(|value| Self { value, ..self })))
    }

    fn visit_map<V: Visitor<'de>>(
        self,
        entries: impl Iterator<Item = (&'de str, &'de Value)>,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        visitor.visit_map(MapDeserializer::new(entries.map(|(key, value)| (key, Self { value, ..self }))))
    }

    /// An object's entries. `null` has none.
    fn entries(self) -> Result<impl Iterator<Item = (&'de str, &'de Value)>, Problem> {
        if !self.value.is_object() && !self.value.is_null() {
            return Err(Problem::invalid_type(unexpected(self.value), &"an object"));
        }
        Ok(self.value.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value)))
    }
}

impl<'de> Deserializer<'de> for GoJson<'de> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Number(number) => match number.as_i64() {
                Some(integer) => visitor.visit_i64(integer),
                None => visitor.visit_f64(number.as_f64().unwrap_or_default()),
            },
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::Array(items) => self.visit_seq(items.iter(), visitor),
            Value::Object(_) => self.visit_map(self.entries()?, visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        if !self.value.is_array() && !self.value.is_null() {
            return Err(Problem::invalid_type(unexpected(self.value), &"a list"));
        }
        self.visit_seq(self.value.as_array().into_iter().flatten().filter(|item| !item.is_null()), visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.visit_map(self.entries()?.filter(|(_, value)| !value.is_null()), visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let mut given = BTreeMap::new();
        for (key, value) in self.entries()? {
            let field = match self.mode {
                Mode::Strict if fields.contains(&key) => key,
                Mode::Strict => return Err(Problem::unknown_field(key, fields)),
                Mode::Lenient => *fields.iter().find(|field| field.eq_ignore_ascii_case(key)).unwrap_or(&key),
            };
            if !value.is_null() {
                given.insert(field, value);
            }
        }
        self.visit_map(given.into_iter(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        match self.value.as_str() {
            Some(text) => visitor.visit_enum(text.into_deserializer()),
            None => Err(Problem::invalid_type(unexpected(self.value), &one_of(variants).as_str())),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct identifier ignored_any
    }
}

impl<'de> IntoDeserializer<'de, Problem> for GoJson<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub(super) struct Problem {
    /// The field that is unknown or missing. serde's path then ends at the object around it.
    pub field: Option<String>,
    pub text: String,
}

impl Error for Problem {
    fn custom<T: Display>(text: T) -> Self {
        Self { field: None, text: text.to_string() }
    }

    fn invalid_type(found: Unexpected, allowed: &dyn Expected) -> Self {
        Self::invalid_value(found, allowed)
    }

    fn invalid_value(found: Unexpected, allowed: &dyn Expected) -> Self {
        let allowed = allowed.to_string();
        let allowed = match allowed.as_str() {
            "a boolean" => "true or false",
            "f64" => "a number",
            "i32" | "i64" => "an integer",
            other => other,
        };
        let found = match found {
            Unexpected::Unit => "nothing".to_owned(),
            Unexpected::Bool(value) => value.to_string(),
            Unexpected::Signed(value) => value.to_string(),
            Unexpected::Float(value) => format!("{value:?}"),
            Unexpected::Str(text) => format!("\"{}\"", excerpt(text)),
            Unexpected::Seq => "a list".to_owned(),
            Unexpected::Map => "an object".to_owned(),
            other => other.to_string(),
        };
        Self::custom(format_args!("expected {allowed}, found {found}"))
    }

    fn unknown_variant(variant: &str, variants: &'static [&'static str]) -> Self {
        Self::invalid_value(Unexpected::Str(variant), &one_of(variants).as_str())
    }

    fn unknown_field(field: &str, fields: &'static [&'static str]) -> Self {
        Self {
            field: Some(field.into()),
            text: format!("unknown field; allowed fields: {}", fields.join(", ")),
        }
    }

    fn missing_field(field: &'static str) -> Self {
        Self { field: Some(field.into()), text: "expected a value, found nothing".to_owned() }
    }
}

pub(super) fn unexpected(value: &Value) -> Unexpected<'_> {
    match value {
        Value::Null => Unexpected::Unit,
        Value::Bool(value) => Unexpected::Bool(*value),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => Unexpected::Signed(integer),
            None => Unexpected::Float(number.as_f64().unwrap_or_default()),
        },
        Value::String(text) => Unexpected::Str(text),
        Value::Array(_) => Unexpected::Seq,
        Value::Object(_) => Unexpected::Map,
    }
}

/// Leaves out the empty string, which an enum accepts only because Go cannot tell it from an absent field.
pub(super) fn one_of(allowed: &[&str]) -> String {
    let names: Vec<_> = allowed.iter().copied().filter(|name| !name.is_empty()).collect();
    if let [only] = names[..] { only.to_owned() } else { format!("one of {}", names.join(", ")) }
}

/// A user's text, short and on one line.
pub(super) fn excerpt(text: &str) -> String {
    let mut chars = text.chars();
    let mut excerpt: String = chars.by_ref().take(MAX_QUOTED_CHARS).flat_map(char::escape_debug).collect();
    if chars.next().is_some() {
        excerpt.push('…');
    }
    excerpt
}
