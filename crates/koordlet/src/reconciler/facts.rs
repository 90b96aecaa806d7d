//! Keeps the host's facts current. One that cannot be read keeps its last value.

use super::Reconciler;
use crate::state::{NodeView, Update};

impl Reconciler {
    pub(super) fn read_host(&mut self) {
        let (host, state) = (&self.agent.settings.host, &self.agent.state);
        match host.topology() {
            Ok(topology) => state.update(Update::Topology(topology)),
            Err(error) => self.warn_once(&format!("{error}; the shared CPU pools need it")),
        }
        let uid_of = |namespace: &str, name: &str| {
            let pods = state.pods();
            let pod =
                pods.iter().find(|pod| &*pod.object.namespace == namespace && &*pod.object.name == name)?;
            Some(pod.object.uid.to_string())
        };
        let manager = match host.cpu_manager() {
            Ok(None) => self.pod_resources.cpu_manager(uid_of),
            checkpoint => checkpoint,
        };
        match manager {
            Ok(manager) => {
                if manager.is_none() && self.agent.sets_cpusets() {
                    self.warn_once(&format!(
                        "{} has neither cpu_manager_state nor pod-resources/kubelet.sock; leaving cpusets alone, \
                         as kubelet may have pinned CPUs",
                        host.kubelet.display()
                    ));
                }
                state.update(Update::CpuManager(manager));
            }
            Err(error) => self.warn_once(&format!("{error}; the shared CPU pools need it")),
        }
        state.update(Update::HasGroupIdentity(
            host.has_group_identity_switch() || self.agent.cgroups.has_group_identity(),
        ));
    }

    pub(super) fn show_pools(&mut self, view: &NodeView) {
        let Some(pools) = &view.pools else { return };
        let now = Some((pools.shared.clone(), pools.best_effort.clone()));
        if self.shown_pools != now {
            self.shown_pools = now;
            self.agent.metrics.set_pools(&pools.shared, &pools.best_effort, self.per_cpu_metric);
            if pools.shared.is_empty() {
                self.warn_once(
                    "every CPU is pinned or reserved, so pods that share CPUs keep those that they have",
                );
            }
        }
    }
}
