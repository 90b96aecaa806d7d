//! Seeded histories of running gangs that lose members on a full cluster with a queue.
//!
//! The scheduler settles after each move, so a ledger of its own can say exactly what each gang is owed: no held room is
//! taken, none is held in vain, freed room goes to a broken gang first, and `Degraded` means what it says.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use jiff::Timestamp;
use lockstep_apis::rest::{self, HoldPurpose, Phase};
use serde_json::json;

use crate::sim::{PodDef, Sim, WorkloadDef, job, oracle::held_on, pod};

const HOLD_TIME: Duration = Duration::from_secs(300);
const STUCK_AFTER: Duration = Duration::from_secs(60);
const GPUS_PER_NODE: i64 = 4;

struct Training {
    job: WorkloadDef,
    /// How many pods it runs at once, all of which it needs.
    size: usize,
    gpus: i64,
    is_active: bool,
    /// Whether it has started whole, and has had a live member on a node ever since.
    has_started: bool,
    owed: Vec<Owed>,
}

/// The room of one lost member.
struct Owed {
    /// Empty if it may be any.
    pod: String,
    /// It is held at least until the first of these times, and at most until the second.
    until: [Timestamp; 2],
    /// Its node, for as long as that has never been unable to take the replacement.
    home: Option<String>,
}

struct Losses {
    sim: Sim,
    rng: Rng,
    jobs: Vec<Training>,
    serial: usize,
    /// How often each thing was put to the test.
    seen: BTreeMap<&'static str, usize>,
}

impl Training {
    fn pods<'a>(&self, sim: &'a Sim) -> Vec<&'a PodDef> {
        sim.pods(&self.job.name)
    }

    fn running(&self, sim: &Sim) -> Vec<PodDef> {
        let answers =
            |pod: &&PodDef| pod.node.as_ref().is_some_and(|node| !sim.world().nodes[node].unreachable);
        self.pods(sim).into_iter().filter(is_live).filter(answers).cloned().collect()
    }

    fn is_on_a_node(&self, sim: &Sim) -> bool {
        self.pods(sim).into_iter().filter(is_live).any(|pod| pod.node.is_some())
    }

    fn hold(&self, sim: &Sim) -> Vec<rest::Hold> {
        let mut holds = sim.core.overview().holds();
        holds.retain(|hold| {
            hold.purpose == HoldPurpose::Replacement && hold.owner == format!("gang ml/{}", self.job.name)
        });
        holds
    }

    /// How many of its pods the held GPUs are enough for.
    fn slots_held(&self, sim: &Sim) -> usize {
        let hold = self.hold(sim);
        sim.world().nodes.keys().map(|node| (held_on(node, &hold).gpus / self.gpus) as usize).sum()
    }

    fn lose(&mut self, pod: &PodDef, home: Option<String>, now: Timestamp) {
        if self.has_started && self.is_active {
            self.owed.push(Owed { pod: pod.name.clone(), until: [now + HOLD_TIME; 2], home });
        }
    }
}

fn is_live(pod: &&PodDef) -> bool {
    !pod.terminating && !pod.has_ended()
}

