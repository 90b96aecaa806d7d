//! A Volcano Queue's affinity for groups of nodes, as the node affinity that its pods get.

use serde::Deserialize;
use serde_json::{Value, json};

use super::Fault;
use crate::{selector::NodeAffinity, text::clip};

const LABEL: &str = "volcano.sh/nodegroup-name";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_group_affinity: Groups,
    node_group_anti_affinity: Groups,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Groups {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Vec<String>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<String>,
}

/// As in Volcano, a group in either list of preferences is allowed beside the required ones. Unlike there, a
/// preference alone rules out no node.
pub(super) fn read(affinity: &Value) -> Result<Option<NodeAffinity>, Fault> {
    let unreadable =
        |error: serde_json::Error| format!("spec.affinity is unreadable: {}", clip(&error.to_string(), 100));
    let affinity = Option::<Affinity>::deserialize(affinity).map_err(unreadable)?.unwrap_or_default();
    let (likes, dislikes) = (affinity.node_group_affinity, affinity.node_group_anti_affinity);
    let rule =
        |operator: &str, groups: &[String]| json!({"key": LABEL, "operator": operator, "values": groups});

    let mut rules = Vec::new();
    if !likes.required.is_empty() {
        rules.push(rule(
            "In",
            &[likes.required, likes.preferred.clone(), dislikes.preferred.clone()].concat(),
        ));
    }
    let barred: Vec<_> =
        dislikes.required.into_iter().filter(|own| !dislikes.preferred.contains(own)).collect();
    if !barred.is_empty() {
        rules.push(rule("NotIn", &barred));
    }
    let preferences: Vec<_> = [("In", likes.preferred), ("NotIn", dislikes.preferred)]
        .into_iter()
        .filter(|(_, groups)| !groups.is_empty())
        .map(|(operator, groups)| json!({"weight": 100, "preference": {"matchExpressions": [rule(operator, &groups)]}}))
        .collect();
    let affinity = json!({
        "requiredDuringSchedulingIgnoredDuringExecution":
            (!rules.is_empty()).then(|| json!({"nodeSelectorTerms": [{"matchExpressions": rules}]})),
        "preferredDuringSchedulingIgnoredDuringExecution": preferences,
    });
    let affinity = NodeAffinity::deserialize(affinity).map_err(unreadable)?;
    Ok(Some(affinity).filter(|own| *own != NodeAffinity::default()))
}
