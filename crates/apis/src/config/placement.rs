//! The arguments of `InterPodAffinity`, `PodTopologySpread`, `NodeResourcesBalancedAllocation` and `VolumeBinding`.

use std::time::Duration;

use serde_json::{Value, json};

use super::{ConfigError, ResourceWeight, ScoringStrategy, field::Field, fit::resource_weight};
use crate::pod::SpreadConstraint;

/// How the terms of pods that already run count in a new pod's score.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InterPodAffinityArgs {
    /// The weight of their required affinity, from 0 to 100.
    pub hard_pod_affinity_weight: i32,
    /// Whether they count only for a pod that has preferences itself.
    pub ignore_preferred_terms_of_existing_pods: bool,
}

impl Default for InterPodAffinityArgs {
    fn default() -> Self {
        Self { hard_pod_affinity_weight: 1, ignore_preferred_terms_of_existing_pods: false }
    }
}

impl InterPodAffinityArgs {
    const WEIGHT: &str = "hardPodAffinityWeight";
    const IGNORE: &str = "ignorePreferredTermsOfExistingPods";

    pub(super) fn read(args: &Field) -> Result<Self, ConfigError> {
        args.expect_fields(&["apiVersion", "kind", Self::WEIGHT, Self::IGNORE])?;
        Ok(Self {
            hard_pod_affinity_weight: args.get(Self::WEIGHT).integer(0..=100)?.unwrap_or(1),
            ignore_preferred_terms_of_existing_pods: args.get(Self::IGNORE).boolean()?.unwrap_or(false),
        })
    }

    pub(super) fn to_json(&self) -> Value {
        json!({Self::WEIGHT: self.hard_pod_affinity_weight, Self::IGNORE: self.ignore_preferred_terms_of_existing_pods})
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

impl PodTopologySpreadArgs {
    pub(super) fn read(args: &Field, warnings: &mut Vec<String>) -> Result<Self, ConfigError> {
        args.expect_fields(&["apiVersion", "kind", "defaultingType", "defaultConstraints"])?;
        let (kind, entries) = (args.get("defaultingType"), args.get("defaultConstraints").items()?);
        match kind.choice(&["System", "List"])? {
            Some("List") => {}
            _ if entries.is_empty() => return Ok(Self::default()),
            _ => return Err(kind.expected("List, since there are defaultConstraints")),
        }
        let mut default_constraints: Vec<SpreadConstraint> = Vec::new();
        for entry in entries {
            let new = constraint(&entry, warnings)?;
            let repeats = |old: &SpreadConstraint| {
                (&old.topology_key, old.is_required) == (&new.topology_key, new.is_required)
            };
            if default_constraints.iter().any(repeats) {
                return Err(
                    entry.error("an earlier constraint has the same topologyKey and whenUnsatisfiable")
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

fn constraint(entry: &Field, warnings: &mut Vec<String>) -> Result<SpreadConstraint, ConfigError> {
    const POSITIVE: std::ops::RangeInclusive<u32> = 1..=i32::MAX as u32;
    entry.expect_fields(&[
        "maxSkew",
        "topologyKey",
        "whenUnsatisfiable",
        "minDomains",
        "nodeAffinityPolicy",
        "nodeTaintsPolicy",
        "labelSelector",
        "matchLabelKeys",
    ])?;
    let (selector, keys, skew) =
        (entry.get("labelSelector"), entry.get("matchLabelKeys"), entry.get("maxSkew"));
    if selector.is_set() {
        return Err(
            selector.error("must not be set: the selector comes from each pod's Services and controller")
        );
    }
    if keys.is_set() {
        warnings.push(keys.no_effect("the selector comes from each pod's Services and controller"));
    }
    let max_skew = skew.integer(POSITIVE)?.ok_or_else(|| skew.expected("an integer from 1 up"))?;
    let policy = |name| entry.get(name).choice(&["Honor", "Ignore"]);
    Ok(SpreadConstraint {
        min_domains: entry.get("minDomains").integer(POSITIVE)?.unwrap_or(1),
        is_required: entry.get("whenUnsatisfiable").required_choice(&["DoNotSchedule", "ScheduleAnyway"])?
            == "DoNotSchedule",
        honors_node_affinity: policy("nodeAffinityPolicy")? != Some("Ignore"),
        honors_taints: policy("nodeTaintsPolicy")? == Some("Honor"),
        ..preference(entry.get("topologyKey").required_text()?, max_skew)
    })
}

/// The resources whose use on a node should be even.
#[derive(Debug, Clone, PartialEq, Eq)]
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
    pub(super) fn read(args: &Field) -> Result<Self, ConfigError> {
        args.expect_fields(&["apiVersion", "kind", "resources"])?;
        let mut resources = Vec::new();
        for entry in args.get("resources").items()? {
            let resource = resource_weight(&entry)?;
            if resource.weight != 1 {
                return Err(entry.get("weight").expected("1"));
            }
            if resources.contains(&resource) {
                return Err(entry.get("name").error("this resource is already in the list"));
            }
            resources.push(resource);
        }
        Ok(if resources.is_empty() { Self::default() } else { Self { resources } })
    }

    pub(super) fn to_json(&self) -> Value {
        json!({"resources": self.resources})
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
    pub(super) fn read(args: &Field, warnings: &mut Vec<String>) -> Result<Self, ConfigError> {
        args.expect_fields(&["apiVersion", "kind", "bindTimeoutSeconds", "shape"])?;
        let shape = args.get("shape");
        if !shape.items()?.is_empty() {
            warnings.push(shape.no_effect("nodes are not scored by storage capacity"));
        }
        let seconds = args.get("bindTimeoutSeconds").integer(0..=u32::MAX)?;
        Ok(seconds
            .map_or_else(Self::default, |seconds| Self { bind_timeout: Duration::from_secs(seconds.into()) }))
    }

    pub(super) fn to_json(&self) -> Value {
        json!({"bindTimeoutSeconds": self.bind_timeout.as_secs()})
    }
}
