//! Faults that users reported against other gang schedulers, each with the right result.

use std::time::{Duration, Instant};

use lockstep_tests::*;

/// Runs each scenario with annotations, and with both PodGroups under our CRDs and under upstream's.
macro_rules! in_every_setting {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            use super::*;

            in_every_setting!(@one $scenario, annotations, Some(Crds::Ours), Annotations);
            in_every_setting!(@one $scenario, koordinator, Some(Crds::Ours), Koordinator);
            in_every_setting!(@one $scenario, scheduler_plugins, Some(Crds::Ours), SchedulerPlugins);
            in_every_setting!(@one $scenario, koordinator_upstream_crd, Crds::upstream(), Koordinator);
            in_every_setting!(@one $scenario, scheduler_plugins_upstream_crd, Crds::upstream(), SchedulerPlugins);
        }
    )*};
    (@one $scenario:ident, $name:ident, $crds:expr, $dialect:ident) => {
        #[test]
        fn $name() {
            let Some(crds) = $crds else { return };
            $scenario(&Lab::with(crds), Dialect::$dialect);
        }
    };
}

in_every_setting!(
    interleaved_groups_do_not_deadlock,
    a_sibling_may_arrive_after_the_waiting_time,
    a_pod_deleted_as_it_fails_leaves_the_queue,
    every_member_says_why_it_waits,
    half_a_gang_is_never_admitted,
    a_gang_that_cannot_fit_is_quiet_and_blocks_nobody,
    autoscalers_see_the_whole_demand,
    survivors_outlast_a_finished_member,
    a_member_with_an_unusable_volume_waits,
);

/// koordinator-sh/koordinator#872: two groups each held half the cluster.
fn interleaved_groups_do_not_deadlock(lab: &Lab, dialect: Dialect) {
    lab.create(&nodes("n", 4).gpus(1));
    let _scheduler = lab.scheduler();
    let [a, b] = ["a", "b"].map(|name| gang(name, 2).dialect(dialect).gpus(1).groups(&["ml/a", "ml/b"]));
    let [c, d] = ["c", "d"].map(|name| gang(name, 2).dialect(dialect).gpus(1).groups(&["ml/c", "ml/d"]));
    for gang in [&a, &c, &b, &d] {
        lab.submit(gang);
    }

    lab.wait_split(&[&a, &b, &c, &d], 4, "lack nvidia.com/gpu");
    let (first, second) = if lab.bound(&a) > 0 { ([a, b], [c, d]) } else { ([c, d], [a, b]) };
    assert_eq!((lab.bound(&first), lab.bound(&second)), (4, 0));

    lab.kubelet().succeed(&first);
    lab.wait_bound(&second);
}

/// koordinator-sh/koordinator#1919: a wait beyond the framework's cap stranded a member.
fn a_sibling_may_arrive_after_the_waiting_time(lab: &Lab, dialect: Dialect) {
    lab.create(&nodes("n", 2).gpus(1));
    let _scheduler = lab.scheduler();
    let [a, b] = ["a", "b"]
        .map(|name| gang(name, 1).dialect(dialect).gpus(1).waiting_seconds(1).groups(&["ml/a", "ml/b"]));
    lab.submit(&a);
    lab.wait_pending(&a, "waits for gang ml/b");

    let since = Instant::now();
    while since.elapsed() < Duration::from_secs(2) {
        lab.catch_up();
        assert_eq!(lab.bound(&a), 0);
    }

    lab.submit(&b);
    lab.wait_bound(&[a, b]);
}

/// koordinator-sh/koordinator#3185: such a pod was retried for ever.
fn a_pod_deleted_as_it_fails_leaves_the_queue(lab: &Lab, dialect: Dialect) {
    lab.create(&nodes("n", 1));
    let scheduler = lab.scheduler();
    let [slow, quick] = ["slow", "quick"].map(|name| gang(name, 1).dialect(dialect).claim("missing"));
    lab.submit(&slow);
    lab.wait_pending(&slow, "missing");
    scheduler.wait_metric("scheduler_pending_pods", &[], 1.0);

    // One pod is deleted after its failure is reported, and one before.
    lab.submit(&quick);
    lab.delete(&[quick, slow]);

    lab.catch_up();
    scheduler.wait_metric("scheduler_pending_pods", &[], 0.0);
    scheduler.wait_metric("scheduler_waiting_gang_group_number", &[], 0.0);
}

