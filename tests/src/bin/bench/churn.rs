//! A cluster on which pods end at a steady rate, while small pods arrive that fit at once.

use std::time::Duration;

use lockstep_tests::*;

use crate::rig::{Cost, Rig};
use crate::target::milliseconds;

/// Past the default `starvationTimeout`.
pub(crate) const WARM_UP: Duration = Duration::from_secs(360);

pub(crate) struct Churn {
    pub cost: Cost,
    pub exits: u32,
    pub length: Duration,
    /// From the time at which a small pod was due until its bind, in order.
    waits: Vec<Duration>,
}

impl Churn {
    /// A small pod arrives with every exit, at the back of the queue, and goes when it is bound.
    pub(crate) fn measure(
        rig: &mut Rig,
        per_second: u32,
        seconds: u32,
        mut exit: impl FnMut(&mut Rig),
    ) -> Self {
        let (start, exits, mut waits) = (rig.now, per_second * seconds, Vec::new());
        rig.cost = Cost::default();
        for index in 0..exits {
            let due = start + Duration::from_secs(index.into()) / per_second;
            rig.run_until(due);
            exit(rig);
            let name = format!("small-{index}");
            rig.create(pods("small", 1).request("cpu", "10m").manifest(index as usize));
            while rig.binds.last().is_none_or(|bind| *bind.pod.name != name) {
                assert!(rig.has_work(), "{name} fits, yet waits");
                rig.step_in_time();
            }
            waits.push(rig.now.duration_since(due).unsigned_abs());
            rig.binds.pop();
            rig.delete(name.into());
        }
        waits.sort();
        Self { cost: rig.cost, exits, length: Duration::from_secs(seconds.into()), waits }
    }

    pub(crate) fn percent_of_a_cpu(&self) -> f64 {
        100.0 * self.cost.total().div_duration_f64(self.length)
    }

    pub(crate) fn milliseconds_per_exit(&self) -> f64 {
        milliseconds(self.cost.total() / self.exits)
    }

    pub(crate) fn p99_wait(&self) -> Duration {
        self.waits[self.waits.len() * 99 / 100]
    }
}
