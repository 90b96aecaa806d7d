//! What to write for one node, from its objects, the settings and the time.

mod offer;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use lockstep_apis::{
    colocation::{ColocationNode, Load, Section, Strategy},
    meta::Uid,
};
pub(crate) use offer::Standing;
use serde_json::{Map, Value, json};

use crate::{
    cluster::Cluster,
    settings::{Complaint, Settings},
};

/// The two objects that each node has beside its Node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Companion {
    Metric,
    Slo,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Write {
    /// With this spec.
    Create(Companion, Value),
    /// A merge patch of the spec.
    Patch(Companion, Value),
    Delete(Companion, Uid),
    /// `None` withdraws the node's batch resources.
    Offer(Option<Load>),
}

/// What the objects do not tell about our earlier writes.
#[derive(Debug, Clone, Default)]
pub(crate) struct Past {
    pub offered_at: Option<Timestamp>,
    /// For each section, a patch that the NodeSLO took without coming to match it, since its schema drops some field.
    pub futile_patches: Vec<Value>,
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub writes: Vec<Write>,
    /// `None` if there is no such Node.
    pub standing: Option<Standing>,
    pub complaints: Vec<Complaint>,
    /// When to look again, even if nothing changes.
    pub review_at: Option<Timestamp>,
}

pub(crate) fn plan(name: &str, cluster: &Cluster, settings: &Settings, past: &Past, now: Timestamp) -> Plan {
    let (metric, slo) = (cluster.metrics.get(name), cluster.slos.get(name));
    let mut plan = Plan::default();
    let Some(node) = cluster.nodes.get(name) else {
        plan.writes.extend(metric.map(|metric| Write::Delete(Companion::Metric, metric.uid.clone())));
        plan.writes.extend(slo.map(|slo| Write::Delete(Companion::Slo, slo.uid.clone())));
        return plan;
    };
    let (strategy, faults) =
        settings.get(Section::Colocation).map(|config| Strategy::for_node(config, node)).unzip();
    let faults = node.faults.iter().map(ToString::to_string).chain(faults.into_iter().flatten());
    plan.complaints.extend(faults.map(|fault| Complaint {
        reason: "InvalidColocationSetting",
        text: format!("{fault}; it is ignored"),
    }));

    // The offer comes first: it is the write that keeps pods off a node.
    offer::plan(&mut plan, strategy.as_ref(), node, cluster, past, now);
    let policy = strategy.map(|strategy| strategy.collect);
    plan.writes.extend(match metric {
        Some(metric) => policy
            .filter(|policy| *policy != metric.policy)
            .map(|policy| Write::Patch(Companion::Metric, policy.to_spec())),
        None => cluster
            .metrics
            .is_served()
            .then(|| Write::Create(Companion::Metric, policy.unwrap_or_default().to_spec())),
    });
    let wanted = slo_sections(settings, node);
    match slo {
        // One write for each section, so that one which the API server refuses holds up no other.
        Some(slo) => plan.writes.extend(
            (wanted.iter())
                .filter_map(|(field, wanted)| Some(json!({field: difference(&slo.spec[field], wanted)?})))
                .filter(|patch| !past.futile_patches.contains(patch))
                .map(|patch| Write::Patch(Companion::Slo, patch)),
        ),
        // For the same reason it starts with only the section that protects the node.
        None => {
            let limits =
                wanted.into_iter().filter(|(field, _)| Some(&**field) == Section::Threshold.slo_field());
            plan.writes
                .extend(cluster.slos.is_served().then(|| Write::Create(Companion::Slo, limits.collect())));
        }
    }
    plan
}

/// The fields of the spec that we have settings for. One that should be absent is `null`.
fn slo_sections(settings: &Settings, node: &ColocationNode) -> Map<String, Value> {
    let section = |section: &Section| {
        Some((section.slo_field()?.to_owned(), settings.get(*section)?.for_node(&node.labels)))
    };
    Section::ALL.iter().filter_map(section).collect()
}

/// The merge patch that turns one value into the other, if they differ.
fn difference(old: &Value, new: &Value) -> Option<Value> {
    let (Value::Object(old_fields), Value::Object(new_fields)) = (old, new) else {
        return (old != new).then(|| new.clone());
    };
    let keys = old_fields.keys().chain(new_fields.keys());
    let patch: Map<_, _> =
        keys.filter_map(|key| Some((key.clone(), difference(&old[key], &new[key])?))).collect();
    (!patch.is_empty()).then_some(Value::Object(patch))
}
