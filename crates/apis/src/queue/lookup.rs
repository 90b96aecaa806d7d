//! Which queue a pod is in.

use std::{cell::Cell, sync::Arc};

use super::{
    ALLOWED_NAMESPACES, DEFAULT, Dialect, MAX_QUEUES, NAME_ANNOTATION, NAME_LABEL, Tree, koordinator,
};
use crate::text::quoted;

/// All of a pod that decides its queue.
#[derive(Debug, Clone, Copy, Default)]
pub struct Applicant<'a> {
    /// Its namespace.
    pub namespace: &'a str,
    /// Its label [`NAME_LABEL`].
    pub label: Option<&'a str>,
    /// Its Volcano PodGroup's `spec.queue`, or `default` if that names none.
    pub of_pod_group: Option<&'a str>,
    /// Its annotation [`NAME_ANNOTATION`].
    pub of_pod: Option<&'a str>,
    /// Its namespace's.
    pub of_namespace: Option<&'a str>,
}

/// Where a pod is counted, and whether it may start.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Found {
    /// An index in the tree. A pod whose own choice is refused is counted where it would be without that.
    pub queue: Option<usize>,
    /// Why it must wait, as a sentence.
    pub obstacle: Option<Arc<str>>,
}

impl Tree {
    /// The first rule that applies decides.
    pub fn look_up(&self, pod: &Applicant) -> Found {
        let mut refusal = None;
        let queue = self.first_match(pod, &mut refusal);
        let obstacle =
            || self.branches()[queue?].obstacle.clone().or_else(|| self.as_parent(queue?).map(Arc::from));
        Found { queue, obstacle: refusal.map(Arc::from).or_else(obstacle) }
    }

    /// The sentence for a queue that takes no pods.
    fn as_parent(&self, index: usize) -> Option<String> {
        let branch = &self.branches()[index];
        let is_parent = branch.queue.is_parent || !branch.children.is_empty() || index == Self::ROOT;
        is_parent.then(|| {
            format!("queue {} is a parent, and takes no pods; name a queue below it", branch.queue.name)
        })
    }

    fn first_match(&self, pod: &Applicant, refusal: &mut Option<String>) -> Option<usize> {
        // A running pod that names a parent must not leave its namespace's queue. Without one it counts in that parent.
        let parent = Cell::new(None);
        let mut named = |dialect, name: Option<&str>, source: &dyn Fn() -> String| {
            let cause = match self.open_to(pod.namespace, dialect, name?) {
                Ok(index) => {
                    let Some(cause) = self.as_parent(index) else { return Some(index) };
                    parent.set(parent.get().or(Some(index).filter(|index| *index != Self::ROOT)));
                    self.branches()[index].obstacle.as_deref().map_or(cause, str::to_owned)
                }
                Err(cause) => format!("{} {cause}", source()),
            };
            refusal.get_or_insert(cause);
            None
        };
        // A label that names one of Koordinator's own quotas must not take a pod out of its namespace's queue.
        let built_in = pod.label.filter(|name| [koordinator::DEFAULT, koordinator::SYSTEM].contains(name));
        let label = pod.label.filter(|_| built_in.is_none());
        let volcano =
            |name| Option::filter(name, |name| self.has_any_of(Dialect::Volcano) && *name != DEFAULT);
        named(Dialect::Koordinator, label, &|| format!("the label {NAME_LABEL} names"))
            .or_else(|| {
                named(Dialect::Volcano, volcano(pod.of_pod_group), &|| {
                    "the PodGroup's spec.queue names".to_owned()
                })
            })
            .or_else(|| {
                named(Dialect::Volcano, volcano(pod.of_pod), &|| {
                    format!("the annotation {NAME_ANNOTATION} names")
                })
            })
            .or_else(|| {
                named(Dialect::Volcano, volcano(pod.of_namespace), &|| {
                    format!("the namespace's annotation {NAME_ANNOTATION} names")
                })
            })
            .or_else(|| self.by_namespace.get(pod.namespace).copied())
            .or_else(|| self.find(Dialect::SchedulerPlugins, pod.namespace))
            .or_else(|| parent.get())
            .or_else(|| {
                let is_volcanos =
                    pod.of_pod_group.is_some() || [pod.of_pod, pod.of_namespace].contains(&Some(DEFAULT));
                let default = self.find(Dialect::Volcano, DEFAULT).filter(|_| is_volcanos).map(|_| DEFAULT);
                named(Dialect::Volcano, default, &|| "the pod names no queue, and so falls into".to_owned())
            })
            .or_else(|| {
                let name = built_in.unwrap_or(koordinator::DEFAULT);
                let name = self.find(Dialect::Koordinator, name).map(|_| name);
                named(Dialect::Koordinator, name, &|| "the pod names no queue, and so falls into".to_owned())
            })
    }

    /// Fails with the end of a sentence.
    fn open_to(&self, namespace: &str, dialect: Dialect, name: &str) -> Result<usize, String> {
        let Some(index) = self.find(dialect, name) else {
            return Err(match self.surplus.contains(&(dialect, name.into())) {
                true => format!("queue {name}, which is past the limit of {MAX_QUEUES} queues"),
                false
                    if [Dialect::Koordinator, Dialect::SchedulerPlugins, Dialect::Volcano]
                        .iter()
                        .any(|other| self.find(*other, name).is_some()) =>
                {
                    format!("queue {name}, which is not one of {dialect}")
                }
                false => format!("queue {}, which does not exist", quoted(name)),
            });
        };
        let mut limits = self.upward(index).filter_map(|branch| branch.queue.allowed_namespaces.as_ref());
        if limits.all(|allowed| allowed.contains(namespace)) {
            Ok(index)
        } else {
            Err(format!("queue {name}, whose {ALLOWED_NAMESPACES} does not allow the namespace {namespace}"))
        }
    }
}
