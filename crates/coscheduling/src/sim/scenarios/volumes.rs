use super::*;

fn add_disk(sim: &mut Sim, name: &str, pool: &'static str) {
    sim.server.set_volume(VolumeDef { name: name.to_owned(), class: LOCAL, pool, ..VolumeDef::default() });
}

/// A gang whose pods each have a claim of their own name.
fn create_with_claims(sim: &mut Sim, size: usize, minimum: usize, class: &'static str) {
    pods("g", size).for_each(|pod| sim.server.set_claim(claim(&pod.name, class)));
    sim.create(
        pods("g", size).map(|pod| PodDef { claim: Some(pod.name.clone()), ..pod.in_gang("g", minimum) }),
    );
}

#[test]
fn two_members_never_get_one_volume() {
    let mut sim = two_pools(Sim::new(), &[8], &[8]);
    add_disk(&mut sim, "first", "a");
    create_with_claims(&mut sim, 2, 2, LOCAL);
    sim.settle();
    assert_eq!(sim.reason("g"), "gang ml/g needs 2 pods, 1 fit: 2 nodes have no volume for the pod's claim");
    assert_eq!(sim.world().volumes["first"].claim, None);
    add_disk(&mut sim, "second", "b");
    sim.settle();
    assert_eq!(nodes_of(&sim, "g"), "a0 b0");
}

#[test]
fn no_member_is_bound_before_every_required_one_has_its_volume() {
    let mut sim = Sim::new().nodes(3, 1);
    sim.storage_works = false;
    create_with_claims(&mut sim, 3, 2, DYNAMIC);
    let provision_one = |sim: &mut Sim| {
        (0..2).for_each(|_| assert!(sim.server.tend_claim(false)));
        sim.run_for(minutes(1));
    };
    sim.settle();
    provision_one(&mut sim);
    assert_eq!(sim.view("g").lockstep.phase, Phase::Preparing);
    assert!(sim.reason("g").ends_with(r#""g-1" has no volume from the provisioner "example.com/disks" yet"#));

    provision_one(&mut sim);
    assert_eq!((sim.bound("g"), sim.view("g").lockstep.phase), (2, Phase::Started));
    provision_one(&mut sim);
    assert_eq!(sim.bound("g"), 3);
}

#[test]
fn a_failure_or_a_timeout_frees_the_room_and_shows_on_every_pod() {
    for (gives_up, wait, message) in [(true, 0, "a volume failed"), (false, 600, "a volume timed out")] {
        let mut sim = Sim::new().nodes(2, 1);
        sim.storage_works = false;
        create_with_claims(&mut sim, 2, 2, DYNAMIC);
        sim.run_for(Duration::ZERO);
        sim.create([pod("next", 1)]);
        assert!(!gives_up || sim.server.tend_claim(true));
        sim.run_for(Duration::from_millis(wait * 999));
        assert!(
            sim.reason("g").starts_with(message) && sim.reason("g").contains(r#"Claim "g-0""#),
            "{}",
            sim.reason("g")
        );
        assert_eq!(sim.bound("next"), 1);
    }
}

#[test]
fn members_on_several_nodes_can_share_a_volume_that_is_yet_to_be_made() {
    for (is_for_many_nodes, bound) in [(true, 3), (false, 0)] {
        let mut sim = two_pools(Sim::new(), &[1, 1, 1], &[]);
        sim.server.set_claim(ClaimDef { is_for_many_nodes, ..claim("shared", DYNAMIC) });
        sim.create(gang("g", 3, 1).map(|pod| pod.mounting("shared")));
        sim.settle();
        assert_eq!(sim.bound("g"), bound);
    }
}

#[test]
fn a_successor_carries_on_with_the_volumes_that_were_asked_for() {
    let mut sim = two_pools(Sim::new(), &[1], &[1]);
    sim.storage_works = false;
    create_with_claims(&mut sim, 2, 2, DYNAMIC);
    sim.settle();
    sim.restart();
    sim.settle();
    sim.storage_works = true;
    sim.settle();
    assert_eq!(sim.bound("g"), 2);
    assert_eq!(sim.log.iter().filter(|effect| matches!(effect, Effect::Volume(_))).count(), 2);
}

#[test]
fn without_the_right_to_read_claims_only_pods_with_volumes_wait() {
    let mut sim = Sim::new().nodes(1, 2);
    sim.core.handle(Event::Unavailable(crate::sim::server::CLAIMS, "forbidden".to_owned()), sim.now);
    sim.create([pod("plain", 1), pod("mounting", 1).mounting("data")]);
    sim.settle();
    assert_eq!(
        (sim.bound("plain"), sim.reason("mounting")),
        (1, "the pod's volumes cannot be evaluated: forbidden")
    );
}
