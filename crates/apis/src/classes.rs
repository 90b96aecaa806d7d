//! The two classes that Koordinator gives a pod: its quality of service, and its priority class.

use std::collections::BTreeMap;

use crate::meta::Metadata;

pub(crate) const QOS_CLASS: &str = "koordinator.sh/qosClass";
const PRIORITY_CLASS: &str = "koordinator.sh/priority-class";

/// Koordinator's quality of service.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Qos {
    /// Latency sensitive, on CPUs that nothing else may use.
    Lse,
    /// Latency sensitive, on CPUs that only best-effort pods share.
    Lsr,
    /// Latency sensitive, on shared CPUs.
    Ls,
    /// Best effort.
    Be,
    /// A system daemon.
    System,
    /// No class, or an unknown one.
    #[default]
    None,
}

impl Qos {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Lse => "LSE",
            Self::Lsr => "LSR",
            Self::Ls => "LS",
            Self::Be => "BE",
            Self::System => "SYSTEM",
            Self::None => "",
        }
    }

    pub(crate) fn from_name(name: &str) -> Self {
        let classes = [Self::Lse, Self::Lsr, Self::Ls, Self::Be, Self::System];
        classes.into_iter().find(|class| class.name() == name).unwrap_or_default()
    }

    pub(crate) fn of_labels(labels: &BTreeMap<String, String>) -> Self {
        labels.get(QOS_CLASS).map_or(Self::None, |name| Self::from_name(name))
    }
}

/// Koordinator's priority class.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Tier {
    /// Services, on the node's own resources.
    #[default]
    Prod,
    /// On resources that services are predicted not to need.
    Mid,
    /// On resources that are idle now.
    Batch,
    /// Below that.
    Free,
}

impl Tier {
    /// Its name in labels and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Prod => "koord-prod",
            Self::Mid => "koord-mid",
            Self::Batch => "koord-batch",
            Self::Free => "koord-free",
        }
    }

    /// Whether its use takes from what can be offered to batch pods.
    pub fn is_above_batch(self) -> bool {
        matches!(self, Self::Prod | Self::Mid)
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        [Self::Prod, Self::Mid, Self::Batch, Self::Free].into_iter().find(|tier| tier.name() == name)
    }

    /// By label, else by priority, else by whether the pod is best-effort.
    pub(crate) fn of_pod(metadata: &Metadata, priority: i32, is_kube_best_effort: bool) -> Self {
        metadata.label(PRIORITY_CLASS).and_then(Self::from_name).unwrap_or_else(|| {
            match (priority, Qos::of_labels(&metadata.labels)) {
                (9000..=9999, _) => Self::Prod,
                (7000..=7999, _) => Self::Mid,
                (5000..=5999, _) => Self::Batch,
                (3000..=3999, _) => Self::Free,
                (_, Qos::Be) => Self::Batch,
                (_, Qos::None) if is_kube_best_effort => Self::Batch,
                _ => Self::Prod,
            }
        })
    }
}
