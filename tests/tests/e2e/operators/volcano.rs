//! The fields that only Volcano's PodGroup has.

use super::*;

/// volcano-sh/volcano#1755.
#[test]
fn one_roles_surplus_does_not_take_anothers_minimum() {
    let Some(site) = Site::with_gpus(5) else { return };
    let mut group = VOLCANO.pod_group("job", 5, 0);
    group["spec"]["minTaskMember"] = json!({"worker": 2, "ps": 2});
    let (workers, servers) = (VOLCANO.members("job", "worker", 6), VOLCANO.members("job", "ps", 2));
    site.create(&group);
    site.create(&workers);
    site.wait_pending(&workers, r#"needs 2 pods of role "ps", 0 exist"#);
    wait_for("Volcano's condition", || {
        let conditions = site.read(&group)[0]["status"]["conditions"].take();
        require(conditions[0]["reason"] == "NotEnoughPodsOfTask", conditions)
    });

    site.create(&servers);
    site.wait_bound(&servers);
    site.wait_split(&workers, 3, "no node fits");
    let status = site.wait_group_status(&group, json!({"phase": "Running"}));
    assert_eq!(status["conditions"][0]["type"], "Scheduled");
}

#[test]
fn a_group_queues_at_an_open_priority_class_and_a_sub_group_policy_is_reported() {
    let Some(site) = Site::with_gpus(0) else { return };
    let mut group = VOLCANO.pod_group("job", 1, 0);
    let metadata = json!({"name": "open", "annotations": {"scheduling.lockstep/open-to-pod-groups": "true"}});
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": metadata});
    site.create(&class.with(json!({"value": 1000})));
    group["spec"]["priorityClassName"] = "open".into();
    group["spec"]["subGroupPolicy"] = json!([{"name": "near", "networkTopology": {"mode": "soft"}}]);
    let (rival, member) = (pod("rival").gpus(1).priority(Priority::Low), VOLCANO.members("job", "worker", 1));
    site.create(&group);
    site.create(&[&rival, &member]);
    site.wait_pending(&[&rival, &member], "nvidia.com/gpu");
    site.wait_group_event(&group, "UnenforcedGangSetting", "spec.subGroupPolicy");
    site.add_gpu();
    site.wait_bound(&member);
    assert_eq!(site.bound(&rival), 0);
}

#[test]
fn a_group_whose_pods_must_start_in_pairs_waits_rather_than_split_one() {
    let Some(site) = Site::with_gpus(3) else { return };
    let mut group = VOLCANO.pod_group("job", 2, 0);
    group["spec"]["subGroupPolicy"] = json!([{"name": "pairs", "subGroupSize": 2}]);
    let members = VOLCANO.members("job", "worker", 4);
    site.create(&group);
    site.create(&members);
    site.wait_pending(&members, "spec.subGroupPolicy, which Lockstep cannot evaluate yet");
}

#[test]
fn a_pod_whose_group_name_is_a_label_waits() {
    let Some(site) = Site::with_gpus(8) else { return };
    let mislabelled = pod("mislabelled").label("scheduling.k8s.io/group-name", "job");
    site.create(&mislabelled);
    site.wait_pending(&mislabelled, "is a label here, but must be an annotation");
}

#[test]
fn the_example_starts() {
    let Some(site) = Site::with_gpus(8) else { return };
    let objects = site.apply(&repository().join("examples/volcano.yaml"));
    site.start(&objects[0], &site.read(&objects[1..].to_vec()), 3);
}
