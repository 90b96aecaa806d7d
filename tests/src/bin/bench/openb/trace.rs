//! Turns the openb trace into objects. It has no jobs, so equal pods are dealt into gangs of random sizes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use lockstep_tests::{GPU, Objects, Value, gang};

const MODEL_LABEL: &str = "nvidia.com/gpu.product";
/// Most real jobs are small, and a few are large.
const GANG_SIZES: [usize; 12] = [1, 1, 1, 2, 2, 4, 4, 8, 8, 16, 32, 64];
/// A gang's members arrive scattered among those of about this many other gangs.
const INTERLEAVING: usize = 40;

type Row = BTreeMap<String, String>;

/// Every `step`th row. The trace has no quoted fields.
fn rows(file: &Path, step: usize) -> Vec<Row> {
    let text = std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    let mut lines = text.lines().map(|line| line.split(',').map(str::to_owned));
    let header = lines.next().expect("a header");
    lines.step_by(step).map(|fields| header.clone().zip(fields).collect()).collect()
}

pub(crate) fn nodes(file: &Path, shrink: usize) -> Vec<Value> {
    rows(file, shrink).iter().flat_map(|row| node(&row["sn"], row)).collect()
}

fn node(name: &str, row: &Row) -> Vec<Value> {
    let node = lockstep_tests::nodes(name, 1)
        .offer("cpu", format!("{}m", row["cpu_milli"]))
        .offer("memory", format!("{}Mi", row["memory_mib"]));
    match row["gpu"].parse().expect("a number of GPUs") {
        0 => node.manifests(),
        gpus => node.gpus(gpus).label(MODEL_LABEL, &row["model"]).manifests(),
    }
}

/// So many nodes and pods, taken evenly from the trace's. The gangs with the most GPUs per pod come first, so that
/// a scheduler that spreads pods still finds room for all.
pub(crate) fn stretched(folder: &Path, nodes: usize, pods: usize, seed: u64) -> (Vec<Value>, Vec<Value>) {
    let take = |file: &str, count: usize| {
        let rows = rows(&folder.join(file), 1);
        Vec::from_iter((0..count).map(|index| rows[index * rows.len() / count].clone()))
    };
    let (nodes, pods) =
        (take("openb_node_list_all_node.csv", nodes), take("openb_pod_list_default.csv", pods));
    let mut gangs = deal(&pods, &mut fastrand::Rng::with_seed(seed));
    gangs.sort_by_key(|(row, _)| Reverse(["num_gpu", "cpu_milli"].map(|it| row[it].parse::<u64>().ok())));
    (
        nodes.iter().enumerate().flat_map(|(index, row)| node(&format!("node-{index}"), row)).collect(),
        // Numbers of one length keep that order in a list, which goes by name.
        gangs.iter().zip(100_000..).flat_map(|((row, size), index)| members(index, row, *size)).collect(),
    )
}

/// Each pod by itself, with whole GPUs, in a random order. It comes with the number of its GPUs.
pub(crate) fn shuffled(file: &Path, shrink: usize, seed: u64) -> Vec<(Value, u64)> {
    let mut rows = rows(file, shrink);
    fastrand::Rng::with_seed(seed).shuffle(&mut rows);
    let pod = |(index, row): (usize, &Row)| {
        (members(index, row, 1).remove(0), row["num_gpu"].parse().expect("a number"))
    };
    rows.iter().enumerate().map(pod).collect()
}

pub(crate) fn gpus_of(node: &Value) -> u64 {
    node["status"]["allocatable"][GPU].as_str().map_or(0, |gpus| gpus.parse().expect("a number of GPUs"))
}

/// How many seconds each pod with a GPU ran, if it started.
pub(crate) fn run_times(file: &Path) -> Vec<u64> {
    let seconds = |row: &Row| {
        let time = |column| row[column].parse::<f64>().ok();
        Some((time("deletion_time")? - time("scheduled_time")?) as u64)
    };
    rows(file, 1).iter().filter(|row| row["num_gpu"] != "0").filter_map(seconds).collect()
}

/// The pods in order of arrival. One that shares a GPU in the trace takes a whole one, which overloads the cluster.
pub(super) fn pods(file: &Path, shrink: usize, seed: u64) -> Vec<Value> {
    let mut random = fastrand::Rng::with_seed(seed);
    let rows = rows(file, shrink);
    let gangs = deal(&rows, &mut random);
    let mut arrivals = Vec::new();
    for (index, (row, size)) in gangs.into_iter().enumerate() {
        arrivals.extend(
            members(index, row, size).into_iter().map(|pod| (index + random.usize(..INTERLEAVING), pod)),
        );
    }
    arrivals.sort_by_key(|(time, _)| *time);
    arrivals.into_iter().map(|(_, pod)| pod).collect()
}

/// Each gang as its first pod's row and its size.
fn deal<'a>(rows: &'a [Row], random: &mut fastrand::Rng) -> Vec<(&'a Row, usize)> {
    let mut gangs: Vec<(&Row, usize)> = Vec::new();
    // For each shape, the gang being filled and its target size.
    let mut filling = BTreeMap::new();
    for row in rows {
        let shape = ["cpu_milli", "memory_mib", "num_gpu", "gpu_spec"].map(|column| &row[column]);
        let (index, target) = *filling.entry(shape).or_insert_with(|| {
            gangs.push((row, 0));
            (gangs.len() - 1, GANG_SIZES[random.usize(..GANG_SIZES.len())])
        });
        gangs[index].1 += 1;
        if gangs[index].1 == target {
            filling.remove(&shape);
        }
    }
    gangs
}

fn members(index: usize, row: &Row, size: usize) -> Vec<Value> {
    let mut members = gang(&format!("job-{index}"), size)
        .request("cpu", format!("{}m", row["cpu_milli"]))
        .request("memory", format!("{}Mi", row["memory_mib"]));
    if let gpus @ 1.. = row["num_gpu"].parse().expect("a number of GPUs") {
        members = members.gpus(gpus);
    }
    if !row["gpu_spec"].is_empty() {
        members = members.requiring(MODEL_LABEL, &row["gpu_spec"].split('|').collect::<Vec<_>>());
    }
    members.manifests()
}
