//! Evictions while the API server does not take them.

use std::time::Duration;

use jiff::SignedDuration;

use super::*;

fn deletes(pod: &str) -> impl Fn(&Call) -> bool {
    move |call| call.method == "DELETE" && call.path.ends_with(pod)
}

#[test]
fn a_victims_clock_waits_for_its_deletion() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1).gpus(1));
    let victim =
        occupy(&lab, &pod("victim").gpus(1).spec(json!({"terminationGracePeriodSeconds": 1})), "n", 0);
    let proxy = lab.proxy();
    proxy.inject(|call| (call.method == "DELETE").then_some(Fault::Status(503)));
    let scheduler = scheduler_behind(&proxy);
    let urgent = pod("urgent").gpus(1).priority(Priority::Urgent);
    lab.create(&urgent);
    proxy.wait_calls(2, deletes("victim-0"));

    // The hold's deadline is when the preemptor gives its victims up for stuck, and chooses others.
    let deadline = time(&scheduler.holds()[0]["deadline"]);
    assert!(deadline > Timestamp::now() + SignedDuration::from_mins(10), "{deadline}");
    proxy.heal();
    lab.wait_terminating(&victim);
    lab.kubelet().sync();
    lab.wait_bound(&urgent);
}

#[test]
fn nobody_is_deleted_for_a_preemptor_that_has_been_bound_or_deleted() {
    let lab = Lab::new();
    lab.create(&nodes("n", 3).gpus(1));
    let victims = occupy(&lab, &pods("victim", 3).gpus(1), "n", 0);
    let proxy = lab.proxy();
    proxy.inject(|call| (call.method == "DELETE").then_some(Fault::Status(503)));
    let _scheduler = scheduler_behind(&proxy);
    let urgent =
        |name, hosts: &[&str]| pod(name).gpus(1).priority(Priority::Urgent).requiring(HOSTNAME, hosts);
    let (bound, deleted) = (urgent("bound", &["n-0", "spare-0"]), urgent("deleted", &["n-1"]));
    lab.create(&[&bound, &deleted]);
    proxy.wait_calls(2, deletes("victim-0"));
    proxy.wait_calls(2, deletes("victim-1"));
    lab.create(&nodes("spare", 1).gpus(1));
    lab.delete(&deleted);
    lab.wait_bound(&bound);

    // All evictions are repeated at the same growing intervals, so this later one is the last to go through.
    lab.create(&urgent("control", &["n-2"]));
    let tries = ["victim-0", "victim-1"].map(|pod| proxy.calls(deletes(pod)).len());
    proxy.wait_calls(tries[0].max(tries[1]) + 1, deletes("victim-2"));
    proxy.heal();
    wait_for("the last victim to be deleted", || require(lab.terminating().contains("victim-2"), "it runs"));
    lab.wait_terminating(&victims[2]);
}

#[test]
fn the_writer_drops_a_deletion_that_it_has_not_sent() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1).gpus(1));
    occupy(&lab, &pod("victim").gpus(1), "n", 0);
    let proxy = lab.proxy();
    let marks = |call: &Call| call.path.ends_with("victim-0/status");
    proxy.inject(move |call| marks(call).then_some(Fault::Delay(Duration::from_secs(5))));
    let scheduler = scheduler_behind(&proxy);
    let urgent = pod("urgent").gpus(1).priority(Priority::Urgent);
    lab.create(&urgent);
    proxy.wait_calls(1, marks);
    lab.delete(&urgent);

    scheduler.wait_metric("lockstep_scheduler_writes_total", &[("kind", "eviction")], 1.0);
    assert!(proxy.calls(deletes("victim-0")).is_empty());
}

#[test]
fn while_a_webhook_is_down_no_other_victim_is_tried() {
    let lab = Lab::new();
    lab.create(&nodes("n", 3).gpus(1));
    occupy(&lab, &pods("victim", 3).gpus(1), "n", 0);
    let closed = Port::reserve();
    let webhook = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "down"},
        "webhooks": [{
            "name": "down.lab.invalid",
            "clientConfig": {"url": format!("https://127.0.0.1:{}", closed.number)},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["pods"]}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }],
    });
    lab.create(&webhook);
    wait_for("the webhook to be in force", || {
        let path = "/api/v1/namespaces/ml/pods/victim-0?dryRun=All";
        let response = lab.client().try_send("DELETE", path, &Value::Null)?;
        require(response.status == 500, response)
    });
    let proxy = lab.proxy();
    let _scheduler = scheduler_behind(&proxy);
    let urgent = pod("urgent").gpus(1).priority(Priority::Urgent);
    lab.create(&urgent);
    proxy.wait_calls(3, deletes(""));
    let tried = proxy.calls(deletes(""));
    assert!(tried.iter().all(|call| call.path == tried[0].path), "{tried:#?}");

    lab.delete(&webhook);
    wait_for("the victim to be deleted", || require(lab.terminating().len() == 1, lab.terminating()));
    lab.kubelet().sync();
    lab.wait_bound(&urgent);
}

#[test]
fn a_successor_finishes_the_victim_gang_that_was_begun_and_evicts_no_other() {
    let lab = Lab::new();
    lab.create(&nodes("n", 6).gpus(1));
    let config = coscheduling_config(json!({"enablePreemption": true}));
    let proxy = lab.proxy();
    let launch = proxy.daemon("koord-scheduler").flag("leader-elect", false);
    let scheduler = Scheduler::start(launch.file("config", &config));
    let jobs = ["a", "b", "c"].map(|name| gang(name, 2).gpus(1));
    lab.create(&jobs);
    lab.wait_bound(&jobs);

    let second_members = |call: &Call| call.method == "DELETE" && call.path.ends_with("-1");
    proxy.inject(move |call| second_members(call).then_some(Fault::Hang));
    let train = gang("train", 4).gpus(1).priority(Priority::Urgent);
    lab.create(&train);
    proxy.wait_calls(1, second_members);
    wait_for("half a gang to be deleted", || require(lab.terminating().len() == 1, lab.terminating()));
    let planned = lab.wait_nominated(&train);
    scheduler.stop(Signal::KILL);
    assert_eq!(proxy.calls(|call| call.method == "DELETE").len(), 2, "a second gang was begun");

    let _successor = lab.scheduler_with(&config);
    wait_for("two gangs to be deleted", || require(lab.terminating().len() == 4, lab.terminating()));
    lab.kubelet().sync();
    assert_eq!(sorted(lab.wait_bound(&train)), sorted(planned));
    lab.catch_up();
    assert_eq!((lab.terminating().len(), lab.pods().len()), (0, 6));
}
