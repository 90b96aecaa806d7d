//! The simulator's objects: plain data that renders as Kubernetes' JSON.

use std::{
    cell::OnceCell,
    collections::BTreeMap,
    fmt::{self, Write},
    time::Duration,
};

use jiff::Timestamp;
use lockstep_apis::{context::Kind, pod::WaitReason, podgroup::Dialect};
use serde_json::{Value, json};

use super::workloads::owner_reference;
use crate::Event;

pub(super) const NAMESPACE: &str = "ml";
pub(super) const GPU: &str = "nvidia.com/gpu";
const ROLE: &str = "volcano.sh/task-spec";
const PROTECTED: &str = "scheduling.koordinator.sh/disable-preemptible";
pub(super) const PREEMPTABLE: &str = "volcano.sh/preemptable";
/// The priority of `system-cluster-critical`.
pub(crate) const SYSTEM: i32 = 2_000_000_000;
/// The labels of nodes, and so the topology keys.
pub(crate) const POOL: &str = "pool";
pub(crate) const RACK: &str = "rack";
pub(crate) const HOST: &str = "kubernetes.io/hostname";

/// A topology key, and the value of the label `app` on the pods that are meant.
pub(crate) type Relation = (&'static str, &'static str);

/// The event for one version of an object, which every list shows again. A copy starts empty, since it is made to
/// be changed.
#[derive(Default)]
pub(crate) struct Memo(pub OnceCell<Box<Event>>);

