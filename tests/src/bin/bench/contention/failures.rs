//! The same jobs while nodes fail: how much GPU time goes to gangs that are whole, and how much idles in the others.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use lockstep_apis::{context::Kind, node::Node};
use lockstep_coscheduling::Event;
use lockstep_tests::*;

use super::stream::{DAY, HOUR, Job, name};
use crate::openb::trace::gpus_of;
use crate::rig::{Rig, at};

const FAILURES_PER_NODE_AND_DAY: f64 = 0.01;
/// From a node's death to its taint, and from that to the eviction of its pods. Both are Kubernetes' defaults.
const UNTIL_NOTICED: i64 = 50;
const UNTIL_EVICTED: i64 = 300;
/// The Job controller's first backoff.
const UNTIL_REPLACED: i64 = 10;
const UNTIL_REPAIRED: i64 = 4 * HOUR;

/// Percentages of all GPU time.
pub(super) struct Goodput {
    pub whole: f64,
    pub degraded: f64,
    pub failures: usize,
    /// The hours from each loss until its gang was whole again, or until the end.
    pub outages: Vec<f64>,
    pub longest_step: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Happening {
    Ends { job: usize },
    Dies { node: usize },
    IsNoticed { node: usize },
    IsEmptied { node: usize },
    IsRepaired { node: usize },
    Replaces { job: usize, pods: usize },
}

/// A job that has started. It makes progress only while it is whole, and loses none.
struct Run {
    /// The node of each bound pod, and how many of those nodes are alive.
    pods: BTreeMap<Arc<str>, usize>,
    working: usize,
    created: usize,
    left: i64,
    /// When `working` last changed, and since when the job is not whole.
    since: i64,
    broken_since: Option<i64>,
}

struct Replay<'a> {
    jobs: &'a [Job],
    nodes: &'a [Value],
    node_index: HashMap<&'a str, usize>,
    rig: Rig,
    now: i64,
    agenda: BTreeSet<(i64, Happening)>,
    runs: HashMap<usize, Run>,
    dead: BTreeSet<usize>,
    /// GPU seconds in gangs that were whole, and in the others.
    seconds: [u64; 2],
    outages: Vec<f64>,
}

pub(super) fn replay(jobs: &[Job], horizon: i64, nodes: &[Value], config: &str, seed: u64) -> Goodput {
    let names = nodes.iter().map(|node| node["metadata"]["name"].as_str().expect("a name"));
    let mut replay = Replay {
        jobs,
        nodes,
        node_index: names.zip(0..).collect(),
        rig: Rig::new(config, nodes),
        now: 0,
        agenda: BTreeSet::new(),
        runs: HashMap::new(),
        dead: BTreeSet::new(),
        seconds: [0; 2],
        outages: Vec::new(),
    };
    let failures = (FAILURES_PER_NODE_AND_DAY * (nodes.len() as i64 * horizon / DAY) as f64).round() as usize;
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..failures {
        replay.agenda.insert((random.i64(1..horizon), Happening::Dies { node: random.usize(..nodes.len()) }));
    }
    replay.run_until(horizon);
    let percent =
        |seconds| 100.0 * seconds as f64 / (nodes.iter().map(gpus_of).sum::<u64>() as f64 * horizon as f64);
    let [whole, degraded] = replay.seconds.map(percent);
    Goodput { whole, degraded, failures, outages: replay.outages, longest_step: replay.rig.cost.longest_step }
}

