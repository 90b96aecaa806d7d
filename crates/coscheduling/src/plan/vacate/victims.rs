//! Who may be evicted, in which units, and what each is worth.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use crate::{
    gang::{GangRef, Gangs, GroupId, Settings, Surroundings},
    model::{ColumnId, Model, NodeId, Pod, PodId},
    plan::Demand,
};

#[derive(Clone, Copy)]
pub(crate) struct Eligibility<'a> {
    pub preemptor: GroupId,
    pub around: &'a Surroundings,
    /// Whether the API server has lately refused to delete a pod.
    pub resists: &'a dyn Fn(PodId) -> bool,
    /// Whether a pod has a node in a commit that waits for volumes, so that its bind can be given up at once.
    pub is_unsent: &'a dyn Fn(PodId) -> bool,
}

/// Pods that are spared together, or not at all.
pub(super) struct Unit {
    pub pods: Vec<PodId>,
    /// The herd whose minimum they are, by preference.
    pub core_of: Option<usize>,
    /// The herd of which it is one member.
    pub surplus_of: Option<usize>,
    /// Whether only a system class may take them, which it does if no others will do.
    is_last_resort: bool,
    priority: i32,
    cost: f64,
    /// For a pod without a gang. Equal ones are spared node by node, which leaves whole nodes free.
    node: Option<NodeId>,
}

/// The running members of a group that may be evicted. It loses only those above its minimum, or all.
pub(super) struct Herd {
    /// The dearest first.
    pub members: Vec<PodId>,
    pub can_go_whole: bool,
    pub fate: Fate,
    roles: Vec<(GangRef, Option<Arc<str>>)>,
    /// How many of them each gang, and each role in it, needs to keep.
    needs: BTreeMap<(GangRef, Option<Arc<str>>), u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Open,
    Stays,
    GoesWhole,
}

impl Herd {
    /// Offers members to `keep` until those that it keeps make up every minimum, and says whether they do.
    pub(super) fn pick(&self, mut keep: impl FnMut(PodId) -> bool) -> bool {
        let (mut needs, mut offered) = (self.needs.clone(), vec![false; self.members.len()]);
        for by_role in [true, false] {
            for (index, (gang, role)) in self.roles.iter().enumerate() {
                let quota = (*gang, role.clone().filter(|_| by_role));
                let is_needed = quota.1.is_some() == by_role && needs.get(&quota) > Some(&0);
                if is_needed && !std::mem::replace(&mut offered[index], true) && keep(self.members[index]) {
                    count_toward(&mut needs, *gang, role.as_ref());
                }
            }
        }
        needs.values().all(|count| *count == 0)
    }
}

fn count_toward(
    needs: &mut BTreeMap<(GangRef, Option<Arc<str>>), u32>,
    gang: GangRef,
    role: Option<&Arc<str>>,
) {
    for role in role.into_iter().map(Some).chain([None]) {
        needs.entry((gang, role.cloned())).and_modify(|count| *count = count.saturating_sub(1));
    }
}

#[derive(Default)]
pub(super) struct Candidates {
    /// In the order in which they are spared. A herd's core comes before its members.
    pub units: Vec<Unit>,
    pub herds: Vec<Herd>,
}

