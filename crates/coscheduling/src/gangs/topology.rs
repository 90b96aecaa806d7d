//! What a group's gangs ask of the network, as levels of one tree.

use lockstep_apis::{
    gang::{GatherLayer, GatherRule},
    text::clip,
    topology::{CLUSTER_LAYER, Layer, NODE_LAYER},
};

use super::{Gangs, members::Members};
use crate::{
    base::GangRef,
    cluster::{Cluster, Profile},
    plan::TopologyConstraint,
    reason::Reason,
};

/// The rules of every gang apply to the whole group. It fails with the gang whose rule cannot be followed,
/// unless that is a preference.
pub(super) fn constraint(
    group: &[Members],
    profile: &Profile,
    gangs: &Gangs,
    cluster: &Cluster,
) -> Result<Option<TopologyConstraint>, (GangRef, Reason)> {
    let is_aware = profile.coscheduling.aware_network_topology;
    let mut constraint = None;
    // Preferences come last, so that none keeps a requirement from applying.
    for (are_preferences, id) in
        [false, true].into_iter().flat_map(|last| group.iter().map(move |own| (last, own.gang)))
    {
        let gang = &gangs[id];
        let Some(settings) = gang.settings() else { continue };
        for rule in settings.spec.gather.iter().filter(|rule| rule.is_preference() == are_preferences) {
            if let Err(fault) = apply(rule, is_aware, &mut constraint, cluster)
                && !rule.is_preference()
            {
                return Err((id, Reason::NoTopology { gang: gang.name(), fault }));
            }
        }
    }
    let Some(constraint) = constraint else { return Ok(None) };
    let arrived = group.iter().flat_map(|members| &members.arrived).map(|id| cluster.pod(*id));
    let ready = group.iter().flat_map(|members| &members.ready).map(|id| cluster.pod(*id));
    Ok(Some(TopologyConstraint {
        siblings: arrived.filter_map(|pod| pod.place.node()).collect(),
        peers: ready.filter_map(|pod| pod.peers.clone()).min(),
        ..constraint
    }))
}

/// Why one of these rules, which is a preference, has no effect.
pub(crate) fn ignored_preference(
    rules: &[GatherRule],
    profile: &Profile,
    cluster: &Cluster,
) -> Option<String> {
    let mut preferences = rules.iter().filter(|rule| rule.is_preference());
    preferences
        .find_map(|rule| apply(rule, profile.coscheduling.aware_network_topology, &mut None, cluster).err())
}

fn apply(
    rule: &GatherRule,
    is_aware: bool,
    constraint: &mut Option<TopologyConstraint>,
    cluster: &Cluster,
) -> Result<(), String> {
    let (layers, is_network) = match &rule.layer {
        GatherLayer::Label(key) => (vec![Layer::of_label(key)], false),
        _ if !is_aware => return Err("the scheduler's profile does not set awareNetworkTopology".to_owned()),
        GatherLayer::Any if cluster.objects().network().is_none() || constraint.is_some() => return Ok(()),
        _ => {
            let network = cluster
                .objects()
                .network()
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
    let new = || TopologyConstraint {
        layers: layers.clone(),
        is_network,
        level: 0,
        multiples,
        siblings: Vec::new(),
        peers: None,
    };
    let constraint = constraint.get_or_insert_with(new);
    if constraint.layers != layers {
        return Err("its group mixes a topology key with another key or with the network's layers".to_owned());
    }
    constraint.level = constraint.level.max(if rule.is_required { level } else { 0 });
    let multiple = &mut constraint.multiples[level];
    if *multiple > 1 && rule.multiple > 1 && *multiple != rule.multiple {
        return Err(format!(
            "its group gives one layer the podCountMultiple {multiple} and {}",
            rule.multiple
        ));
    }
    *multiple = rule.multiple.max(*multiple);
    Ok(())
}
