//! How much of a production cluster's GPUs is in use when the first pod that wants one is refused.

use lockstep_tests::*;

use crate::Options;
use crate::openb::trace;
use crate::rig::Rig;
use crate::target::{Spread, Target};

const ORDERS: u64 = 5;

pub(crate) fn run(options: &Options) -> Vec<String> {
    let Some(data) = data_or_skip() else { return Vec::new() };
    let shrink = options.shrink.into();
    let nodes = trace::nodes(&data.join("openb/openb_node_list_all_node.csv"), shrink);
    let order =
        |seed| trace::shuffled(&data.join("openb/openb_pod_list_default.csv"), shrink, options.seed + seed);
    let orders: Vec<_> = (0..ORDERS).map(order).collect();
    println!(
        "{} pods arrive one by one on {} nodes, in {ORDERS} random orders.",
        orders[0].len(),
        nodes.len()
    );
    let percent =
        |config: &str| Spread::of(orders.iter().map(|pods| fill(config, &nodes, pods))).expect("an order");

    let gpus = json!([{"name": GPU}]);
    for (name, strategy) in [
        ("LeastAllocated", json!({"type": "LeastAllocated"})),
        ("MostAllocated", json!({"type": "MostAllocated"})),
        ("MostAllocated by GPUs", json!({"type": "MostAllocated", "resources": gpus})),
    ] {
        let plugins = json!([{"name": "NodeResourcesFit", "args": {"scoringStrategy": strategy}}]);
        let config = scheduler_config(
            json!({"profiles": [{"schedulerName": SCHEDULER_NAME, "pluginConfig": plugins}]}),
        );
        println!("% of the GPUs in use, {name}: {}", percent(&config));
    }
    let defaults = percent(&scheduler_config(json!({})));
    Vec::from_iter(Target::AtLeast(99.0).judge_spread("% of the GPUs in use, by default", defaults))
}

/// A pod without a GPU that is refused goes away.
fn fill(config: &str, nodes: &[Value], pods: &[(Value, u64)]) -> f64 {
    let (mut rig, mut used) = (Rig::new(config, nodes), 0);
    for (pod, gpus) in pods {
        rig.create(pod.clone());
        rig.settle();
        match rig.binds.pop() {
            Some(_) => used += gpus,
            None if *gpus > 0 => break,
            None => rig.delete(pod["metadata"]["name"].as_str().expect("a name").into()),
        }
    }
    100.0 * used as f64 / nodes.iter().map(trace::gpus_of).sum::<u64>() as f64
}
