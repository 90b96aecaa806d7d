//! Claims and volumes: which exist, which pods use them, and which are promised to pods that are not bound yet.

mod attach;
mod lack;
mod promise;
mod supply;

use std::{collections::BTreeSet, sync::Arc};

use foldhash::{HashMap, HashSet};
use lockstep_apis::{
    context::Content,
    labels::LabelSelector,
    meta::Key,
    pod::Mount,
    selector::NodeSelector,
    storage::{Capacity, Claim, CsiDriver, CsiNode, StorageClass, Volume},
};
use promise::Promise;
pub(crate) use promise::Readiness;
pub(crate) use supply::Misfit;

use crate::model::{ByLabel, NodeId, change_shelf, set_entry, set_member, tally};

/// Of a VolumeAttachment.
type NameAndVolume = (Arc<str>, Arc<str>);

#[derive(Debug, Clone, Default)]
pub(crate) struct Storage {
    claims: HashMap<Key, Arc<Claim>>,
    volumes: HashMap<Arc<str>, Arc<Volume>>,
    classes: HashMap<Arc<str>, StorageClass>,
    drivers: HashMap<Arc<str>, CsiDriver>,
    csi_nodes: HashMap<Arc<str>, CsiNode>,
    capacities: HashMap<Key, Capacity>,

    /// By class, the sizes and names of the volumes that any claim may have.
    available: HashMap<String, ByLabel<(i64, Arc<str>)>>,
    /// The volumes that name a claim.
    kept: HashMap<Key, BTreeSet<Arc<str>>>,
    capacities_by_class: HashMap<String, ByLabel<Key>>,
    /// By the node's name.
    attachments: HashMap<Arc<str>, BTreeSet<NameAndVolume>>,

    /// The volumes of each pod on a node.
    mounted: HashMap<NodeId, Vec<Arc<[Mount]>>>,
    users: HashMap<Key, u32>,

    promises: HashMap<Key, Promise>,
    promised_volumes: HashSet<Arc<str>>,
    /// The bytes that promises are about to take from each capacity.
    promised_bytes: HashMap<Key, i128>,
    /// Promises of this round are those of the group that is being planned.
    round: u64,
}

impl Storage {
    pub(crate) fn claim(&self, key: &Key) -> Option<&Claim> {
        self.claims.get(key).map(|claim| &**claim)
    }

    pub(crate) fn volume_of(&self, claim: &Claim) -> Option<&Volume> {
        self.volumes.get(claim.volume.as_ref()?).map(|volume| &**volume)
    }

    pub(crate) fn is_in_use(&self, claim: &Key) -> bool {
        self.users.contains_key(claim)
    }

    pub(crate) fn mounts_on(&self, node: NodeId) -> impl Iterator<Item = &Mount> {
        self.mounted.get(&node).into_iter().flatten().flat_map(|mounts| mounts.iter())
    }

    /// Counts a pod's volumes on a node, or no longer.
    pub(crate) fn mount(&mut self, mounts: &Arc<[Mount]>, node: NodeId, mounted: bool) {
        mounts.iter().filter_map(Mount::claim).for_each(|key| tally(&mut self.users, key.clone(), mounted));
        change_shelf(&mut self.mounted, node, Vec::is_empty, |pods| {
            if mounted {
                pods.push(mounts.clone());
            } else if let Some(index) = pods.iter().rposition(|own| own == mounts) {
                pods.swap_remove(index);
            }
        });
    }

    /// Takes in an object, or takes it out again.
    pub(crate) fn set(&mut self, key: &Key, content: &Content, present: bool) {
        let name = key.name.clone();
        match content {
            Content::Claim(claim) => set_entry(&mut self.claims, key.clone(), claim, present),
            Content::Volume(volume) => self.set_volume(volume, present),
            Content::StorageClass(class) => set_entry(&mut self.classes, name, class, present),
            Content::CsiDriver(driver) => set_entry(&mut self.drivers, name, driver, present),
            Content::CsiNode(node) => set_entry(&mut self.csi_nodes, name, node, present),
            Content::Capacity(capacity) => {
                set_entry(&mut self.capacities, key.clone(), capacity, present);
                change_shelf(
                    &mut self.capacities_by_class,
                    capacity.class.clone(),
                    ByLabel::is_empty,
                    |all| {
                        all.set(capacity.nodes.as_ref().and_then(LabelSelector::anchor), key.clone(), present)
                    },
                );
            }
            Content::Attachment(attachment) => {
                let Some(volume) = attachment.volume.clone() else { return };
                change_shelf(&mut self.attachments, attachment.node.clone(), BTreeSet::is_empty, |all| {
                    set_member(all, (name, volume), present)
                });
            }
            Content::Namespace(_)
            | Content::Selector(_)
            | Content::Budget(_)
            | Content::Network(_)
            | Content::Metric(_) => {}
        }
    }

    fn set_volume(&mut self, volume: &Arc<Volume>, present: bool) {
        let name = volume.name.clone();
        set_entry(&mut self.volumes, name.clone(), volume, present);
        if let Some((claim, _)) = &volume.claim {
            change_shelf(&mut self.kept, claim.clone(), BTreeSet::is_empty, |all| {
                set_member(all, name, present)
            });
        } else if volume.is_available {
            change_shelf(&mut self.available, volume.class.clone(), ByLabel::is_empty, |all| {
                all.set(volume.nodes.as_ref().and_then(NodeSelector::anchor), (volume.bytes, name), present)
            });
        }
    }

    fn class_of(&self, claim: &Claim) -> Option<&StorageClass> {
        self.classes.get(&*claim.request.class)
    }
}
