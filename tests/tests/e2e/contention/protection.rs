//! What protects a running pod, and that none of it stops a system class.

use jiff::SignedDuration;

use super::*;

const PREEMPTABLE: &str = "volcano.sh/preemptable";

#[test]
fn by_default_only_a_system_class_takes_a_gang_below_its_minimum() {
    let lab = Lab::new();
    lab.create(&nodes("n", 4).gpus(1));
    let scheduler = lab.scheduler();
    let train = gang("train", 4).minimum(3).gpus(1);
    lab.create(&train);
    lab.wait_bound(&train);

    let [first, second] = ["first", "second"].map(|name| pod(name).gpus(1).priority(Priority::Urgent));
    lab.create(&first);
    let surplus = wait_for("a victim", || lab.terminating().pop_first().ok_or("none".into()));
    lab.kubelet().sync();
    lab.wait_bound(&first);

    lab.create(&second);
    lab.wait_pending(&second, "");
    assert_nobody_is_evicted(&lab, &scheduler);
    lab.wait_pending(&second, "keep their minimum, since enablePreemption is off");

    // The plain pod goes first, although its priority is the higher.
    lab.delete(&second);
    let critical = critical("critical", 2);
    lab.create(&critical.numbered(0..1));
    lab.wait_terminating(&first);
    lab.kubelet().sync();
    lab.create(&critical.numbered(1..2));
    let mut rest = train.manifests();
    rest.retain(|pod| pod["metadata"]["name"] != surplus);
    lab.wait_terminating(&rest);
    lab.kubelet().sync();
    lab.wait_bound(&critical);
}

#[test]
fn volcanos_preemptable_protects_on_a_pod_and_on_a_pod_group() {
    let Some(crds) = Crds::upstream() else { return };
    let lab = Lab::with(crds);
    lab.create(&nodes("n", 3).gpus(1));
    let (group, member) = volcano_job("job");
    lab.create(&group.clone().with(json!({"metadata": {"annotations": {PREEMPTABLE: "false"}}})));
    let annotated = pod("annotated").gpus(1).annotation(PREEMPTABLE, "false");
    let labelled = pod("labelled").gpus(1).label(PREEMPTABLE, "false");
    for (index, pod) in [&member, &annotated, &labelled].into_iter().enumerate() {
        occupy(&lab, pod, "n", index);
    }
    let scheduler = preempting(&lab);
    let urgent = pods("urgent", 2).gpus(1).priority(Priority::Urgent);
    lab.create(&urgent);
    lab.wait_pending(&urgent, "");
    assert_nobody_is_evicted(&lab, &scheduler);

    let allowed = json!({"metadata": {"annotations": {PREEMPTABLE: "true"}}});
    lab.patch(&group, allowed.clone());
    lab.wait_terminating(&member);
    lab.patch(&labelled, allowed);
    lab.wait_terminating(&[&member, &labelled]);
}

#[test]
fn nothing_that_a_tenant_writes_shields_a_pod_from_a_system_class() {
    let lab = Lab::new();
    let day = json!({"terminationGracePeriodSeconds": 86_400});
    let leaving = pod("leaving").spec(day.clone());
    let node = json!({"apiVersion": "v1", "kind": "Node", "name": "n-0", "uid": "any", "controller": true});
    let shielded = [
        pod("disabled").label("scheduling.koordinator.sh/disable-preemptible", "true"),
        pod("quota").label("quota.scheduling.koordinator.sh/preemptible", "false"),
        pod("volcano").annotation(PREEMPTABLE, "false"),
        pod("mirror").annotation("kubernetes.io/config.mirror", "forged"),
        pod("budgeted").label("app", "budgeted"),
        gang("gang", 1),
        pod("slow").spec(day),
        leaving.clone(),
        pod("owned"),
    ];
    let mut shielded = shielded.map(|pod| pod.gpus(1).on("n-0").manifest(0)).to_vec();
    shielded[8]["metadata"]["ownerReferences"] = json!([node]);
    let gpus = shielded.len() as u64 + 2;
    lab.create(&nodes("n", 1).gpus(gpus));
    lab.create(&shielded);
    lab.delete_gracefully(&leaving);
    lab.create(&json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "budgeted", "namespace": NAMESPACE},
        "spec": {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "budgeted"}}},
    }));
    lab.create(&[storage_class("never"), claim("never", "never")]);

    // A Binding's annotations take this pod over the limit, so that every update of it is refused.
    let bloated = gang("bloated", 1).gpus(1).annotation("filler", &"x".repeat(256 * 1024 - 120));
    lab.create(&bloated);
    let metadata = json!({"name": "bloated-0", "annotations": {"more": "x".repeat(120)}});
    let binding = json!({"metadata": metadata, "target": {"name": "n-0"}});
    lab.client().send("POST", &format!("{}/binding", lab.path(&bloated.manifest(0))), &binding);

    let _scheduler = lab.scheduler();
    let preparing = pod("preparing").gpus(1).claim("never");
    lab.create(&preparing);
    lab.catch_up();
    shielded.extend(bloated.manifests());

    let critical = critical("critical", 1).gpus(gpus);
    lab.create(&critical);
    lab.wait_terminating(&shielded);
    wait_for("every grace period to end within two minutes", || {
        let ends = lab.read(&shielded).iter().map(|pod| time(&pod["metadata"]["deletionTimestamp"])).max();
        require(ends <= Some(Timestamp::now() + SignedDuration::from_mins(2)), ends)
    });
    assert_eq!(lab.disruptions(&bloated), [Value::Null]);
    lab.delete(&shielded);
    lab.wait_bound(&critical);
    lab.wait_pending(&preparing, "lacks nvidia.com/gpu");
}
