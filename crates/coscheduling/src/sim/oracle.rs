//! What fits where, worked out naively and without any of the core's code.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use jiff::Timestamp;
use lockstep_apis::{context::Kind, podgroup::Dialect, rest};

use super::{
    ClaimDef, MetricDef, NodeDef, PodDef, PodGroupDef, QueueDef, VolumeDef, WorkloadDef,
    load::BY_LOAD,
    objects::{GPU, Relation},
    server::{CLAIMS, Change, METRICS, VOLUMES},
};
use crate::Source;

#[derive(Debug, Clone, Default)]
pub(crate) struct World {
    pub nodes: BTreeMap<String, Rc<NodeDef>>,
    /// By UID.
    pub pods: BTreeMap<String, Rc<PodDef>>,
    pub pod_groups: BTreeMap<(Dialect, String), Rc<PodGroupDef>>,
    pub claims: BTreeMap<String, Rc<ClaimDef>>,
    pub volumes: BTreeMap<String, Rc<VolumeDef>>,
    pub metrics: BTreeMap<String, Rc<MetricDef>>,
    pub workloads: BTreeMap<(Kind, String), Rc<WorkloadDef>>,
    pub queues: BTreeMap<String, Rc<QueueDef>>,
    /// The time at which reports are judged.
    pub now: Timestamp,
    /// The nodes of pods whose bind is decided, though the pod does not show it.
    pub assumed: BTreeMap<String, String>,
    /// When each pod's latest bind was decided.
    pub assumed_at: BTreeMap<String, Timestamp>,
    /// The nodes of the commit that is being made.
    pub planned: BTreeMap<String, String>,
    /// The pods whose eviction is decided, though they do not show it.
    pub doomed: BTreeSet<String>,
    /// Those of them whose deletion the server has confirmed, and when.
    pub deleted: BTreeMap<String, Timestamp>,
    /// The holds that a placement must leave alone.
    pub holds: Vec<rest::Hold>,
    /// The pods that the scheduler has nominated, whether or not they show it.
    pub nominees: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Amounts {
    pub gpus: i64,
    pub cpus: i64,
    pub pods: i64,
}

pub(super) fn held_on(node: &str, holds: &[rest::Hold]) -> Amounts {
    let mut held = Amounts::default();
    for amounts in holds.iter().filter_map(|hold| hold.nodes.get(node)) {
        let amount = |name| amounts.get(name).map_or(0, |text| text.parse().unwrap());
        held.gpus += amount(GPU);
        held.cpus += amount("cpu");
        held.pods += amount("pods");
    }
    held
}

/// Some pods, and how many of them must be placed. A pod can count toward several, such as its gang's and its role's.
pub(crate) type Need<'a> = (Vec<&'a PodDef>, usize);

/// The pods that take room on nodes that exist.
pub(crate) type Seating<'a> = Vec<(&'a PodDef, &'a NodeDef)>;

