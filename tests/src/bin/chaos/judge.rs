//! Finds broken guarantees in a history of pods, with arithmetic of its own.
//!
//! The scheduler acts on an earlier version than the one at which its write lands. Each rule allows for that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::model::{Change, Gang, Gpus, Model, Stage};

/// How long after its plan was dropped an eviction may still land: the longest fault, and then a watch's backoff.
const LATEST_EVICTION: Duration = Duration::from_secs(15);

pub(crate) struct Judge {
    model: Model,
    /// The preemptors that would have fitted without the gangs of lower priority, at some version so far.
    feasible: BTreeSet<String>,
    /// For each preemptor, when its first eviction was seen, and the GPUs that were free then.
    first_evictions: BTreeMap<String, (Instant, Gpus)>,
    broken: Vec<String>,
}

impl Judge {
    pub(crate) fn new(capacity: Gpus) -> Self {
        let model = Model { capacity, gangs: BTreeMap::new() };
        Self { model, feasible: BTreeSet::new(), first_evictions: BTreeMap::new(), broken: Vec::new() }
    }

    pub(crate) fn observe(&mut self, change: &Change) {
        let Change { version, pod, .. } = change;
        let known = self.model.gangs.get(&change.gang);
        let was_bound = known.is_some_and(|gang| gang.bound.contains(pod));
        let was_evicted = known.is_some_and(|gang| gang.evicted.contains(pod));
        self.model.apply(change);

        if !was_bound && let Some(node) = &change.node {
            for fault in self.check_bind(change, node) {
                self.broken.push(format!("at version {version}, the bind of {pod} to {node} {fault}"));
            }
        }
        if !was_evicted && let Stage::Evicted(preemptor) = &change.stage {
            if let Err(fault) = self.check_eviction(change, preemptor) {
                self.broken.push(format!("at version {version}, {pod} was evicted for {preemptor}, {fault}"));
            }
            self.first_evictions.entry(preemptor.clone()).or_insert_with(|| (change.seen, self.model.free()));
        }
        for (name, gang) in &self.model.gangs {
            if self.could_preempt(gang) {
                self.feasible.insert(name.clone());
            }
        }
    }

    fn could_preempt(&self, gang: &Gang) -> bool {
        gang.spec.may_preempt
            && gang.waits()
            && gang.is_complete()
            && gang.rest_fits(&self.model.free_for(gang))
    }

    /// The model already has the bind.
    fn check_bind(&self, change: &Change, node: &str) -> Vec<String> {
        let (gang, free) = (&self.model.gangs[&change.gang], self.model.free());
        let mut faults = Vec::new();
        if free[node] < 0 {
            faults.push(format!("overfilled it by {} GPUs", -free[node]));
        }
        if !gang.is_complete() {
            faults.push("came before its gang's last pod".to_owned());
        }
        if gang.bound.len() == 1 && gang.waits() && !gang.rest_fits(&free) {
            faults.push("began a gang whose rest does not fit".to_owned());
        }

        let fitted_until_now = |other: &Gang, after: &Gpus| {
            let mut before = after.clone();
            before.insert(node.to_owned(), after[node] + gang.spec.gpus);
            other.rest_fits(&before) && !other.rest_fits(after)
        };
        for (name, other) in &self.model.gangs {
            if *name == change.gang || !other.waits() {
                continue;
            }
            if !other.bound.is_empty() && fitted_until_now(other, &free) {
                faults.push(format!("took the GPUs of {name}, which is partly bound"));
            }
            let Some((since, free_then)) = self.first_evictions.get(name) else { continue };
            // A gang whose pods did not fit on this node at the first eviction was planned after the hold began.
            let pods_here = gang.running.values().filter(|it| *it == node).count() as i64;
            let is_later = gang.first_bind > Some(*since) && pods_here * gang.spec.gpus > free_then[node];
            // A hold yields to an interrupted start.
            let must_yield = gang.spec.priority < other.spec.priority && gang.commits.len() <= 1;
            if is_later
                && must_yield
                && !gang.is_ending
                && fitted_until_now(other, &self.model.free_without(|it| it.is_ending))
            {
                faults.push(format!("took the GPUs that were freed for {name}"));
            }
        }
        faults
    }

