//! Placement along the network: the smallest domain that takes the group, filled so that neighbours in rank are
//! neighbours in the network. Scores play no part.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use super::{
    Demand, Gap, Plan, WORK_BUDGET, check_slots, greedy, greedy::Strategy, huddle, place_minimum,
    trial::Trial,
};
use crate::{
    arena::Id,
    gang::Nearness,
    model::{NodeId, Tree},
};

/// With `wants_surplus`, a domain for all members is better than a smaller one for the minimum.
pub(super) fn place(trial: &mut Trial, wants_surplus: bool) -> Result<(), Gap> {
    let demand = trial.demand.clone();
    let Some(nearness) = &demand.nearness else { return Ok(()) };
    let shunned: BTreeSet<_> =
        (0..demand.classes.len()).flat_map(|class| trial.ties.of_class(class).shunned.clone()).collect();
    if !shunned.is_empty() && Survey::of(trial, nearness, &shunned).place(trial, wants_surplus).is_ok() {
        return Ok(());
    }
    Survey::of(trial, nearness, &BTreeSet::new()).place(trial, wants_surplus)
}

/// Fills the roomiest domain that the group may have as far as it can, and returns its layer, name and nodes.
pub(super) fn come_closest(
    trial: &mut Trial,
    nearness: &Nearness,
) -> Option<(Arc<str>, Arc<str>, Vec<usize>)> {
    let survey = Survey::of(trial, nearness, &BTreeSet::new());
    let domain = survey.widest().next()?;
    survey.fill(trial, domain, survey.rounded_upward(domain, trial.demand.missing()), false);
    let (tree, own) = (&survey.tree, &survey.tree.domains[domain]);
    Some((tree.layers[own.level].clone(), own.name.clone(), tree.nodes_in(domain).to_vec()))
}

/// Whether a plan lies in one domain that the group may have.
pub(super) fn allows(trial: &mut Trial, nearness: &Nearness, plan: &Plan) -> bool {
    let survey = Survey::of(trial, nearness, &BTreeSet::new());
    let planned = survey.tree.sum(plan.iter().map(|placement| (placement.node, 1)));
    survey.widest().any(|domain| planned[domain] as usize == plan.len()) && survey.keeps_multiples(&planned)
}

/// The room in every domain before any placement.
struct Survey<'a> {
    nearness: &'a Nearness,
    tree: Arc<Tree>,
    siblings: Vec<u32>,
    /// Siblings and other peers.
    friends: Vec<u32>,
    /// At most how many members each takes, in the multiples that it must.
    offers: Vec<u64>,
    /// The classes, those with the fewest slots first.
    order: Vec<usize>,
    /// The domain with the siblings: the lowest that has them all, unless that is too high.
    home: Option<usize>,
}

impl<'a> Survey<'a> {
    fn of(trial: &mut Trial, nearness: &'a Nearness, shunned: &BTreeSet<usize>) -> Self {
        let tree = trial.views.layouts.tree(&nearness.layers, nearness.is_network, &trial.model.cluster);
        let siblings = tree.sum(nearness.siblings.iter().map(|node| (*node, 1)));
        let peers = nearness.peers.iter().filter_map(|name| trial.model.network_peers.get(name)).flatten();
        let mut friends = tree.sum(peers.map(|(node, pods)| (*node, *pods)));
        friends
            .iter_mut()
            .zip(&siblings)
            .for_each(|(friends, siblings)| *friends = (*friends).max(*siblings));
        let allowed = (0..tree.domains.len())
            .filter(|domain| siblings[*domain] > 0 && tree.domains[*domain].level >= nearness.level);
        let most = allowed.map(|domain| (siblings[domain], tree.domains[domain].level, Reverse(domain)));
        let home = match most.clone().max() {
            Some((count, _, Reverse(lowest))) if count == siblings[0] => Some(lowest),
            _ => most
                .filter(|(_, level, _)| *level == nearness.level)
                .max()
                .map(|(.., Reverse(domain))| domain),
        };

        let mut slots = vec![0; trial.model.cluster.width()];
        let shapes: BTreeSet<_> = trial.demand.classes.iter().map(|class| class.shape).collect();
        for shape in shapes {
            trial.work += tree.domains.len();
            slots
                .iter_mut()
                .zip(&trial.views.of(shape, trial.model).slots)
                .for_each(|(sum, own)| *sum += u64::from(*own));
        }
        shunned.iter().for_each(|node| slots[*node] = 0);
        let (offers, order) = (vec![0; tree.domains.len()], greedy::order(trial, Strategy::HardestFirst));
        let mut survey = Self { nearness, tree: tree.clone(), siblings, friends, offers, order, home };
        for (index, domain) in tree.domains.iter().enumerate().rev() {
            let own = if survey.is_node(index) {
                slots[tree.nodes[domain.span.start]]
            } else {
                survey.offers[index]
            };
            survey.offers[index] = survey.rounded(index, own);
            domain.parent.inspect(|parent| survey.offers[*parent] += survey.offers[index]);
        }
        survey
    }

