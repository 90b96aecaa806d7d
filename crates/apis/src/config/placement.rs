//! The arguments of `NodeAffinity`, `InterPodAffinity`, `PodTopologySpread`, `NodeResourcesBalancedAllocation` and
//! `VolumeBinding`.

use std::time::Duration;

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{ResourceWeight, ScoringStrategy};
use crate::{
    decode::{self, FieldError, FieldPath, Int, Natural, NonEmpty},
    pod::SpreadConstraint,
    selector::NodeAffinity,
};

pub(super) fn read_added_affinity(
    args: &Value,
    path: &FieldPath,
) -> Result<Option<NodeAffinity>, FieldError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Wire {
        added_affinity: Option<NodeAffinity>,
    }
    let Wire { added_affinity } = decode::strict(args, path)?;
    if let Some(affinity) = &added_affinity {
        affinity.validate(&path.child("addedAffinity"))?;
    }
    Ok(added_affinity)
}

/// How the terms of pods that already run count in a new pod's score.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InterPodAffinityArgs {
    /// The weight of their required affinity, from 0 to 100.
    #[serde(deserialize_with = "decode::int::<0, 100, _, _>")]
    pub hard_pod_affinity_weight: i32,
    /// Whether they count only for a pod that has preferences itself.
    pub ignore_preferred_terms_of_existing_pods: bool,
}

impl Default for InterPodAffinityArgs {
    fn default() -> Self {
        Self { hard_pod_affinity_weight: 1, ignore_preferred_terms_of_existing_pods: false }
    }
}

/// How to spread the pods of a Service or a controller that have no constraints of their own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodTopologySpreadArgs {
    /// The constraints, without selectors.
    pub default_constraints: Vec<SpreadConstraint>,
    /// Whether they are Kubernetes' own, which also score nodes that lack one of the labels.
    pub is_system_default: bool,
}

impl Default for PodTopologySpreadArgs {
    fn default() -> Self {
        let defaults = [("kubernetes.io/hostname", 3), ("topology.kubernetes.io/zone", 5)];
        Self {
            default_constraints: defaults.map(|(key, skew)| preference(key, skew)).into(),
            is_system_default: true,
        }
    }
}

