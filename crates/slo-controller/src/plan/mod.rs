//! What to write for one node, from its objects, the settings and the time.

mod offer;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use lockstep_apis::{
    colocation::{ColocationNode, Load, NodeMetric, Section, Strategy},
    meta::Uid,
};
pub(crate) use offer::OfferState;
use serde_json::{Map, Value, json};

use crate::{
    cluster::{BoundPod, StoredSlo},
    settings::{Settings, Warning},
};

/// The objects that have one node's name, and its pods.
pub(crate) struct NodeObjects<'a> {
    pub node: Option<&'a ColocationNode>,
    pub metric: Option<&'a NodeMetric>,
    pub slo: Option<&'a StoredSlo>,
    pub pods: Vec<&'a BoundPod>,
    pub are_metrics_served: bool,
    pub are_slos_served: bool,
}

/// NodeMetric or NodeSLO: each node has one of each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Crd {
    Metric,
    Slo,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Write {
    /// With this spec.
    Create(Crd, Value),
    /// A merge patch of the spec.
    Patch(Crd, Value),
    Delete(Crd, Uid),
    /// `None` withdraws the node's batch resources.
    Offer(Option<Load>),
}

/// What the objects do not tell about our earlier writes.
#[derive(Debug, Clone, Default)]
pub(crate) struct History {
    pub offered_at: Option<Timestamp>,
    /// For each section, the last patch if the NodeSLO's schema pruned some field of it. Repeating it changes nothing.
    pub pruned_patches: Vec<Value>,
}

impl History {
    /// Notes a write that succeeded, and left `stored` as the object's spec.
    pub(crate) fn record(&mut self, write: Write, stored: &Value, now: Timestamp) {
        match write {
            Write::Offer(_) => self.offered_at = Some(now),
            Write::Patch(Crd::Slo, patch) => {
                let section = |patch: &Value| patch.as_object()?.keys().next().cloned();
                self.pruned_patches.retain(|earlier| section(earlier) != section(&patch));
                if was_pruned(&patch, stored) {
                    self.pruned_patches.push(patch);
                }
            }
            Write::Patch(Crd::Metric, _) | Write::Create(..) | Write::Delete(..) => {}
        }
    }
}

/// Whether a spec lacks some value of a patch that was just applied to it.
fn was_pruned(patch: &Value, stored: &Value) -> bool {
    match patch.as_object() {
        Some(fields) => fields.iter().any(|(key, value)| was_pruned(value, &stored[key])),
        None => stored != patch,
    }
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub writes: Vec<Write>,
    /// `None` if there is no such Node.
    pub state: Option<OfferState>,
    pub warnings: Vec<Warning>,
    /// When to look again, even if nothing changes.
    pub requeue_at: Option<Timestamp>,
}

pub(crate) fn plan(objects: &NodeObjects, settings: &Settings, history: &History, now: Timestamp) -> Plan {
    let mut plan = Plan::default();
    let Some(node) = objects.node else {
        plan.writes.extend(objects.metric.map(|metric| Write::Delete(Crd::Metric, metric.uid.clone())));
        plan.writes.extend(objects.slo.map(|slo| Write::Delete(Crd::Slo, slo.uid.clone())));
        return plan;
    };
    let (strategy, faults) =
        settings.get(Section::Colocation).map(|config| Strategy::for_node(config, node)).unzip();
    for fault in node.faults.iter().map(ToString::to_string).chain(faults.unwrap_or_default()) {
        let text = format!("{fault}; it is ignored");
        plan.warnings.push(Warning { reason: "InvalidColocationSetting", text });
    }

    // The offer comes first: it is the write that keeps pods off a node.
    offer::plan(&mut plan, strategy.as_ref(), node, objects, history, now);

    let policy = strategy.map(|strategy| strategy.collect);
    if let Some(metric) = objects.metric {
        if let Some(policy) = policy
            && policy != metric.policy
        {
            plan.writes.push(Write::Patch(Crd::Metric, policy.to_spec()));
        }
    } else if objects.are_metrics_served {
        plan.writes.push(Write::Create(Crd::Metric, policy.unwrap_or_default().to_spec()));
    }

    let mut sections = slo_sections(settings, node);
    if let Some(slo) = objects.slo {
        // One write for each section, so that one which the API server refuses holds up no other.
        for (field, wanted) in sections {
            let Some(change) = difference(&slo.spec[&field], &wanted) else { continue };
            let patch = json!({field: change});
            if !history.pruned_patches.contains(&patch) {
                plan.writes.push(Write::Patch(Crd::Slo, patch));
            }
        }
    } else if objects.are_slos_served {
        // For the same reason, a new NodeSLO has only the section that protects the node.
        sections.retain(|field, _| Some(field.as_str()) == Section::Threshold.slo_field());
        plan.writes.push(Write::Create(Crd::Slo, sections.into()));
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
