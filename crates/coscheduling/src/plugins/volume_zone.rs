//! Keeps a pod in the zones and regions that the labels of its volumes name.

use std::sync::Arc;

use lockstep_apis::{config, pod::Mount};

use super::{
    Plugin, Rejection,
    cross::{CrossFilter, Draft, Moment, Sieve, Sifted, Subject},
};
use crate::model::Columns;

pub(super) const NAME: &str = "VolumeZone";

const ELSEWHERE: Rejection =
    Rejection { filter: NAME, one: "is", many: "are", object: "outside the zone of the pod's volume" };

pub(super) fn build(_: &config::Profile, _: &mut Columns) -> Plugin {
    Plugin::Cross(Some(Arc::new(VolumeZone)), None)
}

struct VolumeZone;

impl CrossFilter for VolumeZone {
    fn sieve(&self, subject: &Subject, _: &mut Draft) -> Option<Box<dyn Sieve>> {
        (!subject.pod.mounts.is_empty()).then(|| Box::new(Self) as _)
    }
}

impl Sieve for VolumeZone {
    fn sift(&self, at: &Moment, nodes: &mut Sifted) {
        let storage = &at.model.storage;
        // As in kube-scheduler, an ephemeral volume is held only to its node affinity.
        let claims = at.pod.mounts.iter().filter(|mount| matches!(mount, Mount::Claim(_)));
        let volumes = claims.filter_map(|mount| storage.volume_of(storage.claim(mount.claim()?)?));
        for volume in volumes.filter(|volume| !volume.zones.is_empty()) {
            nodes.keep_specs(at.model, ELSEWHERE, |_, node| volume.is_in_zone_of(node));
        }
    }
}
