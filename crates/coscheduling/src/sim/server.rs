//! An API server in memory. It answers the scheduler's writes as the real one does.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet, VecDeque},
    rc::Rc,
    time::Duration,
};

use jiff::Timestamp;
use lockstep_apis::{
    context::{Kind, Object},
    gang::GangId,
    meta::Key,
    node::Node,
    pod::{Pod, Scheduled},
    podgroup::{Dialect, PodGroup},
    queue,
};

use super::{
    ClaimDef, MetricDef, NodeDef, PodDef, PodGroupDef, VolumeDef, WorkloadDef, World, objects::NAMESPACE,
};
use crate::{Bind, Condition, Event, Source};

pub(super) const CLAIMS: Source = Source::Objects(Kind::PersistentVolumeClaim);
pub(super) const JOBS: Source = Source::Objects(Kind::Job);
pub(super) const METRICS: Source = Source::Objects(Kind::NodeMetric);
pub(super) const VOLUMES: Source = Source::Objects(Kind::PersistentVolume);

/// An object's key, and its new state or its deletion.
#[derive(Debug, Clone)]
pub(super) enum Change {
    Node(String, Option<Rc<NodeDef>>),
    Pod(String, Option<Rc<PodDef>>),
    PodGroup((Dialect, String), Option<Rc<PodGroupDef>>),
    Claim(String, Option<Rc<ClaimDef>>),
    Volume(String, Option<Rc<VolumeDef>>),
    Metric(String, Option<Rc<MetricDef>>),
    Workload((Kind, String), Option<Rc<WorkloadDef>>),
}

/// What a watch shows next.
#[derive(Debug, Clone)]
pub(super) enum Sight {
    Change(Change),
    Listing,
    /// With the objects that the list included.
    Listed(Vec<Change>),
}

pub(super) fn object(kind: Kind, json: serde_json::Value) -> Event {
    Event::Object(Box::new(Object::from_json(kind, &json.to_string()).unwrap()))
}

impl Change {
    pub(super) fn name(&self) -> &str {
        let (Self::Node(name, _)
        | Self::Pod(name, _)
        | Self::PodGroup((_, name), _)
        | Self::Workload((_, name), _)
        | Self::Claim(name, _)
        | Self::Volume(name, _)
        | Self::Metric(name, _)) = self;
        name
    }

    pub(super) fn into_deletion(self) -> Self {
        match self {
            Self::Node(name, _) => Self::Node(name, None),
            Self::Pod(uid, _) => Self::Pod(uid, None),
            Self::PodGroup(key, _) => Self::PodGroup(key, None),
            Self::Workload(key, _) => Self::Workload(key, None),
            Self::Claim(name, _) => Self::Claim(name, None),
            Self::Volume(name, _) => Self::Volume(name, None),
            Self::Metric(name, _) => Self::Metric(name, None),
        }
    }

    pub(super) fn source(&self) -> Source {
        match self {
            Self::Node(..) => Source::Nodes,
            Self::Pod(..) => Source::Pods,
            Self::PodGroup((dialect, _), _) => Source::PodGroups(*dialect),
            Self::Workload((kind, _), _) => Source::Objects(*kind),
            Self::Claim(..) => CLAIMS,
            Self::Volume(..) => VOLUMES,
            Self::Metric(..) => METRICS,
        }
    }