impl World {
    pub(super) fn apply(&mut self, change: Change) {
        fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
            _ = match value {
                Some(value) => map.insert(key, value),
                None => map.remove(&key),
            };
        }
        match change {
            Change::Node(name, node) => set(&mut self.nodes, name, node),
            Change::PodGroup(key, group) => set(&mut self.pod_groups, key, group),
            Change::Workload(key, workload) => set(&mut self.workloads, key, workload),
            Change::Claim(name, claim) => set(&mut self.claims, name, claim),
            Change::Volume(name, volume) => set(&mut self.volumes, name, volume),
            Change::Metric(name, metric) => set(&mut self.metrics, name, metric),
            Change::Pod(uid, pod) => {
                if pod.as_ref().is_none_or(|pod| pod.node.is_some() || pod.has_ended() || pod.terminating) {
                    self.assumed.remove(&uid);
                }
                if pod.as_ref().is_none_or(|pod| pod.has_ended() || pod.terminating) {
                    self.doomed.remove(&uid);
                    self.deleted.remove(&uid);
                }
                set(&mut self.pods, uid, pod);
            }
        }
    }

    pub(super) fn list(&self, source: Source) -> Vec<Change> {
        fn all<K: Clone, V: Clone>(map: &BTreeMap<K, V>, change: fn(K, Option<V>) -> Change) -> Vec<Change> {
            map.iter().map(|(key, value)| change(key.clone(), Some(value.clone()))).collect()
        }
        match source {
            Source::Nodes => all(&self.nodes, Change::Node),
            Source::Pods => all(&self.pods, Change::Pod),
            CLAIMS => all(&self.claims, Change::Claim),
            VOLUMES => all(&self.volumes, Change::Volume),
            METRICS => all(&self.metrics, Change::Metric),
            _ => all(&self.pod_groups, Change::PodGroup)
                .into_iter()
                .chain(all(&self.workloads, Change::Workload))
                .filter(|change| change.source() == source)
                .collect(),
        }
    }

    pub(super) fn node_of<'a>(&'a self, pod: &'a PodDef) -> Option<&'a String> {
        pod.node.as_ref().or_else(|| self.assumed.get(&pod.uid))
    }

    pub(super) fn is_leaving(&self, pod: &PodDef) -> bool {
        pod.terminating || self.doomed.contains(&pod.uid)
    }

    pub(super) fn pod_group_of(&self, pod: &PodDef) -> Option<&PodGroupDef> {
        let joins = [
            (Dialect::Koordinator, pod.labels.get("pod-group.scheduling.sigs.k8s.io")),
            (Dialect::SchedulerPlugins, pod.labels.get("scheduling.x-k8s.io/pod-group")),
            (Dialect::Volcano, pod.annotations.get("scheduling.k8s.io/group-name")),
        ];
        joins.into_iter().find_map(|(dialect, name)| Some(&**self.pod_groups.get(&(dialect, name?.clone()))?))
    }

    pub(super) fn pods_on(&self, node: &str) -> impl Iterator<Item = &PodDef> {
        let is_there =
            move |pod: &&PodDef| self.node_of(pod).is_some_and(|own| own == node) && !pod.has_ended();
        self.pods.values().map(|pod| &**pod).filter(is_there)
    }

    pub(crate) fn seating(&self) -> Seating<'_> {
        let live = self.pods.values().filter(|pod| !pod.has_ended());
        live.filter_map(|pod| Some((&**pod, &**self.nodes.get(self.node_of(pod)?)?))).collect()
    }

    /// The volume of a pod's claim, once that is bound.
    pub(super) fn volume_of(&self, pod: &PodDef) -> Option<&VolumeDef> {
        self.volumes.get(self.claims.get(pod.claim.as_ref()?)?.volume.as_ref()?).map(|volume| &**volume)
    }

    /// Whether every filter passes, but for the search for a volume that an unbound claim needs.
    pub(super) fn fits(&self, pod: &PodDef, node: &NodeDef, seating: &Seating) -> bool {
        let beside = || seating.iter().filter(|(_, own)| own.name == node.name).map(|(other, _)| *other);
        let has = |amount: fn(&PodDef) -> i64, capacity| {
            amount(pod) == 0 || beside().map(amount).sum::<i64>() + amount(pod) <= capacity
        };
        let held = held_on(&node.name, &self.holds);
        // A hold keeps its pods' ports too, which REST does not show.
        let has_port = || {
            beside().all(|other| other.port != pod.port)
                && !self.holds.iter().any(|hold| hold.nodes.contains_key(&node.name))
        };
        !(node.cordoned || node.unreachable)
            && (!node.tainted || pod.tolerant)
            && pod.pool.is_none_or(|pool| pool == node.pool)
            && pod.host.as_ref().is_none_or(|host| *host == node.name)
            && (pod.port.is_none() || has_port())
            && has(|pod| pod.gpus, node.gpus - held.gpus)
            && has(|pod| pod.cpus, node.cpus - held.cpus)
            && has(|_| 1, node.pod_slots - held.pods)
            && self.volume_of(pod).is_none_or(|volume| volume.pool == node.pool)
            && (pod.scheduler != BY_LOAD || self.can_bear(pod, node, beside()))
            && keeps_affinity(pod, node, seating)
            && pod.spread.is_none_or(|spread| self.keeps_spread(pod, spread, node, seating))
    }

    fn keeps_spread(&self, pod: &PodDef, (key, app): Relation, node: &NodeDef, seating: &Seating) -> bool {
        let counts = |node: &NodeDef| pod.pool.is_none_or(|pool| pool == node.pool);
        let pods_near = |node: &NodeDef| {
            let near = seating.iter().filter(|(_, own)| counts(own) && own.domain(key) == node.domain(key));
            near.filter(|(other, _)| {
                other.is(app) && !other.terminating && !self.deleted.contains_key(&other.uid)
            })
            .count()
        };
        let fewest =
            self.nodes.values().filter(|node| counts(node)).map(|node| pods_near(node)).min().unwrap_or(0);
        pods_near(node) + usize::from(pod.is(app)) <= fewest + 1
    }

    /// Tries every way to place enough pods of every need.
    pub(crate) fn can_place(&self, needs: &[Need]) -> bool {
        self.can_place_beside(needs, self.seating())
    }

    pub(crate) fn can_place_beside<'a>(&'a self, needs: &[Need<'a>], seating: Seating<'a>) -> bool {
        let mut pods: Vec<(Vec<usize>, &PodDef)> = Vec::new();
        for (need, (members, _)) in needs.iter().enumerate() {
            for member in members {
                match pods.iter_mut().find(|(_, pod)| pod.uid == member.uid) {
                    Some((own, _)) => own.push(need),
                    None => pods.push((vec![need], member)),
                }
            }
        }
        let mut search = Search {
            order_matters: pods.iter().any(|(_, pod)| pod.near.is_some() || pod.spread.is_some()),
            missing: needs.iter().map(|(_, minimum)| *minimum as isize).collect(),
            nodes: vec![0; pods.len()],
            seen: BTreeSet::new(),
            world: self,
            pods: &pods,
            seating,
        };
        needs.iter().all(|(pods, minimum)| pods.len() >= *minimum) && search.completes(0)
    }
}

