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
    let files = files.filter(|file| !elsewhere.contains(file));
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
