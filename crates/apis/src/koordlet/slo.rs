//! The NodeSLO, in which Koordinator's manager sets a node's quality of service.

use kube::core::{ApiResource, GroupVersionKind};
use serde::Deserialize;

use super::{KubeQos, Qos, settings::WireCpuQos};
use crate::{classes::Tier, meta::Unreadable, text::quoted};

/// What the agent reads of a NodeSLO. The default is that of a node without one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeSlo {
    /// Whether best-effort pods are to be throttled together by quota, so that they get none of their own.
    pub suppresses_by_quota: bool,
    /// The limits on best-effort pods, if they are enabled.
    pub limits: Option<BestEffortLimits>,
    /// Whether the object exists.
    pub exists: bool,
    /// The group identity of LSE and LSR pods, if it is enabled.
    pub lsr_identity: Option<i8>,
    /// The group identity of LS pods, if it is enabled.
    pub ls_identity: Option<i8>,
    /// The group identity of BE pods, if it is enabled.
    pub be_identity: Option<i8>,
    /// Processes outside Kubernetes that get a class.
    pub host_applications: Vec<HostApplication>,
    /// A description of each part that was invalid and left out.
    pub faults: Vec<String>,
}

/// When best-effort pods must give way, in percent of the node's capacity. A mechanism with an illegal setting is off.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BestEffortLimits {
    /// The node's CPU usage above which best-effort pods are suppressed.
    pub cpu_threshold: Option<u8>,
    /// The CPU that best-effort pods keep in any case.
    pub cpu_minimum: u8,
    /// The node's memory usage at which eviction starts, and the usage at which it stops.
    pub memory_bounds: Option<(u8, u8)>,
}

/// A cgroup that belongs to no pod.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostApplication {
    /// Its name.
    pub name: String,
    /// Its priority class, if it has one.
    pub tier: Option<Tier>,
    /// Its class.
    pub qos: Qos,
    /// Where `path` starts.
    pub base: CgroupBase,
    /// Its cgroup. It is not empty, and no part of it is `.` or `..`.
    pub path: String,
}

