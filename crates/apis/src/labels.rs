//! Label selectors.

use serde::Deserialize;
use serde_json::Value;

use crate::{
    decode::{self, FieldError, FieldPath},
    meta::{StringMap, null_as_default},
    selector::Requirement,
};

/// A label's key, and the values of which a match must have one. An index of selectors can file them under it.
pub type Anchor<'a> = (&'a str, &'a [String]);

/// Requirements that labels must all meet. With none, it matches everything.
///
/// Two selectors that differ only in order, or in spelling `matchLabels` as `In`, are equal.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "Wire")]
pub struct LabelSelector(Vec<Requirement>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Wire {
    #[serde(deserialize_with = "null_as_default")]
    match_labels: StringMap,
    #[serde(deserialize_with = "null_as_default")]
    match_expressions: Vec<Requirement>,
}

impl From<Wire> for LabelSelector {
    fn from(wire: Wire) -> Self {
        Self::equal_to(wire.match_labels).and(&Self(wire.match_expressions))
    }
}

impl LabelSelector {
    pub(crate) fn equal_to(labels: impl IntoIterator<Item = (String, String)>) -> Self {
        let equal = labels.into_iter().map(|(key, value)| Requirement::one_of(key, vec![value]));
        Self::default().and(&Self(equal.collect()))
    }

    /// Reads a selector that no API server has checked. Upstream would skip an unknown field, and select everything.
    pub(crate) fn read(value: &Value, path: &FieldPath) -> Result<Self, FieldError> {
        let wire: Wire = decode::strict(value, path)?;
        for (index, requirement) in wire.match_expressions.iter().enumerate() {
            requirement.validate(&path.child("matchExpressions").index(index))?;
        }
        Ok(wire.into())
    }

    /// What both selectors match.
    #[must_use]
    pub fn and(mut self, other: &Self) -> Self {
        self.0.extend_from_slice(&other.0);
        self.0.sort();
        self.0.dedup();
        self
    }

    /// Whether it has no requirements.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it matches the labels that `label` looks up by key.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|wanted| wanted.matches(label(wanted.key())))
    }

    /// A label that every match has, if it names one.
    pub fn anchor(&self) -> Option<Anchor<'_>> {
        self.0.iter().find_map(Requirement::anchor)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn spellings_of_one_selector_are_equal_and_match_alike() {
        let short: LabelSelector = from_value(json!({"matchLabels": {"app": "a"}})).unwrap();
        let long = json!({"matchLabels": null, "matchExpressions": [{"key": "app", "operator": "In", "values": ["a"]}]});
        assert_eq!(short, from_value(long).unwrap());
        assert!(short.matches(|_| Some("a")) && !short.matches(|_| None));
        assert!(LabelSelector::default().matches(|_| None));
    }
}
