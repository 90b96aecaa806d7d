//! Pods that a workload creates only once others have nodes.

use serde_json::Value;

use super::*;

fn replicated_job(name: &str, pods: usize, after: Value) -> Value {
    let job = json!({"spec": {"parallelism": pods, "completions": pods, "template": template(1)}});
    json!({"name": name, "template": job, "dependsOn": after})
}

fn job_set_pods(job: &str, count: usize) -> impl Iterator<Item = PodDef> {
    pods(job, count).map(move |pod| {
        let pod = pod.owned_by(Kind::Job, job).label("jobset.sigs.k8s.io/jobset-name", "train");
        pod.label("jobset.sigs.k8s.io/replicatedjob-name", job)
    })
}

/// Two workers exist, and their launcher comes once they are ready.
fn before_the_launcher(mut sim: Sim) -> Sim {
    let launcher = replicated_job("launcher", 1, json!([{"name": "node", "status": "Ready"}]));
    let spec = json!({"replicatedJobs": [replicated_job("node", 2, json!([])), launcher]});
    sim.set_workload(&workload(Kind::JobSet, "train", spec).labelled());
    sim.create(job_set_pods("node", 2));
    sim.settle();
    sim
}

#[test]
fn a_later_pod_is_planned_with_the_others_and_its_room_is_held() {
    for restarts in [false, true] {
        let mut sim = before_the_launcher(Sim::new().nodes(2, 1));
        assert!(
            sim.reason("node").starts_with("gang ml/train needs 3 pods, 2 fit"),
            "{}",
            sim.reason("node")
        );
        sim.set_node(node("n2", 1));
        sim.create([pod("sweep", 1)]);
        sim.settle();
        if restarts {
            sim.restart();
            sim.settle();
        }
        assert_eq!(holds(&sim), [("gang ml/train".to_owned(), HoldPurpose::LaterPods)]);
        assert_eq!((sim.bound("node"), sim.view("train").lockstep.phase), (2, Phase::Started));
        sim.create(job_set_pods("launcher", 1));
        sim.settle();
        assert_eq!((sim.bound("launcher"), sim.bound("sweep"), holds(&sim)), (1, 0, vec![]));
    }
}

#[test]
fn a_gang_whose_later_pods_do_not_come_is_degraded_and_lets_their_room_go() {
    let mut sim = before_the_launcher(Sim::new().nodes(3, 1));
    sim.create([pod("sweep", 1)]);
    sim.run_for(minutes(11));
    let degraded = sim.view("train").lockstep.degraded.unwrap();
    assert_eq!(
        (sim.bound("sweep"), &*degraded.cause),
        (1, "its later pods have not started within its waiting time")
    );
}

#[test]
fn later_pods_that_a_quota_would_refuse_keep_the_gang_from_starting() {
    let mut sim = Sim::new().nodes(3, 1);
    sim.set_quota(2, 2);
    let mut sim = before_the_launcher(sim);
    assert!(
        sim.reason("node").ends_with("ResourceQuota quota leaves too little nvidia.com/gpu for the rest")
    );
    sim.set_quota(2, 1);
    sim.settle();
    assert_eq!(sim.bound("node"), 2);
}

#[test]
fn a_preemptor_makes_room_for_its_later_pods_too() {
    let mut sim = Sim::with_args("enablePreemption: true").nodes(3, 1);
    occupy(&mut sim, "low", 3, |pod| pod.priority(-1));
    let mut sim = before_the_launcher(sim);
    assert_eq!(sim.terminating(), "low-0 low-1 low-2");
    sim.reap();
    sim.settle();
    assert_eq!((sim.bound("node"), held_nodes(&sim, "train").len()), (2, 1));
}

#[test]
fn a_stage_that_must_finish_first_runs_by_itself_and_holds_nothing() {
    let node = replicated_job("node", 3, json!([{"name": "download", "status": "Complete"}]));
    let set = workload(
        Kind::JobSet,
        "train",
        json!({"replicatedJobs": [replicated_job("download", 1, json!([])), node]}),
    );
    let mut sim = Sim::new().nodes(2, 1);
    sim.set_workload(&set);
    let spec = json!({"minMember": 4, "minResources": {"nvidia.com/gpu": 4}});
    sim.create_pod_group(PodGroupDef::new(SchedulerPlugins, "train", spec));
    let join = |pod: PodDef| pod.in_pod_group(SchedulerPlugins, "train");
    sim.create(job_set_pods("download", 1).map(join));
    sim.settle();
    assert_eq!((sim.bound("download"), holds(&sim)), (1, vec![]));

    // The pods of the next stage are seen before the status that opens it.
    sim.edit("download", |pod| pod.phase = "Succeeded");
    sim.create(job_set_pods("node", 3).map(join));
    sim.settle();
    sim.set_workload(
        &set.with("/status/replicatedJobsStatus", json!([{"name": "download", "succeeded": 1}])),
    );
    sim.settle();
    assert!(sim.reason("node").starts_with("gang ml/train needs 3 pods, 2 fit"), "{}", sim.reason("node"));
    sim.set_node(super::node("n2", 1));
    sim.settle();
    assert_eq!(sim.bound("node"), 3);
}

#[test]
fn an_exclusive_leader_goes_to_a_domain_that_takes_its_workers() {
    const KEY: &str = "leaderworkerset.sigs.k8s.io/group-key";
    let spec = json!({"leaderWorkerTemplate": {"size": 3, "workerTemplate": template(1)}});
    let annotations = json!({"leaderworkerset.sigs.k8s.io/exclusive-topology": POOL});
    let mut sim = two_pools(Sim::new(), &[1, 1], &[1, 1, 1]);
    sim.set_workload(
        &workload(Kind::LeaderWorkerSet, "serve", spec).labelled().with("/metadata/annotations", annotations),
    );
    sim.create([PodDef {
        relation_key: Some(KEY),
        ..lws_pod("leader", 0, 1).label(KEY, "x").near(POOL, "x")
    }]);
    sim.settle();
    sim.create(pods("sweep", 4));
    sim.settle();
    sim.create((1..3).map(|index| lws_pod(&format!("worker-{index}"), index, 1).in_pool("b")));
    sim.settle();
    assert_eq!((nodes_of(&sim, "sweep"), sim.bound("leader"), sim.bound("worker")), ("a0 a1".into(), 1, 2));
}
