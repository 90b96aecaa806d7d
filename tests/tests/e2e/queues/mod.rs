//! Queues, with the CRDs of Koordinator, scheduler-plugins and Volcano.

mod bad_input;
mod reclaim;
mod reporting;
mod shares;
mod volcano;

use lockstep_tests::*;

/// A cluster with upstream's CRDs, these nodes and these queues.
fn lab_with(nodes: Nodes, queues: &impl Objects) -> Option<Lab> {
    let lab = Lab::with(Crds::upstream()?);
    lab.create(&nodes);
    lab.create(queues);
    Some(lab)
}

fn reclaiming(lab: &Lab) -> Scheduler {
    lab.scheduler_with(&coscheduling_config(json!({"enableReclaim": true, "enablePreemption": true})))
}

/// One of Volcano's, with this minimum of GPUs.
fn deserving(name: &str, gpus: u64) -> Value {
    volcano_queue(name, json!({"deserved": {GPU: gpus}}))
}

/// A queue's entry in the tree, or null.
fn state(scheduler: &Scheduler, name: &str) -> Value {
    let tree = scheduler.get("/apis/lockstep/v1/queues").json();
    tree["queues"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|own| own["name"] == name)
        .cloned()
        .unwrap_or_default()
}

/// Waits until each of these queues has this figure of GPUs.
#[track_caller]
fn wait_gpus(scheduler: &Scheduler, figure: &str, expected: &[(&str, u64)]) {
    wait_for(&format!("the figures {figure:?} to be {expected:?}"), || {
        let seen: Vec<_> =
            expected.iter().map(|(name, _)| state(scheduler, name)["resources"][GPU].take()).collect();
        require(seen.iter().zip(expected).all(|(own, (_, amount))| own[figure] == *amount), seen)
    });
}

#[track_caller]
fn start(lab: &Lab, pods: &impl Objects) {
    lab.create(pods);
    lab.wait_bound(pods);
}

#[track_caller]
fn assert_nobody_is_evicted(lab: &Lab) {
    lab.catch_up();
    assert_eq!(lab.terminating(), [].into());
}

/// Waits until an object has an event with this reason and `text` in its message.
#[track_caller]
fn wait_warning(lab: &Lab, object: &Value, reason: &str, text: &str) {
    // The events of objects without a namespace go there.
    lab.ensure_namespace("default");
    lab.wait_group_event(object, reason, text);
}
