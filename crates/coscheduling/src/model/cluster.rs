//! The nodes, and the room that is taken on each.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use foldhash::HashMap;
use jiff::Timestamp;
use lockstep_apis::{colocation::NodeMetric, config::SchedulerConfig, node::Node, pod::HostPort};

use super::{
    ColumnId, Columns, Images, Label, Labels, Loads, NodeChange, NodeId, NodeSpec, Pool, columns::row, tally,
};
use crate::arena::{Arena, Id};

/// A cache that is further behind than this looks at every node.
const JOURNAL_LENGTH: usize = 1024;

/// The room that a pod or a hold takes on one node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Footprint {
    /// Positive amounts. A pod's include one pod slot.
    pub amounts: Vec<(ColumnId, i64)>,
    /// CPU and memory as scoring counts them.
    pub scored: [i64; 2],
    pub ports: Vec<HostPort>,
    /// What a pod is expected to use, in each lane of [`Loads`].
    pub load: Vec<i64>,
}

impl Footprint {
    pub(crate) fn amount(&self, column: ColumnId) -> i64 {
        self.amounts.iter().find(|(own, _)| *own == column).map_or(0, |(_, amount)| *amount)
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Cluster {
    pub columns: Columns,
    pub loads: Loads,
    slots: Arena<NodeId, Slot>,
    by_name: HashMap<Arc<str>, NodeId>,
    pub images: Images,
    /// Those of pods and namespaces too.
    pub labels: Pool<Label>,
    node_count: usize,
    /// How many nodes have each label.
    label_keys: HashMap<Box<str>, u32>,
    scored: Vec<[i128; 2]>,
    claims: Vec<usize>,
    /// Ticks with every change, those of trials included, so that caches can tell what to redo.
    version: u64,
    changed_at: Vec<u64>,
    spec_changed_at: Vec<u64>,
    /// The version and node of the latest changes. Of several in a row to one node it has the last.
    journal: VecDeque<(u64, NodeId)>,
    /// The version of the last change that the journal has dropped.
    forgotten_at: u64,
    labels_changed_at: u64,
    /// An image's score depends on the share of all nodes that have it.
    all_changed_at: u64,
}

/// A node's id stays taken while the node exists or anything claims room on it.
#[derive(Debug, Clone)]
struct Slot {
    name: Arc<str>,
    spec: Option<NodeSpec>,
    ports: BTreeMap<i32, Vec<HostPort>>,
}

impl Cluster {
    pub(super) fn new(config: &SchedulerConfig) -> Self {
        Self { loads: Loads::new(config), ..Self::default() }
    }

    /// One more than the highest node id ever used.
    pub(crate) fn width(&self) -> usize {
        self.changed_at.len()
    }

    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn changed_at(&self) -> &[u64] {
        &self.changed_at
    }

    /// The nodes that have changed since a version, in no order.
    pub(crate) fn changed_since(&self, since: u64) -> impl Iterator<Item = NodeId> {
        let all = self.all_changed_at > since;
        let is_in_journal = !all && self.forgotten_at <= since;
        let recent =
            self.journal.iter().rev().take_while(move |(version, _)| is_in_journal && *version > since);
        let recent = recent.filter(|(version, node)| self.changed_at[node.index()] == *version);
        let scanned = if is_in_journal { &[][..] } else { &self.changed_at };
        let scanned = scanned.iter().enumerate().filter(move |(_, changed)| all || **changed > since);
        recent.map(|(_, node)| *node).chain(scanned.map(|(index, _)| NodeId::new(index)))
    }

    /// When a node last came, went or changed its labels.
    pub(crate) fn labels_changed_at(&self) -> u64 {
        self.labels_changed_at
    }

    pub(crate) fn has_label(&self, key: &str) -> bool {
        self.label_keys.contains_key(key)
    }

    pub(crate) fn node_count(&self) -> usize {
        self.node_count
    }

    pub(crate) fn spec_changed_at(&self, node: NodeId) -> u64 {
        self.spec_changed_at[node.index()]
    }

    pub(crate) fn find(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn name(&self, node: NodeId) -> &Arc<str> {
        &self.slots[node].name
    }

    pub(crate) fn spec(&self, node: NodeId) -> Option<&NodeSpec> {
        self.slots.get(node)?.spec.as_ref()
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = (NodeId, &NodeSpec)> {
        self.slots.iter().filter_map(|(id, slot)| Some((id, slot.spec.as_ref()?)))
    }

    /// The sum of one entry of the footprints' `scored`.
    pub(crate) fn scored(&self, node: NodeId, entry: usize) -> i64 {
        i64::try_from(self.scored[node.index()][entry]).unwrap_or(i64::MAX)
    }

    pub(crate) fn ports(&self, node: NodeId) -> impl Iterator<Item = &HostPort> {
        self.slots[node].ports.values().flatten()
    }

    pub(crate) fn port_is_taken(&self, node: NodeId, wanted: &HostPort) -> bool {
        self.slots[node]
            .ports
            .get(&wanted.port)
            .is_some_and(|taken| taken.iter().any(|own| own.conflicts_with(wanted)))
    }

    /// The id for a node's name, whether or not the node exists. The caller must then claim room on it.
    pub(crate) fn id_for(&mut self, name: &Arc<str>) -> NodeId {
        self.find(name).unwrap_or_else(|| {
            let node = self.slots.insert(Slot { name: name.clone(), spec: None, ports: BTreeMap::new() });
            self.by_name.insert(name.clone(), node);
            row(&mut self.scored, node);
            row(&mut self.claims, node);
            row(&mut self.changed_at, node);
            row(&mut self.spec_changed_at, node);
            self.loads.attach(node, name);
            node
        })
    }

    pub(crate) fn apply_node(&mut self, mut node: Node) -> (NodeId, NodeChange) {
        let id = self.id_for(&node.name);
        if self.images.set(id, &node.images) {
            self.touch(id);
            self.all_changed_at = self.version;
        }
        let old = self.slots[id].spec.as_ref().map(|old| &old.labels);
        let labels = Labels::new(std::mem::take(&mut node.labels), old, &mut self.labels);
        let spec = NodeSpec::new(node, labels);
        let change = self.spec(id).map_or(NodeChange::ADDED, |old| spec.change_from(old));
        if change != NodeChange::NONE {
            self.set_spec(id, Some(spec));
        }
        (id, change)
    }

    pub(crate) fn remove_node(&mut self, node: NodeId) {
        self.set_spec(node, None);
        self.images.set(node, &BTreeMap::new());
        self.free_if_unused(node);
    }

    /// No pod's correction may be in force on that node.
    pub(super) fn set_metric(&mut self, name: &Arc<str>, metric: Option<&Arc<NodeMetric>>) {
        self.loads.set_metric(name, metric);
        if let Some(node) = self.find(name) {
            self.loads.attach(node, name);
            self.touch(node);
        }
    }

    /// Returns a node whose report is new, gone or has just expired.
    pub(crate) fn review_next_load(&mut self, now: Timestamp) -> Option<NodeId> {
        self.loads.review_next(now).inspect(|node| self.touch(*node))
    }

    /// Treats every node as one without a report, or no longer.
    pub(crate) fn ignore_load(&mut self, is_ignored: bool) {
        if self.loads.is_on() && self.width() > 0 {
            self.loads.is_ignored = is_ignored;
            self.touch(NodeId::new(0));
            self.all_changed_at = self.version;
        }
    }

    pub(crate) fn claim(&mut self, node: NodeId, footprint: &Footprint) {
        self.add(node, footprint, 1);
        self.claims[node.index()] += 1;
        for port in &footprint.ports {
            self.slots[node].ports.entry(port.port).or_default().push(port.clone());
        }
    }

    pub(crate) fn release(&mut self, node: NodeId, footprint: &Footprint) {
        self.add(node, footprint, -1);
        self.claims[node.index()] -= 1;
        for port in &footprint.ports {
            let slot = &mut self.slots[node];
            let taken = slot.ports.entry(port.port).or_default();
            if let Some(index) = taken.iter().position(|own| own == port) {
                taken.swap_remove(index);
            }
            if taken.is_empty() {
                slot.ports.remove(&port.port);
            }
        }
        self.free_if_unused(node);
    }

    pub(crate) fn set_claim(&mut self, node: NodeId, footprint: &Footprint, claimed: bool) {
        if claimed { self.claim(node, footprint) } else { self.release(node, footprint) }
    }

    /// Keeps room for a nominated pod, or gives it back. Filters count it, and scores do not.
    pub(crate) fn set_aside(&mut self, node: NodeId, footprint: &Footprint, aside: bool) {
        for (column, amount) in &footprint.amounts {
            self.columns.add_nominated(*column, node, i128::from(if aside { *amount } else { -amount }));
        }
        self.set_claim(node, &Footprint { scored: [0; 2], ..footprint.clone() }, aside);
    }

    fn add(&mut self, node: NodeId, footprint: &Footprint, sign: i128) {
        for (column, amount) in &footprint.amounts {
            self.columns.add_requested(*column, node, sign * i128::from(*amount));
        }
        for (sum, amount) in self.scored[node.index()].iter_mut().zip(footprint.scored) {
            *sum += sign * i128::from(amount);
        }
        self.loads.add(node, &footprint.load, sign);
        self.touch(node);
    }

    fn set_spec(&mut self, node: NodeId, spec: Option<NodeSpec>) {
        for (name, _) in self.slots[node].spec.iter().flat_map(|old| old.allocatable.iter()) {
            if let Some(column) = self.columns.find(name) {
                self.columns.set_allocatable(column, node, 0);
                self.columns.release(column);
            }
        }
        for (name, amount) in spec.iter().flat_map(|new| new.allocatable.iter()) {
            let column = self.columns.acquire(name);
            self.columns.set_allocatable(column, node, amount);
        }
        self.touch(node);
        let old = std::mem::replace(&mut self.slots[node].spec, spec);
        let (old, new) =
            (old.as_ref().map(|old| &old.labels), self.slots[node].spec.as_ref().map(|new| &new.labels));
        if old != new {
            for (labels, added) in [(old, false), (new, true)] {
                let labels = labels.into_iter().flat_map(Labels::iter);
                labels.for_each(|(key, _)| tally(&mut self.label_keys, key.into(), added));
            }
            self.labels_changed_at = self.version;
        }
        if old.is_some() != new.is_some() {
            self.node_count = self.node_count + usize::from(new.is_some()) - usize::from(old.is_some());
            if !self.images.is_empty() {
                self.all_changed_at = self.version;
            }
        }
        self.spec_changed_at[node.index()] = self.version;
    }

    fn touch(&mut self, node: NodeId) {
        self.version += 1;
        self.changed_at[node.index()] = self.version;
        match self.journal.back_mut() {
            Some((version, last)) if *last == node => *version = self.version,
            _ => self.journal.push_back((self.version, node)),
        }
        if self.journal.len() > JOURNAL_LENGTH
            && let Some((version, _)) = self.journal.pop_front()
        {
            self.forgotten_at = version;
        }
    }

    fn free_if_unused(&mut self, node: NodeId) {
        if self.claims[node.index()] == 0 && self.slots[node].spec.is_none() {
            self.by_name.remove(&self.slots.remove(node).name);
            self.loads.reviews.cancel(node);
        }
    }
}
