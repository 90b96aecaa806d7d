//! How kubelet and runtimes name the cgroups of classes, pods and containers.

use lockstep_apis::koordlet::{CgroupBase, HostApplication, KubeQos};

use super::{CgroupPath, path};

/// In order of preference. The last two are those of kind and of other nodes inside containers.
const USUAL_ROOTS: [&str; 4] =
    ["kubepods.slice", "kubepods", "kubelet.slice/kubelet-kubepods.slice", "kubelet/kubepods"];

/// The cgroup that holds all pods. Its name tells the driver.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Layout(CgroupPath);

impl Layout {
    pub(super) fn usual() -> impl Iterator<Item = Self> {
        USUAL_ROOTS.into_iter().filter_map(|root| CgroupPath::default().join(root)).map(Self)
    }

    /// The layout that has this pod's cgroup in it.
    pub(super) fn around(pod: &CgroupPath) -> Option<Self> {
        let parent = pod.parent()?;
        let root =
            if Self::kube_qos(parent.name()) == KubeQos::Guaranteed { parent } else { parent.parent()? };
        root.name().contains("kubepods").then_some(Self(root))
    }

    /// The class of a pod, from the parent cgroup that its runtime reports.
    pub(crate) fn kube_qos(cgroup_parent: &str) -> KubeQos {
        path::kube_qos(cgroup_parent)
    }

    pub(super) fn root(&self) -> &CgroupPath {
        &self.0
    }

    /// The cgroup that holds the pods of a class.
    pub(crate) fn class(&self, qos: KubeQos) -> Option<CgroupPath> {
        match qos {
            KubeQos::Guaranteed => Some(self.0.clone()),
            KubeQos::Burstable => child(&self.0, "burstable"),
            KubeQos::BestEffort => child(&self.0, "besteffort"),
        }
    }

    pub(crate) fn pod(&self, qos: KubeQos, uid: &str) -> Option<CgroupPath> {
        if uid.contains('/') {
            return None;
        }
        child(&self.class(qos)?, &format!("pod{uid}"))
    }

    pub(crate) fn host_application(&self, application: &HostApplication) -> Option<CgroupPath> {
        match application.base {
            CgroupBase::Root => CgroupPath::default().join(&application.path),
            CgroupBase::Pods(class) => self.class(class)?.join(&application.path),
        }
    }
}

fn child(parent: &CgroupPath, name: &str) -> Option<CgroupPath> {
    match parent.name().strip_suffix(".slice") {
        Some(stem) => parent.join(&format!("{stem}-{}.slice", name.replace('-', "_"))),
        None => parent.join(name),
    }
}

/// Whether a child of a pod's cgroup is the container with this id: `ID`, `crio-ID`, `cri-containerd-ID.scope`
/// and so on, but not CRI-O's monitor of it.
pub(crate) fn is_container(child: &CgroupPath, id: &str) -> bool {
    let name = child.name();
    let prefix = name.strip_suffix(".scope").unwrap_or(name).strip_suffix(id);
    prefix.is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('-') && !prefix.contains("conmon"))
}
