//! The arguments of the `NodeResourcesFit` plugin.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::decode::{self, FieldError, FieldPath, Percent};

/// Which resources are checked, and how nodes are ranked by them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeResourcesFitArgs {
    /// Extended resources that the filter does not check.
    pub ignored_resources: Vec<String>,
    /// Likewise, by the part of the name before the `/`.
    pub ignored_resource_groups: Vec<String>,
    /// How nodes are ranked.
    pub scoring_strategy: ScoringStrategy,
    /// Whether the file names that strategy. If not, accelerators are packed.
    pub has_scoring_strategy: bool,
}

/// How a node's use of resources becomes its score.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ScoringStrategy {
    /// The function from use to score.
    pub kind: ScoringStrategyType,
    /// The resources that count; never empty.
    pub resources: Vec<ResourceWeight>,
    /// The curve of `RequestedToCapacityRatio`, by rising utilisation. Empty for the other kinds only.
    pub shape: Vec<ShapePoint>,
}

impl Default for ScoringStrategy {
    fn default() -> Self {
        let resources = ["cpu", "memory"].map(|name| ResourceWeight { name: name.to_owned(), weight: 1 });
        Self { kind: ScoringStrategyType::default(), resources: resources.into(), shape: Vec::new() }
    }
}

/// The functions from use to score.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ScoringStrategyType {
    /// Emptier nodes first.
    #[default]
    #[serde(alias = "")]
    LeastAllocated,
    /// Fuller nodes first.
    MostAllocated,
    /// By the curve in [`ScoringStrategy::shape`].
    RequestedToCapacityRatio,
}

/// A resource's share in the score.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "WireWeight")]
pub struct ResourceWeight {
    /// The resource, such as `cpu` or `nvidia.com/gpu`.
    pub name: String,
    /// From 1 to 100.
    pub weight: u32,
}

/// A corner of the scoring curve.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ShapePoint {
    /// The percentage of the resource in use, from 0 to 100.
    #[serde(deserialize_with = "decode::int::<0, 100, _, _>")]
    pub utilization: u32,
    /// The score there, from 0 to 10.
    #[serde(deserialize_with = "decode::int::<0, 10, _, _>")]
    pub score: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Wire {
    ignored_resources: Vec<ResourceName>,
    ignored_resource_groups: Vec<GroupName>,
    scoring_strategy: Option<WireStrategy>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireStrategy {
    r#type: ScoringStrategyType,
    resources: Vec<ResourceWeight>,
    requested_to_capacity_ratio: WireRatio,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireRatio {
    shape: Vec<ShapePoint>,
}

#[derive(Deserialize)]
struct WireWeight {
    name: ResourceName,
    #[serde(default)]
    weight: Percent,
}

impl From<WireWeight> for ResourceWeight {
    fn from(wire: WireWeight) -> Self {
        // Go cannot tell a zero weight from an absent one.
        Self { name: wire.name.0, weight: wire.weight.0.max(1) }
    }
}

impl NodeResourcesFitArgs {
    pub(super) fn read(
        args: &Value,
        path: &FieldPath,
        warnings: &mut Vec<String>,
    ) -> Result<Self, FieldError> {
        let wire: Wire = decode::strict(args, path)?;
        let has_scoring_strategy = wire.scoring_strategy.is_some();
        let strategy = wire.scoring_strategy.unwrap_or_default();
        Ok(Self {
            ignored_resources: wire.ignored_resources.into_iter().map(|name| name.0).collect(),
            ignored_resource_groups: wire.ignored_resource_groups.into_iter().map(|name| name.0).collect(),
            scoring_strategy: strategy.check(&path.child("scoringStrategy"), warnings)?,
            has_scoring_strategy,
        })
    }

    pub(super) fn to_json(&self) -> Value {
        let ScoringStrategy { kind, resources, shape } = &self.scoring_strategy;
        let mut strategy = json!({"type": kind, "resources": resources});
        if !shape.is_empty() {
            strategy["requestedToCapacityRatio"] = json!({"shape": shape});
        }
        let mut args = json!({
            "ignoredResources": self.ignored_resources,
            "ignoredResourceGroups": self.ignored_resource_groups,
        });
        if self.has_scoring_strategy {
            args["scoringStrategy"] = strategy;
        }
        args
    }
}

impl WireStrategy {
    fn check(self, path: &FieldPath, warnings: &mut Vec<String>) -> Result<ScoringStrategy, FieldError> {
        let Self { r#type: kind, mut resources, requested_to_capacity_ratio: WireRatio { mut shape } } = self;
        if resources.is_empty() {
            resources = ScoringStrategy::default().resources;
        }
        let ratio = path.child("requestedToCapacityRatio");
        for index in 1..shape.len() {
            let (previous, utilization) = (shape[index - 1].utilization, shape[index].utilization);
            if utilization <= previous {
                let field = ratio.child("shape").index(index).child("utilization");
                return Err(
                    field.expected(&format!("more than the previous point's {previous}"), utilization)
                );
            }
        }
        let uses_shape = kind == ScoringStrategyType::RequestedToCapacityRatio;
        if uses_shape && shape.is_empty() {
            return Err(ratio.child("shape").error("RequestedToCapacityRatio needs at least one point"));
        }
        if !uses_shape && !shape.is_empty() {
            warnings.push(ratio.no_effect("the type is not RequestedToCapacityRatio"));
            shape.clear();
        }
        Ok(ScoringStrategy { kind, resources, shape })
    }
}

pub(super) struct ResourceName(pub String);

impl<'de> Deserialize<'de> for ResourceName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        decode::checked(deserializer, "a resource name, such as \"cpu\" or \"nvidia.com/gpu\"", |value| {
            value.as_str().filter(|name| name.splitn(2, '/').all(is_name_part)).map(|name| Self(name.into()))
        })
    }
}

struct GroupName(String);

impl<'de> Deserialize<'de> for GroupName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let allowed = "the part of a resource name before the '/', such as \"nvidia.com\"";
        decode::checked(deserializer, allowed, |value| {
            value.as_str().filter(|name| is_name_part(name)).map(|name| Self(name.into()))
        })
    }
}

fn is_name_part(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}
