//! All that follows for a group from a change, once its gangs have their settings.

use jiff::Timestamp;

use super::{Admission, Gangs, Members, admission, life::Life, presumed, repair, start, topology};
use crate::{
    base::{GangRef, GroupId, set_member},
    cluster::{Cluster, Pod},
    policy::Policy,
    reason::Reason,
    seats::Seats,
    workloads::{LaterPods, Workloads},
};

/// The owners that gangs are derived from.
pub(crate) struct GangsContext<'a> {
    pub cluster: &'a mut Cluster,
    pub policy: &'a Policy,
    pub workloads: &'a Workloads,
    pub seats: &'a mut Seats,
    pub now: Timestamp,
}

impl Gangs {
    /// Judges a changed group's starts, sorts each gang's members, and says whether the group can be tried.
    pub(crate) fn update(&mut self, group: GroupId, cx: &mut GangsContext) -> (Vec<Members>, Admission) {
        let mut members = start::judge(group, self, cx.cluster);
        // A running gang's settings and members decide which of its pods can be victims.
        if members.iter().any(|own| self[own.gang].first_bound.is_some()) {
            cx.cluster.touch_victims();
        }
        if self[members[0].gang].id.is_some() {
            self.update_lives(&mut members, cx);
        }
        let admission = admission::admit(group, &members, self, cx);
        let lacks_pods =
            matches!(&admission, Admission::Blocked(own) if matches!(*own.reason, Reason::TooFewPods(..)));
        for own in &members {
            let depends_on_quota = lacks_pods || !self[own.gang].later.is_empty();
            set_member(&mut self.awaiting_pods, own.gang, depends_on_quota);
        }
        (members, admission)
    }

    fn update_lives(&mut self, group: &mut [Members], cx: &mut GangsContext) {
        let is_live_on_a_node = |pod: &Pod| pod.is_live() && pod.place.node().is_some();
        let is_group_running =
            group.iter().flat_map(|own| &own.arrived).any(|id| is_live_on_a_node(cx.cluster.pod(*id)));
        let mut topology = None;
        for index in 0..group.len() {
            let id = group[index].gang;
            self.renew_later_pods(id, cx);
            let mut life = self.gangs[id].life.take();
            let (gang, members) = (&self[id], &group[index]);
            // An eviction may yet be refused.
            let goes_on = is_group_running || gang.pods(cx.cluster).any(Pod::is_being_evicted);
            if self.refreshes == 1 {
                life = presumed::life(
                    (gang, members),
                    is_group_running,
                    cx.workloads,
                    cx.seats,
                    cx.cluster,
                    cx.now,
                );
            }
            if life.is_none() && gang.satisfied {
                life = Some(Life::default());
            }
            life = life.filter(|_| goes_on);
            let own: Vec<_> = gang.seats(cx.seats).filter(|seat| seat.gang == id).collect();
            let shortfall = life
                .as_mut()
                .and_then(|life| life.update((gang, members), &own, is_group_running, cx.cluster, cx.now));
            let mut shortfall = shortfall.filter(|_| !members.has_binding);
            if gang.seats(cx.seats).next().is_some() && gang.settings().is_some() {
                let profile =
                    &cx.cluster.profiles()[gang.settings().map(|own| own.profile).unwrap_or_default()];
                let topology = topology.get_or_insert_with(|| {
                    topology::constraint(group, profile, self, cx.cluster).ok().flatten()
                });
                for workload in &gang.workloads {
                    cx.seats.observe_gang((id, *workload), shortfall.as_mut(), topology.clone(), cx.cluster);
                }
            }
            self.gangs[id].life = life;
            repair::narrow(&self[id], &mut group[index], cx.seats, cx.cluster);
        }
    }

    /// An equal stand-in keeps its id, so that a plan which waits for victims stays valid.
    fn renew_later_pods(&mut self, id: GangRef, cx: &mut GangsContext) {
        let gang = &self[id];
        let members = gang.members.iter().copied();
        let mut new = gang
            .wants
            .as_ref()
            .map_or(Vec::new(), |wants| cx.workloads.later_pods(wants, members, cx.cluster));
        if new.is_empty() && gang.later.is_empty() {
            return;
        }
        for (index, old) in std::mem::take(&mut self.gangs[id].later).into_iter().enumerate() {
            let looks = |own: &LaterPods| {
                let pod = cx.cluster.pod(own.stand_in);
                (own.set, pod.shape, pod.labels.clone(), pod.priority, pod.queue)
            };
            let spare = match new.get_mut(index).filter(|own| looks(own) == looks(&old)) {
                Some(own) => std::mem::replace(&mut own.stand_in, old.stand_in),
                None => old.stand_in,
            };
            cx.cluster.remove_stand_in(spare);
        }
        self.gangs[id].later = new;
    }
}
