//! The owners that preemption acts through.

use jiff::Timestamp;

use crate::{
    base::{GroupId, PodId},
    cluster::{self, Cluster},
    evictor::Evictor,
    gangs::Gangs,
    holds::Holds,
    plan::Planner,
    policy::Policy,
    protocol::Effects,
    queue::Queue,
    quota::Quota,
};

pub(crate) struct Context<'a> {
    pub cluster: &'a mut Cluster,
    pub planner: &'a mut Planner,
    pub policy: &'a Policy,
    pub gangs: &'a Gangs,
    pub holds: &'a mut Holds,
    pub quota: &'a Quota,
    pub queue: &'a mut Queue,
    pub evictor: &'a mut Evictor,
    pub effects: &'a mut Effects,
    pub now: Timestamp,
}

impl Context<'_> {
    pub(super) fn evictor(&mut self) -> (&mut Evictor, cluster::Context<'_>) {
        (self.evictor, cluster::Context { cluster: self.cluster, effects: self.effects, now: self.now })
    }

    /// Cancels a preemptor's evictions, but for those that it still needs. Returns whether there were any.
    pub(super) fn cancel_evictions(&mut self, group: GroupId, needed: &[PodId]) -> bool {
        let (evictor, mut cx) = self.evictor();
        evictor.cancel(group, &needed.iter().copied().collect(), &mut cx)
    }
}