    /// An eviction needs a preemptor with a complete plan that still stands.
    fn check_eviction(&self, change: &Change, name: &str) -> Result<(), &'static str> {
        let preemptor = self.model.gangs.get(name).ok_or("which is no gang")?;
        if !preemptor.spec.may_preempt || preemptor.spec.priority <= change.spec.priority {
            return Err("which may not preempt it");
        }
        if !self.feasible.contains(name) {
            return Err("which could not have started whole");
        }
        if let Some(end) = preemptor.waited_until {
            let started_later = self.model.gangs[&change.gang].first_bind.is_some_and(|start| start > end);
            if started_later || change.seen > end + LATEST_EVICTION {
                return Err("which no longer waited");
            }
        }
        Ok(())
    }

    /// What must never happen, and did.
    pub(crate) fn broken(&self) -> &[String] {
        &self.broken
    }

    /// What the scheduler has yet to do once faults stop, although no gang ends by itself.
    pub(crate) fn unsettled(&self, submitted: usize) -> Vec<String> {
        let mut findings = self.not_started(&self.model.free());
        if self.model.gangs.len() < submitted {
            findings.push("the history is incomplete".to_owned());
        }
        findings
    }

    /// What it has yet to do once the running gangs have ended too.
    pub(crate) fn unfinished(&self) -> Vec<String> {
        self.not_started(&self.model.capacity)
    }

    fn not_started(&self, free: &Gpus) -> Vec<String> {
        let mut findings = Vec::new();
        for (name, gang) in self.model.gangs.iter().filter(|(_, gang)| gang.waits()) {
            if !gang.bound.is_empty() {
                findings.push(format!("{name} stays partly bound, and lacks {} pods", gang.missing()));
            } else if gang.rest_fits(free) {
                findings.push(format!("{name} fits, but has not started"));
            } else if self.could_preempt(gang) {
                findings.push(format!("{name} could preempt, but has not started"));
            }
        }
        findings
    }

    pub(crate) fn gang(&self, name: &str) -> Option<&Gang> {
        self.model.gangs.get(name)
    }

    pub(crate) fn summary(&self) -> String {
        let gangs = || self.model.gangs.values();
        let started = || gangs().filter(|gang| gang.missing() == 0);
        let longest_start = started().filter_map(|gang| Some(gang.waited_until? - gang.first_bind?)).max();
        format!(
            "{} binds. Of {} gangs, {} started; the rest were deleted or cannot fit.\n\
             {} starts took more than one commit. The longest took {:.1} s from first bind to last.\n\
             {} pods were evicted, for {} preemptors.",
            gangs().map(|gang| gang.bound.len()).sum::<usize>(),
            gangs().count(),
            started().count(),
            gangs().filter(|gang| gang.commits.len() > 1).count(),
            longest_start.unwrap_or_default().as_secs_f64(),
            gangs().map(|gang| gang.evicted.len()).sum::<usize>(),
            self.first_evictions.len(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Spec;

    /// One node has three GPUs. A gang is a letter and has two pods of one GPU. Capitals preempt the others, and the
    /// pods of `Z` ask for two GPUs. A step is a pod, and then `+` to bind it, `-` to end it, `x` to delete it unbound,
    /// or a gang to evict it for. Steps are a second apart, and `...` lets a minute pass.
    fn after(steps: &str) -> Judge {
        let mut judge = Judge::new([("n".to_owned(), 3)].into());
        let mut seen = Instant::now();
        for step in steps.split(' ') {
            if step == "..." {
                seen += Duration::from_secs(60);
                continue;
            }
            seen += Duration::from_secs(1);
            let (pod, action) = step.split_at(2);
            let may_preempt = pod.starts_with(char::is_uppercase);
            let gpus = if pod.starts_with('Z') { 2 } else { 1 };
            judge.observe(&Change {
                version: "1".into(),
                seen,
                pod: pod.into(),
                gang: pod[..1].into(),
                spec: Spec { size: 2, gpus, priority: may_preempt.into(), may_preempt },
                node: if matches!(action, "" | "x") { None } else { Some("n".into()) },
                commit: None,
                stage: match action {
                    "" | "+" => Stage::Live,
                    "-" | "x" => Stage::Gone,
                    preemptor => Stage::Evicted(preemptor.into()),
                },
            });
        }
        judge
    }

    #[test]
    fn sound_histories_pass() {
        for steps in [
            "a0 a1 b0 b1 a0+ a1+ a1+ a0- b0+ b1+ a1-",
            "a0 a1 a0+ a1+ P0 P1 a0P a1P a0- a1- P0+ P1+",
            // The second eviction was on its way when the preemptor was deleted.
            "a0 a1 a0+ a1+ P0 P1 a0P P0x a1P",
        ] {
            let judge = after(steps);
            assert_eq!(
                [judge.broken(), &judge.unsettled(2), &judge.unfinished()].concat(),
                [""; 0],
                "{steps}"
            );
        }
    }

    #[test]
    fn each_broken_guarantee_is_found() {
        for (steps, finding) in [
            ("a0 a1 b0 b1 a0+ a1+ b0+ b1+", "b1 to n overfilled it by 1"),
            ("a0 a0+", "before its gang's last pod"),
            ("a0 a1 b0 b1 a0+ a1+ b0+", "b0 to n began a gang whose rest does not fit"),
            ("a0 a1 b0 b1 a0+ b0+ b1+", "b1 to n took the GPUs of a"),
            ("a0 a1 a0+", "a stays partly bound"),
            ("a0 a1", "a fits, but has not started"),
            ("a0 a1 a0+ a1+ P0 P1", "P could preempt, but has not started"),
            ("a0 a1 a0+ a1+ a0P", "for P, which is no gang"),
            ("a0 a1 a0+ a1+ b0 b1 a0b", "for b, which may not preempt it"),
            ("P0 P1 P0+ P1+ Q0 Q1 P0Q", "for Q, which may not preempt it"),
            ("a0 a1 a0+ a1+ P0 a0P", "for P, which could not have started whole"),
            ("a0 a1 a0+ a1+ Z0 Z1 a0Z", "for Z, which could not have started whole"),
            ("a0 a1 a0+ a1+ P0 P1 P0x ... a0P", "for P, which no longer waited"),
            ("P0 P1 P0x a0 a1 a0+ a1+ a0P", "for P, which no longer waited"),
            (
                "a0 a1 a0+ a1+ P0 P1 b0 b1 a0P a1P a0- a1- b0+ b1+",
                "b1 to n took the GPUs that were freed for P",
            ),
        ] {
            let judge = after(steps);
            let findings = [judge.broken(), &judge.unsettled(1)].concat().join("\n");
            assert!(findings.contains(finding), "{steps}: {findings}");
        }
        let queued = after("a0 a1 b0 b1 a0+ a1+");
        assert_eq!((queued.unsettled(2).len(), queued.unfinished().len()), (0, 1));
    }
}