    pub(super) fn event(&self) -> Event {
        let key = |namespace: &str| Key { namespace: namespace.into(), name: self.name().into() };
        match self {
            Self::Node(_, Some(node)) => node
                .parsed
                .event(|| Event::Node(Box::new(Node::from_json(&node.json().to_string()).unwrap()))),
            Self::Node(name, None) => Event::NodeDeleted(name.as_str().into()),
            Self::Pod(_, Some(pod)) => {
                pod.parsed.event(|| Event::Pod(Box::new(Pod::from_json(&pod.json()).unwrap())))
            }
            Self::Pod(uid, None) => Event::PodDeleted(uid.as_str().into()),
            Self::PodGroup((dialect, _), Some(group)) => group.parsed.event(|| {
                Event::PodGroup(Box::new(PodGroup::from_json(*dialect, &group.json().to_string()).unwrap()))
            }),
            Self::PodGroup((dialect, name), None) => Event::PodGroupDeleted(
                *dialect,
                GangId { namespace: NAMESPACE.into(), name: name.as_str().into() },
            ),
            Self::Claim(_, Some(claim)) => {
                claim.parsed.event(|| object(Kind::PersistentVolumeClaim, claim.json()))
            }
            Self::Workload((kind, _), Some(workload)) => object(*kind, workload.json()),
            Self::Workload((kind, _), None) => Event::ObjectDeleted(*kind, key(NAMESPACE)),
            Self::Claim(_, None) => Event::ObjectDeleted(Kind::PersistentVolumeClaim, key(NAMESPACE)),
            Self::Volume(_, Some(volume)) => {
                volume.parsed.event(|| object(Kind::PersistentVolume, volume.json()))
            }
            Self::Volume(_, None) => Event::ObjectDeleted(Kind::PersistentVolume, key("")),
            Self::Metric(_, Some(metric)) => metric.parsed.event(|| object(Kind::NodeMetric, metric.json())),
            Self::Metric(_, None) => Event::ObjectDeleted(Kind::NodeMetric, key("")),
        }
    }
}

#[derive(Default)]
pub(super) struct Server {
    pub world: World,
    /// What each watch has yet to show.
    pub watches: BTreeMap<Source, VecDeque<Sight>>,
    pub ever_bound: BTreeSet<String>,
    /// If there are any, admission puts most pods in one of these queues, and those of one job mostly in the same.
    pub queues: Vec<(queue::Dialect, String)>,
    /// The most GPUs that each node has ever had.
    most_gpus: BTreeMap<String, i64>,
    version: u64,
}

impl Server {
    pub(super) fn apply(&mut self, change: Change) {
        if let Change::Node(name, Some(node)) = &change {
            self.most_gpus
                .entry(name.clone())
                .and_modify(|most| *most = node.gpus.max(*most))
                .or_insert(node.gpus);
        }
        self.watches.entry(change.source()).or_default().push_back(Sight::Change(change.clone()));
        self.world.apply(change);
    }

    /// Loses what a watch has not shown yet, and has it show a fresh list.
    pub(super) fn expire_watch(&mut self, source: Source) {
        let objects = self.world.list(source);
        let mut sights: VecDeque<_> = objects.iter().cloned().map(Sight::Change).collect();
        sights.push_front(Sight::Listing);
        sights.push_back(Sight::Listed(objects));
        self.watches.insert(source, sights);
    }

    pub(super) fn create_pod(&mut self, pod: PodDef, now: Timestamp) {
        let uid = self.new_uid();
        let pod = PodDef {
            uid: uid.clone(),
            version: self.version,
            created: whole_seconds(now),
            ..self.admit(pod)
        };
        self.apply(Change::Pod(uid, Some(Rc::new(pod))));
    }

    fn admit(&self, pod: PodDef) -> PodDef {
        let job = if pod.name.starts_with("plain") {
            &*pod.name
        } else {
            pod.name.split(['g', '-']).next().unwrap()
        };
        let part = if job == "j2" { pod.name.split('-').next().unwrap() } else { job };
        let hash = part.bytes().map(usize::from).sum::<usize>();
        match self.queues.get(hash % (self.queues.len() + 1)) {
            Some((dialect, name)) => pod.queued_as(*dialect, name),
            None => pod,
        }
    }

    pub(super) fn create_pod_group(&mut self, group: PodGroupDef, now: Timestamp) {
        let group = PodGroupDef { uid: self.new_uid(), created: whole_seconds(now), ..group };
        self.apply(Change::PodGroup((group.dialect, group.name.clone()), Some(Rc::new(group))));
    }

