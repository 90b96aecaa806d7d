//! The throughput case again, with a constraint between the members of each gang.

use std::collections::BTreeMap;

use lockstep_tests::*;

use crate::Options;
use crate::throughput::{GANG_SIZE, Targets, Workload, race};

const ZONES: usize = 5;
const TARGETS: Targets = Targets { least_speed_ratio: 3.0, most_cpu_ratio: None };

pub(crate) fn anti_affinity(options: &Options) -> Vec<String> {
    let mut workload = Workload::new(options, |name, gang| gang.label("app", name).avoiding(name, HOSTNAME));
    workload.audit = |pods| most_of_one_gang(pods, |node| node) == 1;
    println!("The members of a gang must be on different nodes.");
    race(options, &workload, TARGETS)
}

pub(crate) fn spread(options: &Options) -> Vec<String> {
    let mut workload = Workload::new(options, |name, gang| gang.label("app", name).spreading(name, ZONE));
    for (index, node) in workload.nodes.iter_mut().enumerate() {
        node["metadata"]["labels"][ZONE] = format!("zone-{}", index % ZONES).into();
    }
    workload.audit = |pods| most_of_one_gang(pods, |node| node % ZONES) == GANG_SIZE / ZONES;
    println!("The members of a gang must spread evenly over {ZONES} zones.");
    race(options, &workload, TARGETS)
}

/// The most members of one gang in one domain, which is a function of the node's index.
fn most_of_one_gang(pods: &[PodState], domain: fn(usize) -> usize) -> usize {
    let mut counts = BTreeMap::new();
    for pod in pods {
        let index = pod.node.as_ref().and_then(|node| node.strip_prefix("node-")?.parse().ok());
        *counts.entry((&pod.labels["app"], domain(index.expect("a bound pod")))).or_insert(0) += 1;
    }
    counts.into_values().max().unwrap_or(0)
}
