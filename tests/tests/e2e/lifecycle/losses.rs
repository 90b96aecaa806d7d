//! A running gang loses pods on a full cluster, where a queue of older pods would take any node that frees.

use std::collections::BTreeMap;

use super::{heartbeats::Heartbeat, *};

const SIZE: usize = 3;
/// The node that the gang does not have.
const SPARE: &str = "n-3";

/// Runs each scenario twice: with one scheduler, and with one that is killed and started again midway.
macro_rules! with_and_without_a_restart {
    ($($scenario:ident),*) => {$(
        mod $scenario {
            #[test]
            fn under_one_scheduler() {
                super::$scenario(|_| {});
            }

            #[test]
            fn across_a_restart() {
                super::$scenario(super::restart);
            }
        }
    )*};
}

with_and_without_a_restart!(
    a_failed_pods_room_is_held_for_its_replacement,
    a_drained_pods_replacement_gets_the_next_free_node,
    a_dead_nodes_pod_is_replaced_on_the_next_free_node,
    a_rolling_update_keeps_its_room
);

fn a_failed_pods_room_is_held_for_its_replacement(midway: fn(&Site)) {
    let site = Site::new();
    let job = members().gang_workload("Job");
    let lost = start(&site, &job).remove(0);

    // However slow the checks are, they fall within the Job's backoff.
    site.controllers.signal(Signal::STOP);
    site.kubelet().fail(&object(&lost));
    site.scheduler.wait_hold("train", "Replacement", 1);
    assert_reported(&site, &job, &format!("pod {} failed", lost.name));
    midway(&site);
    let hold = site.scheduler.wait_hold("train", "Replacement", 1);
    assert!(hold["nodes"].get(lost.node.as_ref().unwrap()).is_some(), "{hold}");
    assert_reported(&site, &job, &format!("pod {} failed", lost.name));

    site.controllers.signal(Signal::CONT);
    let pods = assert_whole(&site);

    // Nothing is held once the Job has ended.
    site.kubelet().succeed(&pods.iter().map(object).collect::<Vec<_>>());
    site.wait_bound(&queue());
    site.scheduler.wait_phase("train", "Finished");
}

fn a_drained_pods_replacement_gets_the_next_free_node(midway: fn(&Site)) {
    let site = Site::new();
    let set = members().gang_workload("StatefulSet");
    let lost = start(&site, &set).remove(0);

    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": lost.node}});
    site.patch(&node, json!({"spec": {"unschedulable": true}}));
    let eviction = object(&lost).with(json!({"apiVersion": "policy/v1", "kind": "Eviction"}));
    site.client().send("POST", &format!("{}/eviction", site.path(&object(&lost))), &eviction);
    assert_reported(&site, &set, &format!("pod {} was evicted", lost.name));
    midway(&site);
    assert_reported(&site, &set, &format!("pod {} was evicted", lost.name));

    site.kubelet().sync();
    site.wait_pods("train", SIZE - 1, 1, "gang ml/train");
    assert_reported(&site, &set, &format!("pod {} was evicted", lost.name));
    site.delete(&filler());
    assert_whole(&site);
}

fn a_dead_nodes_pod_is_replaced_on_the_next_free_node(midway: fn(&Site)) {
    let site = Site::with_node_grace("6s");
    let names = (0..=SIZE).map(|index| format!("n-{index}"));
    let mut heartbeats: BTreeMap<_, _> =
        names.map(|node| (node.clone(), Heartbeat::start(&site, &node))).collect();
    let toleration =
        json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"});
    let tolerations = json!({"tolerations": [toleration.with(json!({"tolerationSeconds": 1}))]});
    let deployment = members().spec(tolerations).gang_workload("Deployment");
    let lost = start(&site, &deployment).remove(0);

    let node = lost.node.unwrap();
    heartbeats.remove(&node);
    assert_reported(&site, &deployment, &format!("node {node}, which is unreachable"));
    // No kubelet finishes the eviction of the lost pod, which stays beside its replacement.
    site.wait_pods("train", SIZE - 1, 1, "gang ml/train");
    midway(&site);
    assert_reported(&site, &deployment, &format!("node {node}"));

    site.delete(&filler());
    assert_whole(&site);
    assert_eq!(site.terminating(), [lost.name].into());
}

