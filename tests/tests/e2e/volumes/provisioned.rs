//! WaitForFirstConsumer claims whose volumes are made for the chosen node.

use lockstep_tests::*;

use super::{sorted, with_access, with_own_claims, zone};

const CLASS: &str = "fast";

fn scheduler_with_timeout(lab: &Lab, seconds: u32) -> Scheduler {
    let profile =
        crate::config::profile(SCHEDULER_NAME, "VolumeBinding", json!({"bindTimeoutSeconds": seconds}));
    lab.scheduler_with(&scheduler_config(json!({"profiles": [profile]})))
}

/// A gang that fills the cluster's two nodes, and its claims. Only the claims are created.
fn a_gang_that_fills_the_cluster(lab: &Lab) -> (Vec<Pods>, Vec<Value>) {
    lab.create(&nodes("n", 2).gpus(1));
    lab.create(&storage_class(CLASS));
    let (members, claims) = with_own_claims(&gang("train", 2).gpus(1), CLASS);
    lab.create(&claims);
    (members, claims)
}

#[test]
fn no_member_binds_until_every_volume_is_ready_and_the_room_is_kept() {
    let lab = Lab::new();
    let _controllers = lab.volume_controllers();
    let (members, claims) = a_gang_that_fills_the_cluster(&lab);
    let _scheduler = lab.scheduler();
    lab.create(&members);
    let chosen = lab.provisioner().wait_requests(&claims);
    assert_eq!(sorted(chosen.clone()), ["n-0", "n-1"]);

    lab.provisioner().provision(&claims[0]);
    lab.wait_volumes(&claims[0]);
    let rival = pod("rival").gpus(1);
    lab.create(&rival);
    lab.wait_pending(&rival, GPU);
    assert_eq!(lab.bound(&members), 0);

    lab.provisioner().provision(&claims[1]);
    assert_eq!(lab.wait_bound(&members), chosen);
}

#[test]
fn a_gang_that_does_not_fit_has_nothing_provisioned() {
    let lab = Lab::new();
    lab.create(&nodes("n", 2).gpus(1));
    lab.create(&storage_class(CLASS));
    let (members, claims) = with_own_claims(&gang("train", 3).gpus(1), CLASS);
    lab.create(&claims);
    let _scheduler = lab.scheduler();
    lab.create(&members);
    lab.wait_pending(&members, "needs 3 pods, 2 fit");
    lab.catch_up();
    assert_eq!(lab.provisioner().requests(&claims), [None, None, None]);
}

#[test]
fn a_surplus_members_volume_holds_nobody_back() {
    let lab = Lab::new();
    let _controllers = lab.volume_controllers();
    lab.create(&nodes("n", 1));
    let late = claim("late", CLASS);
    lab.create(&[&storage_class(CLASS), &late]);
    let train = gang("train", 3).minimum(2);
    let (required, surplus) = (train.numbered(0..2), train.numbered(2..3).claim("late"));
    lab.create(&[&required, &surplus]);
    let _scheduler = lab.scheduler();
    lab.wait_bound(&required);
    assert_eq!(lab.bound(&surplus), 0);

    lab.provisioner().provision(&late);
    lab.wait_bound(&surplus);
}

#[test]
fn a_failure_frees_the_room_and_the_gang_tries_again() {
    let lab = Lab::new();
    let _controllers = lab.volume_controllers();
    let (members, claims) = a_gang_that_fills_the_cluster(&lab);
    let _scheduler = lab.scheduler();
    lab.create(&members);
    lab.provisioner().wait_requests(&claims);
    lab.provisioner().provision(&claims[0]);
    let rival = gang("rival", 2).gpus(1);
    lab.create(&rival);
    lab.wait_pending(&rival, GPU);

    lab.provisioner().give_up(&claims[1]);
    lab.wait_bound(&rival);
    lab.wait_event(&members, "FailedScheduling", "train-1");
    assert_eq!(lab.bound(&members), 0);

    lab.delete(&rival);
    let node = lab.provisioner().provision(&claims[1]).remove(0);
    assert_eq!(lab.wait_bound(&members)[1], node);
}

#[test]
fn a_timeout_frees_the_room_and_names_the_claim() {
    let lab = Lab::new();
    lab.create(&nodes("n", 2).gpus(1));
    let slow = claim("checkpoints", CLASS);
    lab.create(&[&storage_class(CLASS), &slow]);
    let _scheduler = scheduler_with_timeout(&lab, 1);
    let train = gang("train", 2).gpus(1).priority(Priority::High);
    let members = [train.numbered(0..1), train.numbered(1..2).claim("checkpoints")];
    lab.create(&members);
    lab.provisioner().wait_requests(&slow);
    lab.wait_pending(&members, "checkpoints");

    let rival = gang("rival", 2).gpus(1);
    lab.create(&rival);
    lab.wait_bound(&rival);
    lab.wait_event(&members, "FailedScheduling", "checkpoints");
    assert_eq!(lab.bound(&members), 0);
}

