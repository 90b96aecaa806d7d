//! Gangs whose preemption was cut short, by a crash or a change of plan, after it had taken them below their minimum.
//! What is left of such a gang cannot work, so it is evicted whether or not the preemptor still waits.

use super::{Evictor, Order, Purpose};
use crate::{
    base::{GroupId, PodId},
    cluster::{Cluster, Context},
    gangs::Gangs,
    reason::Disruption,
};

impl Evictor {
    /// Takes note of a group whose members have changed.
    pub(crate) fn observe_group(&mut self, group: GroupId, gangs: &Gangs, cluster: &Cluster) {
        if remains(group, gangs, cluster).is_some() {
            self.cut_short.insert(group);
        }
    }

    pub(super) fn evict_remains(&mut self, gangs: &Gangs, cx: &mut Context) {
        for group in std::mem::take(&mut self.cut_short) {
            let mut pods = remains(group, gangs, cx.cluster).unwrap_or_default();
            if pods.extract_if(.., |pod| self.was_refused(*pod, cx.now)).count() > 0 {
                self.partly_refused.insert(group);
            }
            let Some(first) = pods.first() else { continue };
            let order = Order {
                job: gangs.job_name(group, cx.cluster),
                disruption: Disruption::PreemptedInPart,
                purpose: Purpose::Remains,
                broken_budgets: Vec::new(),
                scheduler_name: cx.cluster.profile_of(*first).name.clone(),
            };
            self.evict(vec![pods], order, gangs, cx);
        }
    }
}

/// A group's running members, if we have marked all, others that were have gone, and a minimum is no longer met.
fn remains(group: GroupId, gangs: &Gangs, cluster: &Cluster) -> Option<Vec<PodId>> {
    let (mut running, mut marked) = (Vec::new(), u32::MAX);
    for id in gangs.in_group(group).flat_map(|(_, gang)| &gang.members) {
        if cluster.pod(*id).runs() {
            let mark = cluster.pod(*id).lifecycle.gang_preemption.as_ref()?;
            cluster.profiles().find(&mark.scheduler_name)?;
            marked = marked.min(mark.pods.get());
            running.push(*id);
        }
    }
    // A gang that has lost all its pods may be gone from the group.
    let is_broken = || {
        let mut members = gangs.in_group(group);
        members.any(|(id, gang)| gang.runs_below_minimum(cluster) || gangs.missing_sibling(id).is_some())
    };
    if (1..marked as usize).contains(&running.len()) && is_broken() { Some(running) } else { None }
}
