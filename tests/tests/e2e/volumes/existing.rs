//! WaitForFirstConsumer claims that take one of the existing volumes.

use lockstep_tests::*;

use super::{sorted, with_access, with_own_claims, zone};

const CLASS: &str = "local";

fn disk(name: &str, node: &str) -> Value {
    volume(name, CLASS).with(only_on(HOSTNAME, node))
}

/// The controller makes volumes available.
fn create_available(lab: &Lab, volumes: &impl Objects) {
    lab.create(volumes);
    wait_for("volumes to be available", || {
        let volumes = lab.read(volumes);
        require(volumes.iter().all(|volume| volume["status"]["phase"] == "Available"), volumes)
    });
}

#[test]
fn each_member_gets_a_volume_of_its_own_or_none_does() {
    let lab = Lab::new();
    let _controllers = lab.volume_controllers();
    lab.create(&nodes("n", 3));
    lab.create(&local_class(CLASS));
    let disks = [disk("n-1-a", "n-1"), disk("n-2-a", "n-2")];
    create_available(&lab, &disks);
    let (members, claims) = with_own_claims(&gang("train", 3), CLASS);
    lab.create(&claims);
    let _scheduler = lab.scheduler();
    lab.create(&members);
    lab.wait_pending(&members, "needs 3 pods, 2 fit");
    lab.wait_pending(&members, "no volume for the pod's claim");
    assert!(lab.read(&disks).iter().all(|disk| disk["spec"]["claimRef"].is_null()));

    lab.create(&disk("n-2-b", "n-2"));
    let (nodes, volumes) = (lab.wait_bound(&members), lab.wait_volumes(&claims));
    assert!(
        nodes.iter().zip(&volumes).all(|(node, volume)| volume.starts_with(node)),
        "{nodes:?} {volumes:?}"
    );
    assert_eq!(sorted(volumes), ["n-1-a", "n-2-a", "n-2-b"]);
}

#[test]
fn a_volume_that_several_nodes_reach_is_still_given_once() {
    let lab = Lab::new();
    let _controllers = lab.volume_controllers();
    lab.create(&zone("a", 3));
    lab.create(&local_class(CLASS));
    create_available(&lab, &["one", "two"].map(|name| volume(name, CLASS).with(only_on(ZONE, "a"))));
    let (members, claims) = with_own_claims(&gang("train", 3), CLASS);
    let (loners, their_claims) = with_own_claims(&pods("loner", 3), CLASS);
    lab.create(&[claims, their_claims]);
    let _scheduler = lab.scheduler();
    lab.create(&members);
    lab.wait_pending(&members, "needs 3 pods, 2 fit");

    lab.create(&loners);
    lab.wait_split(&loners, 2, "no volume for the pod's claim");
}

#[test]
fn small_claims_leave_the_large_volume_to_the_large_claim() {
    let lab = Lab::new();
    let _controllers = lab.volume_controllers();
    lab.create(&nodes("n", 2));
    lab.create(&local_class(CLASS));
    let size = json!({"storage": "10Gi"});
    create_available(
        &lab,
        &[disk("large", "n-0").with(json!({"spec": {"capacity": size}})), disk("small", "n-1")],
    );
    let (members, mut claims) = with_own_claims(&gang("train", 2), CLASS);
    claims[1]["spec"]["resources"]["requests"] = size;
    lab.create(&claims);
    let _scheduler = lab.scheduler();
    lab.create(&members);
    assert_eq!(lab.wait_bound(&members), ["n-1", "n-0"]);
    assert_eq!(lab.wait_volumes(&claims), ["small", "large"]);
}

#[test]
fn members_that_share_a_claim_stay_within_reach_of_its_volume() {
    let lab = Lab::new();
    let _controllers = lab.volume_controllers();
    // Zone a has the best node, but room for only one member.
    lab.create(&[zone("a", 1).gpus(1).offer("cpu", 128), zone("b", 2).gpus(1)]);
    lab.create(&local_class(CLASS));
    let shared = |object| with_access(object, "ReadWriteMany");
    create_available(&lab, &["a", "b"].map(|zone| shared(volume(zone, CLASS).with(only_on(ZONE, zone)))));
    let dataset = shared(claim("dataset", CLASS));
    lab.create(&dataset);
    let _scheduler = lab.scheduler();
    let train = gang("train", 2).gpus(1).request("cpu", 8).claim("dataset");
    lab.create(&train);
    assert_eq!(sorted(lab.wait_bound(&train)), ["b-0", "b-1"]);
    assert_eq!(lab.wait_volumes(&dataset), ["b"]);
    assert!(lab.read(&volume("a", CLASS))[0]["spec"]["claimRef"].is_null());
}

#[test]
fn no_member_binds_before_the_controller_has_bound_every_claim() {
    let lab = Lab::new();
    lab.create(&nodes("n", 2));
    lab.create(&local_class(CLASS));
    let only = disk("only", "n-1");
    lab.create(&only);
    lab.patch_status(&only, json!({"phase": "Available"}));
    lab.create(&[claim("mine", CLASS), claim("theirs", CLASS)]);
    let _scheduler = lab.scheduler();
    let train = gang("train", 2);
    let members = [train.numbered(0..1), train.numbered(1..2).claim("mine")];
    lab.create(&members);
    wait_for("the volume to be promised", || {
        let volume = lab.read(&only).remove(0);
        require(volume["spec"]["claimRef"]["name"] == "mine", volume)
    });
    let rival = pod("rival").claim("theirs");
    lab.create(&rival);
    lab.wait_pending(&rival, "no volume for the pod's claim");
    assert_eq!(lab.bound(&members), 0);

    let _controllers = lab.volume_controllers();
    assert_eq!(lab.wait_bound(&members)[1], "n-1");
}
