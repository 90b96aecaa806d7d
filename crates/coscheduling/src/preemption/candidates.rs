//! Who may be evicted, in which units, and what each unit costs.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use jiff::Timestamp;
use lockstep_apis::gang::GangSpec;

use crate::{
    base::{ColumnId, GroupId, NodeId, PodId},
    cluster::{Cluster, Pod},
    evictor::Evictor,
    gangs::{Gangs, ReadyGroup},
    plan::{Candidates, Demand, Unit, Verdict, VictimGang},
    policy::{Preemptor, VictimOrder},
};

/// Lists the candidates of one search.
pub(super) struct Lister<'a> {
    pub group: &'a ReadyGroup,
    /// The part of the group's demand for which room is sought.
    pub demand: &'a Demand,
    pub preemptor: Preemptor<'a>,
    pub cluster: &'a Cluster,
    pub gangs: &'a Gangs,
    pub evictor: &'a Evictor,
    /// Whether a pod has a node in a commit that waits for volumes, so that its bind can be given up at once.
    pub is_preparing: &'a dyn Fn(PodId) -> bool,
    /// The pods that must stay, since members must be near them.
    pub anchors: &'a BTreeSet<PodId>,
    pub now: Timestamp,
}

/// A unit with what decides its turn. The highest order and cost are reprieved first.
struct Ranked {
    unit: Unit,
    order: VictimOrder,
    cost: f64,
    /// For a pod without a gang. Equal ones are reprieved node by node, which leaves whole nodes free.
    node: Option<NodeId>,
}

