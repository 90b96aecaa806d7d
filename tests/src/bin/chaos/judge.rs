//! Finds broken promises in a history of pods. A gang's members are equal and ask only for GPUs, so what fits is exact.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// One pod as of one version.
#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub version: String,
    pub pod: String,
    pub gang: String,
    pub size: i64,
    pub gpus: i64,
    pub node: Option<String>,
    /// A start with several was interrupted.
    pub commit: Option<String>,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    Live,
    Terminating,
    /// It takes no room any more.
    Gone,
}

#[derive(Default)]
struct Gang {
    size: i64,
    gpus: i64,
    created: BTreeSet<String>,
    bound: BTreeSet<String>,
    commits: BTreeSet<String>,
    first_bind: Option<Instant>,
    /// Its owner has begun to remove it, so nothing more is owed to it.
    is_ending: bool,
}

impl Gang {
    fn missing(&self) -> i64 {
        self.size - self.bound.len() as i64
    }

    fn waits(&self) -> bool {
        !self.is_ending && self.missing() > 0
    }

    fn is_partly_bound(&self) -> bool {
        self.waits() && !self.bound.is_empty()
    }

    fn rest_fits(&self, room: &BTreeMap<String, i64>) -> bool {
        room.values().map(|gpus| gpus.max(&0) / self.gpus).sum::<i64>() >= self.missing()
    }
}

#[derive(Default)]
pub(crate) struct Judge {
    capacity: BTreeMap<String, i64>,
    free: BTreeMap<String, i64>,
    taking_room: BTreeSet<String>,
    gangs: BTreeMap<String, Gang>,
    changes: usize,
    longest_start: Duration,
    broken: Vec<String>,
}

impl Judge {
    pub(crate) fn new(capacity: BTreeMap<String, i64>) -> Self {
        Self { free: capacity.clone(), capacity, ..Self::default() }
    }

    pub(crate) fn observe(&mut self, change: Change) {
        self.changes += 1;
        let gang = self.gangs.entry(change.gang.clone()).or_default();
        (gang.size, gang.gpus) = (change.size, change.gpus);
        gang.created.insert(change.pod.clone());
        gang.is_ending |= change.stage != Stage::Live;
        let Some(node) = &change.node else { return };
        if !gang.bound.contains(&change.pod) {
            self.bind(&change, node);
        }
        if change.stage == Stage::Gone && self.taking_room.remove(&change.pod) {
            *self.free.entry(node.clone()).or_default() += change.gpus;
        }
    }

    fn bind(&mut self, Change { version, pod, gang, gpus, commit, .. }: &Change, node: &str) {
        let room_before = self.free.clone();
        let mut faults = Vec::new();
        self.taking_room.insert(pod.clone());
        let free = self.free.entry(node.to_owned()).or_default();
        *free -= gpus;
        if *free < 0 {
            faults.push(format!("overfilled it by {} GPUs", -*free));
        }

        let own = self.gangs.entry(gang.clone()).or_default();
        own.bound.insert(pod.clone());
        own.commits.extend(commit.clone());
        self.longest_start =
            self.longest_start.max(own.first_bind.get_or_insert_with(Instant::now).elapsed());
        if (own.created.len() as i64) < own.size {
            faults.push("came before its gang's last pod".to_owned());
        }
        if own.bound.len() == 1 && own.waits() && !own.rest_fits(&self.free) {
            faults.push("began a gang whose rest does not fit".to_owned());
        }
        let describe = |fault| format!("at version {version}, the bind of {pod} to {node} {fault}");
        self.broken.extend(faults.into_iter().map(describe));

        for (name, other) in self.gangs.iter().filter(|(name, it)| *name != gang && it.is_partly_bound()) {
            if other.rest_fits(&room_before) && !other.rest_fits(&self.free) {
                self.broken.push(describe(format!("took the room of {name}, which is partly bound")));
            }
        }
    }

    /// What must never happen, and did.
    pub(crate) fn broken(&self) -> &[String] {
        &self.broken
    }

    /// What must pass once faults stop, although no gang ends.
    pub(crate) fn unsettled(&self, gangs: usize) -> Vec<String> {
        let unseen = (self.gangs.len() < gangs).then(|| "the history is incomplete".to_owned());
        self.owed(&self.free).chain(unseen).collect()
    }

    /// What must pass once gangs have ended too.
    pub(crate) fn unfinished(&self) -> Vec<String> {
        self.owed(&self.capacity).collect()
    }

    fn owed(&self, room: &BTreeMap<String, i64>) -> impl Iterator<Item = String> {
        self.gangs.iter().filter_map(|(name, gang)| match gang.bound.len() {
            _ if !gang.waits() => None,
            0 => gang.rest_fits(room).then(|| format!("{name} fits, but has not started")),
            bound => Some(format!("{name} stays partly bound, with {bound} of {} pods", gang.size)),
        })
    }

    pub(crate) fn bound(&self, gang: &str) -> usize {
        self.gangs.get(gang).map_or(0, |gang| gang.bound.len())
    }

    pub(crate) fn summary(&self) -> String {
        let count = |wanted: fn(&Gang) -> bool| self.gangs.values().filter(|gang| wanted(gang)).count();
        format!(
            "{} changes to pods, with {} binds. Of {} gangs, {} started; the rest were withdrawn or cannot fit.\n\
             {} starts took more than one commit. The longest took {:.1} s from first bind to last.",
            self.changes,
            self.gangs.values().map(|gang| gang.bound.len()).sum::<usize>(),
            self.gangs.len(),
            count(|gang| gang.missing() == 0),
            count(|gang| gang.commits.len() > 1),
            self.longest_start.as_secs_f64(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One node has three GPUs, and gangs two pods of one. A step is a pod, then `+` to bind it or `-` to end it.
    fn after(steps: &str) -> Judge {
        let mut judge = Judge::new([("n".to_owned(), 3)].into());
        for step in steps.split(' ') {
            judge.observe(Change {
                version: "1".into(),
                pod: step[..2].into(),
                gang: step[..1].into(),
                size: 2,
                gpus: 1,
                node: (step.len() > 2).then(|| "n".into()),
                commit: None,
                stage: if step.ends_with('-') { Stage::Gone } else { Stage::Live },
            });
        }
        judge
    }

    #[test]
    fn gangs_that_take_turns_pass() {
        let judge = after("a0 a1 b0 b1 a0+ a1+ a1+ a0- b0+ b1+ a1-");
        assert_eq!((judge.broken(), judge.unsettled(2), judge.unfinished()), (&[][..], vec![], vec![]));
    }

    #[test]
    fn each_broken_promise_is_found() {
        for (steps, finding) in [
            ("a0 a1 b0 b1 a0+ a1+ b0+ b1+", "b1 to n overfilled it by 1"),
            ("a0 a0+", "before its gang's last pod"),
            ("a0 a1 b0 b1 a0+ a1+ b0+", "b0 to n began a gang whose rest does not fit"),
            ("a0 a1 b0 b1 a0+ b0+ b1+", "b1 to n took the room of a"),
            ("a0 a1 a0+", "a stays partly bound"),
            ("a0 a1", "a fits, but has not started"),
        ] {
            let judge = after(steps);
            let findings = [judge.broken(), &judge.unsettled(1)].concat().join("\n");
            assert!(findings.contains(finding), "{steps}: {findings}");
        }
        let queued = after("a0 a1 b0 b1 a0+ a1+");
        assert_eq!((queued.unsettled(2).len(), queued.unfinished().len()), (0, 1));
    }
}
