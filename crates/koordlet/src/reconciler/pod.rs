//! One pod's cgroups and processes.

use std::sync::Arc;

use lockstep_apis::koordlet::{KubeQos, NodePod};

use super::Reconciler;
use crate::{
    cgroup::{CgroupPath, Layout, Level, is_container},
    hooks::{Container, Pod, Target},
    state::NodeView,
};

impl Reconciler {
    pub(super) fn reconcile_pod(&mut self, layout: &Layout, view: &NodeView, known: &Arc<NodePod>) {
        let agent = self.agent.clone();
        let Some((kube_qos, cgroup, children)) = self.find(layout, known) else { return };
        let (object, pod) = (&known.object, Pod::known(known, kube_qos));

        let afterwards =
            agent.cgroups.raise(&cgroup, agent.desired(Target::Pod(pod), view).resources, Some(Level::Pod));
        let mut scores = Vec::new();
        let children = if known.is_kata { Vec::new() } else { children };
        for child in &children {
            let Some((name, _)) = known.container_ids.iter().find(|(_, id)| is_container(child, id)) else {
                let wanted = agent.desired(Target::Sandbox(pod), view);
                agent.cgroups.apply(
                    child,
                    &agent.resources_for(&wanted, || agent.cgroups.cpus(child)),
                    Some(Level::Sandbox),
                );
                continue;
            };
            let wanted =
                agent.desired(Target::Container(pod, Container { name, ..Container::default() }), view);
            agent.cgroups.apply(
                child,
                &agent.resources_for(&wanted, || agent.cgroups.cpus(child)),
                Some(Level::Container),
            );
            if let Some(score) = wanted.oom_score_adj {
                match agent.settings.host.set_oom_score_adj(|| agent.cgroups.processes(child), score) {
                    Ok(()) => scores.push((&**name, score)),
                    Err(error) => self.warn_once(&format!(
                        "pod {object}: cannot set oom_score_adj {score} in container {name}: {error}"
                    )),
                }
            }
        }
        agent.cgroups.apply(&cgroup, &afterwards, Some(Level::Pod));
        self.show_scores(known, &scores);
    }

    /// The pod's class, its cgroup and that one's children, if it has a cgroup.
    pub(super) fn find(
        &self,
        layout: &Layout,
        pod: &NodePod,
    ) -> Option<(KubeQos, CgroupPath, Vec<CgroupPath>)> {
        let class = pod.kube_qos?;
        let cgroup = layout.pod(class, &self.agent.state.runtime_uid(pod)?)?;
        let children = self.agent.cgroups.children(&cgroup)?;
        Some((class, cgroup, children))
    }

    fn show_scores(&mut self, pod: &Arc<NodePod>, scores: &[(&str, i16)]) {
        let uid = &pod.object.uid;
        let earlier = if scores.is_empty() {
            self.scored.remove(uid)
        } else {
            self.scored.insert(uid.clone(), pod.clone())
        };
        for (name, _) in earlier.iter().flat_map(|earlier| &earlier.container_ids) {
            if !scores.iter().any(|(scored, _)| *scored == &**name) {
                self.agent.metrics.set_oom_score_adj(&pod.object, name, None);
            }
        }
        for (name, score) in scores {
            self.agent.metrics.set_oom_score_adj(&pod.object, name, Some(*score));
        }
    }

    pub(super) fn forget_departed(&mut self) {
        let departed: Vec<_> = self
            .scored
            .values()
            .filter(|pod| self.agent.state.pod(&pod.object.uid).is_none())
            .cloned()
            .collect();
        for pod in &departed {
            self.show_scores(pod, &[]);
        }
    }
}
