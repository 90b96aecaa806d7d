//! Gangs on a full cluster: packing, preemption, holds and network topology.

mod evictions;
mod holds;
mod neighbours;
mod network;
mod packing;
mod preemption;
mod priorities;
mod protection;
mod victims;

use jiff::Timestamp;
use lockstep_tests::*;

fn preempting(lab: &Lab) -> Scheduler {
    lab.scheduler_with(&coscheduling_config(json!({"enablePreemption": true})))
}

fn scheduler_behind(proxy: &Proxy) -> Scheduler {
    Scheduler::start(proxy.daemon("koord-scheduler").flag("leader-elect", false))
}

/// Pods of a system class, with one GPU each.
fn critical(name: &str, count: usize) -> Pods {
    pods(name, count).gpus(1).spec(json!({"priorityClassName": "system-cluster-critical"}))
}

/// A Volcano PodGroup that needs one pod, and such a pod with one GPU.
fn volcano_job(name: &str) -> (Value, Pods) {
    let group = json!({
        "apiVersion": "scheduling.volcano.sh/v1beta1",
        "kind": "PodGroup",
        "metadata": {"name": name, "namespace": NAMESPACE},
        "spec": {"minMember": 1},
    });
    (group, pod(name).gpus(1).annotation("scheduling.k8s.io/group-name", name))
}

/// Creates these pods bound, the first to `PREFIX-first` and each further one to the next node, and returns them.
fn occupy(lab: &Lab, pods: &Pods, prefix: &str, first: usize) -> Vec<Value> {
    let bind =
        |(pod, index): (Value, usize)| pod.with(json!({"spec": {"nodeName": format!("{prefix}-{index}")}}));
    let bound: Vec<_> = pods.manifests().into_iter().zip(first..).map(bind).collect();
    lab.create(&bound);
    bound
}

/// Evictions are written before conditions, so any that was decided shows once the scheduler has caught up.
#[track_caller]
fn assert_nobody_is_evicted(lab: &Lab, scheduler: &Scheduler) {
    lab.catch_up();
    assert_eq!(lab.terminating(), [].into());
    assert!(scheduler.holds().iter().all(|hold| hold["purpose"] != "Preemption"));
}

fn time(text: &Value) -> Timestamp {
    text.as_str().and_then(|text| text.parse().ok()).unwrap_or_else(|| panic!("{text} is no time"))
}

fn sorted(mut names: Vec<String>) -> Vec<String> {
    names.sort();
    names
}
