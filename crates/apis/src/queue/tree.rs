//! The tree that the queues of all dialects form. No webhook has checked them, so whatever is wrong with one becomes a
//! fault of its own subtree.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{Amounts, Dialect, Queue, ROOT, koordinator};
use crate::{config::ElasticQuotaArgs, gang::Warning, meta::ObjectRef, selector::NodeAffinity, text::quoted};

/// How many levels there may be below the root.
pub const MAX_DEPTH: usize = 8;
/// How many queues there may be. The pods of later ones wait.
pub const MAX_QUEUES: usize = 5000;
/// How many resources all queues together may name.
pub const MAX_RESOURCES: usize = 32;

/// The name of the queue that stands for the limit which scheduler-plugins puts on all its quotas together.
const SUM_OF_MINIMUMS: &str = "(scheduler-plugins)";

/// Queues by their indexes. The root is the first, if there is any queue.
#[derive(Debug, Clone, Default)]
pub struct Tree {
    branches: Vec<Branch>,
    by_name: [HashMap<Arc<str>, usize>; 3],
    /// Koordinator's quota for each namespace that has one.
    pub(super) by_namespace: HashMap<Arc<str>, usize>,
    /// The queues past [`MAX_QUEUES`].
    pub(super) surplus: BTreeSet<(Dialect, Arc<str>)>,
    resources: BTreeSet<Arc<str>>,
    warnings: Vec<(Dialect, ObjectRef, Warning)>,
}

/// A queue in its place.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Branch {
    /// Its settings.
    pub queue: Arc<Queue>,
    /// `None` for the root, and for a queue that [is outside](Self::is_outside).
    pub parent: Option<usize>,
    /// By name.
    pub children: Vec<usize>,
    /// 0 for one without a parent.
    pub depth: usize,
    /// Whether it is Koordinator's default or system quota, which has a maximum and no share.
    pub is_outside: bool,
    /// Whether it, or a queue above it, has a fault.
    pub is_faulty: bool,
    /// Why nothing starts in it, as a sentence: a fault, or a queue that is not open.
    pub obstacle: Option<Arc<str>>,
    /// Its own, or else that of the nearest queue above it.
    pub affinity: Option<Arc<NodeAffinity>>,
}

impl Tree {
    /// The root's index.
    pub const ROOT: usize = 0;

    /// The order of the queues does not matter.
    pub fn new(queues: impl IntoIterator<Item = Arc<Queue>>, args: &ElasticQuotaArgs) -> Self {
        let mut queues: Vec<_> = queues.into_iter().collect();
        let mut tree = Self::default();
        if queues.is_empty() {
            return tree;
        }
        queues.sort_by_cached_key(|queue| {
            (queue.created, queue.dialect, queue.object.as_ref().map(ObjectRef::key))
        });
        let root = queues.iter().find(|queue| queue.dialect == Dialect::Volcano && &*queue.name == ROOT);
        tree.push(root.cloned().unwrap_or_else(|| Arc::new(Queue::named(Dialect::Volcano, ROOT))));
        for queue in queues {
            tree.add(queue);
        }
        tree.add_built_in(args);
        let mut faults = tree.name_resources();
        tree.link(&mut faults);
        tree.inherit(&faults);
        tree.assign_namespaces();
        tree.warn_of_mixed_dialects();
        tree
    }

    /// Every queue.
    pub fn branches(&self) -> &[Branch] {
        &self.branches
    }

    /// Whether there is no queue at all.
    pub fn is_empty(&self) -> bool {
        self.branches.is_empty()
    }

    /// The resources that any queue names.
    pub fn resources(&self) -> &BTreeSet<Arc<str>> {
        &self.resources
    }

    /// All that is wrong with the queues' objects.
    pub fn warnings(&self) -> &[(Dialect, ObjectRef, Warning)] {
        &self.warnings
    }

    /// The queue of this name.
    pub fn find(&self, dialect: Dialect, name: &str) -> Option<usize> {
        self.by_name[dialect as usize].get(name).copied()
    }

    /// A queue and those above it.
    pub fn upward(&self, index: usize) -> impl Iterator<Item = &Branch> {
        std::iter::successors(self.branches.get(index), |branch| self.branches.get(branch.parent?))
    }

    pub(super) fn has_any_of(&self, dialect: Dialect) -> bool {
        !self.by_name[dialect as usize].is_empty()
    }

