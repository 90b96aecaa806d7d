//! Taking a share back. A test that names an issue is a case that was reported against another scheduler.

use super::*;

/// Waits for so many victims, lets them exit, and creates them again as their controllers would. Returns them.
#[track_caller]
fn evicts(lab: &Lab, candidates: &impl Objects, count: usize) -> Vec<Value> {
    wait_for(&format!("{count} victims"), || require(lab.terminating().len() >= count, lab.pods()));
    lab.catch_up();
    let (names, mut victims) = (lab.terminating(), candidates.manifests());
    victims.retain(|pod| names.contains(pod["metadata"]["name"].as_str().unwrap()));
    assert_eq!((victims.len(), names.len()), (count, count), "{names:?}");
    lab.kubelet().sync();
    lab.create(&victims);
    victims
}

/// The claimant starts, and the victims do not strike back.
#[track_caller]
fn settles(lab: &Lab, claimant: &impl Objects, victims: &impl Objects) {
    lab.wait_bound(claimant);
    lab.wait_pending(victims, "");
    assert_nobody_is_evicted(lab);
}

fn in_cpus(name: &str, min: u64) -> Value {
    volcano_queue(name, json!({"deserved": {"cpu": min}}))
}

fn cpus(pods: Pods, queue: &str, each: u64) -> Pods {
    pods.request("cpu", each).in_queue(queue)
}

/// volcano-sh/volcano#3729
#[test]
fn two_elastic_jobs_do_not_evict_each_other_in_turn() {
    let queues = ["a", "b"].map(|name| in_cpus(name, 5).with(json!({"spec": {"capability": {"cpu": 10}}})));
    let Some(lab) = lab_with(nodes("n", 1).offer("cpu", 11), &queues) else { return };
    let _scheduler = reclaiming(&lab);
    let [a, b] = ["a", "b"].map(|name| cpus(gang(name, 5).minimum(2), name, 2));
    start(&lab, &a);
    lab.create(&b);
    evicts(&lab, &a, 2);
    lab.wait_split(&b, 2, "");
    lab.wait_split(&a, 3, "");
    assert_nobody_is_evicted(&lab);
}

/// volcano-sh/volcano#4947
#[test]
fn a_victim_does_not_come_back_first() {
    let Some(lab) = lab_with(nodes("n", 1).offer("cpu", 8), &[in_cpus("a", 3), in_cpus("b", 5)]) else {
        return;
    };
    let _scheduler = reclaiming(&lab);
    let (a, b) = (cpus(pod("a"), "a", 4), cpus(pod("b"), "b", 4));
    start(&lab, &[&a, &cpus(pod("small"), "b", 1)]);
    lab.create(&b);
    settles(&lab, &b, &evicts(&lab, &a, 1));
}

/// volcano-sh/volcano#4535
#[test]
fn a_gang_above_its_share_goes_whole() {
    let Some(lab) = lab_with(nodes("n", 1).offer("cpu", 20), &[in_cpus("a", 10), in_cpus("b", 10)]) else {
        return;
    };
    let _scheduler = reclaiming(&lab);
    let (a, b) = (cpus(gang("a", 3), "a", 4), cpus(pod("b"), "b", 2));
    start(&lab, &[&a, &cpus(pod("first"), "b", 8)]);
    lab.create(&b);
    lab.wait_terminating(&a);
    assert_eq!(
        lab.disruptions(&a)[0]["message"].as_str().map(|text| text.contains("to give queue b its share")),
        Some(true)
    );
    settles(&lab, &b, &evicts(&lab, &a, 3));
}

/// volcano-sh/volcano#4658
#[test]
fn a_minimum_of_gpus_reclaims_the_cpus_that_go_with_them() {
    let Some(lab) = lab_with(nodes("n", 1).gpus(4), &[deserving("a", 2), deserving("b", 2)]) else { return };
    let _scheduler = reclaiming(&lab);
    let (a, b) = (cpus(pod("a"), "a", 4).gpus(2), cpus(pods("b", 2), "b", 16).gpus(2));
    start(&lab, &b);
    lab.create(&a);
    settles(&lab, &a, &evicts(&lab, &b, 1));
}

