//! Invariants 4 and 6 for a settled cluster: a scheduler that has only the objects sees the same, and places nothing.

use std::collections::BTreeMap;

use lockstep_apis::rest::{self, Phase};

use super::{History, jobs::Job};
use crate::{
    Effect, Event, Scheduler, Stats,
    sim::{World, inside, server::Change, sources},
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
        // Marks show nothing of a commit of which no pod is left.
        let is_gone = |uid: &String| !world.pods.contains_key(uid);
        self.lost_pod_group
            || self.commits.iter().flatten().any(is_gone)
            || missing.values().any(|count| *count > 0)
    }
}

impl History {
    pub(super) fn check_against_rebuild(&mut self) {
        let sim = &mut self.sim;
        let (world, now) = (&sim.server.world, sim.now);
        // A scheduler that starts gives a gang's missing members their time anew, so this one starts that much earlier.
        let hold_time = if self.has_workloads {
            sim.config.profiles[0].coscheduling.replacement_hold_time
        } else {
            Default::default()
        };
        let (mut rebuilt, then) = (Scheduler::new(&sim.config), now - hold_time);
        for fixture in &sim.fixtures {
            rebuilt.handle(fixture.clone(), then);
        }
        for queue in world.queues.values() {
            rebuilt.handle(queue.event(), then);
        }
        // Ties go to the node that was seen first, which shows in the message of a mixed gang.
        for name in inside::nodes_in_order(&sim.core) {
            rebuilt.handle(Change::Node(name.clone(), world.nodes.get(&name).cloned()).event(), then);
        }
        for source in sources(&sim.config) {
            for change in world.list(source) {
                rebuilt.handle(change.event(), then);
            }
            rebuilt.handle(Event::Listed(source), then);
        }
        rebuilt.step(then);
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
            // The server stores neither the network's status nor the events on queues and degraded gangs.
            let mut effects = rebuilt.take_effects();
            effects.retain(|effect| match effect {
                Effect::Warning(event) => {
                    event.warning.reason != "GangDegraded" && !event.warning.reason.contains("Queue")
                }
                other => !matches!(other, Effect::NetworkStatus(_)),
            });
            assert_eq!(effects, []);
            // The gangs' phases say which groups are partly bound.
            let Stats { partly_bound_groups, degraded_gangs, degraded_gpus, shapes, .. } = stats;
            let mut twin = Stats { partly_bound_groups, ..rebuilt.overview().stats() };
            if !in_doubt.is_empty() {
                twin = Stats { degraded_gangs, degraded_gpus, shapes, ..twin };
            }
            assert_eq!(twin, stats);
        }

        let comparable = |mut gang: rest::Gang| {
            if gang.lockstep.phase == Phase::Stalled {
                gang.lockstep.phase = Phase::Interrupted;
            }
            // Only a scheduler that saw a loss knows its time, and its cause once the pod is gone.
            if let Some(degraded) = &mut gang.lockstep.degraded {
                degraded.since = now;
                degraded.cause.clear();
            }
            // Nor does any object show the place in the queue that a workload has kept.
            if self.has_workloads {
                gang.create_time = now;
            }
            if in_doubt.iter().any(|job| job.has_gang(&gang.name)) {
                gang.lockstep.degraded = None;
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
        inside::assert_no_stand_in_is_left_over(&sim.core);
        inside::assert_planner_cache_is_current(&mut sim.core);
    }
}
