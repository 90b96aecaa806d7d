//! The planner's shortcuts against slower ways to the same answer, on seeded random clusters.

use std::{ops::Range, time::Duration};

use fastrand::Rng;

use super::{choose::Choice, cycle_state::CycleState, trial::Trial};
use crate::{
    Event,
    sim::{NodeDef, PodDef, RACK, Sim, World, gang, node, pod, random_node, random_pod, random_relations},
};

/// `LOCKSTEP_BRUTE_FORCE_CASES` asks for more.
fn cases(usual: u64) -> u64 {
    std::env::var("LOCKSTEP_BRUTE_FORCE_CASES").map_or(usual, |cases| cases.parse().unwrap())
}

fn random_cluster(nodes: usize, rng: &mut Rng) -> Sim {
    let mut sim = Sim::new();
    for index in 0..nodes {
        sim.set_node(random_node(&format!("n{index}"), rng));
    }
    sim
}

#[test]
fn the_ranking_and_the_heap_choose_what_one_pass_per_pod_would() {
    let mut placed = 0;
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let mut sim = random_cluster(if seed % 10 == 0 { 90 } else { 12 }, rng);
        let template = random_pod(rng);
        let template =
            if seed % 2 == 0 { template } else { PodDef { near: None, ..random_relations(template, rng) } };
        sim.core.handle(Event::Leading(false), sim.now);
        sim.create(gang("g", 30, 0).map(|member| PodDef {
            name: member.name,
            annotations: member.annotations,
            ..template.clone()
        }));
        sim.decide();
        let demand = sim.core.queue.head(sim.core.cluster.ledger()).unwrap().demand.clone();

        let (cluster, planner) = (&mut sim.core.cluster.suppose(), &mut sim.core.planner);
        let Ok(state) = CycleState::of(&demand, cluster, planner) else { panic!() };
        let mut trial = Trial::new(state, cluster, planner);
        trial.place_best(0, 30, Choice::Scored);
        let at_once = trial.plan();
        trial.rewind(0);
        for _ in 0..30 {
            trial.planner.clear_cache();
            trial.place_by_passes(0, trial.placed_of(0) + 1, Choice::Scored);
        }
        assert_eq!(at_once, trial.plan(), "seed {seed}");
        placed += at_once.len();
    }
    assert!(placed > 2000);
}

/// Of so many random gangs on random clusters: how many fit by brute force, and how many of those were placed.
fn against_brute_force(seeds: Range<u64>, relate: fn(PodDef, &mut Rng) -> PodDef) -> (usize, usize) {
    let (mut possible, mut found) = (0, 0);
    for seed in seeds {
        let rng = &mut Rng::with_seed(seed);
        let nodes = rng.usize(2..=5);
        let mut sim = random_cluster(nodes, rng);
        for index in 0..rng.usize(..3) {
            let running = PodDef { name: format!("running-{index}"), ..relate(random_pod(rng), rng) };
            sim.create([running.on(&format!("n{}", rng.usize(..nodes)))]);
        }
        let templates: Vec<_> = (0..rng.usize(2..=4)).map(|_| relate(random_pod(rng), rng)).collect();
        let size = rng.usize(2..=7);
        let minimum = size - rng.usize(..2);
        let member = |index| {
            PodDef { name: format!("g-{index}"), ..rng.choice(&templates).unwrap().clone() }
                .in_gang("g", minimum)
        };
        sim.create((0..size).map(member));
        let fits = sim.world().can_place(&[(sim.pods("g"), minimum)]);
        sim.run_for(Duration::ZERO);
        assert!(fits || sim.bound("g") == 0, "seed {seed}");
        possible += usize::from(fits);
        found += usize::from(sim.bound("g") >= minimum);
    }
    (possible, found)
}

#[test]
fn small_mixed_groups_are_placed_whenever_brute_force_can() {
    let cases = cases(1000);
    let (possible, found) = against_brute_force(0..cases, |pod, _| pod);
    println!("node-local constraints: {found} placed of {possible} that fit");
    assert!(possible > 200 && found == possible);

    let (possible, found) = against_brute_force(0..cases, random_relations);
    println!("with affinity and spread: {found} placed of {possible} that fit");
    assert!(possible > 100 && 100 * found >= 99 * possible);
}

