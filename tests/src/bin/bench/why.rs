//! Answering why a gang waits on 5,000 busy nodes, through the core alone.

use std::time::Duration;

use lockstep_coscheduling::Snapshot;
use lockstep_tests::*;

use crate::Options;
use crate::rig::{Rig, at, running, timed};

const NODES: usize = 5_000;
const GPUS: usize = 8;
const NODES_PER_RACK: usize = 25;
const RACKS_PER_BLOCK: usize = 10;
const WAITING: usize = 100;
const TARGET: Duration = Duration::from_millis(100);
/// Past the default `starvationTimeout`, so that a gang holds nodes.
const WAITED_SECONDS: i64 = 400;

pub(crate) fn run(options: &Options) -> Vec<String> {
    let shrunk = |count| options.shrunk(count);
    let mut rig = busy_cluster(shrunk(NODES), options.seed);
    let whole = |name: &str, size| gang(name, size).gpus(GPUS as u64).request("cpu", 16);
    let rule = json!({"gatherStrategy": [{"layer": "rack", "strategy": "MustGather"}]}).to_string();
    let apart =
        json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "apart"}}});
    let apart =
        json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}});
    let cases = [
        ("8 pods of 8 GPUs", whole("small", 8)),
        ("1,000 pods of 8 GPUs", whole("large", shrunk(1000))),
        (
            "16 pods in one rack",
            whole("near", 16).annotation("gang.scheduling.koordinator.sh/network-topology-spec", &rule),
        ),
        ("64 pods with anti-affinity", whole("apart", 64).label("app", "apart").spec(apart)),
        ("more pods than the cluster takes", whole("huge", shrunk(NODES) + 1)),
    ];

    println!("{} nodes run {} pods.", shrunk(NODES), rig.core.overview().stats().placed_pods);
    println!("{:<34}{:>7}{:>10}{:>10}  remedies", "gang", "ahead", "copy", "answer");
    let mut misses = Vec::new();
    for is_last in [false, true] {
        if is_last {
            (0..shrunk(WAITING)).for_each(|index| {
                _ = submit(&mut rig, &whole(&format!("ahead-{index}"), 8), -WAITED_SECONDS)
            });
        }
        for (title, pods) in &cases {
            let before = rig.core.clone();
            let (namespace, name) = submit(&mut rig, pods, 0);
            let mut runs: Vec<_> = (0..options.runs.get())
                .map(|_| {
                    let (core, copying) = timed(|| rig.core.clone());
                    let (why, answering) = timed(|| {
                        let why = Snapshot::new(core, rig.now, &|| true)
                            .and_then(|mut it| it.why(&namespace, &name, &|| true));
                        why.inspect(|why| _ = serde_json::to_vec(why)).expect("an answer")
                    });
                    (copying + answering, copying, why)
                })
                .collect();
            runs.sort_by_key(|(total, ..)| *total);
            let (total, copying, why) = &runs[runs.len() / 2];
            let remedies: Vec<_> = why.remedies.iter().map(|remedy| &*remedy.text).collect();
            println!(
                "{title:<34}{:>7}{copying:>10.1?}{total:>10.1?}  {}",
                why.ahead_count,
                remedies.join("; ")
            );
            misses.extend(remedies.is_empty().then(|| format!("{title}: no remedy for {}", why.text)));
            misses
                .extend((*total >= TARGET).then(|| format!("{title}: {total:.0?} is not under {TARGET:?}")));
            rig.core = before;
        }
    }
    misses
}

/// Returns the namespace and name of the first pod.
fn submit(rig: &mut Rig, pods: &Pods, created: i64) -> (String, String) {
    for pod in pods.manifests() {
        rig.create(pod.with(json!({"metadata": {"creationTimestamp": at(created)}})));
    }
    rig.settle();
    let field = |name: &str| pods.manifest(0)["metadata"][name].as_str().unwrap_or_default().to_owned();
    (field("namespace"), field("name"))
}

/// Every node runs 5 to 8 pods of one GPU, in gangs of 8 that lie on random nodes. One in a hundred is tainted and idle.
fn busy_cluster(count: usize, seed: u64) -> Rig {
    let mut random = fastrand::Rng::with_seed(seed);
    let is_spare = |index: &usize| index % 100 == 99;
    let node = |(index, node): (usize, Value)| {
        let taints =
            Vec::from_iter(is_spare(&index).then(|| json!({"key": "spare", "effect": "NoSchedule"})));
        node.with(json!({"spec": {"taints": taints}}))
    };
    let all: Vec<_> =
        nodes("node", count).gpus(GPUS as u64).manifests().into_iter().enumerate().map(node).collect();
    let mut rig = Rig::in_racks(all, NODES_PER_RACK, RACKS_PER_BLOCK);

    let busy = (0..count).filter(|index| !is_spare(index));
    let mut slots: Vec<_> = busy.flat_map(|node| vec![node; random.usize(5..=GPUS)]).collect();
    random.shuffle(&mut slots);
    for (job, slots) in slots.chunks(8).enumerate() {
        let members = gang(&format!("job-{job}"), slots.len()).gpus(1).request("cpu", 2).manifests();
        for (member, node) in members.into_iter().zip(slots) {
            rig.create(running(member, &format!("node-{node}"), at(-3600)));
        }
    }
    rig.settle();
    rig
}
