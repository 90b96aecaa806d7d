//! What hooks see of the node: a snapshot, in which `None` means "not known yet".

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use lockstep_apis::{
    koordlet::{CpuSet, NodeSlo, Qos},
    meta::Uid,
};

use super::{Cache, Pinning, pinning};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct NodeView {
    pub slo: Option<Arc<NodeSlo>>,
    /// 1 on a node without the annotation.
    pub cpu_ratio: Option<f64>,
    pub online_cpus: Option<CpuSet>,
    pub pools: Option<Pools>,
    pub has_group_identity: bool,
    /// Whether the besteffort cgroup may have a quota. It stays true for a moment after suppression by quota ends.
    pub class_has_quota: bool,
}

/// The CPUs that are left for pods without their own.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Pools {
    pub shared: CpuSet,
    /// Also has the CPUs of pinned pods other than LSE ones.
    pub best_effort: CpuSet,
    /// What kubelet gives a container that it does not pin.
    pub unpinned: CpuSet,
    pub system: Option<CpuSet>,
    pub numa_nodes: BTreeMap<u32, CpuSet>,
    pub kubelet_is_static: bool,
    /// What became of each pod's request for CPUs of its own.
    pub pinnings: HashMap<Uid, Pinning>,
}

impl NodeView {
    pub(super) fn of(cache: &Cache) -> Self {
        Self {
            slo: cache.slo.clone(),
            cpu_ratio: cache.node.as_ref().map(|node| node.cpu_ratio.unwrap_or(1.0)),
            online_cpus: cache.topology.as_ref().map(|topology| topology.online.clone()),
            pools: Pools::of(cache),
            has_group_identity: cache.has_group_identity,
            class_has_quota: cache.class_has_quota,
        }
    }

    pub(crate) fn pinning_of(&self, pod: &str) -> Option<&Pinning> {
        self.pools.as_ref()?.pinnings.get(pod)
    }
}

impl Pools {
    fn of(cache: &Cache) -> Option<Self> {
        let (topology, kubelet) = (cache.topology.as_ref()?, cache.cpu_manager.as_ref()?);
        let node = cache.node.as_ref()?;
        if !cache.pods_listed {
            return None;
        }

        // kubelet also pins Guaranteed pods whose CPUs are ours to choose, and that we then move.
        let is_ours = |uid: &str| cache.pods.get(uid).is_some_and(|pod| pinning::is_moved(pod));
        let by_kubelet = kubelet.pinned.iter().filter(|(uid, _)| !is_ours(uid)).map(|(_, cpus)| cpus);
        let exclusive =
            node.system_cpus.iter().filter(|system| system.exclusive).map(|system| &system.cpuset);
        let taken = by_kubelet.chain(exclusive).chain(&node.reserved_cpus);
        let mut shared = taken.fold(topology.online.clone(), |left, cpus| left.without(cpus));

        let mut best_effort = shared.clone();
        let pinnings = pinning::grant(cache, kubelet, &topology.online, &mut shared);
        for (uid, pinning) in &pinnings {
            if let Pinning::Granted(cpus) = pinning
                && cache.pods.get(uid).is_some_and(|pod| pod.settings.qos == Qos::Lse)
            {
                best_effort = best_effort.without(cpus);
            }
        }
        Some(Self {
            shared,
            best_effort,
            unpinned: kubelet.pinned.values().fold(topology.online.clone(), |left, cpus| left.without(cpus)),
            system: node.system_cpus.as_ref().map(|system| system.cpuset.intersection(&topology.online)),
            numa_nodes: topology.numa_nodes.clone(),
            kubelet_is_static: kubelet.is_static,
            pinnings,
        })
    }

    pub(crate) fn cpus_of(&self, numa_nodes: &[u32]) -> CpuSet {
        numa_nodes
            .iter()
            .filter_map(|node| self.numa_nodes.get(node))
            .fold(CpuSet::default(), |all, cpus| all.union(cpus))
    }
}
