//! Keeps pods off nodes whose taints they do not tolerate, and steers them from `PreferNoSchedule`.

use std::sync::Arc;

use lockstep_apis::{
    config,
    pod::Needs,
    taint::{Effect, Taint},
};

use super::{MAX_SCORE, Plugin, Rejection, StaticFilter, StaticScore, share};
use crate::cluster::{Columns, NodeChange, NodeSpec};

pub(super) const NAME: &str = "TaintToleration";

pub(super) fn build(_: &config::Profile, _: &mut Columns) -> Plugin {
    Plugin::Static(Some(Arc::new(TaintToleration)), Some(Arc::new(TaintToleration)))
}

struct TaintToleration;

fn untolerated<'a>(needs: &Needs, node: &'a NodeSpec) -> impl Iterator<Item = &'a Taint> {
    let tolerates = |taint: &Taint| {
        needs.tolerations.iter().any(|own| own.tolerates(&taint.key, &taint.value, taint.effect))
    };
    node.taints.iter().filter(move |taint| !tolerates(taint))
}

/// The taints that keep the pod off the node.
pub(crate) fn barring_taints<'a>(needs: &Needs, node: &'a NodeSpec) -> impl Iterator<Item = &'a Taint> {
    untolerated(needs, node).filter(|taint| taint.effect != Effect::PreferNoSchedule)
}

pub(super) fn barring_taint<'a>(needs: &Needs, node: &'a NodeSpec) -> Option<&'a Taint> {
    barring_taints(needs, node).next()
}

impl StaticFilter for TaintToleration {
    fn wakes_on(&self) -> NodeChange {
        NodeChange::TAINTS
    }

    fn check<'a>(&self, needs: &Needs, node: &'a NodeSpec) -> Result<(), Rejection<'a>> {
        barring_taint(needs, node).map_or(Ok(()), |taint| {
            Err(Rejection {
                filter: NAME,
                one: "has the untolerated taint",
                many: "have the untolerated taint",
                object: &taint.key,
            })
        })
    }
}

impl StaticScore for TaintToleration {
    fn raw(&self, needs: &Needs, node: &NodeSpec) -> u32 {
        untolerated(needs, node).filter(|taint| taint.effect == Effect::PreferNoSchedule).count() as u32
    }

    fn normalize(&self, raw: u32, highest: u32) -> u32 {
        MAX_SCORE - share(raw.into(), highest.into())
    }
}
