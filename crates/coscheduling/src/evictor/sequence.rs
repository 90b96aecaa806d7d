//! The order of one preemptor's evictions, in which a successor can take over at any point.
//!
//! First its pods' nominations are stored, which record the plan. Then single victims go, and one victim gang after
//! another. All members of such a gang are marked before the first is deleted.

use super::{Evictor, Stage, State};
use crate::{
    base::{GroupId, PodId},
    cluster::Context,
    gangs::Gangs,
};

#[derive(Debug, Clone, Default)]
pub(super) struct Sequence {
    /// The nominees of which it is not known yet that they show their nodes.
    pub unrecorded: Vec<PodId>,
    pub singles: Vec<PodId>,
    pub gangs: Vec<Vec<PodId>>,
    /// How many of each have had their turns.
    singles_sent: usize,
    gangs_done: usize,
    /// The stage that the next gang is in, and its members that may not be through that.
    under_way: Option<(Stage, Vec<PodId>)>,
}

impl Sequence {
    pub(super) fn victims(&self) -> impl Iterator<Item = PodId> {
        self.singles.iter().chain(self.gangs.iter().flatten()).copied()
    }
}

impl Evictor {
    /// Sends those of a preemptor's requests whose turn has come.
    pub(super) fn advance(&mut self, group: GroupId, gangs: &Gangs, cx: &mut Context) {
        if let Some(mut sequence) = self.sequences.remove(&group) {
            self.advance_through(&mut sequence, group, gangs, cx);
            self.sequences.insert(group, sequence);
        }
    }

    fn advance_through(&mut self, sequence: &mut Sequence, group: GroupId, gangs: &Gangs, cx: &mut Context) {
        let is_recorded = |pod: &mut PodId| {
            let nominated = cx.cluster.own_nomination(*pod);
            nominated.is_none() || nominated == cx.cluster.pod(*pod).nominated_node_name()
        };
        while sequence.unrecorded.pop_if(is_recorded).is_some() {}
        if !sequence.unrecorded.is_empty() {
            return;
        }
        let sent = std::mem::replace(&mut sequence.singles_sent, sequence.singles.len());
        self.send_waiting(&sequence.singles[sent..], Stage::Delete, group, gangs, cx);

        while let Some(members) = sequence.gangs.get(sequence.gangs_done) {
            let next = match &mut sequence.under_way {
                None => Some(Stage::Mark),
                Some((stage, pending)) => {
                    while pending.pop_if(|pod| !self.is_in_flight(*pod, group)).is_some() {}
                    if !pending.is_empty() {
                        return;
                    }
                    if *stage == Stage::Mark { Some(Stage::Delete) } else { None }
                }
            };
            sequence.under_way = next.map(|stage| (stage, members.clone()));
            match next {
                Some(stage) => self.send_waiting(members, stage, group, gangs, cx),
                None => sequence.gangs_done += 1,
            }
        }
    }

    fn send_waiting(
        &mut self,
        pods: &[PodId],
        stage: Stage,
        group: GroupId,
        gangs: &Gangs,
        cx: &mut Context,
    ) {
        for &pod in pods {
            let eviction =
                self.evictions.get(&pod).filter(|eviction| eviction.purpose.preemptor() == Some(group));
            if eviction.is_some_and(|eviction| eviction.state == State::Waiting && eviction.stage == stage) {
                self.send(pod, 0, gangs, cx);
            }
        }
    }

    fn is_in_flight(&self, pod: PodId, group: GroupId) -> bool {
        self.evictions.get(&pod).is_some_and(|eviction| {
            eviction.purpose.preemptor() == Some(group)
                && matches!(eviction.state, State::Sent { .. } | State::BackingOff { .. })
        })
    }
}
