//! Where accelerator pods go under the default config, and where the others do.

use std::collections::BTreeSet;

use super::*;

fn nodes_used(lab: &Lab, pods: &Pods) -> BTreeSet<String> {
    lab.create(pods);
    lab.wait_bound(pods).into_iter().collect()
}

#[test]
fn accelerators_are_packed_and_other_pods_spread_over_the_other_nodes() {
    let lab = Lab::new();
    lab.create(&[nodes("gpu", 4).gpus(8), nodes("cpu", 2)]);
    let _scheduler = lab.scheduler();
    assert_eq!(nodes_used(&lab, &pods("small", 10).gpus(1).request("cpu", 1)).len(), 2);
    assert_eq!(nodes_used(&lab, &pods("web", 6).request("cpu", 1)), ["cpu-0".into(), "cpu-1".into()].into());
    assert_eq!(nodes_used(&lab, &gang("train", 2).gpus(8)).len(), 2);
}

#[test]
fn a_named_scoring_strategy_spreads_them() {
    let lab = Lab::new();
    lab.create(&nodes("gpu", 4).gpus(8));
    let fit = json!({"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "LeastAllocated"}}});
    let profile = json!({"schedulerName": "koord-scheduler", "pluginConfig": [fit]});
    let _scheduler = lab.scheduler_with(&scheduler_config(json!({"profiles": [profile]})));
    assert_eq!(nodes_used(&lab, &pods("small", 10).gpus(1).request("cpu", 1)).len(), 4);
}
