//! Queues: the one [`Queue`] that three dialects of quota become, and the [`Tree`] that they form.

pub(crate) mod amounts;
#[cfg(test)]
pub(crate) mod crd;
mod koordinator;
mod lookup;
mod node_groups;
mod status;
#[cfg(test)]
mod tests;
mod tree;
mod volcano;

use std::{collections::BTreeSet, fmt, sync::Arc};

pub use amounts::Amounts;
use jiff::Timestamp;
pub use lookup::{Applicant, Found};
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use status::{Status, StatusPatch};
pub use tree::{Branch, MAX_DEPTH, MAX_QUEUES, MAX_RESOURCES, Tree};

use crate::{
    context::Kind,
    gang::Warning,
    meta::{Key, Metadata, ObjectRef, Parts, Unreadable},
    selector::NodeAffinity,
    text::{is_dns_label, quoted},
};

/// Koordinator's label that puts a pod in a quota.
pub const NAME_LABEL: &str = "quota.scheduling.koordinator.sh/name";
/// Volcano's annotation that puts a pod, or a namespace's pods, in a queue.
pub const NAME_ANNOTATION: &str = "scheduling.volcano.sh/queue-name";
/// Kueue gives this label to the pods of each job that it admits.
pub const KUEUE_LABEL: &str = "kueue.x-k8s.io/podset";
/// Limits a queue, and those below it, to the namespaces in a list with commas.
pub const ALLOWED_NAMESPACES: &str = "scheduling.lockstep/allowed-namespaces";
/// Volcano's queue for the groups that name none.
pub const DEFAULT: &str = "default";
/// Volcano's name for the root, and ours.
pub const ROOT: &str = "root";

/// Whose kind of object a queue is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Dialect {
    /// The ElasticQuota of `scheduling.sigs.k8s.io`.
    #[default]
    Koordinator,
    /// The ElasticQuota of `scheduling.x-k8s.io`.
    SchedulerPlugins,
    /// The Queue of `scheduling.volcano.sh`.
    Volcano,
}

impl Dialect {
    /// The kind that is watched for it.
    pub fn kind(self) -> Kind {
        match self {
            Self::Koordinator => Kind::KoordinatorQuota,
            Self::SchedulerPlugins => Kind::SchedulerPluginsQuota,
            Self::Volcano => Kind::VolcanoQueue,
        }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Koordinator => "Koordinator",
            Self::SchedulerPlugins => "scheduler-plugins",
            Self::Volcano => "Volcano",
        })
    }
}

/// An ElasticQuota or a Queue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Object {
    /// What an administrator has written.
    pub queue: Arc<Queue>,
    /// What a scheduler has.
    pub status: Status,
}

/// A queue's settings, whichever dialect declared them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Queue {
    /// Its dialect.
    pub dialect: Dialect,
    /// What pods and other queues call it. For scheduler-plugins, that is its namespace.
    pub name: Arc<str>,
    /// `None` for one that Lockstep makes up, such as the root.
    pub object: Option<ObjectRef>,
    /// `metadata.creationTimestamp`.
    pub created: Timestamp,
    /// Its parent's name, unless that is the root.
    pub parent: Option<Arc<str>>,
    /// Whether it takes no pods, even while it has no children.
    pub is_parent: bool,
    /// What it gets before anything is divided by weight.
    pub min: Amounts,
    /// The part of that which it does not lend.
    pub kept: Amounts,
    /// What it never exceeds. A missing resource is unlimited.
    pub max: Amounts,
    /// Its weight for each resource.
    pub weights: Amounts,
    /// Its weight for any other.
    pub weight: i64,
    /// A higher one is served before its siblings.
    pub priority: i32,
    /// Its state, unless that is open.
    pub closed_as: Option<Arc<str>>,
    /// Whether other queues may evict its pods.
    pub is_reclaimable: bool,
    /// The namespaces whose pods are in it unless they name another.
    pub namespaces: Vec<Arc<str>>,
    /// The only namespaces whose pods may name it.
    pub allowed_namespaces: Option<BTreeSet<Arc<str>>>,
    /// The nodes that its pods require and prefer.
    pub affinity: Option<Arc<NodeAffinity>>,
    /// What makes it unusable. The text names the field and the cause.
    pub fault: Option<String>,
    /// What is wrong with it short of that.
    pub warnings: Vec<Warning>,
}