    pub(super) fn set_metric(&mut self, metric: MetricDef) {
        self.apply(Change::Metric(metric.node.clone(), Some(Rc::new(metric))));
    }

    pub(super) fn edit_pod(&mut self, uid: &str, edit: impl FnOnce(&mut PodDef)) {
        let mut pod = PodDef { version: self.next_version(), ..(*self.world.pods[uid]).clone() };
        edit(&mut pod);
        self.apply(Change::Pod(uid.to_owned(), Some(Rc::new(pod))));
    }

    pub(super) fn would_accept(&self, bind: &Bind) -> bool {
        let pod = self.world.pods.get(&*bind.pod.uid);
        pod.is_some_and(|pod| {
            pod.node.is_none() && !pod.terminating && pod.version.to_string() == *bind.resource_version
        })
    }

    pub(super) fn bind(&mut self, bind: &Bind, now: Timestamp) -> bool {
        if !self.would_accept(bind) {
            return false;
        }
        self.edit_pod(&bind.pod.uid, |pod| {
            pod.node = Some(bind.node.to_string());
            pod.bound_at = Some(whole_seconds(now));
            pod.annotations.extend(bind.annotations.as_deref().cloned().unwrap_or_default());
        });
        self.ever_bound.insert(bind.pod.uid.to_string());
        // Others may overfill a node, and a node may shrink. Our own binds, of all schedulers in turn, must add up.
        let ours = self.world.pods_on(&bind.node).filter(|pod| self.ever_bound.contains(&pod.uid));
        assert!(
            ours.map(|pod| pod.gpus).sum::<i64>() <= self.most_gpus[&*bind.node],
            "our binds overfill {}",
            bind.node
        );
        true
    }

    pub(super) fn set_condition(&mut self, condition: &Condition) -> bool {
        let pod = self.world.pods.get(&*condition.pod.uid);
        let Some(pod) = pod.filter(|pod| pod.version.to_string() == *condition.resource_version) else {
            return false;
        };
        assert!(pod.node.is_none(), "{} is bound, yet called unschedulable", pod.name);
        // A patch that changes nothing keeps the version.
        if (pod.wait_reason, pod.message.as_deref()) != (condition.reason, Some(&condition.message)) {
            let mut parsed = pod.parsed.0.get().cloned();
            self.edit_pod(&condition.pod.uid, |pod| {
                pod.wait_reason = condition.reason;
                pod.message = Some(condition.message.to_string());
                pod.nominated = condition.nominated_node.as_deref().map(str::to_owned);
                // Most versions of pods come from here, and parsing each would be a third of the simulator's time.
                if let Some(Event::Pod(own)) = parsed.as_deref_mut() {
                    own.resource_version = pod.version.to_string().into();
                    own.scheduled = Scheduled::No(condition.reason, condition.message.clone());
                    own.nominated_node = condition.nominated_node.clone();
                }
                pod.parsed.0 = parsed.map(OnceCell::from).unwrap_or_default();
            });
        }
        true
    }

    /// A second deletion can only shorten the grace period.
    pub(super) fn evict(&mut self, uid: &str, grace: Option<Duration>, now: Timestamp) {
        let Some(pod) = self.world.pods.get(uid) else { return };
        let deleted = Some(whole_seconds(now + grace.unwrap_or(pod.grace())));
        if !pod.terminating || deleted < pod.deleted {
            self.edit_pod(uid, |pod| {
                pod.terminating = true;
                pod.deleted = deleted;
            });
        }
    }

    pub(super) fn next_version(&mut self) -> u64 {
        self.version += 1;
        self.version
    }

    fn new_uid(&mut self) -> String {
        format!("uid-{:06}", self.next_version())
    }
}

/// The API server's times have no fractions.
fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::constant(time.as_second(), 0)
}
