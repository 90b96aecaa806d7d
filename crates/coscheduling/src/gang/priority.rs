//! The priority at which a gang's member is scheduled.
//!
//! The API server admits a pod's priority class against the namespace's ResourceQuotas, its own `limitedResources` and
//! any policy. It checks none of that for a PodGroup, and a scheduler cannot see all of it. So a PodGroup can lower its
//! pods' priority, but raise it only to a class that an administrator has opened to every namespace.

use lockstep_apis::{
    gang::{GangPriority, Warning},
    priority_class::{OPEN_TO_POD_GROUPS, PriorityClass, is_system},
};

use super::{Gang, Settings, Surroundings};
use crate::{
    model::{Pod, Pods},
    reason::fit_for_a_condition,
};

impl Surroundings {
    /// The priority of a member of a gang with these settings.
    pub(crate) fn priority(&self, settings: &Settings, pod: &Pod) -> i32 {
        match (self.open_class(settings), self.asked_priority(settings)) {
            (Some(class), _) => class.value,
            (None, Some(asked)) => asked.min(pod.priority),
            (None, None) => pod.priority,
        }
    }

    /// The priority that a gang's PodGroup asks for. `None` also for an unknown class.
    pub(crate) fn asked_priority(&self, settings: &Settings) -> Option<i32> {
        match settings.spec.priority.as_ref()? {
            GangPriority::Value(value) => Some(*value),
            GangPriority::Class(_) => self.class(settings).map(|class| class.value),
        }
    }

    /// The PodGroup's class, if its pods get that class's priority and its preemption policy.
    pub(super) fn open_class(&self, settings: &Settings) -> Option<&PriorityClass> {
        self.class(settings).filter(|class| class.is_open_to_pod_groups)
    }

    /// For a PodGroup that asks for a higher priority than one of its pods gets.
    pub(crate) fn priority_warning(&self, gang: &Gang, pods: &Pods) -> Option<Warning> {
        let settings = gang.settings()?;
        let asked = self.asked_priority(settings)?;
        let members = gang.members.iter().map(|id| &pods[*id]);
        let lowest =
            members.map(|pod| self.priority(settings, pod)).min().filter(|lowest| *lowest < asked)?;
        let mut message = format!(
            "the PodGroup asks for priority {asked}, but cannot raise its pods above their own, which is {lowest}"
        );
        if !is_system(asked) {
            message += "; set spec.priorityClassName on the pods too";
        }
        if let Some(class) = self.class(settings).filter(|class| !is_system(class.value)) {
            message += &format!(
                ", or have an administrator annotate PriorityClass {} with {OPEN_TO_POD_GROUPS}=true",
                class.name
            );
        }
        Some(Warning::unenforced(fit_for_a_condition(&message)))
    }

    fn class(&self, settings: &Settings) -> Option<&PriorityClass> {
        let Some(GangPriority::Class(name)) = &settings.spec.priority else { return None };
        self.priority_classes.get(name)
    }
}