impl Losses {
    fn run(seed: u64) -> BTreeMap<&'static str, usize> {
        let mut rng = Rng::with_seed(seed);
        // Draining for the queue would hold room too, and is judged by the other histories.
        let sim = Sim::with_args("starvationTimeout: 0s").nodes(rng.usize(4..=6), GPUS_PER_NODE);
        let mut history = Self { sim, rng, jobs: Vec::new(), serial: 0, seen: BTreeMap::new() };
        for index in 0..2 {
            let (size, gpus) = (history.rng.usize(2..=3), [2, GPUS_PER_NODE][history.rng.usize(..2)]);
            let job = job(&format!("train{index}"), size).labelled();
            history.sim.set_workload(&job);
            history.jobs.push(Training {
                job,
                size,
                gpus,
                is_active: true,
                has_started: false,
                owed: Vec::new(),
            });
            history.replace(index);
        }
        history.settle();
        for _ in 0..40 {
            history.fill_queue();
            history.settle();
            history.act();
            history.settle();
        }
        assert_eq!(history.sim.core.overview().stats().missed_wakeups, 0);
        history.seen
    }

    /// Sweeps of one GPU wait at all times, some with a higher priority than the gangs.
    fn fill_queue(&mut self) {
        for _ in self.sim.pods("sweep").iter().filter(|pod| pod.node.is_none()).count()..8 {
            self.serial += 1;
            let sweep = pod(&format!("sweep-{}", self.serial), 1).priority(self.rng.i32(0..2));
            self.sim.server.create_pod(PodDef { never_preempts: true, ..sweep }, self.sim.now);
        }
    }

    fn act(&mut self) {
        let (index, now) = (self.rng.usize(..self.jobs.len()), self.sim.now);
        let node = format!("n{}", self.rng.usize(..self.sim.world().nodes.len()));
        let member = self.rng.choice(self.jobs[index].running(&self.sim));
        match (self.rng.u8(..40), member) {
            (0..4, Some(member)) => {
                self.sim.edit(&member.name, |pod| pod.phase = "Failed");
                self.jobs[index].lose(&member, member.node.clone(), now);
            }
            (4..7, Some(member)) => self.delete(index, &member),
            (7..9, _) => {
                for member in self.jobs[index].running(&self.sim) {
                    self.delete(index, &member);
                }
            }
            (9, Some(member)) if self.jobs[index].size > 1 => {
                let own = &mut self.jobs[index];
                own.size -= 1;
                own.job = own.job.clone().with("/spec/parallelism", own.size);
                self.sim.set_workload(&own.job);
                self.sim.terminate(&member.name);
                own.lose(&member, member.node.clone(), now);
            }
            (10, _) if self.rng.bool() => self.stop(index),
            (11..13, _) => self.drain(&node),
            (13..15, _) => self.cut_off(&node),
            (15..18, _) => {
                self.sim.edit_node(&node, |node| (node.cordoned, node.unreachable) = (false, false))
            }
            (18..22, _) => self.reap(),
            (22..28, _) => self.replace(index),
            (28..35, _) => {
                let running = self.sim.pods("sweep").into_iter().filter(|pod| pod.node.is_some());
                let names: Vec<_> =
                    running.map(|pod| pod.name.clone()).filter(|_| self.rng.u8(..4) == 0).collect();
                for name in names {
                    self.sim.delete(&name);
                }
            }
            (35, _) => self.restart(),
            (36, _) => self.sim.run_for(HOLD_TIME),
            _ => self.sim.run_for(Duration::from_secs(self.rng.u64(..60))),
        }
    }

    fn delete(&mut self, index: usize, member: &PodDef) {
        self.sim.terminate(&member.name);
        self.jobs[index].lose(member, member.node.clone(), self.sim.now);
    }

    /// The Job is suspended, fails for good or is deleted.
    fn stop(&mut self, index: usize) {
        let own = &mut self.jobs[index];
        own.is_active = false;
        self.sim.terminate(&own.job.name);
        let failed = json!([{"type": "Failed", "status": "True"}]);
        match self.rng.u8(..3) {
            0 => self.sim.set_workload(&own.job.clone().with("/spec/suspend", true)),
            1 => self.sim.set_workload(&own.job.clone().with("/status/conditions", failed)),
            _ => self.sim.delete_workload(&own.job),
        }
    }

    fn drain(&mut self, node: &str) {
        self.sim.edit_node(node, |node| node.cordoned = true);
        for index in 0..self.jobs.len() {
            for member in
                self.jobs[index].running(&self.sim).iter().filter(|pod| pod.node.as_deref() == Some(node))
            {
                self.delete(index, member);
            }
        }
    }

    /// The node stops answering, or if it has, its pods are evicted.
    fn cut_off(&mut self, node: &str) {
        let (was_cut_off, now) = (self.sim.world().nodes[node].unreachable, self.sim.now);
        for own in &mut self.jobs {
            let there = own
                .pods(&self.sim)
                .into_iter()
                .filter(is_live)
                .filter(|pod| pod.node.as_deref() == Some(node));
            for member in there.cloned().collect::<Vec<_>>() {
                if !was_cut_off {
                    own.lose(&member, None, now);
                    continue;
                }
                self.sim.terminate(&member.name);
                for owed in own.owed.iter_mut().filter(|owed| owed.pod == member.name || owed.pod.is_empty())
                {
                    owed.until[1] = now + HOLD_TIME;
                }
            }
        }
        self.sim.edit_node(node, |node| node.unreachable = true);
    }

    /// Kubelets that answer finish their deletions.
    fn reap(&mut self) {
        let world = self.sim.world();
        let answers = |pod: &PodDef| pod.node.as_ref().is_none_or(|node| !world.nodes[node].unreachable);
        let gone: Vec<_> = world
            .pods
            .values()
            .filter(|pod| pod.terminating && answers(pod))
            .map(|pod| pod.name.clone())
            .collect();
        for name in gone {
            self.sim.delete(&name);
        }
    }

    /// The Job's controller creates the pods that it lacks, after its backoff.
    fn replace(&mut self, index: usize) {
        self.sim.run_for(Duration::from_secs(1));
        let own = &self.jobs[index];
        let live = own.pods(&self.sim).into_iter().filter(is_live).count();
        for _ in live..if own.is_active { own.size } else { 0 } {
            self.serial += 1;
            self.sim.server.create_pod(own.job.pod(self.serial, own.gpus), self.sim.now);
        }
    }

    /// A new scheduler knows of a start only through members that are still on nodes, and counts the time anew.
    fn restart(&mut self) {
        self.sim.restart();
        for own in &mut self.jobs {
            let remembers =
                own.is_active && own.pods(&self.sim).iter().any(|pod| pod.node.is_some() && !pod.has_ended());
            let missing = if remembers { own.size.saturating_sub(own.running(&self.sim).len()) } else { 0 };
            let cut_off =
                own.pods(&self.sim).into_iter().filter(is_live).filter(|pod| {
                    pod.node.as_ref().is_some_and(|node| self.sim.world().nodes[node].unreachable)
                });
            let names = cut_off.map(|pod| pod.name.clone()).chain(std::iter::repeat(String::new()));
            own.owed = names
                .take(missing)
                .map(|pod| Owed { pod, until: [self.sim.now + HOLD_TIME; 2], home: None })
                .collect();
        }
    }

    fn settle(&mut self) {
        let waiting: Vec<_> = self
            .sim
            .pods("sweep")
            .into_iter()
            .filter(|pod| pod.node.is_none())
            .map(|pod| pod.name.clone())
            .collect();
        self.sim.run_for(Duration::ZERO);
        for index in 0..self.jobs.len() {
            self.update_ledger(index);
        }
        for index in 0..self.jobs.len() {
            self.check(index, &waiting);
        }
    }

    fn update_ledger(&mut self, index: usize) {
        let (sim, own) = (&self.sim, &mut self.jobs[index]);
        let running = own.running(sim).len();
        own.has_started = (own.has_started || running >= own.size) && own.is_on_a_node(sim);
        let missing = if own.is_active { own.size.saturating_sub(running) } else { 0 };
        if own.owed.len() > missing {
            // Which of them has been made good is the scheduler's choice, so each that is left may be any.
            let times = || own.owed.iter().flat_map(|owed| owed.until);
            let bounds = [times().min(), times().max()].map(Option::unwrap_or_default);
            own.owed.truncate(missing);
            for owed in &mut own.owed {
                owed.until = bounds;
                owed.pod.clear();
                owed.home = None;
            }
        }
        for owed in &mut own.owed {
            // Nobody waits for the room of a pod that does not exit.
            let is_stuck = |pod: &&PodDef| pod.deleted.is_some_and(|time| time + STUCK_AFTER <= sim.now);
            owed.home.take_if(|node| sim.world().pods_on(node).any(|pod| is_stuck(&pod)));
            owed.home.take_if(|node| sim.world().nodes[node].cordoned || sim.world().nodes[node].unreachable);
        }
    }

    /// `waited` are the sweeps that had no node before the last move.
    fn check(&mut self, index: usize, waited: &[String]) {
        let (sim, own) = (&self.sim, &self.jobs[index]);
        let (world, name, hold) = (sim.world(), &own.job.name, own.hold(sim));
        let owed: Vec<_> = own.owed.iter().filter(|owed| sim.now < owed.until[0]).collect();
        let at_most = own.owed.iter().filter(|owed| sim.now < owed.until[1]).count();
        let mut note = |what| *self.seen.entry(what).or_default() += 1;

        let held: i64 = world.nodes.keys().map(|node| held_on(node, &hold).gpus).sum();
        assert!(held <= at_most as i64 * own.gpus, "{name} holds {held} GPUs for {at_most} members");
        if at_most < own.owed.len() {
            note("lapses");
        }

        for node in owed.iter().filter_map(|owed| owed.home.as_deref()) {
            let is_leaving = |pod: &&PodDef| {
                pod.terminating && pod.controller.as_ref().is_some_and(|(_, job)| job == name)
            };
            let others: i64 = world.pods_on(node).filter(|pod| !is_leaving(pod)).map(|pod| pod.gpus).sum();
            let due = owed.iter().filter(|owed| owed.home.as_deref() == Some(node)).count() as i64 * own.gpus;
            assert!(GPUS_PER_NODE - others >= due, "{name} has lost its room on {node}");
            note("kept rooms");
        }

        let leaving = own.pods(sim).iter().filter(|pod| pod.terminating && !pod.has_ended()).count();
        if own.slots_held(sim) + leaving < owed.len() && !hold.is_empty() {
            let all = sim.core.overview().holds();
            for node in world.nodes.values().filter(|node| !node.cordoned && !node.unreachable) {
                let before: i64 = world
                    .pods_on(&node.name)
                    .filter(|pod| !waited.contains(&pod.name))
                    .map(|pod| pod.gpus)
                    .sum();
                let whole_slots = held_on(&node.name, &hold).gpus / own.gpus * own.gpus;
                let of_others = held_on(&node.name, &all).gpus - held_on(&node.name, &hold).gpus;
                assert!(
                    GPUS_PER_NODE - before - of_others - whole_slots < own.gpus,
                    "{name} did not get {} first",
                    node.name
                );
            }
            note("claims");
        }

        let (waits, running) =
            (own.pods(sim).iter().filter(|pod| pod.waits()).count(), own.running(sim).len());
        let missing = own.size.saturating_sub(running);
        assert!(
            waits < missing.max(1) || own.slots_held(sim) < missing.max(1),
            "{name} has its pods and their room, yet waits"
        );

        if own.is_active && !own.pods(sim).is_empty() {
            let view = sim.view(name).lockstep;
            let is_degraded = own.has_started && running < own.size;
            assert_eq!(view.phase == Phase::Degraded, is_degraded, "{name} is {view:?}");
            if let Some(degraded) = view.degraded {
                assert_eq!(degraded.idle_gpus, running as i64 * own.gpus);
                note("degraded");
            }
        } else {
            let mut gangs = sim.core.overview().gangs(None);
            assert!(
                gangs.all(|(id, gang)| *id.name != **name || gang.lockstep.degraded.is_none()),
                "{name} has stopped"
            );
        }
    }
}

#[test]
fn no_held_room_is_taken_and_none_is_held_in_vain() {
    let (seeds, mut seen) = (super::seeds(), BTreeMap::new());
    // Each is far longer than one of the other histories.
    let seeds = seeds.start..seeds.start + (seeds.end - seeds.start).div_ceil(10);
    for seed in seeds.clone() {
        let hint =
            |_: &_| eprintln!("replay with LOCKSTEP_SIM_SEEDS={seed}..{} LOCKSTEP_SIM_TRACE=1", seed + 1);
        let outcome = std::panic::catch_unwind(|| Losses::run(seed)).inspect_err(hint);
        for (what, count) in outcome.unwrap_or_else(|_| panic!("seed {seed} failed")) {
            *seen.entry(what).or_insert(0) += count;
        }
    }
    let histories = seeds.count();
    println!("{histories} histories: {seen:?}");
    for what in ["kept rooms", "claims", "lapses", "degraded"] {
        assert!(histories < 100 || seen.get(what) >= Some(&histories), "too few {what}, which proves little");
    }
}
