//! When a preemption happens, and what becomes of the room.

use super::*;

fn urgent(size: usize) -> Pods {
    gang("train", size).gpus(1).priority(Priority::Urgent)
}

/// kubernetes-sigs/scheduler-plugins#443: victims died for a gang that still could not start.
#[test]
fn nobody_is_evicted_unless_the_whole_gang_would_then_fit() {
    let lab = Lab::new();
    let other = nodes("other", 1).gpus(1);
    lab.create(&[&nodes("n", 3).gpus(1).label("pool", "a"), &other]);
    let fillers =
        [occupy(&lab, &pods("filler", 3).gpus(1), "n", 0), occupy(&lab, &pod("last").gpus(1), "other", 0)];
    let scheduler = preempting(&lab);
    let train = urgent(4).requiring("pool", &["a"]);
    lab.create(&train);
    lab.wait_pending(&train, "needs 4 pods");
    assert_nobody_is_evicted(&lab, &scheduler);
    assert_eq!(lab.nominations(&train), [None, None, None, None]);

    lab.patch(&other, json!({"metadata": {"labels": {"pool": "a"}}}));
    lab.wait_terminating(&fillers);
    lab.kubelet().sync();
    lab.wait_bound(&train);
}

/// kubernetes-sigs/scheduler-plugins#443: the room was lost while victims were slow to exit.
#[test]
fn room_is_held_while_victims_exit_even_across_a_restart() {
    let lab = Lab::new();
    lab.create(&nodes("n", 5).gpus(1));
    let victims = occupy(&lab, &pods("victim", 3).gpus(1), "n", 0);
    occupy(&lab, &pod("spared").gpus(1).priority(Priority::Low), "n", 3);
    let scheduler = preempting(&lab);
    let train = urgent(4);
    lab.create(&train);

    lab.wait_terminating(&victims);
    let nominated = lab.wait_nominated(&train);
    assert_eq!(sorted(nominated.clone()), ["n-0", "n-1", "n-2", "n-4"]);
    for condition in lab.disruptions(&victims) {
        assert_eq!(
            (&condition["status"], &condition["reason"]),
            (&json!("True"), &json!("PreemptionByScheduler"))
        );
    }
    for event in lab.wait_event(&victims, "Preempted", "ml/train") {
        assert_eq!(event.type_.as_deref(), Some("Normal"));
    }
    assert!(scheduler.metric("scheduler_preemption_attempts_total", &[]) >= Some(1.0));
    scheduler.wait_metric("scheduler_preemption_victims_sum", &[], 3.0);
    scheduler.wait_metric("scheduler_preemption_victims_count", &[], 1.0);

    // The first victim's replacement finds its GPU free, and a GPU that was free all along.
    lab.delete(&victims[0]);
    let replacement = pod("replacement").gpus(1).priority(Priority::High);
    lab.create(&replacement);
    lab.wait_pending(&replacement, "no node fits");
    assert_eq!(scheduler.gang_state("train")["hold"]["purpose"], "Preemption");

    scheduler.stop(Signal::KILL);
    let successor = preempting(&lab);
    lab.catch_up();
    assert_eq!(successor.gang_state("train")["hold"]["purpose"], "Preemption");
    assert_eq!((lab.bound(&replacement), lab.bound(&train)), (0, 0));
    lab.wait_terminating(&victims[1..].to_vec());

    lab.kubelet().sync();
    assert_eq!(sorted(lab.wait_bound(&train)), sorted(nominated));
    assert_nobody_is_evicted(&lab, &successor);
    assert_eq!(lab.bound(&replacement), 0);
    assert_eq!(successor.metric("scheduler_preemption_victims_count", &[]), Some(0.0));
}

