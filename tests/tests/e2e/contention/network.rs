//! Placement by the cluster's network topology.

use std::collections::BTreeSet;

use super::*;

const SPEC: &str = "network-topology-spec";

/// Nodes with one GPU, named after their block.
fn block(spine: &str, name: &str, count: usize) -> Nodes {
    nodes(name, count).gpus(1).label(SPINE, spine).label(BLOCK, name)
}

/// Spine `east` has the blocks `a` of 2 nodes and `b` of 4. Spine `west` has `c` of 3.
fn wire(lab: &Lab) {
    lab.create(&[block("east", "a", 2), block("east", "b", 4), block("west", "c", 3)]);
    lab.create(&network_topology());
}

fn aware(lab: &Lab) -> Scheduler {
    lab.scheduler_with(&coscheduling_config(json!({"awareNetworkTopology": true, "enablePreemption": true})))
}

fn gathered(name: &str, size: usize, layer: &str, strategy: &str) -> Pods {
    let spec = json!({"gatherStrategy": [{"layer": layer, "strategy": strategy}]});
    gang(name, size).gpus(1).setting(SPEC, &spec.to_string())
}

fn in_one_block(name: &str, size: usize) -> Pods {
    gathered(name, size, "BlockLayer", "MustGather")
}

/// Each pod's block, in the pods' order.
#[track_caller]
fn blocks(lab: &Lab, pods: &impl Objects) -> String {
    lab.wait_bound(pods).iter().map(|node| &node[..1]).collect()
}

#[track_caller]
fn place(lab: &Lab, pods: &impl Objects) -> String {
    lab.create(pods);
    blocks(lab, pods)
}

#[test]
fn the_status_follows_the_nodes() {
    let lab = Lab::new();
    wire(&lab);
    let _scheduler = aware(&lab);
    let wait_domains = |expected: Value| {
        wait_for(&format!("the domains {expected}"), || {
            let details = lab.read(&network_topology())[0]["status"]["detailStatus"].take();
            let brief = |domain: &Value| json!([domain["topologyInfo"]["topologyName"], domain["nodeNum"]]);
            let seen: Value = details.as_array().into_iter().flatten().map(brief).collect();
            require(seen == expected, &details).map(|()| details)
        })
    };
    let details = wait_domains(json!([["", 9], ["east", 6], ["a", 2], ["b", 4], ["west", 3], ["c", 3]]));
    let east = json!({
        "topologyInfo": {"topologyLayer": "SpineLayer", "topologyName": "east"},
        "parentTopologyInfo": {"topologyLayer": "ClusterTopologyLayer", "topologyName": ""},
        "childTopologyLayer": "BlockLayer",
        "childTopologyNames": ["a", "b"],
        "nodeNum": 6,
    });
    assert_eq!(details[1], east);

    lab.delete(&block("west", "c", 3));
    wait_domains(json!([["", 6], ["east", 6], ["a", 2], ["b", 4]]));
}

#[test]
fn must_gather_takes_the_smallest_domain_that_fits_or_waits() {
    let lab = Lab::new();
    wire(&lab);
    let _scheduler = aware(&lab);
    let five = in_one_block("five", 5);
    lab.create(&five);
    lab.wait_pending(&five, "BlockLayer");
    assert_eq!(place(&lab, &in_one_block("three", 3)), "ccc");
    assert_eq!(place(&lab, &in_one_block("two", 2)), "aa");

    lab.create(&nodes("b-added", 1).gpus(1).label(SPINE, "east").label(BLOCK, "b"));
    assert_eq!(blocks(&lab, &five), "bbbbb");
}

#[test]
fn prefer_gather_widens_only_as_far_as_it_must() {
    let lab = Lab::new();
    wire(&lab);
    let _scheduler = aware(&lab);
    for (size, expected) in [(3, "c"), (6, "ab"), (9, "abc")] {
        let train = gathered(&format!("train{size}"), size, "BlockLayer", "PreferGather");
        let used: BTreeSet<_> = place(&lab, &train).chars().collect();
        assert_eq!(String::from_iter(used), expected);
        lab.delete(&train);
    }
}

#[test]
fn ranks_are_dealt_in_order_and_in_multiples() {
    let lab = Lab::new();
    lab.create(&[block("east", "a", 1).gpus(9), block("east", "b", 1).gpus(7)]);
    lab.create(&network_topology());
    let _scheduler = aware(&lab);
    let spec = json!({"gatherStrategy": [
        {"layer": "SpineLayer", "strategy": "MustGather"},
        {"layer": "BlockLayer", "strategy": "PreferGather", "podCountMultiple": 4},
    ]});
    let workers = gang("w", 12).gpus(1).setting(SPEC, &spec.to_string());
    assert_eq!(place(&lab, &workers), "aaaaaaaabbbb");
    lab.delete(&workers);

    let reversed = |index: usize| {
        let rank = (11 - index).to_string();
        workers.numbered(index..index + 1).annotation(&format!("{GANG}/network-topology-index"), &rank)
    };
    assert_eq!(place(&lab, &(0..12).map(reversed).collect::<Vec<_>>()), "bbbbaaaaaaaa");

    // Four GPUs are left, but not four in one block.
    let more = gang("more", 4).gpus(1).setting(SPEC, &spec.to_string());
    lab.create(&more);
    lab.wait_pending(&more, "needs 4 pods");
}

