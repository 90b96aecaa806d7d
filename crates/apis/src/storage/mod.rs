//! Claims, volumes, and what a cluster's storage drivers say about themselves.

mod claim;
mod drivers;
mod in_tree;
mod volume;

pub use claim::{Claim, Request};
pub use drivers::{Attachment, Capacity, CsiDriver, CsiNode, StorageClass};
pub use in_tree::Disk;
pub(crate) use in_tree::Sources;
pub use volume::{Attachable, Volume};

use crate::{meta::Metadata, quantity::Quantity};

/// The annotation that asks a provisioner for a claim's volume on a node. The provisioner removes it to give up.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// The annotation that says that a volume's `claimRef` is not its owner's choice.
pub const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";

/// The class of a claim or a volume. An old annotation still wins over the field.
fn class(metadata: &Metadata, field: Option<String>) -> String {
    metadata.annotations.get("volume.beta.kubernetes.io/storage-class").cloned().or(field).unwrap_or_default()
}

fn bytes(text: Option<&String>) -> Option<i64> {
    Some(text?.parse::<Quantity>().ok()?.units())
}
