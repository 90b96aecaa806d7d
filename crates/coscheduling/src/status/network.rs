//! Keeps the status of the ClusterNetworkTopology in step with the nodes.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    base::after,
    cluster::{Changes, Context, Strays, Topic},
    plan::Planner,
    protocol::Effect,
};

/// Nodes that come or go within this time cost one write.
const DELAY: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Default)]
pub(super) struct NetworkStatus {
    /// When to compare the status with the nodes.
    due: Option<Timestamp>,
}

impl NetworkStatus {
    pub(super) fn observe(&mut self, changes: &Changes, cx: &Context) {
        let is_in_use =
            cx.cluster.objects().network().is_some() && cx.cluster.profiles().any_follows_the_network();
        if is_in_use && changes.topics.contains(&Topic::Layout) {
            self.due.get_or_insert(after(cx.now, DELAY));
        }
    }

    pub(super) fn failed(&mut self, now: Timestamp) {
        self.due = Some(after(now, RETRY_DELAY));
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.due
    }

    pub(super) fn tick(&mut self, planner: &mut Planner, cx: &mut Context) {
        if self.due.take_if(|time| *time <= cx.now).is_some()
            && let Some(network) = cx.cluster.objects().network()
            && let Ok(layers) = &network.layers
        {
            let status = planner.tree(layers, Strays::AloneInLowestLayer, cx.cluster).status();
            if status != network.status {
                cx.effects.push(Effect::NetworkStatus(status));
            }
        }
    }
}
