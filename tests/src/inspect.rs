//! What the scheduler says of gangs and holds, and what preemption leaves on pods.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{Cluster, NAMESPACE, Objects, SCHEDULER_NAME, Scheduler, require, scheduler_config, wait_for};

const PLUGIN: &str = "/apis/v1/plugins/Coscheduling";

/// The text of a config whose one profile has these arguments for Coscheduling.
pub fn coscheduling_config(args: Value) -> String {
    let plugin_config = json!([{"name": "Coscheduling", "args": args}]);
    scheduler_config(json!({"profiles": [{"schedulerName": SCHEDULER_NAME, "pluginConfig": plugin_config}]}))
}

impl Scheduler {
    /// The `lockstep` part of a gang in the REST API, or null. The gang is in the default namespace.
    pub fn gang_state(&self, name: &str) -> Value {
        self.get(&format!("{PLUGIN}/gang/{NAMESPACE}/{name}")).json()["lockstep"].take()
    }

    /// Waits until a gang is in this phase.
    #[track_caller]
    pub fn wait_phase(&self, name: &str, phase: &str) {
        wait_for(&format!("gang {name} to be {phase}"), || {
            let state = self.gang_state(name);
            require(state["phase"] == phase, state)
        });
    }

    /// Waits until room on this many nodes is held for a gang for this purpose, and returns the hold.
    #[track_caller]
    pub fn wait_hold(&self, name: &str, purpose: &str, nodes: usize) -> Value {
        wait_for(&format!("a {purpose} hold on {nodes} nodes for gang {name}"), || {
            let mut state = self.gang_state(name);
            let held = state["hold"]["nodes"].as_object().map(|nodes| nodes.len());
            require(state["hold"]["purpose"] == purpose && held == Some(nodes), &state)?;
            Ok(state["hold"].take())
        })
    }

    /// Every hold.
    pub fn holds(&self) -> Vec<Value> {
        serde_json::from_value(self.get(&format!("{PLUGIN}/holds")).json()).expect("a list of holds")
    }
}

impl Cluster {
    /// The names of the pods that are being deleted.
    pub fn terminating(&self) -> BTreeSet<String> {
        self.pods().into_iter().filter(|pod| pod.terminating).map(|pod| pod.name).collect()
    }

    /// Waits until the pods that are being deleted are exactly these.
    #[track_caller]
    pub fn wait_terminating(&self, pods: &impl Objects) {
        let expected: BTreeSet<_> = self.states(pods).into_iter().map(|pod| pod.name).collect();
        wait_for(&format!("just {expected:?} to be terminating"), || {
            let seen = self.terminating();
            require(seen == expected, seen)
        });
    }

    /// Each pod's condition `DisruptionTarget`, or null.
    pub fn disruptions(&self, pods: &impl Objects) -> Vec<Value> {
        let condition = |pod: &Value| {
            let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
            conditions.find(|found| found["type"] == "DisruptionTarget").cloned().unwrap_or_default()
        };
        self.read(pods).iter().map(condition).collect()
    }

    /// Each pod's `nominatedNodeName`.
    pub fn nominations(&self, pods: &impl Objects) -> Vec<Option<String>> {
        let node = |pod: &Value| pod["status"]["nominatedNodeName"].as_str().map(str::to_owned);
        self.read(pods).iter().map(node).collect()
    }

    /// Waits until each of these pods is nominated to a node, and returns the nodes.
    #[track_caller]
    pub fn wait_nominated(&self, pods: &impl Objects) -> Vec<String> {
        wait_for("pods to be nominated", || {
            let nodes = self.nominations(pods);
            nodes.iter().cloned().collect::<Option<_>>().ok_or_else(|| format!("{nodes:?}"))
        })
    }
}
