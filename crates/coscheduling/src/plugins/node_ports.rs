//! Gives each host port of a node to one pod.

use std::sync::Arc;

use lockstep_apis::config;

use super::{LocalFilter, Plugin, Rejection};
use crate::model::{Cluster, Columns, NodeChange, NodeId, Shape};

pub(super) const NAME: &str = "NodePorts";

pub(super) fn build(_: &config::Profile, _: &mut Columns) -> Plugin {
    Plugin::Local(Some(Arc::new(NodePorts)), None)
}

struct NodePorts;

impl LocalFilter for NodePorts {
    fn wakes_on(&self) -> NodeChange {
        NodeChange::ROOM_FREED
    }

    fn slots(&self, shape: &Shape, cluster: &Cluster, node: NodeId) -> u32 {
        match shape.footprint.ports.as_slice() {
            [] => u32::MAX,
            ports => u32::from(!ports.iter().any(|port| cluster.port_is_taken(node, port))),
        }
    }

    fn rejections<'a>(
        &self,
        shape: &Shape,
        cluster: &'a Cluster,
        node: NodeId,
        found: &mut Vec<Rejection<'a>>,
    ) {
        if self.slots(shape, cluster, node) == 0 {
            found.push(Rejection {
                filter: NAME,
                one: "has",
                many: "have",
                object: "the pod's host port in use",
            });
        }
    }
}
