//! The simulator's queues, and a plain account of their use and shares that has none of the core's code.

use std::{collections::BTreeMap, rc::Rc};

use lockstep_apis::{
    explain::{QueueAmounts, QueueState},
    meta::Key,
    queue::{Dialect, NAME_ANNOTATION, NAME_LABEL, StatusPatch},
};
use serde_json::{Value, json};

use super::{PodDef, Sim, World, objects::GPU, oracle::Need, server};
use crate::Event;

/// Amounts of these two come in pairs. CPUs are whole cores.
pub(super) const RESOURCES: [&str; 2] = [GPU, "cpu"];
/// What one of each is in the core's units.
pub(super) const UNITS: [i64; 2] = [1, 1000];
const ROOT: &str = "";

#[derive(Debug, Clone, Default)]
pub(crate) struct QueueDef {
    pub dialect: Dialect,
    pub name: String,
    pub parent: String,
    pub min: [Option<i64>; 2],
    pub max: [Option<i64>; 2],
    /// Whether it lends none of its `min`.
    pub keeps: bool,
    pub weight: i64,
    // Only Volcano has these.
    pub priority: i32,
    pub is_closed: bool,
    pub is_unreclaimable: bool,
    /// A merge patch for the rest, to which the scheduler's own are added.
    pub rest: Value,
}

/// One of Volcano's, with this minimum of GPUs.
pub(crate) fn queue(name: &str, min: i64) -> QueueDef {
    QueueDef {
        dialect: Dialect::Volcano,
        name: name.to_owned(),
        min: [Some(min), None],
        weight: 1,
        ..QueueDef::default()
    }
}

impl QueueDef {
    pub(crate) fn of(self, dialect: Dialect) -> Self {
        Self { dialect, ..self }
    }

    pub(crate) fn max(self, gpus: i64) -> Self {
        Self { max: [Some(gpus), self.max[1]], ..self }
    }

    pub(crate) fn under(self, parent: &str) -> Self {
        Self { parent: parent.to_owned(), ..self }
    }

    pub(crate) fn weight(self, weight: i64) -> Self {
        Self { weight, ..self }
    }

    pub(crate) fn keeping(self) -> Self {
        Self { keeps: true, ..self }
    }

    pub(crate) fn with(mut self, patch: Value) -> Self {
        merge(&mut self.rest, &patch);
        self
    }

    fn key(&self) -> Key {
        let namespace = match self.dialect {
            Dialect::Koordinator => "quotas",
            Dialect::SchedulerPlugins => &self.name,
            Dialect::Volcano => "",
        };
        Key { namespace: namespace.into(), name: self.name.as_str().into() }
    }

    pub(super) fn event(&self) -> Event {
        let list = |amounts: [Option<i64>; 2]| -> Value {
            RESOURCES
                .into_iter()
                .zip(amounts)
                .filter_map(|(name, amount)| Some((name, amount?.to_string())))
                .collect()
        };
        let key = |name| format!("quota.scheduling.koordinator.sh/{name}");
        let mut object = match self.dialect {
            Dialect::SchedulerPlugins => json!({"spec": {"min": list(self.min), "max": list(self.max)}}),
            Dialect::Koordinator => json!({
                "metadata": {
                    "labels": {key("parent"): self.parent, key("allow-lent-resource"): (!self.keeps).to_string()},
                    "annotations": {key("shared-weight"): list([Some(self.weight); 2]).to_string()},
                },
                "spec": {"min": list(self.min), "max": list(self.max)},
            }),
            Dialect::Volcano => json!({
                "spec": {
                    "parent": self.parent,
                    "deserved": list(self.min),
                    "guarantee": {"resource": list(if self.keeps { self.min } else { [None; 2] })},
                    "capability": list(self.max),
                    "weight": self.weight,
                    "priority": self.priority,
                    "reclaimable": !self.is_unreclaimable,
                },
                "status": {"state": if self.is_closed { "Closed" } else { "Open" }},
            }),
        };
        merge(
            &mut object,
            &json!({"metadata": {"namespace": self.key().namespace, "name": self.name, "uid": self.name}}),
        );
        if !self.rest.is_null() {
            merge(&mut object, &self.rest);
        }
        server::object(self.dialect.kind(), object)
    }

