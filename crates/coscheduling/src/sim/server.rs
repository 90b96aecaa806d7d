//! An API server in memory. It answers binds and status patches as the real one does.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::Timestamp;
use lockstep_apis::{
    gang::GangId,
    node::Node,
    pod::Pod,
    podgroup::{Dialect, PodGroup},
};

use super::{NodeDef, PodDef, PodGroupDef, World, objects::NAMESPACE};
use crate::{Bind, BindOutcome, Event, Report, Source};

/// An object's key, and its new state or its deletion.
#[derive(Debug, Clone)]
pub(super) enum Change {
    Node(String, Option<NodeDef>),
    Pod(String, Option<Box<PodDef>>),
    PodGroup((Dialect, String), Option<PodGroupDef>),
}

impl Change {
    pub(super) fn into_deletion(self) -> Self {
        match self {
            Self::Node(name, _) => Self::Node(name, None),
            Self::Pod(uid, _) => Self::Pod(uid, None),
            Self::PodGroup(key, _) => Self::PodGroup(key, None),
        }
    }

    pub(super) fn source(&self) -> Source {
        match self {
            Self::Node(..) => Source::Nodes,
            Self::Pod(..) => Source::Pods,
            Self::PodGroup((dialect, _), _) => Source::PodGroups(*dialect),
        }
    }

    pub(super) fn event(&self) -> Event {
        match self {
            Self::Node(_, Some(node)) => {
                Event::Node(Box::new(Node::from_json(&node.json().to_string()).unwrap()))
            }
            Self::Node(name, None) => Event::NodeDeleted(name.as_str().into()),
            Self::Pod(_, Some(pod)) => Event::Pod(Box::new(Pod::from_json(&pod.json().to_string()).unwrap())),
            Self::Pod(uid, None) => Event::PodDeleted(uid.as_str().into()),
            Self::PodGroup((dialect, _), Some(group)) => {
                Event::PodGroup(Box::new(PodGroup::from_json(*dialect, &group.json().to_string()).unwrap()))
            }
            Self::PodGroup((dialect, name), None) => Event::PodGroupDeleted(
                *dialect,
                GangId { namespace: NAMESPACE.into(), name: name.as_str().into() },
            ),
        }
    }
}

#[derive(Default)]
pub(super) struct Server {
    pub world: World,
    /// The changes that each watch has yet to show.
    pub watches: BTreeMap<Source, VecDeque<Change>>,
    pub ever_bound: BTreeSet<String>,
    version: u64,
}

impl Server {
    pub(super) fn apply(&mut self, change: Change) {
        self.watches.entry(change.source()).or_default().push_back(change.clone());
        self.world.apply(change);
    }

    pub(super) fn create_pod(&mut self, pod: PodDef, now: Timestamp) {
        let uid = self.new_uid();
        let pod = PodDef { uid: uid.clone(), version: self.version, created: whole_seconds(now), ..pod };
        self.apply(Change::Pod(uid, Some(Box::new(pod))));
    }

    pub(super) fn create_pod_group(&mut self, group: PodGroupDef, now: Timestamp) {
        let group = PodGroupDef { uid: self.new_uid(), created: whole_seconds(now), ..group };
        self.apply(Change::PodGroup((group.dialect, group.name.clone()), Some(group)));
    }

    pub(super) fn edit_pod(&mut self, uid: &str, edit: impl FnOnce(&mut PodDef)) {
        self.version += 1;
        let mut pod = PodDef { version: self.version, ..self.world.pods[uid].clone() };
        edit(&mut pod);
        self.apply(Change::Pod(uid.to_owned(), Some(Box::new(pod))));
    }

    pub(super) fn bind(&mut self, bind: &Bind, now: Timestamp) -> BindOutcome {
        if self.world.pods.get(&*bind.pod.uid).is_none_or(|pod| {
            pod.node.is_some() || pod.terminating || pod.version.to_string() != *bind.resource_version
        }) {
            return BindOutcome::Unsettled("conflict".to_owned());
        }
        self.edit_pod(&bind.pod.uid, |pod| {
            (pod.node, pod.bound_at) = (Some(bind.node.to_string()), Some(whole_seconds(now)));
            pod.annotations.extend(bind.annotations.as_deref().cloned().unwrap_or_default());
        });
        self.ever_bound.insert(bind.pod.uid.to_string());
        BindOutcome::Bound
    }

    pub(super) fn report(&mut self, report: &Report) -> bool {
        let pod = self.world.pods.get(&*report.pod.uid);
        let Some(pod) = pod.filter(|pod| pod.version.to_string() == *report.resource_version) else {
            return false;
        };
        assert!(pod.node.is_none(), "{} is bound, yet called unschedulable", pod.name);
        self.edit_pod(&report.pod.uid, |pod| pod.message = Some(report.message.to_string()));
        true
    }

    fn new_uid(&mut self) -> String {
        self.version += 1;
        format!("uid-{:06}", self.version)
    }
}

/// The API server's times have no fractions.
fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::constant(time.as_second(), 0)
}
