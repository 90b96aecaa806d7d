//! Claims that are bound before their pods are placed.

use lockstep_tests::*;

use super::{sorted, with_access, with_own_claims, zone};

/// Claims of no class are bound at once.
const NO_CLASS: &str = "";

#[test]
fn pods_go_where_their_volumes_can_be_reached() {
    let lab = Lab::new();
    let _controllers = lab.volume_controllers();
    lab.create(&[zone("a", 1), zone("b", 1), zone("c", 1)]);
    let confinements = [only_on(ZONE, "b"), json!({"metadata": {"labels": {ZONE: "c__d"}}})];
    let (members, claims) = with_own_claims(&gang("train", 2), NO_CLASS);
    for (index, (claim, confinement)) in claims.iter().zip(confinements).enumerate() {
        lab.create(&volume(&format!("disk-{index}"), NO_CLASS).with(confinement));
        lab.create(claim);
        lab.wait_volumes(claim);
    }
    let _scheduler = lab.scheduler();
    lab.create(&members);
    assert_eq!(lab.wait_bound(&members), ["b-0", "c-0"]);
}

#[test]
fn a_gang_waits_for_its_claim_then_its_volume_then_a_node_in_reach() {
    let lab = Lab::new();
    let _controllers = lab.volume_controllers();
    let node = zone("a", 1);
    lab.create(&node);
    let _scheduler = lab.scheduler();
    let train = gang("train", 2);
    let members = [train.numbered(0..1), train.numbered(1..2).claim("dataset")];
    lab.create(&members);
    lab.wait_pending(&members, "dataset");

    lab.create(&claim("dataset", NO_CLASS));
    lab.wait_pending(&members, "is not bound to a volume yet");

    lab.create(&volume("disk", NO_CLASS).with(only_on(ZONE, "b")));
    lab.wait_pending(&members, "cannot reach the pod's volume");

    lab.patch(&node, json!({"metadata": {"labels": {ZONE: "b"}}}));
    lab.wait_bound(&members);
}

#[test]
fn a_read_write_once_pod_claim_has_one_user() {
    let lab = Lab::new();
    let _controllers = lab.volume_controllers();
    lab.create(&nodes("n", 2));
    let storage = [volume("disk", NO_CLASS), claim("ledger", NO_CLASS)];
    lab.create(&storage.clone().map(|object| with_access(object, "ReadWriteOncePod")));
    lab.wait_volumes(&storage[1]);
    let _scheduler = lab.scheduler();

    let pair = gang("pair", 2).claim("ledger");
    lab.create(&pair);
    lab.wait_pending(&pair, "needs 2 pods, 1 fit");

    let [first, second] = ["first", "second"].map(|name| pod(name).claim("ledger"));
    lab.create(&first);
    lab.wait_bound(&first);
    lab.create(&second);
    lab.wait_pending(&second, "ReadWriteOncePod");

    lab.kubelet().succeed(&first);
    lab.wait_bound(&second);
    assert_eq!(lab.bound(&pair), 0);
}

#[test]
fn attach_limits_count_each_disk_once_for_a_whole_gang() {
    let lab = Lab::new();
    let _controllers = lab.volume_controllers();
    lab.create(&nodes("n", 2));
    lab.create(&[csi_node("n-0", 2), csi_node("n-1", 3)]);
    let (members, mut claims) = with_own_claims(&gang("train", 3).claim("shared"), NO_CLASS);
    claims.extend([claim("shared", NO_CLASS), claim("other", NO_CLASS)]);
    lab.create(&Vec::from_iter((0..claims.len()).map(|index| volume(&format!("disk-{index}"), NO_CLASS))));
    lab.create(&claims);
    lab.wait_volumes(&claims);
    let running = pod("running").claim("other").on("n-1");
    lab.create(&running);
    let _scheduler = lab.scheduler();
    lab.create(&members);
    lab.wait_pending(&members, "needs 3 pods, 2 fit");
    lab.wait_pending(&members, "exceed the limit of attached volumes");

    lab.delete(&running);
    assert_eq!(sorted(lab.wait_bound(&members)), ["n-0", "n-1", "n-1"]);
}

#[test]
fn a_disk_that_is_still_attached_takes_a_slot() {
    let lab = Lab::new();
    let _controllers = lab.volume_controllers();
    lab.create(&nodes("n", 1));
    let data = claim("data", NO_CLASS);
    let attachment = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "VolumeAttachment",
        "metadata": {"name": "left-over"},
        "spec": {"attacher": DRIVER, "nodeName": "n-0", "source": {"persistentVolumeName": "old"}},
    });
    lab.create(&[&csi_node("n-0", 1), &volume("old", "other"), &attachment, &volume("new", NO_CLASS), &data]);
    lab.wait_volumes(&data);
    let _scheduler = lab.scheduler();
    let pod = pod("p").claim("data");
    lab.create(&pod);
    lab.wait_pending(&pod, "exceed the limit of attached volumes");

    lab.delete(&attachment);
    lab.wait_bound(&pod);
}
