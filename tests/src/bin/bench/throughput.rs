//! Lockstep beside kube-scheduler: the same waiting pods, each time on a fresh control plane.

use std::time::{Duration, Instant};

use lockstep_tests::*;

use crate::timeline::{count, watch_binds};
use crate::{CREATES_IN_FLIGHT, Options};

const NODES: usize = 1_000;
const PODS: usize = 5_000;
pub(crate) const GANG_SIZE: usize = 10;
/// More connections than this no longer make the API server bind faster.
const BARE_BINDS_IN_FLIGHT: usize = 64;
/// kube-scheduler drops events when its queue is full, so we cannot wait for all of them for ever.
const EVENTS_GIVEN_UP_AFTER: Duration = Duration::from_secs(5);

const TARGETS: Targets = Targets { least_speed_ratio: 2.0, most_cpu_ratio: Some(0.2) };

/// For Lockstep's figures divided by kube-scheduler's.
#[derive(Clone, Copy)]
pub(crate) struct Targets {
    pub(crate) least_speed_ratio: f64,
    pub(crate) most_cpu_ratio: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
enum Contender {
    Lockstep,
    KubeScheduler,
    /// Binds to nodes chosen in advance, and writes no events: the most that the API server allows.
    BareBinds,
}

const CONTENDERS: [(Contender, &str); 3] = [
    (Contender::Lockstep, "Lockstep"),
    (Contender::KubeScheduler, "kube-scheduler"),
    (Contender::BareBinds, "bare binds"),
];

/// One run's results. What does not apply is NaN.
#[derive(Clone, Copy)]
struct Figures {
    /// Pods per second from the first bind to the last.
    rate: f64,
    /// The same, from the start of the process.
    rate_from_start: f64,
    cpu_ms_per_pod: f64,
    peak_mib: f64,
    events: f64,
}

pub(crate) struct Workload {
    pub(crate) nodes: Vec<Value>,
    pods: Vec<Value>,
    /// Whether the bound pods keep to their constraints.
    pub(crate) audit: fn(&[PodState]) -> bool,
}

impl Workload {
    /// `constrain` gets each gang's name and its members.
    pub(crate) fn new(options: &Options, constrain: fn(&str, Pods) -> Pods) -> Self {
        let shrink = usize::from(options.shrink);
        let members = |index| {
            let name = format!("job-{index}");
            constrain(&name, gang(&name, GANG_SIZE).gpus(1).request("cpu", 2).request("memory", "8Gi"))
        };
        let gangs: Vec<_> = (0..PODS / GANG_SIZE / shrink).map(members).collect();
        Self {
            nodes: nodes("node", NODES / shrink).gpus(8).manifests(),
            pods: gangs.manifests(),
            audit: |_| true,
        }
    }
}

pub(crate) fn run(options: &Options) -> Vec<String> {
    race(options, &Workload::new(options, |_, gang| gang), TARGETS)
}

/// Prints each contender's figures, and returns the targets that Lockstep missed.
pub(crate) fn race(options: &Options, workload: &Workload, targets: Targets) -> Vec<String> {
    println!(
        "{} waiting pods in gangs of {GANG_SIZE}, on {} nodes of 8 GPUs\n",
        workload.pods.len(),
        workload.nodes.len()
    );
    println!(
        "{:<22} {:>8} {:>18} {:>11} {:>9} {:>7}",
        "", "pods/s", "pods/s from start", "CPU ms/pod", "peak MiB", "events"
    );

    let mut results = CONTENDERS.map(|_| Vec::new());
    // Taking turns spreads any drift in the machine's speed evenly.
    for run in 1..=options.runs.get() {
        for ((contender, name), results) in CONTENDERS.into_iter().zip(&mut results) {
            let figures = measure(contender, workload);
            figures.print(&format!("run {run:<2} {name}"));
            results.push(figures);
        }
    }
    let medians = results.map(|runs| Figures::median(&runs));
    if options.runs.get() > 1 {
        for ((_, name), figures) in CONTENDERS.iter().zip(&medians) {
            figures.print(&format!("median {name}"));
        }
    }
    let [ours, theirs, ceiling] = medians;
    judge(ours, theirs, ceiling, workload.pods.len(), targets)
}

fn judge(ours: Figures, theirs: Figures, ceiling: Figures, pods: usize, targets: Targets) -> Vec<String> {
    let (least_speed, most_cpu) =
        (targets.least_speed_ratio, targets.most_cpu_ratio.unwrap_or(f64::INFINITY));
    let speed = ours.rate / theirs.rate;
    let speed_from_start = ours.rate_from_start / theirs.rate_from_start;
    let cpu = ours.cpu_ms_per_pod / theirs.cpu_ms_per_pod;
    println!(
        "\nLockstep against kube-scheduler: {speed:.2}x its pods/s, {speed_from_start:.2}x from the start, \
         {cpu:.3}x its CPU per pod.\nLockstep reaches {:.0}% of the rate of bare binds.",
        100.0 * ours.rate / ceiling.rate
    );
    let targets = [
        (
            speed.min(speed_from_start) >= least_speed,
            format!("at least {least_speed}x kube-scheduler's pods/s"),
        ),
        (cpu <= most_cpu, format!("at most {most_cpu}x kube-scheduler's CPU per pod")),
        (ours.events >= pods as f64, "a Scheduled event for every pod".to_owned()),
    ];
    targets.into_iter().filter(|(met, _)| !met).map(|(_, target)| target).collect()
}

fn measure(contender: Contender, workload: &Workload) -> Figures {
    let cluster = ControlPlane::start(&Crds::Ours);
    cluster.create_concurrently(&workload.nodes, CREATES_IN_FLIGHT);
    cluster.create_concurrently(&workload.pods, CREATES_IN_FLIGHT);
    let pods = workload.pods.len();

    let ((start, daemon), binds) = watch_binds(cluster.client(), pods, || {
        let start = Instant::now();
        let daemon = match contender {
            Contender::Lockstep => Some(cluster.sole_scheduler().start()),
            Contender::KubeScheduler => Some(cluster.kube_scheduler(SCHEDULER_NAME)),
            Contender::BareBinds => {
                bind_directly(&cluster, workload);
                None
            }
        };
        (start, daemon)
    });
    let mut figures = Figures {
        rate: (pods - 1) as f64 / (binds.last - binds.first).as_secs_f64(),
        rate_from_start: pods as f64 / (binds.last - start).as_secs_f64(),
        cpu_ms_per_pod: f64::NAN,
        peak_mib: f64::NAN,
        events: f64::NAN,
    };
    if let Some(daemon) = daemon {
        let (usage, events) = usage_once_events_are_written(&cluster, &daemon, pods);
        figures.cpu_ms_per_pod = usage.cpu.as_secs_f64() * 1e3 / pods as f64;
        figures.peak_mib = usage.peak_memory.map_or(f64::NAN, |bytes| bytes as f64 / f64::from(1 << 20));
        figures.events = events as f64;
    }
    assert!((workload.audit)(&cluster.pods()), "{contender:?} broke a constraint");
    figures
}

fn bind_directly(cluster: &Cluster, workload: &Workload) {
    let bindings = workload.pods.iter().enumerate().map(|(index, pod)| {
        let name = pod["metadata"]["name"].as_str().expect("a named pod");
        let binding = json!({"metadata": {"name": name}, "target": {"name": format!("node-{}", index % workload.nodes.len())}});
        (format!("/api/v1/namespaces/{NAMESPACE}/pods/{name}/binding"), binding)
    });
    cluster.client().send_all("POST", bindings, BARE_BINDS_IN_FLIGHT);
}

/// A scheduler that defers its events must still pay for them. Also returns the number of `Scheduled` events.
fn usage_once_events_are_written(cluster: &Cluster, daemon: &Daemon, pods: usize) -> (Usage, usize) {
    let events = format!("/api/v1/namespaces/{NAMESPACE}/events");
    let scheduled = || {
        cluster
            .client()
            .list::<serde::de::IgnoredAny>(&format!("{events}?fieldSelector=reason%3DScheduled"))
            .len()
    };
    let (mut written, mut usage, mut changed) = (0, daemon.usage(), Instant::now());
    wait_within(Duration::from_secs(600), "the scheduler's events", || {
        let now_written = count(cluster.client(), &events);
        if now_written > written {
            (written, usage, changed) = (now_written, daemon.usage(), Instant::now());
        }
        require(
            changed.elapsed() > EVENTS_GIVEN_UP_AFTER || (written >= pods && scheduled() >= pods),
            written,
        )
    });
    (usage, scheduled())
}

impl Figures {
    fn median(runs: &[Self]) -> Self {
        let of = |figure: fn(&Self) -> f64| {
            let mut values: Vec<_> = runs.iter().map(figure).collect();
            values.sort_by(f64::total_cmp);
            values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
        };
        Self {
            rate: of(|run| run.rate),
            rate_from_start: of(|run| run.rate_from_start),
            cpu_ms_per_pod: of(|run| run.cpu_ms_per_pod),
            peak_mib: of(|run| run.peak_mib),
            events: of(|run| run.events),
        }
    }

