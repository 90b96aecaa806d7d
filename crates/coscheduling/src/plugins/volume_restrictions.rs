//! Keeps apart the pods that cannot share a disk, and gives a `ReadWriteOncePod` claim to one pod.

use std::sync::Arc;

use foldhash::HashMap;
use lockstep_apis::{config, pod::Mount};

use super::{
    Plugin, Rejection,
    cross::{CrossFilter, Draft, Moment, Sieve, Sifted, Subject},
};
use crate::model::{Columns, NodeId};

pub(super) const NAME: &str = "VolumeRestrictions";

const DISK_IN_USE: Rejection =
    Rejection { filter: NAME, one: "has", many: "have", object: "the pod's disk in use" };
const CLAIM_IN_USE: Rejection =
    Rejection::would(NAME, "share the pod's ReadWriteOncePod claim with another pod");

pub(super) fn build(_: &config::Profile, _: &mut Columns) -> Plugin {
    Plugin::Cross(Some(Arc::new(VolumeRestrictions)), None)
}

struct VolumeRestrictions;

impl CrossFilter for VolumeRestrictions {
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
        let nominated = |node| self.nominated.get(&node).into_iter().flatten();
        for mount in at.pod.mounts.iter() {
            match mount {
                Mount::Disk(own) => nodes.keep_specs(at.model, DISK_IN_USE, |node, _| {
                    !(storage.mounts_on(node).chain(nominated(node)))
                        .any(|other| matches!(other, Mount::Disk(disk) if disk.conflicts_with(own)))
                }),
                Mount::Claim(key)
                    if storage.claim(key).is_some_and(|claim| claim.request.is_for_one_pod()) =>
                {
                    let is_free = !storage.is_in_use(key);
                    nodes.keep_specs(at.model, CLAIM_IN_USE, |node, _| {
                        is_free && nominated(node).all(|other| other != mount)
                    });
                }
                _ => {}
            }
        }
    }
}
