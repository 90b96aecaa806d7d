//! The cluster as the planner sees it: nodes with dense ids, resources in integer columns, and pods that share
//! shapes. It tolerates nodes that others have overfilled, and pods on nodes that it has never seen.

mod budgets;
mod cluster;
mod columns;
mod images;
mod labels;
mod load;
mod maps;
mod network;
mod node;
mod peers;
mod pod;
mod pool;
mod shape;
mod workloads;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use budgets::Budgets;
pub(crate) use cluster::{Cluster, Footprint};
pub(crate) use columns::{Column, ColumnId, Columns};
use foldhash::HashMap;
use images::Images;
use labels::Label;
pub(crate) use labels::{ByLabel, Labels};
pub(crate) use load::{Gauge, Loads, Tracked};
use lockstep_apis::{
    colocation::NodeMetric,
    context::{Content, Kind},
    meta::Key,
    topology::{self, Network},
};
pub(crate) use maps::{change_shelf, set_entry, set_member, tally};
pub(crate) use network::Tree;
pub(crate) use node::{HOSTNAME, NodeChange, NodeId, NodeSpec};
pub(crate) use peers::{Peers, Query, QueryId, TermId};
pub(crate) use pod::{Common, Member, Place, Pod, PodId, Pods, Refusal, STUCK_AFTER, Start, Wait};
use pool::Pool;
pub(crate) use shape::{Shape, ShapeId, Shapes};
pub(crate) use workloads::Workloads;

use crate::{
    arena::{Id, Shared},
    gang::GroupId,
    plugins::{Profile, Profiles},
    storage::Storage,
};

/// Everything that a trial reads.
#[derive(Clone)]
pub(crate) struct Model {
    pub cluster: Cluster,
    pub shapes: Shapes,
    pub pods: Pods,
    pub common: Common,
    pub profiles: Profiles,
    pub peers: Peers,
    pub workloads: Workloads,
    pub storage: Storage,
    pub budgets: Budgets,
    pub network: Option<Arc<Network>>,
    /// For each name that peers in the network share, how many of them each node has.
    pub network_peers: HashMap<Arc<str>, HashMap<NodeId, u32>>,
    /// The unbound pods for which another scheduler is making room.
    pub nominees: BTreeSet<PodId>,
    /// Those for which we are.
    pub own_nominees: BTreeMap<PodId, Nominee>,
    /// Why a kind of object cannot be read.
    pub unreadable: BTreeMap<Kind, String>,
    /// What has changed since sleepers were last woken, beside the room on nodes.
    pub changed: BTreeSet<Topic>,
    /// Sorted.
    residents: Vec<Shared<Vec<PodId>>>,
    /// How many seated pods have each priority.
    priorities: HashMap<i32, u32>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Nominee {
    pub node: NodeId,
    pub group: GroupId,
    /// That at which its group preempts, which a PodGroup may set.
    pub priority: i32,
}

/// Something on which cross-node filters depend, and for which a group can wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Topic {
    /// The pods that match a query.
    Matches(QueryId),
    /// The pods that have a term.
    Carriers(TermId),
    /// Claims, volumes, drivers, and the pods that use them.
    Storage,
    /// Nodes' labels and taints, namespaces, the selectors of Services and controllers, and nominations.
    Layout,
}

impl Model {
    pub(crate) fn new(config: &lockstep_apis::config::SchedulerConfig) -> Self {
        let mut cluster = Cluster::new(config);
        Self {
            profiles: Profiles::new(config, &mut cluster.columns),
            cluster,
            shapes: Shapes::default(),
            pods: Pods::default(),
            common: Common::default(),
            peers: Peers::default(),
            workloads: Workloads::default(),
            storage: Storage::default(),
            budgets: Budgets::default(),
            network: None,
            network_peers: HashMap::default(),
            nominees: BTreeSet::new(),
            own_nominees: BTreeMap::new(),
            unreadable: BTreeMap::new(),
            changed: BTreeSet::new(),
            residents: Vec::new(),
            priorities: HashMap::default(),
        }
    }

    pub(crate) fn profile_of(&self, pod: PodId) -> &Profile {
        &self.profiles[self.shapes[self.pods[pod].shape].profile]
    }

    /// The requests of a shape that must be free on a node.
    pub(crate) fn amounts(&self, shape: ShapeId) -> Vec<(ColumnId, i64)> {
        self.profiles[self.shapes[shape].profile].amounts(&self.shapes[shape], &self.cluster.columns)
    }

    /// The pods that are seated on a node.
    pub(crate) fn residents(&self, node: NodeId) -> impl Iterator<Item = PodId> {
        self.residents.get(node.index()).into_iter().flat_map(|pods| pods.iter().copied())
    }

    pub(crate) fn has_pod_below(&self, priority: i32) -> bool {
        self.priorities.keys().any(|own| *own < priority)
    }

    /// Makes a pod take its room on a node, and count there for other pods and for volumes.
    pub(crate) fn seat(&mut self, id: PodId, node: NodeId) {
        self.pods.set_seat(id, Some(node));
        self.cluster.claim(node, &self.shapes[self.pods[id].shape].footprint);
        self.count(id, node, true);
    }

