//! How long a large cluster goes without a scheduler when its leader is told to stop.

use std::time::{Duration, Instant};

use lockstep_tests::*;

use crate::{CREATES_IN_FLIGHT, Options};

const NODES: usize = 1000;
const PODS_PER_NODE: usize = 20;
const HANDOVERS: usize = 5;
const TARGET: Duration = Duration::from_secs(3);
const DEADLINE: Duration = Duration::from_secs(600);

pub(crate) fn run(options: &Options) -> Vec<String> {
    let count = options.shrunk(NODES);
    println!(
        "{count} nodes and {} bound pods; from SIGTERM to the successor's first bind",
        count * PODS_PER_NODE
    );
    let cluster = ControlPlane::start(&Crds::Ours);
    cluster.ensure_namespace("koordinator-system");
    cluster.create_concurrently(&nodes("n", count), CREATES_IN_FLIGHT);
    let running_pods = |index| gang(&format!("job-{index}"), PODS_PER_NODE).on(&format!("n-{index}"));
    cluster.create_concurrently(&(0..count).map(running_pods).collect::<Vec<_>>(), CREATES_IN_FLIGHT);

    let mut leader = start_replica(&cluster);
    let mut slowest = Duration::ZERO;
    for round in 0..HANDOVERS * options.runs.get() {
        let started = Instant::now();
        let standby = start_replica(&cluster);
        let sync = started.elapsed();
        wait_until_bound(&cluster, &format!("before-{round}"));

        let signalled = Instant::now();
        leader.signal(Signal::TERM);
        // Any sooner, and the leader could bind the pod itself.
        leader.wait_exit();
        wait_until_bound(&cluster, &format!("after-{round}"));
        let time = signalled.elapsed();
        println!("  {:.2} s; the standby had taken {:.1} s to sync", time.as_secs_f64(), sync.as_secs_f64());
        leader = standby;
        slowest = slowest.max(time);
    }
    (slowest > TARGET).then(|| format!("a handover took more than {TARGET:?}")).into_iter().collect()
}

fn start_replica(cluster: &Cluster) -> Daemon {
    let replica = cluster.daemon("koord-scheduler").start();
    wait_within(DEADLINE, "a replica to sync", || require(replica.log().contains("synced"), replica.log()));
    replica
}

fn wait_until_bound(cluster: &Cluster, name: &str) {
    let probe = pod(name);
    cluster.create(&probe);
    wait_within(DEADLINE, "a bind", || {
        require(cluster.read(&probe)[0]["spec"]["nodeName"].is_string(), name)
    });
}
