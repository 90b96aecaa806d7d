//! Random pods: those that are asked about, those that run, and those that are nominated.

use lockstep_tests::*;

use super::dice::{Dice, pruned};
use super::nodes::{EFFECTS, HUGE_PAGES, RACK, REGION, TAINTS, WIDGET, node_affinity, node_selector};
use super::storage::Storage;

pub(super) const NAMESPACES: [&str; 3] = ["first", "second", "third"];
pub(super) const APPS: [&str; 4] = ["web", "db", "cache", "train"];
pub(super) const TEAMS: [&str; 2] = ["red", "blue"];
pub(super) const TIERS: [&str; 2] = ["front", "back"];
pub(super) const OWNERS: [(&str, &str); 3] =
    [("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet"), ("v1", "ReplicationController")];
pub(super) const RUNTIME_CLASS: &str = "sandboxed";

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
/// Marks the pods that have required terms. kube-scheduler overlooks a nominee's anti-affinity to any others.
const HAS_TERMS: &str = "has-terms";

const IMAGES: [&str; 8] = [
    "train",
    "train:latest",
    "train@sha256:1111",
    "serve:v2",
    "serve",
    "example.com:5000/tools",
    "tiny",
    "huge:v1",
];

pub(super) struct PodMaker<'a> {
    pub dice: &'a Dice,
    pub nodes: &'a [String],
    pub storage: &'a Storage,
}

impl PodMaker<'_> {
    /// A pod to ask the schedulers about.
    pub(super) fn candidate(&self, name: &str) -> Value {
        let dice = self.dice;
        let pod = self.pod(name);
        let namespace = pod["metadata"]["namespace"].as_str().unwrap();
        let spec = json!({
            "priorityClassName": dice.maybe_one(60, &["low", "high"]),
            "nodeSelector": dice.maybe(8, || node_selector(dice)),
            "tolerations": dice.maybe(70, || dice.list(1..=4, || toleration(dice))),
            "affinity": {
                "nodeAffinity": node_affinity(dice, self.nodes, 18, 35),
                "podAffinity": pod_terms(dice, 18, 30),
                "podAntiAffinity": pod_terms(dice, 18, 30),
            },
            "topologySpreadConstraints": dice.maybe(45, || spread_constraints(dice, Some(&pod))),
            "volumes": dice.maybe(40, || self.storage.mounts(dice, namespace)),
        });
        let mut pod = pruned(pod.with(json!({"spec": spec})));
        if ["podAffinity", "podAntiAffinity"]
            .iter()
            .any(|kind| pod["spec"]["affinity"][kind][REQUIRED].is_array())
        {
            pod["metadata"]["labels"][HAS_TERMS] = json!("yes");
        }
        pod
    }

    /// A bound pod. Its status, if it has one, is to be written after it is created.
    pub(super) fn running(&self, name: &str) -> Value {
        let dice = self.dice;
        let pod = self.pod(name);
        let namespace = pod["metadata"]["namespace"].as_str().unwrap();
        let has_outlived_its_node = dice.chance(3);
        let spec = json!({
            "nodeName": if has_outlived_its_node { "gone".to_owned() } else { dice.pick(self.nodes) },
            "affinity": {"podAffinity": pod_terms(dice, 12, 15), "podAntiAffinity": pod_terms(dice, 6, 15)},
            "volumes": dice.maybe(if has_outlived_its_node { 0 } else { 40 }, || self.storage.mounts(dice, namespace)),
        });
        let status = match dice.roll(1..=100) {
            1..=6 => json!({"phase": dice.pick(&["Succeeded", "Failed"])}),
            7..=30 => resizing(dice, &pod),
            _ => Value::Null,
        };
        pruned(pod.with(json!({"spec": spec, "status": status})))
    }

    /// A waiting pod for which another scheduler is making room.
    pub(super) fn nominee(&self, name: &str, scheduler: &str) -> Value {
        let dice = self.dice;
        let mut pod = self.pod(name);
        let namespace = pod["metadata"]["namespace"].as_str().unwrap();
        pod["spec"]["volumes"] = dice.maybe(60, || self.storage.mounts(dice, namespace));
        // kube-scheduler mostly overlooks a nominee's use of such a claim.
        if self
            .storage
            .claims_of(&pod)
            .iter()
            .any(|(claim, _)| claim["spec"]["accessModes"][0] == "ReadWriteOncePod")
        {
            pod["spec"]["volumes"].take();
        }
        let mut avoided = pod_terms(dice, 50, 20);
        for term in avoided[REQUIRED].as_array_mut().into_iter().flatten() {
            term["labelSelector"]["matchLabels"][HAS_TERMS] = json!("yes");
        }
        if pod["spec"]["resources"].is_null() && dice.chance(60) {
            pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!(dice.roll(3..=20));
        }
        pruned(pod.with(json!({
            "spec": {
                "schedulerName": scheduler,
                "priorityClassName": dice.pick(&["low", "high"]),
                "affinity": {"podAffinity": pod_terms(dice, 10, 20), "podAntiAffinity": avoided},
            },
            "status": {"nominatedNodeName": dice.pick(self.nodes)},
        })))
    }

    fn pod(&self, name: &str) -> Value {
        let dice = self.dice;
        let app = dice.pick(&APPS);
        let owner = || {
            let (version, kind) = dice.pick(&OWNERS);
            json!([{"apiVersion": version, "kind": kind, "name": app, "uid": app, "controller": dice.chance(90)}])
        };
        let pod_level = dice.maybe(10, || {
            let amounts = json!({"cpu": dice.maybe_one(70, &["4", "4500m"]), "memory": dice.maybe_one(70, &["4Gi", "7G"])});
            json!({dice.pick(&["requests", "requests", "limits"]): amounts})
        });
        let container = |name| container(dice, name, pod_level.is_null());
        let mut containers: Vec<_> = dice.some(1..=2, &["a", "b"]).into_iter().map(container).collect();
        let init = |name| container(name).with(json!({"restartPolicy": dice.maybe(50, || "Always")}));
        let mut inits: Vec<_> = dice.some(0..=2, &["c", "d"]).into_iter().map(init).collect();
        inits.retain(|_| dice.chance(35));
        let listener = inits.first_mut().filter(|_| dice.chance(50)).unwrap_or(&mut containers[0]);
        listener["ports"] = dice.maybe(25, || vec![host_port(dice)]);
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": name,
                "namespace": if dice.chance(55) { NAMESPACES[0] } else { dice.pick(&NAMESPACES) },
                "labels": {
                    "app": dice.maybe(93, || app),
                    "tier": dice.maybe_one(60, &TIERS),
                    "revision": dice.maybe_one(70, &["1", "2"]),
                    "tenant": dice.maybe_one(70, &["x", "y"]),
                },
                "ownerReferences": dice.maybe(50, owner),
            },
            "spec": {
                "containers": containers,
                "initContainers": inits,
                "resources": pod_level,
                "runtimeClassName": dice.maybe(10, || RUNTIME_CLASS),
            },
        })
    }
}

