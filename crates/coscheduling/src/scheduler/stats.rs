//! Counts of what the core holds, for metrics.

use std::collections::BTreeMap;

use foldhash::HashMap;
use jiff::Timestamp;
use lockstep_apis::resources::{CPU, MEMORY, is_gpu};

use super::Scheduler;
use crate::{
    commit::Step,
    gang::{Admission, GroupId},
    hold::Owner,
    reason::Kind,
};

/// Counts of what the core holds.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Stats {
    /// Nodes that exist.
    pub nodes: usize,
    /// Pods that take room.
    pub placed_pods: usize,
    /// Those of them whose bind is not confirmed.
    pub assumed_pods: usize,
    /// Distinct shapes among all pods.
    pub shapes: usize,
    /// Waiting pods whose group is queued for a trial.
    pub active_pods: usize,
    /// Waiting pods whose bind or volume failed, until they are tried again.
    pub backoff_pods: usize,
    /// All other waiting pods.
    pub unschedulable_pods: usize,
    /// Our pods that have scheduling gates.
    pub gated_pods: usize,
    /// Groups of gangs with a waiting member.
    pub waiting_groups: usize,
    /// Those groups, and the ones that wait for volumes, by reason.
    pub waiting: BTreeMap<WaitReason, Waiting>,
    /// Groups of which some pods are bound, and not the rest of the minimum.
    pub partly_bound_groups: usize,
    /// Those that have been so for longer than their waiting time.
    pub stalled_groups: usize,
    /// Gangs and pods for which room is held.
    pub holds: usize,
    /// The CPU that holds keep idle, in thousandths of a core.
    pub held_cpu: i64,
    /// The memory, in bytes.
    pub held_memory: i64,
    /// The resources whose name ends in `/gpu`.
    pub held_gpus: i64,
    /// How often a group turned out to fit although nothing had woken it. Each is a bug.
    pub missed_wakeups: u64,
}

/// The groups that wait for one reason.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Waiting {
    /// How many there are.
    pub groups: usize,
    /// When the oldest of their waiting pods was created.
    pub since: Timestamp,
}

/// Why a group waits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WaitReason {
    /// It is about to be tried, or its binds are under way.
    Queued,
    /// Its PodGroup is missing, or a setting is illegal.
    Settings,
    /// Another gang of its group is missing.
    Sibling,
    /// Too few of its pods exist.
    TooFewPods,
    /// A pod has an obstacle of its own, such as a missing claim or a refused bind.
    BlockedPod,
    /// Its minimum does not fit.
    NoRoom,
    /// It has nodes, and waits for volumes.
    Volumes,
    /// It has started, and a further member does not fit.
    Surplus,
}

impl WaitReason {
    /// Every reason, with its value as a metric's label.
    pub const LABELS: &[(Self, &str)] = &[
        (Self::Queued, "queued"),
        (Self::Settings, "settings"),
        (Self::Sibling, "sibling"),
        (Self::TooFewPods, "too_few_pods"),
        (Self::BlockedPod, "blocked_pod"),
        (Self::NoRoom, "no_room"),
        (Self::Volumes, "volumes"),
        (Self::Surplus, "surplus"),
    ];
}

/// What a group's unbound members show.
struct Unbound {
    since: Timestamp,
    any_waits: bool,
    any_is_blocked: bool,
}

impl Scheduler {
    /// How many pods and nodes it knows. Unlike [`stats`](Self::stats), this costs nothing.
    pub fn object_count(&self) -> usize {
        self.model.pods.len() + self.model.cluster.node_count()
    }

    /// Counts what the core holds.
    pub fn stats(&self) -> Stats {
        let mut stats = Stats {
            nodes: self.model.cluster.node_count(),
            assumed_pods: self.commits.len(),
            shapes: self.model.shapes.len(),
            partly_bound_groups: self.stalls.groups.len(),
            stalled_groups: self.stalls.groups.values().filter(|stall| stall.is_declared).count(),
            holds: self.holds.owners(|owner, _| !matches!(owner, Owner::Beyond(_))).len(),
            held_cpu: self.held(|name| name == CPU),
            held_memory: self.held(|name| name == MEMORY),
            held_gpus: self.held(is_gpu),
            missed_wakeups: self.missed_wakeups,
            ..Stats::default()
        };
        let mut groups: HashMap<GroupId, Unbound> = HashMap::default();
        for (id, pod) in self.model.pods.iter() {
            stats.placed_pods += usize::from(pod.place.node().is_some());
            stats.gated_pods += usize::from(pod.gated && pod.profile.is_some() && pod.is_live());
            let group = pod.gang.and_then(|gang| self.gangs[gang].group);
            let backs_off = pod.refusal().is_some_and(|refusal| refusal.backing_off);
            if pod.is_waiting() {
                *match group.and_then(|group| self.queue.get(group)) {
                    _ if backs_off => &mut stats.backoff_pods,
                    Some(entry)
                        if entry.miss.is_some() || !matches!(entry.admission, Admission::Ready(..)) =>
                    {
                        &mut stats.unschedulable_pods
                    }
                    _ => &mut stats.active_pods,
                } += 1;
            }
            let is_unbound =
                || pod.is_waiting() || self.commits.get(id).is_some_and(|bind| bind.step == Step::Preparing);
            if let (Some(group), Some(wait), Some(_)) = (group, &pod.wait, &pod.member)
                && is_unbound()
            {
                let own = groups.entry(group).or_insert(Unbound {
                    since: pod.created,
                    any_waits: false,
                    any_is_blocked: false,
                });
                own.since = own.since.min(pod.created);
                own.any_waits |= pod.is_waiting();
                own.any_is_blocked |= backs_off || wait.unresolvable.is_some() || wait.lack.is_some();
            }
        }
        for (group, unbound) in groups {
            stats.waiting_groups += usize::from(unbound.any_waits);
            let all = stats.waiting.entry(self.wait_reason(group, &unbound));
            let all = all.or_insert(Waiting { groups: 0, since: unbound.since });
            (all.groups, all.since) = (all.groups + 1, all.since.min(unbound.since));
        }
        stats
    }

    fn wait_reason(&self, group: GroupId, unbound: &Unbound) -> WaitReason {
        let Some(entry) = self.queue.get(group) else { return WaitReason::Queued };
        let mut binding = self.gangs.in_group(group).iter().flat_map(|gang| &self.gangs[*gang].binding);
        match &entry.admission {
            _ if binding.any(|pod| self.commits[*pod].step == Step::Preparing) => WaitReason::Volumes,
            Admission::Blocked(reason) if reason.kind == Kind::Settings => WaitReason::Settings,
            Admission::Blocked(reason) if reason.kind == Kind::Sibling => WaitReason::Sibling,
            Admission::Ready(..) if entry.miss.is_none() => WaitReason::Queued,
            Admission::Ready(_, demand) if demand.missing() == 0 => WaitReason::Surplus,
            Admission::Ready(..) => WaitReason::NoRoom,
            _ if unbound.any_is_blocked => WaitReason::BlockedPod,
            Admission::Blocked(_) => WaitReason::TooFewPods,
            _ => WaitReason::Queued,
        }
    }

    fn held(&self, is_wanted: fn(&str) -> bool) -> i64 {
        let amounts =
            self.holds.iter().flat_map(|(_, hold)| hold.claims.values()).flat_map(|claim| &claim.amounts);
        let wanted = amounts.filter(|(column, _)| is_wanted(self.model.cluster.columns.name(*column)));
        wanted.map(|(_, amount)| *amount).fold(0, i64::saturating_add)
    }
}
