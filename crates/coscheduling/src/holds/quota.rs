//! Keeps what a namespace holds for pods that do not exist yet within its ResourceQuotas. Pods that exist have passed them.

use std::time::Duration;

use jiff::Timestamp;

use super::{Holds, Owner, spread::Spread};
use crate::{base::after, cluster::Cluster, plan::MinResources};

/// A quota counts a pod before the watch shows that pod. Until it does, the pod's own hold must not shrink for it.
const SETTLING_TIME: Duration = Duration::from_secs(5);

impl Holds {
    /// How much of each resource of a target a hold may keep, beside the other holds of its namespace.
    pub(super) fn within_quota(
        &self,
        owner: Owner,
        namespace: &str,
        target: &MinResources,
        cluster: &Cluster,
    ) -> Vec<i64> {
        let mut amounts = Vec::new();
        for (name, rest) in target.rest() {
            let Some(allowed) = target.allowed(name, cluster) else {
                amounts.push(*rest);
                continue;
            };
            let others = self.iter().filter(|hold| hold.owner != owner && *hold.spec.namespace == *namespace);
            let taken = others.filter_map(|hold| hold.spread.as_ref()).map(|spread| spread.wanted(name));
            amounts.push((allowed - taken.fold(0, i64::saturating_add)).clamp(0, *rest));
        }
        amounts
    }

    /// Call when what a namespace's quotas leave has changed.
    pub(super) fn check_quota_soon(&mut self, namespace: &str, now: Timestamp) {
        for hold in
            self.holds.values().filter(|hold| hold.spread.is_some() && *hold.spec.namespace == *namespace)
        {
            if !self.quota_checks.is_set(hold.owner) {
                self.quota_checks.set(hold.owner, after(now, SETTLING_TIME));
            }
        }
    }

    pub(super) fn check_quotas(&mut self, cluster: &mut Cluster, now: Timestamp) {
        while let Some(owner) = self.quota_checks.pop_due(now) {
            let Some((hold, old)) = self.get(owner).and_then(|hold| Some((hold, hold.spread.as_ref()?)))
            else {
                continue;
            };
            let amounts = self.within_quota(owner, &hold.spec.namespace, old.target(), cluster);
            if amounts != old.amounts() {
                let new = Spread::new(old.target().clone(), amounts, cluster);
                self.replace_spread(owner, Some(new), cluster);
                cluster.touch_victims();
            }
        }
    }
}
