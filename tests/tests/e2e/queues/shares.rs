//! Shares and maximums. A test that names an issue is a case that was reported against another scheduler.

use super::*;

fn plain(queue: &str, count: usize) -> Pods {
    pods(queue, count).gpus(1).in_queue(queue)
}

#[test]
fn minimums_are_served_first_and_the_rest_goes_by_weight() {
    let queues = [
        deserving("a", 16),
        deserving("b", 16).with(json!({"spec": {"weight": 2}})),
        deserving("c", 8).with(json!({"spec": {"weight": 3, "capability": {GPU: 40}}})),
        deserving("d", 8),
    ];
    let Some(lab) = lab_with(nodes("n", 8).gpus(8), &queues) else { return };
    let teams = [plain("a", 4), plain("b", 20), plain("c", 50), plain("d", 30)];
    lab.create_concurrently(&teams, 8);
    let scheduler = lab.scheduler();
    wait_gpus(&scheduler, "share", &[("a", 4), ("b", 20), ("c", 26), ("d", 14)]);
    for (pods, bound) in teams.iter().zip([4, 20, 26, 14]) {
        lab.wait_split(pods, bound, "");
    }
}

#[test]
fn in_a_tree_the_shares_follow_the_loss_of_nodes() {
    let under = |parent: &str, name, min| deserving(name, min).with(json!({"spec": {"parent": parent}}));
    let queues = [
        deserving("prod", 24),
        under("prod", "serve", 16).with(json!({"spec": {"guarantee": {"resource": {GPU: 16}}}})),
        under("prod", "etl", 8),
        deserving("research", 24),
        under("research", "nlp", 16),
        under("research", "vision", 8).with(json!({"spec": {"weight": 2}})),
    ];
    let Some(lab) = lab_with(nodes("n", 4).gpus(8), &queues) else { return };
    let failing = nodes("failing", 2).gpus(8);
    lab.create(&failing);
    let teams = [plain("serve", 6), plain("etl", 2), plain("nlp", 40), plain("vision", 40)];
    lab.create_concurrently(&teams.map(|pods| pods.requiring(HOSTNAME, &["n-0", "n-1", "n-2", "n-3"])), 8);
    let scheduler = lab.scheduler();
    let names = ["prod", "serve", "etl", "research", "nlp", "vision"];
    let wait_shares =
        |shares: [u64; 6]| wait_gpus(&scheduler, "share", &Vec::from_iter(names.into_iter().zip(shares)));
    wait_shares([18, 16, 2, 30, 18, 12]);
    lab.delete(&failing);
    wait_shares([16, 14, 2, 16, 11, 5]);
}

#[test]
fn a_share_strands_no_room() {
    let quotas = [elastic_quota("a", 4, 8), elastic_quota("b", 4, 8)];
    let Some(lab) = lab_with(nodes("n", 1).gpus(8), &quotas) else { return };
    let gangs = ["a", "b"].map(|name| gang(name, 6).gpus(1).in_quota(name));
    lab.create(&gangs);
    let _scheduler = lab.scheduler();
    lab.wait_split(&gangs, 6, "needs 6 pods");
}

#[test]
fn pods_that_cannot_run_are_no_demand() {
    let quotas = [elastic_quota("a", 4, 64), elastic_quota("b", 4, 64)];
    let Some(lab) = lab_with(nodes("n", 1).gpus(8), &quotas) else { return };
    let scheduler = reclaiming(&lab);
    start(&lab, &pods("a", 8).gpus(1).in_quota("a"));
    let gated = pod("gated").gpus(1).spec(json!({"schedulingGates": [{"name": "example.com/gate"}]}));
    let lost = pod("lost").gpus(1).requiring(ZONE, &["nowhere"]);
    let hopeless = [gated, lost, pod("large").gpus(9), gang("incomplete", 2).gpus(1).numbered(0..1)];
    lab.create(&hopeless.map(|pods| pods.in_quota("b")));
    assert_nobody_is_evicted(&lab);
    wait_gpus(&scheduler, "share", &[("a", 8), ("b", 0)]);
}

/// volcano-sh/volcano#4684
#[test]
fn a_maximum_above_what_is_left_of_the_cluster_stops_nothing() {
    let limits = json!({"capability": {GPU: 32}, "deserved": {GPU: 32}});
    let queues =
        [volcano_queue("org", limits.clone()), volcano_queue("a", limits.with(json!({"parent": "org"})))];
    let Some(lab) = lab_with(nodes("n", 4).gpus(8), &queues) else { return };
    let scheduler = lab.scheduler();
    lab.patch_status(&nodes("n", 1), json!({"allocatable": {GPU: "7"}}));
    wait_gpus(&scheduler, "share", &[("root", 31)]);
    lab.create(&plain("a", 32));
    lab.wait_split(&plain("a", 32), 31, "");
}

/// koordinator-sh/koordinator#2393
#[test]
fn an_idle_minimum_costs_the_others_nothing() {
    let quotas = [elastic_quota("a", 8, 8), elastic_quota("b", 8, 16), elastic_quota("idle", 8, 16)];
    let Some(lab) = lab_with(nodes("n", 2).gpus(8), &quotas) else { return };
    let (a, b) = (pods("a", 8).gpus(1).in_quota("a"), pods("b", 16).gpus(1).in_quota("b"));
    lab.create(&[&b, &a]);
    let scheduler = lab.scheduler();
    wait_gpus(&scheduler, "share", &[("a", 8), ("b", 8)]);
    lab.wait_bound(&a);
    lab.wait_split(&b, 8, "");
}

/// koordinator-sh/koordinator#2443
#[test]
fn a_change_of_use_or_of_a_limit_wakes_those_that_it_concerns() {
    let quota = elastic_quota("a", 10, 10);
    let Some(lab) = lab_with(nodes("n", 2).gpus(8), &quota) else { return };
    let _scheduler = lab.scheduler();
    let (first, train) = (pods("first", 6).gpus(1).in_quota("a"), gang("train", 5).gpus(1).in_quota("a"));
    start(&lab, &first.numbered(0..5));
    start(&lab, &first.numbered(5..6));
    lab.create(&train);
    lab.wait_pending(
        &train,
        "needs 5 nvidia.com/gpu, which would pass the maximum of 10 for queue a: 6 in use",
    );
    lab.kubelet().succeed(&first.numbered(0..1));
    lab.wait_bound(&train);

    let last = pod("last").gpus(1).in_quota("a");
    lab.create(&last);
    lab.wait_pending(&last, "maximum of 10");
    lab.patch(&quota, json!({"spec": {"max": {GPU: "11"}}}));
    lab.wait_bound(&last);
}

#[test]
fn a_queue_below_its_minimum_keeps_room_from_a_flood_without_reclaim() {
    let quotas = [elastic_quota("flood", 0, 4), elastic_quota("b", 2, 4)];
    let Some(lab) = lab_with(nodes("n", 1).gpus(4), &quotas) else { return };
    let scheduler = lab.scheduler();
    let flood = pods("flood", 30).gpus(1).in_quota("flood").priority(Priority::High);
    start(&lab, &flood.numbered(0..4));
    lab.create(&flood.numbered(4..30));
    let train = gang("train", 2).gpus(1).in_quota("b");
    lab.create(&train);
    lab.wait_pending(&train, "needs 2 pods");
    lab.delete(&flood.numbered(0..1));
    scheduler.wait_hold("train", "QueueMinimum", 1);
    lab.delete(&flood.numbered(1..2));
    lab.wait_bound(&train);
    assert_nobody_is_evicted(&lab);
    assert_eq!(lab.bound(&flood.numbered(4..30)), 0);
}
