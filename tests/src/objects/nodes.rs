//! Simulated nodes: objects with a status and no kubelet.

use serde_json::{Value, json};

use super::{BLOCK, GPU, HOSTNAME, Objects, SPINE, merge};

/// Equal nodes called `PREFIX-0`, `PREFIX-1` and so on.
#[derive(Clone, Debug)]
#[must_use]
pub struct Nodes {
    prefix: String,
    count: usize,
    template: Value,
}

/// Ready nodes with 32 CPUs, 128 GiB and room for 110 pods.
pub fn nodes(prefix: &str, count: usize) -> Nodes {
    let template = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    });
    Nodes { prefix: prefix.to_owned(), count, template }
        .offer("cpu", 32)
        .offer("memory", "128Gi")
        .offer("pods", 110)
}

/// A node's `NodeMetric` or `NodeSLO`.
pub fn slo_object(kind: &str, node: &str, spec: Value) -> Value {
    json!({"apiVersion": "slo.koordinator.sh/v1alpha1", "kind": kind, "metadata": {"name": node}, "spec": spec})
}

/// A network with the layers [`SPINE`] and [`BLOCK`].
pub fn network_topology() -> Value {
    json!({
        "apiVersion": "scheduling.koordinator.sh/v1alpha1",
        "kind": "ClusterNetworkTopology",
        "metadata": {"name": "default"},
        "spec": {"networkTopologySpec": [
            {"topologyLayer": "SpineLayer", "labelKey": [SPINE]},
            {"topologyLayer": "BlockLayer", "labelKey": [BLOCK], "parentTopologyLayer": "SpineLayer"},
            {"topologyLayer": "NodeTopologyLayer", "parentTopologyLayer": "BlockLayer"},
        ]},
    })
}

impl Nodes {
    /// Sets the allocatable amount of a resource.
    pub fn offer(mut self, resource: &str, amount: impl ToString) -> Self {
        for list in ["capacity", "allocatable"] {
            self.template["status"][list][resource] = amount.to_string().into();
        }
        self
    }

    /// Sets the number of GPUs.
    pub fn gpus(self, count: u64) -> Self {
        self.offer(GPU, count)
    }

    /// Adds a label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.template["metadata"]["labels"][key] = value.into();
        self
    }

    /// Gives them this one taint.
    pub fn taint(self, key: &str, effect: &str) -> Self {
        self.spec(json!({"taints": [{"key": key, "value": "true", "effect": effect}]}))
    }

    /// Merges fields into the spec.
    pub fn spec(mut self, fields: Value) -> Self {
        merge(&mut self.template["spec"], fields);
        self
    }
}

impl Objects for Nodes {
    fn manifests(&self) -> Vec<Value> {
        let node = |index| {
            let name = format!("{}-{index}", self.prefix);
            let mut node = self.template.clone();
            merge(&mut node["metadata"], json!({"name": name, "labels": {HOSTNAME: name}}));
            node
        };
        (0..self.count).map(node).collect()
    }
}