/// Where a host application's path starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CgroupBase {
    /// At the root of the hierarchy.
    Root,
    /// Where pods of this class are.
    Pods(KubeQos),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "resourceUsedThresholdWithBE")]
    threshold: Threshold,
    #[serde(rename = "resourceQOSStrategy")]
    strategy: Strategy,
    #[serde(rename = "hostApplications")]
    host_applications: Vec<Application>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Threshold {
    enable: bool,
    cpu_suppress_policy: String,
    cpu_suppress_threshold_percent: Option<i64>,
    cpu_suppress_min_percent: Option<i64>,
    memory_evict_threshold_percent: Option<i64>,
    memory_evict_lower_percent: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strategy {
    policies: Policies,
    lsr_class: Class,
    ls_class: Class,
    be_class: Class,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Policies {
    cpu_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Class {
    #[serde(rename = "cpuQOS")]
    cpu_qos: WireCpuQos,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Application {
    name: String,
    priority: String,
    qos: String,
    cgroup_path: Option<CgroupPath>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CgroupPath {
    base: String,
    parent_dir: String,
    relative_path: String,
}

impl NodeSlo {
    /// The kind, which is cluster-scoped and named after its node.
    pub fn api_resource() -> ApiResource {
        let kind = GroupVersionKind::gvk("slo.koordinator.sh", "v1alpha1", "NodeSLO");
        ApiResource::from_gvk_with_plural(&kind, "nodeslos")
    }

    /// Reads a NodeSLO as the API server sends it.
    pub fn from_json(json: &str) -> Result<Self, Unreadable> {
        let Spec { threshold, strategy, host_applications } = serde_json::from_str::<Wire>(json)?.spec;
        let mut faults = Vec::new();
        let limits = threshold.enable.then(|| threshold.check(&mut faults));
        let by_identity = matches!(strategy.policies.cpu_policy.as_str(), "" | "groupIdentity");
        let mut identity = |field: &str, class: Class, default: i8| match class.cpu_qos.check() {
            Ok(qos) if qos.enable && by_identity => Some(qos.group_identity.unwrap_or(default)),
            Ok(_) => None,
            Err(fault) => {
                faults.push(format!("resourceQOSStrategy.{field}.cpuQOS.{fault}"));
                None
            }
        };
        let lsr_identity = identity("lsrClass", strategy.lsr_class, 2);
        let ls_identity = identity("lsClass", strategy.ls_class, 2);
        let be_identity = identity("beClass", strategy.be_class, -1);
        let mut valid_applications = Vec::new();
        for wire in host_applications {
            match wire.check() {
                Ok(application) => valid_applications.push(application),
                Err(fault) => faults.push(format!("host application {}: {fault}", quoted(&wire.name))),
            }
        }
        Ok(Self {
            suppresses_by_quota: limits.is_some_and(|limits| limits.cpu_threshold.is_some())
                && threshold.cpu_suppress_policy == "cfsQuota",
            limits,
            exists: true,
            lsr_identity,
            ls_identity,
            be_identity,
            host_applications: valid_applications,
            faults,
        })
    }

    /// Whether any class has a group identity.
    pub fn uses_group_identity(&self) -> bool {
        self.lsr_identity.or(self.ls_identity).or(self.be_identity).is_some()
    }
}

impl Threshold {
    fn check(&self, faults: &mut Vec<String>) -> BestEffortLimits {
        let mut fault = |text: String| faults.push(format!("resourceUsedThresholdWithBE.{text}"));
        let mut percent = |field: &str, value: i64| {
            let percent = u8::try_from(value).ok().filter(|percent| *percent <= 100);
            if percent.is_none() {
                fault(format!("{field} is {value}, but must be from 0 to 100"));
            }
            percent
        };
        let cpu_threshold =
            percent("cpuSuppressThresholdPercent", self.cpu_suppress_threshold_percent.unwrap_or(65));
        let cpu_minimum = percent("cpuSuppressMinPercent", self.cpu_suppress_min_percent.unwrap_or(0));
        let upper = percent("memoryEvictThresholdPercent", self.memory_evict_threshold_percent.unwrap_or(70));
        let lower = match self.memory_evict_lower_percent {
            Some(lower) => percent("memoryEvictLowerPercent", lower),
            None => upper.map(|upper| upper.saturating_sub(2)),
        };
        if upper.zip(lower).is_some_and(|(upper, lower)| lower >= upper) {
            fault(
                "memoryEvictLowerPercent is not below memoryEvictThresholdPercent, so no pod is evicted"
                    .into(),
            );
        }
        if !matches!(self.cpu_suppress_policy.as_str(), "" | "cpuset" | "cfsQuota") {
            fault(format!(
                "cpuSuppressPolicy {} is unknown, so cpuset applies",
                quoted(&self.cpu_suppress_policy)
            ));
        }
        BestEffortLimits {
            cpu_threshold,
            cpu_minimum: cpu_minimum.unwrap_or(0),
            memory_bounds: upper.zip(lower).filter(|(upper, lower)| lower < upper),
        }
    }
}

impl Application {
    fn check(&self) -> Result<HostApplication, String> {
        let qos = Qos::from_name(&self.qos);
        let (base, parent, name) = match &self.cgroup_path {
            Some(path) => (path.base.as_str(), path.parent_dir.as_str(), &path.relative_path),
            None if qos == Qos::Be => ("", "host-best-effort", &self.name),
            None => ("", "host-latency-sensitive", &self.name),
        };
        let base = match base {
            "" | "CgroupRoot" => CgroupBase::Root,
            "Kubepods" => CgroupBase::Pods(KubeQos::Guaranteed),
            "KubepodsBurstable" => CgroupBase::Pods(KubeQos::Burstable),
            "KubepodsBesteffort" => CgroupBase::Pods(KubeQos::BestEffort),
            other => return Err(format!("cgroupPath.base {} is unknown", quoted(other))),
        };
        let parts: Vec<_> =
            parent.split('/').chain(name.split('/')).filter(|part| !matches!(*part, "" | ".")).collect();
        if parts.is_empty() || parts.contains(&"..") {
            return Err("cgroupPath must name a cgroup below its base".into());
        }
        Ok(HostApplication {
            name: self.name.clone(),
            tier: Tier::from_name(&self.priority),
            qos,
            base,
            path: parts.join("/"),
        })
    }
}
