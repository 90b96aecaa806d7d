//! All that one seed stands for: a cluster, profiles, and the pods to ask about.

use lockstep_tests::*;

use super::dice::{Dice, pruned};
use super::nodes::node;
use super::pods::{APPS, NAMESPACES, OWNERS, PodMaker, RUNTIME_CLASS, TEAMS, TIERS};
use super::profiles::Profile;
use super::storage::{Storage, ephemeral_claims};

/// The profile of kube-scheduler's that the nominated pods belong to.
pub(super) const NOMINATOR: &str = "nominator";
const CANDIDATES: usize = 30;
const RANDOM_PROFILES: usize = 5;
const IN_FLIGHT: usize = 4;

pub(super) struct World {
    pub seed: u64,
    pub nodes: Vec<Value>,
    pub storage: Storage,
    pub profiles: Vec<Profile>,
    /// Each with the index of its profile.
    pub candidates: Vec<(usize, Value)>,
    namespaces: Vec<Value>,
    /// What default spreading takes its selectors from.
    workloads: Vec<Value>,
    /// Bound and nominated.
    pods: Vec<Value>,
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let dice = &Dice::new(seed);
        let node_names: Vec<_> = (0..dice.roll(6..=12)).map(|index| format!("node-{index}")).collect();
        let storage = Storage::random(dice, &node_names);
        let maker = PodMaker { dice, nodes: &node_names, storage: &storage };

        let running_pods = node_names.len() as u32 * dice.roll(1..=4);
        let mut pods: Vec<_> =
            (0..running_pods).map(|index| maker.running(&format!("running-{index}"))).collect();
        for pod in pods.iter_mut().filter(|_| dice.chance(12)) {
            pod["metadata"]["finalizers"] = json!(["example.com/keep"]);
        }
        pods.extend((0..dice.roll(1..=4)).map(|index| maker.nominee(&format!("nominee-{index}"), NOMINATOR)));

        let mut profiles = vec![Profile::default()];
        profiles.extend((0..RANDOM_PROFILES).map(|_| Profile::random(dice, &node_names)));
        let candidate = |index| (index % profiles.len(), maker.candidate(&format!("pod-{index}")));
        let namespace = |name| {
            let labels = json!({"team": dice.maybe_one(80, &TEAMS)});
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        };
        Self {
            seed,
            candidates: (0..CANDIDATES).map(candidate).collect(),
            nodes: node_names.iter().map(|name| node(dice, name, &node_names)).collect(),
            namespaces: NAMESPACES.map(namespace).into(),
            workloads: workloads(dice),
            storage,
            profiles,
            pods,
        }
    }

    /// Creates the cluster. An object with a finalizer is left terminating.
    pub(super) fn create(&self, cluster: &Cluster) {
        for namespace in &self.namespaces {
            cluster.create(namespace);
            cluster.patch(namespace, json!({"metadata": namespace["metadata"]}));
        }
        cluster.create(&json!({
            "apiVersion": "node.k8s.io/v1",
            "kind": "RuntimeClass",
            "metadata": {"name": RUNTIME_CLASS},
            "handler": RUNTIME_CLASS,
            "overhead": {"podFixed": {"cpu": "250m", "memory": "120Mi"}},
        }));
        cluster.create_concurrently(
            &[&self.nodes, &self.workloads, &self.storage.objects, &self.pods],
            IN_FLIGHT,
        );
        for object in
            self.storage.objects.iter().chain(&self.pods).filter(|object| object["status"].is_object())
        {
            cluster.patch_status(object, object["status"].clone());
        }
        for pod in self.pods.iter().filter(|pod| !ephemeral_claims(pod).is_empty()) {
            cluster.create(&ephemeral_claims(&cluster.read(pod)[0]));
        }
        cluster.delete_gracefully(&self.terminating());
    }

    pub(super) fn remove(&self, cluster: &Cluster) {
        cluster.patch(&self.terminating(), json!({"metadata": {"finalizers": null}}));
        cluster.reset();
    }

    fn terminating(&self) -> Vec<&Value> {
        let objects = self.storage.objects.iter().chain(&self.pods);
        objects.filter(|object| object["metadata"]["finalizers"].is_array()).collect()
    }

    /// The cluster's objects, one on each line.
    pub(super) fn listing(&self) -> String {
        let objects = [&self.namespaces, &self.nodes, &self.workloads, &self.storage.objects, &self.pods];
        objects.manifests().iter().map(|object| format!("{object}\n")).collect()
    }
}

fn workloads(dice: &Dice) -> Vec<Value> {
    let mut objects = Vec::new();
    for (namespace, app) in NAMESPACES[..2].iter().flat_map(|namespace| APPS.map(|app| (namespace, app))) {
        let object = |version, kind, spec| {
            pruned(
                json!({"apiVersion": version, "kind": kind, "metadata": {"name": app, "namespace": namespace}, "spec": spec}),
            )
        };
        if dice.chance(40) {
            let selector =
                dice.maybe(90, || json!({"app": dice.maybe(80, || app), "tier": dice.maybe_one(35, &TIERS)}));
            objects.push(object("v1", "Service", json!({"clusterIP": "None", "selector": selector})));
        }
        for (version, kind) in OWNERS.into_iter().filter(|_| dice.chance(60)) {
            let labels = json!({"app": app, "revision": dice.maybe_one(30, &["1", "2"])});
            let expressions =
                dice.maybe(30, || json!([{"key": "tier", "operator": "NotIn", "values": ["back"]}]));
            let selector = match kind {
                "ReplicationController" => labels.clone(),
                _ => json!({"matchLabels": labels, "matchExpressions": expressions}),
            };
            let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "tiny"}]}});
            objects.push(object(version, kind, json!({"selector": selector, "template": template})));
        }
    }
    objects
}
