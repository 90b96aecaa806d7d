//! The invariants of `docs/architecture.md` that hold for any objects. Those that need to know what a job meant are
//! checked with the random histories.

use std::collections::BTreeMap;

use lockstep_apis::rest;

use super::{Sim, oracle::fits};
use crate::{Effect, Event, Scheduler, Source, Stats, model::Place, plan::Views};

impl Sim {
    /// Invariants 1 and 3, after every step.
    pub(super) fn check_step(&mut self, effects: &[Effect]) {
        let binds = effects
            .iter()
            .filter_map(|effect| if let Effect::Bind(bind) = effect { Some(bind) } else { None });
        let (repeated, new): (Vec<_>, Vec<_>) =
            binds.partition(|bind| self.told.assumed.contains_key(&*bind.pod.uid));
        for bind in repeated {
            assert_eq!(
                self.told.assumed[&*bind.pod.uid], *bind.node,
                "an unsettled bind must go to the same node"
            );
        }
        if let Some(commits) = self.commits.as_mut().filter(|_| !new.is_empty()) {
            commits.push((new.iter().map(|bind| bind.pod.uid.to_string()).collect(), self.told.clone()));
        }
        for bind in new {
            let pod = &self.told.pods[&*bind.pod.uid];
            assert!(
                pod.node.is_none() && !pod.gated && !pod.terminating && !pod.has_claim,
                "{pod:?} must not be bound"
            );
            assert!(
                fits(pod, &self.told.nodes[&*bind.node], &self.told.pods_on(&bind.node)),
                "{pod:?} does not fit {}",
                bind.node
            );
            self.told.assumed.insert(pod.uid.clone(), bind.node.to_string());
        }
        self.check_claims();
    }

    /// Every claim on room is a bound pod, a commit, or a hold that REST shows.
    fn check_claims(&self) {
        let mut held: BTreeMap<String, i64> = BTreeMap::new();
        let holds = self.core.holds.iter().next().into_iter().flat_map(|_| self.core.gangs(None));
        for (node, amounts) in holds.filter_map(|(_, gang)| gang.lockstep.hold).flat_map(|hold| hold.nodes) {
            *held.entry(node).or_default() +=
                amounts.get("nvidia.com/gpu").map_or(0, |gpus| gpus.parse().unwrap());
        }
        let cluster = &self.core.model.cluster;
        assert_eq!(cluster.nodes().count(), self.told.nodes.len());
        for (node, spec) in cluster.nodes() {
            let requested =
                |name| cluster.columns.find(name).map_or(0, |column| cluster.columns.requested(column, node));
            let (pods, held) = (self.told.pods_on(&spec.name), held.get(&*spec.name).copied().unwrap_or(0));
            assert_eq!(requested("pods"), pods.len() as i64, "pods on {}", spec.name);
            assert_eq!(
                requested("nvidia.com/gpu"),
                pods.iter().map(|pod| pod.gpus).sum::<i64>() + held,
                "GPUs on {}",
                spec.name
            );
            assert!(
                held == 0 || requested("nvidia.com/gpu") <= spec.allocatable.get("nvidia.com/gpu"),
                "a hold overfills {}",
                spec.name
            );
        }
    }

    /// Invariants 4 and 5, once all is delivered and no hold is left: a rebuild sees the same, and can place nothing.
    pub(super) fn check_against_rebuild(&mut self) {
        let mut rebuilt = Scheduler::new(&self.config);
        for source in Source::all() {
            self.server.world.list(source).iter().for_each(|change| rebuilt.handle(change.event(), self.now));
            rebuilt.handle(Event::Listed(source), self.now);
        }
        // Which starts were whole is the one thing that a running scheduler knows better than the objects tell.
        for (_, pod) in self.core.model.pods.iter() {
            assert!(!matches!(pod.place, Place::Binding(_)));
            let twin = rebuilt.model.pods.find(&pod.object.uid).unwrap();
            rebuilt.model.pods[twin]
                .member
                .iter_mut()
                .zip(&pod.member)
                .for_each(|(twin, own)| twin.start = own.start);
        }
        rebuilt.handle(Event::Leading(true), self.now);
        while rebuilt.step(self.now).is_some() {}
        assert_eq!(rebuilt.take_effects(), []);
        // A successor gives an interrupted start some time before it calls it stalled.
        assert_eq!(rebuilt.stats(), Stats { stalled_groups: 0, ..self.core.stats() });

        let unstalled = |mut gang: rest::Gang| {
            if gang.lockstep.phase == rest::Phase::Stalled {
                gang.lockstep.phase = rest::Phase::Interrupted;
            }
            gang
        };
        let gangs = |core: &Scheduler| core.gangs(None).map(|(_, gang)| unstalled(gang)).collect::<Vec<_>>();
        assert_eq!(gangs(&rebuilt).len(), gangs(&self.core).len());
        gangs(&rebuilt).iter().zip(gangs(&self.core)).for_each(|(twin, own)| assert_eq!(*twin, own));
        for name in self.server.world.nodes.keys() {
            let (mut own, twin) = (self.core.node(name).unwrap(), rebuilt.node(name).unwrap());
            own.generation = twin.generation;
            assert_eq!(own, twin);
        }

        let Scheduler { model, views, .. } = &mut self.core;
        for (_, pod) in model.pods.iter() {
            let (cached, mut none) = (views.of(pod.shape, model), Views::default());
            let fresh = none.of(pod.shape, model);
            assert_eq!(
                (&cached.slots, &cached.local_scores, cached.total_slots),
                (&fresh.slots, &fresh.local_scores, fresh.total_slots)
            );
        }
    }
}
