//! Groups past the core's limits get a clear refusal, under a cap on memory and CPU time.
//!
//! They have too many pods for a test's API server, so this drives the core. The caps are on the whole process,
//! which is why it is a program of its own.

#![cfg(target_os = "linux")]

use jiff::{SignedDuration, Timestamp};
use lockstep_apis::{config::SchedulerConfig, node::Node, pod::Pod};
use lockstep_coscheduling::{Effect, Event, Scheduler, Source};
use lockstep_tests::*;
use rustix::process::{Resource, Rlimit, setrlimit};

fn decode(pod: &Pods) -> Pod {
    Pod::from_json(&pod.manifest(0).to_string()).unwrap()
}

/// What the members hear, while a plain pod that came after them is bound.
fn refusal(members: impl Iterator<Item = Pod>) -> String {
    let (mut core, start) = (Scheduler::new(&SchedulerConfig::default()), Timestamp::UNIX_EPOCH);
    for node in nodes("n", 1000).manifests() {
        core.handle(Event::Node(Box::new(Node::from_json(&node.to_string()).unwrap())), start);
    }
    for (index, mut pod) in members.chain([decode(&pod("plain"))]).enumerate() {
        pod.object.uid = format!("{index:06}").into();
        core.handle(Event::Pod(Box::new(pod)), start);
    }
    Source::all().for_each(|source| core.handle(Event::Listed(source), start));
    core.handle(Event::Leading(true), start);
    for now in [start, start + SignedDuration::from_secs(5)] {
        while core.next_deadline().is_some_and(|deadline| deadline <= now) {
            core.step(now);
        }
    }
    let (mut bound, mut reason) = (Vec::new(), None);
    for effect in core.take_effects() {
        match effect {
            Effect::Bind(bind) => bound.push(bind.pod.name.to_string()),
            Effect::Condition(condition) => reason = Some(condition.message.to_string()),
            _ => {}
        }
    }
    assert_eq!(bound, ["plain-0"]);
    reason.expect("a reason")
}

#[test]
fn a_group_with_too_many_pods_gangs_or_kinds_of_pod_is_refused() {
    for (resource, cap) in [(Resource::Data, 512 << 20), (Resource::Cpu, 30)] {
        setrlimit(resource, Rlimit { current: Some(cap), maximum: Some(cap) }).unwrap();
    }
    let said = refusal(std::iter::repeat_n(decode(&gang("g", 100_001)), 100_001));
    assert!(said.contains("100001 waiting pods, and Lockstep plans at most 100000"), "{said}");

    let link = |index: usize| decode(&gang(&format!("g{index}"), 1).groups(&[&format!("ml/g{}", index / 2)]));
    let said = refusal((0..1001).map(link));
    assert!(said.contains("1001 gangs, and Lockstep plans at most 1000"), "{said}");

    let said = refusal((1..=2049).map(|bytes| decode(&gang("g", 2049).request("memory", bytes))));
    assert!(said.contains("2049 kinds of pod") && said.contains("at most 2048"), "{said}");
}
