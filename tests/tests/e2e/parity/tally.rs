//! What a sample has exercised, going by kube-scheduler's answers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use lockstep_tests::*;

use super::nodes::{OLD_ZONE, REGION};
use super::probe::Scores;
use super::profiles::{Profile, SCORES};
use super::world::World;

/// Each filter, with a part of each reason that it gives.
const FILTERS: [(&str, &[&str]); 11] = [
    ("NodeUnschedulable", &["were unschedulable"]),
    ("TaintToleration", &["untolerated taint"]),
    ("NodeAffinity", &["Pod's node affinity/selector", "scheduler-enforced node affinity"]),
    ("NodePorts", &["free ports"]),
    ("NodeResourcesFit", &["Insufficient", "Too many pods"]),
    ("VolumeRestrictions", &["no available disk", "ReadWriteOncePod"]),
    ("NodeVolumeLimits", &["max volume count"]),
    (
        "VolumeBinding",
        &[
            "PersistentVolume's node affinity",
            "available persistent volumes",
            "enough free storage",
            "unbound immediate",
        ],
    ),
    ("VolumeZone", &["no available volume zone"]),
    ("PodTopologySpread", &["(missing required label)", "topology spread constraints"]),
    (
        "InterPodAffinity",
        &["pod affinity rules", "match pod anti-affinity rules", "existing pods anti-affinity"],
    ),
];

#[derive(Default)]
pub(super) struct Tally {
    pub verdicts: usize,
    feasible: usize,
    /// Choices among nodes whose total scores were not all equal.
    choices: usize,
    accepted: BTreeMap<&'static str, usize>,
    /// By reason.
    rejected: BTreeMap<&'static str, usize>,
    /// For each score, the choices in which it told nodes apart.
    scored: BTreeMap<&'static str, usize>,
}

impl Tally {
    /// An acceptance counts for the filters that had something to check.
    pub(super) fn accept(&mut self, world: &World, profile: &Profile, pod: &Value, node: &str) {
        self.feasible += 1;
        for (filter, _) in FILTERS {
            if !profile.filters_off.contains(&filter) && concerns(filter, world, pod, node) {
                *self.accepted.entry(filter).or_default() += 1;
            }
        }
    }

    /// Reads "0/9 nodes are available: 2 Insufficient cpu, 7 node(s) …". A reason without a count holds for all.
    pub(super) fn reject(&mut self, message: &str, nodes: usize) {
        let causes = message.split_once(": ").map_or("", |(_, causes)| causes);
        for cause in causes.split(", ").filter(|cause| !cause.contains("probe.test/")) {
            let count = cause.split(' ').next().and_then(|word| word.parse().ok()).unwrap_or(nodes);
            let mut reasons = FILTERS.iter().flat_map(|(_, reasons)| *reasons);
            if let Some(reason) = reasons.find(|reason| cause.contains(**reason)) {
                *self.rejected.entry(reason).or_default() += count;
            }
        }
    }

    pub(super) fn choose(&mut self, nodes: &BTreeMap<String, Scores>) {
        let varies =
            |score: &dyn Fn(&Scores) -> i64| nodes.values().map(score).collect::<BTreeSet<_>>().len() > 1;
        self.choices += usize::from(varies(&|scores| scores.values().sum()));
        for plugin in SCORES {
            *self.scored.entry(plugin).or_default() += usize::from(varies(&|scores| count(scores, plugin)));
        }
    }

    /// The filters that did not both accept and reject, and the scores that never mattered.
    pub(super) fn gaps(&self) -> Vec<&'static str> {
        let filters = FILTERS.into_iter().filter(|(filter, reasons)| {
            count(&self.accepted, filter) == 0
                || reasons.iter().all(|reason| count(&self.rejected, reason) == 0)
        });
        let scores = SCORES.into_iter().filter(|plugin| count(&self.scored, plugin) == 0);
        filters.map(|(filter, _)| filter).chain(scores).collect()
    }
}

fn count<K: Ord + std::borrow::Borrow<str>, V: Copy + Default>(counts: &BTreeMap<K, V>, key: &str) -> V {
    counts.get(key).copied().unwrap_or_default()
}

fn concerns(filter: &str, world: &World, pod: &Value, node: &str) -> bool {
    let has = |value: &Value, words: &[&str]| words.iter().any(|word| value.to_string().contains(word));
    let is_named = |object: &&Value| object["metadata"]["name"] == node;
    let node_spec = &world.nodes.iter().find(is_named).expect("a node of this world")["spec"];
    let (spec, claims) = (&pod["spec"], world.storage.claims_of(pod));
    let volumes = || claims.iter().filter_map(|(_, volume)| *volume);
    let requires = |kind: &str| has(&spec["affinity"][kind], &["requiredDuring"]);
    match filter {
        "NodeUnschedulable" => node_spec["unschedulable"] == true,
        "TaintToleration" => has(node_spec, &["\"NoSchedule", "NoExecute"]),
        "NodeAffinity" => spec["nodeSelector"].is_object() || requires("nodeAffinity"),
        "NodePorts" => has(&spec["containers"], &["\"hostPort\":80", "\"hostPort\":443"]),
        "NodeResourcesFit" => true,
        "VolumeRestrictions" => {
            has(&spec["volumes"], &["readOnly"]) || claims.iter().any(|(claim, _)| has(claim, &["OncePod"]))
        }
        "NodeVolumeLimits" => {
            let drivers =
                world.storage.objects.iter().filter(is_named).map(|limits| &limits["spec"]["drivers"]);
            let mut limited =
                drivers.filter_map(Value::as_array).flatten().filter(|driver| has(driver, &["count"]));
            limited.any(|driver| volumes().any(|volume| volume["spec"]["csi"]["driver"] == driver["name"]))
        }
        "VolumeBinding" => !claims.is_empty() || has(&spec["volumes"], &["ephemeral"]),
        "VolumeZone" => volumes().any(|volume| has(&volume["metadata"], &[ZONE, OLD_ZONE, REGION])),
        "PodTopologySpread" => has(&spec["topologySpreadConstraints"], &["DoNotSchedule"]),
        "InterPodAffinity" => requires("podAffinity") || requires("podAntiAffinity"),
        other => unreachable!("{other} is no filter"),
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { verdicts, feasible, choices, .. } = self;
        writeln!(
            f,
            "{verdicts} verdicts, {feasible} of them feasible; {choices} choices among unequal nodes"
        )?;
        writeln!(f, "{:<20} {:>8} {:>8}", "filter", "accepted", "rejected")?;
        for (filter, reasons) in FILTERS {
            let rejected: usize = reasons.iter().map(|reason| count(&self.rejected, reason)).sum();
            let each: Vec<_> =
                reasons.iter().map(|reason| format!("{} {reason}", count(&self.rejected, reason))).collect();
            writeln!(
                f,
                "{filter:<20} {:>8} {rejected:>8}  {}",
                count(&self.accepted, filter),
                each.join(", ")
            )?;
        }
        writeln!(f, "{:<32} told nodes apart", "score")?;
        SCORES.iter().try_for_each(|plugin| writeln!(f, "{plugin:<32} {:>8}", count(&self.scored, plugin)))
    }
}
