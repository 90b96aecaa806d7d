//! Making room by holding nodes while they drain.

use jiff::Timestamp;
use lockstep_apis::rest::HoldPurpose;

use super::{Bid, FIRST_RETRY, Scheduler};
use crate::{
    arena::Id,
    hold::{Goal, Owner},
    plan::{self, Opening, Plan},
    time::after,
};

/// Moving a hold wakes its owner and others, who may move theirs. With no event between, each does so only this often
/// in quick succession.
const MAX_MOVES: u32 = 16;

/// How often a group has chosen its nodes anew since the last event.
#[derive(Debug, Clone, Default)]
pub(super) struct Moves {
    count: u32,
    events: u64,
    last: Timestamp,
}

impl Moves {
    fn allow_another(&mut self, events: u64, now: Timestamp) -> bool {
        let is_fresh = self.events != events || now >= after(self.last, FIRST_RETRY);
        *self = Self { count: if is_fresh { 1 } else { self.count.saturating_add(1) }, events, last: now };
        self.count <= MAX_MOVES
    }
}

impl Scheduler {
    /// Returns whether it holds nodes to drain.
    pub(super) fn gather(&mut self, bid: &mut Bid) -> bool {
        let (group, now) = (bid.group, bid.now);
        let Some(rounds) = bid.demand.standing.rounds else { return false };
        let contest = self.contests.of(group);
        let round = contest.rounds.insert(rounds.continuing(contest.rounds)).at(now);
        self.contests.turns.set(group, round.ends);
        let Some(purpose) = round.purpose else { return false };
        let held =
            self.holds.get(Owner::Members(group)).map(|hold| &hold.wish).filter(|wish| wish.is_gathering());
        let is_holding = held.is_some();
        let lent = held.and_then(|wish| match &wish.goal {
            Goal::Nodes(nodes) => Some((wish.lends_until?, nodes.keys().copied().collect())),
            Goal::Amounts(_) => None,
        });
        if now < self.contests.truce_until {
            self.contests.turns.set(group, round.ends.min(self.contests.truce_until));
            return is_holding;
        }
        if !rounds.is_non_strict() && self.is_behind_a_starving_group(bid) {
            self.contests.behind.insert(group);
            return false;
        }
        if !(bid.may_search || is_holding) {
            self.contests.retry(group);
            return false;
        }

        let events = self.contests.events;
        if !self.contests.of(group).moves.allow_another(events, now) && is_holding {
            return true;
        }
        let aim = bid.demand.aims().swap_remove(0);
        let (opening, work) = self.foreseeing(group, bid.rank, |this| {
            plan::drain(&aim, &mut this.model, &mut this.views, lent.as_ref())
        });
        let Some(Opening { plan, awaited }) = opening else {
            *bid.wasted.get_or_insert(0) += work;
            return false;
        };
        let lends_until = awaited.iter().filter_map(|id| self.model.pods[*id].ends_by()).max();
        self.hold(bid, &aim, &plan, (purpose, round.ends), lends_until);
        self.nominate(group, Plan::new(), 0);
        true
    }

    /// Of the starving groups that compete for the same nodes, only the first holds any. Were it all of them, a long
    /// queue would keep the whole cluster draining.
    fn is_behind_a_starving_group(&mut self, bid: &Bid) -> bool {
        let ahead = self
            .holds
            .iter()
            .filter(|(_, hold)| hold.wish.purpose == HoldPurpose::Starvation && hold.wish.rank < *bid.rank);
        ahead.map(|(_, hold)| &hold.claims).any(|claims| {
            bid.demand.classes.iter().any(|class| {
                let admitted = &self.views.of(class.shape, &self.model).admitted;
                claims.keys().any(|node| admitted.contains(node.index()))
            })
        })
    }
}