fn keeps_affinity(pod: &PodDef, node: &NodeDef, seating: &Seating) -> bool {
    let any_near = |(key, app): Relation| {
        seating.iter().any(|(other, own)| other.is(app) && own.domain(key) == node.domain(key))
    };
    let is_first = |(_, app): Relation| pod.is(app) && !seating.iter().any(|(other, _)| other.is(app));
    let is_repelled = seating.iter().any(|(other, own)| {
        other.apart.is_some_and(|(key, app)| pod.is(app) && own.domain(key) == node.domain(key))
    });
    pod.near.is_none_or(|near| any_near(near) || is_first(near))
        && !pod.apart.is_some_and(any_near)
        && !is_repelled
}

struct Search<'a, 'b> {
    world: &'a World,
    /// Each with the indexes of its needs.
    pods: &'b [(Vec<usize>, &'a PodDef)],
    order_matters: bool,
    missing: Vec<isize>,
    /// For each pod, 0 or one more than the index of its node.
    nodes: Vec<u8>,
    seating: Seating<'a>,
    seen: BTreeSet<Vec<u8>>,
}

impl Search<'_, '_> {
    fn completes(&mut self, first: usize) -> bool {
        if self.missing.iter().all(|missing| *missing <= 0) {
            return true;
        }
        let left = |need| self.pods[first..].iter().filter(|(own, _)| own.contains(&need)).count() as isize;
        let is_hopeless = match self.order_matters {
            true => !self.seen.insert(self.nodes.clone()),
            false => self.missing.iter().enumerate().any(|(need, missing)| *missing > left(need)),
        };
        if is_hopeless {
            return false;
        }
        for (index, (needs, pod)) in self.pods.iter().enumerate().skip(first) {
            for (number, node) in (1..).zip(self.world.nodes.values()) {
                if self.nodes[index] != 0 || !self.world.fits(pod, node, &self.seating) {
                    continue;
                }
                self.nodes[index] = number;
                self.add_missing(needs, -1);
                self.seating.push((pod, node));
                if self.completes(if self.order_matters { 0 } else { index + 1 }) {
                    return true;
                }
                self.seating.pop();
                self.add_missing(needs, 1);
                self.nodes[index] = 0;
            }
        }
        false
    }

    fn add_missing(&mut self, needs: &[usize], count: isize) {
        for need in needs {
            self.missing[*need] += count;
        }
    }
}
