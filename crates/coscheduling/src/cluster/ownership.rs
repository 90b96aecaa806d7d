//! The pods that other pods own, as Spark's driver owns its executors.

use std::collections::BTreeSet;

use foldhash::HashMap;
use lockstep_apis::meta::Uid;

use super::Cluster;
use crate::base::{PodId, change_entry, set_member};

#[derive(Debug, Clone, Default)]
pub(super) struct Ownership {
    owner_of: HashMap<PodId, Uid>,
    owned_by: HashMap<Uid, BTreeSet<PodId>>,
}

impl Ownership {
    pub(super) fn owner_of(&self, pod: PodId) -> Option<&Uid> {
        self.owner_of.get(&pod)
    }

    pub(super) fn set(&mut self, pod: PodId, owner: Option<Uid>) {
        let old = match &owner {
            Some(owner) => self.owner_of.insert(pod, owner.clone()),
            None => self.owner_of.remove(&pod),
        };
        for (owner, owns) in [(old, false), (owner, true)] {
            if let Some(owner) = owner {
                change_entry(&mut self.owned_by, owner, BTreeSet::is_empty, |pods| {
                    set_member(pods, pod, owns)
                });
            }
        }
    }
}

impl Cluster {
    /// The pod that owns this one, if that runs.
    pub(crate) fn running_owner_of(&self, pod: PodId) -> Option<PodId> {
        let owner = self.pods.find(self.ownership.owner_of(pod)?)?;
        if self.pods[owner].runs() && self.may_own(owner, pod) { Some(owner) } else { None }
    }

    /// The running pods that this one owns.
    pub(crate) fn running_pods_of(&self, owner: PodId) -> impl Iterator<Item = PodId> {
        let owned = self.ownership.owned_by.get(&self.pods[owner].object.uid).into_iter().flatten().copied();
        owned.filter(move |pod| self.pods[*pod].runs() && self.may_own(owner, *pod))
    }

    /// Kubernetes disregards an owner in another namespace.
    fn may_own(&self, owner: PodId, pod: PodId) -> bool {
        owner != pod && self.pods[owner].object.namespace == self.pods[pod].object.namespace
    }
}
