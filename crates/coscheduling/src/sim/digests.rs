//! Digests of what the core does in seeded histories, to show that a change to it changes nothing.
//!
//! `LOCKSTEP_SIM_DIGESTS=FILE LOCKSTEP_SIM_SEEDS=0..5000` and the ignored test `digests` write a line for each
//! history: its seed, a hash of all effects, and a hash of its binds and evictions alone.

use std::{
    cell::RefCell,
    fmt::Write,
    hash::{DefaultHasher, Hash, Hasher},
};

use jiff::Timestamp;
use lockstep_apis::meta::ObjectRef;

use super::histories;
use crate::{Effect, Subject, VolumeWrite};

#[derive(Default)]
struct Digests {
    all: DefaultHasher,
    binds_and_evictions: DefaultHasher,
}

thread_local! {
    static DIGESTS: RefCell<Option<Digests>> = const { RefCell::new(None) };
}

pub(super) fn record(now: Timestamp, effects: &[Effect]) {
    DIGESTS.with_borrow_mut(|digests| {
        let Some(Digests { all, binds_and_evictions }) = digests else { return };
        let time = now.as_nanosecond();
        for effect in effects {
            time.hash(all);
            hash_effect(effect, all);
            if let Effect::Bind(bind) = effect {
                (time, "bind", &bind.pod.name, &bind.node).hash(binds_and_evictions);
            }
            if let Effect::Evict(evict) = effect {
                (time, "evict", &evict.pod.name).hash(binds_and_evictions);
            }
        }
    });
}

fn object(object: &ObjectRef) -> [&str; 3] {
    [&object.namespace, &object.name, &object.uid]
}

fn hash_effect(effect: &Effect, hasher: &mut DefaultHasher) {
    match effect {
        Effect::Bind(bind) => {
            ("bind", object(&bind.pod), &bind.resource_version, &bind.node).hash(hasher);
            (&bind.annotations, &bind.scheduler_name).hash(hasher);
        }
        Effect::Report(report) => {
            ("condition", object(&report.pod), &report.resource_version, &report.message).hash(hasher);
            (&report.nominated_node, &report.scheduler_name).hash(hasher);
            (report.is_transition, report.is_fence, report.is_recount).hash(hasher);
        }
        Effect::Withdraw(uid) => ("cancel condition", uid).hash(hasher),
        Effect::Scheduled(event) => {
            ("scheduled", object(&event.pod), &event.node, &event.scheduler_name).hash(hasher);
            (event.waited, event.attempts).hash(hasher);
        }
        Effect::Warning(warning) => {
            let dialect = match warning.subject {
                Subject::Pod => None,
                Subject::PodGroup(dialect) => Some(dialect as u8),
            };
            ("warning", object(&warning.object), dialect, &warning.scheduler_name).hash(hasher);
            (warning.warning.reason, &warning.warning.message).hash(hasher);
        }
        Effect::Recall(uid) => ("cancel bind", uid).hash(hasher),
        Effect::Volume(VolumeWrite::Bind { volume, resource_version, claim }) => {
            ("bind volume", volume, resource_version, object(claim)).hash(hasher);
        }
        Effect::Volume(VolumeWrite::Provision { claim, resource_version, node }) => {
            ("provision", object(claim), resource_version, node).hash(hasher);
        }
        Effect::Evict(evict) => {
            ("evict", object(&evict.pod), evict.grace, evict.reason, evict.event_reason).hash(hasher);
            (&evict.message, &evict.scheduler_name).hash(hasher);
        }
        Effect::RecallEviction(uid) => ("cancel eviction", uid).hash(hasher),
        Effect::NetworkStatus(status) => ("network", serde_json::to_string(status).unwrap()).hash(hasher),
    }
}

#[test]
#[ignore = "writes the file that LOCKSTEP_SIM_DIGESTS names"]
fn digests() {
    let path = std::env::var("LOCKSTEP_SIM_DIGESTS").expect("LOCKSTEP_SIM_DIGESTS names the file to write");
    let mut lines = String::new();
    for seed in histories::seeds() {
        DIGESTS.set(Some(Digests::default()));
        let verdict = if histories::run(seed).is_some() { "" } else { " failed" };
        let Digests { all, binds_and_evictions } = DIGESTS.take().unwrap();
        writeln!(lines, "{seed} {:016x} {:016x}{verdict}", all.finish(), binds_and_evictions.finish())
            .unwrap();
    }
    std::fs::write(path, lines).unwrap();
}
