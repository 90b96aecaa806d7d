//! The watched objects, cut down to what the plan reads.

use std::{borrow::Cow, sync::Arc};

use kube::runtime::reflector::{Lookup, ObjectRef, Store};
use lockstep_apis::{
    colocation::{ColocationNode, Load, NodeMetric},
    meta::{Key, Uid},
    pod::Pod,
};
use serde_json::Value;

use crate::settings::ConfigMap;

/// The reflectors' stores. Pods are too many for one, and are indexed by node instead.
pub(crate) struct Stores {
    pub config_maps: Store<Named<ConfigMap>>,
    pub nodes: Store<Named<ColocationNode>>,
    pub metrics: Store<Named<NodeMetric>>,
    pub slos: Store<Named<StoredSlo>>,
}

impl Stores {
    /// The name of every Node, NodeMetric and NodeSLO, with repeats.
    pub(crate) fn names(&self) -> Vec<Arc<str>> {
        let mut names: Vec<_> = self.nodes.state().iter().map(|node| node.name.clone()).collect();
        names.extend(self.metrics.state().iter().map(|metric| metric.name.clone()));
        names.extend(self.slos.state().iter().map(|slo| slo.name.clone()));
        names
    }
}

/// A pod that has a node and has not ended.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct BoundPod {
    pub key: Key,
    pub is_above_batch: bool,
    pub has_exclusive_cpus: bool,
    pub request: Load,
}

/// A pod with the name of its node, unless it takes nothing from any node.
pub(crate) type PodOnNode = Option<(Arc<str>, BoundPod)>;

impl BoundPod {
    pub(crate) fn of(pod: &Pod) -> PodOnNode {
        if pod.phase.has_ended() {
            return None;
        }
        let node = pod.node_name.clone()?;
        let bound = Self {
            key: Key { namespace: pod.object.namespace.clone(), name: pod.object.name.clone() },
            is_above_batch: pod.usage_estimate.tier.is_above_batch(),
            has_exclusive_cpus: pod.usage_estimate.has_exclusive_cpus,
            request: Load::of(&pod.needs.requests),
        };
        Some((node, bound))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct StoredSlo {
    pub uid: Uid,
    pub spec: Value,
}

/// A value that a store keeps by name alone, which is much smaller than a `Resource` with its `ObjectMeta`.
#[derive(Clone)]
pub(crate) struct Named<T> {
    pub name: Arc<str>,
    pub value: T,
}

pub(crate) fn get<T: Clone>(store: &Store<Named<T>>, name: &str) -> Option<Arc<Named<T>>> {
    store.get(&ObjectRef::new(name))
}

/// A store's keys do not depend on the kind, so that is left empty.
impl<T> Lookup for Named<T> {
    type DynamicType = ();

    fn kind((): &()) -> Cow<'_, str> {
        Cow::default()
    }

    fn group((): &()) -> Cow<'_, str> {
        Cow::default()
    }

    fn version((): &()) -> Cow<'_, str> {
        Cow::default()
    }

    fn plural((): &()) -> Cow<'_, str> {
        Cow::default()
    }

    fn name(&self) -> Option<Cow<'_, str>> {
        Some(Cow::Borrowed(&self.name))
    }

    fn namespace(&self) -> Option<Cow<'_, str>> {
        None
    }

    fn resource_version(&self) -> Option<Cow<'_, str>> {
        None
    }

    fn uid(&self) -> Option<Cow<'_, str>> {
        None
    }
}
