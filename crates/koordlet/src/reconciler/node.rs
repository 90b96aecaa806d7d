//! The cgroups that belong to no known pod: classes, host applications and leftovers.

use std::{collections::HashSet, sync::Arc};

use lockstep_apis::koordlet::{KubeQos, NodePod};

use super::Reconciler;
use crate::{
    cgroup::{CgroupPath, Layout, Level},
    hooks::Target,
    resources::Resources,
    state::NodeView,
};

impl Reconciler {
    pub(super) fn reconcile_node(&self, layout: &Layout, view: &NodeView, pods: &[Arc<NodePod>]) {
        let agent = &self.agent;
        for class in [KubeQos::Guaranteed, KubeQos::Burstable, KubeQos::BestEffort] {
            let Some(cgroup) = layout.class(class) else { continue };
            let wanted = agent.desired(Target::Class(class), view).resources;
            // The kernel takes no identity until it is switched on.
            if wanted.group_identity.is_some()
                && view.slo.as_ref().is_some_and(|slo| slo.uses_group_identity())
                && let Err(error) = agent.settings.host.switch_group_identity_on()
            {
                self.warn_once(&format!("cannot switch group identity on: {error}"));
            }
            agent.cgroups.apply(&cgroup, &wanted, Some(Level::Class));
            self.reconcile_orphans(class, &cgroup, view, pods);
        }
        for application in view.slo.iter().flat_map(|slo| &slo.host_applications) {
            if let Some(cgroup) = layout.host_application(application) {
                agent.cgroups.apply(
                    &cgroup,
                    &agent.desired(Target::HostApplication(application.qos), view).resources,
                    None,
                );
            }
        }
    }

    fn reconcile_orphans(&self, class: KubeQos, parent: &CgroupPath, view: &NodeView, pods: &[Arc<NodePod>]) {
        let agent = &self.agent;
        let wanted = agent.desired(Target::Orphan(class), view).resources;
        if wanted == Resources::default() || !agent.state.is_synced() {
            return;
        }
        let known: HashSet<_> = pods.iter().filter_map(|pod| agent.state.runtime_uid(pod)).collect();
        let children = |cgroup: &CgroupPath| agent.cgroups.children(cgroup).unwrap_or_default();
        for orphan in
            children(parent).iter().filter(|child| child.pod_uid().is_some_and(|uid| !known.contains(&*uid)))
        {
            agent.cgroups.apply(orphan, &wanted, Some(Level::Pod));
            for container in children(orphan) {
                agent.cgroups.apply(&container, &wanted, Some(Level::Container));
            }
        }
    }
}