/// koordinator-sh/koordinator#2117, with the quota spread over nodes.
#[test]
fn below_a_full_parent_a_sibling_gives_way_first() {
    let quotas = [elastic_quota("org", 4, 4), child_quota("org", "a", 2, 4), child_quota("org", "b", 2, 4)];
    let Some(lab) = lab_with(nodes("n", 8).gpus(1), &quotas) else { return };
    let _scheduler = reclaiming(&lab);
    let (a, b) = (pods("a", 4).gpus(1).in_quota("a"), gang("b", 2).gpus(1).in_quota("b"));
    start(&lab, &a);
    lab.create(&b);
    lab.wait_nominated(&b);
    assert_eq!(lab.bound(&b), 0);
    let victims = evicts(&lab, &a, 2);
    settles(&lab, &b, &victims);
    lab.wait_pending(&victims, "maximum of 4 for queue org");
}

/// kubernetes-sigs/scheduler-plugins#683
#[test]
fn under_capacity_scheduling_exactly_one_borrowed_pod_goes() {
    let Some(lab) =
        lab_with(nodes("n", 1).gpus(5), &[namespace_quota("a", 4, 5), namespace_quota("b", 1, 5)])
    else {
        return;
    };
    let plugins =
        json!({"multiPoint": {"enabled": [{"name": "Coscheduling"}, {"name": "CapacityScheduling"}]}});
    let _scheduler = lab.scheduler_with(&scheduler_config(
        json!({"profiles": [{"schedulerName": SCHEDULER_NAME, "plugins": plugins}]}),
    ));
    let (a, b) = (pods("a", 5).gpus(1).namespace("a"), pod("b").gpus(1).namespace("b"));
    start(&lab, &a);
    lab.create(&b);
    settles(&lab, &b, &evicts(&lab, &a, 1));
}

/// kubernetes-sigs/kueue#14543
#[test]
fn candidates_of_its_own_queue_give_a_job_no_claim_on_others() {
    let quotas = [elastic_quota("a", 4, 8), elastic_quota("b", 4, 8)];
    let Some(lab) = lab_with(nodes("n", 1).gpus(8), &quotas) else { return };
    let _scheduler = reclaiming(&lab);
    let (low, theirs) = (pod("low").gpus(2).in_quota("a"), pod("theirs").gpus(6).in_quota("b"));
    start(&lab, &[&low, &theirs]);
    let urgent = pod("urgent").gpus(6).in_quota("a").priority(Priority::Urgent);
    lab.create(&urgent);
    lab.wait_pending(&urgent, "");
    assert_nobody_is_evicted(&lab);
}

#[test]
fn the_victim_is_one_that_has_the_resource_and_no_mark_within_its_minimum() {
    let quotas = [elastic_quota("a", 1, 8), elastic_quota("b", 1, 8)];
    let Some(lab) = lab_with(nodes("n", 1).gpus(2), &quotas) else { return };
    let _scheduler = reclaiming(&lab);
    let marked = |name| {
        pod(name)
            .gpus(1)
            .in_quota("a")
            .label(&format!("{QUOTA}/preemptible"), "false")
            .priority(Priority::High)
    };
    let (old, young, b) = (marked("old"), marked("young"), pod("b").gpus(1).in_quota("b"));
    start(&lab, &[&old, &young, &pod("lowest").request("cpu", 1).in_quota("a")]);
    lab.patch_status(&old, json!({"startTime": "2020-01-01T00:00:00Z"}));
    lab.catch_up();
    lab.create(&b);
    settles(&lab, &b, &evicts(&lab, &young, 1));
}

#[test]
fn by_default_nothing_is_reclaimed() {
    let quotas = [elastic_quota("a", 0, 8), elastic_quota("b", 2, 8)];
    let Some(lab) = lab_with(nodes("n", 1).gpus(2), &quotas) else { return };
    let _scheduler = lab.scheduler();
    start(&lab, &pods("a", 2).gpus(1).in_quota("a"));
    let b = pod("b").gpus(1).in_quota("b").priority(Priority::Urgent);
    lab.create(&b);
    lab.wait_pending(&b, "lack");
    assert_nobody_is_evicted(&lab);
}
