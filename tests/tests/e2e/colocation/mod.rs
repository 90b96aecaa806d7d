//! The colocation loop's parts, each by itself on upstream's CRDs. The tests play the others.

mod agent;
mod controller;
mod load_aware;
mod unreadable;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use lockstep_tests::*;

const BATCH_CPU: &str = "kubernetes.io/batch-cpu";
const BATCH_MEMORY: &str = "kubernetes.io/batch-memory";

/// A cluster with upstream's CRDs, or with Lockstep's where the public data is absent.
fn lab() -> Lab {
    let data = std::env::var_os("LOCKSTEP_DATA").and_then(|_| Crds::upstream());
    Lab::with(data.unwrap_or_else(Crds::with_colocation))
}

fn metric(node: &str) -> Value {
    slo_object("NodeMetric", node, json!({}))
}

fn usage(cpu: &str, memory: &str) -> Value {
    json!({"resources": {"cpu": cpu, "memory": memory}})
}

/// Plays a node's agent, which made this report so many seconds ago.
fn report(lab: &Lab, node: &str, age: i64, status: Value) {
    let time = Timestamp::now() - SignedDuration::from_secs(age);
    lab.patch_status(&metric(node), status.with(json!({"updateTime": time.strftime("%FT%TZ").to_string()})));
}

/// Waits for an event about an object with this name.
#[track_caller]
fn wait_event(lab: &Lab, name: &str, reason: &str, text: &str) {
    wait_for(&format!("a {reason} event saying {text:?}"), || {
        let events = lab.client().list::<Value>(&format!(
            "/api/v1/events?fieldSelector=involvedObject.name={name},reason={reason}"
        ));
        require(events.iter().any(|event| event["message"].as_str().unwrap().contains(text)), events)
    });
}
