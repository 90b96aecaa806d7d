//! Writes a recording's events to the API server, in place of the operator, the controllers and the kubelets.
//!
//! The recording's binds are left out. A kubelet's report that a pod runs is put off until that pod has our bind.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;

use lockstep_tests::*;

/// The label that has a node's rack, which is also the first letter of its name.
pub(super) const RACK: &str = "rack";
/// The labels that a follower of an exclusive topology shares with its leader.
const GROUP_KEYS: [&str; 2] = ["jobset.sigs.k8s.io/job-key", "leaderworkerset.sigs.k8s.io/group-key"];

pub(super) struct Player {
    pub(super) events: VecDeque<Value>,
    /// The API server's UID for each recorded one.
    uids: BTreeMap<String, String>,
    /// The latest object of each kind and name.
    objects: BTreeMap<String, Value>,
    /// The pods that ran by now in the recording, and still wait for a node here.
    unstarted: Vec<Value>,
}

impl Player {
    pub(super) fn open(file: &Path) -> Self {
        let text =
            std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        let text = text.replace(r#""namespace":"default""#, &format!(r#""namespace":"{NAMESPACE}""#));
        let mut events: VecDeque<Value> =
            text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        events.retain(|event| {
            event["patch"]["spec"]["nodeName"].is_null() && event["kind"] != "ClusterTrainingRuntime"
        });
        Self { events, uids: BTreeMap::new(), objects: BTreeMap::new(), unstarted: Vec::new() }
    }

    /// Has the label on the recording's workload declare its gangs, in place of annotations and PodGroups.
    pub(super) fn use_the_label(&mut self) {
        self.events.retain(|event| event["kind"] != "PodGroup");
        for event in &mut self.events {
            let text = event.to_string().replace(GANG, "example.com");
            *event = serde_json::from_str(&text.replace("scheduling.k8s.io/", "example.com/")).unwrap();
        }
        self.events[0]["object"]["metadata"]["labels"][GANG_LABEL] = json!("true");
    }

    pub(super) fn play(&mut self, lab: &Lab, event: &Value) {
        // UIDs are also in labels, and in the names of PodGroups.
        let text = self.uids.iter().fold(event.to_string(), |text, (old, new)| text.replace(old, new));
        let mut event: Value = serde_json::from_str(&text).unwrap();
        let key = format!("{} {}", event["kind"], event["name"]);
        match event["type"].as_str() {
            Some("ADDED") => {
                let object = self.add(lab, event["object"].take());
                self.objects.insert(key, object);
            }
            Some("MODIFIED") => self.modify(lab, self.objects[&key].clone(), event["patch"].take()),
            _ => {
                // This also takes off the finalizer of a deletion in the foreground.
                let options = json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"});
                let response =
                    lab.client().try_send("DELETE", &lab.path(&self.objects[&key]), &options).unwrap();
                assert!(response.is_success() || response.status == 404, "{key}: {response:?}");
            }
        }
    }

    /// Starts the pods that had to wait for our binds.
    pub(super) fn start_pods(&mut self, lab: &Lab) {
        lab.kubelet().run(&std::mem::take(&mut self.unstarted));
    }

    fn add(&mut self, lab: &Lab, mut object: Value) -> Value {
        let uid = object["metadata"]["uid"].take();
        remove(&mut object, &["status"]);
        remove(&mut object["metadata"], &["uid", "creationTimestamp", "generation", "finalizers"]);
        if object["apiVersion"] == "batch/v1" {
            // The API server makes these from the Job's UID.
            remove(&mut object["spec"], &["selector"]);
            let labels = &mut object["spec"]["template"]["metadata"]["labels"];
            remove(labels, &["controller-uid", "batch.kubernetes.io/controller-uid"]);
        }
        if object["spec"]["nodeSelector"][RACK].is_string() {
            object["spec"]["nodeSelector"][RACK] = rack_of_leader(lab, &object).into();
        }
        lab.create(&object);
        let created = lab.read(&object).remove(0);
        self.uids.insert(uid.as_str().unwrap().into(), created["metadata"]["uid"].as_str().unwrap().into());
        created
    }

    fn modify(&mut self, lab: &Lab, object: Value, mut patch: Value) {
        let (status, metadata) = (patch["status"].clone(), patch["metadata"].clone());
        if metadata["deletionTimestamp"].is_string() {
            let mut options = json!({"gracePeriodSeconds": metadata["deletionGracePeriodSeconds"]});
            if metadata["finalizers"] == json!(["foregroundDeletion"]) {
                options["propagationPolicy"] = json!("Foreground");
            }
            lab.client().send("DELETE", &lab.path(&object), &options);
            return;
        }
        remove(&mut patch, &["status"]);
        if let Some(metadata) = patch.get_mut("metadata") {
            remove(metadata, &["generation"]);
            lab.patch(&object, patch);
        }
        // A PodGroup's status came from the recording's scheduler.
        if status.is_null() || object["kind"] == "PodGroup" {
            return;
        }
        if object["kind"] != "Pod" {
            lab.patch_status(&object, status);
        } else if lab.bound(&object) == 1 {
            lab.patch_status(&object, json!({"phase": status["phase"]}));
        } else {
            assert_eq!(status["phase"], "Running", "{}", object["metadata"]["name"]);
            self.unstarted.push(object);
        }
    }
}

fn rack_of_leader(lab: &Lab, follower: &Value) -> String {
    let labels = &follower["metadata"]["labels"];
    let is_of_its_group = |pod: &PodState| {
        GROUP_KEYS.iter().any(|key| pod.labels.get(*key).is_some_and(|own| labels[key] == *own))
    };
    let node = lab.pods().into_iter().filter(is_of_its_group).find_map(|pod| pod.node);
    node.expect("a leader that has a node")[..1].to_owned()
}

fn remove(object: &mut Value, fields: &[&str]) {
    if let Some(object) = object.as_object_mut() {
        object.retain(|field, _| !fields.contains(&field.as_str()));
    }
}
