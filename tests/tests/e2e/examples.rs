//! Every file in `examples/` works.

use lockstep_tests::*;

#[test]
fn every_example_runs_under_the_example_config() {
    let lab = Lab::new();
    let nodes =
        nodes("n", 32).offer("kubernetes.io/batch-cpu", 1000).offer("kubernetes.io/batch-memory", "1Gi");
    lab.create(&nodes.gpus(8).label(SPINE, "east").label(BLOCK, "a"));
    let _controllers = lab.controllers();
    let folder = repository().join("examples");
    let config = folder.join("scheduler-config.yaml");
    let scheduler = Scheduler::start(lab.sole_scheduler().flag("config", config.display()));

    // The last two need APIs that this cluster lacks, and have tests beside their dialects.
    let elsewhere = [config, folder.join("native.yaml"), folder.join("volcano.yaml")];
    let files = folder.read_dir().unwrap().map(|file| file.unwrap().path());
    let files = files.filter(|file| file.is_file() && !elsewhere.contains(file));
    let objects: Vec<_> = files.flat_map(|file| lab.apply(&file)).collect();
    let expected: u64 = objects.iter().filter_map(|object| object["spec"]["parallelism"].as_u64()).sum();
    assert!(expected > 0);
    wait_for("every Job's pods to be bound", || {
        let pods = lab.pods();
        require(pods.iter().filter(|pod| pod.node.is_some()).count() as u64 == expected, pods)
    });

    // A misspelt label would bind too, as plain pods.
    let gangs = scheduler.get("/apis/v1/plugins/Coscheduling/gangs").json();
    let members =
        gangs.as_object().unwrap().values().map(|gang| gang["children"].as_object().unwrap().len() as u64);
    assert_eq!(members.sum::<u64>(), expected, "{gangs:#}");
}

#[test]
fn in_the_shared_cluster_a_team_borrows_and_another_takes_its_share_back() {
    let lab = Lab::new();
    lab.create(&nodes("n", 4).gpus(8));
    let file = |name| repository().join(format!("examples/shared-cluster/{name}.yaml"));
    let args = read_manifests(&file("values"))[0]["scheduler"]["coscheduling"].take();
    let (_controllers, _scheduler) = (lab.controllers(), lab.scheduler_with(&coscheduling_config(args)));
    let wait_running = |nlp, vision| {
        wait_for("the teams' pods to run", || {
            lab.kubelet().sync();
            let pods = lab.pods();
            let running =
                |team| pods.iter().filter(|pod| pod.namespace == team && pod.phase == "Running").count();
            require((running("nlp"), running("vision")) == (nlp, vision), &pods)
        });
    };
    lab.apply(&file("quotas"));
    lab.apply(&file("borrow"));
    wait_running(6, 0);
    lab.apply(&file("take-back"));
    wait_running(4, 2);

    let thief = pod("thief").namespace("nlp").gpus(1).in_quota("serving");
    lab.create(&thief);
    lab.wait_pending(&thief, "does not allow the namespace nlp");
}
