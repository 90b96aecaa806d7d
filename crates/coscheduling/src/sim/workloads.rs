//! The owners of pods. They do nothing by themselves: a scenario or a history plays their controllers.

use std::rc::Rc;

use lockstep_apis::context::Kind;
use serde_json::{Value, json};

use super::{
    PodDef, Sim,
    objects::{GPU, NAMESPACE},
    pod,
    server::Change,
};

pub(super) const LABEL: &str = "scheduling.lockstep/gang";

#[derive(Debug, Clone)]
pub(crate) struct WorkloadDef {
    pub kind: Kind,
    pub name: String,
    /// All but its identity.
    pub body: Value,
}

pub(super) fn owner_reference(kind: Kind, name: &str) -> Value {
    let uid = format!("uid-of-{name}");
    json!({"apiVersion": kind.api_version(), "kind": kind.name(), "name": name, "uid": uid, "controller": true})
}

/// A Job that runs so many pods once.
pub(crate) fn job(name: &str, pods: usize) -> WorkloadDef {
    workload(Kind::Job, name, json!({"parallelism": pods, "completions": pods}))
}

pub(crate) fn workload(kind: Kind, name: &str, spec: Value) -> WorkloadDef {
    WorkloadDef { kind, name: name.to_owned(), body: json!({"metadata": {}, "spec": spec}) }
}

/// The template of pods with so many GPUs.
pub(crate) fn template(gpus: i64) -> Value {
    json!({"spec": {"containers": [{"resources": {"limits": {GPU: gpus}}}]}})
}

impl WorkloadDef {
    pub(crate) fn labelled(self) -> Self {
        self.with("/metadata/labels", json!({LABEL: "true"}))
    }

    /// Sets the field at a JSON pointer, and makes those on the way.
    pub(crate) fn with(mut self, pointer: &str, value: impl Into<Value>) -> Self {
        *pointer.split('/').skip(1).fold(&mut self.body, |parent, key| &mut parent[key]) = value.into();
        self
    }

    /// One of its pods, `name-index`.
    pub(crate) fn pod(&self, index: usize, gpus: i64) -> PodDef {
        pod(&format!("{}-{index}", self.name), gpus).owned_by(self.kind, &self.name)
    }

    pub(crate) fn pods(&self, count: usize, gpus: i64) -> Vec<PodDef> {
        (0..count).map(|index| self.pod(index, gpus)).collect()
    }

    pub(super) fn json(&self) -> Value {
        let mut json = self.body.clone();
        json["metadata"]["namespace"] = NAMESPACE.into();
        json["metadata"]["name"] = self.name.as_str().into();
        json["metadata"]["uid"] = owner_reference(self.kind, &self.name)["uid"].take();
        json
    }
}

impl PodDef {
    pub(crate) fn owned_by(self, kind: Kind, name: &str) -> Self {
        Self { controller: Some((kind, name.to_owned())), ..self }
    }

    pub(crate) fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }
}

impl Sim {
    pub(crate) fn set_workload(&mut self, workload: &WorkloadDef) {
        let key = (workload.kind, workload.name.clone());
        self.server.apply(Change::Workload(key, Some(Rc::new(workload.clone()))));
    }

    pub(crate) fn delete_workload(&mut self, workload: &WorkloadDef) {
        self.server.apply(Change::Workload((workload.kind, workload.name.clone()), None));
    }

    pub(crate) fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut super::NodeDef)) {
        let mut node = (*self.world().nodes[name]).clone();
        edit(&mut node);
        self.set_node(node);
    }

    /// Deletes pods as a user does: they keep their room until they are reaped.
    pub(crate) fn terminate(&mut self, prefix: &str) {
        for uid in self.uids(prefix) {
            self.server.evict(&uid, None, self.now);
        }
    }
}
