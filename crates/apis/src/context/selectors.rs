//! Readers for the kinds of which scheduling needs only a name or a selector.

use serde::Deserialize;

use crate::{
    labels::LabelSelector,
    meta::{Key, Parts, Skipped, StringMap, Unreadable},
};

#[derive(Default, Deserialize)]
struct Spec<T> {
    selector: Option<T>,
}

pub(super) fn nothing(json: &str) -> Result<(Key, ()), Unreadable> {
    let Parts::<Skipped> { metadata, .. } = serde_json::from_str(json)?;
    Ok((metadata.key(), ()))
}

/// Reads a `spec.selector` that is a plain map of labels.
pub(super) fn label_map(json: &str) -> Result<(Key, LabelSelector), Unreadable> {
    let Parts::<Spec<StringMap>> { metadata, spec, .. } = serde_json::from_str(json)?;
    Ok((metadata.key(), LabelSelector::equal_to(spec.selector.unwrap_or_default())))
}
