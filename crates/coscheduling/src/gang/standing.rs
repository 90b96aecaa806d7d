//! What a group may do to get room that is not free: preempt, or hold nodes while they drain.

use std::time::Duration;

use jiff::Timestamp;
use lockstep_apis::gang::Mode;

use super::{Census, GangRef, Gangs, Settings, Surroundings};
use crate::{hold::Rounds, model::Model};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Standing {
    pub may_preempt: bool,
    /// Whether its profile has `enablePreemption`, which lets it take a running gang below its minimum.
    pub may_break_gangs: bool,
    /// Not before this, since a bind or a volume has failed.
    pub preempts_from: Option<Timestamp>,
    /// Whether a predecessor may have made room for it.
    pub is_nominated: bool,
    pub max_hold: Duration,
    pub rounds: Option<Rounds>,
    /// The longest that any of its waiting pods can run, if each has a deadline.
    pub run_time: Option<Duration>,
}

impl Standing {
    pub(super) fn of(
        group: &[GangRef],
        censuses: &[Census],
        gangs: &Gangs,
        model: &Model,
        around: &Surroundings,
        is_system: bool,
    ) -> Self {
        let settings = || group.iter().filter_map(|gang| gangs[*gang].settings());
        let ready = || censuses.iter().flat_map(|census| &census.ready).map(|id| &model.pods[*id]);
        let Some(profile) = settings().min_by_key(|own| &own.origin).map(|own| &model.profiles[own.profile])
        else {
            return Self::default();
        };
        let (args, is_plain) = (&profile.coscheduling, gangs[group[0]].id.is_none());
        // Members that a running gang can do without hold nothing.
        let is_short = |(gang, census): (&GangRef, &Census)| {
            gangs[*gang]
                .settings()
                .is_some_and(|own| !census.has_whole || census.counted.len() < own.spec.min_members as usize)
        };
        let non_strict =
            settings().filter(|own| own.spec.mode == Mode::NonStrict).map(|own| own.waiting_time).max();
        let since = ready().map(|pod| pod.created).min().unwrap_or(Timestamp::MAX);
        let never_preempts = |own: &Settings| {
            own.spec.never_preempts || around.open_class(own).is_some_and(|class| !class.may_preempt)
        };
        Self {
            may_preempt: (args.enable_preemption
                || ((is_plain || is_system) && profile.preempts_for_plain_pods))
                && !args.max_hold_time.is_zero()
                && ready().all(|pod| pod.lifecycle.may_preempt)
                && !settings().any(never_preempts),
            may_break_gangs: args.enable_preemption,
            preempts_from: ready().filter_map(|pod| Some(pod.refusal()?.meek_until)).max(),
            is_nominated: ready().any(|pod| pod.wait.as_ref().is_some_and(|wait| wait.nominated.is_some())),
            max_hold: args.max_hold_time,
            rounds: Rounds::new(since, non_strict, args).filter(|_| group.iter().zip(censuses).any(is_short)),
            run_time: ready()
                .try_fold(Duration::ZERO, |longest, pod| Some(longest.max(pod.lifecycle.active_deadline?))),
        }
    }
}