#[test]
fn replacements_and_surplus_members_join_their_siblings() {
    let lab = Lab::new();
    wire(&lab);
    let scheduler = aware(&lab);
    let train = in_one_block("train", 3);
    assert_eq!(place(&lab, &train), "ccc");
    scheduler.stop(Signal::KILL);
    let _successor = aware(&lab);

    let extra = train.numbered(3..4);
    lab.create(&extra);
    lab.wait_pending(&extra, "");
    lab.delete(&train.numbered(0..1));
    assert_eq!(blocks(&lab, &extra), "c");
}

#[test]
fn members_of_different_sizes_share_a_domain() {
    let lab = Lab::new();
    // Both blocks have the GPUs, but only one has a node for the large pod beside the others.
    lab.create(&[block("east", "a", 2).gpus(3), block("east", "b", 2).gpus(4)]);
    lab.create(&network_topology());
    let _scheduler = aware(&lab);
    let train = in_one_block("train", 4);
    let members = [train.numbered(0..2), train.numbered(2..3).gpus(4), train.numbered(3..4).gpus(0)];
    assert_eq!(place(&lab, &members), "bbbb");
}

#[test]
fn pods_are_drawn_to_their_peers() {
    let lab = Lab::new();
    lab.create(&[block("east", "a", 3), block("west", "b", 5)]);
    lab.create(&network_topology());
    let peer = |pods: Pods| pods.annotation("scheduling.koordinator.sh/network-topology-selector", "serving");
    occupy(&lab, &peer(pod("prefill").gpus(1)), "b", 0);
    let _scheduler = aware(&lab);
    assert_eq!(place(&lab, &peer(in_one_block("decode", 2))), "bb");
    assert_eq!(place(&lab, &peer(pod("router").gpus(1))), "b");
}

#[test]
fn a_gang_whose_topology_cannot_be_followed_waits_and_says_why() {
    let lab = Lab::new();
    lab.create(&block("east", "a", 4));
    let _scheduler = aware(&lab);
    let (early, unknown) = (in_one_block("early", 2), gathered("unknown", 2, "RackLayer", "MustGather"));
    let malformed = gang("malformed", 2).setting(SPEC, r#"{"gatherStrategy": [{"layer": "BlockLayer""#);
    lab.create(&[&early, &unknown, &malformed]);
    lab.wait_pending(&early, "ClusterNetworkTopology");
    lab.wait_pending(&malformed, SPEC);

    lab.create(&network_topology());
    lab.wait_bound(&early);
    lab.wait_pending(&unknown, "RackLayer");
    assert_eq!(lab.bound(&malformed), 0);
}

#[test]
fn preemption_clears_one_domain_or_none() {
    let lab = Lab::new();
    wire(&lab);
    occupy(&lab, &pods("a", 2).gpus(1), "a", 0);
    occupy(&lab, &pods("b", 2).gpus(1).priority(Priority::Urgent), "b", 0);
    let victims = occupy(&lab, &pods("c", 2).gpus(1).priority(Priority::Low), "c", 0);
    let scheduler = aware(&lab);
    let four = in_one_block("four", 4).priority(Priority::Urgent);
    lab.create(&four);
    lab.wait_pending(&four, "needs 4 pods");
    assert_nobody_is_evicted(&lab, &scheduler);

    let three = in_one_block("three", 3).priority(Priority::Urgent);
    lab.create(&three);
    lab.wait_terminating(&victims);
    lab.kubelet().sync();
    assert_eq!(blocks(&lab, &three), "ccc");
}

#[test]
fn volcanos_tiers_count_up_from_the_nodes() {
    let Some(crds) = Crds::upstream() else { return };
    let lab = Lab::with(crds);
    wire(&lab);
    let _scheduler = aware(&lab);
    let submit = |name: &str, size: usize, tier: u32| {
        lab.create(&json!({
            "apiVersion": "scheduling.volcano.sh/v1beta1",
            "kind": "PodGroup",
            "metadata": {"name": name, "namespace": NAMESPACE},
            "spec": {"minMember": size, "networkTopology": {"mode": "hard", "highestTierAllowed": tier}},
        }));
        let members = pods(name, size).gpus(1).annotation("scheduling.k8s.io/group-name", name);
        lab.create(&members);
        members
    };
    lab.wait_pending(&submit("block", 5, 1), "BlockLayer");
    assert!(!blocks(&lab, &submit("spine", 5, 2)).contains('c'));
    assert_eq!(blocks(&lab, &submit("small", 2, 1)), "cc");
}
