//! Nodes have 64 cores, so the default threshold of 65% admits an expected use of 41.9. A pod counts as 85% of its own.

use super::*;

const OVER: &str = "would exceed the cpu usage threshold";

fn sim(args: &str, nodes: usize) -> Sim {
    let plugin = "name: LoadAwareScheduling";
    let profile = format!(
        "{{plugins: {{multiPoint: {{enabled: [{{{plugin}}}]}}}}, pluginConfig: [{{{plugin}, args: {{{args}}}}}]}}"
    );
    Sim::with_profile(&profile).nodes(nodes, 8)
}

fn cores(pod: PodDef, cpus: i64) -> PodDef {
    PodDef { cpus, ..pod }
}

#[test]
fn neither_a_gang_nor_a_burst_piles_onto_the_node_that_reported_idle() {
    for as_gang in [true, false] {
        let mut sim = sim("", 2);
        sim.report_load("n0", 0, &[]);
        sim.report_load("n1", 20, &[]);
        let members: Vec<_> = if as_gang { gang("g", 6, 0).collect() } else { pods("g", 6).collect() };
        sim.create(members.into_iter().map(|pod| cores(pod, 10)));
        sim.create([cores(pod("late", 0), 10)]);
        sim.settle();
        assert_eq!(nodes_of(&sim, "g"), "n0 n0 n0 n0 n1 n1");
        assert_eq!(sim.reason("late"), format!("no node fits: 2 nodes {OVER}"));
    }
}

#[test]
fn a_new_report_wakes_a_gang_once_all_of_it_fits() {
    let mut sim = sim("", 1);
    sim.report_load("n0", 40, &[]);
    sim.create(gang("g", 2, 0).map(|pod| cores(pod, 10)));
    sim.settle();
    sim.report_load("n0", 30, &[]);
    sim.settle();
    assert_eq!(sim.reason("g"), format!("gang ml/g needs 2 pods, 1 fit: 1 node {OVER}"));
    sim.report_load("n0", 24, &[]);
    sim.decide();
    assert_eq!(sim.writes.len(), 2);
}

#[test]
fn an_estimate_stands_until_a_report_has_had_time_to_show_the_pod() {
    let mut sim = sim("", 1);
    sim.report_load("n0", 0, &[]);
    sim.create([cores(pod("first", 0), 40)]);
    sim.create([cores(pod("second", 0), 20)]);
    sim.settle();
    sim.report_load("n0", 1, &[("first", 1)]);
    sim.run_for(minutes(1));
    assert_eq!((sim.bound("first"), sim.bound("second")), (1, 0));
    sim.report_load("n0", 1, &[("first", 1)]);
    sim.settle();
    assert_eq!(sim.bound("second"), 1);
}

#[test]
fn a_report_expires_with_no_event_and_the_arguments_say_what_follows() {
    for (args, cores_in_use, bound) in [
        ("", 0, 0),
        ("enableScheduleWhenNodeMetricsExpired: true", 60, 1),
        ("filterExpiredNodeMetrics: false", 60, 0),
        ("filterExpiredNodeMetrics: false", 0, 1),
    ] {
        let mut sim = sim(args, 1);
        sim.report_load("n0", cores_in_use, &[]);
        sim.run_for(minutes(if cores_in_use == 0 { 3 } else { 2 }));
        sim.create([cores(pod("p", 0), 1)]);
        sim.run_for(minutes(1));
        assert_eq!(sim.bound("p"), bound, "{args}");
        if args.is_empty() {
            assert_eq!(sim.reason("p"), "no node fits: 1 node has an expired NodeMetric");
        }
        sim.assert_quiet();
        assert_eq!(sim.core.overview().stats().missed_wakeups, 0);
    }
}

#[test]
fn nobody_is_evicted_for_a_node_that_would_still_be_too_busy() {
    for (cores_in_use, victims) in [(40, ""), (10, "low")] {
        let mut sim = sim("", 1);
        sim.create([cores(pod("low", 8), 40).on("n0")]);
        sim.run_for(minutes(2));
        sim.report_load("n0", cores_in_use, &[("low", cores_in_use)]);
        sim.create([PodDef { priority: 10, ..cores(pod("high", 8), 20) }]);
        sim.settle();
        assert_eq!(sim.terminating(), victims);
    }
}

#[test]
fn a_report_with_an_illegal_figure_leaves_the_last_good_one_in_force() {
    let mut sim = sim("filterExpiredNodeMetrics: false", 1);
    sim.report_load("n0", 60, &[]);
    sim.report_load("n0", 60, &[("other", -1)]);
    sim.create([cores(pod("p", 0), 1)]);
    sim.settle();
    assert_eq!(sim.reason("p"), format!("no node fits: 1 node {OVER}"));
}

#[test]
fn a_busy_report_does_not_call_off_a_start() {
    let mut sim = sim("", 1);
    sim.create(gang("g", 2, 1).map(|pod| cores(pod, 10)));
    sim.decide();
    sim.report_load("n0", 64, &[]);
    sim.set_node(node("n0", 7));
    sim.settle();
    assert!(sim.bound("g") == 2 && !sim.log.iter().any(|effect| matches!(effect, Effect::CancelBind(_))));
}

#[test]
fn a_busy_cluster_is_not_called_too_small() {
    let mut sim = sim("", 1);
    sim.report_load("n0", 64, &[]);
    sim.create(gang("g", 2, 1).map(|pod| cores(pod, 10)));
    sim.settle();
    let why = serde_json::to_string(&sim.why("g")).unwrap();
    assert!(
        why.contains(&format!("there is room, but 1 node {OVER}")) && !why.contains(r#""neverFits":true"#),
        "{why}"
    );
}

/// The sums are kept as pods and reports come and go. A scheduler that starts afresh must arrive at the same.
#[test]
fn the_running_sums_equal_a_rebuild_after_random_changes() {
    for seed in 0..40 {
        let (mut random, mut sim) =
            (fastrand::Rng::with_seed(seed), sim("prodUsageThresholds: {cpu: 60}", 3));
        for step in 0..30 {
            let (name, some_pod) = (format!("n{}", random.usize(..3)), format!("p{}", random.usize(..=step)));
            match random.u8(..8) {
                0..=2 => {
                    let priority = [0, 5000, 9000][random.usize(..3)];
                    sim.create([PodDef {
                        priority,
                        ..cores(pod(&format!("p{step}"), random.i64(0..4)), random.i64(0..20))
                    }]);
                }
                3..=5 => {
                    let names: Vec<_> =
                        (0..step).filter(|_| random.bool()).map(|index| format!("p{index}")).collect();
                    let used: Vec<_> = names.iter().map(|name| (name.as_str(), random.i64(0..15))).collect();
                    sim.report_load(&name, random.i64(0..50), &used);
                }
                6 => sim.delete(&some_pod),
                _ if random.bool() => sim.delete_node(&name),
                _ => sim.set_node(node(&name, 8)),
            }
            sim.run_for(Duration::from_secs(random.u64(0..40)));
            sim.reap();
        }
        sim.settle();
        assert_eq!(sim.core.overview().stats().missed_wakeups, 0, "seed {seed}");
        let running = inside::load_sums(&sim.core);
        sim.restart();
        assert_eq!(running, inside::load_sums(&sim.core), "seed {seed}");
    }
}