    fn push(&mut self, queue: Arc<Queue>) -> usize {
        let is_outside = queue.dialect == Dialect::Koordinator
            && [koordinator::DEFAULT, koordinator::SYSTEM].contains(&&*queue.name);
        self.branches.push(Branch {
            affinity: queue.affinity.clone(),
            queue,
            parent: None,
            children: Vec::new(),
            depth: 0,
            is_outside,
            is_faulty: false,
            obstacle: None,
        });
        self.branches.len() - 1
    }

    fn add(&mut self, queue: Arc<Queue>) {
        let (dialect, name) = (queue.dialect, queue.name.clone());
        if let Some(older) =
            self.find(dialect, &name).and_then(|index| self.branches[index].queue.object.as_ref())
        {
            let claim = if dialect == Dialect::SchedulerPlugins { "namespace" } else { "name" };
            let message = format!("it has no effect, since the older {older} has the same {claim}");
            return self.warn(&queue, Warning::new("DuplicateQueue", message));
        }
        let index = match (dialect, &*name) {
            (Dialect::Volcano, ROOT) | (Dialect::Koordinator, koordinator::ROOT) => Self::ROOT,
            _ if self.branches.len() > MAX_QUEUES => {
                self.warn(
                    &queue,
                    invalid(format!("Lockstep reads at most {MAX_QUEUES} queues, and this is a later one")),
                );
                self.surplus.insert((dialect, name));
                return;
            }
            _ => self.push(queue.clone()),
        };
        for warning in &queue.warnings {
            self.warn(&queue, warning.clone());
        }
        self.by_name[dialect as usize].insert(name, index);
    }

    fn add_built_in(&mut self, args: &ElasticQuotaArgs) {
        if self.has_any_of(Dialect::Koordinator) {
            for (name, max) in
                [(koordinator::DEFAULT, &args.default_max), (koordinator::SYSTEM, &args.system_max)]
            {
                if self.find(Dialect::Koordinator, name).is_none() {
                    let queue = Queue { max: max.clone(), ..Queue::named(Dialect::Koordinator, name) };
                    let index = self.push(Arc::new(queue));
                    self.by_name[Dialect::Koordinator as usize].insert(name.into(), index);
                }
            }
        }
    }

    /// Returns each queue's own fault so far.
    fn name_resources(&mut self) -> BTreeMap<usize, String> {
        let mut faults = BTreeMap::new();
        for (index, Branch { queue, .. }) in self.branches.iter().enumerate() {
            let names = queue.min.keys().chain(queue.max.keys());
            let new: BTreeSet<_> = names.filter(|name| !self.resources.contains(*name)).cloned().collect();
            if self.resources.len() + new.len() > MAX_RESOURCES {
                faults.insert(
                    index,
                    format!("with it, the queues would name more than {MAX_RESOURCES} resources"),
                );
            } else {
                self.resources.extend(new);
            }
            faults.extend(queue.fault.clone().map(|fault| (index, fault)));
        }
        faults
    }

    /// A queue whose parent is missing, in a cycle or too deep goes under the root, so that its pods are still counted.
    fn link(&mut self, faults: &mut BTreeMap<usize, String>) {
        let sum = self.add_sum_of_minimums(faults);
        let mut declared = vec![Self::ROOT; self.branches.len()];
        for (index, Branch { queue, .. }) in self.branches.iter().enumerate().skip(1) {
            if queue.dialect == Dialect::SchedulerPlugins && queue.object.is_some() {
                declared[index] = sum;
            } else if let Some(name) = &queue.parent {
                match self.find(queue.dialect, name).filter(|parent| !self.branches[*parent].is_outside) {
                    Some(parent) => declared[index] = parent,
                    None => _ = faults.insert(index, format!("its parent {} does not exist", quoted(name))),
                }
            }
        }
        for index in 1..self.branches.len() {
            if self.branches[index].is_outside {
                continue;
            }
            let above =
                || std::iter::successors(Some(declared[index]), |own| Some(declared[*own])).take(MAX_DEPTH);
            let mut parent = declared[index];
            if !above().any(|own| own == Self::ROOT) {
                let is_in_a_cycle = above().any(|own| own == index);
                let fault = match is_in_a_cycle {
                    true => "it is its own ancestor".to_owned(),
                    false => format!(
                        "its parents form a cycle, or it is more than {MAX_DEPTH} levels below the root"
                    ),
                };
                faults.insert(index, fault);
                parent = Self::ROOT;
            }
            self.branches[index].parent = Some(parent);
            self.branches[parent].children.push(index);
        }
    }