    fn place(&self, trial: &mut Trial, wants_surplus: bool) -> Result<(), Gap> {
        let demand = trial.demand.clone();
        let (everyone, minimum) = (demand.pod_count() as u64, demand.missing());
        let has_surplus = wants_surplus && everyone > minimum;
        let (budget, mut gap) = (trial.work + WORK_BUDGET, Gap::Slots(1));
        if has_surplus {
            for domain in self.smallest_first(everyone) {
                if self.fill(trial, domain, everyone, true) == everyone {
                    return Ok(());
                }
                trial.rewind(0);
            }
            for domain in self.widest().take_while(|domain| self.offers[*domain] >= minimum.max(1)) {
                self.fill(
                    trial,
                    domain,
                    self.rounded_upward(domain, everyone.min(self.offers[domain])),
                    true,
                );
                if trial.suffices() && self.is_even(trial) {
                    return Ok(());
                }
                trial.rewind(0);
            }
        }
        for domain in self.smallest_first(minimum).into_iter().filter(|_| minimum > 0) {
            self.fill(trial, domain, minimum, false);
            if !trial.tally.is_met() && (!trial.ties.leave_no_choice() || trial.ties.depend_on_order()) {
                trial.rewind(0);
                if trial.work > budget || self.try_harder(trial, domain, &demand) == Err(Gap::Unsure) {
                    gap = Gap::Unsure;
                }
            }
            if trial.tally.is_met() && self.is_even(trial) {
                return Ok(());
            }
            trial.rewind(0);
        }
        Err(gap)
    }

    /// Members that differ, or depend on each other, may fit a domain only in a way that the planner must search for.
    fn try_harder(&self, trial: &mut Trial, domain: usize, demand: &Demand) -> Result<(), Gap> {
        let nodes = self.tree.nodes_in(domain);
        trial.work += nodes.len() * demand.classes.len();
        check_slots(demand, |class| {
            let slots = &trial.views.of(class.shape, trial.model).slots;
            nodes.iter().map(|node| u64::from(slots[*node])).sum()
        })?;
        trial.region = Some(nodes.into());
        let huddles = huddle::huddles(trial);
        let placed = place_minimum(trial, &huddles);
        trial.region = None;
        if !trial.ties.depend_on_order() {
            let mut moves = trial.moves();
            moves.sort_by_key(|(_, node)| self.tree.above(*node).next());
            trial.replay(&moves);
        }
        placed
    }

    /// The domains that could take so many members: the lowest first, then by friends, then the tightest.
    fn smallest_first(&self, count: u64) -> Vec<usize> {
        let is_allowed = |domain: &usize| self.tree.domains[*domain].level >= self.nearness.level;
        let all: Vec<_> = match self.home {
            Some(home) => self.tree.upward(home).filter(is_allowed).collect(),
            None => (0..self.offers.len()).filter(is_allowed).collect(),
        };
        let fits =
            |domain: &usize| self.offers[*domain] >= count && self.rounded_upward(*domain, count) == count;
        let mut domains: Vec<_> = all.into_iter().filter(fits).collect();
        let (tree, friends) =
            (&self.tree, |domain| self.tree.upward(domain).map(|above| Reverse(self.friends[above])));
        let offers = |domain| tree.upward(domain).map(|above| self.offers[above]);
        domains.sort_by(|a, b| {
            let by_level = tree.domains[*b].level.cmp(&tree.domains[*a].level);
            by_level.then_with(|| friends(*a).cmp(friends(*b))).then_with(|| offers(*a).cmp(offers(*b)))
        });
        domains
    }

