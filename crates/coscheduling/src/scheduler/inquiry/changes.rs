//! The changes that a question makes to its copy.

use lockstep_apis::{
    gang::{Declaration, GangSpec, GatherLayer},
    node::Node,
    pod::Needs,
    text::clip,
};

use super::InquiryError;
use crate::{
    gang::GroupId,
    model::{HOSTNAME, Model, NodeId},
    plan::Demand,
    scheduler::Scheduler,
};

impl Scheduler {
    pub(super) fn existing_node(&self, name: &str) -> Result<NodeId, InquiryError> {
        let cluster = &self.model.cluster;
        let node = cluster.find(name).filter(|node| cluster.spec(*node).is_some());
        node.ok_or_else(|| InquiryError::UnknownNode(clip(name, 253)))
    }

    /// They are named `LIKE-new-1` and so on, and so is every label that names the node.
    pub(super) fn add_nodes_like(&mut self, like: NodeId, count: usize) {
        let Some(spec) = self.model.cluster.spec(like).cloned() else { return };
        let own = self
            .model
            .residents(like)
            .map(|pod| &self.model.pods[pod])
            .filter(|pod| pod.lifecycle.belongs_to_node);
        let own: Vec<_> = own.map(|pod| pod.shape).collect();
        let names = (1..).map(|number| format!("{}-new-{number}", spec.name));
        let names: Vec<_> =
            names.filter(|name| self.model.cluster.find(name).is_none()).take(count).collect();
        for name in names {
            let mut node = Node::named(name.as_str().into());
            let label = |(key, value): (&str, &str)| {
                (
                    key.to_owned(),
                    if key == HOSTNAME || value == &*spec.name { &name } else { value }.to_owned(),
                )
            };
            node.labels = spec.labels.iter().map(label).collect();
            (node.taints, node.allocatable) = (spec.taints.clone(), spec.allocatable.clone());
            node.unschedulable = spec.unschedulable;
            node.unresolvable = spec.unresolvable.clone();
            node.features = spec.features.clone();
            self.apply_node(node);
            let Model { cluster, shapes, .. } = &mut self.model;
            let node = cluster.id_for(&name.into());
            own.iter().for_each(|shape| cluster.claim(node, &shapes[*shape].footprint));
        }
    }

    pub(super) fn edit_needs(&mut self, demand: &Demand, edit: impl Fn(&mut Needs)) {
        for class in &demand.classes {
            let Model { shapes, cluster, peers, pods, .. } = &mut self.model;
            let (profile, mut needs) = (shapes[class.shape].profile, (*shapes[class.shape].needs).clone());
            edit(&mut needs);
            for pod in &class.pods {
                pods[*pod].shape = shapes.acquire(profile, needs.clone(), cluster, peers);
            }
            class.pods.iter().for_each(|_| self.release_shape(class.shape));
            self.gangs.touch(class.gang);
        }
    }

    /// Requires one domain of this layer, or none, in place of what the group required.
    pub(super) fn widen_topology(&mut self, group: GroupId, layer: Option<&str>) {
        let widen = |spec: &mut GangSpec| {
            spec.gather.retain(|rule| !matches!(rule.layer, GatherLayer::Label(_)));
            let required = spec.gather.iter().find(|rule| rule.is_required).cloned();
            spec.gather.iter_mut().for_each(|rule| rule.is_required = false);
            if let (Some(mut rule), Some(layer)) = (required, layer) {
                (rule.layer, rule.multiple) = (GatherLayer::Named(layer.into()), 1);
                spec.gather.push(rule);
            }
        };
        for id in self.gangs.in_group(group).to_vec() {
            let gang = &mut self.gangs[id];
            gang.pod_groups.values_mut().flat_map(|pod_group| &mut pod_group.spec).for_each(widen);
            for pod in &gang.members {
                let member = self.model.pods[*pod].member.as_mut();
                if let Some(Declaration::Inline(spec)) =
                    member.map(|member| &mut std::sync::Arc::make_mut(&mut member.membership).declaration)
                {
                    widen(spec);
                }
            }
            self.gangs.touch(id);
        }
    }
}
