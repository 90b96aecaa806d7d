//! Room that is kept for a gang that gathers it, or has waited too long.

use jiff::SignedDuration;

use super::*;

fn non_strict(name: &str, size: usize) -> Pods {
    gang(name, size).gpus(1).setting("mode", "NonStrict")
}

fn impatient(lab: &Lab) -> Scheduler {
    lab.scheduler_with(&coscheduling_config(json!({"starvationTimeout": "1s"})))
}

fn created(lab: &Lab, pods: &Pods) -> Timestamp {
    lab.read(pods).iter().map(|pod| time(&pod["metadata"]["creationTimestamp"])).min().unwrap()
}

#[test]
fn a_non_strict_gang_gathers_room_as_it_frees_even_across_a_restart() {
    let lab = Lab::new();
    lab.create(&nodes("n", 3).gpus(1));
    let fillers = occupy(&lab, &pods("filler", 2).gpus(1), "n", 0);
    let scheduler = lab.scheduler();
    let (train, small) = (non_strict("train", 3).priority(Priority::Low), pod("small").gpus(1));
    lab.create(&train);
    scheduler.wait_metric("lockstep_scheduler_held_resources", &[("resource", "gpu")], 1.0);
    lab.create(&small);
    lab.kubelet().succeed(&fillers[0]);
    scheduler.wait_metric("lockstep_scheduler_held_resources", &[("resource", "gpu")], 2.0);
    lab.wait_pending(&small, "no node fits");

    let hold = scheduler.gang_state("train")["hold"].take();
    let deadline = created(&lab, &train) + SignedDuration::from_mins(10);
    assert_eq!((&hold["purpose"], time(&hold["deadline"])), (&json!("NonStrict"), deadline));
    assert_eq!((&hold["nodes"]["n-0"][GPU], &hold["nodes"]["n-2"][GPU]), (&json!("1"), &json!("1")));
    assert_eq!(scheduler.holds(), [hold.clone().with(json!({"owner": "gang ml/train"}))]);
    scheduler.wait_metric("lockstep_scheduler_holds", &[], 1.0);
    assert!(!scheduler.get("/metrics").body.contains("ml/train"), "anyone may read the metrics");
    let labels = [("purpose", "NonStrict")];
    scheduler.wait_metric(
        "lockstep_scheduler_hold_deadline_timestamp_seconds",
        &labels,
        deadline.as_second() as f64,
    );

    // volcano-sh/volcano#3976: an autoscaler must see the members that have room, too.
    lab.wait_pending(&train, "needs 3 pods");
    for pod in lab.states(&train) {
        assert_eq!(pod.scheduled.and_then(|condition| condition.reason).as_deref(), Some("Unschedulable"));
    }

    scheduler.stop(Signal::KILL);
    let successor = lab.scheduler();
    lab.catch_up();
    assert_eq!((&successor.gang_state("train")["hold"], lab.bound(&small)), (&hold, 0));

    lab.kubelet().succeed(&fillers[1]);
    lab.wait_bound(&train);
    successor.wait_metric("lockstep_scheduler_holds", &[], 0.0);
    assert_eq!(successor.holds(), [] as [Value; 0]);
}

/// A gang that would hold for an hour has to let go after three seconds, and gathers again later.
fn assert_lets_go(args: Value, train: Pods, purpose: &str) {
    let lab = Lab::new();
    lab.create(&nodes("n", 2).gpus(1));
    occupy(&lab, &pod("filler").gpus(1), "n", 0);
    let scheduler = lab.scheduler_with(&coscheduling_config(args));
    let holding = || {
        wait_for("a hold", || {
            let hold = scheduler.gang_state("train")["hold"].take();
            require(hold["purpose"] == purpose && hold["nodes"]["n-1"][GPU] == "1", &hold)?;
            Ok(time(&hold["deadline"]))
        })
    };
    lab.create(&train.priority(Priority::High));
    let deadline = holding();
    assert!(deadline <= Timestamp::now() + SignedDuration::from_secs(3), "{deadline}");

    let small = pod("small").gpus(1);
    lab.create(&small);
    lab.wait_bound(&small);
    let bound_at = lab.states(&small).remove(0).scheduled.unwrap().last_transition_time.unwrap().0;
    assert!(bound_at.as_second() >= deadline.as_second(), "bound at {bound_at}, held until {deadline}");

    lab.kubelet().succeed(&small);
    assert!(holding() > deadline);
}

