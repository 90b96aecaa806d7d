//! Without the gang label, a workload that Lockstep does not know or cannot read changes nothing for its pods.

use lockstep_tests::*;

use super::stage::lab_or_skip;

#[test]
fn pods_of_unknown_and_unreadable_workloads_are_scheduled_by_their_own_settings() {
    let Some((lab, _turn)) = &lab_or_skip() else { return };
    let _scheduler = lab.scheduler();
    let owner = |api_version, kind| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "owner", "namespace": NAMESPACE, "uid": "1"}});
    let unreadable =
        owner("ray.io/v1", "RayCluster").with(json!({"spec": {"workerGroupSpecs": [{"replicas": "many"}]}}));
    lab.create(&unreadable);
    let owners = [
        ("unknown", owner("example.com/v1", "Simulation")),
        ("unserved", owner("kubeflow.org/v1", "PyTorchJob")),
        ("unreadable", lab.read(&unreadable).remove(0)),
    ];

    for (name, owner) in owners {
        let plain = pods(&format!("{name}-plain"), 2).gpus(1).requiring("pool", &[name]).owned_by(&owner);
        let members = gang(name, 2).gpus(1).requiring("pool", &[name]).owned_by(&owner);
        lab.create(&nodes(name, 1).gpus(1).label("pool", name));
        lab.create(&members);
        lab.wait_pending(&members, "needs 2 pods, 1 fit");
        lab.create(&plain);
        lab.wait_split(&plain, 1, "no node fits");
        lab.create(&nodes(&format!("{name}-more"), 1).gpus(3).label("pool", name));
        lab.wait_bound(&[plain, members]);
    }
}
