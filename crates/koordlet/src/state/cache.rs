//! The facts, as they arrive from the API server, the runtime and the host.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use lockstep_apis::{
    colocation::{CollectPolicy, Load},
    koordlet::{CpuSet, NodePod, NodeSettings, NodeSlo, SystemCpus},
    meta::{ObjectRef, Uid},
};

use crate::host::{CpuManager, Topology};

/// Ten times what kubelet is tested with.
const MAX_PODS: usize = 5000;
const MAX_STATIC_PODS: usize = 256;
/// Smaller changes of the ratio are noise, and would rewrite every quota. The margin absorbs rounding.
const MIN_RATIO_CHANGE: f64 = 0.01 - 1e-9;

pub(crate) enum Update {
    PodsListing,
    Pod(Arc<NodePod>),
    /// The last readable state stays, here and for the two kinds below.
    PodUnreadable(Uid),
    PodDeleted(Uid),
    PodsListed,
    Node(NodeSettings),
    NodeListed,
    NodeSloListing,
    NodeSlo(NodeSlo),
    NodeSloUnreadable,
    NodeSloListed,
    /// The kind cannot be read. What is known stays; otherwise the defaults apply.
    NodeSloUnavailable,
    MetricListing,
    Metric(Option<MetricSpec>),
    MetricUnreadable,
    MetricListed,
    /// Whether the besteffort cgroup may have a quota.
    ClassHasQuota(bool),
    /// The runtime has a static pod with this name and UID.
    StaticPod(ObjectRef),
    Topology(Topology),
    /// `None` if kubelet's state is nowhere to be found.
    CpuManager(Option<CpuManager>),
    HasGroupIdentity(bool),
}

/// What the node's NodeMetric asks for.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct MetricSpec {
    pub name: Arc<str>,
    pub uid: Uid,
    pub policy: CollectPolicy,
}

/// The Node's size, and the last valid value of each of its annotations.
#[derive(Default)]
pub(super) struct Node {
    pub cpu_ratio: Option<f64>,
    pub reserved_cpus: Option<CpuSet>,
    pub system_cpus: Option<SystemCpus>,
    pub capacity: Load,
    pub kubelet_reservation: Load,
    pub reservation: Option<Load>,
}

#[derive(Default)]
pub(super) struct Cache {
    pub pods: HashMap<Uid, Arc<NodePod>>,
    pub pods_listed: bool,
    /// The pods that name CPUs of their own, or once did.
    pub pinned_pods: HashSet<Uid>,
    /// During a list, the pods that it has not shown yet.
    unconfirmed: HashSet<Uid>,
    /// A mirror pod's annotation has its static pod's UID too, but anybody can write that one.
    static_pods: Vec<ObjectRef>,
    pub node: Option<Node>,
    pub slo: Option<Arc<NodeSlo>>,
    slo_unconfirmed: bool,
    pub metric: Option<MetricSpec>,
    metric_unconfirmed: bool,
    pub class_has_quota: bool,
    pub topology: Option<Topology>,
    pub cpu_manager: Option<CpuManager>,
    pub has_group_identity: bool,
}

