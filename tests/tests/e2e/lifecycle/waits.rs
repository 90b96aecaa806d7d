//! Waits that more nodes cannot end: each names its cause, and has a reason for which no autoscaler buys nodes.

use super::*;

#[track_caller]
fn wait_blocked(site: &Site, workload: &str, count: usize, cause: &str) -> Vec<PodState> {
    let pods = site.wait_pods(workload, 0, count, cause);
    assert!(pods.iter().all(|pod| reason(pod) == "SchedulingBlocked"), "{:?}", pods[0].scheduled);
    pods
}

#[test]
fn a_label_that_cannot_be_followed_is_reported_and_its_pods_wait() {
    let site = Site::new();
    site.create(&nodes("n", 1));
    let misspelt = pods("misspelt", 2).label(GANG_LABEL, "yes").workload("Job");
    let unsupported = pods("unsupported", 2).gang_workload("ReplicaSet");
    for (name, workload, fault) in
        [("misspelt", &misspelt, r#"must be "true""#), ("unsupported", &unsupported, "not for a ReplicaSet")]
    {
        site.create(workload);
        let pods = wait_blocked(&site, name, 2, fault);
        site.wait_event(&object(&pods[0]), "InvalidGangSetting", fault);
        site.wait_group_event(workload, "InvalidGangSetting", fault);
    }

    site.patch(&unsupported, json!({"metadata": {"labels": {GANG_LABEL: null}}}));
    site.wait_whole("unsupported", 2);
}

#[test]
fn what_keeps_a_workload_from_creating_its_pods_is_named() {
    let site = Site::new();
    site.create(&nodes("n", 1).gpus(8));
    let ordered = pods("ordered", 3).gang_workload("StatefulSet");
    site.create(&ordered.with(json!({"spec": {"podManagementPolicy": "OrderedReady"}})));
    wait_blocked(&site, "ordered", 1, "podManagementPolicy is OrderedReady");

    let gpus = |count: &str| json!({format!("requests.{GPU}"): count});
    let metadata = json!({"name": "team", "namespace": NAMESPACE});
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": gpus("2")}});
    site.create(&quota);
    // The quota controller's part. From here on, admission keeps the count.
    site.patch_status(&quota, json!({"hard": gpus("2"), "used": gpus("0")}));
    let too_large = pod("probe").gpus(3).manifest(0);
    wait_for("admission to know the quota", || {
        let path = format!("/api/v1/namespaces/{NAMESPACE}/pods?dryRun=All");
        let response = site.client().try_send("POST", &path, &too_large)?;
        require(response.body.contains("exceeded quota"), response)
    });
    site.create(&pods("limited", 3).gpus(1).gang_workload("Job"));
    wait_blocked(&site, "limited", 2, "ResourceQuota team leaves too little");
}

#[test]
fn a_wait_is_unschedulable_only_while_nodes_can_end_it() {
    let lab = Lab::new();
    let _scheduler = lab.scheduler();
    let train = gang("train", 2).gpus(1).dialect(Dialect::Koordinator);
    let assert_reason = |expected: &str| {
        assert_eq!(lab.states(&train).iter().map(reason).collect::<Vec<_>>(), [expected; 2]);
    };
    lab.create(&nodes("n", 1).gpus(1));
    lab.create(&train);
    lab.wait_pending(&train, "waits for PodGroup");
    assert_reason("SchedulingBlocked");
    lab.create(&train.pod_group());
    lab.wait_pending(&train, "needs 2 pods, 1 fit");
    assert_reason("Unschedulable");
}

#[test]
fn a_pod_waits_for_an_owner_that_has_not_been_seen() {
    let lab = Lab::new();
    let _scheduler = lab.scheduler();
    lab.create(&nodes("n", 1));
    let job = pod("train").workload("Job");
    lab.create(&job);
    let job = lab.read(&job).remove(0);
    let early = pod("early").owned_by(&job.clone().with(json!({"metadata": {"uid": "of-a-later-job"}})));
    let own = pod("own").owned_by(&job);
    lab.create(&[&early, &own]);
    lab.wait_bound(&own);
    lab.wait_pending(&early, "Job train");
    assert_eq!(reason(&lab.states(&early)[0]), "SchedulingBlocked");
}