impl Candidates {
    pub(super) fn among(
        pods: &[PodId],
        rules: &Eligibility,
        demand: &Demand,
        model: &Model,
        gangs: &Gangs,
        now: Timestamp,
    ) -> Self {
        let judge = Judge { rules, demand, model, gangs, now, wanted: wanted(demand, model) };
        let (mut candidates, mut groups) = (Self::default(), BTreeSet::new());
        for &id in pods.iter().filter(|id| judge.is_eligible(**id)) {
            match model.pods[id].gang.and_then(|gang| gangs[gang].group) {
                Some(group) => _ = groups.insert(group),
                None => candidates.units.push(Unit { node: model.pods.seat(id), ..judge.unit(vec![id]) }),
            }
        }
        // These are leaving anyway, so they are the cheapest.
        for &id in
            pods.iter().filter(|id| demand.would_cut_short(&model.pods[**id], now) && judge.can_delete(**id))
        {
            candidates.units.push(Unit { is_last_resort: false, priority: i32::MIN, ..judge.unit(vec![id]) });
        }
        groups
            .into_iter()
            .filter(|group| *group != rules.preemptor)
            .for_each(|group| candidates.add_herd(group, &judge));
        let key =
            |unit: &Unit| (unit.is_last_resort, unit.priority, unit.cost.to_bits(), unit.core_of.is_some());
        candidates
            .units
            .sort_by_cached_key(|unit| (std::cmp::Reverse(key(unit)), unit.node.is_none(), unit.node));
        candidates
    }

    fn add_herd(&mut self, group: GroupId, judge: &Judge) {
        let (pods, gangs) =
            (&judge.model.pods, judge.gangs.in_group(group).iter().map(|id| (*id, &judge.gangs[*id])));
        let is_system = judge.demand.is_system();
        // While its start is under way, what it will have is not settled.
        let is_binding = gangs.clone().any(|(_, gang)| !gang.binding.is_empty());
        if is_binding && !is_system {
            return;
        }
        let mut keeps_minimum = is_binding || !judge.demand.standing.may_break_gangs;
        let (mut needs, mut singles) = (BTreeMap::new(), Vec::new());
        for (id, gang) in gangs {
            let running = || gang.members.iter().copied().filter(|id| judge.runs(*id));
            let spec = gang.settings().map(|settings| &settings.spec).filter(|spec| !spec.is_preempted_whole);
            needs.insert(
                (id, None),
                spec.map_or(u32::MAX, |spec| spec.min_members).min(running().count() as u32),
            );
            for (role, minimum) in spec.iter().flat_map(|spec| &spec.role_minimums) {
                let have = running().filter(|id| pods[*id].role() == Some(role)).count() as u32;
                needs.insert((id, Some(role.clone())), have.min(*minimum));
            }
            for member in running() {
                if judge.is_eligible(member) {
                    singles
                        .push((id, Unit { surplus_of: Some(self.herds.len()), ..judge.unit(vec![member]) }));
                } else {
                    keeps_minimum = true;
                    count_toward(&mut needs, id, pods[member].role());
                }
            }
        }
        let can_go_whole = is_system || !keeps_minimum;
        if !can_go_whole {
            // A gang with no member to spare is no candidate. The search would count on its room, and spare the
            // wrong members of its siblings.
            let mut surplus = BTreeMap::new();
            for (gang, _) in &singles {
                *surplus.entry(*gang).or_insert(-i64::from(needs[&(*gang, None)])) += 1;
            }
            surplus.retain(|_, count| *count > 0);
            singles.retain(|(gang, _)| surplus.contains_key(gang));
            needs.retain(|(gang, _), _| surplus.contains_key(gang));
        }
        singles.sort_by_key(|(_, unit)| {
            std::cmp::Reverse((unit.is_last_resort, unit.priority, unit.cost.to_bits()))
        });
        let members: Vec<_> = singles.iter().map(|(_, unit)| unit.pods[0]).collect();
        let roles = singles.iter().map(|(gang, unit)| (*gang, pods[unit.pods[0]].role().cloned())).collect();
        let herd = Herd { members, can_go_whole, fate: Fate::Open, roles, needs };
        let mut core = Vec::new();
        herd.pick(|id| {
            core.push(id);
            true
        });
        let has_surplus = core.len() < herd.members.len();
        if has_surplus || can_go_whole {
            let whole = judge.unit(herd.members.clone());
            let cost = singles.iter().map(|(_, unit)| unit.cost).fold(whole.cost, f64::max);
            let is_last_resort = whole.is_last_resort || (is_system && keeps_minimum);
            self.units.push(Unit {
                pods: core,
                core_of: Some(self.herds.len()),
                is_last_resort,
                cost,
                ..whole
            });
            self.units.extend(singles.into_iter().map(|(_, unit)| unit).filter(|_| has_surplus));
            self.herds.push(herd);
        }
    }
}

