//! One gang of 20,000 pods on 5,000 nodes, and groups at the documented limits, through the core alone.

use std::collections::HashMap;

use lockstep_tests::*;

use crate::Options;
use crate::rig::{Cost, Rig, timed};
use crate::target::judge_step;

const NODES: usize = 5_000;
const PODS: usize = 20_000;
const ZONES: usize = 5;
const MAX_PODS: usize = 100_000;
const MAX_SHAPES: usize = 2_048;
const MAX_GANGS: usize = 1_000;

struct Variant {
    name: &'static str,
    /// The zone of the node with this index.
    zone: fn(usize) -> usize,
    /// The member with this index, from the gang's plain members.
    member: fn(&Pods, usize) -> Value,
    /// Judges the node of each member.
    audit: fn(&[usize]) -> bool,
}

/// There are more pods than nodes, so anti-affinity is within roles. Each needs all nodes of the larger zone.
const ROLES: usize = 5;

const VARIANTS: [Variant; 3] = [
    Variant { name: "plain", zone: |_| 0, member: Pods::manifest, audit: |_| true },
    Variant {
        name: "anti-affinity in one zone",
        zone: |node| usize::from(node % ZONES > 0),
        member: |gang, index| {
            let role = format!("role-{}", index % ROLES);
            let term = json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"role": role}}});
            let apart =
                json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
            gang.clone()
                .label("role", &role)
                .beside("train", ZONE)
                .spec(json!({"affinity": apart}))
                .manifest(index)
        },
        audit: |nodes| {
            let slots = nodes.iter().enumerate().map(|(index, node)| node * ROLES + index % ROLES);
            most(slots) == 1 && nodes.iter().all(|node| node % ZONES > 0)
        },
    },
    Variant {
        name: "spread over zones",
        zone: |node| node % ZONES,
        member: |gang, index| gang.clone().spreading("train", ZONE).manifest(index),
        audit: |nodes| most(nodes.iter().map(|node| node % ZONES)) == nodes.len().div_ceil(ZONES),
    },
];

pub(crate) fn run(options: &Options) -> Vec<String> {
    let node_count = options.shrunk(NODES).next_multiple_of(ZONES);
    println!(
        "A gang of {} pods on {node_count} nodes, from its first pod to its last bind.",
        node_count * PODS / NODES
    );
    println!("{:<28}{:>10}{:>15}{:>14}", "", "CPU", "longest step", "peak memory");
    let mut misses: Vec<_> =
        VARIANTS.iter().filter_map(|variant| measure(variant, node_count).err()).collect();

    let [pods, shapes, gangs] = [MAX_PODS, MAX_SHAPES, MAX_GANGS].map(|count| options.shrunk(count));
    let small = |name: &str, size| gang(name, size).request("cpu", "100m");
    let unlike = |index| small("train", shapes).request("memory", 1000 + index).manifest(index);
    // The first lists all the others, which links them.
    let ids: Vec<_> = (0..gangs).map(|index| format!("ml/part-{index}")).collect();
    let linked = |index| match index {
        0 => small("part-0", 2).groups(&Vec::from_iter(ids.iter().map(String::as_str))).manifests(),
        _ => small(&format!("part-{index}"), 2).manifests(),
    };
    for (name, members) in [
        (format!("{pods} pods"), small("train", pods).manifests()),
        (format!("{shapes} kinds of pod"), (0..shapes).map(unlike).collect()),
        (format!("{gangs} gangs in a group"), (0..gangs).flat_map(linked).collect()),
    ] {
        misses.extend(at_the_limit(&name, members, node_count).err());
    }
    misses
}

fn at_the_limit(name: &str, members: Vec<Value>, node_count: usize) -> Result<(), String> {
    let (mut rig, size) =
        (Rig::new(&scheduler_config(json!({})), &nodes("node", node_count).manifests()), members.len());
    rig.settle();
    rig.cost = Cost::default();
    for pod in members {
        rig.create(pod);
    }
    rig.settle();
    println!("{name:<28}{:>10.2?}{:>15.2?}", rig.cost.total(), rig.cost.longest_step);
    if rig.binds.len() != size {
        return Err(format!("{name}: {} of {size} pods were bound", rig.binds.len()));
    }
    judge_step(name, rig.cost.longest_step)
}

fn measure(variant: &Variant, node_count: usize) -> Result<(), String> {
    let size = node_count * PODS / NODES;
    reset_peak_memory();
    let mut rig = {
        let mut cluster = nodes("node", node_count).gpus(8).manifests();
        for (index, node) in cluster.iter_mut().enumerate() {
            node["metadata"]["labels"][ZONE] = format!("zone-{}", (variant.zone)(index)).into();
        }
        Rig::new(&scheduler_config(json!({})), &cluster)
    };
    let train = gang("train", size).gpus(1).request("cpu", 2).label("app", "train");
    let ((), total) = timed(|| {
        for index in 0..size {
            rig.create((variant.member)(&train, index));
            // The daemon steps between batches of events.
            if index % 100 == 0 || index + 1 == size {
                rig.settle();
            }
        }
    });
    let longest = rig.cost.longest_step;
    let memory = peak_mebibytes().map_or("unknown".into(), |peak| format!("{peak} MiB"));
    println!("{:<28}{total:>10.2?}{longest:>15.2?}{memory:>14}", variant.name);

    let index = |name: &str| {
        name.rsplit_once('-').and_then(|(_, index)| index.parse::<usize>().ok()).expect("an index")
    };
    rig.binds.sort_by_key(|bind| index(&bind.pod.name));
    let placed: Vec<_> = rig.binds.iter().map(|bind| index(&bind.node)).collect();
    if placed.len() != size || rig.core.overview().unconfirmed_binds() > 0 {
        return Err(format!("{}: {} of {size} pods were bound", variant.name, placed.len()));
    }
    let is_sound = most(placed.iter().copied()) <= 8 && (variant.audit)(&placed);
    if !is_sound {
        return Err(format!("{}: the placement breaks a constraint", variant.name));
    }
    judge_step(variant.name, longest)
}

/// How often the commonest value occurs.
fn most(values: impl Iterator<Item = usize>) -> usize {
    let mut counts = HashMap::new();
    for value in values {
        *counts.entry(value).or_insert(0) += 1;
    }
    counts.into_values().max().unwrap_or(0)
}

fn reset_peak_memory() {
    _ = std::fs::write("/proc/self/clear_refs", "5");
}

/// Of the whole process. Only Linux reports it.
fn peak_mebibytes() -> Option<u64> {
    Some(Usage::of(std::process::id())?.peak_memory? >> 20)
}