/// Four of these stay within any pod-level amount.
fn container(dice: &Dice, name: &str, may_use_huge_pages: bool) -> Value {
    let memory = dice.maybe_one(70, &["0", "64Mi", "300M", "512Mi", "1Gi"]);
    let limits = json!({
        GPU: dice.maybe_one(10, &[0, 1, 1, 2]),
        WIDGET: dice.maybe_one(5, &[1, 2]),
        HUGE_PAGES: dice.maybe_one(if may_use_huge_pages && !memory.is_null() { 5 } else { 0 }, &["256Mi", "1Gi"]),
    });
    let requests = json!({
        "cpu": dice.maybe_one(70, &["0", "100m", "250m", "333m", "750m", "1"]),
        "memory": memory,
        "ephemeral-storage": dice.maybe_one(12, &["1Gi", "6G"]),
    });
    json!({"name": name, "image": dice.pick(&IMAGES), "resources": {"requests": requests, "limits": limits}})
}

fn host_port(dice: &Dice) -> Value {
    json!({
        "containerPort": 80,
        "hostPort": dice.pick(&[0, 80, 80, 80, 443]),
        "protocol": dice.maybe_one(30, &["TCP", "UDP", "SCTP"]),
        "hostIP": dice.maybe_one(40, &["0.0.0.0", "127.0.0.1", "127.0.0.2"]),
    })
}

/// The status of a pod whose containers have, or have been allotted, other amounts than its spec asks for.
fn resizing(dice: &Dice, pod: &Value) -> Value {
    let amounts = || json!({"cpu": dice.maybe_one(85, &["50m", "500m", "2", "3"]), "memory": dice.maybe_one(85, &["32Mi", "1Gi", "3Gi"])});
    let status = |container: &Value| {
        json!({
            "name": container["name"],
            "image": container["image"],
            "resources": dice.maybe(85, || json!({"requests": amounts()})),
            "allocatedResources": dice.maybe(70, amounts),
        })
    };
    let statuses = |field: &str| Value::from_iter(pod["spec"][field].as_array().unwrap().iter().map(status));
    let pending = || json!([{"type": "PodResizePending", "status": "True", "reason": dice.pick(&["Deferred", "Infeasible"])}]);
    json!({
        "phase": "Running",
        "containerStatuses": statuses("containers"),
        "initContainerStatuses": statuses("initContainers"),
        "conditions": dice.maybe(60, pending),
    })
}

