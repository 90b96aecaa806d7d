//! What Volcano's controllers expect of its scheduler.

use super::*;

fn pod_group(name: &str, spec: Value) -> Value {
    let spec = json!({"minMember": 1}).with(spec);
    json!({"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "metadata": {"name": name, "namespace": NAMESPACE}, "spec": spec})
}

fn member(group: &str) -> Pods {
    pod(group).annotation("scheduling.k8s.io/group-name", group)
}

#[test]
fn the_default_queue_is_created_and_a_group_is_let_in_only_where_it_could_run() {
    let team = volcano_queue("team", json!({"capability": {GPU: 4}}));
    let Some(lab) = lab_with(nodes("n", 1).gpus(8), &team) else { return };
    let _controller = lab.pod_group_controller(&["--enable-volcano"]);
    wait_for("the queues default and root", || {
        let queues = lab.client().list::<Value>("/apis/scheduling.volcano.sh/v1beta1/queues");
        let names: Vec<_> = queues.iter().map(|queue| &queue["metadata"]["name"]).collect();
        require(names == ["default", "root", "team"], names)
    });
    let groups = [
        (pod_group("plain", json!({})), "Inqueue"),
        (pod_group("early", json!({"queue": "new"})), "Pending"),
        (pod_group("large", json!({"queue": "team", "minResources": {GPU: 5}})), "Pending"),
    ];
    for (group, phase) in &groups {
        lab.create(group);
        lab.wait_group_status(group, json!({"phase": phase}));
    }
    lab.create(&volcano_queue("new", json!({})));
    lab.wait_group_status(&groups[1].0, json!({"phase": "Inqueue"}));
}

/// volcano-sh/volcano#5199
#[test]
fn a_full_queue_lets_in_a_job_that_asks_for_something_else() {
    let team = volcano_queue("team", json!({"capability": {GPU: 16}}));
    let Some(lab) = lab_with(nodes("n", 2).gpus(8), &team) else { return };
    let (_controller, _scheduler) = (lab.pod_group_controller(&["--enable-volcano"]), lab.scheduler());
    start(&lab, &pods("full", 2).gpus(8).in_queue("team"));
    let small = pod_group("small", json!({"queue": "team", "minResources": {"cpu": 1}}));
    lab.create(&[&pod_group("podless", json!({"queue": "team", "minResources": {GPU: 8}})), &small]);
    lab.wait_group_status(&small, json!({"phase": "Inqueue"}));
    start(&lab, &member("small").request("cpu", 1));
}

#[test]
fn a_queues_state_and_node_groups_bind() {
    let affinity = json!({"nodeGroupAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": ["fast"]}});
    let team = volcano_queue("team", json!({"affinity": affinity}));
    let Some(lab) = lab_with(nodes("slow", 3), &team) else { return };
    lab.create(&nodes("fast", 1).label("volcano.sh/nodegroup-name", "fast"));
    lab.patch_status(&team, json!({"state": "Closed"}));
    let _scheduler = lab.scheduler();
    lab.create(&pod_group("job", json!({"queue": "team"})));
    lab.create(&member("job"));
    lab.wait_pending(&member("job"), "queue team is not open");
    lab.patch_status(&team, json!({"state": "Open"}));
    assert_eq!(lab.wait_bound(&member("job")), ["fast-0"]);
}