    /// In the core's units, and cut to the maximum.
    fn minimum(&self, resource: usize) -> i64 {
        (self.min[resource].unwrap_or(0) * UNITS[resource]).min(self.maximum(resource))
    }

    fn maximum(&self, resource: usize) -> i64 {
        self.max[resource].map_or(i64::MAX, |max| max * UNITS[resource])
    }

    fn kept(&self, resource: usize) -> i64 {
        if self.keeps { self.minimum(resource) } else { 0 }
    }
}

fn merge(object: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else {
        *object = patch.clone();
        return;
    };
    if !object.is_object() {
        *object = json!({});
    }
    for (name, value) in fields {
        match value {
            Value::Null => _ = object.as_object_mut().unwrap().remove(name),
            _ => merge(&mut object[name], value),
        }
    }
}

impl PodDef {
    /// Puts it in a queue of Volcano's.
    pub(crate) fn queued(self, name: &str) -> Self {
        self.annotated(NAME_ANNOTATION, name)
    }

    pub(super) fn queued_as(self, dialect: Dialect, name: &str) -> Self {
        if dialect == Dialect::Volcano { self.queued(name) } else { self.label(NAME_LABEL, name) }
    }

    pub(super) fn named_queue(&self) -> Option<&str> {
        self.labels.get(NAME_LABEL).or(self.annotations.get(NAME_ANNOTATION)).map(String::as_str)
    }

    pub(super) fn amount(&self, resource: usize) -> i64 {
        [self.gpus, self.cpus][resource] * UNITS[resource]
    }
}

impl World {
    pub(super) fn queue_of(&self, pod: &PodDef) -> Option<&QueueDef> {
        let own = || self.queues.get(pod.namespace).filter(|own| own.dialect == Dialect::SchedulerPlugins);
        pod.named_queue().and_then(|name| self.queues.get(name)).or_else(own).map(|own| &**own)
    }

