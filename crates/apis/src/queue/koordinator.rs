//! Koordinator's ElasticQuota, most of which is in labels and annotations.

use serde_json::Value;

use super::{Fault, Queue, Wire, amounts};
use crate::{meta::Parts, text::quoted};

pub(super) const ROOT: &str = "koordinator-root-quota";
pub(super) const DEFAULT: &str = "koordinator-default-quota";
pub(super) const SYSTEM: &str = "koordinator-system-quota";

pub(super) fn key(name: &str) -> String {
    format!("quota.scheduling.koordinator.sh/{name}")
}

pub(super) fn read(queue: &mut Queue, Parts { metadata, spec, .. }: &Wire) -> Result<(), Fault> {
    let (label, annotation) = (|name| metadata.label(&key(name)), |name| metadata.annotation(&key(name)));
    if let Some(text) = annotation("namespaces") {
        match serde_json::from_str::<Option<_>>(text) {
            Ok(names) => queue.namespaces = names.unwrap_or_default(),
            Err(_) => queue.warn(format!("annotation {} is not a JSON list of names", key("namespaces"))),
        }
    }
    if [ROOT, DEFAULT, SYSTEM].contains(&&*queue.name) {
        queue.max = amounts::read_unbounded("spec.max", &spec["max"])?;
        return Ok(());
    }
    queue.parent = label("parent").filter(|parent| *parent != ROOT).map(Into::into);
    queue.is_parent = label("is-parent") == Some("true");
    queue.max = amounts::read("spec.max", &spec["max"])?;
    queue.min = amounts::read("spec.min", &spec["min"])?;
    if label("allow-lent-resource") == Some("false") {
        queue.kept = queue.min.clone();
    }
    queue.weights = queue.max.clone();
    if let Some(text) = annotation("shared-weight") {
        let list = serde_json::from_str::<Value>(text).map_err(|_| "it is not JSON".to_owned());
        match list.and_then(|list| amounts::read("it", &list)) {
            Ok(weights) if weights.values().any(|weight| *weight > 0) => queue.weights = weights,
            Ok(_) => {}
            Err(cause) => {
                queue.warn(format!("spec.max stands in for annotation {}: {cause}", key("shared-weight")));
            }
        }
    }
    match label("tree-id") {
        Some(tree) => Err(format!(
            "label {} is {}, but Lockstep has only one tree of quotas",
            key("tree-id"),
            quoted(tree)
        )),
        None => Ok(()),
    }
}
