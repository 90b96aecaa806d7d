//! The selectors of Services and controllers, by which pods are spread when they say nothing themselves.

use std::sync::Arc;

use foldhash::HashMap;
use lockstep_apis::{
    context::Kind,
    labels::LabelSelector,
    meta::{Key, Owner},
};

use super::{labels::ByLabel, pod::Pod};
use crate::base::replace;

#[derive(Debug, Clone, Default)]
pub(crate) struct DefaultSelectors {
    selectors: HashMap<(Kind, Key), LabelSelector>,
    services: ByLabel<Key>,
}

impl DefaultSelectors {
    /// The kind and name of a pod's controller, if it is one that we know.
    pub(crate) fn controller(owners: &[Owner]) -> Option<(Kind, Arc<str>)> {
        let owner = owners.iter().find(|owner| owner.controller)?;
        let kind = match (&*owner.api_version, &*owner.kind) {
            ("v1", "ReplicationController") => Kind::ReplicationController,
            ("apps/v1", "ReplicaSet") => Kind::ReplicaSet,
            ("apps/v1", "StatefulSet") => Kind::StatefulSet,
            _ => return None,
        };
        Some((kind, owner.name.clone()))
    }

    /// Selects the pods that have all of this one's Services and its controller. `None` if it has neither.
    pub(crate) fn of(&self, pod: &Pod) -> Option<LabelSelector> {
        let namespace = &pod.object.namespace;
        let services = self.services.candidates(&pod.labels).filter(|key| key.namespace == *namespace);
        let services = services.map(|key| &self.selectors[&(Kind::Service, key.clone())]);
        let controller = pod.wait.as_ref()?.workload.clone();
        let controller = controller
            .and_then(|(kind, name)| self.selectors.get(&(kind, Key { namespace: namespace.clone(), name })));
        let all = services.filter(|selector| pod.labels.meet(selector)).chain(controller);
        Some(all.fold(LabelSelector::default(), LabelSelector::and)).filter(|selector| !selector.is_empty())
    }

    /// Returns whether that changed anything.
    pub(super) fn set(&mut self, kind: Kind, key: &Key, selector: Option<&LabelSelector>) -> bool {
        let selector = selector.filter(|selector| !selector.is_empty());
        let Some(replaced) = replace(&mut self.selectors, &(kind, key.clone()), selector) else {
            return false;
        };
        if kind == Kind::Service {
            for (selector, present) in replaced.iter() {
                self.services.set(selector.anchor(), key.clone(), present);
            }
        }
        true
    }
}