fn toleration(dice: &Dice) -> Value {
    let effect = dice.maybe_one(40, &EFFECTS);
    match dice.roll(1..=10) {
        1 | 2 => json!({"operator": "Exists", "effect": effect}),
        3 => json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": effect}),
        4..=7 => json!({"key": dice.pick(&TAINTS), "operator": "Exists", "effect": effect}),
        _ => json!({"key": dice.pick(&TAINTS), "value": dice.maybe_one(80, &["x", "y"]), "effect": effect}),
    }
}

fn pod_selector(dice: &Dice) -> Value {
    let requirement = |key, operator, values| json!({"key": key, "operator": operator, "values": values});
    let expression = match dice.roll(1..=20) {
        1 => return Value::Null,
        2 => return json!({}),
        3 => return json!({"matchLabels": {"app": "new"}}),
        4..=13 => {
            return json!({"matchLabels": {"app": dice.pick(&APPS), "tier": dice.maybe_one(20, &TIERS)}});
        }
        14..=16 => requirement("app", "In", dice.some(1..=2, &APPS)),
        17 | 18 => requirement("app", "NotIn", dice.some(2..=3, &APPS)),
        _ => requirement("tier", dice.pick(&["Exists", "DoesNotExist"]), Vec::new()),
    };
    json!({"matchExpressions": [expression], "matchLabels": {"tier": dice.maybe_one(20, &TIERS)}})
}

fn pod_terms(dice: &Dice, required: u32, preferred: u32) -> Value {
    let namespace_selector = || match dice.roll(1..=4) {
        1 => json!({}),
        // Without the second requirement, kube-scheduler would take every namespace.
        2 => json!({"matchExpressions": [
            {"key": "team", "operator": "NotIn", "values": [dice.pick(&TEAMS)]},
            {"key": "kubernetes.io/metadata.name", "operator": "Exists"},
        ]}),
        3 => json!({"matchLabels": {"kubernetes.io/metadata.name": dice.pick(&NAMESPACES)}}),
        _ => json!({"matchLabels": {"team": dice.pick(&TEAMS)}}),
    };
    let term = || {
        let selector = pod_selector(dice);
        let keyed = if selector.is_null() { 0 } else { 15 };
        json!({
            "topologyKey": dice.pick(&[HOSTNAME, HOSTNAME, HOSTNAME, ZONE, ZONE, RACK, REGION]),
            "labelSelector": selector,
            "namespaces": dice.maybe(20, || dice.some(1..=2, &NAMESPACES)),
            "namespaceSelector": dice.maybe(25, namespace_selector),
            "matchLabelKeys": dice.maybe(keyed, || vec!["revision"]),
            "mismatchLabelKeys": dice.maybe(keyed, || vec!["tenant"]),
        })
    };
    let preference = || json!({"weight": dice.roll(1..=100), "podAffinityTerm": term()});
    let count = dice.pick(&[1, 1, 1, 2]);
    json!({
        REQUIRED: dice.maybe(required, || dice.list(count..=count, term)),
        "preferredDuringSchedulingIgnoredDuringExecution": dice.maybe(preferred, || dice.list(1..=3, preference)),
    })
}

/// The constraints of a pod, or without one a profile's defaults, which have no selectors.
pub(super) fn spread_constraints(dice: &Dice, pod: Option<&Value>) -> Value {
    let constraint = |key| {
        let hard = dice.chance(50);
        let selector = pod.map_or(Value::Null, |pod| match dice.chance(55) {
            true => json!({"matchLabels": {"app": pod["metadata"]["labels"]["app"]}}),
            false => pod_selector(dice),
        });
        // With an empty selector, kube-scheduler's filter would count nominees, though no other pod.
        let is_empty = [json!({}), json!({"matchLabels": {"app": null}})].contains(&selector);
        let selector = if hard && is_empty { Value::Null } else { selector };
        json!({
            "topologyKey": key,
            "maxSkew": dice.pick(&[1, 1, 1, 2, 3]),
            "whenUnsatisfiable": if hard { "DoNotSchedule" } else { "ScheduleAnyway" },
            "minDomains": dice.maybe_one(if hard { 25 } else { 0 }, &[1, 2, 3, 4, 20]),
            "nodeAffinityPolicy": dice.maybe_one(40, &["Honor", "Ignore"]),
            "nodeTaintsPolicy": dice.maybe_one(40, &["Honor", "Ignore"]),
            "matchLabelKeys": dice.maybe(if selector.is_null() { 0 } else { 20 }, || vec!["revision"]),
            "labelSelector": selector,
        })
    };
    dice.some(1..=2, &[HOSTNAME, ZONE, RACK]).into_iter().map(constraint).collect()
}
