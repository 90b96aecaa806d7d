//! What a pod's workload says about its gang: the label, the minimum, and why pods are missing.

use lockstep_apis::pod::WaitReason;

use super::*;
use crate::sim::workloads::{LABEL, owner_reference};

/// A Deployment, and the ReplicaSet that owns its pods.
fn deployment(sim: &mut Sim, deployment: &WorkloadDef, revision: &str) -> WorkloadDef {
    let owners = json!([owner_reference(Kind::Deployment, &deployment.name)]);
    let set = workload(Kind::ReplicaSet, revision, json!({})).with("/metadata/ownerReferences", owners);
    sim.set_workload(deployment);
    sim.set_workload(&set);
    set
}

#[test]
fn the_label_on_a_workload_or_its_template_makes_a_gang_of_what_it_runs_at_once() {
    let on_template = job("train", 3).with("/spec/template/metadata/labels", json!({LABEL: "true"}));
    for job in [job("train", 3).labelled(), on_template] {
        let mut sim = Sim::new().nodes(2, 1);
        sim.set_workload(&job.clone().with("/spec/completions", 100));
        sim.create(job.pods(3, 1));
        sim.settle();
        assert!(
            sim.reason("train").starts_with("gang ml/train needs 3 pods, 2 fit"),
            "{}",
            sim.reason("train")
        );
        sim.set_workload(&job.with("/spec/parallelism", 2));
        sim.settle();
        assert_eq!(sim.bound("train"), 2);
    }
}

#[test]
fn workloads_of_one_name_and_two_kinds_make_two_gangs() {
    let older = job("app", 2).labelled().with("/metadata/creationTimestamp", "2027-01-01T00:00:00Z");
    let younger =
        workload(Kind::StatefulSet, "app", json!({"replicas": 3, "podManagementPolicy": "Parallel"}));
    let younger = younger.labelled().with("/metadata/creationTimestamp", "2027-01-02T00:00:00Z");
    let mut sim = Sim::new().nodes(4, 1);
    sim.set_workload(&younger);
    sim.create((5..7).map(|index| younger.pod(index, 1)));
    sim.set_workload(&older);
    sim.create(older.pods(2, 1));
    sim.settle();
    assert_eq!((sim.bound("app"), sim.bound("app-0"), sim.bound("app-1")), (2, 1, 1));
    assert!(sim.reason("app-5").starts_with("gang ml/app-statefulset needs 3 pods, 2 exist"));
}

#[test]
fn the_end_of_a_running_workloads_gang_is_offered_as_a_remedy() {
    let (mut sim, running) = (Sim::new().nodes(2, 1), job("running", 2).labelled());
    sim.set_workload(&running);
    sim.create(running.pods(2, 1));
    sim.settle();
    sim.create(pods("next", 2).map(|pod| pod.in_gang("next", 2)));
    sim.settle();
    assert_eq!(sim.why("next").remedies[0].text, "wait for gang ml/running to end");
}

#[test]
fn annotations_override_the_labels_name_and_minimum() {
    let settings = pod("", 0).in_gang("other", 2).annotations;
    let (mut sim, job) =
        (Sim::new().nodes(2, 1), job("train", 3).labelled().with("/metadata/annotations", json!(settings)));
    sim.set_workload(&job);
    sim.create(job.pods(3, 1).into_iter().map(|pod| pod.set("min-available", "2")));
    sim.settle();
    assert_eq!((sim.bound("train"), sim.view("other").min_required_number), (2, 2));
}

#[test]
fn a_pod_waits_until_its_owner_has_been_seen() {
    let (mut sim, plain, labelled) = (Sim::new().nodes(2, 1), job("plain", 1), job("train", 2).labelled());
    sim.create([plain.pod(0, 1), labelled.pod(0, 1)]);
    sim.settle();
    assert_eq!(sim.reason("train"), "the pod's Job train has not been seen, and may make it part of a gang");
    sim.set_workload(&plain);
    sim.set_workload(&labelled);
    sim.settle();
    assert_eq!(sim.bound("plain"), 1);
    assert_eq!(
        sim.reason("train"),
        "gang ml/train needs 2 pods, 1 exists; its workload has yet to create the rest"
    );
}

#[test]
fn where_jobs_cannot_be_read_only_labelled_pods_wait() {
    let mut sim = Sim::new().nodes(2, 1);
    sim.core.handle(Event::Unavailable(Source::Objects(Kind::Job), "forbidden".to_owned()), sim.now);
    sim.create([job("plain", 1).pod(0, 1), job("train", 1).pod(0, 1).label(LABEL, "true")]);
    sim.settle();
    assert_eq!(sim.bound("plain"), 1);
    assert!(sim.reason("train").ends_with("needs the pod's Job, which cannot be read: forbidden"));
}

