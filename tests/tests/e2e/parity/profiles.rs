//! Random profiles.

use lockstep_tests::*;

use super::dice::{Dice, pruned};
use super::nodes::{HUGE_PAGES, WIDGET, node_affinity};
use super::pods::spread_constraints;

pub(super) const SCORES: [&str; 7] = [
    "NodeResourcesFit",
    "NodeResourcesBalancedAllocation",
    "NodeAffinity",
    "TaintToleration",
    "InterPodAffinity",
    "PodTopologySpread",
    "ImageLocality",
];

/// NodeResourcesFit keeps probes off nodes, and without VolumeBinding a claim means nothing.
const ESSENTIAL: [&str; 6] =
    ["PrioritySort", "SchedulingGates", "DefaultBinder", "NodeName", "NodeResourcesFit", "VolumeBinding"];
const OPTIONAL_FILTERS: [&str; 9] = [
    "NodeUnschedulable",
    "TaintToleration",
    "NodeAffinity",
    "NodePorts",
    "VolumeRestrictions",
    "NodeVolumeLimits",
    "VolumeZone",
    "PodTopologySpread",
    "InterPodAffinity",
];
const RESOURCES: [&str; 6] = ["cpu", "memory", "ephemeral-storage", GPU, WIDGET, HUGE_PAGES];

#[derive(Clone)]
pub(super) struct Profile {
    /// All but `schedulerName`.
    pub fields: Value,
    pub filters_off: Vec<&'static str>,
}

impl Profile {
    pub(super) fn default() -> Self {
        Self { fields: json!({}), filters_off: Vec::new() }
    }

    pub(super) fn random(dice: &Dice, nodes: &[String]) -> Self {
        let named = |names: &[&str]| Value::from_iter(names.iter().map(|name| json!({"name": name})));
        let weighted = |names: &[&str]| {
            let plugin = |name| json!({"name": name, "weight": dice.maybe(80, || dice.roll(1..=10))});
            Value::from_iter(names.iter().map(plugin))
        };
        let mut filters_off = dice.some(0..=dice.pick(&[0, 1, 2]), &OPTIONAL_FILTERS);
        let plugins = match dice.roll(1..=5) {
            1 => {
                let mut on = [
                    &ESSENTIAL[..],
                    &OPTIONAL_FILTERS,
                    &["NodeResourcesBalancedAllocation", "ImageLocality"],
                ]
                .concat();
                on.retain(|name| !filters_off.contains(name));
                json!({"multiPoint": {"disabled": named(&["*"]), "enabled": weighted(&on)}})
            }
            2 => {
                let mut reweighted = dice.some(1..=4, &SCORES);
                reweighted.retain(|name| !filters_off.contains(name));
                json!({"multiPoint": {"disabled": named(&filters_off), "enabled": weighted(&reweighted)}})
            }
            3 => {
                let scores = dice.some(5..=5, &SCORES);
                json!({
                    "preFilter": {"disabled": named(&filters_off)},
                    "filter": {"disabled": named(&filters_off)},
                    "multiPoint": {"enabled": weighted(&scores[3..])},
                    "score": {"disabled": named(&scores[..1]), "enabled": weighted(&scores[1..4])},
                })
            }
            // With few scores, a small error in one is not drowned by the others.
            _ => {
                filters_off.clear();
                json!({"score": {"disabled": named(&["*"]), "enabled": weighted(&dice.some(1..=3, &SCORES))}})
            }
        };
        Self {
            fields: pruned(json!({"plugins": plugins, "pluginConfig": arguments(dice, nodes)})),
            filters_off,
        }
    }
}

/// Arguments with which NodeAffinity rejects every node.
pub(super) fn no_node_will_do() -> Value {
    let term = json!({"matchExpressions": [{"key": "nowhere", "operator": "Exists"}]});
    json!({"addedAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}})
}

fn arguments(dice: &Dice, nodes: &[String]) -> Value {
    let resources = |heaviest| {
        let resource = |name| json!({"name": name, "weight": dice.maybe(80, || dice.roll(1..=heaviest))});
        dice.maybe(65, || Value::from_iter(dice.some(1..=5, &RESOURCES).into_iter().map(resource)))
    };
    let curve = || {
        let mut points = dice.some(1..=4, &[0, 10, 30, 45, 80, 100]);
        points.sort_unstable();
        let point = |utilization| json!({"utilization": utilization, "score": dice.roll(0..=10)});
        json!({"shape": Value::from_iter(points.into_iter().map(point))})
    };
    let strategy = dice.pick(&["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]);
    let fit = json!({
        "ignoredResources": dice.maybe(12, || vec![GPU]),
        "ignoredResourceGroups": dice.maybe(12, || vec!["example.com"]),
        "scoringStrategy": {
            "type": strategy,
            "resources": resources(5),
            "requestedToCapacityRatio": (strategy == "RequestedToCapacityRatio").then(curve),
        },
    });
    let affinity = json!({
        "hardPodAffinityWeight": dice.maybe_one(70, &[0, 5, 100]),
        "ignorePreferredTermsOfExistingPods": dice.chance(35),
    });
    let spread = json!({"defaultingType": "List", "defaultConstraints": dice.maybe(85, || spread_constraints(dice, None))});
    let plugin = |percent, name, args: Value| dice.maybe(percent, || json!({"name": name, "args": args}));
    json!([
        plugin(90, "NodeResourcesFit", fit),
        plugin(60, "NodeResourcesBalancedAllocation", json!({"resources": resources(1)})),
        plugin(60, "InterPodAffinity", affinity),
        plugin(45, "PodTopologySpread", spread),
        plugin(30, "NodeAffinity", json!({"addedAffinity": node_affinity(dice, nodes, 35, 80)})),
    ])
}