/// volcano-sh/volcano#4383: the group was reported running although its volume could not be provisioned.
#[test]
fn a_group_whose_provisioner_does_not_exist_stays_pending() {
    let lab = Lab::new();
    let _controllers = lab.volume_controllers();
    let _pod_groups = lab.pod_group_controller(&[]);
    lab.create(&nodes("n", 1));
    let class = storage_class(CLASS).with(json!({"provisioner": "nonexistent.example.com"}));
    lab.create(&[class, claim("checkpoints", CLASS)]);
    let _scheduler = scheduler_with_timeout(&lab, 1);
    let train = gang("train", 1).dialect(Dialect::Koordinator).claim("checkpoints");
    lab.submit(&train);

    lab.wait_pending(&train, "checkpoints");
    lab.wait_event(&train, "FailedScheduling", "checkpoints");
    lab.wait_group_status(
        &train.pod_group(),
        json!({"phase": "Scheduling", "scheduled": null, "running": null}),
    );
}

/// koordinator-sh/koordinator#3185: a pod that was deleted during a failing attempt was retried for ever.
#[test]
fn a_gang_deleted_while_its_volumes_are_made_leaves_nothing_behind() {
    let lab = Lab::new();
    let (members, claims) = a_gang_that_fills_the_cluster(&lab);
    let scheduler = lab.scheduler();
    lab.create(&members);
    lab.provisioner().wait_requests(&claims);

    lab.provisioner().give_up(&claims[0]);
    lab.delete(&members);
    lab.catch_up();
    scheduler.wait_metric("scheduler_pending_pods", &[], 0.0);
    scheduler.wait_metric("scheduler_waiting_gang_group_number", &[], 0.0);
    scheduler.wait_metric("scheduler_cache_size", &[("type", "assumed_pods")], 0.0);
    let next = gang("next", 2).gpus(1);
    lab.create(&next);
    lab.wait_bound(&next);
}

#[test]
fn a_member_deleted_while_volumes_are_made_stops_the_start() {
    let lab = Lab::new();
    let _controllers = lab.volume_controllers();
    let (members, claims) = a_gang_that_fills_the_cluster(&lab);
    let _scheduler = lab.scheduler();
    lab.create(&members);
    lab.provisioner().wait_requests(&claims);

    lab.delete(&members[1]);
    lab.wait_pending(&members[0], "needs 2 pods, 1 exists");
    let nodes = lab.provisioner().provision(&claims);
    lab.wait_volumes(&claims);
    lab.catch_up();
    assert_eq!(lab.bound(&members[0]), 0);

    lab.create(&members[1]);
    assert_eq!(lab.wait_bound(&members), nodes);
}

#[test]
fn a_successor_keeps_to_the_nodes_that_were_chosen() {
    let lab = Lab::new();
    let _controllers = lab.volume_controllers();
    let (members, claims) = a_gang_that_fills_the_cluster(&lab);
    let scheduler = lab.scheduler();
    lab.create(&members);
    let chosen = lab.provisioner().wait_requests(&claims);
    scheduler.stop(Signal::KILL);

    lab.create(&nodes("better", 2).gpus(8).offer("cpu", 128));
    let _successor = lab.scheduler();
    lab.catch_up();
    assert_eq!(lab.provisioner().provision(&claims), chosen);
    assert_eq!(lab.wait_bound(&members), chosen);
}

#[test]
fn members_that_share_a_claim_for_one_node_share_the_node() {
    let lab = Lab::new();
    let _controllers = lab.volume_controllers();
    lab.create(&nodes("n", 3));
    let shared = claim("shared", CLASS);
    lab.create(&[&storage_class(CLASS), &shared]);
    let _scheduler = lab.scheduler();
    let train = gang("train", 3).request("cpu", 8).claim("shared");
    lab.create(&train);
    let node = lab.provisioner().provision(&shared).remove(0);
    assert_eq!(lab.wait_bound(&train), [&*node; 3]);
}

