//! Reclaiming a job that its queue's share covers, in place of others of that queue that it does not.
//!
//! Covers go by age, so a queue's uncovered jobs lie scattered among its older ones, and would hardly ever free a whole
//! node. So a search may choose among all of them, and its choice is checked afterwards.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::standings::{Standing, Standings};
use crate::{
    base::{PodId, QueueId},
    cluster::{Account, Cluster},
    gangs::{Gangs, ReadyGroup},
    plan::Demand,
    policy::Preemptor,
};

#[derive(Default)]
pub(crate) struct Swaps {
    /// Each with the depth at which its queue's path parts from the claimant's.
    pods: HashMap<PodId, usize>,
    queues: BTreeSet<QueueId>,
    /// What runs at the claimant's standing and above.
    before: BTreeMap<Standing, i128>,
}

impl Swaps {
    pub(super) fn add(&mut self, pods: &[PodId], depth: usize) {
        self.pods.extend(pods.iter().map(|pod| (*pod, depth)));
    }

    pub(super) fn pods(self) -> impl Iterator<Item = PodId> {
        self.pods.into_keys()
    }

    pub(super) fn note_before(&mut self, queues: BTreeSet<QueueId>, standings: &Standings) {
        let Some(claimant) = standings.parts.last().filter(|_| !self.pods.is_empty()) else { return };
        (self.queues, self.before) = (queues, standings.sizes().split_off(&claimant.standing()));
        *self.before.entry(claimant.standing()).or_default() -= standings.size_of(claimant);
    }

    /// Whether these victims may go together. Each entry has the pods that go as one.
    pub(crate) fn allow(
        &self,
        victims: &[Vec<PodId>],
        (group, demand): (&ReadyGroup, &Demand),
        preemptor: Preemptor,
        gangs: &Gangs,
        cluster: &Cluster,
    ) -> bool {
        let swapped: Vec<_> = victims
            .iter()
            .filter_map(|pods| Some((pods, pods.iter().find_map(|pod| self.pods.get(pod))?)))
            .collect();
        let Some(home) = group.rank.queue().filter(|_| !swapped.is_empty()) else { return true };
        let ledger = cluster.ledger();
        let amounts = |pod: &PodId| cluster.shape_of(*pod).footprint.amounts.iter().copied();
        let mut freed: BTreeMap<QueueId, Vec<_>> = BTreeMap::new();
        for pod in victims.iter().flatten() {
            for account in cluster.pod(*pod).queue.into_iter().flat_map(|queue| ledger.upward(queue)) {
                freed.entry(account.id).or_default().extend(amounts(pod));
            }
        }
        let freed: BTreeMap<_, _> =
            freed.into_iter().map(|(queue, own)| (queue, ledger.request(own.into_iter()))).collect();
        // A victim must not fit in what the others leave of its share.
        for (pods, depth) in swapped {
            let request = ledger.request(pods.iter().flat_map(amounts));
            let covers = |own: &Account| {
                own.share_covers(&request, |resource, balance| balance.running() - freed[&own.id][resource])
            };
            let path = cluster.pod(pods[0]).queue.into_iter().flat_map(|queue| ledger.upward(queue));
            if path.take_while(|own| own.depth() >= *depth).any(covers) {
                return false;
            }
        }

        // Evictions end because each start adds to the best standing at which it changes anything.
        let gone = victims.iter().flatten().copied().collect();
        let mut standings = Standings::among((&self.queues, &gone), cluster, gangs, preemptor);
        standings.judge_with(group, demand, home, ledger.request_in(home, &demand.required_charge(cluster)));
        let after = standings.sizes();
        let lowest = self.before.keys().next().copied().unwrap_or_default();
        let all: BTreeSet<_> = self.before.keys().chain(after.range(lowest..).map(|(own, _)| own)).collect();
        let gain = |own: &Standing| after.get(own).unwrap_or(&0) - self.before.get(own).unwrap_or(&0);
        all.into_iter().rev().map(gain).find(|gain| *gain != 0) > Some(0)
    }
}
