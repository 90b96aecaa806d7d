//! Orderly histories of teams that share a cluster. A controller creates every evicted pod again, so a loop would show.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fastrand::Rng;
use lockstep_apis::queue::Dialect;

use super::trees::Trees;
use crate::{
    Effect,
    sim::{NodeDef, PodDef, QueueDef, Sim, World, config, node, pod, queues::UNITS},
};

/// Each is a minute or more. The most that a history has needed is printed.
const MAX_ROUNDS: usize = 100;

struct Job {
    name: String,
    size: usize,
    minimum: usize,
    template: PodDef,
}

struct Sharing {
    sim: Sim,
    rng: Rng,
    trees: Trees,
    leaves: Vec<(Dialect, String)>,
    jobs: Vec<Job>,
    names: usize,
    /// Whether every job is one pod of one GPU, so that use can equal the shares.
    is_fluid: bool,
    seen: BTreeMap<&'static str, usize>,
}

impl Sharing {
    fn run(seed: u64) -> BTreeMap<&'static str, usize> {
        let (mut rng, mut trees) = (Rng::with_seed(seed), Trees::new(seed));
        let starvation = ["0s", "5m"][rng.usize(..2)];
        let args = format!("enablePreemption: {}, starvationTimeout: {starvation}", rng.bool());
        let mut config = config(&format!("{{pluginConfig: [{{name: Coscheduling, args: {{{args}}}}}]}}"));
        trees.configure(&mut config);
        trees.has_faults = false;
        let mut sim = Sim::with_config(config);
        for index in 0..rng.usize(2..5) {
            sim.set_node(NodeDef { cpus: 12, ..node(&format!("n{index}"), rng.i64(2..7)) });
        }
        let leaves = trees.plant(&mut sim);
        let is_fluid = rng.u8(..5) == 0;
        let mut history =
            Self { sim, rng, trees, leaves, jobs: Vec::new(), names: 0, is_fluid, seen: BTreeMap::new() };
        for _ in 0..4 {
            history.change();
            history.settle();
        }
        history.seen
    }

    fn change(&mut self) {
        let Self { sim, rng, jobs, .. } = self;
        match rng.u8(..8) {
            0 => self.trees.change(sim),
            1 => sim.edit_node("n0", |node| node.cordoned = !node.cordoned),
            2 => sim.restart(),
            3 | 4 if !jobs.is_empty() => sim.delete(&jobs.swap_remove(rng.usize(..jobs.len())).name),
            _ => {}
        }
        let (dialect, queue) = self.leaves[self.rng.usize(..self.leaves.len())].clone();
        for _ in 0..self.rng.usize(1..if self.is_fluid { 12 } else { 5 }) {
            let rng = &mut self.rng;
            let mut template = pod("", 1).queued_as(dialect, &queue).priority(rng.i32(0..3));
            let size = if self.is_fluid { 1 } else { rng.usize(1..5) };
            if !self.is_fluid {
                (template.gpus, template.cpus) = (rng.i64(1..4), rng.i64(0..5));
                template = if rng.u8(..6) == 0 { template.protected() } else { template };
            }
            self.names += 1;
            let minimum = if rng.bool() { size } else { rng.usize(1..=size) };
            self.jobs.push(Job { name: format!("job{}", self.names), size, minimum, template });
        }
    }

    /// Creates the pods that are missing.
    fn reconcile(&mut self) {
        let mut missing = Vec::new();
        for job in &self.jobs {
            let names = (0..job.size).map(|index| format!("{}-{index}", job.name));
            for name in names.filter(|name| self.sim.pods(name).is_empty()) {
                let pod = PodDef { name, ..job.template.clone() };
                missing.push(if job.size > 1 { pod.in_gang(&job.name, job.minimum) } else { pod });
            }
        }
        self.sim.create(missing);
    }

    /// Invariant 5: with unchanged jobs, evictions end.
    fn settle(&mut self) {
        let (mut quiet_rounds, mut rounds) = (0, 0);
        // The quiet rounds outlast the minimum run time, and what victims add to their queues' demand.
        while quiet_rounds < 3 {
            self.reconcile();
            let written = self.sim.log.len();
            self.sim.run_for(Duration::from_secs([40, 700, 400][quiet_rounds]));
            let moves = |effect: &Effect| matches!(effect, Effect::Bind(_) | Effect::Evict(_));
            quiet_rounds = if self.sim.log[written..].iter().any(moves) { 0 } else { quiet_rounds + 1 };
            self.sim.reap();
            rounds += 1;
            assert!(rounds < MAX_ROUNDS, "evictions do not end");
        }
        let most = self.seen.entry("most rounds").or_default();
        *most = rounds.max(*most);
        assert_eq!(self.sim.core.overview().stats().missed_wakeups, 0);

        let world = self.sim.world().clone();
        self.sim.check_shares(|name, resource| self.waiting(&world, name, resource));
        let shares =
            [0, 1].map(|resource| world.shares(resource, &|name| self.waiting(&world, name, resource)));
        // A pod that was chosen twice was spared the first time, and its message is that of the second.
        let mut checked = BTreeSet::new();
        for (victims, told, ..) in std::mem::take(&mut self.sim.preemptions).into_iter().rev() {
            for victim in
                victims.iter().filter(|uid| checked.insert((*uid).clone())).map(|uid| &told.pods[uid])
            {
                self.check_victim(victim, &told, &shares);
            }
        }
        self.check_nothing_idles(&world);
        if self.is_fluid {
            self.check_use_equals_shares(&world, &shares[0]);
        }
    }

    /// What the jobs of a queue that could run still ask for.
    fn waiting(&self, world: &World, queue: &str, resource: usize) -> i64 {
        let own = self.jobs.iter().filter(|job| job.template.named_queue() == Some(queue));
        let amount = |job: &Job| {
            let (pods, needed) = self.need(job);
            let each = &job.template;
            let usable = world.nodes.values().filter(|node| !node.cordoned);
            let slots: i64 =
                usable.map(|node| (node.gpus / each.gpus).min(node.cpus / each.cpus.max(1))).sum();
            let exceeds = |queue: &&QueueDef| {
                queue
                    .max
                    .iter()
                    .zip([each.gpus, each.cpus])
                    .any(|(max, own)| max.is_some_and(|max| own * needed as i64 > max))
            };
            let could_run = slots >= needed as i64 && !world.path_of(each).iter().any(exceeds);
            if could_run { pods.len() as i64 * each.amount(resource) } else { 0 }
        };
        own.map(amount).sum()
    }

    /// A job's waiting pods, and how many of them must start together.
    fn need(&self, job: &Job) -> (Vec<&PodDef>, usize) {
        let waiting: Vec<_> = self.sim.pods(&job.name).into_iter().filter(|pod| pod.waits()).collect();
        let needed = if waiting.len() == job.size { job.minimum } else { 1 };
        (waiting, needed)
    }

    /// A pod is reclaimed only from a queue that is above its share, and a mark counts while all marks are within `min`.
    fn check_victim(&mut self, victim: &PodDef, told: &World, shares: &[BTreeMap<String, i64>; 2]) {
        let queue = told.queue_of(victim).unwrap();

        let within = |resource: usize, limit: Option<i64>| {
            limit.is_none_or(|limit| marked_sum(told, queue, resource) <= limit * UNITS[resource])
        };

        let are_all_within_min = queue.min[0].is_some()
            && (0..2).all(|own| within(own, queue.min[own]) && within(own, queue.max[own]));
        assert!(!(victim.is_protected(None) && are_all_within_min), "{} is protected", victim.name);

        let is_its =
            |effect: &&Effect| matches!(effect, Effect::Evict(evict) if *evict.pod.uid == victim.uid);
        let Some(Effect::Evict(evict)) = self.sim.log.iter().rfind(is_its) else { return };
        let claimant =
            evict.message.strip_prefix("Preempted to give queue ").and_then(|rest| rest.split(' ').next());
        if claimant.is_some_and(|name| name != queue.name) {
            let is_above = (0..2).any(|own| told.used(&queue.name, own) > shares[own][&queue.name]);
            assert!(is_above, "{} is reclaimed from {}, which is within its share", victim.name, queue.name);
            *self.seen.entry("reclaimed").or_default() += 1;
        } else {
            *self.seen.entry("preempted").or_default() += 1;
        }
    }

    /// A share never leaves room idle that a job could use.
    fn check_nothing_idles(&self, world: &World) {
        let world = World { holds: self.sim.core.overview().holds(), ..world.clone() };
        for job in &self.jobs {
            let needs = [self.need(job)];
            let fits = !needs[0].0.is_empty() && world.has_quota_for(&needs) && world.can_place(&needs);
            assert!(!fits, "{} fits, yet waits", job.name);
        }
    }

    fn check_use_equals_shares(&mut self, world: &World, shares: &BTreeMap<String, i64>) {
        // A pod on a cordoned node frees nothing, and a queue may be above a maximum that was lowered.
        let is_plain = |own: &QueueDef| {
            !own.is_unreclaimable && own.max[0].is_none_or(|max| world.used(&own.name, 0) <= max)
        };
        let can_all_move =
            world.queues.values().all(|own| is_plain(own)) && world.nodes.values().all(|node| !node.cordoned);
        if self.sim.config.profiles[0].coscheduling.enable_reclaim && can_all_move {
            for (_, name) in &self.leaves {
                let (used, waiting) = (world.used(name, 0), self.waiting(world, name, 0));
                assert!(
                    used >= shares[name].min(used + waiting),
                    "{name} has {used} of its share of {}",
                    shares[name]
                );
            }
            *self.seen.entry("exact shares").or_default() += 1;
        }
    }
}

