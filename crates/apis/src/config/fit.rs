//! The arguments of the `NodeResourcesFit` plugin.

use serde::Serialize;
use serde_json::{Value, json};

use super::ConfigError;
use super::field::Field;

/// Which resources are checked, and how nodes are ranked by them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeResourcesFitArgs {
    /// Extended resources that the filter does not check.
    pub ignored_resources: Vec<String>,
    /// Likewise, by the part of the name before the `/`.
    pub ignored_resource_groups: Vec<String>,
    /// How nodes are ranked.
    pub scoring_strategy: ScoringStrategy,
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
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub enum ScoringStrategyType {
    /// Emptier nodes first.
    #[default]
    LeastAllocated,
    /// Fuller nodes first.
    MostAllocated,
    /// By the curve in [`ScoringStrategy::shape`].
    RequestedToCapacityRatio,
}

/// A resource's share in the score.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ResourceWeight {
    /// The resource, such as `cpu` or `nvidia.com/gpu`.
    pub name: String,
    /// From 1 to 100.
    pub weight: u32,
}

/// A corner of the scoring curve.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct ShapePoint {
    /// The percentage of the resource in use, from 0 to 100.
    pub utilization: u32,
    /// The score there, from 0 to 10.
    pub score: u32,
}

impl NodeResourcesFitArgs {
    pub(super) fn read(args: &Field, warnings: &mut Vec<String>) -> Result<Self, ConfigError> {
        args.expect_fields(&[
            "apiVersion",
            "kind",
            "ignoredResources",
            "ignoredResourceGroups",
            "scoringStrategy",
        ])?;
        let resources = args.get("ignoredResources").items()?;
        let groups = args.get("ignoredResourceGroups").items()?;
        Ok(Self {
            ignored_resources: resources.iter().map(resource_name).collect::<Result<_, _>>()?,
            ignored_resource_groups: groups.iter().map(group_name).collect::<Result<_, _>>()?,
            scoring_strategy: ScoringStrategy::read(&args.get("scoringStrategy"), warnings)?,
        })
    }

    pub(super) fn to_json(&self) -> Value {
        let ScoringStrategy { kind, resources, shape } = &self.scoring_strategy;
        let mut strategy = json!({"type": kind, "resources": resources});
        if !shape.is_empty() {
            strategy["requestedToCapacityRatio"] = json!({"shape": shape});
        }
        json!({
            "ignoredResources": self.ignored_resources,
            "ignoredResourceGroups": self.ignored_resource_groups,
            "scoringStrategy": strategy,
        })
    }
}

impl ScoringStrategy {
    fn read(strategy: &Field, warnings: &mut Vec<String>) -> Result<Self, ConfigError> {
        strategy.expect_fields(&["type", "resources", "requestedToCapacityRatio"])?;
        let kinds = ["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"];
        let kind = match strategy.get("type").choice(&kinds)? {
            Some("MostAllocated") => ScoringStrategyType::MostAllocated,
            Some("RequestedToCapacityRatio") => ScoringStrategyType::RequestedToCapacityRatio,
            _ => ScoringStrategyType::LeastAllocated,
        };

        let mut resources: Vec<_> =
            strategy.get("resources").items()?.iter().map(resource_weight).collect::<Result<_, _>>()?;
        if resources.is_empty() {
            resources = Self::default().resources;
        }

        let ratio = strategy.get("requestedToCapacityRatio");
        ratio.expect_fields(&["shape"])?;
        let mut shape = read_shape(&ratio.get("shape"))?;
        match (kind == ScoringStrategyType::RequestedToCapacityRatio, shape.is_empty()) {
            (true, true) => {
                return Err(ratio.get("shape").error("RequestedToCapacityRatio needs at least one point"));
            }
            (false, false) => {
                warnings.push(ratio.no_effect("the type is not RequestedToCapacityRatio"));
                shape.clear();
            }
            _ => {}
        }
        Ok(Self { kind, resources, shape })
    }
}

pub(super) fn resource_weight(entry: &Field) -> Result<ResourceWeight, ConfigError> {
    entry.expect_fields(&["name", "weight"])?;
    Ok(ResourceWeight {
        name: resource_name(&entry.get("name"))?,
        // Zero is Go's "unset".
        weight: entry.get("weight").integer(0..=100)?.unwrap_or(1).max(1),
    })
}

fn read_shape(list: &Field) -> Result<Vec<ShapePoint>, ConfigError> {
    let mut shape: Vec<ShapePoint> = Vec::new();
    for point in list.items()? {
        point.expect_fields(&["utilization", "score"])?;
        let field = point.get("utilization");
        let utilization = field.integer(0..=100)?.unwrap_or(0);
        if let Some(last) = shape.last().filter(|last| last.utilization >= utilization) {
            return Err(field.expected(format_args!("more than the previous point's {}", last.utilization)));
        }
        shape.push(ShapePoint { utilization, score: point.get("score").integer(0..=10)?.unwrap_or(0) });
    }
    Ok(shape)
}

pub(super) fn resource_name(field: &Field) -> Result<String, ConfigError> {
    match field.text()? {
        Some(name) if name.splitn(2, '/').all(is_name_part) => Ok(name.to_owned()),
        _ => Err(field.expected("a resource name, such as \"cpu\" or \"nvidia.com/gpu\"")),
    }
}

fn group_name(field: &Field) -> Result<String, ConfigError> {
    match field.text()? {
        Some(name) if is_name_part(name) => Ok(name.to_owned()),
        _ => Err(field.expected("the part of a resource name before the '/', such as \"nvidia.com\"")),
    }
}

fn is_name_part(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}