fn a_rolling_update_keeps_its_room(midway: fn(&Site)) {
    let site = Site::new();
    let strategy = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 1}});
    let deployment = members().gang_workload("Deployment").with(json!({"spec": {"strategy": strategy}}));
    start(&site, &deployment);

    site.patch(&deployment, json!({"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}));
    for _ in 0..SIZE {
        wait_for("an old pod to be deleted", || {
            site.kubelet().pass_probes();
            require(site.terminating().len() == 1, site.pods())
        });
        midway(&site);
        site.kubelet().sync();
        wait_for("a new pod to take its place", || {
            let pods = site.live("train");
            require(pods.iter().filter(|pod| pod.node.is_some()).count() == SIZE, site.pods())
        });
        site.kubelet().sync();
    }
    assert!(assert_whole(&site).iter().all(|pod| pod.labels.contains_key("version")));
}

fn members() -> Pods {
    pods("train", SIZE).gpus(8)
}

fn filler() -> Pods {
    pod("filler").gpus(8).on(SPARE)
}

fn queue() -> Pods {
    pods("queued", 4).gpus(1)
}

/// Starts the gang, fills the cluster, and returns the gang's pods.
fn start(site: &Site, workload: &Value) -> Vec<PodState> {
    site.create(&nodes("n", SIZE + 1).gpus(8));
    site.create(&filler());
    site.create(workload);
    let pods = site.wait_whole("train", SIZE);
    site.kubelet().sync();
    site.kubelet().pass_probes();
    site.create(&queue());
    site.wait_pending(&queue(), "no node fits");
    pods
}

fn restart(site: &Site) {
    site.scheduler.restart();
    site.scheduler.wait_status("/readyz", 200);
    site.catch_up();
}

/// The gang lacks one pod for this cause, and says so everywhere. The queue has got nothing.
#[track_caller]
fn assert_reported(site: &Site, workload: &Value, cause: &str) {
    site.scheduler.wait_phase("train", "Degraded");
    let degraded = site.scheduler.gang_state("train")["degraded"].take();
    assert_eq!([&degraded["running"], &degraded["needed"], &degraded["idleGpus"]], [2, 3, 16], "{degraded}");
    assert!(
        degraded["since"].is_string() && degraded["cause"].as_str().unwrap().contains(cause),
        "{degraded}"
    );

    site.scheduler.wait_metric("lockstep_scheduler_degraded_gangs", &[], 1.0);
    site.scheduler.wait_metric("lockstep_scheduler_degraded_gpus", &[], 16.0);
    site.wait_group_event(workload, "GangDegraded", cause);
    for (command, words) in [(["list", "-A"], "Degraded"), (["why", "ml/train"], cause)] {
        let printed = site.kubectl_gang(&site.scheduler).args(command).run(b"");
        let text = printed.success().split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(text.contains(words), "{words}: {}", printed.out);
    }
    site.catch_up();
    assert_eq!(site.bound(&queue()), 0, "{:#?}", site.pods());
}

/// The gang becomes whole again, and the queue has got nothing. Returns the gang's pods.
#[track_caller]
fn assert_whole(site: &Site) -> Vec<PodState> {
    let pods = site.wait_whole("train", SIZE);
    site.scheduler.wait_phase("train", "Started");
    site.scheduler.wait_metric("lockstep_scheduler_degraded_gangs", &[], 0.0);
    site.catch_up();
    assert_eq!(site.bound(&queue()), 0, "{:#?}", site.pods());
    assert_eq!(site.scheduler.holds(), [Value::Null; 0]);
    pods
}
