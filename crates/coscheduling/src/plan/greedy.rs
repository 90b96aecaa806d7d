//! Placing class after class, without going back.

use std::cmp::Reverse;

use fixedbitset::FixedBitSet;

use super::{choose::Choice, trial::Trial};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Strategy {
    /// Members with the fewest slots first, on the nodes that the profile prefers.
    Scored,
    /// The same order, packed tightly onto the nodes that the other members can spare.
    HardestFirst,
    /// The same order, spread out, for members that must share nodes in a mix to use all of their resources.
    Spread,
    /// For a gang that can meet its minimum with its small members alone.
    EasiestFirst,
}

pub(super) const STRATEGIES: [Strategy; 4] =
    [Strategy::Scored, Strategy::HardestFirst, Strategy::Spread, Strategy::EasiestFirst];

/// The weight in [`add_contention`] of a class that needs every slot that it has.
const FULL_CONTENTION: u64 = 1 << 16;

/// Places only members that count toward a minimum.
pub(super) fn place_minimum(trial: &mut Trial, strategy: Strategy) {
    let order = order(trial, strategy);
    until_stuck(trial, |trial| {
        if matches!(strategy, Strategy::Scored | Strategy::Spread) {
            let choice = if strategy == Strategy::Scored { Choice::Scored } else { Choice::Roomiest };
            for class in &order {
                trial.place_best(*class, trial.wanted_of(*class), choice);
            }
            return;
        }
        let mut contention = vec![0u32; trial.cluster.nodes().width()];
        let shares: Vec<_> =
            order.iter().map(|class| add_contention(trial, *class, &mut contention)).collect();
        for (&class, (weight, nodes)) in order.iter().zip(shares) {
            for node in nodes.ones() {
                contention[node] = contention[node].saturating_sub(weight);
            }
            trial.place_best(class, trial.wanted_of(class), Choice::Considerate(&contention));
        }
    });
}

/// Places every remaining member that fits.
pub(super) fn place_surplus(trial: &mut Trial) {
    let order = order(trial, Strategy::Scored);
    until_stuck(trial, |trial| {
        for class in order.iter() {
            trial.place_best(*class, trial.unplaced_of(*class), Choice::Scored);
        }
    });
}

/// A class that must be near another, or spread evenly with it, may fit only once that has had its turn.
fn until_stuck(trial: &mut Trial, mut round: impl FnMut(&mut Trial)) {
    loop {
        let before = trial.len();
        round(trial);
        if trial.len() == before || trial.demand.classes.len() == 1 || !trial.state.depends_on_order() {
            return;
        }
    }
}

pub(super) fn order(trial: &Trial, strategy: Strategy) -> Vec<usize> {
    let (classes, slots) = (&trial.demand.classes, &trial.slots_before);
    let mut order: Vec<_> = (0..classes.len()).collect();
    match strategy {
        Strategy::Scored => order.sort_by_key(|class| (Reverse(classes[*class].priority), slots[*class])),
        Strategy::HardestFirst | Strategy::Spread => order.sort_by_key(|class| slots[*class]),
        Strategy::EasiestFirst => order.sort_by_key(|class| Reverse(slots[*class])),
    }
    order
}

/// Adds, to each node that a class could use, the share of its slots that the class needs.
fn add_contention(trial: &mut Trial, class: usize, contention: &mut [u32]) -> (u32, FixedBitSet) {
    let share = FULL_CONTENTION * u64::from(trial.wanted_of(class)) / trial.slots_before[class].max(1);
    let weight = share.min(FULL_CONTENTION) as u32;
    let nodes: FixedBitSet = trial.candidates(class).into_iter().collect();
    for node in nodes.ones() {
        contention[node] = contention[node].saturating_add(weight);
    }
    (weight, nodes)
}