#[test]
fn members_on_many_nodes_can_share_a_claim_that_has_no_volume_yet() {
    let lab = Lab::new();
    let _controllers = lab.volume_controllers();
    lab.create(&nodes("n", 3).gpus(1));
    let shared = with_access(claim("shared", CLASS), "ReadWriteMany");
    lab.create(&[&storage_class(CLASS), &shared]);
    let _scheduler = lab.scheduler();
    let train = gang("train", 3).gpus(1).claim("shared");
    lab.create(&train);
    lab.provisioner().wait_requests(&shared);
    assert_eq!(lab.bound(&train), 0);

    lab.provisioner().create_volume(&shared, json!({}));
    assert_eq!(sorted(lab.wait_bound(&train)), ["n-0", "n-1", "n-2"]);
}

#[test]
fn no_member_binds_out_of_reach_of_the_volume_that_it_got() {
    let lab = Lab::new();
    let _controllers = lab.volume_controllers();
    lab.create(&nodes("n", 2).gpus(1));
    let data = claim("data", CLASS);
    lab.create(&[&storage_class(CLASS), &data]);
    let _scheduler = lab.scheduler();
    let train = gang("train", 2).gpus(1);
    let members = [train.numbered(0..1).claim("data"), train.numbered(1..2)];
    lab.create(&members);
    let other = if lab.provisioner().wait_requests(&data) == ["n-0"] { "n-1" } else { "n-0" };

    lab.provisioner().create_volume(&data, only_on(HOSTNAME, other));
    assert_eq!(lab.wait_bound(&members)[0], other);
}

#[test]
fn ephemeral_volumes_are_claimed_and_provisioned_for_each_member() {
    let lab = Lab::new();
    lab.create(&nodes("n", 2).gpus(1));
    lab.create(&storage_class(CLASS));
    let _scheduler = lab.scheduler();
    let train = gang("train", 2).gpus(1).scratch(CLASS);
    lab.create(&train);
    lab.wait_pending(&train, "-scratch");

    let _controllers = lab.volume_controllers();
    let claims = ["train-0-scratch", "train-1-scratch"].map(|name| claim(name, CLASS));
    wait_for("the controller to create the claims", || {
        let all: Vec<Value> = lab.client().list("/api/v1/persistentvolumeclaims");
        require(all.len() == 2, all)
    });
    let nodes = lab.provisioner().provision(&claims);
    assert_eq!(lab.wait_bound(&train), nodes);
}

#[test]
fn an_ephemeral_volume_does_not_take_a_strangers_claim() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    let strangers = claim("p-0-scratch", CLASS);
    lab.create(&[&storage_class(CLASS), &strangers]);
    let _scheduler = lab.scheduler();
    let pod = pod("p").scratch(CLASS);
    lab.create(&pod);
    lab.wait_pending(&pod, "p-0-scratch");
    lab.catch_up();
    assert_eq!(lab.provisioner().requests(&strangers), [None]);
}

#[test]
fn volumes_are_asked_for_only_where_the_class_has_capacity() {
    let lab = Lab::new();
    let _controllers = lab.volume_controllers();
    lab.create(&[zone("a", 1), zone("b", 1), zone("c", 1)]);
    let zones = json!([{"matchLabelExpressions": [{"key": ZONE, "values": ["a", "b"]}]}]);
    lab.create(&[csi_driver(DRIVER), storage_class(CLASS).with(json!({"allowedTopologies": zones}))]);
    let capacities = [("a", "500Mi"), ("b", "0"), ("c", "1Ti")]
        .map(|(zone, size)| storage_capacity(CLASS, (ZONE, zone), size));
    lab.create(&capacities);
    let (members, claims) = with_own_claims(&gang("train", 2), CLASS);
    lab.create(&claims);
    let _scheduler = lab.scheduler();
    lab.create(&members);
    lab.wait_pending(&members, "lack storage capacity");

    lab.patch(&capacities[1], json!({"capacity": "10Gi"}));
    assert_eq!(lab.provisioner().provision(&claims), ["b-0", "b-0"]);
    assert_eq!(lab.wait_bound(&members), ["b-0", "b-0"]);
}

#[test]
fn volumes_that_are_yet_to_be_made_count_against_attach_limits() {
    let lab = Lab::new();
    lab.create(&nodes("n", 2));
    lab.create(&[csi_node("n-0", 1), csi_node("n-1", 1), storage_class(CLASS)]);
    let (members, claims) = with_own_claims(&gang("train", 3), CLASS);
    lab.create(&claims);
    let _scheduler = lab.scheduler();
    lab.create(&members);
    lab.wait_pending(&members, "needs 3 pods, 2 fit");

    // A driver that registers again replaces its entry.
    lab.delete(&csi_node("n-1", 1));
    lab.create(&csi_node("n-1", 2));
    let chosen = lab.provisioner().wait_requests(&claims);
    assert!(chosen.iter().filter(|node| *node == "n-0").count() <= 1, "{chosen:?}");
}
