//! The next best nodes from one pod's search for victims. Pods like it that follow at once look only there, so a
//! Deployment's worth of preemptors costs little more than one gang.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;

use crate::{
    base::{NodeId, ShapeId, after},
    gangs::ReadyGroup,
};

/// The costs of victims have hardly changed in this time.
const LIFETIME: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default)]
pub(super) struct RunnersUp {
    kind: Option<Kind>,
    nodes: VecDeque<NodeId>,
    expires: Timestamp,
}

/// The shape and priority of a pod that preempts alone.
type Kind = (ShapeId, i32);

fn kind_of(group: &ReadyGroup) -> Option<Kind> {
    let demand = &group.demand;
    let is_alone = demand.pod_count() == 1 && demand.min_resources.is_empty() && demand.topology.is_none();
    // In a queue, each pod that preempts changes what the next may take.
    if is_alone && group.rank.queue().is_none() {
        Some((demand.classes[0].shape, demand.priority))
    } else {
        None
    }
}

impl RunnersUp {
    pub(super) fn new(group: &ReadyGroup, nodes: Vec<NodeId>, now: Timestamp) -> Self {
        Self { kind: kind_of(group), nodes: nodes.into(), expires: after(now, LIFETIME) }
    }

    pub(super) fn next_for(&mut self, group: &ReadyGroup, now: Timestamp) -> Option<NodeId> {
        if now < self.expires && self.kind == Some(kind_of(group)?) { self.nodes.pop_front() } else { None }
    }
}
