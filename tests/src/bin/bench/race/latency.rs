//! From the creation of a small gang's last pod to its last bind: on an idle cluster, and then behind blocked gangs.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use lockstep_tests::*;

use super::figures::Figures;
use super::timeline::Binds;
use super::workloads::{gpu_nodes, job};
use super::{Contender, bind_directly, name, pods_path, take_turns, writes};
use crate::pace::meanwhile;
use crate::target::Target;
use crate::{CREATES_IN_FLIGHT, Options};

const NODES: usize = 5_000;
const GANG_SIZE: usize = 8;
const GANGS: usize = 200;
const GANG_INTERVAL: Duration = Duration::from_millis(60);
/// A contender that is this slow submits no more gangs.
const TIME_LIMIT: Duration = Duration::from_secs(25);

/// The blocked gangs may use only these nodes, and need one more whole node than is ever free.
const POOL: usize = 100;
const BLOCKED_GANGS: usize = 1_000;
const BLOCKED_GANG_SIZE: usize = 4;
const FREE_IN_POOL: usize = BLOCKED_GANG_SIZE - 1;
const ENDING_INTERVAL: Duration = Duration::from_millis(20);
/// Of this many pods that end, one leaves each of the free nodes empty again, which blocked gangs must notice.
const ENDING_CYCLE: usize = 10;

const IDLE: &str = "idle";
const BLOCKED: &str = "blocked";

pub(crate) fn run(options: &Options) -> Vec<String> {
    let nodes = gpu_nodes(options.shrunk(NODES - POOL));
    println!("Gangs of {GANG_SIZE} arrive one by one on {} nodes.\n", nodes.len() + POOL);
    let results = take_turns(options, |contender| measure(contender, &nodes, options));
    let p99 = |contender, phase: &str| results.median(contender, &format!("ms p99 ({phase})"));
    let ours = p99(Contender::Lockstep, IDLE);
    let lag = ours.zip(p99(Contender::BareClient, IDLE)).map(|(ours, bare)| ours - bare);
    let growth = p99(Contender::Lockstep, BLOCKED).zip(ours).map(|(blocked, idle)| blocked / idle);
    let misses = [
        Target::AtMost(20.0).judge("ms by which Lockstep's idle p99 exceeds the bare client's", lag),
        Target::AtMost(2.0).judge("Lockstep's p99, blocked / idle", growth),
    ];
    misses.into_iter().flatten().collect()
}

fn measure(contender: Contender, nodes: &[Value], options: &Options) -> Figures {
    let cluster = ControlPlane::start(&Crds::Ours);
    let pool = lockstep_tests::nodes("pool", POOL).gpus(8).label("pool", "true").taint("pool", "NoSchedule");
    cluster.create_concurrently(&[nodes.to_vec(), pool.manifests()], CREATES_IN_FLIGHT);
    let in_pool = |pods: Pods| {
        pods.spec(
            json!({"nodeSelector": {"pool": "true"}, "tolerations": [{"key": "pool", "operator": "Exists"}]}),
        )
    };
    let tenant = |name: &str, node| in_pool(pod(name)).gpus(1).on(&format!("pool-{node}")).manifest(0);
    cluster.create(&Vec::from_iter((FREE_IN_POOL..POOL).map(|node| tenant(&format!("tenant-{node}"), node))));

    let _daemon = contender.launch(&cluster).map(Launch::start);
    let course = Course { contender, cluster: &cluster, nodes };
    course.time("warm-up", 1);
    let figures = course.report(IDLE, options.shrunk(GANGS), Figures::default());

    let blocked = (0..options.shrunk(BLOCKED_GANGS))
        .map(|index| in_pool(gang(&format!("stuck-{index}"), BLOCKED_GANG_SIZE)).gpus(8));
    let blocked = Vec::from_iter(blocked).manifests();
    cluster.create_concurrently(&blocked, CREATES_IN_FLIGHT);
    wait_until_no_writes(&cluster);

    let (client, start, ended) = (cluster.client(), Instant::now(), AtomicU32::new(0));
    let start_and_end = |turn: usize| {
        let node = if turn % ENDING_CYCLE < FREE_IN_POOL { turn % ENDING_CYCLE } else { turn % POOL };
        let pod = tenant(&format!("passing-{turn}"), node);
        client.send("POST", &pods_path(), &pod);
        client.send("DELETE", &format!("{}/{}?gracePeriodSeconds=0", pods_path(), name(&pod)), &Value::Null);
        ended.fetch_add(1, Ordering::Relaxed);
    };
    let report = || course.report(BLOCKED, options.shrunk(GANGS), figures);
    let figures = meanwhile(ENDING_INTERVAL, start_and_end, report)
        .with("pods ended/s", f64::from(ended.into_inner()) / start.elapsed().as_secs_f64());
    // kube-scheduler knows no gangs, so it gives the free nodes to some of their members.
    let is_blocked_yet_bound = |pod: &&PodState| pod.name.starts_with("stuck-") && pod.node.is_some();
    figures.with("blocked pods bound", cluster.pods().iter().filter(is_blocked_yet_bound).count() as f64)
}

/// Lets a scheduler tell every blocked pod why it waits.
fn wait_until_no_writes(cluster: &ControlPlane) {
    let (mut written, mut changed) = (writes(cluster), Instant::now());
    wait_within(Duration::from_secs(600), "the scheduler to fall silent", || {
        if changed.elapsed() < Duration::from_secs(2) {
            return Err(format!("{written} writes"));
        }
        let before = std::mem::replace(&mut written, writes(cluster));
        changed = Instant::now();
        require(written == before, written)
    });
}

struct Course<'a> {
    contender: Contender,
    cluster: &'a ControlPlane,
    nodes: &'a [Value],
}

impl Course<'_> {
    fn report(&self, phase: &str, gangs: usize, figures: Figures) -> Figures {
        let writes_before = writes(self.cluster);
        let mut times = self.time(phase, gangs);
        times.sort();
        let percentile = |part: usize| times[(times.len() * part).div_ceil(100) - 1].as_secs_f64() * 1e3;
        let writes_per_pod = (writes(self.cluster) - writes_before) / (times.len() * GANG_SIZE) as f64;
        figures
            .with(&format!("gangs ({phase})"), times.len() as f64)
            .with(&format!("ms p50 ({phase})"), percentile(50))
            .with(&format!("ms p99 ({phase})"), percentile(99))
            .with(&format!("writes/pod ({phase})"), writes_per_pod)
    }

    fn time(&self, phase: &str, gangs: usize) -> Vec<Duration> {
        let mut binds = Binds::of_labelled(self.cluster.client(), phase);
        let start = Instant::now();
        let time = |index: usize| {
            std::thread::sleep((GANG_INTERVAL * index as u32).saturating_sub(start.elapsed()));
            let pods = job(&format!("{phase}-{index}"), GANG_SIZE).label(phase, "").manifests();
            self.cluster.create(&pods);
            let created = Instant::now();
            if self.contender == Contender::BareClient {
                bind_directly(self.cluster.client(), &pods, &self.nodes[index % self.nodes.len()..]);
            }
            binds.wait(GANG_SIZE).last.saturating_duration_since(created)
        };
        (0..gangs).take_while(|_| start.elapsed() < TIME_LIMIT).map(time).collect()
    }
}
