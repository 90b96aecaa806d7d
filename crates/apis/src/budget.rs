//! A PodDisruptionBudget.

use serde::Deserialize;

use crate::{
    labels::LabelSelector,
    meta::{Key, Parts, Unreadable},
};

/// How many of some pods may be evicted now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Budget {
    /// The pods of its namespace that it covers. `None` means no pod.
    pub selector: Option<LabelSelector>,
    /// `status.disruptionsAllowed`, which is 0 until it has been worked out.
    pub allowed: u32,
}

impl Budget {
    pub(crate) fn read(json: &str) -> Result<(Key, Self), Unreadable> {
        #[derive(Default, Deserialize)]
        struct Spec {
            selector: Option<LabelSelector>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Status {
            disruptions_allowed: i32,
        }

        let Parts::<Spec, Status> { metadata, spec, status } = serde_json::from_str(json)?;
        Ok((
            metadata.key(),
            Self { selector: spec.selector, allowed: status.disruptions_allowed.max(0).unsigned_abs() },
        ))
    }
}
