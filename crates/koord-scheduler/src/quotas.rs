//! Koordinator's ElasticQuotas, in the shape of its REST API.

use std::collections::BTreeMap;

use lockstep_apis::{
    explain::{QueueAmounts, QueueState},
    queue::Dialect,
    resources,
};
use lockstep_coscheduling::{QueuePod, Snapshot};
use serde_json::{Map, Value, json};

const ROOT: &str = "koordinator-root-quota";

/// What pods add up to: all that have nodes, all, and the same two for those that are marked as not preemptible.
const SUMS: [&str; 4] = ["selfUsed", "selfRequest", "selfNonPreemptibleUsed", "selfNonPreemptibleRequest"];

type Sums<'a> = [BTreeMap<&'a str, i64>; 4];

pub(crate) fn parent_name(queue: &QueueState) -> &str {
    queue.parent.as_deref().filter(|_| queue.depth > 1).unwrap_or(ROOT)
}

/// By name: all of them, or `only` one.
pub(crate) fn summaries(snapshot: &Snapshot, only: Option<&str>, includes_pods: bool) -> Map<String, Value> {
    let all = snapshot.queues().queues;
    let queues: BTreeMap<_, _> = all
        .iter()
        .filter(|own| own.dialect == Some(Dialect::Koordinator))
        .map(|own| (&*own.name, own))
        .collect();
    let is_wanted = |name: &str| only.is_none_or(|only| only == name);
    let mut summaries: Map<_, _> = queues
        .values()
        .filter(|own| is_wanted(&own.name))
        .map(|own| (own.name.clone(), summary(own)))
        .collect();

    let (mut own_sums, mut whole_sums) = (BTreeMap::<_, Sums>::new(), BTreeMap::<_, Sums>::new());
    for pod in snapshot.queue_pods(Dialect::Koordinator) {
        add(own_sums.entry(pod.queue).or_default(), pod);
        for queue in std::iter::successors(queues.get(pod.queue), |own| {
            queues.get(parent_name(own)).filter(|_| own.depth > 1)
        }) {
            add(whole_sums.entry(&*queue.name).or_default(), pod);
        }
        if let Some(summary) = summaries.get_mut(pod.queue).filter(|_| includes_pods) {
            summary["podCache"][pod.pod.to_string()] =
                json!({"isAssigned": pod.has_node, "resource": list(pod.requests.iter())});
        }
    }
    for (name, summary) in &mut summaries {
        let [own, whole] =
            [&own_sums, &whole_sums].map(|sums| sums.get(&**name).cloned().unwrap_or_default());
        for (key, sum) in SUMS.into_iter().zip(own) {
            summary[key] = list(sum.into_iter());
        }
        let [.., used, request] = whole;
        summary["nonPreemptibleUsed"] = list(used.into_iter());
        summary["nonPreemptibleRequest"] = list(request.into_iter());
    }
    summaries
}

fn add<'a>(sums: &mut Sums<'a>, pod: QueuePod<'a>) {
    let counts = [pod.has_node, true, pod.has_node && pod.is_marked, pod.is_marked];
    for (sum, _) in sums.iter_mut().zip(counts).filter(|(_, counts)| *counts) {
        for (name, amount) in pod.requests.iter() {
            let total = sum.entry(name).or_default();
            *total = total.saturating_add(amount);
        }
    }
}

fn summary(queue: &QueueState) -> Value {
    let figure = |figure: fn(&QueueAmounts) -> Option<i64>| {
        let shown = queue.resources.iter().filter(|(_, own)| own.is_limited() || queue.is_outside);
        list(shown.filter_map(|(name, own)| Some((&**name, figure(own)?))))
    };
    json!({
        "name": queue.name,
        "parentName": parent_name(queue),
        "isParent": queue.is_parent,
        "allowLentResource": queue.resources.values().all(|own| own.kept == 0),
        "tree": "",
        "runtimeVersion": 0,
        "max": figure(|own| own.max),
        "min": figure(|own| own.min),
        "autoScaleMin": figure(|own| own.min),
        "sharedWeight": figure(|own| Some(own.weight)),
        "runtime": figure(|own| Some(own.share)),
        "childRequest": figure(|own| Some(own.asked)),
        "request": figure(|own| Some(own.request())),
        "used": figure(|own| Some(own.used)),
        "allocated": {},
        "guaranteed": {},
    })
}

fn list<'a>(amounts: impl Iterator<Item = (&'a str, i64)>) -> Value {
    amounts.map(|(name, amount)| (name, resources::display(name, amount).to_string())).collect()
}