    /// A queue and those above it, and whether that leads to the root.
    fn ancestry<'a>(&'a self, queue: &'a QueueDef) -> (Vec<&'a QueueDef>, bool) {
        let path: Vec<_> =
            std::iter::successors(Some(queue), |own| self.queues.get(&own.parent).map(|own| &**own))
                .take(20)
                .collect();
        match path.len() {
            20 => (vec![queue], false),
            length => (path.clone(), path[length - 1].parent == ROOT),
        }
    }

    pub(super) fn path_of(&self, pod: &PodDef) -> Vec<&QueueDef> {
        self.queue_of(pod).map_or(Vec::new(), |queue| self.ancestry(queue).0)
    }

    pub(super) fn children(&self, parent: &str) -> Vec<&QueueDef> {
        let parent_of = |queue| self.ancestry(queue).0.get(1).map_or(ROOT, |own| &own.name);
        self.queues.values().map(|own| &**own).filter(|own| parent_of(own) == parent).collect()
    }

    /// Whether what is wrong with its queue keeps a pod from starting.
    pub(super) fn is_kept_out(&self, pod: &PodDef) -> bool {
        let Some(queue) = self.queue_of(pod) else {
            return pod.labels.contains_key(NAME_LABEL)
                || (pod.named_queue().is_some() && !self.queues.is_empty());
        };
        let (path, reaches_root) = self.ancestry(queue);
        !reaches_root || path.iter().any(|own| own.is_closed) || !self.children(&queue.name).is_empty()
    }

    /// The pods that count against a queue and those below it, or with an empty name against any.
    pub(super) fn pods_in(&self, name: &str) -> impl Iterator<Item = &PodDef> {
        self.pods.values().map(|pod| &**pod).filter(move |pod| {
            let Some(node) = self.node_of(pod).filter(|_| !pod.has_ended()) else { return false };
            let is_written_off = pod.terminating && self.nodes.get(node).is_none_or(|node| node.unreachable);
            !is_written_off && self.path_of(pod).iter().any(|own| name == ROOT || own.name == name)
        })
    }

    pub(super) fn used(&self, name: &str, resource: usize) -> i64 {
        self.pods_in(name).map(|pod| pod.amount(resource)).sum()
    }

    /// What pods in queues take, and what is free on nodes that take pods.
    fn total(&self, resource: usize) -> i64 {
        let usable = self.nodes.values().filter(|node| !node.cordoned && !node.unreachable);
        let free = usable.map(|node| {
            let taken: i64 = self.pods_on(&node.name).map(|pod| pod.amount(resource)).sum();
            ([node.gpus, node.cpus][resource] * UNITS[resource] - taken).max(0)
        });
        self.used(ROOT, resource) + free.sum::<i64>()
    }

    /// Whether it is beyond doubt that no queue keeps these pods out, even if all of them started.
    pub(super) fn has_quota_for(&self, needs: &[Need]) -> bool {
        let pods: BTreeMap<_, _> =
            needs.iter().flat_map(|(pods, _)| pods).map(|pod| (&pod.uid, *pod)).collect();
        let has_room = |pod: &PodDef, resource| {
            let wanted: i64 = pods.values().map(|pod| pod.amount(resource)).sum();
            let kept: i64 = self.queues.values().map(|own| own.kept(resource)).sum();
            let is_below = |own: &&QueueDef| {
                own.max[resource].is_none()
                    || (self.holds.is_empty()
                        && self.used(&own.name, resource) + kept + wanted <= own.maximum(resource))
            };
            let leaves_kept = kept == 0
                || (self.holds.is_empty()
                    && self.used(ROOT, resource) + kept + wanted <= self.total(resource));
            self.queue_of(pod).is_none() || (leaves_kept && self.path_of(pod).iter().all(is_below))
        };
        pods.values().all(|pod| !self.is_kept_out(pod) && has_room(pod, 0) && has_room(pod, 1))
    }

    /// Each queue's share, given what waits in each.
    pub(super) fn shares(&self, resource: usize, waiting: &dyn Fn(&str) -> i64) -> BTreeMap<String, i64> {
        let mut shares = BTreeMap::from([(ROOT.to_owned(), self.total(resource))]);
        let mut parents = vec![ROOT];
        while let Some(parent) = parents.pop() {
            let children = self.children(parent);
            let demands: Vec<_> = children.iter().map(|own| self.demand(own, resource, waiting)).collect();
            let minimums: Vec<_> = children.iter().map(|own| own.minimum(resource)).collect();
            let caps: Vec<_> = minimums.iter().zip(&demands).map(|(min, demand)| *min.min(demand)).collect();
            let first = fill(shares[parent], &caps, &minimums);
            let caps: Vec<_> = demands.iter().zip(&first).map(|(demand, has)| demand - has).collect();
            let weights: Vec<_> = children.iter().map(|own| own.weight).collect();
            let second = fill(shares[parent] - first.iter().sum::<i64>(), &caps, &weights);
            for (index, child) in children.iter().enumerate() {
                shares.insert(child.name.clone(), first[index] + second[index]);
                parents.push(&child.name);
            }
        }
        shares
    }

    fn demand(&self, queue: &QueueDef, resource: usize, waiting: &dyn Fn(&str) -> i64) -> i64 {
        let is_own = |pod: &&PodDef| {
            !self.is_leaving(pod) && self.queue_of(pod).is_some_and(|own| own.name == queue.name)
        };
        let running: i64 = self.pods_in(&queue.name).filter(is_own).map(|pod| pod.amount(resource)).sum();
        let below: i64 =
            self.children(&queue.name).iter().map(|own| self.demand(own, resource, waiting)).sum();
        (running + below + waiting(&queue.name)).max(queue.kept(resource)).min(queue.maximum(resource))
    }
}

