//! What a pod asks about other pods: to be near them, away from them, or spread among them.

use std::sync::Arc;

use serde::Deserialize;

use crate::{labels::LabelSelector, meta::Metadata};

/// Pods, by their namespaces and labels.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct PodSelector {
    /// Namespaces by name.
    pub namespaces: Vec<Arc<str>>,
    /// Further namespaces, by their labels.
    pub namespace_selector: Option<LabelSelector>,
    /// The pods' labels. `None` matches no pod.
    pub labels: Option<LabelSelector>,
}

impl PodSelector {
    /// The pods of one namespace that have these labels.
    pub fn within(namespace: Arc<str>, labels: Option<LabelSelector>) -> Self {
        Self { namespaces: vec![namespace], namespace_selector: None, labels }
    }
}

/// A term of `podAffinity` or `podAntiAffinity`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct AffinityTerm {
    /// The other pods.
    pub pods: PodSelector,
    /// The node label whose equal values make nodes near each other.
    pub topology_key: Arc<str>,
    /// Whether it keeps away from them.
    pub is_anti: bool,
    /// The weight of a preference. `None` is a requirement.
    pub weight: Option<i32>,
}

impl AffinityTerm {
    /// Whether it is required anti-affinity.
    pub fn repels(&self) -> bool {
        self.is_anti && self.weight.is_none()
    }
}

/// An entry of `topologySpreadConstraints`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SpreadConstraint {
    /// The pods that are counted, `matchLabelKeys` included. `None` in a profile's default, which takes the
    /// selectors of the pod's Services and controller.
    pub pods: Option<PodSelector>,
    /// The node label whose values are the domains.
    pub topology_key: Arc<str>,
    /// How many more pods a domain may have than the emptiest.
    pub max_skew: u32,
    /// With fewer domains than this, the emptiest counts as having no pods.
    pub min_domains: u32,
    /// Whether it is `DoNotSchedule`, rather than a preference.
    pub is_required: bool,
    /// Whether only nodes that the pod's selector and affinity admit are counted.
    pub honors_node_affinity: bool,
    /// Whether only nodes whose taints the pod tolerates are counted.
    pub honors_taints: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WireAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Vec<WireTerm>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<WirePreference>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WirePreference {
    weight: i32,
    pod_affinity_term: WireTerm,
}

/// The API server has merged `matchLabelKeys` and `mismatchLabelKeys` into the selector.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireTerm {
    label_selector: Option<LabelSelector>,
    namespaces: Vec<Arc<str>>,
    namespace_selector: Option<LabelSelector>,
    topology_key: Arc<str>,
}

impl WireAffinity {
    pub(super) fn terms(self, is_anti: bool, owner: &Metadata) -> impl Iterator<Item = AffinityTerm> {
        let required = self.required.into_iter().map(|term| (term, None));
        let preferred = self.preferred.into_iter().map(|one| (one.pod_affinity_term, Some(one.weight)));
        required.chain(preferred).map(move |(term, weight)| {
            let WireTerm { label_selector, mut namespaces, namespace_selector, topology_key } = term;
            if namespaces.is_empty() && namespace_selector.is_none() {
                namespaces.push(owner.namespace.clone());
            }
            let pods = PodSelector { namespaces, namespace_selector, labels: label_selector };
            AffinityTerm { pods, topology_key, is_anti, weight }
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WireSpread {
    max_skew: u32,
    topology_key: Arc<str>,
    when_unsatisfiable: String,
    label_selector: Option<LabelSelector>,
    min_domains: Option<u32>,
    node_affinity_policy: String,
    node_taints_policy: String,
    match_label_keys: Vec<String>,
}

impl WireSpread {
    pub(super) fn constraint(self, owner: &Metadata) -> SpreadConstraint {
        let own = self.match_label_keys.into_iter().filter_map(|key| {
            let value = owner.labels.get(&key)?.clone();
            Some((key, value))
        });
        let labels = self.label_selector.map(|selector| selector.and(&LabelSelector::equal_to(own)));
        SpreadConstraint {
            // As in kube-scheduler, an empty selector counts no pod.
            pods: Some(PodSelector::within(
                owner.namespace.clone(),
                labels.filter(|labels| !labels.is_empty()),
            )),
            topology_key: self.topology_key,
            max_skew: self.max_skew,
            min_domains: self.min_domains.unwrap_or(1),
            is_required: self.when_unsatisfiable != "ScheduleAnyway",
            honors_node_affinity: self.node_affinity_policy != "Ignore",
            honors_taints: self.node_taints_policy == "Honor",
        }
    }
}
