//! Finding volumes for a pod's claims on a node.

use std::sync::Arc;

use lockstep_apis::{
    meta::Key,
    pod::Mount,
    selector::NodeSelector,
    storage::{Claim, Disk, Request, Volume},
};

use super::Volumes;
use crate::cluster::NodeSpec;

/// Where an unbound claim's volume is to come from.
#[derive(Debug, Clone)]
pub(super) enum Supply {
    Existing(Arc<Volume>),
    /// A new one, out of this CSIStorageCapacity if the driver reports any.
    Provisioned(Option<Key>),
}

/// What one claim needs of a node.
pub(crate) enum Want<'a> {
    /// To reach its volume.
    Reach(&'a Volume),
    /// To be the node for which its volume is being made.
    Node(&'a Claim, &'a str),
    /// To be fit for the volume that is being made for a sibling, and that several nodes can share.
    Share(&'a Claim),
    /// To offer a volume.
    Offer(&'a Key, &'a Claim),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum VolumeMisfit {
    Unreachable,
    ProvisionedElsewhere,
    NoVolume,
    NoCapacity,
}

/// All of a volume that bears on a pod's node. Pods whose volumes are alike are interchangeable.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Likeness {
    /// A claim that other pods use, or that a node is chosen for, is like no other.
    Claim(Key),
    Disk(Box<Disk>),
    Unbound(Request),
    Bound {
        nodes: Option<NodeSelector>,
        zones: Vec<(&'static str, String)>,
        driver: Option<String>,
    },
}

impl Volumes {
    /// `is_shared` says whether another member of the group uses a claim.
    pub(super) fn likeness(&self, mount: &Mount, is_shared: impl Fn(&Key) -> bool) -> Option<Likeness> {
        let key = match mount {
            Mount::Disk(disk) => return Some(Likeness::Disk(disk.clone())),
            _ => mount.claim()?,
        };
        let claim = if is_shared(key) || self.is_in_use(key) { None } else { self.claim(key) };
        Some(match claim.map(|claim| (claim, self.volume_of(claim))) {
            Some((_, Some(volume))) => Likeness::Bound {
                nodes: volume.nodes.clone(),
                zones: if matches!(mount, Mount::Claim(_)) { volume.zones.clone() } else { Vec::new() },
                driver: volume.attachable.as_ref().map(|attachable| attachable.driver.clone()),
            },
            Some((claim, None)) if claim.selected_node.is_none() && !self.kept.contains_key(key) => {
                Likeness::Unbound(claim.request.clone())
            }
            _ => Likeness::Claim(key.clone()),
        })
    }

    /// Smaller claims come first, so that they do not take the only volume that is large enough for another.
    pub(crate) fn wants<'a>(&'a self, mounts: &'a [Mount]) -> Vec<Want<'a>> {
        let claims = mounts.iter().filter_map(Mount::claim).filter_map(|key| Some((key, self.claim(key)?)));
        let mut claims: Vec<_> = claims.collect();
        claims.sort_by_key(|(key, claim)| (claim.request.bytes, *key));
        claims.dedup_by_key(|(key, _)| *key);
        let want = |(key, claim): (&'a Key, &'a Claim)| match self.promises.get(key) {
            _ if claim.is_bound => self.volume_of(claim).map(Want::Reach),
            Some(promise) => Some(match &promise.supply {
                Supply::Existing(volume) => Want::Reach(volume),
                // kube-scheduler lets the others wait for the volume. A gang's cannot: it would never be made.
                _ if promise.round == self.round && claim.request.is_for_many_nodes() => Want::Share(claim),
                _ => Want::Node(claim, &promise.node),
            }),
            None => Some(
                claim.selected_node.as_ref().map_or(Want::Offer(key, claim), |node| Want::Node(claim, node)),
            ),
        };
        claims.into_iter().filter_map(want).collect()
    }

    pub(crate) fn misfit(&self, wants: &[Want], node: &NodeSpec) -> Option<VolumeMisfit> {
        self.supplies(wants, node).err()
    }

    /// A supply for each claim that needs an offer.
    pub(super) fn supplies(
        &self,
        wants: &[Want],
        node: &NodeSpec,
    ) -> Result<Vec<(Key, Supply)>, VolumeMisfit> {
        let mut supplies = Vec::new();
        for want in wants {
            match *want {
                Want::Reach(volume) if !volume.reaches(node) => return Err(VolumeMisfit::Unreachable),
                Want::Reach(_) => {}
                Want::Node(_, selected) if selected != &*node.name => {
                    return Err(VolumeMisfit::ProvisionedElsewhere);
                }
                Want::Node(claim, _) => _ = self.provision(claim, node, false)?,
                Want::Share(claim) => _ = self.provisioner(claim, node)?,
                Want::Offer(key, claim) => {
                    let supply = match self.existing(key, claim, node, &supplies) {
                        Some(volume) => Supply::Existing(volume.clone()),
                        None => Supply::Provisioned(self.provision(claim, node, true)?),
                    };
                    supplies.push((key.clone(), supply));
                }
            }
        }
        Ok(supplies)
    }

    /// The volume that is kept for the claim, or else the smallest that will do.
    fn existing(
        &self,
        key: &Key,
        claim: &Claim,
        node: &NodeSpec,
        chosen: &[(Key, Supply)],
    ) -> Option<&Arc<Volume>> {
        let mut kept = self.kept.get(key).into_iter().flatten().map(|name| &self.volumes[name]);
        if let Some(volume) = kept.find(|volume| volume.is_kept_for(claim)) {
            return volume.reaches(node).then_some(volume);
        }
        let is_taken = |name: &Arc<str>| {
            self.promised_volumes.contains(name)
                || chosen
                    .iter()
                    .any(|(_, supply)| matches!(supply, Supply::Existing(own) if own.name == *name))
        };
        let buckets = self.available.get(&claim.request.class)?.buckets(&node.labels);
        let smallest = buckets.filter_map(|bucket| {
            let large =
                bucket.range((claim.request.bytes, Arc::default())..).filter(|(_, name)| !is_taken(name));
            large
                .map(|(_, name)| &self.volumes[name])
                .find(|volume| volume.satisfies(&claim.request) && volume.reaches(node))
        });
        smallest.min_by_key(|volume| (volume.bytes, &volume.name))
    }

    fn provisioner(&self, claim: &Claim, node: &NodeSpec) -> Result<&str, VolumeMisfit> {
        let class =
            self.class_of(claim).filter(|class| class.nodes.as_ref().is_none_or(|nodes| nodes.matches(node)));
        class.and_then(|class| class.provisioner.as_deref()).ok_or(VolumeMisfit::NoVolume)
    }

    /// Whether a volume can be made for the node, and from which capacity. A driver reports late, so a new volume
    /// must also fit beside those that we have asked for.
    fn provision(&self, claim: &Claim, node: &NodeSpec, is_new: bool) -> Result<Option<Key>, VolumeMisfit> {
        let (provisioner, bytes) = (self.provisioner(claim, node)?, claim.request.bytes);
        if bytes == 0 || !self.drivers.get(provisioner).is_some_and(|driver| driver.reports_capacity) {
            return Ok(None);
        }
        let suffices = |key: &&Key| {
            let capacity = &self.capacities[*key];
            let promised = if is_new { self.promised_bytes.get(*key) } else { None };
            capacity.nodes.as_ref().is_some_and(|nodes| node.labels.meet(nodes))
                && capacity.largest.is_some_and(|largest| largest >= bytes)
                && promised
                    .zip(capacity.free)
                    .is_none_or(|(promised, free)| promised + i128::from(bytes) <= free.into())
        };
        let capacities = self.capacities_by_class.get(&claim.request.class);
        let found = capacities.and_then(|all| all.candidates(&node.labels).find(suffices));
        found.cloned().map(Some).ok_or(VolumeMisfit::NoCapacity)
    }
}