#[test]
fn a_non_strict_gang_lets_go_at_its_waiting_time() {
    assert_lets_go(json!({}), non_strict("train", 2).waiting_seconds(3), "NonStrict");
}

#[test]
fn no_waiting_time_holds_room_beyond_the_administrators_cap() {
    assert_lets_go(json!({"maxHoldTime": "3s"}), non_strict("train", 2).waiting_seconds(3600), "NonStrict");
}

#[test]
fn nor_does_a_starving_gang() {
    let args = json!({"maxHoldTime": "3s", "starvationTimeout": "2s"});
    assert_lets_go(args, gang("train", 2).gpus(1).waiting_seconds(3600), "Starvation");
}

/// koordinator-sh/koordinator#872: two groups each held half the cluster.
#[test]
fn non_strict_groups_do_not_deadlock() {
    let lab = Lab::new();
    lab.create(&nodes("n", 4).gpus(1));
    let fillers = occupy(&lab, &pods("filler", 4).gpus(1), "n", 0);
    let _scheduler = lab.scheduler();
    let [a, b] = ["a", "b"].map(|name| non_strict(name, 2).groups(&["ml/a", "ml/b"]));
    let [c, d] = ["c", "d"].map(|name| non_strict(name, 2).groups(&["ml/c", "ml/d"]));
    lab.create(&[&a, &c, &b, &d]);
    for filler in &fillers {
        lab.catch_up();
        lab.kubelet().succeed(filler);
    }

    lab.wait_split(&[&a, &b, &c, &d], 4, "lack nvidia.com/gpu");
    let (first, second) = if lab.bound(&a) > 0 { ([a, b], [c, d]) } else { ([c, d], [a, b]) };
    assert_eq!((lab.bound(&first), lab.bound(&second)), (4, 0));
    lab.kubelet().succeed(&first);
    lab.wait_bound(&second);
}

#[test]
fn a_stream_of_small_jobs_cannot_starve_a_gang() {
    let lab = Lab::new();
    lab.create(&[nodes("near", 2).gpus(4), nodes("far", 1).gpus(4)]);
    let near = occupy(&lab, &pods("near", 2).gpus(1), "near", 0);
    lab.create(&pods("far", 3).gpus(1).on("far-0"));
    let scheduler = impatient(&lab);
    let train = gang("train", 2).gpus(4);
    lab.create(&train);
    let hold = scheduler.wait_hold("train", "Starvation", 2);
    assert_eq!((&hold["nodes"]["near-0"][GPU], &hold["nodes"]["near-1"][GPU]), (&json!("3"), &json!("3")));

    // Others still get the node that it does not need, and the CPUs that it cannot use.
    let (stream, cpu_only) =
        (pods("stream", 3).gpus(1), pod("cpu").request("cpu", 8).requiring(HOSTNAME, &["near-0"]));
    lab.create(&[&stream, &cpu_only]);
    lab.wait_bound(&cpu_only);
    lab.wait_split(&stream, 1, "no node fits");
    for pod in &near {
        lab.kubelet().succeed(pod);
        lab.catch_up();
    }
    assert_eq!(sorted(lab.wait_bound(&train)), ["near-0", "near-1"]);
    assert_eq!(lab.bound(&stream), 1);
}

