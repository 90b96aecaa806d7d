//! The differential test: Lockstep and kube-scheduler judge the same random pods. See `docs/parity.md`.

mod cases;
mod dice;
mod nodes;
mod pods;
mod probe;
mod profiles;
mod storage;
mod tally;
mod world;

use std::io::Write;
use std::path::Path;

use lockstep_tests::*;

use nodes::{anywhere_but, nowhere_but};
use probe::{Answers, Schedulers, Scores, freeze};
use profiles::{Profile, no_node_will_do};
use tally::Tally;
use world::World;

const DEFAULT_VERDICTS: u64 = 900;
const DIFFERENCES_SHOWN: usize = 40;

fn setting(variable: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|error| panic!("{variable}={text}: {error}"));
    std::env::var(variable).map_or(default, parse)
}

#[test]
fn verdicts_and_choices_are_kube_schedulers() {
    let (first, wanted) =
        (setting("LOCKSTEP_PARITY_SEED", 1), setting("LOCKSTEP_PARITY_VERDICTS", DEFAULT_VERDICTS));
    let lab = Lab::new();
    freeze(&lab);
    let (mut tally, mut differences, mut seed) = (Tally::default(), 0, first);
    while (tally.verdicts as u64) < wanted && differences < DIFFERENCES_SHOWN {
        let world = World::new(seed);
        for difference in compare(&lab, &world, &world.profiles, &mut tally) {
            eprintln!("{difference}\n");
            differences += 1;
        }
        seed += 1;
    }
    // The test harness would swallow `eprintln!`.
    let _ = write!(std::io::stderr(), "\nParity, seeds {first} to {}: {tally}", seed - 1);
    assert_eq!(differences, 0, "pods on which the schedulers differ");
    // The replay of one cluster cannot cover everything.
    if wanted >= DEFAULT_VERDICTS {
        assert_eq!(tally.gaps(), [""; 0], "the sample leaves plugins untried");
    }
}

#[test]
fn the_comparison_notices_each_kind_of_difference() {
    let lab = Lab::new();
    freeze(&lab);
    let mut world = World::new(1);
    let with_args = |name, args| Profile {
        fields: json!({"pluginConfig": [{"name": name, "args": args}]}),
        filters_off: Vec::new(),
    };
    let picky = with_args("NodeAffinity", no_node_will_do());
    let packing = with_args("NodeResourcesFit", json!({"scoringStrategy": {"type": "MostAllocated"}}));
    world.profiles = vec![picky.clone(), Profile::default(), Profile::default()];
    let plain = pod("plain").namespace(pods::NAMESPACES[0]).request("cpu", 1).manifest(0);
    world.candidates = (0..3).map(|profile| (profile, plain.clone())).collect();

    let found = compare(&lab, &world, &[Profile::default(), picky, packing], &mut Tally::default());
    assert_eq!(found.len(), 3, "{found:#?}");
    for (difference, kind) in
        found.iter().zip(["only Lockstep accepts", "only kube-scheduler accepts", "scores lower"])
    {
        assert!(difference.contains(kind), "{difference}");
    }
}

/// Describes each pod on which the schedulers differ. kube-scheduler runs with the world's own profiles.
fn compare(lab: &Lab, world: &World, our_profiles: &[Profile], tally: &mut Tally) -> Vec<String> {
    world.create(lab);
    let schedulers = Schedulers::start(lab, our_profiles, &world.profiles);
    let mut differences = Vec::new();
    for (profile, pod) in &world.candidates {
        tally.verdicts += world.nodes.len();
        if let Err(difference) = eliminate(&schedulers, world, *profile, pod, tally) {
            let seed = world.seed;
            let listing = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("parity-{seed}.jsonl"));
            std::fs::write(&listing, world.listing()).expect("write a cluster's objects");
            differences.push(format!(
                "Seed {seed}: {difference}\npod: {pod}\nprofile: {}\ncluster: {}\n\
                 replay: LOCKSTEP_PARITY_SEED={seed} LOCKSTEP_PARITY_VERDICTS=1 hack/test parity::verdicts",
                world.profiles[*profile].fields,
                listing.display(),
            ));
        }
    }
    drop(schedulers);
    world.remove(lab);
    differences
}

/// Asks again and again, each time without the nodes that Lockstep has chosen so far, until it finds none.
/// That lists the nodes that it accepts, and puts every step of its ranking to the test.
fn eliminate(
    schedulers: &Schedulers,
    world: &World,
    profile: usize,
    pod: &Value,
    tally: &mut Tally,
) -> Result<(), String> {
    let reasons_on = |node: &str| {
        let Answers { our_message, their_message, .. } = schedulers.ask(pod, profile, &[nowhere_but(node)]);
        format!("{node}. Confined to it:\nLockstep: {our_message}\nkube-scheduler: {their_message}")
    };
    let total = |scores: &Scores| scores.values().sum::<i64>();
    let mut excluded = Vec::new();
    loop {
        let Answers { chosen, feasible, their_message, .. } = schedulers.ask(pod, profile, &excluded);
        let Some(chosen) = chosen else {
            if let Some(node) = feasible.keys().next() {
                return Err(format!("only kube-scheduler accepts {}", reasons_on(node)));
            }
            tally.reject(&their_message, world.nodes.len());
            return Ok(());
        };
        let Some(scores) = feasible.get(&chosen) else {
            return Err(format!("only Lockstep accepts {}", reasons_on(&chosen)));
        };
        if feasible.values().any(|other| total(other) > total(scores)) {
            let line = |(node, scores)| format!("\n{node}: {} {scores:?}", total(scores));
            let table: String = feasible.iter().map(line).collect();
            return Err(format!(
                "Lockstep chose {chosen}, which kube-scheduler scores lower than another:{table}"
            ));
        }
        tally.accept(world, &world.profiles[profile], pod, &chosen);
        tally.choose(&feasible);
        excluded.push(anywhere_but(&chosen));
    }
}
