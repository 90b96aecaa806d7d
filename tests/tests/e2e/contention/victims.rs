//! Whom a preemption chooses.

use jiff::SignedDuration;

use super::*;

/// Has a gang of this size preempt, and checks that it starts at the cost of just these pods.
#[track_caller]
fn assert_victims(lab: &Lab, name: &str, size: usize, victims: &impl Objects) {
    let train = gang(name, size).gpus(1).priority(Priority::Urgent);
    let survivors = lab.pods().len() - victims.manifests().len();
    lab.create(&train);
    lab.wait_terminating(victims);
    lab.kubelet().sync();
    lab.wait_bound(&train);
    lab.catch_up();
    assert_eq!((lab.terminating().len(), lab.pods().len()), (0, survivors + size));
}

#[test]
fn pods_of_equal_priority_or_labelled_non_preemptible_are_no_victims() {
    let lab = Lab::new();
    lab.create(&nodes("n", 3).gpus(1));
    let disabled = pod("disabled").label("scheduling.koordinator.sh/disable-preemptible", "true");
    let quota = pod("quota").label("quota.scheduling.koordinator.sh/preemptible", "false");
    for (index, pod) in [&disabled, &quota, &pod("equal").priority(Priority::Urgent)].into_iter().enumerate()
    {
        occupy(&lab, &pod.clone().gpus(1), "n", index);
    }
    let scheduler = preempting(&lab);
    let train = gang("train", 1).gpus(1).priority(Priority::Urgent);
    lab.create(&train);
    lab.wait_pending(&train, "needs 1 pod");
    assert_nobody_is_evicted(&lab, &scheduler);

    lab.patch(&disabled, json!({"metadata": {"labels": null}}));
    lab.wait_terminating(&disabled);
}

#[test]
fn budgets_count_first_then_priority_then_the_work_destroyed() {
    let lab = Lab::new();
    lab.create(&nodes("n", 4).gpus(1));
    let start = |pod: Pods, node: usize, hours: i64| {
        let pod = occupy(&lab, &pod.gpus(1), "n", node);
        let started = (Timestamp::now() - SignedDuration::from_hours(hours)).strftime("%FT%TZ").to_string();
        lab.patch_status(&pod, json!({"phase": "Running", "startTime": started}));
        pod
    };
    let guarded = start(pod("guarded").label("app", "guarded"), 0, 1);
    let low = start(pod("low").priority(Priority::Low), 1, 1);
    let old = start(pod("old"), 2, 9);
    let young = start(pod("young"), 3, 2);
    lab.patch_status(&guarded, json!({"conditions": [{"type": "Ready", "status": "True"}]}));
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "guarded", "namespace": NAMESPACE},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}},
    });
    lab.create(&budget);
    let counts =
        json!({"currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1, "disruptionsAllowed": 0});
    lab.patch_status(&budget, counts.with(json!({"observedGeneration": 1})));

    let scheduler = preempting(&lab);
    for (name, victim) in [("a", young), ("b", old), ("c", low), ("d", guarded)] {
        assert_victims(&lab, name, 1, &victim);
    }
    assert!(scheduler.log().contains("gang ml/a evicts 1 of the running pods: pod ml/young-0"));
    lab.wait_event(&pod("a"), "Preempting", "gang ml/a preempts pod ml/young-0");
    lab.wait_event(&pod("d"), "Preempting", "this breaks PodDisruptionBudget ml/guarded");
}

#[test]
fn a_driver_outlasts_its_executors() {
    let lab = Lab::new();
    lab.create(&nodes("n", 2).gpus(1));
    // The driver is the younger, and so the cheaper by itself.
    let executor = occupy(&lab, &pod("executor").gpus(1), "n", 1);
    let started = (Timestamp::now() - SignedDuration::from_hours(1)).strftime("%FT%TZ").to_string();
    lab.patch_status(&executor, json!({"phase": "Running", "startTime": started}));
    let driver = occupy(&lab, &pod("driver").gpus(1), "n", 0);
    let uid = lab.read(&driver)[0]["metadata"]["uid"].take();
    let owner =
        json!({"apiVersion": "v1", "kind": "Pod", "name": "driver-0", "uid": uid, "controller": true});
    lab.patch(&executor, json!({"metadata": {"ownerReferences": [owner]}}));
    let _scheduler = preempting(&lab);
    assert_victims(&lab, "first", 1, &executor);
    assert_victims(&lab, "second", 1, &driver);
}

#[test]
fn a_victim_that_turns_out_not_to_be_needed_is_spared() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1).gpus(4));
    // The cheapest pod is not enough, and beside the other it is not needed.
    occupy(&lab, &pod("small").gpus(1), "n", 0);
    let large = occupy(&lab, &pod("large").gpus(3).priority(Priority::Low), "n", 0);
    let _scheduler = preempting(&lab);
    assert_victims(&lab, "train", 3, &large);
}

/// kai-scheduler/KAI-Scheduler#2208: a remnant below its minimum kept its resources.
#[test]
fn a_gang_loses_its_surplus_or_goes_whole() {
    let lab = Lab::new();
    lab.create(&nodes("n", 4).gpus(1));
    let _scheduler = preempting(&lab);
    let elastic = gang("elastic", 4).minimum(3).gpus(1);
    lab.create(&elastic);
    lab.wait_bound(&elastic);

    let first = gang("first", 1).gpus(1).priority(Priority::Urgent);
    lab.create(&first);
    let surplus = wait_for("a victim", || lab.terminating().pop_first().ok_or("none".into()));
    lab.kubelet().sync();
    lab.wait_bound(&first);

    let mut rest = elastic.manifests();
    rest.retain(|pod| pod["metadata"]["name"] != surplus);
    assert_victims(&lab, "second", 1, &rest);
}

#[test]
fn linked_gangs_go_together() {
    let lab = Lab::new();
    lab.create(&nodes("n", 2).gpus(1));
    let _scheduler = preempting(&lab);
    let both = ["ml/workers", "ml/launcher"];
    let job = [gang("workers", 2).gpus(1).groups(&both), gang("launcher", 1).groups(&both)];
    lab.create(&job);
    lab.wait_bound(&job);
    assert_victims(&lab, "train", 1, &job);
}

/// kai-scheduler/KAI-Scheduler#1968 and #2208: survivors were evicted, and a lost member was not replaced.
#[test]
fn a_gang_that_lost_members_is_left_to_run_and_gets_replacements() {
    let lab = Lab::new();
    lab.create(&nodes("n", 3).gpus(1));
    let args = json!({"enablePreemption": true, "evictStalledGangs": true, "starvationTimeout": "1s"});
    let scheduler = lab.scheduler_with(&coscheduling_config(args));
    let train = gang("train", 3).gpus(1).waiting_seconds(1);
    lab.create(&train);
    lab.wait_bound(&train);
    scheduler.wait_phase("train", "Started");
    lab.kubelet().succeed(&train.numbered(0..1));
    lab.delete(&train.numbered(1..2));

    // By the time that this gang has starved, the other's waiting time is over too.
    let rival = gang("rival", 3).gpus(1).priority(Priority::Low);
    lab.create(&rival);
    wait_for("the rival to starve", || require(!scheduler.holds().is_empty(), "no hold"));
    assert_nobody_is_evicted(&lab, &scheduler);

    lab.delete(&rival);
    lab.create(&train.numbered(3..4));
    lab.wait_bound(&train.numbered(3..4));
}
