//! Telling a gang's present run from earlier ones that used its name, and whose pods are still there.

use std::collections::{BTreeMap, BTreeSet};

use lockstep_apis::meta::Uid;

use crate::cluster::{Place, Pod};

/// The controllers that were deleted and created again under their names. Their pods are on their way out.
#[derive(Debug, Clone, Default)]
pub(crate) struct ReplacedControllers(BTreeSet<Uid>);

impl ReplacedControllers {
    pub(crate) fn among<'a>(members: impl Iterator<Item = &'a Pod> + Clone) -> Self {
        let owned = members.filter_map(|pod| Some((pod, pod.controller()?)));
        let mut newest = BTreeMap::new();
        for (pod, owner) in owned.clone() {
            // Within one second, the pod that has no node yet is the newer.
            let age = (pod.created, pod.place == Place::Unplaced, &owner.uid);
            let known = newest.entry((&owner.kind, &owner.name)).or_insert(age);
            *known = age.max(*known);
        }
        let replaced = owned.filter(|(_, owner)| *newest[&(&owner.kind, &owner.name)].2 != owner.uid);
        Self(replaced.map(|(_, owner)| owner.uid.clone()).collect())
    }

    pub(crate) fn own(&self, pod: &Pod) -> bool {
        pod.controller().is_some_and(|owner| self.0.contains(&owner.uid))
    }
}

/// Which members are left over from an earlier run.
pub(crate) struct Leftovers<'a> {
    /// The controllers of the live members that have no node.
    newcomers: BTreeSet<&'a Uid>,
    /// Whether a live member has the controller of one that has ended, as in a Job with many completions.
    is_continued: bool,
    minimum_succeeded: bool,
    any_runs: bool,
}

impl<'a> Leftovers<'a> {
    /// `members` leaves out those of replaced controllers.
    pub(crate) fn among(members: impl Iterator<Item = &'a Pod>, minimum: u32) -> Self {
        let (mut newcomers, mut of_live, mut of_ended) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        let (mut succeeded, mut any_runs) = (0, false);
        for pod in members {
            succeeded += u32::from(pod.place == Place::Succeeded);
            any_runs |= pod.runs();
            let Some(owner) = pod.controller() else { continue };
            if pod.place.has_ended() {
                of_ended.insert(&owner.uid);
            } else if pod.is_live() {
                of_live.insert(&owner.uid);
                if pod.place == Place::Unplaced {
                    newcomers.insert(&owner.uid);
                }
            }
        }
        let is_continued = !of_live.is_disjoint(&of_ended);
        Self { newcomers, is_continued, minimum_succeeded: succeeded >= minimum.max(1), any_runs }
    }

    /// For a member that succeeded: whether its run is over, because it met its minimum or another owner's has come.
    pub(crate) fn has_succeeded(&self, started_whole: bool) -> bool {
        let is_another_job = started_whole && !self.any_runs && !self.newcomers.is_empty();
        !self.is_continued && (self.minimum_succeeded || is_another_job)
    }

    /// For a member that runs under an earlier PodGroup: whether the waiting pods are another owner's.
    pub(crate) fn has_outlived_pod_group(&self, pod: &Pod) -> bool {
        !self.newcomers.is_empty()
            && pod.controller().is_none_or(|owner| !self.newcomers.contains(&owner.uid))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{Bench, member, on, with};

    #[test]
    fn of_two_jobs_with_one_name_the_one_whose_pod_waits_is_the_newer() {
        let of_job = |name, job: &str, uid: &str| {
            let owner =
                json!({"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": uid, "controller": true});
            with(member(name, 1, 1), "metadata", "ownerReferences", json!([owner]))
        };
        let mut bench = Bench::new(1);
        let pods =
            [on("n0", of_job("a", "train", "2")), of_job("b", "train", "1"), of_job("c", "other", "3")];
        let ids = pods.map(|pod| bench.apply(pod));
        let pods = ids.map(|id| bench.cluster.pod(id));
        let replaced = ReplacedControllers::among(pods.into_iter());
        assert_eq!(pods.map(|pod| replaced.own(pod)), [true, false, false]);
    }
}
