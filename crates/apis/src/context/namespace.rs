//! A Namespace.

use std::sync::Arc;

use crate::{
    meta::{Key, Parts, Skipped, StringMap, Unreadable},
    queue::NAME_ANNOTATION,
};

/// What scheduling reads of a Namespace.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Namespace {
    /// Its labels.
    pub labels: StringMap,
    /// The Volcano queue for its pods.
    pub queue_name: Option<Arc<str>>,
}

impl Namespace {
    pub(super) fn read(json: &str) -> Result<(Key, Self), Unreadable> {
        let Parts::<Skipped> { metadata, .. } = serde_json::from_str(json)?;
        let queue_name = metadata.annotation(NAME_ANNOTATION).map(Arc::from);
        Ok((metadata.key(), Self { queue_name, labels: metadata.labels }))
    }
}
