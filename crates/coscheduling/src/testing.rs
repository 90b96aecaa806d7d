//! A cluster with its gangs, for the tests of one owner. The simulator tests them together.

use std::sync::Arc;

use jiff::Timestamp;
use lockstep_apis::{config::SchedulerConfig, node::Node, pod::Pod};
use serde_json::{Value, json};

use crate::{
    allocators,
    base::{NodeId, PodId},
    cluster::{Changes, Cluster, Context},
    gangs::{Admission, Gangs, GangsContext, Members, ReadyGroup},
    plan::Planner,
    policy::Policy,
    protocol::Effects,
    seats::Seats,
    workloads::Workloads,
};

pub(crate) const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

pub(crate) struct Bench {
    pub cluster: Cluster,
    pub planner: Planner,
    pub gangs: Gangs,
    pub effects: Effects,
}

/// A waiting pod of ours, whose name is its UID.
pub(crate) fn pod(name: &str, cpus: i64) -> Value {
    let container = json!({"resources": {"requests": {"cpu": cpus.to_string()}}});
    json!({
        "metadata": {"namespace": "ml", "name": name, "uid": name, "resourceVersion": "1"},
        "spec": {"schedulerName": "koord-scheduler", "containers": [container]},
    })
}

/// A member of the gang `g`.
pub(crate) fn member(name: &str, cpus: i64, minimum: u32) -> Value {
    let prefix = "gang.scheduling.koordinator.sh";
    let settings =
        json!({format!("{prefix}/name"): "g", format!("{prefix}/min-available"): minimum.to_string()});
    with(pod(name, cpus), "metadata", "annotations", settings)
}

pub(crate) fn on(node: &str, pod: Value) -> Value {
    with(pod, "spec", "nodeName", node)
}

pub(crate) fn with(mut pod: Value, section: &str, field: &str, value: impl Into<Value>) -> Value {
    pod[section][field] = value.into();
    pod
}

impl Bench {
    /// The nodes are `n0` and so on, with 8 CPUs each.
    pub(crate) fn new(nodes: usize) -> Self {
        let config = SchedulerConfig::default();
        let mut cluster = Cluster::new(&config, allocators::all(&config));
        let planner = Planner::new(&config, &mut cluster);
        for index in 0..nodes {
            let node = json!({"metadata": {"name": format!("n{index}")}, "status": {"allocatable": {"cpu": "8", "pods": "9"}}});
            cluster.apply_node(Node::from_json(&node.to_string()).unwrap());
        }
        cluster.take_changes();
        Self { cluster, planner, gangs: Gangs::default(), effects: Effects::default() }
    }

    pub(crate) fn apply(&mut self, pod: Value) -> PodId {
        let pod = Pod::from_json(&pod.to_string()).unwrap();
        let uid = pod.object.uid.clone();
        self.cluster.apply_pod(pod, true, NOW);
        self.cluster.pods().find(&uid).unwrap()
    }

    /// What has changed since the last call. The gangs observe it first.
    pub(crate) fn changes(&mut self) -> Changes {
        let changes = self.cluster.take_changes().unwrap_or_default();
        self.gangs.observe(&changes, &mut self.cluster);
        changes
    }

    pub(crate) fn admission(&mut self, pod: PodId) -> Admission {
        self.update(pod).1
    }

    /// Brings a pod's group up to date.
    pub(crate) fn update(&mut self, pod: PodId) -> (Vec<Members>, Admission) {
        self.changes();
        let (workloads, seats) = (&Workloads::default(), &mut Seats::default());
        self.gangs.refresh(workloads, seats, &mut self.cluster);
        let group = self.gangs.group_of(self.cluster.pod(pod)).unwrap();
        let (cluster, policy) = (&mut self.cluster, &Policy::default());
        self.gangs.update(group, &mut GangsContext { cluster, policy, workloads, seats, now: NOW })
    }

    pub(crate) fn ready(&mut self, pod: PodId) -> Arc<ReadyGroup> {
        let Admission::Ready(group) = self.admission(pod) else { panic!("the group cannot be tried") };
        group
    }

    pub(crate) fn node(&self, index: usize) -> NodeId {
        self.cluster.nodes().id_at(index)
    }

    pub(crate) fn free_cpus(&self, node: usize) -> i64 {
        self.cluster.columns().free(self.cluster.columns().find("cpu").unwrap(), node) / 1000
    }

    pub(crate) fn context(&mut self) -> Context<'_> {
        Context { cluster: &mut self.cluster, effects: &mut self.effects, now: NOW }
    }
}