impl Queue {
    /// One without an object, a minimum or a maximum.
    pub fn named(dialect: Dialect, name: &str) -> Self {
        Self {
            dialect,
            name: name.into(),
            object: None,
            created: Timestamp::UNIX_EPOCH,
            parent: None,
            is_parent: false,
            min: Amounts::new(),
            kept: Amounts::new(),
            max: Amounts::new(),
            weights: Amounts::new(),
            weight: 1,
            priority: 0,
            closed_as: None,
            is_reclaimable: true,
            namespaces: Vec::new(),
            allowed_namespaces: None,
            affinity: None,
            fault: None,
            warnings: Vec::new(),
        }
    }

    /// Whether it is Volcano's `default`, into which groups fall without anybody having chosen that.
    pub fn is_catch_all(&self) -> bool {
        self.dialect == Dialect::Volcano && &*self.name == DEFAULT
    }

    fn warn(&mut self, message: String) {
        self.warnings.push(Warning::new("IgnoredQueueSetting", message));
    }

    /// Cuts `min` to `max`.
    fn settle(&mut self) {
        for (resource, max) in self.max.clone() {
            if let Some(min) = self.min.get_mut(&resource).filter(|min| **min > max) {
                *min = max;
                self.kept.entry(resource.clone()).and_modify(|kept| *kept = max.min(*kept));
                self.warn(format!(
                    "its minimum of {} is above its maximum, and is cut to that",
                    quoted(&resource)
                ));
            }
        }
    }
}

type Fault = String;
type Wire = Parts<Value, Value>;

impl Object {
    pub(crate) fn koordinator(json: &str) -> Result<(Key, Self), Unreadable> {
        Self::read(Dialect::Koordinator, json, koordinator::read)
    }

    pub(crate) fn scheduler_plugins(json: &str) -> Result<(Key, Self), Unreadable> {
        Self::read(Dialect::SchedulerPlugins, json, |queue, Parts { metadata, spec, .. }| {
            queue.name = metadata.namespace.clone();
            queue.max = amounts::read("spec.max", &spec["max"])?;
            queue.min = amounts::read("spec.min", &spec["min"])?;
            Ok(())
        })
    }

    pub(crate) fn volcano(json: &str) -> Result<(Key, Self), Unreadable> {
        Self::read(Dialect::Volcano, json, volcano::read)
    }

    /// Fields are read one by one, since no webhook has checked them.
    fn read(
        dialect: Dialect,
        json: &str,
        read_fields: impl FnOnce(&mut Queue, &Wire) -> Result<(), Fault>,
    ) -> Result<(Key, Self), Unreadable> {
        let wire: Wire = serde_json::from_str(json)?;
        let mut queue = Queue {
            object: Some(wire.metadata.object_ref()),
            created: wire.metadata.creation_timestamp,
            ..Queue::named(dialect, &wire.metadata.name)
        };
        let outcome = read_fields(&mut queue, &wire);
        queue.fault = outcome.and(read_allowed_namespaces(&mut queue, &wire.metadata)).err();
        queue.settle();
        Ok((wire.metadata.key(), Self { status: Status::read(dialect, &wire), queue: Arc::new(queue) }))
    }
}

fn read_allowed_namespaces(queue: &mut Queue, metadata: &Metadata) -> Result<(), Fault> {
    let Some(text) = metadata.annotations.get(ALLOWED_NAMESPACES) else { return Ok(()) };
    let names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
    queue.allowed_namespaces = Some(names.clone().map(Arc::from).collect());
    match names.clone().find(|name| !is_dns_label(name)) {
        Some(name) => Err(format!(
            "annotation {ALLOWED_NAMESPACES} has {}, but must be names of namespaces with commas between them",
            quoted(name)
        )),
        None => Ok(()),
    }
}
