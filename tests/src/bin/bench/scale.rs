//! How the core's memory and speed change with ten times the nodes and pods. Each size has a process of its own.

use std::process::Command;
use std::time::Duration;

use lockstep_apis::{node::Node, pod::Pod};
use lockstep_coscheduling::Event;
use lockstep_tests::*;

use crate::race::workloads::job;
use crate::rig::{Rig, at, running, timed};
use crate::target::{Spread, Target};
use crate::{Options, planning, realistic};

const NODES: usize = 5_000;
const PODS_PER_NODE: usize = 30;
const SHAPES: usize = 200;
const GANG_SIZE: usize = 100;
/// The gang that is planned has one pod for this many nodes.
const NODES_PER_PLANNED_POD: usize = 5;
const FIGURES: [&str; 3] = ["peak MiB", "s to load", "ms to plan a gang"];

pub(crate) fn run(options: &Options) -> Vec<String> {
    let [small, large] = [1, 10].map(|factor| {
        let nodes = factor * options.shrunk(NODES);
        let runs = Vec::from_iter((0..options.runs.get()).map(|_| measure(nodes)));
        println!(
            "{nodes} nodes, {} pods, a gang of {}",
            nodes * PODS_PER_NODE,
            nodes / NODES_PER_PLANNED_POD
        );
        [0, 1, 2].map(|index| {
            let spread = Spread::of(runs.iter().map(|run| run[index])).expect("one run");
            println!("  {}: {spread}", FIGURES[index]);
            spread.median
        })
    });
    let mut misses =
        Vec::from_iter(Target::AtMost(150.0).judge("peak MiB at the smaller size", Some(small[0])));
    for (index, figure) in FIGURES.iter().enumerate() {
        misses.extend(
            Target::AtMost(12.0)
                .judge(&format!("{figure}, larger / smaller"), Some(large[index] / small[index])),
        );
    }
    misses
}

fn measure(nodes: usize) -> [f64; 3] {
    let mut child = Command::new(std::env::current_exe().expect("our own path"));
    let output = child.arg(format!("--load-nodes={nodes}")).output().expect("start ourselves");
    serde_json::from_slice(&output.stdout).unwrap_or_else(|error| panic!("{error}: {output:?}"))
}

/// Prints the [`FIGURES`] for one size. Loading is decoding each object and handing it to the core.
pub(crate) fn load_and_print(nodes: usize) {
    let mut rig = Rig::new(&scheduler_config(json!({})), &[]);
    let mut loading = Duration::ZERO;
    let mut load = |texts: Vec<String>, decode: fn(&str) -> Event| {
        loading += timed(|| texts.iter().for_each(|text| rig.core.handle(decode(text), rig.now))).1;
    };
    let template = lockstep_tests::nodes("node", 1).gpus(8).manifests().remove(0);
    for index in 0..nodes {
        let name = format!("node-{index}");
        let node = template.clone().with(json!({"metadata": {"name": name, "labels": {HOSTNAME: name}}}));
        let text = realistic::node(node, index).to_string();
        load(vec![text], |text| Event::Node(Box::new(Node::from_json(text).expect("a node"))));
    }
    for index in 0..nodes * PODS_PER_NODE / GANG_SIZE {
        load(running_gang(index, nodes), |text| Event::Pod(Box::new(Pod::from_json(text).expect("a pod"))));
    }
    loading += timed(|| rig.settle()).1;
    // Each shape that has been planned has its view of the nodes in the cache.
    planning::place(
        &mut rig,
        &Vec::from_iter((0..SHAPES).map(|shape| of_shape(job(&format!("probe-{shape}"), 1), shape))),
    );
    let memory = crate::peak_mib(&Usage::of(std::process::id()).expect("our own usage"));
    let planning = planning::place_gang(&mut rig, &job("late", nodes / NODES_PER_PLANNED_POD));
    println!("{}", json!([memory, loading.as_secs_f64(), planning.as_secs_f64() * 1e3]));
}

fn of_shape(pods: Pods, shape: usize) -> Pods {
    pods.request("cpu", format!("{}m", 400 + shape)).request("memory", "2Gi")
}

/// Members are made from one's text, which is many times faster than building each.
fn running_gang(gang_index: usize, nodes: usize) -> Vec<String> {
    const ANY_INDEX: usize = 987_654_321;
    let members = of_shape(gang(&format!("job-{gang_index}"), GANG_SIZE), gang_index % SHAPES);
    let member = running(realistic::pod(members.manifest(ANY_INDEX)), "@node", at(-3600));
    let metadata = json!({"uid": "@uid", "resourceVersion": "@version", "creationTimestamp": at(-3600)});
    let text = member.with(json!({"metadata": metadata})).to_string();
    let member = |index: usize| {
        let serial = gang_index * GANG_SIZE + index;
        text.replace(&ANY_INDEX.to_string(), &index.to_string())
            .replace("@node", &format!("node-{}", serial % nodes))
            .replace("@uid", &format!("{serial:08x}-0000-4000-8000-000000000000"))
            .replace("@version", &(100_000_000 + serial).to_string())
    };
    (0..GANG_SIZE).map(member).collect()
}
