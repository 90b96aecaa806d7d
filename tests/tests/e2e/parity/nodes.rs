//! Random nodes, and random ways to select them.

use lockstep_tests::*;

use super::dice::{Dice, pruned};

pub(super) const REGION: &str = "topology.kubernetes.io/region";
pub(super) const OLD_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
pub(super) const RACK: &str = "example.com/rack";
pub(super) const ZONES: [&str; 3] = ["a", "b", "c"];
pub(super) const WIDGET: &str = "example.com/widget";
pub(super) const HUGE_PAGES: &str = "hugepages-2Mi";
pub(super) const TAINTS: [&str; 3] = ["dedicated", "spot", "draining"];
pub(super) const EFFECTS: [&str; 5] =
    ["NoSchedule", "NoExecute", "PreferNoSchedule", "PreferNoSchedule", "PreferNoSchedule"];
const DISKS: [&str; 3] = ["ssd", "hdd", "nvme"];

/// Names, and the size in MiB. An image has one size everywhere, since kube-scheduler keeps the first that it sees.
const IMAGES: [(&[&str], u64); 5] = [
    (&["train:latest", "train@sha256:1111"], 1900),
    (&["serve:v2"], 700),
    (&["example.com:5000/tools:latest"], 350),
    (&["tiny:latest"], 10),
    (&["huge:v1"], 9000),
];

/// A resource that every node but this one offers, so that a pod which requests it stays off that node.
pub(super) fn anywhere_but(node: &str) -> String {
    format!("probe.test/not-{node}")
}

/// A resource that only this node offers.
pub(super) fn nowhere_but(node: &str) -> String {
    format!("probe.test/only-{node}")
}

pub(super) fn node(dice: &Dice, name: &str, all: &[String]) -> Value {
    let mut allocatable = json!({
        "cpu": dice.pick(&["6", "7500m", "12", "16", "24", "32"]),
        "memory": dice.pick(&["8Gi", "15000M", "24Gi", "32Gi", "64Gi"]),
        "pods": if dice.chance(8) { dice.roll(2..=6) } else { 110 },
        "ephemeral-storage": dice.maybe_one(85, &["10Gi", "50G"]),
        GPU: dice.maybe_one(85, &[0, 2, 4, 8, 8]),
        WIDGET: dice.maybe_one(60, &[1, 3, 10]),
        HUGE_PAGES: dice.maybe_one(60, &["512Mi", "2Gi"]),
        nowhere_but(name): 1,
    });
    all.iter().filter(|other| *other != name).for_each(|other| allocatable[anywhere_but(other)] = json!(1));

    let zone = dice.maybe_one(85, &ZONES);
    let labels = json!({
        // Nothing makes this label present, or unique.
        HOSTNAME: dice.maybe(96, || if dice.chance(4) { dice.pick(all) } else { name.to_owned() }),
        REGION: zone.as_str().map(|zone| if zone == "c" { "west" } else { "east" }),
        OLD_ZONE: dice.maybe(20, || zone.clone()),
        ZONE: zone,
        RACK: dice.maybe_one(80, &["r1", "r2", "r3", "r4", ""]),
        "disk": dice.maybe_one(80, &DISKS),
        "generation": dice.maybe_one(80, &["1", "2", "3", "10", "new"]),
    });
    let taint =
        |key| json!({"key": key, "value": dice.maybe_one(70, &["x", "y"]), "effect": dice.pick(&EFFECTS)});
    let image = |(names, mib): (&[&str], u64)| json!({"names": names, "sizeBytes": mib << 20});
    pruned(json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "unschedulable": dice.chance(8),
            "taints": dice.maybe(30, || Value::from_iter(dice.some(1..=2, &TAINTS).into_iter().map(taint))),
        },
        "status": {
            "capacity": allocatable,
            "allocatable": allocatable,
            "images": Value::from_iter(dice.some(0..=3, &IMAGES).into_iter().map(image)),
        },
    }))
}

pub(super) fn node_selector(dice: &Dice) -> Value {
    if dice.chance(50) { json!({"disk": dice.pick(&DISKS)}) } else { json!({ZONE: dice.pick(&ZONES)}) }
}

pub(super) fn node_requirement(dice: &Dice) -> Value {
    let (key, values) = dice.pick(&[("disk", DISKS), (ZONE, ZONES), (RACK, ["r1", "r2", "r3"])]);
    match dice.pick(&["In", "In", "NotIn", "NotIn", "Exists", "Exists", "DoesNotExist", "Gt", "Lt"]) {
        operator @ ("In" | "NotIn") => {
            json!({"key": key, "operator": operator, "values": dice.some(1..=2, &values)})
        }
        operator @ ("Gt" | "Lt") => {
            json!({"key": "generation", "operator": operator, "values": [dice.pick(&["1", "2", "4"])]})
        }
        operator => json!({"key": key, "operator": operator}),
    }
}

pub(super) fn node_affinity(dice: &Dice, nodes: &[String], required: u32, preferred: u32) -> Value {
    let by_name = || json!([{"key": "metadata.name", "operator": dice.pick(&["In", "NotIn"]), "values": [dice.pick(nodes)]}]);
    let term = || {
        json!({
            "matchExpressions": dice.maybe(90, || dice.list(1..=2, || node_requirement(dice))),
            "matchFields": dice.maybe(15, by_name),
        })
    };
    let preference = || json!({"weight": dice.roll(1..=100), "preference": term()});
    json!({
        "requiredDuringSchedulingIgnoredDuringExecution":
            dice.maybe(required, || json!({"nodeSelectorTerms": dice.list(1..=3, term)})),
        "preferredDuringSchedulingIgnoredDuringExecution": dice.maybe(preferred, || dice.list(1..=3, preference)),
    })
}
