//! Places a pod only where its bound claims can be reached, and its unbound ones can get volumes.

use std::sync::Arc;

use lockstep_apis::{config, pod::Mount};

use super::{
    Plugin, Rejection,
    cross::{CrossFilter, Draft, Moment, Sieve, Sifted, Subject},
};
use crate::{
    arena::Id,
    model::{Columns, NodeId},
    storage::Misfit,
};

pub(super) const NAME: &str = "VolumeBinding";

const REJECTIONS: [(Misfit, Rejection); 4] = [
    (
        Misfit::Unreachable,
        Rejection { filter: NAME, one: "cannot", many: "cannot", object: "reach the pod's volume" },
    ),
    (
        Misfit::ProvisionedElsewhere,
        Rejection {
            filter: NAME,
            one: "is",
            many: "are",
            object: "not where the pod's volume is being provisioned",
        },
    ),
    (
        Misfit::NoVolume,
        Rejection { filter: NAME, one: "has", many: "have", object: "no volume for the pod's claim" },
    ),
    (
        Misfit::NoCapacity,
        Rejection {
            filter: NAME,
            one: "lacks",
            many: "lack",
            object: "storage capacity for the pod's claim",
        },
    ),
];

pub(super) fn build(_: &config::Profile, _: &mut Columns) -> Plugin {
    Plugin::Cross(Some(Arc::new(VolumeBinding)), None)
}

struct VolumeBinding;

impl CrossFilter for VolumeBinding {
    fn sieve(&self, subject: &Subject, draft: &mut Draft) -> Option<Box<dyn Sieve>> {
        let claims = || {
            subject
                .pod
                .mounts
                .iter()
                .filter_map(Mount::claim)
                .filter_map(|key| draft.model.storage.claim(key))
        };
        claims().next().map(|_| Box::new(Claims { are_bound: claims().all(|claim| claim.is_bound) }) as _)
    }
}

struct Claims {
    are_bound: bool,
}

impl Sieve for Claims {
    fn sift(&self, at: &Moment, nodes: &mut Sifted) {
        let storage = &at.model.storage;
        let wants = storage.wants(&at.pod.mounts);
        let mut counts = REJECTIONS.map(|(misfit, rejection)| (misfit, rejection, 0));
        nodes.nodes.retain(|node| {
            let misfit =
                at.model.cluster.spec(NodeId::new(*node)).and_then(|spec| storage.misfit(&wants, spec));
            counts.iter_mut().filter(|(own, ..)| Some(*own) == misfit).for_each(|(.., count)| *count += 1);
            misfit.is_none()
        });
        let met = counts.into_iter().filter(|(.., count)| *count > 0);
        nodes.rejected.extend(met.map(|(_, rejection, count)| (rejection, count)));
    }

    fn only_narrows(&self) -> bool {
        self.are_bound
    }
}