#[test]
fn a_large_group_leaves_contested_nodes_to_the_members_that_need_them() {
    let mut sim = Sim::new();
    // Each kind of member fits 200 nodes and needs 150. Only the first 100 nodes fit both.
    for index in 0..300 {
        let (pool, tainted) = [("a", false), ("a", true), ("b", false)][index / 100];
        sim.set_node(NodeDef { tainted, ..node(&format!("n{index}"), 1).in_pool(pool) });
    }
    sim.create(gang("g", 300, 1).enumerate().map(|(index, member)| match index % 2 {
        0 => PodDef { tolerant: true, ..member.in_pool("a") },
        _ => member,
    }));
    sim.settle();
    assert_eq!(sim.bound("g"), 300);
}

#[test]
fn a_packing_profile_still_finds_a_placement_that_needs_a_mix_on_every_node() {
    let mut sim = Sim::with_profile(
        "{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}]}",
    )
    .nodes(8, 8);
    sim.create(
        gang("g", 32, 2).enumerate().map(|(index, member)| PodDef { cpus: [12, 20][index % 2], ..member }),
    );
    sim.settle();
    assert_eq!(sim.bound("g"), 32);
}

#[test]
fn a_starving_gang_whose_pods_each_select_a_host_costs_the_same_on_ten_times_the_nodes() {
    let [small, large] = [40, 400].map(|nodes| {
        let mut sim = Sim::new().nodes(nodes, 1);
        sim.create((0..40).map(|index| pod(&format!("running-{index:02}"), 1).on(&format!("n{index}"))));
        sim.create(gang("g", 40, 1).enumerate().map(|(index, pod)| pod.selecting(&format!("n{index}"))));
        sim.settle();
        let before = sim.core.planner.rows_redone();
        sim.run_for(Duration::from_secs(360));
        sim.delete("running-00");
        sim.run_for(Duration::from_secs(60));
        assert_eq!(sim.core.overview().stats().held_gpus, 1);
        sim.core.planner.rows_redone() - before
    });
    assert!(large <= 2 * small, "{small} rows, and {large}");
}

#[test]
fn a_search_without_end_gives_up_and_lets_others_through() {
    let mut sim = Sim::new().nodes(30, 3);
    // Each member takes most of a node, and there is one node too few. No count of slots shows that.
    sim.create(
        gang("hard", 31, 2).enumerate().map(|(index, member)| PodDef { cpus: index as i64 % 4, ..member }),
    );
    sim.create([pod("plain", 1)]);
    sim.settle();
    assert_eq!((sim.bound("hard"), sim.bound("plain")), (0, 1));
    assert!(sim.reason("hard").starts_with("gang ml/hard needs 31 pods, 30 fit"));
    assert!(sim.reason("hard").ends_with("was cut short"));
}

