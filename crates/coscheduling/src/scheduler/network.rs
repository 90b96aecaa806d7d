//! Keeps the status of the ClusterNetworkTopology in step with the nodes.

use std::time::Duration;

use jiff::Timestamp;

use super::Scheduler;
use crate::{effect::Effect, time::after};

/// Nodes that come or go within this time cost one write.
const DELAY: Duration = Duration::from_secs(1);
pub(super) const RETRY_DELAY: Duration = Duration::from_secs(30);

impl Scheduler {
    pub(super) fn request_network_review(&mut self, now: Timestamp) {
        if self.model.network.is_some() && self.model.profiles.any_follows_the_network() {
            self.network_review.get_or_insert(after(now, DELAY));
        }
    }

    pub(super) fn review_network(&mut self) {
        let Some((network, Ok(layers))) =
            self.model.network.as_ref().map(|network| (network, &network.layers))
        else {
            return;
        };
        let status = self.views.layouts.tree(layers, true, &self.model.cluster).status();
        if status != network.status {
            self.effects.push(Effect::NetworkStatus(status));
        }
    }
}
