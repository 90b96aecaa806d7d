//! Who is next, who may evict whom, and which victim goes first. `quota` adds what follows from queues.
//!
//! The API server admits a pod's priority class against the namespace's ResourceQuotas, its own `limitedResources` and
//! any policy. It checks none of that for a PodGroup, and a scheduler cannot see all of it. So a PodGroup can lower its
//! pods' priority, but raise it only to a class that an administrator has opened to every namespace.

mod entitlement;
mod preemptor;
mod rank;

use std::{collections::BTreeMap, sync::Arc};

pub(crate) use entitlement::Entitlement;
use lockstep_apis::{
    gang::{GangPriority, GangSpec, Warning},
    priority_class::{OPEN_TO_POD_GROUPS, PriorityClass, is_system},
};
pub(crate) use preemptor::{Preemptor, VictimOrder, is_protected};
pub(crate) use rank::{Level, Rank};

use crate::{cluster::Pod, reason::fit_for_a_condition};

#[derive(Debug, Clone, Default)]
pub(crate) struct Policy {
    classes: BTreeMap<Arc<str>, PriorityClass>,
}

impl Policy {
    pub(crate) fn classes(&self) -> impl Iterator<Item = &PriorityClass> {
        self.classes.values()
    }

    /// Takes in a PriorityClass, or with `None` its deletion. Returns whether that changed anything.
    pub(crate) fn set_class(&mut self, name: &Arc<str>, class: Option<PriorityClass>) -> bool {
        let old = match &class {
            Some(class) => self.classes.insert(name.clone(), class.clone()),
            None => self.classes.remove(name),
        };
        old != class
    }

    /// The rights of a group that preempts at this priority.
    pub(crate) fn preemptor(&self, priority: i32) -> Preemptor<'_> {
        Preemptor::new(self, priority)
    }

    /// The priority at which a pod is scheduled, given its gang's settings.
    pub(crate) fn priority(&self, spec: Option<&GangSpec>, pod: &Pod) -> i32 {
        let Some(spec) = spec else { return pod.priority };
        match (self.open_class(spec), self.asked_priority(spec)) {
            (Some(class), _) => class.value,
            (None, Some(asked)) => asked.min(pod.priority),
            (None, None) => pod.priority,
        }
    }

    /// The priority that a gang's PodGroup asks for. `None` also for an unknown class.
    pub(crate) fn asked_priority(&self, spec: &GangSpec) -> Option<i32> {
        match spec.priority.as_ref()? {
            GangPriority::Value(value) => Some(*value),
            GangPriority::Class(name) => self.classes.get(name).map(|class| class.value),
        }
    }

    /// Whether a gang's own settings, or the class that its pods get from it, rule preemption out.
    pub(crate) fn never_preempts(&self, spec: &GangSpec) -> bool {
        spec.never_preempts || self.open_class(spec).is_some_and(|class| !class.may_preempt)
    }

    /// For a PodGroup that names a class that does not exist.
    pub(crate) fn unknown_class_warning(&self, spec: &GangSpec) -> Option<Warning> {
        let Some(GangPriority::Class(name)) = &spec.priority else { return None };
        if self.classes.contains_key(name) {
            return None;
        }
        let message =
            format!("spec.priorityClassName {name:?} names no PriorityClass; the pods' own priority applies");
        Some(Warning::invalid(fit_for_a_condition(&message)))
    }

    /// For a PodGroup that asks for a higher priority than one of its members gets.
    pub(crate) fn raise_warning<'a>(
        &self,
        spec: &GangSpec,
        members: impl Iterator<Item = &'a Pod>,
    ) -> Option<Warning> {
        let asked = self.asked_priority(spec)?;
        let lowest =
            members.map(|pod| self.priority(Some(spec), pod)).min().filter(|lowest| *lowest < asked)?;
        let mut message = format!(
            "the PodGroup asks for priority {asked}, but cannot raise its pods above their own, which is {lowest}"
        );
        if !is_system(asked) {
            message += "; set spec.priorityClassName on the pods too";
        }
        if let Some(class) = self.class(spec).filter(|class| !is_system(class.value)) {
            message += &format!(
                ", or have an administrator annotate PriorityClass {} with {OPEN_TO_POD_GROUPS}=true",
                class.name
            );
        }
        Some(Warning::unenforced(fit_for_a_condition(&message)))
    }

    /// The PodGroup's class, if its pods get that class's priority and its preemption policy.
    fn open_class(&self, spec: &GangSpec) -> Option<&PriorityClass> {
        self.class(spec).filter(|class| class.is_open_to_pod_groups)
    }

    fn class(&self, spec: &GangSpec) -> Option<&PriorityClass> {
        let Some(GangPriority::Class(name)) = &spec.priority else { return None };
        self.classes.get(name)
    }
}
