//! Seats: the room that a started gang has a right to for pods that are still to come.
//!
//! A required member that is lost leaves a seat for its replacement, and a start gives one to each pod that its workload
//! creates later. Seats belong to the workload, so they outlast a restart that deletes all pods and renames the gang.
//! Until its deadline a seat's room is held. After that it is *lapsed*, and only lets its pod go ahead in the queue.

mod quota;
mod seat;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use jiff::Timestamp;
use lockstep_apis::{
    meta::Uid,
    pod::Needs,
    workload::{Creation, State},
};
use quota::QuotaChecks;
pub(crate) use seat::{Seat, SeatKind, Vacancies};

use crate::{
    base::{GangRef, NodeId, PodId, Timers, WorkloadId, after, earliest},
    cluster::{Changes, Cluster, Departure, Place, Pod, PodChange},
    plan::TopologyConstraint,
    reason::{Fate, JobName},
    workloads::Workloads,
};

/// The creation time and UID that order the queue.
pub(crate) type Origin = (Timestamp, Uid);

#[derive(Debug, Clone, Default)]
pub(crate) struct Seats {
    rows: BTreeMap<WorkloadId, Row>,
    /// The seats of pods whose binds are under way, and may yet be given up.
    taken: HashMap<PodId, (WorkloadId, JobName, Seat)>,
    /// The place in the queue that a workload keeps from before it lost its pods.
    origins: HashMap<WorkloadId, Origin>,
    deadlines: Timers<WorkloadId>,
    quota_checks: QuotaChecks,
    /// The workloads whose seats may be too many now, and those whose hold must follow.
    unchecked: BTreeSet<WorkloadId>,
    changed: BTreeSet<WorkloadId>,
}

/// One workload's seats.
#[derive(Debug, Clone)]
pub(crate) struct Row {
    pub job: JobName,
    pub seats: Vec<Seat>,
    /// What its gang asks of the network.
    pub topology: Option<TopologyConstraint>,
}

/// A departure that has taken a gang below its minimum.
pub(crate) struct RequiredLoss<'a> {
    pub departure: &'a Departure,
    pub job: JobName,
    pub origin: Option<Origin>,
}

impl Seats {
    pub(crate) fn row(&self, workload: WorkloadId) -> Option<&Row> {
        self.rows.get(&workload)
    }

    pub(crate) fn of(&self, workload: WorkloadId) -> &[Seat] {
        self.row(workload).map_or(&[], |row| &row.seats)
    }

