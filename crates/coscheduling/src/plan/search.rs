//! The last resort for a mixed group: try every placement of its minimum, until the steps run out.

use std::hash::BuildHasher;

use foldhash::{HashSet, quality::FixedState};

use super::{
    greedy::{self, Strategy},
    trial::Trial,
};

const MAX_STEPS: usize = 100_000;

/// Bounds the recursion. A larger search would not end within its steps anyway.
const MAX_DEPTH: u64 = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Searched {
    /// The trial holds the placement.
    Found,
    Impossible,
    GaveUp,
}

/// What a placement must achieve.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Aim {
    Minimum,
    /// It also leaves room for the rest of every `minResources`.
    MinimumAndMinResources,
}

pub(super) fn search(trial: &mut Trial, aim: Aim) -> Searched {
    if trial.demand.missing() + trial.demand.classes.len() as u64 > MAX_DEPTH {
        return Searched::GaveUp;
    }
    let order = greedy::order(trial, Strategy::HardestFirst).into_iter();
    let levels: Vec<_> = order.map(|class| (class, trial.candidates(class))).collect();
    let mut search = Search { trial, aim, steps_left: MAX_STEPS };
    let searched = if search.trial.state.depends_on_order() {
        search.try_every_order(&levels, 0, &mut HashSet::default())
    } else {
        search.descend(&levels, 0)
    };
    search.trial.work += MAX_STEPS - search.steps_left;
    if searched != Searched::Found {
        trial.rewind(0);
    }
    searched
}

/// A class, and the nodes that had room for it at the start.
type Level = (usize, Vec<usize>);

struct Search<'a, 'b> {
    trial: &'a mut Trial<'b>,
    aim: Aim,
    steps_left: usize,
}

impl Search<'_, '_> {
    /// Members of a class are interchangeable, so each takes a node no earlier in the list than the one before.
    fn descend(&mut self, levels: &[Level], first_node: usize) -> Searched {
        if self.trial.tally.is_met() {
            return self.judge();
        }
        let Some(((class, nodes), later)) = levels.split_first() else { return Searched::Impossible };
        if !self.spend(levels.len()) {
            return Searched::GaveUp;
        }
        if !self.enough_members_in(levels) {
            return Searched::Impossible;
        }
        let nodes = if self.trial.wanted_of(*class) > 0 { &nodes[..] } else { &[] };
        for (position, node) in nodes.iter().enumerate().skip(first_node) {
            if !self.spend(1) {
                return Searched::GaveUp;
            }
            if self.trial.fits(*class, *node) {
                let before = self.trial.len();
                self.trial.place_on(*class, *node);
                match self.descend(levels, position) {
                    Searched::Impossible => self.trial.rewind(before),
                    settled => return settled,
                }
            }
        }
        self.descend(later, 0)
    }

    /// Where one placement can enable another, members go in any order, and those beyond the minimum too. Different
    /// orders lead to the same state, which the sum of its placements' hashes stands for.
    fn try_every_order(&mut self, levels: &[Level], state: u64, seen: &mut HashSet<u64>) -> Searched {
        if self.trial.tally.is_met() {
            return self.judge();
        }
        for (class, nodes) in levels {
            if self.trial.unplaced_of(*class) == 0 {
                continue;
            }
            if !self.spend(nodes.len().max(1)) || self.trial.len() as u64 > MAX_DEPTH {
                return Searched::GaveUp;
            }
            for node in self.trial.feasible(*class) {
                let next = state.wrapping_add(FixedState::default().hash_one((class, node)));
                if seen.insert(next) {
                    let before = self.trial.len();
                    self.trial.place_on(*class, node);
                    match self.try_every_order(levels, next, seen) {
                        Searched::Impossible => self.trial.rewind(before),
                        settled => return settled,
                    }
                }
            }
        }
        Searched::Impossible
    }

    /// Call once the minimum is met.
    fn judge(&mut self) -> Searched {
        if self.aim == Aim::Minimum || self.trial.min_resources_shortage().is_none() {
            Searched::Found
        } else if self.spend(self.trial.cluster.nodes().width()) {
            Searched::Impossible
        } else {
            Searched::GaveUp
        }
    }

    fn enough_members_in(&self, levels: &[Level]) -> bool {
        let mut tally = self.trial.tally.clone();
        for (class, _) in levels.iter() {
            tally.add(&self.trial.demand.classes[*class], self.trial.unplaced_of(*class))
        }
        tally.is_met()
    }

    fn spend(&mut self, steps: usize) -> bool {
        self.steps_left = self.steps_left.saturating_sub(steps);
        self.steps_left > 0
    }
}
