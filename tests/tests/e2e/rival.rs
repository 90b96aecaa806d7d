//! Two leaders for one scheduler name. A second Lockstep plays Koordinator, on its Lease and for another name.

use lockstep_tests::*;

const REFUSAL: &str = "another scheduler leads for the name koord-scheduler";

fn replica(lab: &Lab, namespace: &str, name: &str) -> Daemon {
    lab.ensure_namespace(namespace);
    let config = scheduler_config(json!({"profiles": [{"schedulerName": name}]}));
    let launch = lab.daemon("koord-scheduler").file("config", config);
    launch.flag("leader-elect-resource-namespace", namespace).start()
}

fn wait_leading(daemon: &Daemon) {
    daemon.wait_status("/readyz", 200);
    daemon.wait_metric("leader_election_master_status", &[], 1.0);
}

#[test]
fn it_does_not_lead_while_koordinator_does_and_says_what_to_do() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    let koordinator = replica(&lab, "koordinator-system", "stand-in");
    wait_leading(&koordinator);
    let (ours, train) = (replica(&lab, "lockstep-system", SCHEDULER_NAME), gang("train", 2));
    lab.create(&train);
    wait_for("an event to say why", || {
        let events = lab.client().send("GET", "/api/v1/namespaces/lockstep-system/events", &Value::Null).body;
        require(
            events.contains(REFUSAL) && events.contains("scheduler.lease.namespace=koordinator-system"),
            events,
        )
    });
    ours.wait_status("/readyz", 200);
    assert!(ours.log().contains(REFUSAL));
    // A scheduler with another name does not conflict. By the time that it leads, ours could have led too.
    wait_leading(&replica(&lab, "trial", "lockstep"));
    assert_eq!((lab.bound(&train), ours.metric("leader_election_master_status", &[])), (0, Some(0.0)));

    koordinator.signal(Signal::TERM);
    koordinator.wait_exit();
    lab.wait_bound(&train);
    wait_leading(&ours);

    koordinator.restart();
    assert_eq!(ours.wait_exit().code(), Some(1));
    assert!(ours.log().lines().last().is_some_and(|line| line.contains(REFUSAL)), "{}", ours.log());
}

#[test]
fn a_lease_that_is_dead_or_a_tenants_stops_nobody() {
    let lab = Lab::new();
    let lease = |namespace: &str, seconds: u32| {
        let renewed = format!("{:.6}", jiff::Timestamp::now());
        json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": "koord-scheduler", "namespace": namespace},
            "spec": {"holderIdentity": "gone", "leaseDurationSeconds": seconds, "renewTime": renewed},
        })
    };
    lab.create(&[lease("koordinator-system", 1), lease("ml", 3600)]);
    wait_leading(&replica(&lab, "lockstep-system", SCHEDULER_NAME));
}
