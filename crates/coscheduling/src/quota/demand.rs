//! What each queue wants beyond what runs: its waiting groups that could run, and its victims until they are back.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use jiff::Timestamp;

use crate::{
    base::{ColumnId, GroupId, QueueId, Shared, Timers, after, earliest, set_member, tally},
    cluster::{Changes, Charge, Cluster, PodChange},
    gangs::ReadyGroup,
    plan::{self, Planner},
};

/// Judging a kind of pod can take a pass over all nodes.
const CLASSES_PER_STEP: usize = 32;
/// How often changes of nodes have the groups that could run judged again.
const RECHECK_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Default)]
pub(super) struct Demands {
    groups: Shared<BTreeMap<GroupId, Waiter>>,
    /// The groups that could not run even in an empty cluster.
    hopeless: BTreeSet<GroupId>,
    unjudged: BTreeSet<GroupId>,
    recheck_at: Option<Timestamp>,
    rechecked_at: Option<Timestamp>,
    waiting: Shared<HashMap<(QueueId, ColumnId), i128>>,
    jobs: HashMap<QueueId, u32>,
    /// If an eviction lowered its victim's demand, the shares would move, and move back with the replacement.
    absent: BTreeMap<(QueueId, ColumnId), i128>,
    absent_until: Timers<QueueId>,
}

#[derive(Debug, Clone)]
struct Waiter {
    group: Arc<ReadyGroup>,
    /// For all its members.
    charge: Charge,
}

impl Demands {
    pub(super) fn could_run(&self, group: GroupId) -> bool {
        !self.hopeless.contains(&group)
    }

    pub(super) fn has_unjudged(&self) -> bool {
        !self.unjudged.is_empty()
    }

    pub(super) fn waiting(&self, queue: QueueId, column: ColumnId) -> i128 {
        self.waiting.get(&(queue, column)).copied().unwrap_or(0)
    }

    pub(super) fn absent(&self, queue: QueueId, column: ColumnId) -> i128 {
        self.absent.get(&(queue, column)).copied().unwrap_or(0)
    }

    pub(super) fn jobs(&self, queue: QueueId) -> usize {
        self.jobs.get(&queue).map_or(0, |count| *count as usize)
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        earliest([self.recheck_at, self.absent_until.next()])
    }

    pub(super) fn set(&mut self, id: GroupId, group: Option<&Arc<ReadyGroup>>, cluster: &mut Cluster) {
        if group.is_none() && !self.groups.contains_key(&id) {
            return;
        }
        if self.could_run(id) {
            self.count(id, false, cluster);
        }
        let old = self.groups.remove(&id).map(|old| old.charge).unwrap_or_default();
        set_member(&mut self.unjudged, id, group.is_some());
        set_member(&mut self.hopeless, id, group.is_some_and(|group| exceeds_a_limit(group, cluster)));
        let Some(group) = group else { return };
        let charge = group.demand.charge(cluster);
        // New demand is taken to be the victims' replacements.
        for (queue, column, amount) in charge.iter() {
            if let Some(absent) = self.absent.get_mut(&(queue, column)) {
                *absent = (*absent - i128::from(amount - old.amount(queue, column)).max(0)).max(0);
            }
        }
        self.groups.insert(id, Waiter { group: group.clone(), charge });
        if self.could_run(id) {
            self.count(id, true, cluster);
        }
    }

    pub(super) fn observe_nodes(&mut self, now: Timestamp) {
        self.unjudged.extend(&self.hopeless);
        if !self.groups.is_empty() {
            self.recheck_at
                .get_or_insert(self.rechecked_at.map_or(now, |time| after(time, RECHECK_INTERVAL)));
        }
    }

    pub(super) fn observe_evictions(&mut self, changes: &Changes, cluster: &Cluster, now: Timestamp) {
        for (id, change) in &changes.pods {
            let sign = match change {
                PodChange::EvictionAssumed => 1,
                PodChange::EvictionForgotten => -1,
                _ => continue,
            };
            let Some(queue) = cluster.pods().get(*id).and_then(|pod| pod.queue) else { continue };
            for &(column, amount) in &cluster.shape_of(*id).footprint.amounts {
                let absent = self.absent.entry((queue, column)).or_default();
                *absent = (*absent + sign * i128::from(amount)).max(0);
            }
            self.absent_until.set(queue, after(now, cluster.profile_of(*id).coscheduling.max_hold_time));
        }
    }

    pub(super) fn judge_all_again(&mut self) {
        self.unjudged = self.groups.keys().copied().collect();
    }

    pub(super) fn tick(&mut self, cluster: &mut Cluster, planner: &mut Planner, now: Timestamp) {
        while let Some(queue) = self.absent_until.pop_due(now) {
            self.absent.retain(|(own, _), _| *own != queue);
            cluster.touch_queue(queue);
        }
        if self.recheck_at.take_if(|time| *time <= now).is_some() {
            self.rechecked_at = Some(now);
            self.judge_all_again();
        }
        let mut classes = 0;
        while classes < CLASSES_PER_STEP
            && let Some(id) = self.unjudged.pop_first()
        {
            let group = &self.groups[&id].group;
            classes += group.demand.classes.len();
            let could_run = !exceeds_a_limit(group, cluster)
                && !plan::exceeds_the_cluster(&group.demand, cluster, planner);
            if could_run != self.could_run(id) {
                set_member(&mut self.hopeless, id, !could_run);
                self.count(id, could_run, cluster);
            }
        }
    }

    fn count(&mut self, id: GroupId, added: bool, cluster: &mut Cluster) {
        let Some(Waiter { charge, .. }) = self.groups.get(&id) else { return };
        for (queue, column, amount) in charge.iter() {
            let sum = self.waiting.entry((queue, column)).or_default();
            *sum += i128::from(if added { amount } else { -amount });
            if *sum == 0 {
                self.waiting.remove(&(queue, column));
            }
        }
        for queue in charge.queues().collect::<BTreeSet<_>>() {
            tally(&mut self.jobs, queue, added);
            cluster.touch_queue(queue);
        }
    }
}

/// Whether its required members alone are more than a `max`, or than the cluster has of a resource that is shared.
fn exceeds_a_limit(group: &ReadyGroup, cluster: &Cluster) -> bool {
    let ledger = cluster.ledger();
    group.charge.iter().any(|(queue, column, amount)| {
        let Some(resource) = ledger.resource(column) else { return false };
        let mut maximums = ledger.upward(queue).filter_map(|account| account.balances[resource].max);
        i128::from(amount) > cluster.columns().total(column) || maximums.any(|max| amount > max)
    })
}