#[test]
fn no_victim_could_be_spared_and_preemption_happens_whenever_brute_force_can() {
    let (mut preemptions, mut gangs_hit) = (0, 0);
    for seed in 0..cases(800) {
        let rng = &mut Rng::with_seed(seed);
        let mut sim = Sim::with_args("enablePreemption: true");
        for index in 0..4 {
            sim.set_node(random_node(&format!("n{index}"), rng));
        }
        let minimum = rng.usize(1..=3);
        for index in 0..rng.usize(4..10) {
            let running = PodDef { name: format!("low-{index}"), ..random_pod(rng) }
                .on(&format!("n{}", rng.u8(..4)))
                .priority(rng.i32(0..3));
            sim.create([if rng.u8(..3) == 0 {
                running.priority(0).in_gang("low", minimum)
            } else {
                running
            }]);
        }
        let (size, templates) = (rng.usize(1..=4), [random_pod(rng), random_pod(rng)]);
        let member = |index| {
            PodDef { name: format!("g-{index}"), ..templates[rng.usize(..2)].clone() }
                .priority(2)
                .in_gang("g", size)
        };
        sim.create((0..size).map(member));
        let world = sim.world().clone();
        sim.run_for(Duration::ZERO);

        let members = || world.pods.values().map(|pod| &**pod).filter(|pod| pod.node.is_none()).collect();
        let fits_without = |gone: &dyn Fn(&PodDef) -> bool| {
            world.can_place_beside(
                &[(members(), size)],
                world.seating().into_iter().filter(|(pod, _)| !gone(pod)).collect(),
            )
        };
        let victims: Vec<_> = sim.pods("low").into_iter().filter(|pod| pod.terminating).collect();
        let needs_victims = !fits_without(&|_| false) && fits_without(&|pod| pod.priority < 2);
        assert_eq!(!victims.is_empty(), needs_victims, "seed {seed}");

        let is_victim = |pod: &PodDef| victims.iter().any(|victim| victim.uid == pod.uid);
        let members: Vec<_> = sim.pods("low").into_iter().filter(|pod| !pod.annotations.is_empty()).collect();
        let goes_whole = !members.is_empty() && members.iter().all(|pod| is_victim(pod));
        for victim in &victims {
            // A gang that goes whole can be spared only whole.
            let is_spared = |pod: &PodDef| {
                pod.uid == victim.uid
                    || (goes_whole && !victim.annotations.is_empty() && !pod.annotations.is_empty())
            };
            assert!(
                !fits_without(&|pod| is_victim(pod) && !is_spared(pod)),
                "seed {seed}: {} could be spared",
                victim.name
            );
        }
        preemptions += u64::from(needs_victims);
        gangs_hit += u64::from(members.iter().any(|pod| is_victim(pod)));
    }
    println!("{preemptions} preemptions, {gangs_hit} of them from a gang");
    assert!(preemptions > 150 && gangs_hit > 50);
}

#[test]
fn no_smaller_domain_would_take_the_gang() {
    let mut levels = [0; 5];
    for seed in 0..cases(600) {
        let rng = &mut Rng::with_seed(seed);
        let mut sim = Sim::with_args("awareNetworkTopology: true");
        for index in 0..7 {
            sim.set_node(random_node(&format!("n{index}"), rng));
        }
        let (size, templates) = (rng.usize(2..=6), [random_pod(rng), random_pod(rng)]);
        let kinds = rng.usize(1..=2);
        let member = |index| {
            PodDef { name: format!("g-{index}"), ..templates[rng.usize(..kinds)].clone() }.in_gang("g", size)
        };
        sim.create((0..size).map(member).map(|pod| pod.gathered(RACK, "PreferGather", 1)));
        let world = sim.world().clone();
        sim.run_for(Duration::ZERO);

        // From a node up to the cluster.
        let is_near = |level, one: &NodeDef, other: &NodeDef| {
            [
                one.name == other.name,
                (one.pool, one.rack) == (other.pool, other.rack),
                one.pool == other.pool,
                true,
            ][level]
        };
        let around = |level, center: &NodeDef| {
            let mut domain = world.clone();
            domain.nodes.retain(|_, node| is_near(level, center, node));
            domain
        };
        let fits =
            |domain: &World| domain.can_place(&[(domain.pods.values().map(|pod| &**pod).collect(), size)]);
        let lowest = (0..4).find(|level| world.nodes.values().any(|center| fits(&around(*level, center))));
        let nodes: Vec<_> =
            sim.pods("g").iter().filter_map(|pod| world.nodes.get(pod.node.as_ref()?)).collect();
        let taken = (0..4)
            .find(|level| !nodes.is_empty() && nodes.iter().all(|node| is_near(*level, nodes[0], node)));
        assert_eq!(taken, lowest, "seed {seed}");
        levels[lowest.unwrap_or(4)] += 1;
    }
    println!("in a node, rack, pool, the cluster and nowhere: {levels:?}");
    assert!(levels.iter().all(|count| *count > 10));
}
