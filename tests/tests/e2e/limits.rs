//! What is past a limit gets a clear refusal from a scheduler that has little memory and CPU time to spend on it.

#![cfg(target_os = "linux")]

use lockstep_tests::*;

/// The kernel ends it beyond either cap.
fn capped_scheduler(lab: &Lab, cpu_seconds: u32) -> Launch {
    Launch::new("prlimit")
        .flag("data", 256 << 20)
        .flag("cpu", cpu_seconds)
        .args([workspace_binary("koord-scheduler")])
        .flag("kubeconfig", lab.kubeconfig().display())
        .flag("leader-elect", false)
        .serving()
}

#[test]
fn a_config_that_is_too_large_or_deep_stops_the_start() {
    let lab = Lab::new();
    let with = |text: String| capped_scheduler(&lab, 5).file("config", text);
    let doubling = |level: usize| format!("k{level}: &k{level} [*k{0}, *k{0}]\n", level - 1);
    let too_large = "larger than the limit of 1048576 bytes";
    for (launch, complaint) in [
        (with(scheduler_config(json!({})) + &" ".repeat(1 << 20)), too_large),
        (capped_scheduler(&lab, 5).flag("config", "/dev/zero"), too_large),
        (with("- ".repeat(500_000)), "depth"),
        (with("{a: ".repeat(33) + &"}".repeat(33)), "depth"),
        (with("k0: &k0 [a, a]\n".to_owned() + &(1..30).map(doubling).collect::<String>()), "invalid YAML"),
    ] {
        let scheduler = launch.start();
        assert_eq!(scheduler.wait_exit().code(), Some(1));
        assert!(scheduler.log().contains(complaint), "no {complaint:?}");
    }
}

#[test]
fn a_groups_annotation_that_is_too_long_or_deep_holds_only_its_gang() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    let _scheduler = Scheduler::start(capped_scheduler(&lab, 10));
    let listing = |count: usize| json!((0..count).map(|index| format!("ml/g{index}")).collect::<Vec<_>>());
    // The API server allows 256 KiB of annotations.
    for (name, groups, reason) in [
        ("most", listing(1000).to_string(), "waits for gang ml/g0"),
        ("more", listing(1001).to_string(), "lists 1001 gangs, but may list at most 1000"),
        ("huge", listing(20_000).to_string(), "lists 20000 gangs, but may list at most 1000"),
        ("deep", "[".repeat(250_000), "must be a JSON list"),
    ] {
        let member = gang(name, 1).setting("groups", &groups);
        lab.create(&member);
        lab.wait_pending(&member, reason);
        assert!(lab.states(&member)[0].waiting_reason().unwrap().len() < 1024);
    }
    let sound = gang("sound", 2);
    lab.create(&sound);
    lab.wait_bound(&sound);
}