    pub(crate) fn origin(&self, workload: WorkloadId) -> Option<&Origin> {
        self.origins.get(&workload)
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.unchecked.is_empty() || !self.changed.is_empty()
    }

    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        earliest([self.deadlines.next(), self.quota_checks.next_deadline()])
    }

    /// The workloads whose seats have changed since the last call.
    pub(crate) fn take_changed(&mut self) -> BTreeSet<WorkloadId> {
        std::mem::take(&mut self.changed)
    }

    pub(crate) fn observe(
        &mut self,
        changes: &Changes,
        losses: Vec<RequiredLoss>,
        workloads: &mut Workloads,
        cluster: &mut Cluster,
        now: Timestamp,
    ) {
        for loss in losses {
            self.note_loss(loss, workloads, cluster, now);
        }
        for departure in changes.departures.iter().filter(|departure| departure.is_repeated) {
            self.renew(departure, cluster, now);
        }
        if !self.rows.is_empty() || !self.taken.is_empty() {
            for (id, change) in &changes.pods {
                self.observe_pod(*id, change, cluster);
            }
            for id in &changes.returned {
                self.fill(*id, cluster);
            }
        }
        let changed = workloads.take_changed().into_iter();
        self.unchecked
            .extend(changed.filter(|id| self.rows.contains_key(id) || self.origins.contains_key(id)));
    }

    /// Lets seats lapse, and drops those that their workloads no longer want. It touches the workloads' pods, and returns
    /// the seats' gangs, which may have no pods, or be gone.
    pub(crate) fn refresh(
        &mut self,
        workloads: &Workloads,
        cluster: &mut Cluster,
        now: Timestamp,
    ) -> BTreeSet<GangRef> {
        let mut gangs = BTreeSet::new();
        let mut affected = self.quota_checks.tick(&mut self.rows, workloads, cluster, now);
        affected.extend(std::iter::from_fn(|| self.deadlines.pop_due(now)));
        for id in std::mem::take(&mut self.unchecked).union(&affected.clone()) {
            let before: BTreeSet<_> = self.of(*id).iter().map(|seat| seat.gang).collect();
            if self.trim(*id, workloads, cluster, now) || affected.contains(id) {
                affected.insert(*id);
                gangs.extend(before);
            }
        }
        for id in affected {
            self.note_change(id, cluster, now);
            for pod in workloads.members(id) {
                cluster.touch_pod(pod);
            }
        }
        gangs
    }

    /// Drops a running gang's seats for replacements beyond so many, and notes what it asks of the network.
    pub(crate) fn observe_gang(
        &mut self,
        (gang, workload): (GangRef, WorkloadId),
        shortfall: Option<&mut u32>,
        topology: Option<TopologyConstraint>,
        cluster: &mut Cluster,
    ) {
        let Some(row) = self.rows.get_mut(&workload) else { return };
        row.topology = topology;
        let Some(shortfall) = shortfall else { return };
        let is_needless = |seat: &mut Seat| {
            seat.gang == gang
                && seat.kind != SeatKind::Later
                && std::mem::replace(shortfall, shortfall.saturating_sub(1)) == 0
        };
        for seat in row.seats.extract_if(.., is_needless) {
            cluster.remove_stand_in(seat.stand_in);
            self.changed.insert(workload);
            self.unchecked.insert(workload);
        }
    }

    /// Adds a seat for a pod that is like this one.
    pub(crate) fn add(
        &mut self,
        job: &JobName,
        like: &Pod,
        needs: Needs,
        (kind, node, deadline): (SeatKind, Option<NodeId>, Timestamp),
        cluster: &mut Cluster,
        now: Timestamp,
    ) {
        let (Some(set), Some(gang)) = (like.set(), like.gang) else { return };
        let stand_in = cluster.add_stand_in(like, needs, set);
        let seat = Seat {
            stand_in,
            set,
            gang,
            kind,
            node,
            is_at_home: node.is_some(),
            since: now,
            deadline,
            is_lapsed: deadline <= now,
        };
        self.insert(set.workload, job, seat);
        self.deadlines.set_earlier(set.workload, deadline);
        self.quota_checks.request(&like.object.namespace, cluster, now);
    }

    /// Gives the stand-ins of a plan their seats. Each takes the place of one that its set has.
    pub(crate) fn add_planned(
        &mut self,
        job: &JobName,
        planned: &[(PodId, NodeId)],
        deadline: Timestamp,
        cluster: &mut Cluster,
        now: Timestamp,
    ) {
        let replace = |&(stand_in, _): &(PodId, NodeId)| {
            let set = cluster.pod(stand_in).set()?;
            let seats = &mut self.rows.get_mut(&set.workload)?.seats;
            let old = seats.remove(seats.iter().rposition(|seat| seat.set == set)?);
            cluster.remove_stand_in(old.stand_in);
            // Planning the rest again must not prolong what they had.
            (old.kind == SeatKind::Later).then_some(old.deadline)
        };
        let deadlines: Vec<_> = planned.iter().map(replace).collect();
        for (&(stand_in, node), earlier) in planned.iter().zip(deadlines) {
            let (like, needs) =
                (cluster.pod(stand_in).clone(), Needs::clone(&cluster.shape_of(stand_in).needs));
            self.add(
                job,
                &like,
                needs,
                (SeatKind::Later, Some(node), earlier.unwrap_or(deadline)),
                cluster,
                now,
            );
        }
    }

    /// Notes where each of a workload's seats is held, by its index.
    pub(crate) fn move_seats(
        &mut self,
        workload: WorkloadId,
        nodes: impl Iterator<Item = (usize, Option<NodeId>)>,
    ) {
        if let Some(row) = self.rows.get_mut(&workload) {
            for (index, node) in nodes {
                let seat = &mut row.seats[index];
                seat.is_at_home &= seat.node == node;
                seat.node = node;
            }
        }
    }

    fn note_loss(
        &mut self,
        loss: RequiredLoss,
        workloads: &Workloads,
        cluster: &mut Cluster,
        now: Timestamp,
    ) {
        let Departure { pod, needs, node, loss: cause, .. } = loss.departure;
        let Some(set) = pod.set().filter(|set| workloads.state(set.workload, cluster) == State::Active)
        else {
            return;
        };
        if let Some(origin) = loss.origin {
            let kept = self.origins.entry(set.workload).or_insert(origin.clone());
            *kept = origin.min(kept.clone());
        }
        let node = match cause.fate {
            Fate::Succeeded => return,
            Fate::Preempted => {
                self.drop_where(set.workload, |_| true, cluster);
                return;
            }
            Fate::Failed | Fate::Rejected if workloads.set(set).is_none_or(|set| !set.replaces_failed) => {
                return;
            }
            Fate::Failed | Fate::Deleted | Fate::Evicted => Some(*node),
            Fate::Rejected | Fate::NodeUnreachable | Fate::NodeDeleted => None,
        };
        let deadline = replacement_deadline(pod, cluster, now);
        self.add(&loss.job, pod, Needs::clone(needs), (SeatKind::Replacement, node, deadline), cluster, now);
    }

    /// A pod on a dead node is replaced only once it has been evicted, minutes later. Its seat's time begins again then.
    fn renew(&mut self, Departure { pod, .. }: &Departure, cluster: &Cluster, now: Timestamp) {
        let Some((id, row)) = pod.workload().and_then(|id| Some((id, self.rows.get_mut(&id)?))) else {
            return;
        };
        if let Some(seat) =
            row.seats.iter_mut().find(|seat| cluster.pod(seat.stand_in).object.uid == pod.object.uid)
        {
            seat.deadline = replacement_deadline(pod, cluster, now);
            seat.is_lapsed = seat.deadline <= now;
            self.deadlines.set(id, now);
        }
    }

    fn observe_pod(&mut self, id: PodId, change: &PodChange, cluster: &mut Cluster) {
        let place = cluster.pods().get(id).map(|pod| pod.place);
        match (change, place) {
            (PodChange::Assumed, Some(Place::Binding(_))) => {
                let taken = self.take(id, cluster);
                self.taken.extend(taken.map(|taken| (id, taken)));
            }
            (_, Some(Place::Binding(_))) => {}
            _ if let Some((workload, job, seat)) = self.taken.remove(&id) => {
                if matches!(place, Some(Place::Bound(_) | Place::Succeeded)) {
                    cluster.remove_stand_in(seat.stand_in);
                } else {
                    self.deadlines.set_earlier(workload, seat.deadline);
                    self.insert(workload, &job, seat);
                }
            }
            // Another leader has bound it.
            (PodChange::Added, Some(Place::Bound(_))) => self.fill(id, cluster),
            (PodChange::Updated(old), Some(Place::Bound(_))) if old.place == Place::Unplaced => {
                self.fill(id, cluster)
            }
            _ => {}
        }
    }

    fn fill(&mut self, pod: PodId, cluster: &mut Cluster) {
        if let Some((.., seat)) = self.take(pod, cluster) {
            cluster.remove_stand_in(seat.stand_in);
        }
    }

    /// Takes the seat that a pod with a node fills: one of its set, on that node if there is one.
    fn take(&mut self, id: PodId, cluster: &Cluster) -> Option<(WorkloadId, JobName, Seat)> {
        let pod = cluster.pods().get(id)?;
        let set = pod.set()?;
        let row = self.rows.get_mut(&set.workload)?;
        let of_its_set = row.seats.iter().enumerate().filter(|(_, seat)| seat.set == set);
        let (index, _) = of_its_set.min_by_key(|(_, seat)| {
            (seat.node != pod.place.node(), Some(seat.gang) != pod.gang, seat.node.is_some(), seat.deadline)
        })?;
        self.changed.insert(set.workload);
        self.unchecked.insert(set.workload);
        Some((set.workload, row.job.clone(), row.seats.remove(index)))
    }

    fn insert(&mut self, workload: WorkloadId, job: &JobName, seat: Seat) {
        let row = self.rows.entry(workload).or_insert_with(|| Row {
            job: job.clone(),
            seats: Vec::new(),
            topology: None,
        });
        row.job = job.clone();
        row.seats.push(seat);
        self.changed.insert(workload);
        self.unchecked.insert(workload);
    }

    /// Returns whether any seat was dropped.
    fn trim(&mut self, id: WorkloadId, workloads: &Workloads, cluster: &mut Cluster, now: Timestamp) -> bool {
        if workloads.state(id, cluster) != State::Active {
            self.origins.remove(&id);
            return self.drop_where(id, |_| true, cluster);
        }
        let mut placed = BTreeMap::<_, u32>::new();
        let mut has_any_bound = false;
        for pod in workloads
            .members(id)
            .map(|pod| cluster.pod(pod))
            .filter(|pod| pod.is_live() && pod.place.node().is_some())
        {
            has_any_bound = true;
            *placed.entry(pod.set()).or_default() += u32::from(!cluster.is_cut_off(pod));
        }
        let is_needless = |seat: &Seat| {
            let wanted = workloads
                .set(seat.set)
                .filter(|set| set.creation != Creation::NextStage)
                .map_or(0, |set| set.pods);
            let is_over = match seat.kind {
                SeatKind::Replacement => seat.deadline <= now && !has_any_bound,
                SeatKind::Presumed => seat.deadline <= now,
                SeatKind::Later => !has_any_bound,
            };
            let count = placed.entry(Some(seat.set)).or_default();
            *count += u32::from(!is_over);
            is_over || *count > wanted
        };
        self.drop_where(id, is_needless, cluster)
    }

    fn drop_where(
        &mut self,
        id: WorkloadId,
        mut is_dropped: impl FnMut(&Seat) -> bool,
        cluster: &mut Cluster,
    ) -> bool {
        let Some(row) = self.rows.get_mut(&id) else { return false };
        let before = row.seats.len();
        for seat in row.seats.extract_if(.., |seat| is_dropped(seat)) {
            cluster.remove_stand_in(seat.stand_in);
            self.changed.insert(id);
        }
        let has_dropped = row.seats.len() < before;
        if row.seats.is_empty() {
            self.rows.remove(&id);
            self.deadlines.cancel(id);
        }
        has_dropped
    }

    fn note_change(&mut self, id: WorkloadId, cluster: &Cluster, now: Timestamp) {
        self.changed.insert(id);
        for seat in self.rows.get_mut(&id).into_iter().flat_map(|row| &mut row.seats) {
            seat.is_lapsed = seat.deadline <= now;
            if !seat.is_lapsed {
                self.deadlines.set_earlier(id, seat.deadline);
                self.quota_checks.request(&cluster.pod(seat.stand_in).object.namespace, cluster, now);
            }
        }
    }
}

fn replacement_deadline(lost: &Pod, cluster: &Cluster, now: Timestamp) -> Timestamp {
    after(now, cluster.profiles()[lost.profile.unwrap_or_default()].replacement_hold_time())
}

#[cfg(test)]
impl Seats {
    pub(crate) fn len(&self) -> usize {
        self.rows.values().map(|row| row.seats.len()).sum::<usize>() + self.taken.len()
    }
}