#[test]
fn a_bad_label_is_named_on_the_workload_and_its_pods_wait() {
    for (workload, fault) in [
        (job("train", 1).with("/metadata/labels", json!({LABEL: "yes"})), r#"is "yes", but must be "true""#),
        (
            workload(Kind::DaemonSet, "train", json!({})).labelled(),
            "or LeaderWorkerSet, and not for a DaemonSet",
        ),
    ] {
        let mut sim = Sim::new().nodes(2, 1);
        sim.set_workload(&workload);
        sim.create(workload.pods(2, 1));
        sim.settle();
        assert!(sim.reason("train").contains(fault), "{}", sim.reason("train"));
        let subjects: Vec<_> =
            warnings(&sim, "InvalidGangSetting").iter().map(|event| event.subject).collect();
        assert_eq!(subjects, [Subject::Object(workload.kind), Subject::Pod, Subject::Pod]);
    }
}

#[test]
fn a_rolling_update_keeps_the_room_of_each_pod_that_it_replaces() {
    let (mut sim, serve) =
        (Sim::new().nodes(2, 1), workload(Kind::Deployment, "serve", json!({"replicas": 2})).labelled());
    let (old, new) = (deployment(&mut sim, &serve, "old"), deployment(&mut sim, &serve, "new"));
    sim.create(old.pods(2, 1));
    sim.create(pods("sweep", 2));
    sim.settle();
    for index in 0..2 {
        sim.delete(&format!("old-{index}"));
        sim.settle();
        sim.create([new.pod(index, 1)]);
        sim.settle();
    }
    assert_eq!(
        (sim.bound("new"), sim.bound("sweep"), sim.view("serve").lockstep.phase),
        (2, 0, Phase::Started)
    );
}

#[test]
fn volcanos_annotation_on_a_workload_works_with_and_without_its_controller() {
    for marked in [0, 2, 4] {
        let annotations = json!({"scheduling.volcano.sh/group-min-member": "4"});
        let serve = workload(Kind::Deployment, "serve", json!({"replicas": 4}))
            .with("/metadata/annotations", annotations);
        let mut sim = Sim::new().nodes(3, 1);
        let set = deployment(&mut sim, &serve, "set");
        let mark = |(index, pod): (usize, PodDef)| {
            if index < marked { pod.in_pod_group(Volcano, "podgroup-uid-of-set") } else { pod }
        };
        sim.create(set.pods(4, 1).into_iter().enumerate().map(mark));
        sim.settle();
        assert!(sim.reason("set").starts_with("gang ml/serve needs 4 pods, 3 fit"));
    }
}

#[test]
fn a_corrected_template_takes_effect_on_pods_that_wait() {
    let annotations = json!(pod("", 0).in_gang("g", 2).annotations);
    let spec = json!({"replicas": 2, "template": {"metadata": {"annotations": annotations}}});
    let mut sim = Sim::new().nodes(2, 1);
    let set = deployment(&mut sim, &workload(Kind::Deployment, "serve", spec), "set");
    sim.create(set.pods(2, 1).into_iter().map(|pod| pod.in_gang("g", 4)));
    sim.settle();
    assert_eq!(sim.bound("set"), 2);
}

#[test]
fn other_dialects_check_the_minimum_at_every_attempt_unless_a_policy_is_set() {
    for (dialect, args, bound) in [
        (Volcano, "", 2),
        (SchedulerPlugins, "", 2),
        (Koordinator, "", 5),
        (Volcano, "defaultMatchPolicy: once-satisfied", 5),
    ] {
        let mut sim = Sim::with_args(args).nodes(8, 1);
        sim.create_pod_group(PodGroupDef::new(dialect, "g", json!({"minMember": 8})));
        sim.create(pods("g", 8).map(|pod| pod.in_pod_group(dialect, "g")));
        sim.settle();
        for index in 0..6 {
            sim.delete(&format!("g-{index}"));
        }
        sim.create(pods("other", 3));
        sim.settle();
        sim.create(pods("g-new", 6).map(|pod| pod.in_pod_group(dialect, "g")));
        sim.settle();
        assert_eq!(sim.bound("g"), bound, "{dialect} {args}");
    }
}

#[test]
fn a_cluster_that_scales_has_lost_nothing_and_gets_its_replacements() {
    let ray = |workers: usize| {
        workload(
            Kind::RayCluster,
            "ray",
            json!({"workerGroupSpecs": [{"groupName": "g", "replicas": workers}]}),
        )
    };
    let member = |index: usize| {
        let group = if index == 0 { "headgroup" } else { "g" };
        ray(0).pod(index, 1).in_pod_group(Volcano, "ray").label("ray.io/group", group)
    };
    let mut sim = Sim::with_args("evictStalledGangs: true").nodes(4, 1);
    sim.set_workload(&ray(3));
    sim.create_pod_group(PodGroupDef::new(
        Volcano,
        "ray",
        json!({"minMember": 4, "minResources": {"nvidia.com/gpu": 4}}),
    ));
    sim.create((0..4).map(member));
    sim.create(pods("sweep", 4));
    sim.settle();
    sim.set_workload(&ray(1));
    sim.delete("ray-2");
    sim.delete("ray-3");
    sim.settle();
    assert_eq!((sim.bound("sweep"), sim.view("ray").lockstep.phase), (2, Phase::Started));

    sim.set_workload(&ray(3));
    sim.create((4..6).map(member));
    sim.run_for(minutes(30));
    assert_eq!((sim.terminating(), sim.view("ray").lockstep.phase), (String::new(), Phase::Started));
    sim.delete("ray-1");
    sim.settle();
    assert_eq!((sim.bound("ray"), sim.bound("sweep")), (2, 2));
}

#[test]
fn a_jobs_last_retry_runs_after_its_succeeded_pods_are_gone() {
    let (mut sim, job) = (Sim::new().nodes(2, 1), job("train", 2).with("/status/succeeded", 1));
    sim.set_workload(&job);
    sim.create([job.pod(2, 1).in_gang("train", 2)]);
    sim.settle();
    assert_eq!(sim.bound("train"), 1);
}

#[test]
fn of_two_jobs_with_one_gang_name_one_starts_whole_before_the_other() {
    let (mut sim, jobs) = (Sim::new().nodes(4, 1), [job("a", 4), job("b", 4)]);
    jobs.iter().for_each(|job| sim.set_workload(job));
    sim.create((0..8).map(|index| jobs[index % 2].pod(index, 1).in_gang("g", 4)));
    sim.settle();
    assert_eq!((sim.bound("a"), sim.bound("b")), (4, 0));
    assert!(warnings(&sim, "SharedGangName").iter().any(|event| event.subject == Subject::Object(Kind::Job)));
    sim.edit("a-0", |pod| pod.phase = "Succeeded");
    sim.settle();
    assert_eq!(sim.bound("b"), 0);
    sim.edit("a", |pod| pod.phase = "Succeeded");
    sim.settle();
    assert_eq!(sim.bound("b"), 4);
}

#[test]
fn too_few_pods_have_a_cause_where_one_can_be_known() {
    let reason = |prepare: &dyn Fn(&mut Sim), first: WorkloadDef| {
        let mut sim = Sim::new().nodes(2, 1);
        sim.set_workload(&first);
        sim.create([first.pod(0, 1).in_gang("g", 2)]);
        sim.settle();
        prepare(&mut sim);
        sim.settle();
        assert_eq!(sim.pods("g")[0].wait_reason, WaitReason::SchedulingBlocked);
        sim.reason("g").split_once("; ").unwrap().1.to_owned()
    };
    assert_eq!(
        reason(&|sim| sim.set_quota(1, 1), job("g", 2)),
        "ResourceQuota quota leaves too little nvidia.com/gpu for the rest"
    );
    assert!(
        reason(&|_| (), workload(Kind::StatefulSet, "g", json!({"replicas": 2}))).contains("is OrderedReady")
    );
    let annotations = json!(pod("", 0).in_gang("g", 2).annotations);
    let launcher = job("launcher", 1)
        .with("/spec/template/metadata/annotations", annotations)
        .with("/spec/suspend", true);
    assert_eq!(reason(&|sim| sim.set_workload(&launcher), job("g", 1)), "Job launcher is suspended");
}

#[test]
fn a_commit_mark_is_left_out_where_it_would_overfill_a_pods_annotations() {
    for (filler, added) in [(260_000, 5), (261_850, 1), (262_030, 0)] {
        let mut sim = Sim::new().nodes(2, 1);
        sim.create(gang("g", 2, 1).map(|pod| pod.annotated("notes", &"x".repeat(filler))));
        sim.settle();
        let annotations = &sim.pods("g")[0].annotations;
        assert!(annotations.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() <= 256 * 1024);
        assert_eq!((annotations.len() - 3, sim.view("g").lockstep.phase), (added, Phase::Started));
    }
}

#[test]
fn on_request_a_driver_starts_before_its_min_resources_are_free_and_holds_what_is() {
    let mut sim = Sim::with_args("waitForMinResources: false").nodes(2, 1);
    let spec = json!({"minMember": 1, "minResources": {"nvidia.com/gpu": 3}});
    sim.create_pod_group(PodGroupDef::new(SchedulerPlugins, "spark", spec));
    sim.create([pod("driver", 1).in_pod_group(SchedulerPlugins, "spark")]);
    sim.create([pod("sweep", 1)]);
    sim.settle();
    sim.create(pods("executor", 2).map(|pod| pod.in_pod_group(SchedulerPlugins, "spark")));
    sim.settle();
    assert_eq!(
        (sim.bound("executor"), sim.pods("executor-1")[0].wait_reason),
        (1, WaitReason::Unschedulable)
    );
}