impl Lister<'_> {
    pub(super) fn among(&self, pods: &[PodId]) -> Candidates {
        let wanted = self.wanted();
        let (mut units, mut groups) = (Vec::new(), BTreeSet::new());
        for &id in pods.iter().filter(|id| self.is_eligible(**id)) {
            match self.gangs.group_of(self.cluster.pod(id)) {
                Some(group) => _ = groups.insert(group),
                None => units.push(Ranked {
                    node: self.cluster.placements().node_of(id),
                    ..self.rank(vec![id], &wanted)
                }),
            }
        }
        // These are leaving anyway, so they are the cheapest.
        for &id in pods {
            if self.preemptor.would_cut_short(self.cluster.pod(id), self.now) && self.can_delete(id) {
                units.push(Ranked { order: VictimOrder::FIRST, ..self.rank(vec![id], &wanted) });
            }
        }
        let mut gangs = Vec::new();
        for group in groups.into_iter().filter(|group| *group != self.group.id) {
            if let Some((gang, own)) = self.victim_gang(group, gangs.len(), &wanted) {
                gangs.push(gang);
                units.extend(own);
            }
        }
        units.sort_by_cached_key(|ranked| {
            let worth = (ranked.order, ranked.cost.to_bits(), ranked.unit.minimum_of.is_some());
            (Reverse(worth), ranked.node.is_none(), ranked.node)
        });
        Candidates { units: units.into_iter().map(|ranked| ranked.unit).collect(), gangs }
    }

    /// A running group as the victim gang of this `index`, with its minimum as one unit and then each member as one.
    fn victim_gang(
        &self,
        group: GroupId,
        index: usize,
        wanted: &Wanted,
    ) -> Option<(VictimGang, Vec<Ranked>)> {
        let (cluster, is_system) = (self.cluster, self.preemptor.is_system());
        // While its start is under way, what it will have is not settled.
        let is_binding = self.gangs.in_group(group).any(|(_, gang)| gang.binding(cluster).next().is_some());
        if is_binding && !is_system {
            return None;
        }
        let mut keeps_minimum = is_binding || !self.group.preemption.may_break_gangs;
        let (mut needs, mut singles) = (BTreeMap::new(), Vec::new());
        for (id, gang) in self.gangs.in_group(group) {
            let running = || gang.members.iter().copied().filter(|id| self.runs(*id));
            let spec = gang.spec().filter(|spec| !spec.is_preempted_whole);
            needs.insert(
                (id, None),
                spec.map_or(u32::MAX, |spec| spec.min_members).min(running().count() as u32),
            );
            for (role, minimum) in spec.iter().flat_map(|spec| &spec.role_minimums) {
                let have = running().filter(|id| cluster.pod(*id).role() == Some(role)).count() as u32;
                needs.insert((id, Some(role.clone())), have.min(*minimum));
            }
            for member in running() {
                if self.is_eligible(member) {
                    let mut single = self.rank(vec![member], wanted);
                    single.unit.member_of = Some(index);
                    singles.push((id, single));
                } else {
                    keeps_minimum = true;
                    VictimGang::count_toward(&mut needs, id, cluster.pod(member).role());
                }
            }
        }
        let can_go_whole = is_system || !keeps_minimum;
        if !can_go_whole {
            // A gang with no member to spare is no candidate. The search would count on its resources, and reprieve the
            // wrong members of its siblings.
            let mut surplus = BTreeMap::new();
            for (gang, _) in &singles {
                *surplus.entry(*gang).or_insert(-i64::from(needs[&(*gang, None)])) += 1;
            }
            surplus.retain(|_, count| *count > 0);
            singles.retain(|(gang, _)| surplus.contains_key(gang));
            needs.retain(|(gang, _), _| surplus.contains_key(gang));
        }
        singles.sort_by_key(|(_, single)| Reverse((single.order, single.cost.to_bits())));
        let members: Vec<_> = singles.iter().map(|(_, single)| single.unit.pods[0]).collect();
        let roles =
            singles.iter().map(|(gang, single)| (*gang, cluster.pod(single.unit.pods[0]).role().cloned()));
        let gang =
            VictimGang { members, roles: roles.collect(), needs, can_go_whole, verdict: Verdict::Open };

        let mut minimum = Vec::new();
        gang.pick_minimum(|id| {
            minimum.push(id);
            true
        });
        let has_surplus = minimum.len() < gang.members.len();
        if !has_surplus && !can_go_whole {
            return None;
        }
        // Not to reprieve the minimum is to evict all members, and that costs no less than any one of them.
        let mut whole = self.rank(gang.members.clone(), wanted);
        whole.unit = Unit { pods: minimum, minimum_of: Some(index), member_of: None };
        whole.cost = singles.iter().map(|(_, single)| single.cost).fold(whole.cost, f64::max);
        if is_system && keeps_minimum {
            whole.order = whole.order.as_last_resort();
        }
        let mut units = vec![whole];
        if has_surplus {
            units.extend(singles.into_iter().map(|(_, single)| single));
        }
        Some((gang, units))
    }

    fn spec_of(&self, pod: &Pod) -> Option<&GangSpec> {
        self.gangs.of_pod(pod)?.spec()
    }

    /// A volume that never comes must not keep resources from a system class, so to that a pod that waits for one runs.
    fn runs(&self, id: PodId) -> bool {
        self.cluster.pod(id).runs() || (self.preemptor.is_system() && (self.is_preparing)(id))
    }

    fn can_delete(&self, id: PodId) -> bool {
        !self.cluster.pod(id).lifecycle.is_static
            && !self.evictor.was_refused(id, self.now)
            && !self.anchors.contains(&id)
    }

    fn is_eligible(&self, id: PodId) -> bool {
        let pod = self.cluster.pod(id);
        self.runs(id) && self.preemptor.may_evict(self.spec_of(pod), pod) && self.can_delete(id)
    }

    fn wanted(&self) -> Wanted {
        let share = self.demand.missing().max(1) as f64 / self.demand.pod_count() as f64;
        let mut wanted = Wanted::new();
        for class in &self.demand.classes {
            for (column, amount) in &self.cluster.shape(class.shape).footprint.amounts {
                *wanted.entry(*column).or_default() += *amount as f64 * class.pods.len() as f64 * share;
            }
        }
        wanted
    }

    /// A pod's work is its largest share of a node's resource, times its age. A unit's cost is its work for each
    /// share of a node that it gives the preemptor.
    fn rank(&self, pods: Vec<PodId>, wanted: &Wanted) -> Ranked {
        let (mut order, mut work, mut size, mut needed) = (VictimOrder::FIRST, 0.0, 0.0, f64::MIN_POSITIVE);
        for pod in pods.iter().map(|id| self.cluster.pod(*id)) {
            let share = |column: ColumnId, amount: f64| {
                let capacity =
                    pod.place.node().map_or(0, |node| self.cluster.columns().allocatable(column, node));
                if capacity > 0 { amount / capacity as f64 } else { 0.0 }
            };
            let amounts = self.cluster.shape(pod.shape).footprint.amounts.iter();
            let own = amounts
                .map(|(column, amount)| share(*column, *amount as f64))
                .fold(f64::MIN_POSITIVE, f64::max);
            needed = wanted.iter().map(|(column, amount)| share(*column, *amount)).fold(needed, f64::max);
            order = order.and(self.preemptor.order_of(self.spec_of(pod), pod));
            work += own * (self.now.as_second() - pod.lifecycle.started.as_second()).max(1) as f64;
            size += own;
        }
        Ranked {
            unit: Unit { pods, minimum_of: None, member_of: None },
            order,
            cost: work / needed.min(size),
            node: None,
        }
    }
}

/// What the preemptor's members request in all.
type Wanted = BTreeMap<ColumnId, f64>;