    fn print(&self, label: &str) {
        let cell = |value: f64, decimals: usize| {
            if value.is_nan() { "-".into() } else { format!("{value:.decimals$}") }
        };
        println!(
            "{label:<22} {:>8.0} {:>18.0} {:>11} {:>9} {:>7}",
            self.rate,
            self.rate_from_start,
            cell(self.cpu_ms_per_pod, 3),
            cell(self.peak_mib, 0),
            cell(self.events, 0),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figures(rate: f64, cpu_ms_per_pod: f64) -> Figures {
        Figures { rate, rate_from_start: rate, cpu_ms_per_pod, peak_mib: 1.0, events: 10.0 }
    }

    #[test]
    fn each_target_can_be_missed_alone() {
        let misses = |ours| judge(ours, figures(100.0, 5.0), figures(900.0, f64::NAN), 10, TARGETS).len();
        assert_eq!(misses(figures(200.0, 1.0)), 0);
        assert_eq!(misses(figures(199.0, 1.0)), 1);
        assert_eq!(misses(figures(200.0, 1.1)), 1);
        assert_eq!(misses(Figures { rate_from_start: 150.0, ..figures(200.0, 1.0) }), 1);
        assert_eq!(misses(Figures { events: 9.0, ..figures(200.0, 1.0) }), 1);
    }

    #[test]
    fn medians_take_the_middle() {
        let runs = [9.0, 1.0, 2.0, 4.0].map(|rate| figures(rate, 1.0));
        assert_eq!(Figures::median(&runs[..3]).rate, 2.0);
        assert_eq!(Figures::median(&runs).rate, 3.0);
    }
}
