//! Status, routes, gauges and `kubectl gang`.

use super::*;

#[test]
fn each_dialect_shows_its_use_where_its_own_scheduler_would() {
    let queues = [elastic_quota("k", 1, 4), namespace_quota("x", 2, 4), deserving("v", 1)];
    let Some(lab) = lab_with(nodes("n", 1).gpus(8), &queues) else { return };
    let scheduler = lab.scheduler();
    let of_volcano = pods("v", 3).gpus(1).in_queue("v");
    start(&lab, &[&pod("k").gpus(2).in_quota("k"), &pod("x").gpus(1).namespace("x"), &of_volcano]);
    for (queue, status) in queues.iter().zip([
        json!({"used": {GPU: "2"}}),
        json!({"used": {GPU: "1"}}),
        json!({"allocated": {GPU: "3"}}),
    ]) {
        lab.wait_group_status(queue, status);
    }
    let annotations = lab.read(&queues[0])[0]["metadata"]["annotations"].take();
    assert_eq!(annotations[format!("{QUOTA}/runtime")], json!({GPU: "2"}).to_string());

    let route = |rest: &str| scheduler.get(&format!("/apis/v1/plugins/ElasticQuota/quotas{rest}"));
    let quota = route("/k?includePods=true").json();
    assert_eq!(
        (&quota["parentName"], &quota["max"], &quota["used"]),
        (&json!("koordinator-root-quota"), &json!({GPU: "4"}), &json!({GPU: "2"}))
    );
    assert_eq!(quota["podCache"]["ml/k-0"], json!({"isAssigned": true, "resource": {GPU: "2"}}));
    assert_eq!(route("").json()["k"]["runtime"], json!({GPU: "2"}));
    assert_eq!((route("/v").status, route("/v").json()), (404, json!({"message": "cannot find quota v"})));

    scheduler.wait_metric("scheduler_elastic_quota_status", &[("name", "k"), ("field", "used")], 2.0);
    scheduler.wait_metric("volcano_queue_allocated_scalar_resources", &[("queue_name", "v")], 3000.0);
    scheduler.wait_metric(
        "lockstep_scheduler_queue_resources",
        &[("queue", "v"), ("figure", "borrowed")],
        2.0,
    );

    lab.delete(&of_volcano);
    lab.wait_group_status(&queues[2], json!({"allocated": {}}));
}

#[test]
fn the_plugin_shows_the_tree_and_a_change_of_quota_that_starts_the_job() {
    let org = elastic_quota("org", 8, 8);
    let quotas = [org.clone(), child_quota("org", "a", 2, 8), child_quota("org", "b", 6, 8)];
    let Some(lab) = lab_with(nodes("n", 2).gpus(8), &quotas) else { return };
    let scheduler = lab.scheduler();
    let ask = |line: &str, input: &Value| {
        let printed = lab.kubectl_gang(&scheduler).args(line.split(' ')).run(input.to_string().as_bytes());
        (printed.out + &printed.err).split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let assert_has =
        |text: String, parts: &[&str]| assert!(parts.iter().all(|part| text.contains(part)), "{text}");
    start(&lab, &pod("a").gpus(7).in_quota("a"));
    let train = gang("train", 2).gpus(2).in_quota("b");
    let manifests = json!({"apiVersion": "v1", "kind": "List", "items": train.manifests()});
    assert_has(ask("fit -f -", &manifests), &["maximum of 8 for queue org"]);
    lab.create(&train);
    lab.wait_pending(&train, "would pass the maximum of 8 for queue org: 7 in use; borrowed: 5 by a");
    scheduler.wait_metric("lockstep_scheduler_queue_below_minimum", &[("queue", "b")], 1.0);

    let rows = [
        "a nvidia.com/gpu 2 8 4 7 5 0",
        "b nvidia.com/gpu 6 8 4 0 0 4 1 job waiting, below its minimum",
        "Reclaim is off",
    ];
    assert_has(ask("queues", &Value::Null), &rows);
    let remedy = ["5 by a", "raise spec.max[nvidia.com/gpu] of queue org to 11"];
    assert_has(ask("why ml/train", &Value::Null), &remedy);

    let objects = [lab.read(&nodes("n", 2)), lab.read(&quotas), lab.read(&[&pod("a"), &train])];
    let dump = json!({"apiVersion": "v1", "kind": "List", "items": objects.manifests()});
    assert_has(ask("simulate --cluster - why ml/train", &dump), &remedy);

    lab.patch(&org, json!({"spec": {"max": {GPU: "11"}}}));
    lab.wait_bound(&train);
}
