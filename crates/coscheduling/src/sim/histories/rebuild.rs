//! Invariants 4 and 6 for a settled cluster: a scheduler that has only the objects sees the same, and places nothing.

use std::collections::BTreeMap;

use lockstep_apis::rest::{self, Phase};

use super::{History, jobs::Job};
use crate::{
    Event, Scheduler, Stats,
    sim::{World, inside, sources},
};

impl Job {
    /// Whether the objects leave open if its starts were whole, which a scheduler that saw them knows. They do once
    /// a pod of a commit is missing, or a PodGroup has been deleted.
    fn start_is_in_doubt(&self, world: &World) -> bool {
        let mut missing = BTreeMap::new();
        for pod in self.members(world) {
            if let Some(mark) = pod.annotations.get("scheduling.lockstep/commit") {
                let mark: serde_json::Value = serde_json::from_str(mark).unwrap();
                *missing.entry(mark["id"].to_string()).or_insert(mark["size"].as_i64().unwrap()) -= 1;
            }
        }
        self.lost_pod_group || missing.values().any(|count| *count > 0)
    }
}

impl History {
    pub(super) fn check_against_rebuild(&mut self) {
        let sim = &mut self.sim;
        let (world, now) = (&sim.server.world, sim.now);
        let mut rebuilt = Scheduler::new(&sim.config);
        for fixture in &sim.fixtures {
            rebuilt.handle(fixture.clone(), now);
        }
        for source in sources(&sim.config) {
            for change in world.list(source) {
                rebuilt.handle(change.event(), now);
            }
            rebuilt.handle(Event::Listed(source), now);
        }
        let in_doubt: Vec<_> = self.jobs.iter().filter(|job| job.start_is_in_doubt(world)).collect();
        let stats = sim.core.overview().stats();
        assert_eq!((stats.nodes, stats.assumed_pods), (world.nodes.len(), 0));

        // Which of several rounds has the room depends on their past, and a member's quorum on its job's start. A
        // successor also gives an interrupted start some time before it calls it stalled, and may preempt for it.
        let may_decide_otherwise = sim.may_drain()
            || in_doubt.iter().any(|job| job.members(world).any(|pod| pod.waits()))
            || stats.stalled_groups > 0;
        if may_decide_otherwise {
            sim.core.handle(Event::Leading(false), now);
            sim.core.step(now);
            rebuilt.step(now);
        } else {
            rebuilt.handle(Event::Leading(true), now);
            while rebuilt.step(now).is_some() {}
            assert_eq!(rebuilt.take_effects(), []);
            // The gangs' phases say which groups are partly bound.
            assert_eq!(
                Stats { partly_bound_groups: stats.partly_bound_groups, ..rebuilt.overview().stats() },
                stats
            );
        }

        let comparable = |mut gang: rest::Gang| {
            if gang.lockstep.phase == Phase::Stalled {
                gang.lockstep.phase = Phase::Interrupted;
            }
            if in_doubt.iter().any(|job| job.has_gang(&gang.name)) {
                gang.lockstep.phase = Phase::Unknown;
                gang.once_resource_satisfied = false;
                gang.gang_group_info.once_resource_satisfied = false;
            }
            gang
        };
        assert_eq!(rebuilt.overview().gangs(None).count(), sim.core.overview().gangs(None).count());
        for ((_, twin), (_, own)) in rebuilt.overview().gangs(None).zip(sim.core.overview().gangs(None)) {
            assert_eq!(comparable(twin), comparable(own), "the rebuilt gang differs from the live one");
        }
        for name in world.nodes.keys() {
            let (twin, own) =
                (rebuilt.overview().node(name).unwrap(), sim.core.overview().node(name).unwrap());
            assert_eq!(twin, rest::NodeInfo { generation: twin.generation, ..own });
        }
        inside::assert_planner_cache_is_current(&mut sim.core);
    }
}
