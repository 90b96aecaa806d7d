//! Keeps the volumes that each CSI driver attaches to a node within its limit.

use std::sync::Arc;

use lockstep_apis::config;

use super::{
    Plugin, Rejection,
    cross::{CrossFilter, Draft, Moment, Sieve, Sifted, Subject},
};
use crate::model::Columns;

const AT_LIMIT: Rejection = Rejection::would("exceed the limit of attached volumes");

pub(super) fn build(_: &config::Profile, _: &mut Columns) -> Plugin {
    Plugin::Cross(Some(Arc::new(NodeVolumeLimits)), None)
}

struct NodeVolumeLimits;

impl CrossFilter for NodeVolumeLimits {
    fn sieve(&self, subject: &Subject, _: &mut Draft) -> Option<Box<dyn Sieve>> {
        (!subject.pod.mounts.is_empty()).then(|| Box::new(Self) as _)
    }
}

impl Sieve for NodeVolumeLimits {
    fn sift(&self, at: &Moment, nodes: &mut Sifted) {
        let storage = &at.model.storage;
        let wanted = storage.to_attach(at.pod.mounts.iter());
        if !wanted.is_empty() {
            nodes.keep_specs(at.model, AT_LIMIT, |node, spec| storage.can_attach(&wanted, node, spec));
        }
    }
}
