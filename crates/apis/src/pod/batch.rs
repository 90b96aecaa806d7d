//! What makes a pod a batch pod, and the copy of its batch resources for runtime hooks, which see no spec.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::json;

use super::wire::Spec;
use crate::{
    colocation::{BATCH_CPU, BATCH_MEMORY},
    meta::StringMap,
    quantity::Quantity,
    resources::{CPU, MEMORY},
};

/// Whether Kubernetes' class for the pod is BestEffort. Only the spec can say: in the status, kubelet reports the
/// shares that a runtime hook gave a batch pod as a request for `cpu`.
pub(super) fn is_best_effort(spec: &Spec) -> bool {
    let containers =
        spec.init_containers.iter().chain(&spec.containers).map(|container| &container.resources);
    let lists = containers.chain([&spec.resources]).flat_map(|own| [&own.requests, &own.limits]);
    let mut amounts = lists.flat_map(|list| [list.get(CPU), list.get(MEMORY)]).flatten();
    amounts.all(|text| text.parse::<Quantity>().is_ok_and(|amount| amount.millis() == 0))
}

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
        if !own.is_empty() {
            containers.insert(&container.name, own);
        }
    }
    (!containers.is_empty()).then(|| json!({"containers": containers}).to_string().into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::{colocation::Tier, pod::Pod};

    #[test]
    fn the_tier_comes_from_the_spec_whatever_kubelet_reports() {
        let reported = json!({"requests": {"cpu": "500m"}, "limits": {"cpu": "1500m", "memory": "64Mi"}});
        for (resources, tier) in [
            (json!({"requests": {"kubernetes.io/batch-cpu": "500"}}), Tier::Batch),
            (json!({"requests": {"kubernetes.io/batch-cpu": "500", "cpu": "0"}}), Tier::Batch),
            (json!({"requests": {"kubernetes.io/batch-cpu": "500", "cpu": "1m"}}), Tier::Prod),
            (json!({"limits": {"memory": "1"}}), Tier::Prod),
        ] {
            let pod = json!({
                "spec": {"containers": [{"name": "main", "resources": resources}], "overhead": {"cpu": "250m"}},
                "status": {"containerStatuses": [{"name": "main", "resources": reported}]},
            });
            assert_eq!(Pod::from_json(&pod.to_string()).unwrap().usage_estimate.tier, tier, "{resources}");
        }
    }
}