impl Replay<'_> {
    fn run_until(&mut self, horizon: i64) {
        let mut submitted = 0;
        while self.now < horizon {
            self.rig.now = at(self.now);
            while let Some(&(_, happening)) = self.agenda.first().filter(|(time, _)| *time <= self.now) {
                self.agenda.pop_first();
                self.play(happening);
            }
            while self.jobs.get(submitted).is_some_and(|job| job.arrival <= self.now) {
                self.submit(submitted);
                submitted += 1;
            }
            while self.rig.has_work() {
                self.rig.step();
                self.note_binds();
            }
            let arrival = self.jobs.get(submitted).map(|job| job.arrival);
            let next = [self.rig.next_second(), arrival, self.agenda.first().map(|(time, _)| *time)];
            self.now = next.into_iter().flatten().min().unwrap_or(horizon).min(horizon);
        }
        for job in self.runs.keys().copied().collect::<Vec<_>>() {
            self.change(job, |_| ());
            self.outages.extend(self.runs[&job].broken_since.map(|since| hours(horizon - since)));
        }
        assert_eq!(self.rig.core.overview().stats().missed_wakeups, 0, "missed wake-ups");
    }

    fn play(&mut self, happening: Happening) {
        let now = self.now;
        match happening {
            Happening::Ends { job } => {
                self.change(job, |_| ());
                self.rig.set_object(Kind::Job, &name(job), None);
                for pod in self.runs.remove(&job).expect("a job that runs").pods.into_keys() {
                    self.rig.delete(pod);
                }
            }
            Happening::Dies { node } if self.dead.insert(node) => {
                for (job, pods) in self.pods_on(node) {
                    self.change(job, |run| run.working -= pods.len());
                }
                self.agenda.extend([
                    (now + UNTIL_NOTICED, Happening::IsNoticed { node }),
                    (now + UNTIL_NOTICED + UNTIL_EVICTED, Happening::IsEmptied { node }),
                    (now + UNTIL_REPAIRED, Happening::IsRepaired { node }),
                ]);
            }
            Happening::Dies { .. } => {}
            Happening::IsNoticed { node } => {
                self.set_node(
                    node,
                    json!([{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}]),
                );
            }
            Happening::IsEmptied { node } => {
                for (job, pods) in self.pods_on(node) {
                    self.agenda.insert((now + UNTIL_REPLACED, Happening::Replaces { job, pods: pods.len() }));
                    for pod in pods {
                        self.change(job, |run| _ = run.pods.remove(&pod));
                        self.rig.delete(pod);
                    }
                }
            }
            Happening::IsRepaired { node } => {
                self.dead.remove(&node);
                self.set_node(node, json!([]));
            }
            Happening::Replaces { job, pods } => {
                let run = self.runs.get_mut(&job).expect("a job that cannot end");
                run.created += pods;
                let indexes = run.created - pods..run.created;
                self.create_pods(job, indexes);
            }
        }
    }

    fn submit(&mut self, job: usize) {
        let pods = self.jobs[job].pod_count();
        let metadata = json!({"uid": name(job), "labels": {"scheduling.lockstep/gang": "true"}});
        let object = json!({"metadata": metadata, "spec": {"parallelism": pods, "completions": pods}});
        self.rig.set_object(Kind::Job, &name(job), Some(object));
        self.create_pods(job, 0..pods);
    }

    fn create_pods(&mut self, job: usize, indexes: std::ops::Range<usize>) {
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name(job), "uid": name(job), "controller": true});
        for pod in self.jobs[job].sized(pods(&name(job), 0).numbered(indexes)).manifests() {
            self.rig.create(pod.with(json!({"metadata": {"ownerReferences": [owner]}})));
        }
    }

    fn note_binds(&mut self) {
        let binds = std::mem::take(&mut self.rig.binds);
        let Some(first) = binds.first() else { return };
        let job: usize = first.pod.name.split('-').next().and_then(|job| job.parse().ok()).expect("a job");
        let (size, left, since) = (self.jobs[job].pod_count(), self.jobs[job].run_time, self.now);
        self.runs.entry(job).or_insert_with(|| {
            assert_eq!(binds.len(), size, "job {job} started in part");
            Run { pods: BTreeMap::new(), working: 0, created: size, left, since, broken_since: None }
        });
        let placed: Vec<_> =
            binds.iter().map(|bind| (bind.pod.name.clone(), self.node_index[&*bind.node])).collect();
        let alive = placed.iter().filter(|(_, node)| !self.dead.contains(node)).count();
        self.change(job, |run| {
            run.pods.extend(placed);
            run.working += alive;
        });
    }

    /// Books a job's time so far, changes it, and plans its end if it is then whole.
    fn change(&mut self, job: usize, change: impl FnOnce(&mut Run)) {
        let (run, size) = (self.runs.get_mut(&job).expect("a job that runs"), self.jobs[job].pod_count());
        let (elapsed, was_whole) = (self.now - run.since, run.working == size);
        self.seconds[usize::from(!was_whole)] +=
            self.jobs[job].gpus / size as u64 * run.working as u64 * elapsed as u64;
        if was_whole {
            self.agenda.remove(&(run.since + run.left, Happening::Ends { job }));
            run.left -= elapsed;
        }
        run.since = self.now;
        change(run);
        if run.working < size {
            run.broken_since.get_or_insert(self.now);
        } else {
            self.outages.extend(run.broken_since.take().map(|since| hours(self.now - since)));
            if run.left > 0 || !was_whole {
                self.agenda.insert((self.now + run.left, Happening::Ends { job }));
            }
        }
    }

    /// By job.
    fn pods_on(&self, node: usize) -> BTreeMap<usize, Vec<Arc<str>>> {
        let of_job = |run: &Run| {
            run.pods.iter().filter(|(_, own)| **own == node).map(|(pod, _)| pod.clone()).collect()
        };
        self.runs
            .iter()
            .map(|(job, run)| (*job, of_job(run)))
            .filter(|(_, pods): &(_, Vec<_>)| !pods.is_empty())
            .collect()
    }

    fn set_node(&mut self, node: usize, taints: Value) {
        let node = self.nodes[node].clone().with(json!({"spec": {"taints": taints}}));
        self.rig.handle(Event::Node(Box::new(Node::from_json(&node.to_string()).expect("a node"))));
    }
}

fn hours(seconds: i64) -> f64 {
    seconds as f64 / HOUR as f64
}
