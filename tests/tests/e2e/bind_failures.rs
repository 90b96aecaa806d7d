//! Starts that go wrong after the plan: a bind that is always refused, or a cluster that changes meanwhile.

use lockstep_tests::*;

const STALLED: &str = "lockstep_scheduler_stalled_gangs";
const WAITING: &str = "lockstep_scheduler_waiting_gangs";
const STARTS: &str = "lockstep_scheduler_gang_start_duration_seconds";

#[test]
fn a_stalled_gang_is_shown_blocks_nobody_and_completes_once_allowed() {
    let lab = Lab::new();
    lab.create(&nodes("n", 4).gpus(1));
    let refusal = lab.refuse_binds("train-2", "frozen for maintenance");
    let scheduler = lab.scheduler();
    let train = gang("train", 3).gpus(1).waiting_seconds(1).priority(Priority::High);
    lab.create(&train);
    lab.wait_split(&train, 2, "frozen for maintenance");

    scheduler.wait_phase("train", "Stalled");
    scheduler.wait_metric(STALLED, &[], 1.0);
    for event in lab.wait_event(&train, "GangStalled", "gang ml/train is stalled: 2 of its pods") {
        assert_eq!(event.type_.as_deref(), Some("Warning"));
    }

    // It needs the GPU that the refused pod keeps asking for.
    let other = gang("other", 2).gpus(1);
    lab.create(&other);
    lab.wait_bound(&other);
    assert!(lab.terminating().is_empty());

    drop(refusal);
    lab.kubelet().succeed(&other);
    lab.wait_bound(&train);
    scheduler.wait_phase("train", "Started");
    scheduler.wait_metric(STALLED, &[], 0.0);
}

#[test]
fn binds_that_wait_for_the_rate_limit_are_cancelled_too() {
    let lab = Lab::new();
    let (cluster, train) = (nodes("n", 1).gpus(24), gang("train", 24).gpus(1));
    lab.create(&cluster);
    lab.create(&train);
    let scheduler =
        lab.scheduler_with(&scheduler_config(json!({"clientConnection": {"qps": 2, "burst": 1}})));
    wait_for("a bind", || require(lab.bound(&train) > 0, "none"));
    lab.patch(&cluster, json!({"spec": {"unschedulable": true}}));
    scheduler.wait_phase("train", "Interrupted");
    assert!(lab.bound(&train) < 24);
}

#[test]
fn on_request_a_stalled_gang_is_evicted_and_its_job_starts_again() {
    let lab = Lab::new();
    lab.create(&nodes("n", 2).gpus(1));
    let _controllers = lab.controllers();
    let refusal = lab.refuse_binds("train-1", "frozen for maintenance");
    let scheduler = lab.scheduler_with(&coscheduling_config(json!({"evictStalledGangs": true})));
    let member = gang("train", 2).gpus(1).waiting_seconds(1).manifest(0);
    // Without the condition, the deletion would fail the Job.
    let rule = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]});
    lab.create(&json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "train", "namespace": NAMESPACE},
        "spec": {
            "completionMode": "Indexed",
            "completions": 2,
            "parallelism": 2,
            "backoffLimit": 0,
            "podFailurePolicy": {"rules": [rule]},
            "template": {"metadata": {"annotations": member["metadata"]["annotations"]}, "spec": member["spec"]},
        },
    }));

    let evicted =
        wait_for("the bound member to be deleted", || lab.terminating().pop_first().ok_or("none".into()));
    assert!(evicted.starts_with("train-0-"), "{evicted}");
    let condition = &lab.disruptions(&member.with(json!({"metadata": {"name": evicted}})))[0];
    assert_eq!((&condition["status"], &condition["reason"]), (&json!("True"), &json!("GangStalled")));

    drop(refusal);
    wait_for("the Job's pods to be bound", || {
        lab.kubelet().sync();
        let pods = lab.pods();
        require(pods.iter().filter(|pod| pod.node.is_some() && pod.name != evicted).count() == 2, pods)
    });
    scheduler.wait_phase("train", "Started");
}

