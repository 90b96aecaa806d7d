//! Finds the shared pools that an earlier agent has set, so that they are undone once the pool is the whole node.

use std::sync::Arc;

use lockstep_apis::koordlet::{NodePod, Role};

use super::Reconciler;
use crate::{
    cgroup::{Layout, is_container},
    state::NodeView,
};

impl Reconciler {
    /// Looks once, at sandboxes: agents set the pool there too, and no NRI plugin can.
    pub(super) fn adopt_pools(&mut self, layout: &Layout, view: &NodeView, pods: &[Arc<NodePod>]) {
        let Some(pools) = &view.pools else { return };
        if self.has_adopted_pools {
            return;
        }
        self.has_adopted_pools = true;
        for pod in pods {
            let is_listed = |name: &str| pod.container_ids.iter().any(|(own, _)| &**own == name);
            // A container whose id is not known yet would pass for the sandbox.
            let mut lasting = pod.spec.containers.iter().filter(|container| container.role != Role::Init);
            if pools.pinnings.contains_key(&pod.object.uid)
                || !lasting.all(|container| is_listed(&container.name))
            {
                continue;
            }
            let Some((_, _, children)) = self.find(layout, pod) else { continue };
            for child in &children {
                if !pod.container_ids.iter().any(|(_, id)| is_container(child, id))
                    && let Some(cpus) = self.agent.cgroups.cpus(child)
                {
                    self.agent.state.remember_shared_pool(&cpus);
                }
            }
        }
    }
}
