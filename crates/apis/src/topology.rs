//! Koordinator's ClusterNetworkTopology: the layers of switches above the nodes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    meta::{Key, Parts, Unreadable},
    text::quoted,
};

/// The name of the only object that counts.
pub const NAME: &str = "default";
/// The layer whose one domain is the whole cluster.
pub const CLUSTER_LAYER: &str = "ClusterTopologyLayer";
/// The layer in which each node is a domain.
pub const NODE_LAYER: &str = "NodeTopologyLayer";

const MAX_LAYERS: usize = 16;

/// A ClusterNetworkTopology.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Network {
    /// The layers between the cluster and its nodes, from the top, or what is wrong with them.
    pub layers: Result<Vec<Layer>, String>,
    /// Its status.
    pub status: Status,
}

/// One layer of the network.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Layer {
    /// Its name, by which gangs refer to it.
    pub name: Arc<str>,
    /// The node labels that can name a node's domain in it. The first that is set does.
    pub label_keys: Vec<String>,
}

impl Layer {
    /// A layer that is nothing but a node label.
    pub fn of_label(key: &Arc<str>) -> Self {
        Self { name: key.clone(), label_keys: vec![key.to_string()] }
    }
}

/// The layers of the network, and the node labels that say where in them a node is.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[cfg_attr(
    test,
    derive(kube::CustomResource),
    kube(
        group = "scheduling.koordinator.sh",
        version = "v1alpha1",
        kind = "ClusterNetworkTopology",
        status = "Status",
        doc = "The layers of the cluster's network. Only the object named default counts."
    )
)]
pub(crate) struct Spec {
    /// One chain of layers, which ends in NodeTopologyLayer.
    network_topology_spec: Vec<LayerSpec>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
struct LayerSpec {
    /// The layer's name.
    topology_layer: String,
    /// The layer above it. The highest has none.
    parent_topology_layer: Option<String>,
    /// The node labels that can name a node's domain in this layer.
    label_key: Option<Vec<String>>,
}

/// The domains that the nodes' labels make.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Every domain above the nodes, depth first and by name.
    #[serde(default)]
    pub detail_status: Vec<Detail>,
}

/// One domain.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Detail {
    /// The domain itself.
    pub topology_info: Domain,
    /// The domain above it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_topology_info: Option<Domain>,
    /// The layer below it, unless that is the nodes.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub child_topology_layer: String,
    /// Its domains in that layer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub child_topology_names: Vec<String>,
    /// How many nodes it has.
    pub node_num: i32,
}

/// A domain's layer and name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Domain {
    /// The layer.
    pub topology_layer: String,
    /// The name, which is empty for the whole cluster.
    pub topology_name: String,
}

impl Network {
    /// A malformed spec is no error here, so that gangs can be told of it.
    pub(crate) fn read(json: &str) -> Result<(Key, Self), Unreadable> {
        let Parts::<serde_json::Value, serde_json::Value> { metadata, spec, status } =
            serde_json::from_str(json)?;
        let spec =
            Spec::deserialize(spec).map_err(|error| format!("is unreadable: {}", quoted(&error.to_string())));
        let layers = spec.and_then(|spec| chain(&spec.network_topology_spec));
        Ok((metadata.key(), Self { layers, status: Status::deserialize(status).unwrap_or_default() }))
    }
}

fn chain(specs: &[LayerSpec]) -> Result<Vec<Layer>, String> {
    if specs.len() > MAX_LAYERS {
        return Err(format!("has {} layers, but may have at most {MAX_LAYERS}", specs.len()));
    }
    let parent_of = |spec: &LayerSpec| {
        spec.parent_topology_layer.clone().filter(|name| !["", CLUSTER_LAYER].contains(&&**name))
    };
    let named = |name: &str| specs.iter().find(|spec| spec.topology_layer == name);
    let mut parent = parent_of(named(NODE_LAYER).ok_or(format!("lacks the layer {NODE_LAYER}"))?);
    let mut layers = Vec::new();
    while let Some(name) = parent {
        let spec = named(&name)
            .ok_or_else(|| format!("names the parent layer {}, but does not list it", quoted(&name)))?;
        if layers.len() == specs.len() {
            return Err(format!("has the layer {} above itself", quoted(&name)));
        }
        let label_keys = spec.label_key.clone().filter(|keys| !keys.is_empty());
        let label_keys =
            label_keys.ok_or_else(|| format!("gives no labelKey for the layer {}", quoted(&name)))?;
        layers.insert(0, Layer { name: name.into(), label_keys });
        parent = parent_of(spec);
    }
    if layers.len() + 1 < specs.iter().filter(|spec| spec.topology_layer != CLUSTER_LAYER).count() {
        return Err(format!("has layers that are not in one chain above {NODE_LAYER}"));
    }
    Ok(layers)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn layers(chain: &[(&str, &str)]) -> Result<Vec<Layer>, String> {
        let layer = |(name, parent): &(&str, &str)| json!({"topologyLayer": name, "parentTopologyLayer": parent, "labelKey": [name]});
        let object = json!({"spec": {"networkTopologySpec": chain.iter().map(layer).collect::<Vec<_>>()}});
        Network::read(&object.to_string()).unwrap().1.layers
    }

    #[test]
    fn layers_in_any_order_make_one_chain() {
        let chain = layers(&[(NODE_LAYER, "block"), ("spine", ""), ("block", "spine")]).unwrap();
        assert_eq!(chain.iter().map(|layer| &*layer.name).collect::<Vec<_>>(), ["spine", "block"]);
    }

    #[test]
    fn anything_else_is_named() {
        for (chain, fault) in [
            (&[("block", "")][..], "lacks the layer NodeTopologyLayer"),
            (&[(NODE_LAYER, "block")], "does not list it"),
            (&[(NODE_LAYER, "a"), ("a", "b"), ("b", "a")], "above itself"),
            (&[(NODE_LAYER, "a"), ("a", ""), ("b", "")], "not in one chain"),
        ] {
            assert!(layers(chain).unwrap_err().contains(fault), "{chain:?}");
        }
    }
}
