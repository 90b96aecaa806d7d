//! Where a job stands, in no dialect's terms.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use lockstep_apis::{pod::Phase, podgroup::PodGroup};

use super::Member;

/// How long a group may be short of pods before we say so ourselves. Until then it is probably being created.
const INCOMPLETE_GRACE: Duration = Duration::from_secs(5);
/// How long pods may go untried by any scheduler. Lockstep's gives each a condition within 30 s.
const UNTRIED_GRACE: Duration = Duration::from_secs(40);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Too few pods exist, or the spec is illegal.
    Incomplete,
    /// Enough exist, and too few are bound.
    Scheduling,
    /// Enough are bound, and too few have started.
    Scheduled,
    Running,
    Finished,
    Failed,
}

impl Stage {
    pub(super) fn has_started(self) -> bool {
        !matches!(self, Self::Incomplete | Self::Scheduling)
    }
}

#[derive(Debug)]
pub(super) struct Progress {
    pub stage: Stage,
    pub minimum: usize,
    /// Pods that have a node, those that have ended included.
    pub bound: usize,
    pub running: usize,
    pub succeeded: usize,
    pub failed: usize,
    pub live: usize,
    pub live_bound: usize,
    /// Whether fewer pods of some role exist than its minimum.
    pub lacks_a_role: bool,
    /// Whether its queue keeps it out.
    pub is_kept_out: bool,
    /// The owners of the oldest pod that has any.
    pub owners: Option<Arc<str>>,
    /// Since when enough pods have existed.
    pub complete_since: Option<Timestamp>,
    pub warning: Option<Arc<str>>,
    pub warns_in: Option<Duration>,
}

impl Progress {
    pub(super) fn of(group: &PodGroup, members: &[Member], before: Stage, now: Timestamp) -> Self {
        let mut members: Vec<_> = members.iter().filter(|member| member.counts_for(group)).collect();
        members.sort_unstable_by_key(|member| (member.created, &member.name));
        let count = |wanted: fn(&Member) -> bool| members.iter().filter(|member| wanted(member)).count();
        let minimum = group.spec.as_ref().map_or(0, |spec| spec.min_members as usize);
        // Pods that ended belong to an earlier owner if the group has been reused.
        let owners_of = |live_only: bool| {
            members
                .iter()
                .filter(|member| member.is_live() || !live_only)
                .find_map(|member| member.owners.clone())
        };
        let mut progress = Self {
            stage: Stage::Incomplete,
            minimum,
            is_kept_out: false,
            bound: count(|member| member.is_bound),
            running: count(|member| member.phase == Phase::Running),
            succeeded: count(|member| member.phase == Phase::Succeeded),
            failed: count(|member| member.phase == Phase::Failed),
            live: count(Member::is_live),
            live_bound: count(|member| member.is_live() && member.is_bound),
            lacks_a_role: group.spec.iter().flat_map(|spec| &spec.role_minimums).any(|(role, minimum)| {
                let of_role = members
                    .iter()
                    .filter(|member| member.phase != Phase::Failed && member.role.as_ref() == Some(role));
                of_role.count() < *minimum as usize
            }),
            owners: owners_of(true).or_else(|| owners_of(false)),
            complete_since: members.get(minimum.max(1) - 1).map(|member| member.created.max(group.created)),
            warning: None,
            warns_in: None,
        };
        let awaits_replacement = count(|member| member.phase == Phase::Failed && member.has_controller) > 0;
        progress.stage = match progress.live {
            0 if has_failed_leader(group, &members) => Stage::Failed,
            0 => progress.ending(before),
            _ => progress.stage_of_live_job(awaits_replacement),
        };
        if group.spec.is_err() && !progress.stage.has_started() {
            progress.stage = Stage::Incomplete;
            progress.complete_since = None;
        }
        progress.find_warning(group, &members, now);
        progress
    }

    /// An ending stays when its pods are cleaned up.
    fn ending(&self, before: Stage) -> Stage {
        if self.succeeded >= self.minimum.max(1) {
            Stage::Finished
        } else if matches!(before, Stage::Finished | Stage::Failed) {
            before
        } else if self.failed > 0 {
            Stage::Failed
        } else if self.succeeded > 0 {
            // An MPI job ends with a launcher that has succeeded and workers that have been deleted.
            Stage::Finished
        } else {
            Stage::Incomplete
        }
    }

    /// While some pods live, a failed one that has a controller is that controller's to replace or give up on.
    fn stage_of_live_job(&self, awaits_replacement: bool) -> Stage {
        let minimum = self.minimum.max(1);
        let is_next_run = self.succeeded >= minimum && self.live_bound == 0;
        let done = if is_next_run { 0 } else { self.succeeded };
        if self.running + done >= minimum {
            Stage::Running
        } else if self.live_bound + done >= minimum {
            Stage::Scheduled
        } else if self.live + done >= minimum {
            Stage::Scheduling
        } else if self.live_bound + done + self.failed >= minimum
            && self.live_bound > 0
            && !awaits_replacement
        {
            Stage::Failed
        } else {
            Stage::Incomplete
        }
    }

    fn find_warning(&mut self, group: &PodGroup, members: &[&Member], now: Timestamp) {
        if let Err(error) = &group.spec {
            self.warning = Some(format!("the group's pods cannot start: {error}").into());
        } else if !self.stage.has_started() {
            self.warning = commonest_reason(members);
        }
        if self.warning.is_some() {
            return;
        }
        let exist = self.live + self.succeeded;
        let untried = members.iter().find(|member| member.is_live() && !member.is_bound && !member.gated);
        let (grace, warning) = match (self.stage, untried) {
            (Stage::Incomplete, _) if exist < self.minimum => (
                INCOMPLETE_GRACE,
                format!("the group has {exist} of the {} pods that it needs", self.minimum),
            ),
            (Stage::Scheduling, Some(pod)) => (
                UNTRIED_GRACE,
                format!(
                    "no scheduler has tried the group's pods; check that one serves the name {:?}",
                    pod.scheduler_name
                ),
            ),
            _ => return,
        };
        let last_change = members
            .iter()
            .map(|member| member.bound_at.unwrap_or(member.created))
            .fold(group.created, Timestamp::max);
        let waited = Duration::try_from(now.duration_since(last_change)).unwrap_or_default();
        match grace.checked_sub(waited) {
            Some(remaining) => self.warns_in = Some(remaining),
            None => self.warning = Some(warning.into()),
        }
    }
}

/// Whether a pod that owns other members has failed, as a Spark driver may while its executors exit well.
fn has_failed_leader(group: &PodGroup, members: &[&Member]) -> bool {
    let owners: BTreeSet<_> = members.iter().filter_map(|member| member.owners.as_deref()).collect();
    let mut failed = members.iter().filter(|member| member.phase == Phase::Failed);
    failed.any(|member| owners.contains(format!("{}/{}", group.object.namespace, member.name).as_str()))
}

fn commonest_reason(members: &[&Member]) -> Option<Arc<str>> {
    let mut counts = BTreeMap::new();
    for reason in members.iter().filter(|member| member.is_live()).filter_map(|member| member.reason.as_ref())
    {
        *counts.entry(reason).or_insert(0) += 1;
    }
    counts.into_iter().min_by_key(|(_, count)| Reverse(*count)).map(|(reason, _)| reason.clone())
}