    /// Returns its index.
    fn add_sum_of_minimums(&mut self, faults: &BTreeMap<usize, String>) -> usize {
        if !self.has_any_of(Dialect::SchedulerPlugins) {
            return Self::ROOT;
        }
        let mut sum = Amounts::new();
        for index in
            self.by_name[Dialect::SchedulerPlugins as usize].values().filter(|own| !faults.contains_key(own))
        {
            for (name, min) in &self.branches[*index].queue.min {
                let total = sum.entry(name.clone()).or_default();
                *total = total.saturating_add(*min);
            }
        }
        let named = Queue::named(Dialect::SchedulerPlugins, SUM_OF_MINIMUMS);
        self.push(Arc::new(Queue { min: sum.clone(), max: sum, ..named }))
    }

    /// Hands depth, faults, states and affinity down from each queue without a parent.
    fn inherit(&mut self, faults: &BTreeMap<usize, String>) {
        let mut open: Vec<_> =
            (0..self.branches.len()).filter(|own| self.branches[*own].parent.is_none()).collect();
        while let Some(index) = open.pop() {
            let mut own = self.branches[index].clone();
            let (queue, name) = (own.queue.clone(), &own.queue.name);
            own.obstacle = match (faults.get(&index), &queue.closed_as) {
                (Some(fault), _) => Some(format!("queue {name} is unusable: {fault}").into()),
                (None, Some(state)) => {
                    Some(format!("queue {name} is not open: its state is {}", quoted(state)).into())
                }
                (None, None) => None,
            };
            if let Some(fault) = faults.get(&index) {
                own.is_faulty = true;
                self.warn(&queue, invalid(fault.clone()));
            }
            // Volcano's root says nothing about the queues of other dialects.
            let parent = own.parent.map(|parent| &self.branches[parent]);
            own.depth = parent.map_or(0, |parent| parent.depth + 1);
            if let Some(parent) = parent.filter(|parent| parent.queue.dialect == queue.dialect) {
                own.is_faulty |= parent.is_faulty;
                own.obstacle = own.obstacle.or(parent.obstacle.clone());
                own.affinity = own.affinity.or(parent.affinity.clone());
            }
            own.children.sort_by_key(|child| {
                (&self.branches[*child].queue.name, self.branches[*child].queue.dialect)
            });
            open.extend(&own.children);
            self.branches[index] = own;
        }
    }

    /// A quota that has the name of the namespace that it is in comes before those that list the namespace.
    fn assign_namespaces(&mut self) {
        let queues: Vec<_> = self.branches.iter().map(|branch| branch.queue.clone()).enumerate().collect();
        for (index, queue) in queues.iter().filter(|(_, queue)| queue.dialect == Dialect::Koordinator) {
            if queue.object.as_ref().is_some_and(|object| object.namespace == object.name) {
                self.by_namespace.insert(queue.name.clone(), *index);
            }
        }
        for (index, queue) in &queues {
            for namespace in &queue.namespaces {
                let owner = *self.by_namespace.entry(namespace.clone()).or_insert(*index);
                if owner != *index {
                    let (namespace, owner) = (quoted(namespace), &queues[owner].1.name);
                    let message = format!("it lists the namespace {namespace}, which belongs to {owner}");
                    self.warn(queue, Warning::new("DuplicateQueue", message));
                }
            }
        }
    }

    fn warn_of_mixed_dialects(&mut self) {
        let top = self.branches[Self::ROOT].children.iter().map(|child| self.branches[*child].queue.clone());
        let top: Vec<_> = top.filter(|queue| !queue.is_catch_all()).collect();
        let Some(oldest) = top.iter().min_by_key(|queue| queue.created).map(|queue| queue.dialect) else {
            return;
        };
        for queue in top.iter().filter(|queue| queue.dialect != oldest) {
            let message =
                format!("it shares the cluster with queues of {oldest}, whose weights are on another scale");
            self.warn(queue, Warning::new("MixedQueueDialects", message));
        }
    }

    fn warn(&mut self, queue: &Queue, warning: Warning) {
        self.warnings.extend(queue.object.clone().map(|object| (queue.dialect, object, warning)));
    }
}

fn invalid(fault: String) -> Warning {
    Warning::new("InvalidQueue", format!("{fault}; its pods wait"))
}
