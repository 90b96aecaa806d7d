//! What a group's gangs ask of the network, as levels of one tree.

use std::sync::Arc;

use lockstep_apis::{
    gang::{GatherLayer, GatherRule},
    text::clip,
    topology::{CLUSTER_LAYER, Layer, NODE_LAYER},
};

use super::{Census, GangRef, Gangs};
use crate::{
    model::{Model, NodeId},
    reason::{self, Reason},
};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Nearness {
    pub layers: Vec<Layer>,
    /// Whether those are the ClusterNetworkTopology's, rather than one label.
    pub is_network: bool,
    /// All members must be in one domain of this level.
    pub level: usize,
    /// For each level, what the members in each of its domains must be a multiple of.
    pub multiples: Vec<u32>,
    /// The node of each member that has one.
    pub siblings: Vec<NodeId>,
    pub peers: Option<Arc<str>>,
}

impl Nearness {
    /// The name of a level.
    pub(crate) fn layer(&self, level: usize) -> &str {
        let name = |index| self.layers.get(index).map_or(NODE_LAYER, |layer: &Layer| &layer.name);
        level.checked_sub(1).map_or(CLUSTER_LAYER, name)
    }

    /// The rules of every gang apply to the whole group.
    pub(super) fn of(
        group: &[GangRef],
        censuses: &[Census],
        gangs: &Gangs,
        model: &Model,
    ) -> Result<Option<Self>, Reason> {
        let mut nearness: Option<Self> = None;
        for (&id, settings) in group.iter().filter_map(|id| Some((id, gangs[*id].settings()?))) {
            let is_aware = model.profiles[settings.profile].coscheduling.aware_network_topology;
            for rule in &settings.spec.gather {
                apply(rule, is_aware, &mut nearness, model)
                    .map_err(|fault| reason::no_topology(id, &gangs[id], &fault))?;
            }
        }
        let Some(nearness) = nearness else { return Ok(None) };
        let pods =
            |members: fn(&Census) -> &[_]| censuses.iter().flat_map(members).map(|id| &model.pods[*id]);
        Ok(Some(Self {
            siblings: pods(|census| &census.arrived).filter_map(|pod| pod.place.node()).collect(),
            peers: pods(|census| &census.ready).filter_map(|pod| pod.peers.clone()).min(),
            ..nearness
        }))
    }
}

fn apply(
    rule: &GatherRule,
    is_aware: bool,
    nearness: &mut Option<Nearness>,
    model: &Model,
) -> Result<(), String> {
    let is_wish = !rule.is_required && rule.multiple == 1;
    let (layers, is_network) = match &rule.layer {
        GatherLayer::Label(key) => (vec![Layer::of_label(key)], false),
        _ if !is_aware && is_wish => return Ok(()),
        _ if !is_aware => return Err("the scheduler's profile does not set awareNetworkTopology".to_owned()),
        GatherLayer::Any if model.network.is_none() || nearness.is_some() => return Ok(()),
        _ => {
            let network = model
                .network
                .as_ref()
                .ok_or(r#"no cluster network topology; create the ClusterNetworkTopology "default""#)?;
            (
                network
                    .layers
                    .clone()
                    .map_err(|fault| format!(r#"the ClusterNetworkTopology "default" {fault}"#))?,
                true,
            )
        }
    };
    let node_level = layers.len() + 1;
    let level = match &rule.layer {
        GatherLayer::Named(name) => {
            let names = || {
                [CLUSTER_LAYER].into_iter().chain(layers.iter().map(|layer| &*layer.name)).chain([NODE_LAYER])
            };
            names().position(|own| own == &**name).ok_or_else(|| {
                format!(
                    "there is no layer {:?}, only {}",
                    clip(name, 64),
                    names().collect::<Vec<_>>().join(", ")
                )
            })?
        }
        GatherLayer::Tier(tier) => node_level.saturating_sub(*tier as usize),
        GatherLayer::Label(_) => 1,
        GatherLayer::Any => 0,
    };
    let multiples = vec![1; node_level + 1];
    let new = || Nearness {
        layers: layers.clone(),
        is_network,
        level: 0,
        multiples,
        siblings: Vec::new(),
        peers: None,
    };
    let nearness = nearness.get_or_insert_with(new);
    if nearness.layers != layers {
        return Err("its group mixes a topology key with another key or with the network's layers".to_owned());
    }
    nearness.level = nearness.level.max(if rule.is_required { level } else { 0 });
    let multiple = &mut nearness.multiples[level];
    if *multiple > 1 && rule.multiple > 1 && *multiple != rule.multiple {
        return Err(format!(
            "its group gives one layer the podCountMultiple {multiple} and {}",
            rule.multiple
        ));
    }
    *multiple = rule.multiple.max(*multiple);
    Ok(())
}
