use super::*;

#[test]
fn members_keep_apart_within_one_trial() {
    let mut sim = Sim::new().nodes(3, 8);
    sim.create(gang("g", 4, 1).map(|pod| pod.app("g").apart(HOST, "g")));
    sim.settle();
    assert_eq!(
        sim.reason("g"),
        "gang ml/g needs 4 pods, 3 fit: 3 nodes would break the pod's podAntiAffinity"
    );
    sim.assert_quiet();
    sim.set_node(node("n3", 1));
    sim.settle();
    assert_eq!(nodes_of(&sim, "g"), "n0 n1 n2 n3");
}

#[test]
fn a_gang_finds_the_zone_that_holds_all_of_it() {
    for minimum in [4, 1] {
        let mut sim = two_pools(Sim::new(), &[3], &[1, 1, 1, 1]);
        let member = |pod: PodDef| PodDef {
            preferred_pool: Some("a"),
            ..pod.in_gang("g", minimum).app("g").near(POOL, "g")
        };
        sim.create(pods("g", 4).map(member));
        sim.settle();
        assert_eq!(nodes_of(&sim, "g"), "b0 b1 b2 b3", "minimum {minimum}");
    }
}

#[test]
fn a_launcher_goes_where_its_workers_can_follow() {
    let mut sim = two_pools(Sim::new(), &[1; 300], &[1; 400]);
    sim.create(pods("g", 400).map(|pod| pod.in_gang("g", 401).near(POOL, "launcher")));
    sim.create([PodDef {
        preferred_pool: Some("a"),
        ..pod("g-launcher", 0).in_gang("g", 401).app("launcher")
    }]);
    sim.settle();
    assert_eq!((sim.bound("g"), &sim.node_of("g-launcher")[..1]), (401, "b"));
}

#[test]
fn spreading_fills_no_zone_ahead_of_the_other() {
    let mut sim = two_pools(Sim::new(), &[8], &[1]);
    sim.create(pods("p", 5).map(|pod| pod.app("p").spread(POOL, "p")));
    sim.settle();
    assert_eq!(nodes_of(&sim, "p"), "a0 a0 b0");
    sim.delete_node("b0");
    sim.settle();
    assert_eq!((sim.bound("p"), sim.core.overview().stats().missed_wakeups), (5, 0));
}

#[test]
fn a_waiting_pod_wakes_when_another_arrives_leaves_or_changes_its_labels() {
    let mut sim = Sim::new().nodes(1, 8);
    sim.create([
        pod("follower", 1).near(HOST, "db"),
        pod("shy", 1).app("web"),
        pod("guard", 1).on("n0").apart(HOST, "web"),
    ]);
    sim.settle();
    assert!(sim.reason("follower").ends_with("1 node does not match the pod's podAffinity"));
    assert!(sim.reason("shy").ends_with("1 node would break another pod's podAntiAffinity"));

    sim.edit("guard", |pod| *pod = pod.clone().app("db"));
    sim.settle();
    assert_eq!((sim.bound("follower"), sim.bound("shy")), (1, 0));
    sim.delete("guard");
    sim.settle();
    assert_eq!((sim.bound("shy"), sim.core.overview().stats().missed_wakeups), (1, 0));
}

#[test]
fn a_sleeper_is_not_tried_for_pods_that_do_not_concern_it() {
    let mut sim = Sim::new().nodes(1, 8);
    sim.create([pod("follower", 1).near(HOST, "db")]);
    sim.settle();
    let before = sim.trials;
    sim.create(pods("web", 5).map(|pod| pod.app("web")));
    sim.settle();
    assert_eq!(sim.trials - before, 5);
}

#[test]
fn another_schedulers_nominee_keeps_its_room_from_all_but_higher_priority() {
    let mut sim = Sim::new().nodes(1, 2);
    sim.create([PodDef {
        scheduler: "other",
        nominated: Some("n0".to_owned()),
        ..pod("nominee", 2).priority(5)
    }]);
    sim.create([pod("equal", 1).priority(5), pod("higher", 1).priority(6)]);
    sim.settle();
    assert_eq!(sim.bound("higher"), 1);
    assert!(sim.reason("equal").contains("1 node keeps room for a nominated pod"));
    sim.edit("nominee", |pod| pod.nominated = None);
    sim.settle();
    assert_eq!((sim.bound("equal"), sim.core.overview().stats().missed_wakeups), (1, 0));
}
