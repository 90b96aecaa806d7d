//! `LoadAwareScheduling`, with the config files of upstream's chart. Nodes have 32 cores.

use super::*;

fn scheduler(lab: &Lab, release: &str) -> Option<Scheduler> {
    let file = data_or_skip()?.join(format!("config/koord-scheduler-{release}.yaml"));
    let scheduler = lab.scheduler_with(&std::fs::read_to_string(file).unwrap());
    assert!(!scheduler.log().contains("LoadAwareScheduling"), "{}", scheduler.log());
    Some(scheduler)
}

fn using(cores: &str) -> Value {
    json!({"nodeMetric": {"nodeUsage": usage(cores, "1Gi")}})
}

fn reporting_nodes(lab: &Lab, cores: &[&str]) {
    lab.create(&nodes("n", cores.len()));
    for (index, cores) in cores.iter().enumerate() {
        lab.create(&metric(&format!("n-{index}")));
        report(lab, &format!("n-{index}"), 0, using(cores));
    }
}

/// It requests little, so that only its limit, and so its estimate of 3.4 cores, keeps it from piling up.
fn hungry(pods: Pods) -> Pods {
    pods.container(json!({"resources": {"requests": {"cpu": "10m"}, "limits": {"cpu": "4"}}}))
}

#[test]
fn a_gang_spreads_by_load_and_a_new_report_wakes_the_next() {
    for release in ["v1.0.0", "v1.5.0", "v1.8.0"] {
        let lab = lab();
        reporting_nodes(&lab, &["30", "0", "10"]);
        let Some(_scheduler) = scheduler(&lab, release) else { return };
        let (first, second) = (hungry(gang("first", 9)), hungry(gang("second", 2)));
        lab.create(&first);
        let nodes = lab.wait_bound(&first);
        assert_eq!(
            ["n-0", "n-1", "n-2"].map(|node| nodes.iter().filter(|own| *own == node).count()),
            [0, 6, 3]
        );

        lab.create(&second);
        lab.wait_pending(&second, "0 fit: 3 nodes would exceed the cpu usage threshold");
        report(&lab, "n-0", 0, using("14"));
        assert_eq!(lab.wait_bound(&second), ["n-0"; 2]);
    }
}

#[test]
fn the_least_busy_node_wins_unless_its_report_is_stale_or_its_own_threshold_forbids() {
    let lab = lab();
    reporting_nodes(&lab, &["16", "0", "1", "8"]);
    report(&lab, "n-1", 301, using("0"));
    let own = json!({"scheduling.koordinator.sh/usage-thresholds": r#"{"usageThresholds": {"cpu": 10}}"#});
    lab.patch(&nodes("n", 3).manifests()[2], json!({"metadata": {"annotations": own}}));
    let Some(_scheduler) = scheduler(&lab, "v1.8.0") else { return };
    let pod = hungry(pod("p"));
    lab.create(&pod);
    assert_eq!(lab.wait_bound(&pod), ["n-3"]);
}

#[test]
fn batch_resources_are_copied_into_the_annotation_by_the_bind() {
    let lab = lab();
    lab.create(&nodes("n", 1).offer(BATCH_CPU, 4000));
    let _scheduler = lab.scheduler();
    let pods = [gang("g", 2), pod("p")].map(|pods| pods.request(BATCH_CPU, 500));
    lab.create(&pods);
    lab.wait_bound(&pods);
    for pod in lab.read(&pods) {
        let annotations = &pod["metadata"]["annotations"];
        let copy: Value =
            serde_json::from_str(annotations["node.koordinator.sh/extended-resource-spec"].as_str().unwrap())
                .unwrap();
        assert_eq!(copy, json!({"containers": {"main": pod["spec"]["containers"][0]["resources"]}}));
        assert_eq!(annotations["scheduling.lockstep/commit"].is_string(), pod["metadata"]["name"] != "p-0");
    }
}