#[test]
fn a_hold_yields_to_higher_priority_and_lends_to_pods_that_end_in_time() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1).gpus(4));
    let lasting = |name, seconds: u32| pod(name).gpus(1).spec(json!({"activeDeadlineSeconds": seconds}));
    let occupant = occupy(&lab, &lasting("occupant", 600), "n", 0);
    let started = Timestamp::now().strftime("%FT%TZ").to_string();
    lab.patch_status(&occupant, json!({"phase": "Running", "startTime": started}));
    let scheduler = impatient(&lab);
    lab.create(&gang("train", 1).gpus(4).priority(Priority::Low));
    scheduler.wait_hold("train", "Starvation", 1);

    let (brief, refused) = (lasting("brief", 60), [lasting("long", 7200), pod("endless").gpus(1)]);
    lab.create(&refused);
    lab.wait_pending(&refused, "no node fits");
    lab.create(&brief);
    lab.wait_bound(&brief);

    let important = pod("important").gpus(1).priority(Priority::High);
    lab.create(&important);
    lab.wait_bound(&important);
    assert_eq!(lab.bound(&refused), 0);
}

#[test]
fn nothing_is_held_for_a_gang_that_can_never_fit_or_when_holds_are_off() {
    let lab = Lab::new();
    lab.create(&nodes("n", 3).gpus(1));
    occupy(&lab, &pod("filler").gpus(1), "n", 0);
    let hopeless =
        [gang("strict", 4).gpus(1), non_strict("lenient", 4)].map(|gang| gang.priority(Priority::High));
    lab.create(&hopeless);
    let scheduler = impatient(&lab);
    // This one is the youngest, so the others have starved once it has.
    lab.create(&gang("train", 3).gpus(1).priority(Priority::Low));
    let hold = wait_for("a hold", || scheduler.holds().pop().ok_or("none".into()));
    assert_eq!((&hold["owner"], scheduler.holds().len()), (&json!("gang ml/train"), 1));
    let small = pod("small").gpus(1);
    lab.create(&small);
    lab.wait_pending(&small, "no node fits");
    scheduler.stop(Signal::TERM);

    let scheduler = lab.scheduler_with(&coscheduling_config(json!({"starvationTimeout": "0s"})));
    lab.wait_bound(&small);
    assert_eq!(scheduler.holds().len(), 0);
}

#[test]
fn a_gang_keeps_room_from_lower_priorities_at_once() {
    let lab = Lab::new();
    lab.create(&nodes("n", 2).gpus(1));
    let fillers = occupy(&lab, &pods("filler", 2).gpus(1).priority(Priority::High), "n", 0);
    let scheduler = lab.scheduler();
    let (train, small) = (gang("train", 2).gpus(1).priority(Priority::High), pod("small").gpus(1));
    lab.create(&[&train, &small]);
    lab.catch_up();
    lab.kubelet().succeed(&fillers[0]);
    scheduler.wait_metric("lockstep_scheduler_held_resources", &[("resource", "gpu")], 1.0);
    assert_eq!(scheduler.holds()[0]["purpose"], "Priority");
    lab.kubelet().succeed(&fillers[1]);
    lab.wait_bound(&train);
    assert_eq!(lab.bound(&small), 0);
}

#[test]
fn min_resources_hold_no_more_than_the_namespaces_quota_allows() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1).gpus(8));
    let hard = json!({"requests.nvidia.com/gpu": "2"});
    let quota = json!({
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "gpus", "namespace": NAMESPACE},
        "spec": {"hard": hard},
    });
    lab.create(&quota);
    lab.patch_status(&quota, json!({"hard": hard, "used": {"requests.nvidia.com/gpu": "0"}}));
    let scheduler = lab.scheduler();
    let driver = gang("driver", 1).request("cpu", "1m").dialect(Dialect::SchedulerPlugins);
    lab.create(&driver.pod_group().remove(0).with(json!({"spec": {"minResources": {GPU: "8"}}})));
    lab.create(&driver);
    lab.wait_bound(&driver);
    scheduler.wait_metric("lockstep_scheduler_held_resources", &[("resource", "gpu")], 2.0);

    let others = pods("other", 8).namespace("shop").gpus(1);
    lab.create(&others);
    lab.wait_split(&others, 6, "no node fits");
}