impl Clone for Memo {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl fmt::Debug for Memo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Memo {
    pub(super) fn event(&self, parse: impl FnOnce() -> Event) -> Event {
        Event::clone(self.0.get_or_init(|| Box::new(parse())))
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct NodeDef {
    pub name: String,
    pub gpus: i64,
    pub cpus: i64,
    pub pod_slots: i64,
    pub pool: &'static str,
    /// Within its pool.
    pub rack: u8,
    pub tainted: bool,
    /// Tainted with `PreferNoSchedule`.
    pub discouraged: bool,
    pub cordoned: bool,
    pub unreachable: bool,
    pub parsed: Memo,
}

pub(crate) fn node(name: &str, gpus: i64) -> NodeDef {
    NodeDef { name: name.to_owned(), gpus, cpus: 64, pod_slots: 110, ..NodeDef::default() }
}

impl NodeDef {
    pub(crate) fn in_pool(self, pool: &'static str) -> Self {
        Self { pool, ..self }
    }

    pub(super) fn domain(&self, key: &str) -> &str {
        if key == POOL { self.pool } else { &self.name }
    }

    pub(super) fn json(&self) -> Value {
        let taints = [
            (self.tainted, "special", "NoSchedule"),
            (self.discouraged, "special", "PreferNoSchedule"),
            (self.unreachable, "node.kubernetes.io/unreachable", "NoSchedule"),
        ];
        let taints: Vec<_> = taints
            .iter()
            .filter(|(on, ..)| *on)
            .map(|(_, key, effect)| json!({"key": key, "effect": effect}))
            .collect();
        let allocatable = json!({GPU: self.gpus.to_string(), "cpu": self.cpus.to_string(), "pods": self.pod_slots.to_string()});
        json!({
            "metadata": {"name": self.name, "labels": {POOL: self.pool, RACK: format!("r{}", self.rack), HOST: self.name}},
            "spec": {"unschedulable": self.cordoned, "taints": taints},
            "status": {"allocatable": allocatable},
        })
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct PodDef {
    pub namespace: &'static str,
    pub name: String,
    pub uid: String,
    pub version: u64,
    pub created: Timestamp,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// Its controller's UID, of which the part before any `#` is the name.
    pub owner: Option<&'static str>,
    /// A controller that the scheduler can read.
    pub controller: Option<(Kind, String)>,
    /// The UID of the pod that owns it.
    pub owning_pod: Option<String>,
    /// Whether a ReplicaSet controls it.
    pub is_service: bool,
    pub scheduler: &'static str,
    pub priority: i32,
    pub gpus: i64,
    pub cpus: i64,
    pub pool: Option<&'static str>,
    /// The only node that it selects.
    pub host: Option<String>,
    pub preferred_pool: Option<&'static str>,
    pub tolerant: bool,
    pub port: Option<i32>,
    /// The label that its relations go by, in place of `app`.
    pub relation_key: Option<&'static str>,
    pub near: Option<Relation>,
    pub apart: Option<Relation>,
    /// With a `maxSkew` of 1.
    pub spread: Option<Relation>,
    pub claim: Option<String>,
    pub nominated: Option<String>,
    pub gated: bool,
    pub node: Option<String>,
    pub bound_at: Option<Timestamp>,
    pub phase: &'static str,
    /// Whether its kubelet has refused to run it.
    pub is_rejected: bool,
    /// Whether the scheduler has evicted it.
    pub is_victim: bool,
    pub terminating: bool,
    /// When its grace period ends, which the server sets.
    pub deleted: Option<Timestamp>,
    pub grace_seconds: Option<u64>,
    pub run_seconds: Option<u64>,
    pub never_preempts: bool,
    pub message: Option<String>,
    pub wait_reason: WaitReason,
    /// How many pods were marked with it as a gang that is preempted whole.
    pub marked_with: Option<(u32, Box<str>)>,
    pub parsed: Memo,
}

pub(crate) fn pod(name: &str, gpus: i64) -> PodDef {
    PodDef {
        namespace: NAMESPACE,
        name: name.to_owned(),
        scheduler: "koord-scheduler",
        gpus,
        phase: "Pending",
        ..PodDef::default()
    }
}

/// Pods `name-0`, `name-1`, … of an annotation gang that needs them all.
pub(crate) fn gang(name: &str, size: usize, gpus: i64) -> impl Iterator<Item = PodDef> {
    (0..size).map(move |index| pod(&format!("{name}-{index}"), gpus).in_gang(name, size))
}

impl PodDef {
    pub(crate) fn in_gang(self, name: &str, minimum: usize) -> Self {
        self.set("name", name).set("min-available", &minimum.to_string())
    }

    /// Sets one of Koordinator's gang annotations.
    pub(crate) fn set(mut self, key: &str, value: &str) -> Self {
        self.annotations.insert(format!("gang.scheduling.koordinator.sh/{key}"), value.to_owned());
        self
    }

    pub(crate) fn grouped(self, gangs: &[&str]) -> Self {
        self.set("groups", &json!(gangs).to_string())
    }

    pub(crate) fn in_pod_group(mut self, dialect: Dialect, name: &str) -> Self {
        match dialect {
            Dialect::Koordinator => {
                self.labels.insert("pod-group.scheduling.sigs.k8s.io".to_owned(), name.to_owned())
            }
            Dialect::SchedulerPlugins => {
                self.labels.insert("scheduling.x-k8s.io/pod-group".to_owned(), name.to_owned())
            }
            _ => self.annotations.insert("scheduling.k8s.io/group-name".to_owned(), name.to_owned()),
        };
        self
    }

    pub(crate) fn role(mut self, role: &str) -> Self {
        self.annotations.insert(ROLE.to_owned(), role.to_owned());
        self
    }

    pub(crate) fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    pub(crate) fn on(self, node: &str) -> Self {
        Self { node: Some(node.to_owned()), ..self }
    }

    pub(crate) fn in_pool(self, pool: &'static str) -> Self {
        Self { pool: Some(pool), ..self }
    }

    pub(crate) fn selecting(self, host: &str) -> Self {
        Self { host: Some(host.to_owned()), ..self }
    }

    pub(crate) fn app(mut self, app: &str) -> Self {
        self.labels.insert("app".to_owned(), app.to_owned());
        self
    }

    pub(crate) fn near(self, key: &'static str, app: &'static str) -> Self {
        Self { near: Some((key, app)), ..self }
    }

    pub(crate) fn apart(self, key: &'static str, app: &'static str) -> Self {
        Self { apart: Some((key, app)), ..self }
    }

    pub(crate) fn spread(self, key: &'static str, app: &'static str) -> Self {
        Self { spread: Some((key, app)), ..self }
    }

    pub(crate) fn mounting(self, claim: &str) -> Self {
        Self { claim: Some(claim.to_owned()), ..self }
    }

    pub(crate) fn protected(mut self) -> Self {
        self.labels.insert(PROTECTED.to_owned(), "true".to_owned());
        self
    }

    pub(crate) fn annotated(mut self, key: &str, value: &str) -> Self {
        self.annotations.insert(key.to_owned(), value.to_owned());
        self
    }

    pub(super) fn is_protected(&self, pod_group: Option<&PodGroupDef>) -> bool {
        let of_group = pod_group.and_then(|own| own.annotations.get(PREEMPTABLE));
        self.labels.contains_key(PROTECTED)
            || self.annotations.get(PREEMPTABLE).or(of_group).is_some_and(|value| value == "false")
    }

    /// Asks for one rule of Koordinator's topology spec.
    pub(crate) fn gathered(self, layer: &str, strategy: &str, multiple: u32) -> Self {
        let rule = json!({"layer": layer, "strategy": strategy, "podCountMultiple": multiple});
        self.set("network-topology-spec", &json!({"gatherStrategy": [rule]}).to_string())
    }

    pub(super) fn has_role(&self, role: &str) -> bool {
        self.annotations.get(ROLE).is_some_and(|own| own == role)
    }

    pub(super) fn is(&self, app: &str) -> bool {
        self.labels.get(self.relation_key.unwrap_or("app")).is_some_and(|own| own == app)
    }

    /// `namespace/name`.
    pub(super) fn id(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// Whether it is ours to bind.
    pub(super) fn waits(&self) -> bool {
        self.node.is_none() && !self.gated && !self.terminating && self.scheduler != "other"
    }

    pub(super) fn grace(&self) -> Duration {
        Duration::from_secs(self.grace_seconds.unwrap_or(30))
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.phase, "Succeeded" | "Failed")
    }

    /// Written as text, since building a tree of values would be most of the simulator's time.
    pub(super) fn json(&self) -> String {
        let mut json = String::with_capacity(1024);
        macro_rules! put {
            ($($text:tt)*) => { _ = write!(json, $($text)*) };
        }
        let Self { namespace, name, uid, version, created, scheduler, priority, gpus, cpus, phase, .. } =
            self;
        put!(r#"{{"metadata":{{"namespace":"{namespace}","name":"{name}","uid":"{uid}","#);
        put!(r#""resourceVersion":"{version}","creationTimestamp":"{created}","#);
        if self.terminating {
            put!(r#""deletionTimestamp":"{}","#, self.deleted.unwrap_or(*created));
        }
        if let Some(uid) = self.owner {
            let name = uid.split('#').next().unwrap();
            put!(r#""ownerReferences":[{{"name":"{name}","uid":"{uid}","controller":true}}],"#);
        }
        if let Some((kind, name)) = &self.controller {
            put!(r#""ownerReferences":[{}],"#, owner_reference(*kind, name));
        }
        if let Some(uid) = &self.owning_pod {
            put!(r#""ownerReferences":[{{"kind":"Pod","uid":"{uid}","controller":true}}],"#);
        }
        if self.is_service {
            put!(r#""ownerReferences":[{{"kind":"ReplicaSet","name":"web","controller":true}}],"#);
        }
        put!(r#""labels":{},"annotations":{}}},"#, quoted(&self.labels), quoted(&self.annotations));

        put!(r#""spec":{{"schedulerName":"{scheduler}","priority":{priority},"containers":[{{"#);
        if let Some(port) = self.port {
            put!(r#""ports":[{{"hostPort":{port}}}],"#);
        }
        put!(r#""resources":{{"requests":{{"{GPU}":"{gpus}","cpu":"{cpus}"}}}}}}],"#);
        if let Some(node) = &self.node {
            put!(r#""nodeName":"{node}","#);
        }
        if let Some(pool) = self.pool {
            put!(r#""nodeSelector":{{"{POOL}":"{pool}"}},"#);
        }
        if let Some(host) = &self.host {
            put!(r#""nodeSelector":{{"{HOST}":"{host}"}},"#);
        }
        if self.tolerant {
            put!(r#""tolerations":[{{"key":"special","operator":"Exists"}}],"#);
        }
        if let Some(seconds) = self.run_seconds {
            put!(r#""activeDeadlineSeconds":{seconds},"#);
        }
        if let Some(seconds) = self.grace_seconds {
            put!(r#""terminationGracePeriodSeconds":{seconds},"#);
        }
        if self.never_preempts {
            put!(r#""preemptionPolicy":"Never","#);
        }
        if self.gated {
            put!(r#""schedulingGates":[{{"name":"gate"}}],"#);
        }
        if let Some(claim) = &self.claim {
            put!(r#""volumes":[{{"persistentVolumeClaim":{{"claimName":"{claim}"}}}}],"#);
        }
        let label = self.relation_key.unwrap_or("app");
        let term = |(key, app): Relation| {
            format!(r#""topologyKey":"{key}","labelSelector":{{"matchLabels":{{"{label}":"{app}"}}}}"#)
        };
        if let Some(spread) = self.spread {
            put!(r#""topologySpreadConstraints":[{{"maxSkew":1,{}}}],"#, term(spread));
        }
        put!(r#""affinity":{{"#);
        for (field, relation) in [("podAffinity", self.near), ("podAntiAffinity", self.apart)] {
            if let Some(own) = relation {
                put!(
                    r#""{field}":{{"requiredDuringSchedulingIgnoredDuringExecution":[{{{}}}]}},"#,
                    term(own)
                );
            }
        }
        put!(r#""nodeAffinity":{{"#);
        if let Some(pool) = self.preferred_pool {
            let preference =
                format!(r#"{{"matchExpressions":[{{"key":"{POOL}","operator":"In","values":["{pool}"]}}]}}"#);
            put!(
                r#""preferredDuringSchedulingIgnoredDuringExecution":[{{"weight":10,"preference":{preference}}}]"#
            );
        }

        put!(r#"}}}}}},"status":{{"phase":"{phase}","#);
        if self.is_rejected {
            put!(r#""reason":"UnexpectedAdmissionError","#);
        }
        if let Some(node) = &self.nominated {
            put!(r#""nominatedNodeName":"{node}","#);
        }
        put!(r#""conditions":["#);
        if self.is_victim || self.marked_with.is_some() {
            put!(r#"{{"type":"DisruptionTarget","status":"True","reason":"PreemptionByScheduler"}},"#);
        }
        if let Some((pods, scheduler)) = &self.marked_with {
            put!(
                r#"{{"type":"scheduling.lockstep/GangPreempted","status":"True","message":"{{\"pods\":{pods},\"schedulerName\":\"{scheduler}\"}}"}},"#
            );
        }
        put!(r#"{{"type":"PodScheduled""#);
        match (&self.node, &self.message) {
            (Some(_), _) => put!(r#","status":"True","lastTransitionTime":{}"#, quoted(&self.bound_at)),
            (None, Some(message)) => {
                put!(
                    r#","status":"False","reason":"{}","message":{}"#,
                    self.wait_reason.as_str(),
                    quoted(message)
                )
            }
            (None, None) => {}
        }
        json + "}]}}"
    }
}

fn quoted(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).unwrap()
}

#[derive(Debug, Clone)]
pub(crate) struct PodGroupDef {
    pub dialect: Dialect,
    pub name: String,
    pub uid: String,
    pub created: Timestamp,
    pub annotations: BTreeMap<String, String>,
    pub spec: Value,
    pub parsed: Memo,
}

impl PodGroupDef {
    pub(crate) fn new(dialect: Dialect, name: &str, spec: Value) -> Self {
        Self {
            dialect,
            name: name.to_owned(),
            uid: String::new(),
            created: Timestamp::UNIX_EPOCH,
            annotations: BTreeMap::new(),
            spec,
            parsed: Memo::default(),
        }
    }

    pub(super) fn json(&self) -> Value {
        let Self { name, uid, created, annotations, spec, .. } = self;
        let metadata = json!({"namespace": NAMESPACE, "name": name, "uid": uid, "creationTimestamp": created, "annotations": annotations});
        json!({"metadata": metadata, "spec": spec})
    }
}

/// Pools of racks of nodes. The layers are named after their labels.
pub(super) fn network() -> Value {
    let layers = [(POOL, ""), (RACK, POOL), ("NodeTopologyLayer", RACK)];
    let layers = layers.map(
        |(name, parent)| json!({"topologyLayer": name, "parentTopologyLayer": parent, "labelKey": [name]}),
    );
    json!({"metadata": {"name": "default"}, "spec": {"networkTopologySpec": layers}})
}

pub(super) fn priority_class(name: &str, value: i32, is_open: bool) -> Value {
    let annotations = json!({"scheduling.lockstep/open-to-pod-groups": is_open.to_string()});
    json!({"metadata": {"name": name, "annotations": annotations}, "value": value})
}

pub(super) fn quota(key: &str, hard: i64, used: i64) -> Value {
    let amount = |amount: i64| json!({key: amount.to_string()});
    json!({
        "metadata": {"namespace": NAMESPACE, "name": "quota"},
        "spec": {"hard": amount(hard)},
        "status": {"used": amount(used)},
    })
}

pub(super) fn budget(app: &str, allowed: u32) -> Value {
    json!({
        "metadata": {"namespace": NAMESPACE, "name": app},
        "spec": {"selector": {"matchLabels": {"app": app}}},
        "status": {"disruptionsAllowed": allowed},
    })
}
