//! Warning events about gang settings that are illegal, or have no effect.

use lockstep_apis::gang::{GatherRule, Warning};

use crate::{
    base::{GangRef, PodId, SideTable},
    cluster::Context,
    gangs::Gangs,
    policy::Policy,
    protocol::{Effect, Subject, WarningEvent},
};

const TOPOLOGY_IS_OFF: &str =
    "the network topology has no effect, since the scheduler's profile does not set awareNetworkTopology";

#[derive(Debug, Clone, Default)]
pub(super) struct Warnings {
    /// The `warnings_version` at which each gang's PodGroup last got its events.
    warned: SideTable<GangRef, u32>,
}

impl Warnings {
    /// Warns a pod of its own settings and of what is illegal in its PodGroup. The PodGroup itself is warned once.
    pub(super) fn send(&mut self, id: PodId, gangs: &Gangs, policy: &Policy, cx: &mut Context) {
        let pod = cx.cluster.pod(id);
        let (Some(gang_ref), Some(wait)) = (pod.gang, &pod.wait) else { return };
        let gang = &gangs[gang_ref];
        let pod_group = gang.pod_group();
        let is_pod_group_due =
            pod_group.is_some() && self.warned.get(gang_ref) != Some(&gang.warnings_version);

        let mut of_pod = wait.warnings.clone();
        let mut of_pod_group = pod_group.map(|own| own.warnings.clone()).unwrap_or_default();
        if let Some(settings) = gang.settings() {
            let (spec, args) = (&settings.spec, &cx.cluster.profiles()[settings.profile].coscheduling);
            of_pod_group.extend(policy.unknown_class_warning(spec));
            if is_pod_group_due {
                of_pod_group.extend(policy.raise_warning(spec, gang.pods(cx.cluster)));
            }
            let is_preference = |rule: &GatherRule| !rule.is_required && rule.multiple == 1;
            if !args.aware_network_topology
                && !spec.gather.is_empty()
                && spec.gather.iter().all(is_preference)
            {
                let warnings = if pod_group.is_some() { &mut of_pod_group } else { &mut of_pod };
                warnings.push(Warning::unenforced(TOPOLOGY_IS_OFF.to_owned()));
            }
        }

        let mut warn = |object: &_, subject, warning: &Warning| {
            let (object, scheduler_name) = (Clone::clone(object), cx.cluster.profile_of(id).name.clone());
            cx.effects.push(Effect::Warning(WarningEvent {
                object,
                subject,
                warning: warning.clone(),
                scheduler_name,
            }));
        };
        for warning in of_pod.iter().chain(of_pod_group.iter().filter(|warning| warning.is_invalid())) {
            warn(&pod.object, Subject::Pod, warning);
        }
        if is_pod_group_due && let Some(pod_group) = pod_group {
            self.warned.insert(gang_ref, gang.warnings_version);
            for warning in &of_pod_group {
                warn(&pod_group.object, Subject::PodGroup(pod_group.dialect), warning);
            }
        }
    }
}
