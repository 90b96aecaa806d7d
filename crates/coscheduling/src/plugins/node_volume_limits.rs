//! Keeps the volumes that each CSI driver attaches to a node within its limit, and off nodes that lack a driver
//! which says that it must be installed first.

use std::sync::Arc;

use foldhash::HashMap;
use lockstep_apis::{config, pod::Mount};

use super::{
    Plugin, Rejection,
    cross::{CrossFilter, Draft, Moment, Sieve, Sifted, Subject},
};
use crate::model::{Columns, NodeId};

pub(super) const NAME: &str = "NodeVolumeLimits";

const AT_LIMIT: Rejection = Rejection::would(NAME, "exceed the limit of attached volumes");
const NO_DRIVER: Rejection = Rejection {
    filter: NAME,
    one: "lacks",
    many: "lack",
    object: "the CSI driver of the pod's volume, which sets preventPodSchedulingIfMissing",
};

pub(super) fn build(_: &config::Profile, _: &mut Columns) -> Plugin {
    Plugin::Cross(Some(Arc::new(NodeVolumeLimits)), None)
}

struct NodeVolumeLimits;

impl CrossFilter for NodeVolumeLimits {
    fn sieve(&self, subject: &Subject, draft: &mut Draft) -> Option<Box<dyn Sieve>> {
        (!subject.pod.mounts.is_empty())
            .then(|| Box::new(Beside { nominated: draft.nominated_mounts() }) as _)
    }
}

/// The volumes of nominated pods count, though only on their own nodes.
struct Beside {
    nominated: HashMap<NodeId, Vec<Mount>>,
}

impl Sieve for Beside {
    fn sift(&self, at: &Moment, nodes: &mut Sifted) {
        let storage = &at.model.storage;
        let wanted = storage.to_attach(at.pod.mounts.iter());
        for driver in storage.required_drivers(&wanted) {
            nodes.keep_specs(at.model, NO_DRIVER, |_, spec| storage.is_installed(driver, spec));
        }
        if !wanted.is_empty() {
            nodes.keep_specs(at.model, AT_LIMIT, |node, spec| {
                // A nominee may bring a volume that the pod would share, or may never come.
                let fits_beside = |expected: &[Mount]| storage.can_attach(&wanted, node, spec, expected);
                fits_beside(&[]) && self.nominated.get(&node).is_none_or(|mounts| fits_beside(mounts))
            });
        }
    }
}