fn marked_sum(world: &World, queue: &QueueDef, resource: usize) -> i64 {
    world.pods_in(&queue.name).filter(|pod| pod.is_protected(None)).map(|pod| pod.amount(resource)).sum()
}

#[test]
fn shares_equal_the_plain_account_and_evictions_end() {
    let (seeds, mut seen, mut failed) = (super::seeds(), BTreeMap::new(), Vec::new());
    // Each is far longer than one of the other histories.
    let seeds = seeds.start..seeds.start + (seeds.end - seeds.start).div_ceil(10);
    for seed in seeds.clone() {
        let hint =
            |_: &_| eprintln!("replay with LOCKSTEP_SIM_SEEDS={seed}..{} LOCKSTEP_SIM_TRACE=1", seed + 1);
        match std::panic::catch_unwind(|| Sharing::run(seed)).inspect_err(hint) {
            Ok(counts) => {
                for (what, count) in counts {
                    let all: &mut usize = seen.entry(what).or_default();
                    *all = if what == "most rounds" { count.max(*all) } else { count + *all };
                }
            }
            Err(_) if failed.len() < super::MAX_FAILURES => failed.push(seed),
            Err(_) => break,
        }
    }
    assert_eq!(failed, [0; 0], "these seeds failed");
    let histories = seeds.count();
    println!("{histories} histories: {seen:?}");
    for what in ["reclaimed", "preempted", "exact shares"] {
        assert!(
            histories < 100 || seen.get(what) >= Some(&(histories / 10)),
            "too few {what}, which proves little"
        );
    }
}
