//! Pods.

use std::ops::Range;

use serde_json::{Value, json};

use super::gangs::Gang;
use super::{GPU, Objects, merge};

/// Where pods go unless told otherwise.
pub const NAMESPACE: &str = "ml";
/// The scheduler that they ask for unless told otherwise.
pub const SCHEDULER_NAME: &str = "koord-scheduler";

/// The priority classes that every lab cluster has. A pod with none ranks below all.
#[derive(Clone, Copy, Debug)]
pub enum Priority {
    /// The class `low`.
    Low = 100,
    /// The class `high`.
    High = 1000,
    /// The class `urgent`, which alone preempts, so that scenarios about order stay about order.
    Urgent = 2000,
}

impl Priority {
    fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::High => "high",
            Self::Urgent => "urgent",
        }
    }

    pub(crate) fn class(self) -> Value {
        let policy = if matches!(self, Self::Urgent) { "PreemptLowerPriority" } else { "Never" };
        json!({"metadata": {"name": self.name()}, "value": self as i32, "preemptionPolicy": policy})
    }
}

/// Equal pods called `PREFIX-0`, `PREFIX-1` and so on, perhaps members of a gang.
#[derive(Clone, Debug)]
#[must_use]
pub struct Pods {
    pub(super) prefix: String,
    pub(super) indices: Range<usize>,
    pub(super) template: Value,
    pub(super) gang: Option<Gang>,
}

/// Pods that belong to no gang and request nothing.
pub fn pods(prefix: &str, count: usize) -> Pods {
    let template = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": NAMESPACE},
        "spec": {
            "schedulerName": SCHEDULER_NAME,
            "restartPolicy": "Never",
            "containers": [{"name": "main", "image": "job"}],
        },
    });
    Pods { prefix: prefix.to_owned(), indices: 0..count, template, gang: None }
}

/// One such pod, `PREFIX-0`.
pub fn pod(prefix: &str) -> Pods {
    pods(prefix, 1)
}

impl Pods {
    /// The same kind of pod under other indices: some of these pods, or further ones.
    pub fn numbered(&self, indices: Range<usize>) -> Self {
        Self { indices, ..self.clone() }
    }

    /// Changes the pods' names, but not their gang's.
    pub fn named(self, prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), ..self }
    }

    /// Moves them to another namespace.
    pub fn namespace(mut self, namespace: &str) -> Self {
        self.template["metadata"]["namespace"] = namespace.into();
        self
    }

    /// Adds a label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.template["metadata"]["labels"][key] = value.into();
        self
    }

    /// Adds an annotation.
    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.template["metadata"]["annotations"][key] = value.into();
        self
    }

    /// Requests a resource, with an equal limit as extended resources need.
    pub fn request(self, resource: &str, amount: impl ToString) -> Self {
        let list = json!({resource: amount.to_string()});
        self.container(json!({"resources": {"requests": list, "limits": list}}))
    }

    /// Requests GPUs.
    pub fn gpus(self, count: u64) -> Self {
        self.request(GPU, count)
    }

    /// Sets the priority class.
    pub fn priority(self, priority: Priority) -> Self {
        self.spec(json!({"priorityClassName": priority.name()}))
    }

    /// Asks for another scheduler.
    pub fn scheduler(self, name: &str) -> Self {
        self.spec(json!({"schedulerName": name}))
    }

    /// Has them created already bound.
    pub fn on(self, node: &str) -> Self {
        self.spec(json!({"nodeName": node}))
    }

    /// Requires a node whose label `key` has one of `values`.
    pub fn requiring(self, key: &str, values: &[&str]) -> Self {
        let terms = json!([{"matchExpressions": [{"key": key, "operator": "In", "values": values}]}]);
        let required =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        self.spec(json!({"affinity": {"nodeAffinity": required}}))
    }

    /// Requires a domain of `topology` that has a pod whose label `app` is this.
    pub fn beside(self, app: &str, topology: &str) -> Self {
        self.required_term("podAffinity", app, topology)
    }

    /// Requires a domain of `topology` that has no pod whose label `app` is this.
    pub fn avoiding(self, app: &str, topology: &str) -> Self {
        self.required_term("podAntiAffinity", app, topology)
    }

    fn required_term(self, kind: &str, app: &str, topology: &str) -> Self {
        let term = json!({"topologyKey": topology, "labelSelector": {"matchLabels": {"app": app}}});
        self.spec(json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}))
    }

    /// Requires the domains of `topology` to differ by at most one pod whose label `app` is this.
    pub fn spreading(self, app: &str, topology: &str) -> Self {
        self.spec(json!({"topologySpreadConstraints": [{
            "maxSkew": 1,
            "topologyKey": topology,
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": app}},
        }]}))
    }

    /// Mounts a PersistentVolumeClaim.
    pub fn claim(self, name: &str) -> Self {
        self.mount(json!({"name": name, "persistentVolumeClaim": {"claimName": name}}))
    }

    /// Mounts a generic ephemeral volume of 1 GiB, whose claim is called `POD-scratch`.
    pub fn scratch(self, class: &str) -> Self {
        let template = json!({"spec": super::claim("", class)["spec"]});
        self.mount(json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}}))
    }

    fn mount(self, volume: Value) -> Self {
        let mut volumes = self.template["spec"]["volumes"].as_array().cloned().unwrap_or_default();
        volumes.push(volume);
        self.spec(json!({"volumes": volumes}))
    }

    /// Merges fields into the spec.
    pub fn spec(mut self, fields: Value) -> Self {
        merge(&mut self.template["spec"], fields);
        self
    }

    /// Merges fields into the one container.
    pub fn container(mut self, fields: Value) -> Self {
        merge(&mut self.template["spec"]["containers"][0], fields);
        self
    }

    /// The pod with this index.
    pub fn manifest(&self, index: usize) -> Value {
        let mut pod = self.template.clone();
        pod["metadata"]["name"] = format!("{}-{index}", self.prefix).into();
        if let Some(gang) = &self.gang {
            merge(&mut pod["metadata"], gang.member_metadata());
        }
        pod
    }
}

impl Objects for Pods {
    fn manifests(&self) -> Vec<Value> {
        self.indices.clone().map(|index| self.manifest(index)).collect()
    }
}