    /// The domains of the highest level that is allowed, the roomiest first.
    fn widest(&self) -> impl Iterator<Item = usize> + use<> {
        let is_at_level = |domain: &usize| self.tree.domains[*domain].level == self.nearness.level;
        let mut domains: Vec<_> = match self.home {
            Some(home) => self.tree.upward(home).filter(is_at_level).collect(),
            None => (0..self.offers.len()).filter(is_at_level).collect(),
        };
        domains.sort_by_key(|domain| Reverse(self.offers[*domain]));
        domains.into_iter()
    }

    /// Places up to `count` members in a domain, and returns how many.
    fn fill(&self, trial: &mut Trial, domain: usize, count: u64, with_surplus: bool) -> u64 {
        let mut count = self.rounded(domain, count.min(self.offers[domain]));
        while count > 0 {
            let before = trial.len();
            if self.is_node(domain) {
                self.fill_node(trial, self.tree.nodes_in(domain)[0], count, with_surplus);
            } else {
                self.fill_children(trial, domain, count, with_surplus);
            }
            let placed = (trial.len() - before) as u64;
            count = self.rounded(domain, placed);
            if count == placed {
                break;
            }
            trial.rewind(before);
        }
        count
    }

    fn fill_node(&self, trial: &mut Trial, node: usize, count: u64, with_surplus: bool) {
        let end = trial.len() + count as usize;
        trial.work += self.order.len();
        let surplus = self.order.iter().map(|class| (*class, true)).filter(|_| with_surplus);
        for (class, is_surplus) in self.order.iter().map(|class| (*class, false)).chain(surplus) {
            let is_wanted = |trial: &Trial| {
                if is_surplus { trial.unplaced_of(class) > 0 } else { trial.wanted_of(class) > 0 }
            };
            while trial.len() < end && is_wanted(trial) && trial.fits(class, node) {
                trial.place_on(class, NodeId::new(node));
            }
        }
    }

    /// The children with most friends and most room first. The last is the tightest that takes the rest, so that
    /// large ones stay whole.
    fn fill_children(&self, trial: &mut Trial, domain: usize, mut count: u64, with_surplus: bool) {
        let children = self.tree.domains[domain].children.iter().filter(|child| self.offers[**child] > 0);
        let mut left: BTreeSet<_> = children
            .map(|child| (Reverse(self.friends[*child]), Reverse(self.offers[*child]), *child))
            .collect();
        while count > 0
            && let Some(&(friends, Reverse(offer), first)) = left.first()
        {
            let tightest =
                left.range(..=(friends, Reverse(count), usize::MAX)).next_back().filter(|_| offer >= count);
            let next = tightest.and_then(|(_, offer, _)| left.range((friends, *offer, 0)..).next());
            let next = next.copied().unwrap_or((friends, Reverse(offer), first));
            left.remove(&next);
            count -= self.fill(trial, next.2, count, with_surplus);
        }
    }

    fn is_node(&self, domain: usize) -> bool {
        self.tree.domains[domain].level + 1 == self.tree.layers.len()
    }

    /// The most members, up to `count`, that make a multiple with the siblings in a domain.
    fn rounded(&self, domain: usize, count: u64) -> u64 {
        let multiple = u64::from(self.nearness.multiples[self.tree.domains[domain].level]);
        count.saturating_sub((count + u64::from(self.siblings[domain])) % multiple)
    }

    /// The same in every domain above it too.
    fn rounded_upward(&self, domain: usize, mut count: u64) -> u64 {
        while let Some(fewer) =
            self.tree.upward(domain).map(|above| self.rounded(above, count)).min().filter(|own| *own < count)
        {
            count = fewer;
        }
        count
    }

    fn is_even(&self, trial: &Trial) -> bool {
        self.nearness.multiples.iter().all(|multiple| *multiple == 1)
            || self.keeps_multiples(&self.tree.sum(trial.moves().into_iter().map(|(_, node)| (node, 1))))
    }

    fn keeps_multiples(&self, planned: &[u32]) -> bool {
        planned
            .iter()
            .enumerate()
            .all(|(domain, count)| self.rounded(domain, (*count).into()) == u64::from(*count))
    }
}