/// What the preemptor's members request in all.
fn wanted(demand: &Demand, model: &Model) -> BTreeMap<ColumnId, f64> {
    let share = demand.missing().max(1) as f64 / demand.pod_count() as f64;
    let mut wanted = BTreeMap::new();
    for class in &demand.classes {
        for (column, amount) in &model.shapes[class.shape].footprint.amounts {
            *wanted.entry(*column).or_default() += *amount as f64 * class.pods.len() as f64 * share;
        }
    }
    wanted
}

struct Judge<'a> {
    rules: &'a Eligibility<'a>,
    demand: &'a Demand,
    model: &'a Model,
    gangs: &'a Gangs,
    now: Timestamp,
    wanted: BTreeMap<ColumnId, f64>,
}

impl Judge<'_> {
    /// The higher of its own and the one that it is scheduled at, so that two groups can never preempt each other.
    fn priority(&self, pod: &Pod) -> i32 {
        self.settings(pod).map_or(pod.priority, |own| self.rules.around.priority(own, pod).max(pod.priority))
    }

    fn settings(&self, pod: &Pod) -> Option<&Settings> {
        self.gangs[pod.gang?].settings()
    }

    /// A volume that never comes must not keep room from a system class, so to that a pod that waits for one runs.
    fn runs(&self, id: PodId) -> bool {
        self.model.pods[id].runs() || (self.demand.is_system() && (self.rules.is_unsent)(id))
    }

    fn can_delete(&self, id: PodId) -> bool {
        !self.model.pods[id].lifecycle.is_static && !(self.rules.resists)(id)
    }

    fn is_protected(&self, pod: &Pod) -> bool {
        match pod.lifecycle.preemptible {
            Some(is_preemptible) => !is_preemptible,
            None => self.settings(pod).is_some_and(|own| own.spec.is_protected),
        }
    }

    fn is_eligible(&self, id: PodId) -> bool {
        let pod = &self.model.pods[id];
        self.runs(id)
            && self.priority(pod) < self.demand.priority
            && (self.demand.is_system() || !self.is_protected(pod))
            && self.can_delete(id)
    }

    /// A pod's work is its largest share of a node's resource, times its age. A unit's cost is its work for each
    /// share of a node that it gives the preemptor.
    fn unit(&self, pods: Vec<PodId>) -> Unit {
        let (mut priority, mut work, mut size, mut needed) = (i32::MIN, 0.0, 0.0, f64::MIN_POSITIVE);
        for pod in pods.iter().map(|id| &self.model.pods[*id]) {
            let share = |(column, amount): (&ColumnId, f64)| {
                let capacity =
                    pod.place.node().map_or(0, |node| self.model.cluster.columns.allocatable(*column, node));
                if capacity > 0 { amount / capacity as f64 } else { 0.0 }
            };
            let amounts = self.model.shapes[pod.shape].footprint.amounts.iter();
            let own = amounts
                .map(|(column, amount)| share((column, *amount as f64)))
                .fold(f64::MIN_POSITIVE, f64::max);
            needed =
                self.wanted.iter().map(|(column, amount)| share((column, *amount))).fold(needed, f64::max);
            priority = priority.max(self.priority(pod));
            work += own * (self.now.as_second() - pod.lifecycle.started.as_second()).max(1) as f64;
            size += own;
        }
        let is_last_resort =
            self.demand.is_system() && pods.iter().any(|id| self.is_protected(&self.model.pods[*id]));
        Unit {
            pods,
            core_of: None,
            surplus_of: None,
            node: None,
            is_last_resort,
            priority,
            cost: work / needed.min(size),
        }
    }
}