/// Three pods are planned onto three nodes, and only the first one's bind gets through before `trouble`, which is
/// told the gang and another of the nodes. The second pod could still bind, but must wait for `remedy`.
fn assert_replanned_whole(trouble: impl Fn(&Lab, &Pods, &Value), reason: &str, remedy: impl Fn(&Lab, &Pods)) {
    let lab = Lab::new();
    let cluster = nodes("n", 3).gpus(1);
    lab.create(&cluster);
    let proxy = lab.proxy();
    let scheduler = Scheduler::start(proxy.daemon("koord-scheduler").flag("leader-elect", false));
    proxy.inject(|call| (call.is_bind() && !call.path.contains("/train-0/")).then_some(Fault::Status(503)));
    let train = gang("train", 3).gpus(1);
    lab.create(&train);
    let first = lab.wait_bound(&train.numbered(0..1)).remove(0);

    let node = cluster.manifests().into_iter().find(|node| node["metadata"]["name"] != first).unwrap();
    trouble(&lab, &train, &node);
    lab.wait_pending(&train.numbered(1..2), reason);
    scheduler.wait_phase("train", "Interrupted");
    proxy.heal();
    lab.catch_up();
    assert_eq!(lab.bound(&train.numbered(1..2)), 0);

    remedy(&lab, &train);
    let mut placed = lab.wait_bound(&train);
    placed.sort();
    placed.dedup();
    assert_eq!(placed.len(), 3);
}

fn assert_survives_the_loss_of_a_node(lose: impl Fn(&Lab, &Value)) {
    let add_node = |lab: &Lab, train: &Pods| {
        lab.create(&nodes("spare", 1).gpus(1));
        assert!(lab.wait_bound(train).contains(&"spare-0".to_owned()));
    };
    assert_replanned_whole(|lab, _, node| lose(lab, node), "needs 3 pods, 1 bound and 1 more fit", add_node);
}

#[test]
fn a_node_cordoned_between_plan_and_bind_has_the_rest_planned_again() {
    assert_survives_the_loss_of_a_node(|lab, node| lab.patch(node, json!({"spec": {"unschedulable": true}})));
}

#[test]
fn a_node_deleted_between_plan_and_bind_has_the_rest_planned_again() {
    assert_survives_the_loss_of_a_node(|lab, node| lab.delete(node));
}

#[test]
fn a_node_filled_between_plan_and_bind_has_the_rest_planned_again() {
    assert_survives_the_loss_of_a_node(|lab, node| {
        let name = node["metadata"]["name"].as_str().unwrap();
        lab.create(&pod("squatter").gpus(1).scheduler("another").on(name));
    });
}

#[test]
fn a_pod_deleted_between_plan_and_bind_has_the_rest_planned_again() {
    assert_replanned_whole(
        |lab, train, _| lab.delete(&train.numbered(2..3)),
        "needs 3 pods, 2 exist",
        |lab, train| lab.create(&train.numbered(2..3)),
    );
}

#[test]
fn metrics_count_waiting_gangs_by_reason_and_time_their_starts() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1).gpus(1));
    let scheduler = lab.scheduler();
    let (short, crowded) = (gang("short", 2), gang("crowded", 2).gpus(1));
    let orphaned = gang("orphaned", 2).dialect(Dialect::Koordinator);
    let [linked, sibling] =
        ["linked", "sibling"].map(|name| gang(name, 1).groups(&["ml/linked", "ml/sibling"]));
    lab.create(&[&short.numbered(0..1), &crowded, &orphaned, &linked]);
    let reasons = ["too_few_pods", "no_room", "settings", "sibling"];
    for reason in &reasons {
        scheduler.wait_metric(WAITING, &[("reason", reason)], 1.0);
    }
    assert_eq!(scheduler.metric(&format!("{STARTS}_count"), &[]), Some(0.0));

    lab.create(&[&short.numbered(1..2), &sibling]);
    lab.create(&orphaned.pod_group());
    lab.create(&nodes("added", 1).gpus(1));
    scheduler.wait_metric(WAITING, &[], 0.0);
    scheduler.wait_metric(&format!("{STARTS}_count"), &[], 4.0);
    assert!(scheduler.metric(&format!("{STARTS}_sum"), &[]) > Some(0.0));
}
