//! Random trees of queues, and random changes to them.

use std::time::Duration;

use fastrand::Rng;
use lockstep_apis::{config::SchedulerConfig, queue::Dialect};

use crate::sim::{QueueDef, Sim};

pub(super) struct Trees {
    rng: Rng,
    dialect: Dialect,
    /// The most GPUs that a minimum has.
    pub scale: i64,
    /// Whether changes may break the tree.
    pub has_faults: bool,
}

impl Trees {
    /// It has dice of its own, so that a history is the same with it and without.
    pub(super) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(!seed);
        Self {
            dialect: if rng.bool() { Dialect::Volcano } else { Dialect::Koordinator },
            scale: 6,
            has_faults: true,
            rng,
        }
    }

    pub(super) fn configure(&mut self, config: &mut SchedulerConfig) {
        for profile in &mut config.profiles {
            profile.coscheduling.enable_reclaim = self.rng.u8(..4) > 0;
            profile.coscheduling.reclaim_min_runtime =
                Duration::from_secs([0, 0, 20, 600][self.rng.usize(..4)]);
        }
    }

    /// Returns the leaves.
    pub(super) fn plant(&mut self, sim: &mut Sim) -> Vec<(Dialect, String)> {
        for index in 0..self.rng.usize(2..8) {
            let parent = self.rng.usize(..2 * index + 2);
            let parent = if parent < index { format!("q{parent}") } else { String::new() };
            sim.set_queue(self.queue(format!("q{index}"), parent));
        }
        let names = sim.world().queues.keys().filter(|name| sim.world().children(name).is_empty());
        names.map(|name| (self.dialect, name.clone())).collect()
    }

    pub(super) fn maybe_change(&mut self, sim: &mut Sim) {
        if self.rng.u8(..30) == 0 {
            self.change(sim);
        }
    }

    pub(super) fn change(&mut self, sim: &mut Sim) {
        let name = format!("q{}", self.rng.u8(..8));
        let parent = sim.world().queues.get(&name).map(|own| own.parent.clone());
        match (self.rng.u8(if self.has_faults { 0..8 } else { 3..8 }), parent) {
            (0, _) => sim.delete_queue(&name),
            (1, _) => {
                let parent = format!("q{}", self.rng.u8(..8));
                sim.set_queue(self.queue(name, parent));
            }
            (2, Some(parent)) => sim.set_queue(QueueDef {
                is_closed: self.dialect == Dialect::Volcano,
                ..self.queue(name, parent)
            }),
            (_, parent) => sim.set_queue(self.queue(name, parent.unwrap_or_default())),
        }
    }

    fn queue(&mut self, name: String, parent: String) -> QueueDef {
        let (rng, scale, is_volcano) = (&mut self.rng, self.scale, self.dialect == Dialect::Volcano);
        let mut sometimes = |one_in: u8, amounts| (rng.u8(..one_in) == 0).then(|| rng.i64(amounts));
        let min = [sometimes(1, 0..scale + 1).filter(|min| *min != 1), sometimes(4, 0..2 * scale)];
        let max = [sometimes(2, 1..3 * scale), sometimes(6, 1..4 * scale)];
        QueueDef {
            dialect: self.dialect,
            name,
            parent,
            min,
            max,
            keeps: rng.u8(..8) == 0,
            weight: rng.i64(1..4),
            priority: i32::from(is_volcano && rng.u8(..6) == 0),
            is_unreclaimable: is_volcano && rng.u8(..10) == 0,
            ..QueueDef::default()
        }
    }
}
