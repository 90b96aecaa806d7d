//! Constraints between pods: among the members of one gang, and the changes that wake a pod which they hold back.

use lockstep_tests::*;

const AFFINITY: &str = "match the pod's podAffinity";
const ANTI_AFFINITY: &str = "break the pod's podAntiAffinity";
const SPREAD: &str = "break the pod's topologySpreadConstraints";

/// Nodes that are named after their zone.
fn zone(name: &str, count: usize) -> Nodes {
    nodes(name, count).label(ZONE, name)
}

/// Waits for the pods, and returns their zones in alphabetical order.
#[track_caller]
fn zones(lab: &Lab, pods: &impl Objects) -> String {
    let mut nodes = lab.wait_bound(pods);
    nodes.sort();
    nodes.iter().map(|node| &node[..1]).collect()
}

fn relabel(lab: &Lab, objects: &impl Objects, key: &str, value: &str) {
    lab.patch(objects, json!({"metadata": {"labels": {key: value}}}));
}

#[test]
fn members_that_avoid_each_other_need_a_node_each() {
    let lab = Lab::new();
    lab.create(&[zone("a", 1), zone("b", 1)]);
    let _scheduler = lab.scheduler();
    let train = gang("train", 3).label("app", "train").avoiding("train", HOSTNAME);
    lab.create(&train);
    lab.wait_pending(&train, "needs 3 pods, 2 fit");
    lab.wait_pending(&train, ANTI_AFFINITY);

    lab.create(&zone("c", 1));
    assert_eq!(zones(&lab, &train), "abc");
}

#[test]
fn one_members_anti_affinity_binds_the_others_too() {
    let lab = Lab::new();
    lab.create(&zone("a", 3));
    let _scheduler = lab.scheduler();
    let job = gang("job", 3);
    let (chief, workers) =
        (job.numbered(0..1).avoiding("worker", ZONE), job.numbered(1..3).label("app", "worker"));
    lab.create(&[&chief, &workers]);
    lab.wait_pending(&[&chief, &workers], "podAntiAffinity");

    lab.create(&zone("b", 1));
    let (chief, workers) = (zones(&lab, &chief), zones(&lab, &workers));
    assert!(!workers.contains(&chief), "{chief} {workers}");
}

#[test]
fn members_spread_evenly_or_not_at_all() {
    let lab = Lab::new();
    lab.create(&[zone("a", 1).gpus(8), zone("b", 1).gpus(8), zone("c", 1).gpus(1)]);
    let _scheduler = lab.scheduler();
    let train = gang("train", 6).gpus(1).label("app", "train").spreading("train", ZONE);
    lab.create(&train);
    lab.wait_pending(&train, "needs 6 pods, 5 fit");
    lab.wait_pending(&train, SPREAD);

    lab.create(&nodes("c-added", 1).label(ZONE, "c").gpus(1));
    assert_eq!(zones(&lab, &train), "aabbcc");
}

#[test]
fn workers_follow_a_launcher_that_is_placed_in_the_same_trial() {
    let lab = Lab::new();
    // The launcher would rather go to zone a, which has too few GPUs for the workers.
    lab.create(&[zone("a", 2).gpus(1).offer("cpu", 128), zone("b", 3).gpus(1)]);
    let _scheduler = lab.scheduler();
    let job = gang("job", 4);
    let workers = job.numbered(0..3).gpus(1).beside("launcher", ZONE);
    let launcher = job.numbered(3..4).request("cpu", 16).label("app", "launcher");
    lab.create(&[&workers, &launcher]);
    assert_eq!(zones(&lab, &[workers, launcher]), "bbbb");
}

#[test]
fn a_gang_finds_the_one_zone_that_holds_all_of_it() {
    let lab = Lab::new();
    let roomy = |name| zone(name, 3).gpus(1).offer("cpu", 128);
    lab.create(&[roomy("a"), roomy("b"), zone("m", 4).gpus(1), roomy("y"), roomy("z")]);
    let _scheduler = lab.scheduler();
    let together = |name| gang(name, 4).gpus(1).request("cpu", 16).label("app", name).beside(name, ZONE);
    let (first, second) = (together("first"), together("second"));
    lab.create(&first);
    assert_eq!(zones(&lab, &first), "mmmm");
    lab.create(&second);
    lab.wait_pending(&second, "needs 4 pods, 3 fit");

    lab.create(&nodes("y-added", 1).label(ZONE, "y").gpus(1));
    assert_eq!(zones(&lab, &second), "yyyy");
}

