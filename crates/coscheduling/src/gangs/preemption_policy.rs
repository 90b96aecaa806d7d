//! What a group may do to get resources that are not free: preempt, or hold nodes while they drain.

use std::time::Duration;

use jiff::Timestamp;
use lockstep_apis::gang::Mode;

use super::{Gangs, drain_policy::DrainPolicy, members::Members};
use crate::{
    base::{QueueId, after},
    cluster::{Cluster, Profile},
    plan::Demand,
    policy::Policy,
};

#[derive(Debug, Clone)]
pub(crate) struct PreemptionPolicy {
    pub may_preempt: bool,
    /// Whether its profile has `enablePreemption`, which lets it take a running gang below its minimum.
    pub may_break_gangs: bool,
    /// Present if it may evict the pods of queues that are above their shares.
    pub reclaim: Option<Reclaim>,
    /// It preempts no earlier, since a bind or a volume has failed.
    pub not_before: Option<Timestamp>,
    pub max_hold: Duration,
    /// `None` if it never drains nodes.
    pub drain: Option<DrainPolicy>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Reclaim {
    pub not_before: Timestamp,
    pub min_runtime: Duration,
}

impl PreemptionPolicy {
    pub(super) fn of(
        group: &[Members],
        profile: &Profile,
        (demand, queue): (&Demand, Option<QueueId>),
        gangs: &Gangs,
        cluster: &Cluster,
        policy: &Policy,
    ) -> Self {
        let settings = || group.iter().filter_map(|members| gangs[members.gang].settings());
        let ready = || group.iter().flat_map(|members| &members.ready).map(|id| cluster.pod(*id));
        let args = &profile.coscheduling;

        let is_plain_or_system =
            gangs[group[0].gang].id.is_none() || policy.preemptor(demand.priority).is_system();
        let is_allowed = args.enable_preemption || (is_plain_or_system && profile.preempts_for_plain_pods);
        let is_willing = ready().all(|pod| pod.lifecycle.may_preempt)
            && !settings().any(|own| policy.never_preempts(&own.spec));

        // Members that a running gang can do without hold nothing.
        let is_short = group.iter().any(|members| {
            let spec = gangs[members.gang].spec();
            spec.is_some_and(|spec| !members.has_whole || members.counted.len() < spec.min_members as usize)
        });
        let non_strict =
            settings().filter(|own| own.spec.mode == Mode::NonStrict).map(|own| own.waiting_time).max();
        let since = ready().map(|pod| pod.created).min().unwrap_or(Timestamp::MAX);
        // A group in several queues has no one share to claim.
        let has_share = queue.is_some() && demand.classes.iter().all(|class| class.queue == queue);
        let may_evict = is_willing && !args.max_hold_time.is_zero();
        let reclaim =
            |delay| Reclaim { not_before: after(since, delay), min_runtime: args.reclaim_min_runtime };
        Self {
            may_preempt: is_allowed && may_evict,
            reclaim: profile.reclaim_delay.filter(|_| has_share && may_evict).map(reclaim),
            may_break_gangs: args.enable_preemption,
            not_before: ready().filter_map(|pod| Some(pod.backoff()?.preempts_not_before)).max(),
            max_hold: args.max_hold_time,
            drain: if is_short { DrainPolicy::new(since, non_strict, queue.is_some(), args) } else { None },
        }
    }
}
