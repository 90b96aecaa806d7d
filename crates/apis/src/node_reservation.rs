//! What a node keeps from pods: kubelet's reservation, and Koordinator's annotation.
//!
//! Each daemon errs on the side of giving less to pods. The scheduler closes a node if anything in the annotation is
//! wrong. The others cannot, so they go by each field that they can still read.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::{
    annotation::{self, Annotation},
    cpuset::{self, CpuSet},
    load::{BATCH_CPU, BATCH_MEMORY, Load, Usage, WireResources},
    meta::{Metadata, Skipped, null_as_default},
    resources::Resources,
    text::{clip, quoted},
};

const KEY: &str = "node.koordinator.sh/reservation";

/// The resources in a Node's status.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct NodeResources {
    #[serde(deserialize_with = "null_as_default")]
    pub capacity: WireResources,
    #[serde(deserialize_with = "null_as_default")]
    pub allocatable: WireResources,
}

impl NodeResources {
    pub(crate) fn capacity(&self) -> Load {
        Usage::read(&self.capacity).unwrap_or_default().load
    }

    pub(crate) fn kubelet_reservation(&self) -> Load {
        self.capacity() - Usage::read(&self.allocatable).unwrap_or_default().load
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Wire {
    resources: Value,
    #[serde(rename = "reservedCPUs")]
    reserved_cpus: Option<String>,
    apply_policy: Value,
    #[serde(flatten)]
    unknown: BTreeMap<String, Skipped>,
}

impl Wire {
    fn cpus(&self) -> Result<Option<CpuSet>, String> {
        cpuset::in_field("reservedCPUs", self.reserved_cpus.clone())
    }

    /// `reservedCPUs` takes the place of an amount of CPU.
    fn amounts(&self) -> Result<Usage, String> {
        let resources: WireResources =
            null_as_default(&self.resources).map_err(|_| "resources is not an object")?;
        let mut amounts = Usage::read(&resources).map_err(|fault| format!("resources.{fault}"))?;
        if let Some(cpus) = self.cpus()? {
            amounts.load.cpu = 1000 * cpus.len() as i64;
        }
        Ok(amounts)
    }
}

/// The CPUs that the annotation names.
pub(crate) fn cpus(metadata: &Metadata) -> Annotation<CpuSet> {
    annotation::json(&metadata.annotations, KEY, |wire: Wire| wire.cpus()).map(Option::flatten)
}

/// The CPU and memory that the annotation keeps from batch pods, whatever its `applyPolicy`.
pub(crate) fn load(metadata: &Metadata) -> Annotation<Load> {
    annotation::json(&metadata.annotations, KEY, |wire: Wire| Ok(wire.amounts()?.load))
}

/// What the annotation leaves of `status.allocatable` for the scheduler.
pub(crate) fn subtract(metadata: &Metadata, allocatable: &Resources) -> Annotation<Resources> {
    annotation::json(&metadata.annotations, KEY, |wire: Wire| {
        // A misspelt field would give what it reserves to pods.
        if let Some(field) = wire.unknown.keys().next() {
            return Err(format!(
                "unknown field {}; allowed fields: resources, reservedCPUs, applyPolicy",
                quoted(field)
            ));
        }
        let amounts = wire.amounts()?;
        let policy = &wire.apply_policy;
        if policy == "ReservedCPUsOnly" {
            return Ok(allocatable.clone());
        }
        if !policy.is_null() && policy != "" && policy != "Default" {
            let found = clip(&policy.to_string(), 64);
            return Err(format!("applyPolicy is {found}, but must be Default or ReservedCPUsOnly"));
        }
        // Whoever offers batch resources has allowed for the reservation already.
        let taken =
            |name: &str| if [BATCH_CPU, BATCH_MEMORY].contains(&name) { 0 } else { amounts.get(name) };
        Ok(allocatable.clone().less(taken))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::node::Node;

    fn node(annotation: &str) -> Node {
        let allocatable = json!({"cpu": "8", "memory": "1000", "example.com/gpu": "4", BATCH_CPU: "500"});
        let node =
            json!({"metadata": {"annotations": {KEY: annotation}}, "status": {"allocatable": allocatable}});
        Node::from_json(&node.to_string()).unwrap()
    }

    #[test]
    fn reserved_amounts_are_not_allocatable() {
        for (annotation, expected) in [
            (json!({}), [8000, 1000, 4, 500]),
            (
                json!({"resources": {"cpu": "1500m", "memory": 100, "example.com/gpu": "1"}}),
                [6500, 900, 3, 500],
            ),
            (
                json!({"resources": {"cpu": "1"}, "reservedCPUs": "0-2,7", "applyPolicy": "Default"}),
                [4000, 1000, 4, 500],
            ),
            (json!({"resources": {"cpu": "1"}, "reservedCPUs": ""}), [7000, 1000, 4, 500]),
            (json!({"resources": {"cpu": "9", BATCH_CPU: "100", "absent": "1"}}), [0, 1000, 4, 500]),
            (
                json!({"resources": {"memory": "1"}, "reservedCPUs": "0", "applyPolicy": "ReservedCPUsOnly"}),
                [8000, 1000, 4, 500],
            ),
        ] {
            let node = node(&annotation.to_string());
            let left = ["cpu", "memory", "example.com/gpu", BATCH_CPU].map(|name| node.allocatable.get(name));
            assert_eq!((left, node.unresolvable), (expected, None), "{annotation}");
        }
    }

    #[test]
    fn an_invalid_reservation_closes_the_node_and_names_the_field() {
        for (annotation, cause) in [
            ("cpu=2", "not a JSON object"),
            (r#"{"resources": {"cpu": "-2"}}"#, "resources.cpu"),
            (r#"{"reservedCPUs": "3-"}"#, "reservedCPUs"),
            (r#"{"reservedCpus": "3"}"#, "reservedCpus"),
            (r#"{"applyPolicy": "default"}"#, "applyPolicy"),
        ] {
            let unresolvable = node(annotation).unresolvable.unwrap();
            assert!(unresolvable.contains(KEY) && unresolvable.contains(cause), "{unresolvable}");
        }
    }

    #[test]
    fn a_bad_field_gives_nothing_that_the_others_reserve_to_pods() {
        let with =
            |text: &str| Metadata { annotations: [(KEY.into(), text.into())].into(), ..Metadata::default() };
        let bad_amounts = with(r#"{"resources": 7, "reservedCPUs": "0-1"}"#);
        assert_eq!(cpus(&bad_amounts).unwrap().unwrap().len(), 2);
        assert!(load(&bad_amounts).is_err());
        let bad_rest = with(r#"{"resources": {"memory": 5}, "applyPolicy": 1, "typo": 1}"#);
        assert_eq!(load(&bad_rest), Ok(Some(Load { cpu: 0, memory: 5 })));
    }
}