#[test]
fn a_gang_keeps_to_one_zone_and_to_separate_nodes_at_once() {
    let lab = Lab::new();
    lab.create(&[zone("a", 2).offer("cpu", 128), zone("b", 3)]);
    let _scheduler = lab.scheduler();
    let train = gang("train", 3)
        .request("cpu", 4)
        .label("app", "train")
        .beside("train", ZONE)
        .avoiding("train", HOSTNAME);
    lab.create(&train);
    let mut nodes = lab.wait_bound(&train);
    nodes.sort();
    assert_eq!(nodes, ["b-0", "b-1", "b-2"]);
}

#[test]
fn linked_gangs_heed_each_others_constraints() {
    let lab = Lab::new();
    lab.create(&[zone("a", 1).gpus(2), zone("b", 1).gpus(3)]);
    let _scheduler = lab.scheduler();
    let linked = |name, size| gang(name, size).gpus(1).groups(&["ml/readers", "ml/store"]).label("app", name);
    let (readers, store) = (linked("readers", 2).beside("store", HOSTNAME), linked("store", 1));
    lab.create(&[&readers, &store]);
    assert_eq!(zones(&lab, &[readers, store]), "bbb");
}

#[test]
fn affinity_waits_for_a_pod_to_arrive_or_be_relabelled() {
    let lab = Lab::new();
    lab.create(&[zone("a", 1), zone("b", 1), zone("c", 1)]);
    let running = pod("running").on("c-0");
    lab.create(&running);
    let _scheduler = lab.scheduler();
    let followers = ["foreign", "own", "renamed"].map(|app| pod(&format!("after-{app}")).beside(app, ZONE));
    lab.create(&followers);
    lab.wait_pending(&followers, AFFINITY);

    lab.create(&pod("foreign").label("app", "foreign").on("b-0"));
    assert_eq!(zones(&lab, &followers[0]), "b");
    lab.create(&pod("own").label("app", "own").requiring(ZONE, &["a"]));
    assert_eq!(zones(&lab, &followers[1]), "a");
    relabel(&lab, &running, "app", "renamed");
    assert_eq!(zones(&lab, &followers[2]), "c");
}

#[test]
fn anti_affinity_waits_for_a_pod_to_go_end_or_be_relabelled() {
    let lab = Lab::new();
    lab.create(&zone("a", 2));
    let apps = ["deleted", "ended", "renamed"];
    let running_pods = apps.map(|app| pod(app).label("app", app).on("a-0"));
    lab.create(&running_pods);
    let _scheduler = lab.scheduler();
    // Only the other node of the zone will do, and nothing changes on that node.
    let waiting =
        apps.map(|app| pod(&format!("not-{app}")).avoiding(app, ZONE).requiring(HOSTNAME, &["a-1"]));
    lab.create(&waiting);
    lab.wait_pending(&waiting, ANTI_AFFINITY);

    lab.delete(&running_pods[0]);
    lab.wait_bound(&waiting[0]);
    lab.kubelet().succeed(&running_pods[1]);
    lab.wait_bound(&waiting[1]);
    relabel(&lab, &running_pods[2], "app", "other");
    lab.wait_bound(&waiting[2]);
}

#[test]
fn a_running_pods_anti_affinity_repels_until_either_side_changes() {
    let lab = Lab::new();
    lab.create(&zone("a", 2));
    let hermit = pod("hermit").avoiding("noisy", ZONE).scheduler("other").on("a-0");
    lab.create(&hermit);
    let _scheduler = lab.scheduler();
    let [quietened, patient] = ["quietened", "patient"].map(|name| pod(name).label("app", "noisy"));
    lab.create(&[&quietened, &patient]);
    lab.wait_pending(&[&quietened, &patient], "break another pod's podAntiAffinity");

    relabel(&lab, &quietened, "app", "quiet");
    lab.wait_bound(&quietened);
    assert_eq!(lab.bound(&patient), 0);
    lab.delete(&hermit);
    lab.wait_bound(&patient);
}

