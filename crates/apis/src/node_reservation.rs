//! Koordinator's annotation that keeps part of a node's allocatable resources from pods.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::{
    colocation::{BATCH_CPU, BATCH_MEMORY, Usage},
    koordlet::{Annotation, annotation, cpuset},
    meta::Metadata,
    resources::Resources,
    text::quoted,
};

const KEY: &str = "node.koordinator.sh/reservation";

/// Unknown fields are refused, since a misspelt one would give what it reserves to pods.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Wire {
    resources: Option<BTreeMap<String, Value>>,
    #[serde(rename = "reservedCPUs")]
    reserved_cpus: Option<String>,
    apply_policy: Option<String>,
}

/// What the annotation takes off a node's `status.allocatable`.
pub(crate) struct NodeReservation(Usage);

impl NodeReservation {
    pub(crate) fn read(metadata: &Metadata) -> Annotation<Self> {
        annotation::json(&metadata.annotations, KEY, |wire: Wire| {
            let mut amounts = Usage::read(&wire.resources.unwrap_or_default())
                .map_err(|fault| format!("resources.{fault}"))?;
            if let Some(cpus) = cpuset::in_field("reservedCPUs", wire.reserved_cpus)? {
                amounts.load.cpu = 1000 * cpus.len() as i64;
            }
            match wire.apply_policy.as_deref().unwrap_or_default() {
                "" | "Default" => Ok(Self(amounts)),
                "ReservedCPUsOnly" => Ok(Self(Usage::default())),
                other => {
                    Err(format!("applyPolicy is {}, but must be Default or ReservedCPUsOnly", quoted(other)))
                }
            }
        })
    }

    /// What is left for pods. Whoever offers batch resources has allowed for the reservation already.
    pub(crate) fn subtract_from(&self, allocatable: Resources) -> Resources {
        allocatable.less(|name| if [BATCH_CPU, BATCH_MEMORY].contains(&name) { 0 } else { self.0.get(name) })
    }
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
}