fn fill(mut amount: i64, caps: &[i64], weights: &[i64]) -> Vec<i64> {
    let mut got = vec![0; caps.len()];
    loop {
        let mut open: Vec<_> =
            (0..caps.len()).filter(|own| got[*own] < caps[*own] && weights[*own] > 0).collect();
        let sum: i64 = open.iter().map(|own| weights[*own]).sum();
        if amount == 0 || open.is_empty() {
            return got;
        }
        let left = amount - open.iter().map(|own| amount * weights[*own] / sum).sum::<i64>();
        open.sort_by_key(|own| -(amount * weights[*own] % sum));
        let mut passed_on = 0;
        for (place, own) in open.into_iter().enumerate() {
            let offer = got[own] + amount * weights[own] / sum + i64::from((place as i64) < left);
            got[own] = offer.min(caps[own]);
            passed_on += offer - got[own];
        }
        amount = passed_on;
    }
}

impl Sim {
    /// The scheduler hears of it at once.
    pub(crate) fn set_queue(&mut self, queue: QueueDef) {
        if *super::TRACES {
            println!("{} {queue:?}", self.now);
        }
        self.core.handle(queue.event(), self.now);
        let queue = Rc::new(queue);
        self.told.queues.insert(queue.name.clone(), queue.clone());
        self.server.world.queues.insert(queue.name.clone(), queue);
    }

    pub(crate) fn queues(mut self, queues: impl IntoIterator<Item = QueueDef>) -> Self {
        for queue in queues {
            self.set_queue(queue);
        }
        self
    }

    pub(crate) fn delete_queue(&mut self, name: &str) {
        self.told.queues.remove(name);
        if let Some(queue) = self.server.world.queues.remove(name) {
            if *super::TRACES {
                println!("{} QueueDef {name} is deleted", self.now);
            }
            self.core.handle(Event::ObjectDeleted(queue.dialect.kind(), queue.key()), self.now);
        }
    }

    pub(super) fn patch_queue(&mut self, patch: &StatusPatch) {
        if let Some(queue) = self.world().queues.get(&*patch.object.name) {
            let queue = Rc::new(QueueDef::clone(queue).with(patch.body.clone()));
            self.core.handle(queue.event(), self.now);
            self.server.world.queues.insert(queue.name.clone(), queue);
        }
    }

    pub(crate) fn queue_state(&self, name: &str) -> QueueState {
        self.core.overview().queues().into_iter().find(|own| own.name == name).unwrap()
    }

    /// A queue's figures for GPUs.
    pub(crate) fn gpus_of(&self, name: &str) -> QueueAmounts {
        self.queue_state(name).resources[GPU]
    }

    /// Invariant 3, just after a pod of a commit has got its node.
    pub(super) fn check_quota(&self, pod: &PodDef) {
        assert!(!self.told.is_kept_out(pod), "{} starts, though its queue keeps it out", pod.name);
        for queue in self.told.path_of(pod) {
            for resource in (0..2).filter(|resource| pod.amount(*resource) > 0) {
                let used = self.told.used(&queue.name, resource);
                assert!(used <= queue.maximum(resource), "{} takes {} to {used}", pod.name, queue.name);
            }
        }
    }

    /// In a settled cluster, the core's figures equal the plain account. `waiting` has a queue's name and a resource.
    pub(super) fn check_shares(&self, waiting: impl Fn(&str, usize) -> i64) {
        let states = self.core.overview().queues();
        for (resource, name) in RESOURCES.into_iter().enumerate() {
            let shares = self.world().shares(resource, &|name| waiting(name, resource));
            for queue in self.world().queues.values() {
                let state = states.iter().find(|own| own.name == queue.name).unwrap();
                let shown = state.resources.get(name).map(|own| (own.used, own.share));
                // A resource that neither a node nor a queue has is not shown.
                let expected = shown.map(|_| (self.world().used(&queue.name, resource), shares[&queue.name]));
                assert_eq!(shown, expected, "the use and share of {name} in {}", queue.name);
            }
        }
    }
}