#[test]
fn a_preemptor_that_is_deleted_gives_up_its_room() {
    let lab = Lab::new();
    lab.create(&nodes("n", 2).gpus(1));
    let victim = occupy(&lab, &pod("victim").gpus(1), "n", 0);
    let scheduler = preempting(&lab);
    let (train, next) = (urgent(2), pod("next").gpus(1));
    lab.create(&train);
    lab.wait_terminating(&victim);
    lab.create(&next);
    lab.wait_pending(&next, "no node fits");

    lab.delete(&train);
    assert_eq!(lab.wait_bound(&next), ["n-1"]);
    scheduler.wait_metric("lockstep_scheduler_holds", &[], 0.0);
}

#[test]
fn two_preemptors_do_not_count_on_the_same_victims() {
    let lab = Lab::new();
    lab.create(&nodes("n", 5).gpus(1));
    let victims = occupy(&lab, &pods("victim", 4).gpus(1), "n", 0);
    occupy(&lab, &pod("spared").gpus(1).priority(Priority::Low), "n", 4);
    let _scheduler = preempting(&lab);
    let both = ["a", "b"].map(|name| gang(name, 2).gpus(1).priority(Priority::Urgent));
    lab.create(&both);

    lab.wait_terminating(&victims);
    assert_eq!(sorted(lab.wait_nominated(&both)), ["n-0", "n-1", "n-2", "n-3"]);
    lab.kubelet().sync();
    lab.wait_bound(&both);
}

#[test]
fn a_pod_that_repels_the_preemptor_is_evicted_although_there_is_room() {
    let lab = Lab::new();
    lab.create(&nodes("n", 2).gpus(2));
    let noisy = occupy(&lab, &pod("noisy").label("app", "noisy"), "n", 0);
    occupy(&lab, &pods("quiet", 2).gpus(1).priority(Priority::Low), "n", 0);
    let _scheduler = preempting(&lab);
    let train = urgent(2).avoiding("noisy", HOSTNAME);
    lab.create(&train);

    lab.wait_terminating(&noisy);
    lab.kubelet().sync();
    assert_eq!(sorted(lab.wait_bound(&train)), ["n-0", "n-1"]);
}

#[test]
fn a_gang_whose_policy_is_never_evicts_nobody() {
    let lab = Lab::new();
    lab.create(&nodes("n", 2).gpus(1));
    occupy(&lab, &pods("filler", 2).gpus(1), "n", 0);
    let scheduler = preempting(&lab);
    let polite = [gang("polite", 2), pod("plain")].map(|pods| pods.gpus(1).priority(Priority::High));
    lab.create(&polite);
    lab.wait_pending(&polite, "lack nvidia.com/gpu");
    assert_nobody_is_evicted(&lab, &scheduler);
}

#[test]
fn plain_pods_preempt_by_default_and_gangs_only_on_request() {
    let lab = Lab::new();
    lab.create(&nodes("n", 2).gpus(1));
    let victim = occupy(&lab, &pod("victim").gpus(1), "n", 0);
    occupy(&lab, &pod("spared").gpus(1).priority(Priority::Low), "n", 1);
    let (train, plain) = (urgent(2), pod("plain").gpus(1).priority(Priority::Urgent));
    lab.create(&[&train, &plain]);

    let plugins = json!({"postFilter": {"disabled": [{"name": "DefaultPreemption"}]}});
    let profile = json!({"schedulerName": SCHEDULER_NAME, "plugins": plugins});
    let scheduler = lab.scheduler_with(&scheduler_config(json!({"profiles": [profile]})));
    lab.wait_pending(&[&train, &plain], "lack nvidia.com/gpu");
    assert_nobody_is_evicted(&lab, &scheduler);
    scheduler.stop(Signal::TERM);

    let scheduler = lab.scheduler();
    lab.wait_terminating(&victim);
    lab.wait_event(&victim, "Preempted", "ml/plain-0");
    assert_eq!(lab.wait_nominated(&plain), ["n-0"]);
    lab.kubelet().sync();
    lab.wait_bound(&plain);
    assert_nobody_is_evicted(&lab, &scheduler);
}
