//! Objects that no webhook has checked.

use super::*;

#[test]
fn a_bad_queue_stops_only_its_own_pods_and_evicts_nobody() {
    let under = |parent: &str, name| volcano_queue(name, json!({"parent": parent}));
    let bad = [
        (under("gone", "orphan"), "its parent \"gone\" does not exist"),
        (under("egg", "hen"), "it is its own ancestor"),
        (under("hen", "egg"), "it is its own ancestor"),
        (volcano_queue("negative", json!({"capability": {"cpu": "-1"}})), "must not be negative"),
        (volcano_queue("huge", json!({"deserved": {"cpu": "9E"}})), "is too large to count"),
    ];
    let Some(lab) = lab_with(nodes("n", 1).gpus(2), &[deserving("good", 2), under("good", "leaf")]) else {
        return;
    };
    lab.create(&Vec::from_iter(bad.iter().map(|(queue, _)| queue)));
    lab.create(&pod("running").gpus(1).in_queue("orphan").on("n-0"));
    let _scheduler = reclaiming(&lab);
    for (queue, cause) in &bad {
        let name = queue["metadata"]["name"].as_str().unwrap();
        lab.create(&pod(name).in_queue(name));
        lab.wait_pending(&pod(name), &format!("queue {name} is unusable"));
        wait_warning(&lab, queue, "InvalidQueue", cause);
    }
    let (misplaced, leaf) = (pod("misplaced").in_queue("good"), pods("leaf", 2).gpus(1).in_queue("leaf"));
    lab.create(&[&misplaced, &leaf]);
    lab.wait_pending(&misplaced, "queue good is a parent");
    lab.wait_split(&leaf, 1, "lack");
    assert_nobody_is_evicted(&lab);

    lab.create(&volcano_queue("gone", json!({})));
    lab.wait_bound(&pod("orphan"));
}

/// koordinator-sh/koordinator#2413
#[test]
fn a_pod_waits_for_its_quota_to_exist_and_evicts_nobody_meanwhile() {
    let Some(lab) = lab_with(nodes("n", 1).gpus(1), &elastic_quota("other", 0, 1)) else { return };
    let _scheduler = reclaiming(&lab);
    let foreign = pod("foreign").gpus(1).scheduler("default-scheduler").on("n-0");
    let early = pod("early").gpus(1).in_quota("team").priority(Priority::Urgent);
    lab.create(&[&foreign, &early]);
    lab.wait_pending(&early, "names queue \"team\", which does not exist");
    assert_nobody_is_evicted(&lab);
    lab.delete(&foreign);
    lab.create(&elastic_quota("team", 1, 1));
    lab.wait_bound(&early);
}

#[test]
fn the_quotas_of_a_second_tree_and_of_a_name_in_use_say_so() {
    let apart =
        elastic_quota("apart", 1, 1).with(json!({"metadata": {"labels": {format!("{QUOTA}/tree-id"): "7"}}}));
    let Some(lab) = lab_with(nodes("n", 1).gpus(8), &[apart.clone(), elastic_quota("team", 1, 1)]) else {
        return;
    };
    let copy = elastic_quota("team", 8, 8).with(json!({"metadata": {"namespace": "tenant"}}));
    lab.create(&copy);
    let _scheduler = lab.scheduler();
    let (own, team) = (pod("apart").in_quota("apart"), pods("team", 2).gpus(1).in_quota("team"));
    lab.create(&[&own, &team]);
    lab.wait_pending(&own, "Lockstep has only one tree of quotas");
    lab.wait_split(&team, 1, "maximum of 1");
    wait_warning(&lab, &apart, "InvalidQueue", "tree-id");
    wait_warning(&lab, &copy, "DuplicateQueue", "the older quotas/team has the same name");
}
