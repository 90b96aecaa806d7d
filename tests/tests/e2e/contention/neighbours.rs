//! Slow writes of one team, and the pods of another. The proxy stands in for an admission webhook that never answers.

use super::*;

/// More than are ever in flight at once.
const MANY: usize = 200;

#[test]
fn binds_that_hang_in_one_namespace_delay_none_in_another() {
    let lab = Lab::new();
    lab.create(&nodes("n", 2));
    lab.create(&gang("train", MANY));
    let proxy = lab.proxy();
    let is_slow = |call: &Call| call.is_bind() && call.path.contains("/namespaces/ml/");
    proxy.inject(move |call| is_slow(call).then_some(Fault::Hang));
    let _scheduler = scheduler_behind(&proxy);
    proxy.wait_calls(16, is_slow);

    let web = pod("web").namespace("shop");
    lab.create(&web);
    lab.wait_bound(&web);
    assert!(proxy.calls(is_slow).len() < MANY, "it has waited for them all");
}

#[test]
fn a_pod_that_fits_does_not_wait_for_evictions() {
    let lab = Lab::new();
    lab.create(&[nodes("n", 2).gpus(MANY as u64 / 2), nodes("spare", 1)]);
    lab.create(&["n-0", "n-1"].map(|node| pods(node, MANY / 2).gpus(1).on(node)));
    let proxy = lab.proxy();
    let is_eviction = |call: &Call| call.method == "DELETE";
    proxy.inject(move |call| is_eviction(call).then_some(Fault::Hang));
    let _scheduler = scheduler_behind(&proxy);
    lab.create(&pods("urgent", 2).gpus(MANY as u64 / 2).priority(Priority::Urgent));
    proxy.wait_calls(16, is_eviction);

    let web = pod("web");
    lab.create(&web);
    lab.wait_bound(&web);
    assert!(proxy.calls(is_eviction).len() < MANY, "it has waited for them all");
}
