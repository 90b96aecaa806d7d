//! One replica follows another, and they never fill the same room.

use lockstep_tests::*;

const LEADS: &str = "leader_election_master_status";

struct Replica {
    daemon: Daemon,
    proxy: Proxy,
}

/// Both have synced with a cluster that has one node with two GPUs.
fn leader_and_standby(lab: &Lab) -> [Replica; 2] {
    lab.ensure_namespace("koordinator-system");
    lab.create(&nodes("n", 1).gpus(2));
    let election = json!({"leaseDuration": "7s", "renewDeadline": "4s", "retryPeriod": "500ms"});
    [1.0, 0.0].map(|leads| {
        let (proxy, config) = (lab.proxy(), scheduler_config(json!({"leaderElection": election})));
        let daemon = proxy.daemon("koord-scheduler").file("config", config).start();
        daemon.wait_status("/readyz", 200);
        daemon.wait_metric(LEADS, &[], leads);
        Replica { daemon, proxy }
    })
}

/// The leader has promised both GPUs to one gang when `strike` hits it. Its successor gives them to another.
fn assert_no_overfill(strike: impl Fn(&Replica), recover: impl Fn(&Replica)) {
    let lab = Lab::new();
    let [leader, _standby] = &leader_and_standby(&lab);
    let [first, urgent] = [gang("first", 2).gpus(1), gang("urgent", 2).gpus(1).priority(Priority::High)];
    leader.proxy.inject(|call| call.is_bind().then_some(Fault::Status(503)));
    lab.create(&first);
    let binds = leader.proxy.wait_calls(2, Call::is_bind);
    assert!(binds.iter().all(|bind| bind.query.contains("timeout=")), "{binds:#?}");
    strike(leader);

    lab.create(&urgent);
    lab.wait_bound(&urgent);
    recover(leader);
    assert!(!leader.daemon.wait_exit().success());
    assert_eq!(leader.proxy.calls(|call| call.is_bind() && call.fault.is_none()).len(), 0);
    lab.wait_pending(&first, "needs 2 pods, 0 fit");
}

#[test]
fn a_leader_that_thaws_does_not_send_the_binds_that_it_had_planned() {
    assert_no_overfill(
        |leader| leader.daemon.signal(Signal::STOP),
        |leader| {
            // Its requests for the Lease fail at first, so only its own clock can stop it.
            leader.proxy.inject(|call| call.is_election().then_some(Fault::Reset));
            let before = leader.proxy.calls(|call| call.fault == Some(Fault::Reset)).len();
            leader.daemon.signal(Signal::CONT);
            leader.proxy.wait_calls(before + 5, |call| call.fault == Some(Fault::Reset));
            leader.proxy.heal();
        },
    );
}

#[test]
fn a_leader_that_was_cut_off_does_not_send_them_either() {
    assert_no_overfill(
        |leader| {
            leader.proxy.inject(|_| Some(Fault::Hang));
            leader.proxy.stall_watches("/");
        },
        |leader| leader.proxy.heal(),
    );
}

/// The leader fills the node and is told to stop. Returns how often its successor then listed the pods.
fn lists_after_sigterm(meanwhile: impl Fn(&Replica, &Replica)) -> usize {
    let lab = Lab::new();
    let [leader, standby] = &leader_and_standby(&lab);
    let [first, urgent] = [gang("first", 2).gpus(1), gang("urgent", 2).gpus(1).priority(Priority::High)];
    // The standby sees the urgent gang's pods, and that they can start once their PodGroup exists.
    let urgent = urgent.dialect(Dialect::SchedulerPlugins);
    lab.create(&urgent);
    wait_for("the standby to see the pods", || {
        let seen = standby.daemon.metric("scheduler_pending_pods", &[]);
        require(seen == Some(2.0), seen)
    });
    meanwhile(leader, standby);
    lab.create(&first);
    lab.wait_bound(&first);
    lab.create(&urgent.pod_group());
    lab.catch_up();

    let before = standby.proxy.calls(Call::lists_pods).len();
    leader.daemon.signal(Signal::TERM);
    assert!(leader.daemon.wait_exit().success());
    lab.catch_up();
    lab.wait_pending(&urgent, "needs 2 pods, 0 fit");
    standby.proxy.calls(Call::lists_pods).len() - before
}

#[test]
fn a_standby_that_is_up_to_date_takes_over_without_a_list() {
    assert_eq!(lists_after_sigterm(|_, _| {}), 0);
}

#[test]
fn a_standby_whose_watch_lags_lists_before_it_plans() {
    assert_eq!(lists_after_sigterm(|_, standby| standby.proxy.stall_watches("/api/v1/pods")), 1);
}

#[test]
fn a_leader_finishes_its_commit_before_it_lets_go() {
    let lab = Lab::new();
    let [leader, standby] = &leader_and_standby(&lab);
    let train = gang("train", 2).gpus(1);
    leader.proxy.inject(|call| call.path.ends_with("train-1/binding").then_some(Fault::Status(503)));
    lab.create(&train);
    leader.proxy.wait_calls(1, |call| call.fault.is_some());
    leader.daemon.signal(Signal::TERM);
    wait_for("the leader to begin stopping", || {
        require(leader.daemon.log().contains("shutting down"), "it runs")
    });

    leader.proxy.heal();
    assert!(leader.daemon.wait_exit().success());
    assert_eq!(lab.bound(&train), 2);
    standby.daemon.wait_metric(LEADS, &[], 1.0);
    assert_eq!(standby.proxy.calls(Call::is_bind).len(), 0);
}