#[test]
fn a_namespaces_label_can_bring_its_pods_into_a_term() {
    let lab = Lab::new();
    lab.create(&[zone("a", 1), zone("b", 1)]);
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "relabelled"}});
    lab.create(&pod("store").namespace("relabelled").label("app", "store").on("b-0"));
    let _scheduler = lab.scheduler();
    let term = json!({
        "topologyKey": ZONE,
        "labelSelector": {"matchLabels": {"app": "store"}},
        "namespaceSelector": {"matchLabels": {"team": "data"}},
    });
    let reader = pod("reader").spec(
        json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}),
    );
    lab.create(&reader);
    lab.wait_pending(&reader, AFFINITY);

    relabel(&lab, &namespace, "team", "data");
    assert_eq!(zones(&lab, &reader), "b");
}

#[test]
fn a_nodes_label_can_move_its_pods_to_another_domain() {
    let lab = Lab::new();
    let full = nodes("full", 1).label(ZONE, "a").offer("pods", 1);
    lab.create(&[&full, &zone("b", 1)]);
    lab.create(&pod("store").label("app", "store").on("full-0"));
    let _scheduler = lab.scheduler();
    let reader = pod("reader").beside("store", ZONE);
    lab.create(&reader);
    lab.wait_pending(&reader, AFFINITY);

    relabel(&lab, &full, ZONE, "b");
    assert_eq!(zones(&lab, &reader), "b");
}

#[test]
fn spread_waits_for_the_emptiest_domain_to_fill_or_go() {
    let lab = Lab::new();
    let closed = zone("b", 1).taint("closed", "NoSchedule");
    lab.create(&[&zone("a", 1), &closed]);
    let _scheduler = lab.scheduler();
    let web = pods("web", 4).label("app", "web").spreading("web", ZONE);
    lab.create(&web);
    lab.wait_split(&web, 1, SPREAD);

    lab.create(&pod("foreign").label("app", "web").on("b-0"));
    lab.wait_split(&web, 2, SPREAD);
    // A terminating pod no longer counts.
    let first = lab.states(&web).iter().position(|pod| pod.node.is_some()).unwrap();
    lab.delete_gracefully(&web.numbered(first..first + 1));
    lab.wait_split(&web, 3, SPREAD);
    lab.delete(&closed);
    lab.wait_bound(&web);
}

#[test]
fn another_schedulers_nominee_keeps_its_room_from_all_but_higher_priorities() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1).gpus(2));
    let nominee = pod("nominee").gpus(2).priority(Priority::Low).scheduler("other");
    lab.create(&nominee);
    lab.patch_status(&nominee, json!({"nominatedNodeName": "n-0"}));
    let _scheduler = lab.scheduler();
    let [equal, higher] = [("equal", Priority::Low), ("higher", Priority::High)]
        .map(|(name, class)| pod(name).gpus(1).priority(class));
    lab.create(&equal);
    lab.wait_pending(&equal, "room for a nominated pod");
    lab.create(&higher);
    lab.wait_bound(&higher);
    assert_eq!(lab.bound(&equal), 0);

    lab.patch_status(&nominee, json!({"nominatedNodeName": null}));
    lab.wait_bound(&equal);
}

#[test]
fn a_shrinking_pod_keeps_its_room_until_the_kubelet_has_resized_it() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1).offer("cpu", 4));
    let running = pod("running").request("cpu", 1).on("n-0");
    lab.create(&running);
    let report = |cpu: &str| {
        let status = json!({"name": "main", "resources": {"requests": {"cpu": cpu}}, "allocatedResources": {"cpu": "1"}});
        lab.patch_status(&running, json!({"containerStatuses": [status]}));
    };
    report("3");
    let _scheduler = lab.scheduler();
    let next = pod("next").request("cpu", 2);
    lab.create(&next);
    lab.wait_pending(&next, "cpu");

    report("1");
    lab.wait_bound(&next);
}