impl Cache {
    /// Returns the pod whose own cgroups may have to change.
    pub(super) fn update(&mut self, update: Update) -> Option<Uid> {
        self.pinned_pods.retain(|uid| self.pods.contains_key(uid));
        match update {
            Update::PodsListing => self.unconfirmed = self.pods.keys().cloned().collect(),
            Update::Pod(pod) => return self.put_pod(pod),
            Update::PodUnreadable(uid) => _ = self.unconfirmed.remove(&uid),
            Update::PodDeleted(uid) => _ = self.pods.remove(&uid),
            Update::PodsListed => {
                let gone = std::mem::take(&mut self.unconfirmed);
                self.pods.retain(|uid, _| !gone.contains(uid));
                self.pods_listed = true;
            }
            Update::Node(settings) => self.node.get_or_insert_default().take(settings),
            Update::NodeListed => _ = self.node.get_or_insert_default(),
            Update::NodeSloListing => self.slo_unconfirmed = true,
            Update::NodeSlo(slo) => {
                self.slo = Some(Arc::new(slo));
                self.slo_unconfirmed = false;
            }
            Update::NodeSloUnreadable => self.slo_unconfirmed = false,
            Update::NodeSloListed if self.slo_unconfirmed => self.slo = Some(Arc::default()),
            Update::NodeSloListed | Update::NodeSloUnavailable => _ = self.slo.get_or_insert_default(),
            Update::MetricListing => self.metric_unconfirmed = true,
            Update::Metric(spec) => {
                self.metric = spec;
                self.metric_unconfirmed = false;
            }
            Update::MetricUnreadable => self.metric_unconfirmed = false,
            Update::MetricListed if self.metric_unconfirmed => self.metric = None,
            Update::MetricListed => {}
            Update::ClassHasQuota(has) => self.class_has_quota = has,
            Update::StaticPod(pod) => return self.put_static_pod(pod),
            Update::Topology(topology) => self.topology = Some(topology),
            Update::CpuManager(manager) => self.cpu_manager = manager,
            Update::HasGroupIdentity(has) => self.has_group_identity = has,
        }
        None
    }

    fn put_pod(&mut self, pod: Arc<NodePod>) -> Option<Uid> {
        let uid = pod.object.uid.clone();
        self.unconfirmed.remove(&uid);
        // Finished pods pile up, and have neither cgroups nor CPUs.
        if pod.finished {
            self.pods.remove(&uid);
            return None;
        }
        if self.pods.len() >= MAX_PODS && !self.pods.contains_key(&uid) {
            tracing::warn!("not reconciling pod {}: the node has {MAX_PODS} others", pod.object);
            return None;
        }
        if pod.settings.pinned_cpus().is_some() {
            self.pinned_pods.insert(uid.clone());
        }
        let earlier = self.pods.insert(uid.clone(), pod.clone());
        if earlier == Some(pod) { None } else { Some(uid) }
    }

    fn put_static_pod(&mut self, pod: ObjectRef) -> Option<Uid> {
        if self.static_pods.contains(&pod) {
            return None;
        }
        self.static_pods.retain(|known| !same_name(known, &pod));
        if self.static_pods.len() >= MAX_STATIC_PODS {
            self.static_pods.remove(0);
        }
        let mirror = self.mirror_of(&pod).map(|mirror| mirror.uid.clone());
        self.static_pods.push(pod);
        mirror
    }

    pub(super) fn runtime_uid<'a>(&'a self, pod: &'a NodePod) -> Option<&'a Uid> {
        if !pod.is_mirror {
            return Some(&pod.object.uid);
        }
        self.static_pods.iter().find(|known| same_name(known, &pod.object)).map(|known| &known.uid)
    }

    pub(super) fn mirror_of(&self, pod: &ObjectRef) -> Option<&ObjectRef> {
        self.pods
            .values()
            .find(|known| known.is_mirror && same_name(&known.object, pod))
            .map(|known| &known.object)
    }
}

fn same_name(a: &ObjectRef, b: &ObjectRef) -> bool {
    a.name == b.name && a.namespace == b.namespace
}

impl Node {
    fn take(&mut self, settings: NodeSettings) {
        match (settings.cpu_normalization_ratio, self.cpu_ratio) {
            (Ok(Some(new)), Some(old)) if (new - old).abs() < MIN_RATIO_CHANGE => {}
            (Ok(ratio), _) => self.cpu_ratio = ratio,
            (Err(_), _) => {}
        }
        self.reserved_cpus = settings.reserved_cpus.unwrap_or(self.reserved_cpus.take());
        self.system_cpus = settings.system_cpus.unwrap_or(self.system_cpus.take());
        self.reservation = settings.reservation.unwrap_or(self.reservation);
        self.capacity = settings.capacity;
        self.kubelet_reservation = settings.kubelet_reservation;
    }
}