fn preference(topology_key: &str, max_skew: u32) -> SpreadConstraint {
    SpreadConstraint {
        pods: None,
        topology_key: topology_key.into(),
        max_skew,
        min_domains: 1,
        is_required: false,
        honors_node_affinity: true,
        honors_taints: false,
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireSpread {
    defaulting_type: DefaultingType,
    default_constraints: Vec<WireConstraint>,
}

#[derive(Default, PartialEq, Deserialize)]
enum DefaultingType {
    #[default]
    #[serde(alias = "")]
    System,
    List,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireConstraint {
    max_skew: Int<1, { i32::MAX as i64 }>,
    topology_key: NonEmpty,
    when_unsatisfiable: WhenUnsatisfiable,
    min_domains: Option<Int<1, { i32::MAX as i64 }>>,
    node_affinity_policy: Option<InclusionPolicy>,
    node_taints_policy: Option<InclusionPolicy>,
    label_selector: Option<IgnoredAny>,
    match_label_keys: Option<IgnoredAny>,
}

#[derive(PartialEq, Deserialize)]
enum WhenUnsatisfiable {
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(PartialEq, Deserialize)]
enum InclusionPolicy {
    Honor,
    Ignore,
    #[serde(rename = "")]
    Unset,
}

impl PodTopologySpreadArgs {
    pub(super) fn read(
        args: &Value,
        path: &FieldPath,
        warnings: &mut Vec<String>,
    ) -> Result<Self, FieldError> {
        let wire: WireSpread = decode::strict(args, path)?;
        if wire.defaulting_type == DefaultingType::System {
            if wire.default_constraints.is_empty() {
                return Ok(Self::default());
            }
            let (field, found) = (path.child("defaultingType"), args["defaultingType"].clone());
            return Err(field.expected("List, since there are defaultConstraints", found));
        }
        let mut default_constraints: Vec<SpreadConstraint> = Vec::new();
        for (index, entry) in wire.default_constraints.into_iter().enumerate() {
            let path = path.child("defaultConstraints").index(index);
            let new = entry.check(&path, warnings)?;
            let repeats = |old: &SpreadConstraint| {
                old.topology_key == new.topology_key && old.is_required == new.is_required
            };
            if default_constraints.iter().any(repeats) {
                return Err(
                    path.error("an earlier constraint has the same topologyKey and whenUnsatisfiable")
                );
            }
            default_constraints.push(new);
        }
        Ok(Self { default_constraints, is_system_default: false })
    }

    pub(super) fn to_json(&self) -> Value {
        if self.is_system_default {
            return json!({"defaultingType": "System"});
        }
        let policy = |honors| if honors { "Honor" } else { "Ignore" };
        let constraints = self.default_constraints.iter().map(|one| {
            json!({
                "maxSkew": one.max_skew,
                "topologyKey": one.topology_key,
                "whenUnsatisfiable": if one.is_required { "DoNotSchedule" } else { "ScheduleAnyway" },
                "minDomains": one.min_domains,
                "nodeAffinityPolicy": policy(one.honors_node_affinity),
                "nodeTaintsPolicy": policy(one.honors_taints),
            })
        });
        json!({"defaultingType": "List", "defaultConstraints": constraints.collect::<Value>()})
    }
}

impl WireConstraint {
    fn check(self, path: &FieldPath, warnings: &mut Vec<String>) -> Result<SpreadConstraint, FieldError> {
        const WHY: &str = "the selector comes from each pod's Services and controller";
        if self.label_selector.is_some() {
            return Err(path.child("labelSelector").error(format!("must not be set: {WHY}")));
        }
        if self.match_label_keys.is_some() {
            warnings.push(path.child("matchLabelKeys").no_effect(WHY));
        }
        Ok(SpreadConstraint {
            min_domains: self.min_domains.map_or(1, |count| count.0),
            is_required: self.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule,
            honors_node_affinity: self.node_affinity_policy != Some(InclusionPolicy::Ignore),
            honors_taints: self.node_taints_policy == Some(InclusionPolicy::Honor),
            ..preference(&self.topology_key.0, self.max_skew.0)
        })
    }
}

/// The resources whose use on a node should be even.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BalancedAllocationArgs {
    /// Never empty. Each weight is 1.
    pub resources: Vec<ResourceWeight>,
}

impl Default for BalancedAllocationArgs {
    fn default() -> Self {
        Self { resources: ScoringStrategy::default().resources }
    }
}

impl BalancedAllocationArgs {
    pub(super) fn read(args: &Value, path: &FieldPath) -> Result<Self, FieldError> {
        let Self { resources } = decode::strict(args, path)?;
        for (index, resource) in resources.iter().enumerate() {
            let entry = path.child("resources").index(index);
            if resource.weight != 1 {
                return Err(entry.child("weight").expected("1", resource.weight));
            }
            if resources[..index].contains(resource) {
                return Err(entry.child("name").error("this resource is already in the list"));
            }
        }
        Ok(if resources.is_empty() { Self::default() } else { Self { resources } })
    }
}

/// How long to wait for volumes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VolumeBindingArgs {
    /// How long pods keep their room while their claims get volumes.
    pub bind_timeout: Duration,
}

impl Default for VolumeBindingArgs {
    fn default() -> Self {
        Self { bind_timeout: Duration::from_secs(600) }
    }
}

impl VolumeBindingArgs {
    pub(super) fn read(
        args: &Value,
        path: &FieldPath,
        warnings: &mut Vec<String>,
    ) -> Result<Self, FieldError> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Wire {
            bind_timeout_seconds: Option<Natural>,
            shape: Vec<IgnoredAny>,
        }
        let wire: Wire = decode::strict(args, path)?;
        if !wire.shape.is_empty() {
            warnings.push(path.child("shape").no_effect("nodes are not scored by storage capacity"));
        }
        Ok(match wire.bind_timeout_seconds {
            Some(Int(seconds)) => Self { bind_timeout: Duration::from_secs(seconds.into()) },
            None => Self::default(),
        })
    }

    pub(super) fn to_json(&self) -> Value {
        json!({"bindTimeoutSeconds": self.bind_timeout.as_secs()})
    }
}
