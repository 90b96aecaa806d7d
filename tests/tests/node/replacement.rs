//! A gang keeps its room when one of its real containers is killed.

use lockstep_tests::node::{Node, Transport, eventually, workload};
use lockstep_tests::*;

node_tests! {
    a_killed_containers_replacement_takes_its_place => replacement();
}

fn replacement() {
    let node = Node::start("2.1", Transport::Nri);
    let (cluster, name) = (node.cluster(), node.name());
    let gpus = json!({GPU: "2"});
    let object = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}});
    cluster.patch_status(&object, json!({"capacity": gpus, "allocatable": gpus}));
    // Other tests share the control plane, so the scheduler has the node's name.
    let scheduler = cluster.scheduler_with(&scheduler_config(json!({"profiles": [{"schedulerName": name}]})));
    let _job_controller = Launch::kubernetes("kube-controller-manager")
        .flag("kubeconfig", cluster.kubeconfig().display())
        .args(["--controllers=job", "--leader-elect=false", "--secure-port=0"])
        .quiet()
        .start();
    let here = |prefix| workload(prefix).namespace(name).scheduler(name).requiring(HOSTNAME, &[name]).gpus(1);
    let wait_for_containers = |not: &str| {
        eventually("two containers of the Job to run", || {
            let path = format!("/api/v1/namespaces/{name}/pods?labelSelector=app%3Dtrain");
            let pods = cluster.client().list::<Value>(&path);
            let running = pods.iter().filter_map(|pod| node.running(pod));
            let ids: Vec<_> =
                running.map(|container| container.id().to_owned()).filter(|id| id != not).collect();
            require(ids.len() == 2, &pods).map(|()| ids)
        })
    };

    cluster.create(&here("train").numbered(0..2).gang_workload("Job"));
    let first = wait_for_containers("");
    let queued = here("queued");
    cluster.create(&queued);
    cluster.wait_pending(&queued, "no node fits");

    node.ctr(&["tasks", "kill", "--signal=KILL", &first[0]]);
    scheduler.wait_metric("lockstep_scheduler_degraded_gangs", &[], 1.0);
    assert!(wait_for_containers(&first[0]).contains(&first[1]));
    scheduler.wait_metric("lockstep_scheduler_degraded_gangs", &[], 0.0);
    assert_eq!(cluster.bound(&queued), 0);
}