/// koordinator-sh/koordinator#3088: members that were never attempted got no condition.
fn every_member_says_why_it_waits(lab: &Lab, dialect: Dialect) {
    lab.create(&nodes("n", 2).gpus(1));
    let _scheduler = lab.scheduler();
    let train = gang("train", 5).dialect(dialect).gpus(1);
    lab.submit(&train);

    let reason = "gang ml/train needs 5 pods, 2 fit: 2 nodes lack nvidia.com/gpu";
    lab.wait_pending(&train, reason);
    lab.wait_event(&train, "FailedScheduling", reason);
}

/// kubernetes-sigs/scheduler-plugins#930: a race admitted one pod of two.
fn half_a_gang_is_never_admitted(lab: &Lab, dialect: Dialect) {
    lab.create(&nodes("n", 2).gpus(1));
    let occupant = pod("occupant").gpus(1).on("n-0");
    lab.create(&occupant);
    let _scheduler = lab.scheduler();
    let pair = gang("pair", 2).dialect(dialect).gpus(1);
    lab.submit(&pair);
    lab.wait_pending(&pair, "gang ml/pair needs 2 pods, 1 fit");

    // A terminating pod still has its GPU.
    lab.delete_gracefully(&occupant);
    lab.catch_up();
    assert_eq!(lab.bound(&pair), 0);

    lab.kubelet().sync();
    lab.wait_bound(&pair);
}

/// kubernetes-sigs/scheduler-plugins#682: such a gang spun the scheduler and starved other pods.
fn a_gang_that_cannot_fit_is_quiet_and_blocks_nobody(lab: &Lab, dialect: Dialect) {
    lab.create(&nodes("n", 2).gpus(1));
    let scheduler = lab.scheduler();
    let huge = gang("huge", 10).dialect(dialect).gpus(1).priority(Priority::High);
    lab.submit(&huge);
    lab.wait_pending(&huge, "needs 10 pods, 2 fit");
    let small = pod("small").gpus(1);
    lab.create(&small);
    lab.wait_bound(&small);

    let (since, cpu, lines) = (Instant::now(), scheduler.usage().cpu, scheduler.log().lines().count());
    for _ in 0..3 {
        lab.catch_up();
    }
    let (window, used) = (since.elapsed(), scheduler.usage().cpu - cpu);
    assert!(used < window / 5, "{used:?} of CPU in {window:?}");
    assert!(scheduler.log().lines().count() - lines <= 10, "the log keeps growing");
    assert_eq!(lab.bound(&huge), 0);
}

/// volcano-sh/volcano#3976: members that would fit were marked schedulable, hiding them from autoscalers.
fn autoscalers_see_the_whole_demand(lab: &Lab, dialect: Dialect) {
    lab.create(&nodes("n", 2).gpus(1));
    let _scheduler = lab.scheduler();
    let train = gang("train", 4).dialect(dialect).gpus(1);
    lab.submit(&train);
    lab.wait_pending(&train, "needs 4 pods, 2 fit");

    for pod in lab.states(&train) {
        assert_eq!(pod.scheduled.and_then(|condition| condition.reason).as_deref(), Some("Unschedulable"));
    }

    lab.create(&nodes("added", 2).gpus(1));
    lab.wait_bound(&train);
}

/// kai-scheduler/KAI-Scheduler#1968: the others were evicted once one member had succeeded.
fn survivors_outlast_a_finished_member(lab: &Lab, dialect: Dialect) {
    lab.create(&nodes("n", 3).gpus(1));
    let _scheduler = lab.scheduler();
    let train = gang("train", 3).dialect(dialect).gpus(1).waiting_seconds(1);
    lab.submit(&train);
    lab.wait_bound(&train);
    lab.kubelet().run(&train);
    let survivors = train.numbered(1..3);
    let before = lab.states(&survivors);

    lab.kubelet().succeed(&train.numbered(0..1));
    let next = pod("next").gpus(1);
    lab.create(&next);
    assert_eq!(lab.wait_bound(&next), lab.wait_bound(&train.numbered(0..1)));

    let since = Instant::now();
    while since.elapsed() < Duration::from_millis(1500) {
        lab.catch_up();
    }
    assert_eq!(lab.states(&survivors), before);
}

/// volcano-sh/volcano#4383: the group was reported running although its volume could not be provisioned.
fn a_member_with_an_unusable_volume_waits(lab: &Lab, dialect: Dialect) {
    lab.create(&nodes("n", 1));
    lab.create(&json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "checkpoints", "namespace": "ml"},
        "spec": {
            "storageClassName": "nonexistent",
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
        },
    }));
    let _scheduler = lab.scheduler();
    let train = gang("train", 1).dialect(dialect).claim("checkpoints");
    lab.submit(&train);

    lab.wait_pending(&train, "checkpoints");
}