    /// Undoes [`seat`](Self::seat), and returns the node.
    pub(crate) fn unseat(&mut self, id: PodId) -> Option<NodeId> {
        let node = self.pods.set_seat(id, None)?;
        self.count(id, node, false);
        self.cluster.release(node, &self.shapes[self.pods[id].shape].footprint);
        Some(node)
    }

    /// Moves only the room and the load of a seated pod, which is far cheaper than [`unseat`](Self::unseat).
    pub(crate) fn set_room(&mut self, id: PodId, (node, shape): (NodeId, ShapeId), taken: bool) {
        if self.cluster.loads.is_on() {
            self.cluster.loads.correct(node, &self.pods[id], &self.shapes[shape], taken);
        }
        self.cluster.set_claim(node, &self.shapes[shape].footprint, taken);
    }

    /// Changes a pod's record, and seats it where that then says.
    pub(crate) fn reseat<T>(&mut self, id: PodId, change: impl FnOnce(&mut Pod) -> T) -> T {
        // The empty claim keeps the id of a node that only this pod refers to.
        let old = self.pods.seat(id).inspect(|node| self.cluster.claim(*node, &Footprint::default()));
        self.unseat(id);
        let outcome = change(&mut self.pods[id]);
        self.pods[id].place.node().inspect(|node| self.seat(id, *node));
        old.inspect(|node| self.cluster.release(*node, &Footprint::default()));
        outcome
    }

    /// Promises volumes to the unbound claims of a pod that is about to get this node, and returns those claims.
    pub(crate) fn promise_volumes(&mut self, id: PodId, node: NodeId) -> Vec<Key> {
        let mounts = &self.pods[id].mounts;
        match self.cluster.spec(node) {
            Some(node) if !mounts.is_empty() && self.profile_of(id).volume_timeout.is_some() => {
                self.storage.promise(mounts, node)
            }
            _ => Vec::new(),
        }
    }

    /// The node that a nominee is headed for, if that exists.
    pub(crate) fn nominated_node(&self, id: PodId) -> Option<NodeId> {
        let node = self.cluster.find(self.pods[id].nomination()?)?;
        self.cluster.spec(node).map(|_| node)
    }

    /// Takes in an object, or takes it out again.
    pub(crate) fn set_object(&mut self, kind: Kind, key: &Key, content: &Content, present: bool) {
        let topic = match content {
            Content::Namespace(labels) => {
                let labels = present.then(|| Labels::new(labels.clone(), None, &mut self.cluster.labels));
                self.peers.set_namespace(&key.name, labels);
                Topic::Layout
            }
            Content::Selector(selector) => {
                self.workloads.set(kind, key, selector, present);
                Topic::Layout
            }
            Content::Budget(budget) => return self.budgets.set(key, budget, present),
            Content::Metric(metric) => return self.set_metric(&key.name, present.then_some(metric)),
            Content::Network(_) if &*key.name != topology::NAME => return,
            Content::Network(network) => {
                self.network = present.then(|| network.clone());
                Topic::Layout
            }
            Content::Claim(_)
            | Content::Volume(_)
            | Content::StorageClass(_)
            | Content::CsiNode(_)
            | Content::CsiDriver(_)
            | Content::Capacity(_)
            | Content::Attachment(_) => {
                self.storage.set(key, content, present);
                Topic::Storage
            }
        };
        self.changed.insert(topic);
    }

    fn set_metric(&mut self, name: &Arc<str>, metric: Option<&Arc<NodeMetric>>) {
        let node = self.cluster.find(name);
        let residents: Vec<_> =
            node.into_iter().flat_map(|node| self.residents(node).map(move |id| (node, id))).collect();
        let correct = |this: &mut Self, seated| {
            for &(node, id) in &residents {
                this.cluster.loads.correct(node, &this.pods[id], &this.shapes[this.pods[id].shape], seated);
            }
        };
        correct(self, false);
        self.cluster.set_metric(name, metric);
        correct(self, true);
    }

    fn count(&mut self, id: PodId, node: NodeId, seated: bool) {
        let pod = &self.pods[id];
        self.cluster.loads.correct(node, pod, &self.shapes[pod.shape], seated);
        let residents = columns::row(&mut self.residents, node);
        match residents.binary_search(&id) {
            Ok(index) if !seated => _ = residents.remove(index),
            Err(index) if seated => residents.insert(index, id),
            _ => {}
        }
        self.peers.count(pod, &self.shapes[pod.shape].terms, node, seated, &mut self.changed);
        tally(&mut self.priorities, pod.priority, seated);
        if let Some(name) = &pod.peers {
            change_shelf(&mut self.network_peers, name.clone(), HashMap::is_empty, |nodes| {
                tally(nodes, node, seated)
            });
        }
        if !pod.mounts.is_empty() {
            self.storage.mount(&pod.mounts, node, seated);
            self.changed.insert(Topic::Storage);
        }
    }
}
