//! The copy of a pod's batch resources that runtime hooks read, since a runtime shows them no spec.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::json;

use super::wire::Spec;
use crate::{
    colocation::{BATCH_CPU, BATCH_MEMORY},
    meta::StringMap,
};

/// The annotation that holds the copy.
pub const EXTENDED_RESOURCE_SPEC: &str = "node.koordinator.sh/extended-resource-spec";

/// `None` if no regular container has batch resources. Upstream's agent knows of no other containers.
pub(super) fn annotation(spec: &Spec) -> Option<Arc<str>> {
    fn batch(amounts: &StringMap) -> BTreeMap<&str, &String> {
        [BATCH_CPU, BATCH_MEMORY].into_iter().filter_map(|name| Some((name, amounts.get(name)?))).collect()
    }
    let mut containers = BTreeMap::new();
    for container in &spec.containers {
        let lists = [("requests", &container.resources.requests), ("limits", &container.resources.limits)];
        let own: BTreeMap<_, _> = lists
            .into_iter()
            .map(|(list, all)| (list, batch(all)))
            .filter(|(_, own)| !own.is_empty())
            .collect();
        containers.extend((!own.is_empty()).then_some((&container.name, own)));
    }
    (!containers.is_empty()).then(|| json!({"containers": containers}).to_string().into())
}
